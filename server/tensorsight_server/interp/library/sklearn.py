"""The parts of scikit-learn that scripts use to make and split the arrays that they train on."""

from dataclasses import replace
from math import ceil, floor

from ...dims import Dim, SizeOrigin, unknown_size
from ...rules.core.arguments import as_size
from ...values import CPU, DTYPES, FALSE, NONE, TRUE, Const, Int, Seq, Tensor, Unknown, Value, lift
from ..checks.parsed import PARSED, is_parsed
from ..core.containers import ANY_KEYWORDS, Keywords
from ..core.machine import Machine
from ..core.natives import NATIVES, members, native
from ..core.objects import OPAQUE, External, Object
from .data.pandas import table_of, wrapped
from .stdlib.builtins import length
from .stdlib.instances import instance_of, opaque_class

_NOT_KNOWN = Unknown("what scikit-learn gives for these arguments is not known")
_SAMPLES = lift(100)
_BUNCH = External("sklearn.utils.Bunch")
_SCALERS = members("sklearn.preprocessing", "StandardScaler MinMaxScaler RobustScaler MaxAbsScaler")
# Samples, features and the targets' dtype.
_DATASETS = {
    "load_iris": (150, 4, "int64"),
    "load_wine": (178, 13, "int64"),
    "load_digits": (1797, 64, "int64"),
    "load_breast_cancer": (569, 30, "int64"),
    "load_diabetes": (442, 10, "float64"),
}
# The default number of features, and the targets' dtype.
_GENERATORS = {
    "make_moons": (2, "int64"),
    "make_circles": (2, "int64"),
    "make_blobs": (2, "int64"),
    "make_classification": (20, "int64"),
    "make_regression": (100, "float64"),
}
_CHANGE_THE_RESULT = {
    ANY_KEYWORDS,
    "as_frame",
    "n_class",
    "n_targets",
    "coef",
    "return_centers",
    "return_X_y",
}


def _table(samples: Dim, features: Dim, dtype: str) -> tuple[Tensor, Tensor]:
    return (
        Tensor((samples, features), DTYPES["float64"], CPU, False, kind="array"),
        Tensor((samples,), DTYPES[dtype], CPU, False, kind="array"),
    )


def _loader(name: str, samples: int, features: int, dtype: str) -> None:
    @native(f"sklearn.datasets.{name}")
    def load(m: Machine, *, return_X_y: Value = FALSE, **options: Value) -> Value:
        if options.keys() & _CHANGE_THE_RESULT or return_X_y not in (TRUE, FALSE):
            return _NOT_KNOWN
        origin = SizeOrigin(m.site.location, f"is a size of what `{name}` gives")
        data, target = _table(Dim(samples, None, origin), Dim(features, None, origin), dtype)
        if return_X_y == TRUE:
            return Seq((data, target))
        return instance_of(_BUNCH, {"data": data, "target": target, OPAQUE: NONE})


def _generator(name: str, features: int, dtype: str) -> None:
    width = lift(features)

    @native(f"sklearn.datasets.{name}")
    def make(m: Machine, n_samples: Value = _SAMPLES, n_features: Value = width, **options: Value) -> Value:
        if options.keys() & _CHANGE_THE_RESULT or not isinstance(options.get("centers", NONE), Int | Const):
            return _NOT_KNOWN
        return Seq(_table(as_size(n_samples), as_size(n_features), dtype))


for _name, _facts in _DATASETS.items():
    _loader(_name, *_facts)
for _name, _defaults in _GENERATORS.items():
    _generator(_name, *_defaults)


def _split_sizes(total: Dim, options: Keywords) -> tuple[Dim, Dim]:
    """A fraction is rounded down for training and up for testing, and a part without a size gets the rest."""
    given = options.get("train_size", NONE), options.get("test_size", NONE)
    sizes: list[Dim | None] = []
    for size, rounded in zip(
        (NONE, Const(0.25)) if given == (NONE, NONE) else given, (floor, ceil), strict=True
    ):
        share = size.value if isinstance(size, Const) else None
        if isinstance(share, float) and 0 < share < 1 and total.value is not None:
            sizes.append(Dim(rounded(share * total.value), guessed=total.guessed))
        else:
            sizes.append(None if size == NONE else as_size(size))
    train, test = sizes
    return train or total - (test or unknown_size()), test or total - (train or unknown_size())


@native("sklearn.model_selection.train_test_split")
def train_test_split(m: Machine, first: Value, /, *others: Value, **options: Value) -> Value:
    arrays = (first, *others)
    if ANY_KEYWORDS in options or not all(
        isinstance(array, Tensor | Unknown) or table_of(array) for array in arrays
    ):
        return _NOT_KNOWN
    sizes = _split_sizes(as_size(length(m, first)), options)
    return m.new_list(tuple(_rows(m, array, size) for array in arrays for size in sizes))


def _rows(m: Machine, array: Value, count: Dim) -> Value:
    if table := table_of(array):
        return wrapped(m, replace(table, rows=count) if table.rows else None)
    if not (isinstance(array, Tensor) and array.dims):
        return array if isinstance(array, Unknown) else _NOT_KNOWN
    part = Tensor((count, *array.dims[1:]), array.dtype, array.device, guessed=array.guessed)
    part.kind = "array" if array.kind == "array" else "tensor"
    part.history = PARSED if is_parsed(array) else None
    return part


def _scaled(m: Machine, scaler: Object, X: Value, y: Value = NONE) -> Value:
    X = table.array() if (table := table_of(X)) else X
    if not (isinstance(X, Tensor) and X.kind == "array"):
        return X if isinstance(X, Unknown) else _NOT_KNOWN
    dtype = X.dtype if X.dtype in (DTYPES["float32"], DTYPES["float64"]) else None
    return Tensor(
        X.shape, DTYPES["float64"] if is_parsed(X) else dtype, CPU, False, guessed=X.guessed, kind="array"
    )


for _name in _SCALERS:
    opaque_class(_name)
    NATIVES[f"{_name}.fit"] = lambda m, scaler, *args: scaler
    NATIVES.update(dict.fromkeys(members(_name, "transform fit_transform inverse_transform"), _scaled))
