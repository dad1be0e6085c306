"""Activations, dropout and softmax."""

from ...values import CONTIGUOUS, NONE, Const, Tensor, Value
from ..core import layouts
from ..core.arguments import Flag, is_none
from ..core.axes import along, leading, locate_one
from ..core.op import Op
from ..core.promotion import chosen, floating, require_floating
from ..core.registry import rule
from ..core.results import or_itself, result
from .mutation import write_in_place
from .pointwise import elementwise


@rule(
    "tf: relu selu celu rrelu threshold",
    "f: relu6 elu leaky_relu hardtanh silu mish hardswish hardsigmoid",
    "m: relu",
)
def activation(op: Op, input: Tensor, *options: Value, inplace: Flag = False, **settings: Value) -> Tensor:
    computed = elementwise(op, input.dtype, input)
    if inplace or (Const(True) in options[-1:] and op.short_name != "rrelu"):
        return write_in_place(op, input, computed)
    return computed


@rule("f: gelu softplus softshrink hardshrink softsign tanhshrink logsigmoid")
def smooth_activation(op: Op, input: Tensor, *options: Value, **settings: Value) -> Tensor:
    computed = elementwise(op, floating(op, input.dtype), input)
    computed.layout = layouts.if_contiguous(input)
    return computed


@rule(
    "tf: dropout alpha_dropout feature_alpha_dropout",
    "f: dropout1d dropout2d dropout3d",
    "t: feature_dropout",
)
def dropout(op: Op, input: Tensor, *options: Value, **settings: Value) -> Tensor:
    """In eval mode this is the input itself."""
    computed = elementwise(op, input.dtype, input)
    if (
        input.layout is None
        or input.layout.strides is not None
        or (input.layout.order and "d" in op.name[-1])
    ):
        computed.layout = None
    return or_itself(computed, input)


@rule("tfm: prelu")
def prelu(op: Op, input: Tensor, weight: Tensor) -> Tensor:
    if weight.rank == 1 and (weight.numel.value or 0) > 1 and (input.rank or 0) > 1:
        op.expect(input, leading(op, input, 2)[0][1], weight.numel, "channels")
    return result(op, op.shape(input), input.dtype, layouts.if_contiguous(input))


@rule("tms: softmax log_softmax")
def softmax(op: Op, input: Tensor, dim: Value = NONE, dtype: Value = NONE) -> Tensor:
    along(op, input, dim)
    element = require_floating(op, input) if is_none(dtype) else chosen(dtype, None)
    return result(op, op.shape(input), element, CONTIGUOUS)


@rule("f: softmax log_softmax softmin")
def functional_softmax(
    op: Op, input: Tensor, dim: Value = NONE, _stacklevel: Value = NONE, dtype: Value = NONE
) -> Tensor:
    return softmax(op, input, dim, dtype)


@rule("f: gumbel_softmax")
def gumbel_softmax(op: Op, logits: Tensor, *options: Value, **settings: Value) -> Tensor:
    return result(op, logits.shape, logits.dtype)


@rule("f: glu")
def glu(op: Op, input: Tensor, dim: int = -1) -> Tensor:
    shape, at, size = locate_one(op, input, dim)
    if (size % 2).value:
        op.report(
            "not-divisible",
            f"{op.subject} halves axis {dim} of {op.shown(input)}, which is odd",
            input,
            [size],
        )
    shape[at] = size.divided_exactly(2)
    return result(op, shape, input.dtype)
