"""Built-ins that ask for a value's class."""

import re

from ....dims import Dim
from ....rules.ops.creation import LEGACY_TYPES
from ....values import BOOL, FALSE, NONE, TRUE, Const, Int, Scalar, Seq, Slice, Unknown, Value, truth
from ....values.dtypes import Device, DType
from ....values.tensor import Tensor
from ...core.containers import FACTORY, Dict, List, Range
from ...core.joining import join_all
from ...core.machine import Machine
from ...core.natives import BASES, native
from ...core.objects import (
    FIELDS,
    Assumed,
    Bound,
    Class,
    Either,
    External,
    Function,
    Module,
    Native,
    Object,
    Ratio,
)
from ...python.attributes import ancestors_of
from ...python.comparisons import any_of

_COLLECTION = ("Iterable", "Sized", "Collection", "Container")
_SEQUENCE = ("Sequence", "Reversible", *_COLLECTION)
_KINDS: dict[type, tuple[str, ...]] = {
    Int: ("int", "Integral", "Number", "Real"),
    Ratio: ("float", "Number", "Real"),
    Assumed: ("bool", "int"),
    Dict: ("dict", "Dict", "Mapping", "MutableMapping", *_COLLECTION),
    Range: ("range", *_SEQUENCE),
    Slice: ("slice",),
    DType: ("dtype",),
    Device: ("device",),
    Function: ("FunctionType", "Callable"),
    Bound: ("MethodType", "Callable"),
    Class: ("type", "Callable"),
    Module: ("ModuleType",),
}
_PLAIN_KINDS = {
    "bool": ("bool", "int", "Integral", "Number"),
    "float": _KINDS[Ratio],
    "str": ("str", *_SEQUENCE),
    "tuple": ("tuple", "Tuple", *_SEQUENCE),
    "size": ("Size", "tuple", "Tuple", *_SEQUENCE),
    "list": ("list", "List", "MutableSequence", *_SEQUENCE),
    "set": ("set", "Set", *_COLLECTION),
    "iterator": ("Iterator", "Generator", "Iterable"),
    "tensor": ("Tensor", "Variable", *_COLLECTION),
    "parameter": ("Parameter", "Tensor", "Variable", *_COLLECTION),
    "array": ("ndarray", *_COLLECTION),
}
# The built-in containers whose subclasses are instances of each abstract class.
_CONTAINED = {
    **dict.fromkeys(["Mapping", "MutableMapping"], ("dict", "collections.abc.Mapping")),
    "Sequence": ("list", "tuple", "collections.abc.Sequence"),
    "MutableSequence": ("list", "omegaconf.ListConfig"),
}
_PROTOCOLS = {"Iterable": "__iter__", "Callable": "__call__", "Sized": "__len__"}
# These tell apart what is held alike here.
_UNDECIDED = frozenset(["Hashable", "frozenset", "AbstractSet", "MutableSet", "Complex", "Rational"])
_OF_SCALARS = frozenset(
    ["ndarray", "generic", "number", "floating", "integer", "float", "Number", "Real", "Integral"]
)
_CLASS_NAMES = {
    "Tensor": "torch.Tensor", "Size": "torch.Size", "Parameter": "torch.nn.Parameter", "dtype": "torch.dtype",
    "device": "torch.device", "ndarray": "numpy.ndarray",
}  # fmt: skip
_CONSTANT = re.compile(r"__(version|file|name|doc|path|all)__|[A-Z\d]+(_[A-Z\d]+)+")  # of a library
# The layers that derive from a base class, besides the lazy form of each.
_FAMILIES = {
    "_BatchNorm": re.compile(r"(Sync)?BatchNorm"),
    "_ConvNd": re.compile("Conv"),
    "_InstanceNorm": re.compile("InstanceNorm"),
    "_DropoutNd": re.compile(r"\w*Dropout"),
    "RNNBase": re.compile("(RNN|GRU|LSTM)$"),
    "RNNCellBase": re.compile("(RNN|GRU|LSTM)Cell"),
    "Hardtanh": re.compile("ReLU6"),
    "Upsample": re.compile("Upsampling"),
}


def _kinds(value: Value) -> tuple[str, ...] | None:
    """The short names of a plain value's class and its ancestors."""
    if isinstance(value, Const):
        name = type(value.value).__name__
        return _PLAIN_KINDS.get(name, (name,))
    if isinstance(value, Scalar | Seq | List | Tensor):
        return _PLAIN_KINDS.get(value.kind, (value.kind,))
    return _KINDS.get(type(value))


def _derives(ancestors: tuple[Class | External, ...], cls: Value) -> Value:
    if cls in ancestors or cls == External("object"):
        return TRUE
    if isinstance(cls, External):
        short = cls.name.rpartition(".")[2]
        if family := _FAMILIES.get(short):
            names = (each.name.removeprefix("torch.nn.") for each in ancestors if isinstance(each, External))
            return truth(any(family.match(name.removeprefix("Lazy")) for name in names))
        if ancestors[0].name == f"torch.nn.Lazy{short}":
            return BOOL  # some become that class only when they are first called
    is_open = any(
        isinstance(ancestor, External)
        and ancestor.name not in BASES
        and not ancestor.name.startswith("torch.nn.")
        for ancestor in ancestors
    )
    is_private = isinstance(cls, External) and "._" in cls.name
    return BOOL if is_private or (is_open and not isinstance(cls, Class)) else FALSE


def _may_be(tensor: Tensor, short: str) -> bool:
    """Whether the class is one that its kind does not settle."""
    if tensor.kind != "array":
        return short in LEGACY_TYPES
    may_be_scalar = not any(isinstance(axis, Dim) for axis in tensor.shape)
    return (may_be_scalar and short in _OF_SCALARS) or (not tensor.device and short in ("ndarray", "Tensor"))


@native("isinstance")
def is_instance(m: Machine, value: Value, cls: Value) -> Value:
    if isinstance(cls, Seq):
        return any_of(is_instance(m, value, option) for option in cls.items)
    if isinstance(value, Either):
        return join_all(is_instance(m, option, cls) for option in value.options)
    if cls == NONE:
        return truth(value == NONE) if not isinstance(value, Unknown) else BOOL
    if isinstance(value, Unknown) or not isinstance(cls, Class | External):
        return BOOL
    short = cls.name.rpartition(".")[2]
    if isinstance(value, Object):
        if isinstance(cls, External) and short in _PROTOCOLS:
            return truth(m.find_attribute(value, _PROTOCOLS[short]) is not None)
        if FIELDS in value.attributes and value.cls == External("object"):
            return BOOL
        if short in _CONTAINED and isinstance(cls, External) and any(map(value.is_a, _CONTAINED[short])):
            return TRUE
        return _derives(value.ancestors, cls)
    if isinstance(value, External):
        own = value.name.rpartition(".")[2]
        if _CONSTANT.fullmatch(own):
            return BOOL
        return truth(own[0].isupper() if short == "type" else short == "Callable")
    if isinstance(value, Native):
        if "func" in value.attributes:
            return truth(short in ("partial", "Callable"))
        return BOOL if short in ("partial", "FunctionType") else truth(short == "Callable")
    kinds = _kinds(value)
    if kinds is None or (
        isinstance(value, Tensor)
        and short.endswith(("Tensor", "Parameter"))
        and short not in kinds
        and value.dtype is None
    ):
        return BOOL
    if short in _UNDECIDED or (isinstance(value, Tensor) and _may_be(value, short)):
        return BOOL
    if short == "defaultdict" and isinstance(value, Dict):
        return truth(FACTORY in value.attributes)
    return truth(isinstance(cls, External) and (short in kinds or short == "object"))


@native("issubclass")
def is_subclass(m: Machine, cls: Value, base: Value) -> Value:
    if isinstance(base, Seq):
        return any_of(is_subclass(m, cls, option) for option in base.items)
    known = isinstance(cls, Class | External) and isinstance(base, Class | External)
    return _derives(ancestors_of(cls), base) if known else BOOL


@native("torch.is_tensor")
def is_tensor(m: Machine, value: Value) -> Value:
    return is_instance(m, value, External("torch.Tensor"))


@native("inspect.isclass")
def is_class(m: Machine, value: Value) -> Value:
    return is_instance(m, value, External("type"))


@native("inspect.isfunction")
def is_function(m: Machine, value: Value) -> Value:
    return is_instance(m, value, External("types.FunctionType"))


@native("callable")
def is_callable(m: Machine, value: Value) -> Value:
    return is_instance(m, value, External("typing.Callable"))


@native("type")
def type_of(m: Machine, value: Value) -> Value:
    if isinstance(value, Object):
        return value.cls
    kinds = _kinds(value)
    if kinds is None or (isinstance(value, Tensor) and _may_be(value, "ndarray")):
        return Unknown("its class is not known")
    return External(_CLASS_NAMES.get(kinds[0], kinds[0]))
