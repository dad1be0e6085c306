"""Ops that reduce or scan along axes."""

from ...dims import ONE, ZERO, Dim, OriginKind, maximum
from ...values import BOOL, CONTIGUOUS, NONE, Axis, Const, DType, Scalar, Seq, Tensor, Value
from ..core import layouts
from ..core.arguments import Ints, Operand, is_none, to_int, to_ints, to_shape, to_tensor
from ..core.axes import along, known_dims, locate, locate_one, require_distinct
from ..core.broadcasting import broadcast
from ..core.op import Op
from ..core.promotion import (
    BOOLEAN,
    INT64,
    UINT8,
    accumulated,
    chosen,
    floating,
    is_exact,
    real_of,
    require_floating,
    result_type,
)
from ..core.registry import rule
from ..core.results import named, result
from .pointwise import arithmetic


def reduced_shape(op: Op, input: Tensor, dim: Ints | None, keepdim: bool) -> list[Axis]:
    one = ONE.at(op.origin(OriginKind.KEPT))
    if not dim:
        return [one] * len(known_dims(op, input)) if keepdim else []
    shape, positions = locate(op, input, *dim)
    require_distinct(op, positions)
    return [
        one if at in positions else axis for at, axis in enumerate(shape) if keepdim or at not in positions
    ]


def reduce(op: Op, input: Tensor, dim: Ints | None, keepdim: bool, dtype: DType | None) -> Tensor:
    shape = reduced_shape(op, input, dim, keepdim)
    made = result(op, shape, dtype, CONTIGUOUS if len(shape) < 2 else layouts.if_contiguous(input))
    if not dim and not keepdim:
        op.settle_rank()
    return made


@rule("tm: sum nansum prod")
def total(
    op: Op, input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: Value = NONE
) -> Tensor:
    return reduce(op, input, dim, keepdim, chosen(dtype, accumulated(input.dtype)))


@rule("tm: mean nanmean")
def mean(
    op: Op, input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: Value = NONE
) -> Tensor:
    return reduce(
        op, input, dim, keepdim, require_floating(op, input) if is_none(dtype) else chosen(dtype, None)
    )


@rule("tm: std var", "t: std_mean var_mean")
def spread(
    op: Op,
    input: Tensor,
    dim: Value = NONE,
    unbiased: Value = NONE,
    keepdim: bool = False,
    *,
    correction: Value = NONE,
) -> Value:
    axes = None if isinstance(dim, Const | Scalar) else to_ints(op, dim)
    dtype = require_floating(op, input)
    if op.name.endswith("_mean"):
        shape = reduced_shape(op, input, axes, keepdim)
        return Seq((result(op, shape, real_of(dtype)), result(op, shape, dtype)))
    return reduce(op, input, axes, keepdim, real_of(dtype))


@rule("tm: amax amin")
def extreme(op: Op, input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    return reduce(op, input, dim, keepdim, input.dtype)


@rule("tm: aminmax")
def aminmax(op: Op, input: Tensor, *, dim: Ints | None = None, keepdim: bool = False) -> Value:
    shape = reduced_shape(op, input, dim, keepdim)
    return named("min max", result(op, shape, input.dtype), result(op, shape, input.dtype))


@rule("tms: logsumexp")
def logsumexp(op: Op, input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    return reduce(op, input, dim, keepdim, floating(op, input.dtype))


@rule("tm: all any")
def truth(op: Op, input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    dtype = UINT8 if input.dtype is UINT8 else BOOLEAN
    return result(op, input.shape, dtype) if dim == () else reduce(op, input, dim, keepdim, dtype)


@rule("tm: argmax argmin count_nonzero")
def position(op: Op, input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    return reduce(op, input, dim, keepdim, INT64)


def _with_indices(op: Op, input: Tensor, dim: int, keepdim: bool) -> Seq:
    shape = reduced_shape(op, input, (dim,), keepdim)
    return named("values indices", result(op, shape, input.dtype), result(op, shape, INT64))


@rule("tm: max min median nanmedian")
def pick(op: Op, input: Tensor, dim: Value = NONE, keepdim: bool = False, *, other: Value = NONE) -> Value:
    if (isinstance(dim, Tensor) and dim.kind != "array") or not is_none(other):
        return arithmetic(op, input, to_tensor(op, other if is_none(dim) else dim))
    if is_none(dim):
        return reduce(op, input, None, False, input.dtype)
    return _with_indices(op, input, to_int(op, dim), keepdim)


@rule("tm: mode")
def mode(op: Op, input: Tensor, dim: int = -1, keepdim: bool = False) -> Value:
    return _with_indices(op, input, dim, keepdim)


@rule("tm: kthvalue")
def kthvalue(op: Op, input: Tensor, k: Value, dim: int = -1, keepdim: bool = False) -> Value:
    return _with_indices(op, input, dim, keepdim)


@rule("tm: quantile nanquantile")
def quantile(
    op: Op, input: Tensor, q: Operand, dim: Ints | None = None, keepdim: bool = False, **options: Value
) -> Tensor:
    return result(op, (*known_dims(op, q), *reduced_shape(op, input, dim, keepdim)), input.dtype)


def _norm(op: Op, input: Tensor, dim: Ints | None, keepdim: bool, dtype: Value) -> Tensor:
    return reduce(
        op,
        input,
        dim,
        keepdim,
        real_of(require_floating(op, input) if is_none(dtype) else chosen(dtype, None)),
    )


@rule("tm: norm")
def norm(
    op: Op,
    input: Tensor,
    p: Value = NONE,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: Value = NONE,
) -> Tensor:
    return _norm(op, input, dim, keepdim, dtype)


@rule("l: norm vector_norm")
def linalg_norm(
    op: Op,
    input: Tensor,
    ord: Value = NONE,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: Value = NONE,
) -> Tensor:
    return _norm(op, input, dim, keepdim, dtype)


@rule("l: matrix_norm")
def matrix_norm(
    op: Op,
    input: Tensor,
    ord: Value = NONE,
    dim: Ints = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Value = NONE,
) -> Tensor:
    return _norm(op, input, dim, keepdim, dtype)


@rule("tm: cumsum cumprod logcumsumexp")
def scan(op: Op, input: Tensor, dim: Value, *, dtype: Value = NONE) -> Tensor:
    along(op, input, dim)
    return result(op, input.shape, chosen(dtype, accumulated(input.dtype)), layouts.if_contiguous(input))


@rule("tmn: diff")
def diff(
    op: Op,
    input: Tensor,
    n: Dim = ONE,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    shape, at, size = locate_one(op, input, dim)
    added = [extra for extra in (prepend, append) if extra is not None and n.form != 0]
    for extra in added:
        size += ONE if extra.rank == 0 else locate_one(op, extra, dim)[2]
    shape[at] = maximum(size - n, ZERO)
    return result(op, shape, result_type(op, [input, *added]))


@rule("t: trapezoid trapz cumulative_trapezoid")
def trapezoid(op: Op, y: Tensor, x: Tensor | None = None, *, dx: Value = NONE, dim: int = -1) -> Tensor:
    if x is not None and x.rank != 1:
        op.unsure(x, "sample points with one axis")
    shape, at, size = locate_one(op, y, dim)
    shape[at : at + 1] = [size - 1] if op.short_name.startswith("cumulative") else []
    return result(op, shape, floating(op, result_type(op, op.inputs)))


@rule("tm: trace")
def trace(op: Op, input: Tensor) -> Tensor:
    return reduce(op, input, None, False, accumulated(input.dtype))


@rule("tm: dist")
def dist(op: Op, input: Tensor, other: Tensor, p: Value = NONE) -> Tensor:
    broadcast(op, (input, other))
    return result(op, (), real_of(result_type(op, (input, other))), CONTIGUOUS)


@rule("Tensor.sum_to_size")
def sum_to_size(op: Op, input: Tensor, *size: Value) -> Tensor:
    return result(op, to_shape(op, *size), None if is_exact(input.dtype) else input.dtype)


@rule("tm: equal allclose is_nonzero is_same_size", "n: allclose array_equal")
def verdict(op: Op, *arguments: Value, **options: Value) -> Value:
    return BOOL
