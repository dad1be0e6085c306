"""NumPy, where it differs from torch. The functions that are alike share torch's rules."""

from typing import cast

from ...dims import ONE, Dim, at_most, product, unknown_size
from ...values import DTYPES, NONE, Int, Repeated, Rest, Seq, Shape, Tensor, Value
from ..core.arguments import Ints, Sizes, as_size, is_none, items_of, per_axis, to_tensor
from ..core.axes import known_dims, locate, locate_one
from ..core.literals import literal_type, measure, number
from ..core.op import Op, Unsure
from ..core.promotion import BOOLEAN, FLOAT64, INT64, chosen, is_exact, real_of
from ..core.registry import rule
from ..core.results import result
from .creation import create
from .joining import as_columns, concatenate
from .permuting import permute, reverse_axes
from .products import matmul
from .reductions import reduced_shape
from .reshaping import at_least, unsqueeze


@rule("n: zeros ones empty")
def filled(op: Op, shape: Shape, dtype: Value = NONE, order: Value = NONE) -> Tensor:
    return create(op, shape, FLOAT64, {"dtype": dtype})


@rule("n: full")
def full(op: Op, shape: Shape, fill_value: Value, dtype: Value = NONE) -> Tensor:
    return create(op, shape, literal_type(op, fill_value), {"dtype": dtype})


@rule("n: zeros_like ones_like empty_like")
def like(op: Op, a: Tensor, dtype: Value = NONE) -> Tensor:
    return create(op, a.shape, a.dtype, {"dtype": dtype})


@rule("n: full_like")
def full_like(op: Op, a: Tensor, fill_value: Value, dtype: Value = NONE) -> Tensor:
    return like(op, a, dtype)


@rule("n: array asarray ascontiguousarray asanyarray", "a: astype")
def array(op: Op, data: Value, dtype: Value = NONE, *, copy: Value = NONE, order: Value = NONE) -> Tensor:
    shape, found = measure(op, data)
    is_ragged = isinstance(data, Seq | Repeated) and any(
        isinstance(a, Dim) and a.is_anonymous for a in shape[1:]
    )
    if is_ragged and not is_none(dtype) and not chosen(dtype, None):
        shape = (shape[0], Rest("with `dtype=object`, rows of different lengths add no axis"))
    made = create(op, shape or (ONE,) * (op.short_name == "ascontiguousarray"), found, {"dtype": dtype})
    if (
        isinstance(data, Seq)
        and is_none(dtype)
        and data.items
        and all(isinstance(item, Int) for item in data.items)
    ):
        made.history = data  # for `np.array(shape).prod()`
    return made


@rule("n: linspace logspace")
def linspace(
    op: Op, start: Value, stop: Value, num: Value = NONE, endpoint: Value = NONE, *, dtype: Value = NONE
) -> Tensor:
    if isinstance(start, Tensor | Seq) or isinstance(stop, Tensor | Seq):
        raise Unsure("the limits are not numbers")
    return create(op, (Dim(50) if is_none(num) else as_size(num),), FLOAT64, {"dtype": dtype})


@rule("n: eye identity")
def eye(op: Op, N: Dim, M: Value = NONE, k: Value = NONE, dtype: Value = NONE) -> Tensor:
    return create(op, (N, N if is_none(M) else as_size(M)), FLOAT64, {"dtype": dtype})


@rule("na: transpose")
def transpose(op: Op, a: Tensor, *order: Value, axes: Value = NONE) -> Tensor:
    given = order or (axes,)
    return reverse_axes(op, a) if is_none(given[0]) else permute(op, a, *given)


@rule("n: expand_dims")
def expand_dims(op: Op, a: Tensor, axis: int) -> Tensor:
    return unsqueeze(op, a, axis)


@rule("na: dot")
def dot(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if not known_dims(op, a) or len(known_dims(op, b)) not in (1, 2):
        raise Unsure("`dot` is modelled for vectors and matrices")
    return matmul(op, a, b)


@rule(
    "na: sum prod mean std var max min argmax argmin any all",
    "n: amax amin median nanmean nanstd nansum nanmax nanmin",
)
def reduce(
    op: Op,
    a: Tensor,
    axis: Ints | None = None,
    *,
    dtype: Value = NONE,
    keepdims: bool = False,
    ddof: Value = NONE,
) -> Tensor | Int:
    if op.short_name == "prod" and isinstance(a.history, Seq) and len(op.args) == 1 and not op.kwargs:
        return Int(product(map(as_size, a.history.items)))
    name = op.short_name.removeprefix("nan")
    found = INT64 if name.startswith("arg") else BOOLEAN if name in ("any", "all") else a.dtype
    if is_exact(a.dtype) and name in ("mean", "std", "var", "median"):
        found = FLOAT64
    elif is_exact(a.dtype) and name in ("sum", "prod"):
        found = DTYPES["uint64"] if a.dtype and a.dtype.name.startswith("u") else INT64
    elif name in ("std", "var"):
        found = real_of(found)
    return result(op, a.shape if axis == () else reduced_shape(op, a, axis, keepdims), chosen(dtype, found))


@rule("numpy.linalg.norm")
def norm(op: Op, x: Tensor, ord: Value = NONE, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return result(
        op, reduced_shape(op, x, axis, keepdims), FLOAT64 if is_exact(x.dtype) else real_of(x.dtype)
    )


@rule("na: cumsum cumprod")
def scan(op: Op, a: Tensor, axis: int | None = None) -> Tensor:
    return result(op, (a.numel,) if axis is None else a.shape, None if is_exact(a.dtype) else a.dtype)


@rule("n: sort", "na: argsort")
def sort(op: Op, a: Tensor, axis: int = -1, kind: Value = NONE) -> Tensor:
    return result(op, a.shape, a.dtype if op.short_name == "sort" else INT64)


@rule("n: pad")
def pad(op: Op, array: Tensor, pad_width: Value, mode: Value = NONE, **options: Value) -> Tensor:
    dims = known_dims(op, array)
    items = items_of(op, pad_width)
    pairs = list(items) if any(isinstance(item, Seq) for item in items) else [pad_width]
    if len(pairs) not in (1, len(dims)):
        raise Unsure("`pad` is not given widths for each axis")
    widths = [per_axis(op, pair, 2) for pair in pairs] * (len(dims) // len(pairs))
    return result(op, [size + a + b for size, (a, b) in zip(dims, widths, strict=True)], array.dtype)


@rule("n: append")
def append(op: Op, arr: Value, values: Value, axis: int | None = None) -> Tensor:
    parts = [Tensor(*measure(op, part), kind="array") for part in (arr, values)]
    return concatenate(
        op, [part.with_shape((part.numel,)) for part in parts] if axis is None else parts, axis or 0
    )


@rule("numpy.r_.__getitem__ numpy.c_.__getitem__")
def joined(op: Op, index: Value) -> Tensor:
    items = index.items if isinstance(index, Seq) and index.kind == "tuple" else (index,)
    if not items or not all(isinstance(item, Tensor | Seq | Repeated) or number(item) for item in items):
        raise Unsure("not all that it joins is an array or a number")
    parts = [to_tensor(op, item) for item in items]
    if "r_" in op.name:
        rows = concatenate(op, [at_least(op, part, 1) for part in parts], 0)
    else:
        rows = concatenate(op, as_columns(op, parts), -1)
    rows.dtype = None if any(map(number, items)) else rows.dtype
    return rows


@rule("n: percentile quantile")
def quantile(op: Op, a: Tensor, q: Tensor, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    return result(op, (*known_dims(op, q), *reduced_shape(op, a, axis, keepdims)), None)


@rule("numpy.lib.stride_tricks.sliding_window_view")
def sliding_windows(op: Op, x: Tensor, window_shape: Sizes, axis: Ints | None = None) -> Tensor:
    axes = range(len(known_dims(op, x))) if axis is None else axis
    shape, positions = locate(op, x, *axes)
    if not shape or len(positions) != len(window_shape):
        raise Unsure("it is not given one window for each axis")
    for at, window in zip(positions, window_shape, strict=True):
        shape[at] = cast(Dim, shape[at]) - window + 1
    return result(op, (*shape, *window_shape), x.dtype)


@rule("n: delete")
def delete(op: Op, arr: Tensor, obj: Value, axis: int | None = None) -> Tensor:
    shape, at, size = ([arr.numel], 0, arr.numel) if axis is None else locate_one(op, arr, axis)
    shape[at] = size - 1 if isinstance(obj, Int) else unknown_size()
    return result(op, shape, arr.dtype)


@rule("n: indices")
def indices(op: Op, dimensions: Sizes, dtype: Value = NONE) -> Tensor:
    return result(op, (Dim(len(dimensions)), *dimensions), chosen(dtype, INT64))


@rule("n: cov corrcoef")
def covariance(op: Op, m: Tensor, *, rowvar: bool = True) -> Tensor:
    dims = known_dims(op, m)
    if len(dims) != 2 or not at_most(2, dims[0]) or not at_most(2, dims[1]):
        raise Unsure("there may be only one variable")
    return result(op, (dims[not rowvar],) * 2, None)


@rule("n: interp digitize")
def per_element(op: Op, x: Tensor, *tables: Value, **options: Value) -> Tensor:
    return result(op, x.shape, INT64 if op.short_name == "digitize" else None)


@rule("n: unique bincount flatnonzero")
def data_dependent(op: Op, ar: Tensor) -> Value:
    return result(op, (unknown_size(),), ar.dtype if op.short_name == "unique" else INT64)


@rule("n: hanning hamming blackman bartlett")
def window(op: Op, M: Dim) -> Tensor:
    return result(op, (M,), FLOAT64)
