"""Complex tensors, seen as their real and imaginary parts."""

from ...dims import Dim
from ...values import Tensor
from ..core.axes import trailing
from ..core.op import Op
from ..core.promotion import complex_of, is_complex, real_of
from ..core.registry import rule
from ..core.results import result, view


@rule("t: view_as_real")
def view_as_real(op: Op, input: Tensor) -> Tensor:
    return result(op, (*input.shape, Dim(2)), real_of(input.dtype))


@rule("t: view_as_complex")
def view_as_complex(op: Op, input: Tensor) -> Tensor:
    lead, (pair,) = trailing(op, input, 1)
    op.expect(input, pair, Dim(2), "values on the last axis")
    return result(op, lead, complex_of(input.dtype))


@rule("t: real imag", "tm: conj")
def part(op: Op, input: Tensor) -> Tensor:
    if input.dtype and not is_complex(input.dtype):
        return input
    taken = view(op, input, input.shape, None)
    taken.dtype = input.dtype if op.short_name == "conj" else real_of(input.dtype)
    return taken
