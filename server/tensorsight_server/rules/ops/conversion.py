"""Ops that hand a tensor's values to Python or NumPy."""

from ...dims import Dim, product
from ...values import BOOL, FLOAT, Repeated, Scalar, Seq, Unknown, Value, unknown_int
from ...values.dtypes import CPU, Category, DType
from ...values.tensor import Tensor
from ..core.arguments import Flag
from ..core.axes import known_dims
from ..core.literals import require_readable
from ..core.op import Op
from ..core.promotion import is_exact
from ..core.registry import rule
from .placement import UNKNOWN_DTYPE

_LONGEST_LIST = 64


@rule("Tensor.numpy")
def numpy(op: Op, input: Tensor, *, force: Flag = False) -> Tensor:
    if force is False:
        require_readable(op, input)
    return Tensor(input.shape, input.dtype, CPU, False, kind="array")


def python_number(dtype: DType | None) -> Value:
    if dtype is None:
        return UNKNOWN_DTYPE
    if dtype.category is Category.INTEGER:
        return unknown_int()
    return {Category.BOOL: BOOL, Category.FLOATING: FLOAT}.get(dtype.category, Scalar("complex"))


def require_one_element(op: Op, input: Tensor, purpose: str) -> None:
    sizes = [axis for axis in input.shape if isinstance(axis, Dim)]
    if any(op.differ(size, Dim(1)) for size in sizes):
        count = f"{product(sizes).value or 'several'} elements"
        op.report(
            "not-a-scalar", f"{purpose} needs a single value, but {op.shown(input)} has {count}", input, sizes
        )


@rule("ma: item")
def item(op: Op, input: Tensor) -> Value:
    require_one_element(op, input, "`item`")
    return python_number(input.dtype)


@rule("ma: tolist")
def tolist(op: Op, input: Tensor) -> Value:
    dims = known_dims(op, input)
    if len(dims) == 1 and dims[0].value is not None and dims[0].value <= _LONGEST_LIST:
        return Seq(tuple(python_number(input.dtype) for _ in range(dims[0].value)), "list")
    # One symbol must not stand for all of the integers, as if they were equal.
    nested = (
        Unknown("it is an element of a tensor")
        if dims and is_exact(input.dtype)
        else python_number(input.dtype)
    )
    for dim in reversed(dims):
        nested = Repeated(nested, dim, is_list=True)
    return nested
