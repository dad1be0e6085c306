"""Normalisations. They keep the shape, and dictate the channels or the last sizes."""

from ...dims import ZERO, Dim
from ...values import CONTIGUOUS, NONE, DType, Shape, Tensor, Value
from ..core import layouts
from ..core.axes import end_at, find_rest, leading, trailing
from ..core.op import Op, Unsure
from ..core.promotion import FLOAT64, cast_call, is_exact, require_floating
from ..core.registry import rule
from ..core.results import result
from ..core.wording import describe


def _dtype(op: Op, input: Tensor, weight: Tensor | None) -> DType | None:
    """Low-precision inputs may meet float32 weights, but float64 meets nothing else."""
    dtype = require_floating(op, input)
    if dtype and weight and weight.dtype and (dtype is FLOAT64) != (weight.dtype is FLOAT64):
        message = f"{op.subject} needs {weight.dtype} values, but {op.label(input)} is {dtype}"
        fix = op.method_fix(input, cast_call(weight.dtype))
        op.report("dtype-mismatch", message, input, fix=fix, anchored=True)
        return weight.dtype
    return dtype


def last_axes(op: Op, input: Tensor, wanted: Shape) -> Shape:
    if find_rest(wanted) is not None:
        return input.shape
    if len(wanted) == 1 and isinstance(wanted[0], Dim):
        end_at(op, input, wanted[0])
    lead, sizes = trailing(op, input, len(wanted))
    pairs = zip(sizes, wanted, strict=True)
    return (*lead, *(op.expect(input, size, dim, "features") for size, dim in pairs if isinstance(dim, Dim)))


@rule("tf: layer_norm")
def layer_norm(
    op: Op,
    input: Tensor,
    normalized_shape: Shape,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Value = NONE,
) -> Tensor:
    return result(op, last_axes(op, input, normalized_shape), _dtype(op, input, weight), CONTIGUOUS)


@rule("tf: rms_norm")
def rms_norm(
    op: Op, input: Tensor, normalized_shape: Shape, weight: Tensor | None = None, eps: Value = NONE
) -> Tensor:
    dtype = input.dtype if weight is None or weight.dtype is input.dtype else None
    return result(op, last_axes(op, input, normalized_shape), dtype)


def per_channel(op: Op, input: Tensor, shape: Shape, at: int, *statistics: Tensor | None) -> Tensor:
    """`at` is the position of the channels, of which each of the statistics has one number."""
    first = next((tensor for tensor in statistics if tensor is not None), None)
    channels = shape[at]
    if first is not None and first.rank == 1 and isinstance(channels, Dim):
        shape = (*shape[:at], op.expect(input, channels, first.numel, "channels"), *shape[at + 1 :])
    return result(op, shape, _dtype(op, input, first), layouts.if_contiguous(input))


@rule("f: batch_norm instance_norm")
def batch_norm(
    op: Op,
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *more: Value,
    **options: Value,
) -> Tensor:
    if input.numel.form == 0:
        raise Unsure("the input is empty")
    op.positional = True
    op.rank_is_guess |= input.rank is None
    front, others = leading(op, input, 2)
    return per_channel(op, input, front + others, 1, weight, running_mean)


@rule("tf: group_norm")
def group_norm(
    op: Op,
    input: Tensor,
    num_groups: Dim,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Value = NONE,
) -> Tensor:
    op.positional = True
    front, others = leading(op, input, 2)
    normalized = per_channel(op, input, front + others, 1, weight)
    if op.differ(front[1] % num_groups, ZERO):
        message = f"the channels of {op.shown(input)} do not divide into {describe(num_groups)} groups"
        op.report("not-divisible", message, input, (front[1], num_groups))
    return normalized


@rule("f: normalize local_response_norm")
def normalize(op: Op, input: Tensor, *more: Value, **options: Value) -> Tensor:
    return result(op, input.shape, None if is_exact(input.dtype) else input.dtype)
