"""Python's operators and built-in functions on tensors."""

from collections.abc import Callable

from ...values import BOOL, FALSE, FLOAT, TRUE, Const, Int, Repeated, Scalar, Seq, Tensor, Value, unknown_int
from ..core.arguments import is_none, refuse_sequence, to_operand
from ..core.axes import locate_one
from ..core.literals import measure
from ..core.op import Op, Unsure
from ..core.promotion import BOOLEAN
from . import pointwise, products
from .conversion import require_one_element
from .joining import slices_of

BINARY: dict[str, Callable[[Op, Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"), pointwise.arithmetic),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), pointwise.comparison),
    "/": pointwise.float_arithmetic,
    "**": pointwise.power,
    "@": products.matmul,
}


def _operand(op: Op, value: Value) -> Tensor:
    if isinstance(value, Seq | Repeated):
        if not op.numpy:
            # A sequence can be repeated by a tensor, compared with one, and extended by one in place.
            if isinstance(value, Seq) and op.name in ("+", "-", "/", "@") and value.kind == "tuple":
                refuse_sequence(op, value)
            raise Unsure("a sequence is combined with a tensor")
        return Tensor(*measure(op, value), kind="array")
    return to_operand(op, value)


def binary(op: Op, left: Value, right: Value) -> Value:
    for side in (left, right):
        if (
            is_none(side)
            or (isinstance(side, Const) and isinstance(side.value, str))
            or side == Scalar("str")
        ):
            if op.name in ("==", "!=") and not op.numpy:
                return FALSE if op.name == "==" else TRUE
            raise Unsure("a tensor is combined with something that is not a number")
    return BINARY[op.name](op, _operand(op, left), _operand(op, right))


def unary(op: Op, input: Tensor) -> Value:
    name = op.name
    if name in ("len", "iter"):
        return Int(locate_one(op, input, 0)[2]) if name == "len" else slices_of(op, input, 0)
    if name in ("bool", "int", "float"):
        purpose = "a truth test" if name == "bool" else f"`{name}`"
        require_one_element(op, input, purpose)
        return BOOL if name == "bool" else FLOAT if name == "float" else unknown_int()
    if name == "abs":
        return pointwise.absolute(op, input)
    if name == "-" and input.dtype is BOOLEAN:
        op.report("dtype-mismatch", f"{op.label(input)} is bool, which cannot be negated: use `~`", input)
    if name == "~":
        pointwise.require_bits(op, input)
    return pointwise.keep_dtype(op, input)
