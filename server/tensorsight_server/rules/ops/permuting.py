"""Ops that reorder, stretch or repeat axes."""

from collections.abc import Sequence
from typing import cast

from ...dims import ONE, ZERO, Dim, at_most, unknown_size
from ...values import CONTIGUOUS, NONE, Axis, Rest, Seq, Shape, Tensor, Value, size_of
from ..core import layouts
from ..core.arguments import Ints, as_size, is_none, items_of, require_one_each, to_int, to_shape
from ..core.axes import (
    Dims,
    exactly,
    find_rest,
    known_dims,
    locate,
    locate_one,
    one_of,
    require_distinct,
    trailing,
)
from ..core.broadcasting import broadcast, require_fit
from ..core.op import Op
from ..core.registry import rule
from ..core.results import result, view
from ..core.wording import describe_shape


def permuted(op: Op, input: Tensor, shape: Sequence[Axis], order: Sequence[int]) -> Tensor:
    op.positional = True
    layout = layouts.restrided(input, order)
    if layout and layout.order:
        layout.origin = op.origin(f"`{op.short_name}` reorders the axes here, without moving the elements")
    return view(op, input, [shape[at] for at in order], layout)


@rule("tm: permute")
def permute(op: Op, input: Tensor, *axes: Value, dims: Value = NONE) -> Tensor:
    given = axes or (dims,)
    order = [to_int(op, axis) for axis in (items_of(op, given[0]) if len(given) == 1 else given)]
    shape = exactly(op, input, len(order))
    if any(not -len(order) <= axis < len(order) for axis in order):
        op.refuse("bad-axis", f"{op.subject} is given {order}, which is not an order of {len(order)} axes")
    order = [axis % len(order) for axis in order]
    require_distinct(op, order)
    if input.rank != len(order):
        return view(op, input, [shape[at] for at in order], None)
    return permuted(op, input, shape, order)


def _swap(op: Op, input: Tensor, first: int, second: int) -> Tensor:
    shape, (left, right) = locate(op, input, first, second)
    order = list(range(len(shape)))
    if order:
        order[left], order[right] = right, left
    return permuted(op, input, shape, order)


@rule("tm: transpose swapdims")
def transpose(op: Op, input: Tensor, dim0: int, dim1: int, *more: int) -> Tensor:
    if more:
        op.refuse("bad-argument", f"{op.subject} swaps two axes of a tensor: use `permute` to reorder more")
    return _swap(op, input, dim0, dim1)


@rule("tmna: swapaxes")
def swapaxes(op: Op, input: Tensor, axis0: int, axis1: int) -> Tensor:
    return _swap(op, input, axis0, axis1)


@rule("tm: adjoint")
def matrix_transpose(op: Op, input: Tensor) -> Tensor:
    return _swap(op, input, -2, -1)


@rule("tm: t")
def t(op: Op, input: Tensor) -> Tensor:
    shape = one_of(op, input, (2, 1, 0))
    return permuted(op, input, shape, range(len(shape))[::-1])


def reverse_axes(op: Op, input: Tensor) -> Tensor:
    shape = op.shape(input)
    if find_rest(shape) is not None and len(shape) <= 3 and input.kind != "array":
        shape = exactly(op, input, 2)  # torch has deprecated `.T` for any other rank
    elif find_rest(shape) is not None:
        shape = known_dims(op, input)
    return permuted(op, input, shape, range(len(shape))[::-1])


@rule("tm: movedim moveaxis", "n: moveaxis")
def movedim(op: Op, input: Tensor, source: Ints, destination: Ints) -> Tensor:
    if len(source) != len(destination):
        op.refuse("bad-axis", f"{op.subject} needs as many destinations as sources")
    shape, positions = locate(op, input, *source, *destination)
    origins, targets = positions[: len(source)], positions[len(source) :]
    require_distinct(op, origins)
    require_distinct(op, targets)
    order = [at for at in range(len(shape)) if at not in origins]
    for target, origin in sorted(zip(targets, origins, strict=True)) if shape else ():
        order.insert(target, origin)
    return permuted(op, input, shape, order)


def expanded(op: Op, input: Tensor, target: Shape) -> Tensor:
    op.positional = True
    at = find_rest(target)
    shape = op.shape(input)
    keeps = [index for index, axis in enumerate(target) if isinstance(axis, Dim) and axis.form == -1]
    if find_rest(shape) is not None and keeps and at is None:
        shape = (*trailing(op, input, len(target) - keeps[0])[1],)
    sizes = list(target)
    for index in keeps:
        source = index - len(target) + len(shape)
        fixed = source >= 0 and find_rest(shape[source:]) is None and (at is None or at < index)
        if at is not None and index < at and find_rest(shape[: index + 1]) is None and index < len(shape):
            source, fixed = index, len(shape) == len(target)
        sizes[index] = shape[source] if fixed else unknown_size()
    require_fit(op, input, tuple(sizes), describe_shape(target) if input.shape else "")
    extra = len(sizes) - len(shape)
    if input.rank is None or at is not None or extra < 0:
        return view(op, input, sizes, None)
    steps = {index: ZERO for index in range(extra) if cast(Dim, sizes[index]).form != 1}
    for index, old in enumerate(cast(Dims, shape), extra):
        if old.form != cast(Dim, sizes[index]).form:
            if old.form != 1:
                return view(op, input, sizes, None)
            steps[index] = ZERO
    return view(
        op, input, sizes, layouts.restrided(input, [*[None] * extra, *range(len(shape))], steps or None)
    )


@rule("Tensor.expand", "tmn: broadcast_to")
def expand(op: Op, input: Tensor, *sizes: Value, size: Value = NONE) -> Tensor:
    return expanded(op, input, to_shape(op, *(sizes or (size,))))


@rule("Tensor.expand_as")
def expand_as(op: Op, input: Tensor, other: Tensor) -> Tensor:
    return expanded(op, input, other.shape)


@rule("t: broadcast_tensors")
def broadcast_tensors(op: Op, *tensors: Tensor) -> Value:
    shape = broadcast(op, tensors) if tensors else ()
    return Seq(tuple(view(op, tensor, shape, None) for tensor in tensors))


@rule("t: broadcast_shapes")
def broadcast_sizes(op: Op, *shapes: Shape) -> Value:
    return size_of(broadcast(op, [Tensor(shape) for shape in shapes or [()]]))


def _repeated(op: Op, input: Tensor, shape: Dims, counts: Dims) -> Tensor:
    op.positional = True
    padded = (ONE,) * (len(counts) - len(shape)) + shape
    return result(
        op, [size * count for size, count in zip(padded, counts, strict=True)], input.dtype, CONTIGUOUS
    )


def _counts(op: Op, given: tuple[Value, ...]) -> Dims:
    counts = to_shape(op, *given)
    if find_rest(counts) is not None:
        op.unsure(given[0], "how often to repeat")
    return cast(Dims, counts)


@rule("Tensor.repeat")
def repeat(op: Op, input: Tensor, *sizes: Value, repeats: Value = NONE) -> Tensor:
    counts = _counts(op, sizes or (repeats,))
    shape = op.shape(input)
    at = find_rest(shape)
    if len(shape) - (at is not None) > len(counts):
        op.refuse(
            "rank-mismatch",
            f"`repeat` needs a count for each axis of {op.shown(input)}, but has {len(counts)}",
        )
    if at and cast(Rest, shape[at]).free:  # code that has shaped an input's first axes counts all of them
        shape = exactly(op, input, len(counts))
    elif at is not None:
        tail = cast(Dims, shape[at + 1 :])
        shape = (*(unknown_size() for _ in range(len(counts) - len(tail))), *tail)
    return _repeated(op, input, cast(Dims, shape), counts)


@rule("tmn: tile")
def tile(op: Op, input: Tensor, *sizes: Value, dims: Value = NONE) -> Tensor:
    shape, counts = known_dims(op, input), _counts(op, sizes or (dims,))
    return _repeated(op, input, shape, (ONE,) * (len(shape) - len(counts)) + counts)


@rule("tm: repeat_interleave", "na: repeat")
def repeat_interleave(
    op: Op, input: Tensor, repeats: Value, dim: int | None = None, *, output_size: Value = NONE
) -> Tensor:
    shape, at, size = ([input.numel], 0, input.numel) if dim is None else locate_one(op, input, dim)
    if isinstance(repeats, Tensor) and at_most(2, repeats.numel):
        require_one_each(op, repeats, size, "counts")
    shape[at] = size * as_size(repeats) if is_none(output_size) else as_size(output_size)
    return result(op, shape, input.dtype, layouts.if_contiguous(input))


@rule("tm: flip fliplr flipud roll", "n: flip fliplr flipud roll")
def reorder_elements(op: Op, input: Tensor, *options: Value, **settings: Value) -> Tensor:
    return result(op, input.shape, input.dtype, layouts.if_contiguous(input))


@rule("tm: rot90")
def rot90(op: Op, input: Tensor, k: int = 1, dims: Ints = (0, 1)) -> Tensor:
    if len(dims) != 2:
        op.refuse("bad-axis", "`rot90` turns in the plane of two axes")
    return result(op, (_swap(op, input, *dims) if k % 2 else input).shape, input.dtype)


@rule("Tensor.unfold")
def unfold(op: Op, input: Tensor, dimension: int, size: Dim, step: Dim) -> Tensor:
    if input.rank == 0:
        return view(op, input, (size,), None)
    shape, at, length = locate_one(op, input, dimension)
    if at_most(size, length) is False:
        op.refuse(
            "size-mismatch",
            f"a window of {size} does not fit axis {dimension} of {op.shown(input)}",
            None,
            (size, length),
        )
    shape[at] = (length - size) // step + 1
    return view(op, input, [*shape, size], None)


@rule("tm: as_strided")
def as_strided(op: Op, input: Tensor, size: Shape, stride: Value, storage_offset: Value = NONE) -> Tensor:
    return view(op, input, size, None)
