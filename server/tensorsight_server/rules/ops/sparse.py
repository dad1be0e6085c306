"""Sparse tensors. They are held as tensors whose layout is not known."""

from ...values import NONE, Tensor, Value
from ..core.arguments import is_none, to_shape
from ..core.literals import measure
from ..core.op import Op, Unsure
from ..core.registry import rule
from ..core.results import result
from .creation import create
from .products import fixed_rank_product


@rule("t: sparse_coo_tensor")
def from_coordinates(op: Op, indices: Value, values: Value, size: Value = NONE, **options: Value) -> Tensor:
    if is_none(size):
        raise Unsure("the indices decide the shape")
    made = create(op, to_shape(op, size), measure(op, values)[1], options, layout=None)
    made.device = made.requires_grad = made.leaf = None
    return made


@rule("m: to_sparse to_sparse_coo to_sparse_csr to_dense coalesce")
def converted(op: Op, input: Tensor, *more: Value, **options: Value) -> Tensor:
    return Tensor(input.shape, input.dtype, input.device)


@rule("torch.sparse.mm torch.spmm")
def product(op: Op, mat1: Tensor, mat2: Tensor) -> Tensor:
    op.name = "torch.mm"
    dense = fixed_rank_product(op, mat1, mat2)
    return result(op, dense.shape, dense.dtype)
