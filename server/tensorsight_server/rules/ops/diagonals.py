"""Ops that take or make the diagonal or a triangle of a matrix."""

from typing import cast

from ...dims import ZERO, Dim, maximum, minimum
from ...values import NONE, Tensor, Value
from ..core import layouts
from ..core.axes import known_dims, locate, one_of, require_distinct, trailing
from ..core.op import Op
from ..core.registry import rule
from ..core.results import result, view
from .permuting import movedim


@rule("tmn: tril triu")
def triangle(op: Op, input: Tensor, diagonal: Value = NONE, *, k: Value = NONE) -> Tensor:
    if input.rank is not None:
        if op.numpy and input.rank == 1:
            return result(op, input.shape * 2, input.dtype)
        trailing(op, input, 2)
    return result(op, input.shape, input.dtype, layouts.if_contiguous(input))


def diagonal_length(rows: Dim, columns: Dim, offset: int) -> Dim:
    return maximum(minimum(rows + min(offset, 0), columns - max(offset, 0)), ZERO)


@rule("tm: diagonal")
def diagonal(op: Op, input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    shape, positions = locate(op, input, dim1, dim2)
    require_distinct(op, positions)
    rows, columns = (cast(Dim, shape[at]) for at in positions)
    others = [axis for at, axis in enumerate(shape) if at not in positions]
    return view(op, input, [*others, diagonal_length(rows, columns, offset)], None)


@rule("l: diagonal")
def linalg_diagonal(op: Op, input: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal(op, input, offset, dim1, dim2)


@rule("tmn: diag")
def diag(op: Op, input: Tensor, diagonal: int = 0) -> Tensor:
    known_dims(op, input)
    dims = one_of(op, input, (1, 2))
    shape = (
        (dims[0] + abs(diagonal),) * 2 if len(dims) == 1 else (diagonal_length(dims[0], dims[1], diagonal),)
    )
    return result(op, shape, input.dtype)


@rule("tm: diagflat")
def diagflat(op: Op, input: Tensor, offset: int = 0) -> Tensor:
    return result(op, (input.numel + abs(offset),) * 2, input.dtype)


@rule("tm: diag_embed")
def diag_embed(op: Op, input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    lead, (last,) = trailing(op, input, 1)
    side = last + abs(offset)
    square = Tensor((*lead, side, side))
    return result(op, movedim(op, square, (-2, -1), (dim1, dim2)).shape, input.dtype)
