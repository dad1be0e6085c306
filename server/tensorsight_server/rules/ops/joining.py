"""Ops that join tensors or cut them apart."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from ...dims import ONE, ZERO, Dim, at_most, maximum, product, unknown_size
from ...values import NONE, Axis, DType, Int, Repeated, Seq, Shape, Slice, Tensor, Value
from ..core import layouts
from ..core.arguments import MOST_ITEMS, as_size, to_int, to_sizes, to_tensor, to_tensors
from ..core.axes import exactly, find_rest, known_dims, leading, locate, locate_one
from ..core.literals import number
from ..core.op import Op, Unsure
from ..core.promotion import promote, result_type
from ..core.registry import rule
from ..core.results import result, view
from ..core.wording import describe
from .indexing import slice_length
from .reshaping import at_least, without_axes

_FIRST = Int(ZERO)


def _members(op: Op, tensors: Value) -> tuple[list[Tensor], Dim]:
    """The distinct members of a list, and how many times each is in it."""
    if isinstance(tensors, Repeated):
        return [to_tensor(op, tensors.item)], tensors.count
    first = tensors.items[0] if isinstance(tensors, Seq) and tensors.items else None
    if op.name.startswith("torch.") and first and number(first):
        message = f"{op.subject} joins tensors, but {op.label(tensors)} holds numbers: use `torch.tensor`"
        op.report("not-a-tensor", message, tensors, anchored=True)
    if op.name in ("torch.cat", "torch.stack") and isinstance(tensors, Tensor) and tensors.rank is not None:
        message = f"{op.subject} needs a list of tensors, but {op.label(tensors)} is one tensor"
        op.report("bad-argument", message, tensors, anchored=True)
    members = to_tensors(op, tensors)
    if not members:
        raise Unsure(f"`{op.short_name}` is given no tensors")
    return members, ONE


def _joined_dtype(op: Op, members: Sequence[Tensor]) -> DType | None:
    if op.numpy:
        return result_type(op, members)
    dtype = members[0].dtype
    for member in members:
        dtype = dtype and member.dtype and promote(dtype, member.dtype)
    return dtype


def _aligned(op: Op, members: list[Tensor], axis: int | None) -> list[Shape]:
    """The members' shapes, with unknown ranks filled in from the best known member."""
    model = min(members, key=lambda member: (member.rank is None, -len(member.shape)))
    rank = model.rank
    if rank is None:
        shapes = [op.shape(m) if axis is None else tuple(locate(op, m, axis)[0]) for m in members]
        best = max(shapes, key=len)
        if all(len(shape) == len(best) and find_rest(shape) == find_rest(best) for shape in shapes):
            return shapes
        return [_borrow(best, shape, axis) for shape in shapes]
    for member in members:
        if member.rank not in (rank, None):
            message = (
                f"{op.subject} needs equal numbers of axes, but has {op.shown(model)} and {op.shown(member)}"
            )
            op.refuse("rank-mismatch", message)
    guess = op.rank_is_guess
    shapes = [exactly(op, member, rank) for member in members]
    op.rank_is_guess = guess
    return shapes


def _borrow(best: Shape, shape: Shape, axis: int | None) -> Shape:
    borrowed = list(best)
    if axis is not None:
        borrowed[axis] = shape[axis]
    return tuple(borrowed)


def _agree(op: Op, members: list[Tensor], shapes: list[Shape], free_axis: int | None) -> list[Axis]:
    agreed = list(shapes[0])
    what = "sizes" if free_axis is None else f"sizes on every axis but {free_axis}"
    for member, shape in zip(members[1:], shapes[1:], strict=True):
        for at, (left, right) in enumerate(zip(agreed, shape, strict=True)):
            if at != free_axis and isinstance(left, Dim) and isinstance(right, Dim):
                agreed[at] = op.require_equal(left, right, what, members[0], member)
    return agreed


def concatenate(op: Op, members: list[Tensor], dim: int, times: Dim = ONE) -> Tensor:
    dtype = _joined_dtype(op, members)
    # torch skips tensors of shape [0], so code may start from an empty one.
    if not op.numpy and any(member.rank != 1 for member in members):
        members = [
            m
            for m in members
            if m.rank != 1 or at_most(1, m.numel) or (m.numel.symbols() and not m.numel.is_anonymous)
        ]
    members = [member for member in members if member.rank != 1 or member.numel.form != 0] or members[:1]
    if members[0].rank == 1 and members[0].numel.form == 0:
        return result(op, members[0].shape, dtype)
    if any(member.rank == 0 for member in members):
        op.refuse("rank-mismatch", f"{op.subject} cannot join tensors with no axes: use `stack`")
    shapes = _aligned(op, members, dim)
    _, (at,) = locate(op, members[0].with_shape(shapes[0]) if members[0].rank is None else members[0], dim)
    shape = _agree(op, members, shapes, at)
    total = sum((cast(Dim, own[at]) for own in shapes), ZERO)
    # The members of a list that a loop made may each have another size.
    uneven = times.form != 1 and any(root.values for root in total.symbols())
    total = unknown_size() if uneven else total * times
    shape[at] = (
        total.at(op.origin(f"is the sum of the sizes that `{op.short_name}` joins"))
        if len(shapes) > 1
        else total
    )
    return result(op, shape, dtype, layouts.if_contiguous(*members))


@rule("t: cat concat concatenate", "n: concatenate concat")
def cat(op: Op, tensors: Value, dim: Value = _FIRST) -> Tensor:
    members, times = _members(op, tensors)
    return concatenate(op, members, to_int(op, dim), times)


@rule("tn: stack")
def stack(op: Op, tensors: Value, dim: int = 0) -> Tensor:
    members, times = _members(op, tensors)
    agreed = _agree(op, members, _aligned(op, members, None), None)
    shape, (at,) = locate(op, members[0].with_shape(tuple(agreed)), dim, extra=1)
    shape.insert(at, op.stamp(times * len(members), "is the number of tensors stacked here"))
    return result(op, shape, _joined_dtype(op, members), layouts.if_contiguous(*members))


def as_columns(op: Op, members: list[Tensor]) -> list[Tensor]:
    return [m if len(known_dims(op, m)) > 1 else m.with_shape((m.numel, ONE)) for m in members]


@rule("tn: hstack vstack dstack row_stack column_stack")
def stack_along(op: Op, tensors: Value) -> Tensor:
    members, times = _members(op, tensors)
    if op.short_name == "column_stack":
        return concatenate(op, as_columns(op, members), 1, times)
    rank, axis = {"hstack": (1, 1), "dstack": (3, 2)}.get(op.short_name, (2, 0))
    members = [at_least(op, member, rank) for member in members]
    return concatenate(op, members, 0 if members[0].rank == 1 else axis, times)


def _pieces(op: Op, input: Tensor, shape: list[Axis], at: int, sizes: Sequence[Dim]) -> Seq:
    layout = layouts.restrided(input, range(len(shape)), {})
    note = f"is a part that `{op.short_name}` makes"
    return Seq(
        tuple(
            view(op, input, [*shape[:at], op.stamp(size, note), *shape[at + 1 :]], layout) for size in sizes
        )
    )


def _split_evenly(op: Op, input: Tensor, shape: list[Axis], at: int, step: Dim) -> Value:
    size = cast(Dim, shape[at])
    if step.form == 0 or size.form == 0:
        raise Unsure("the parts are empty")
    whole, left = size // step, size % step
    if whole.value is not None and left.value is not None and 0 <= whole.value <= MOST_ITEMS:
        pieces = _pieces(op, input, shape, at, [step] * whole.value + [left] * bool(left.value))
        op.rank_is_guess |= size.guessed or step.guessed
        return pieces
    even = left.form == 0
    taken_as_even = left.value is None and not any(root.values for root in left.symbols())
    piece = step if even else step.as_guess() if taken_as_even else unknown_size()
    return Repeated(
        _pieces(op, input, shape, at, [piece]).items[0], whole if even else (size + step - 1) // step
    )


@rule("tm: split split_with_sizes unsafe_split")
def split(op: Op, input: Tensor, split_size: Value = NONE, dim: int = 0, **sizes: Value) -> Value:
    shape, at, size = locate_one(op, input, dim)
    how = next(iter(sizes.values()), split_size)
    if isinstance(how, Int):
        return _split_evenly(op, input, shape, at, how.dim)
    if not isinstance(how, Seq):
        return Repeated(_pieces(op, input, shape, at, [unknown_size()]).items[0], unknown_size())
    parts = to_sizes(op, how)
    total = sum(parts, ZERO)
    if op.differ(size, total):
        message = (
            f"the parts add up to {describe(total)}, but axis {dim} of {op.shown(input)} has {describe(size)}"
        )
        op.report("size-mismatch", message, how, (size, total))
    else:
        op.learn(size, total)
    return _pieces(op, input, shape, at, parts)


@rule("tm: chunk unsafe_chunk")
def chunk(op: Op, input: Tensor, chunks: Dim, dim: int = 0) -> Value:
    shape, at, size = locate_one(op, input, dim)
    if chunks.form == 0:
        raise Unsure("`chunk` is asked for no parts")
    left = size % chunks
    if left.value:
        if size.value is not None:
            return _split_evenly(op, input, shape, at, (size + chunks - 1) // chunks)
        piece = unknown_size()
    else:
        # A size that is only a name is taken to divide evenly, as it does in code that unpacks the parts.
        piece = size.divided_exactly(chunks) if left.form == 0 else (size // chunks).as_guess()
        piece = unknown_size() if left.form != 0 and any(root.values for root in size.symbols()) else piece
    if chunks.value is None or chunks.value > MOST_ITEMS:
        return Repeated(_pieces(op, input, shape, at, [piece]).items[0], chunks)
    return _pieces(
        op,
        input,
        shape,
        at,
        [piece if not piece.is_anonymous else unknown_size().as_guess() for _ in range(chunks.value)],
    )


@rule("tm: tensor_split", "n: split array_split")
def tensor_split(op: Op, input: Tensor, indices_or_sections: Value, dim: int = 0) -> Value:
    shape, at, size = locate_one(op, input, dim)
    if isinstance(indices_or_sections, Seq):
        cuts = pairwise((NONE, *indices_or_sections.items, NONE))
        return _pieces(
            op, input, shape, at, [slice_length(size, Slice(start, stop, NONE)) for start, stop in cuts]
        )
    count = as_size(indices_or_sections).value
    if count is None or not 0 < count <= MOST_ITEMS:
        op.unsure(indices_or_sections, "where to cut")
    return _pieces(op, input, shape, at, [(size + count - 1 - index) // count for index in range(count)])


@rule("tm: hsplit vsplit dsplit")
def split_along(op: Op, input: Tensor, indices_or_sections: Value) -> Value:
    axis = {"hsplit": int(len(known_dims(op, input)) > 1), "vsplit": 0, "dsplit": 2}[op.short_name]
    return tensor_split(op, input, indices_or_sections, axis)


def slices_of(op: Op, input: Tensor, dim: int) -> Repeated:
    shape, at, size = locate_one(op, input, dim)
    return Repeated(without_axes(op, input, shape, [at], {}), size)


@rule("tm: unbind")
def unbind(op: Op, input: Tensor, dim: int = 0) -> Value:
    slices = slices_of(op, input, dim)
    count = slices.count.value
    if count is None or count > MOST_ITEMS:
        return slices
    return Seq(tuple(cast(Tensor, slices.item).copy() for _ in range(count)))


@rule("tn: meshgrid")
def meshgrid(op: Op, *tensors: Value, indexing: str | None = None) -> Value:
    listed = len(tensors) == 1 and not isinstance(tensors[0], Tensor) and not op.numpy
    members = to_tensors(op, tensors[0] if listed else Seq(tensors))
    shape = [member.numel for member in members]
    if (indexing or ("xy" if op.numpy else "ij")) == "xy":
        shape[:2] = shape[1::-1]
    made = tuple(view(op, member, shape, None) for member in members)
    op.settle_rank()  # the result's rank is the number of inputs, however little is known of them
    return Seq(made)


@rule("t: cartesian_prod")
def cartesian_prod(op: Op, first: Tensor, *others: Tensor) -> Tensor:
    count = product(tensor.numel for tensor in (first, *others))
    return result(op, (count, Dim(len(others) + 1)) if others else (count,), first.dtype)


@rule("t: block_diag")
def block_diag(op: Op, first: Tensor, *others: Tensor) -> Tensor:
    blocks = [exactly(op, at_least(op, tensor, 2), 2) for tensor in (first, *others)]
    shape = [sum(sizes, ZERO) for sizes in zip(*blocks, strict=True)]
    return result(op, shape, _joined_dtype(op, (first, *others)))


@rule("torch.nn.utils.rnn.pad_sequence")
def pad_sequence(
    op: Op, sequences: Value, batch_first: bool = False, *options: Value, **settings: Value
) -> Tensor:
    members, times = _members(op, sequences)
    lengths = [leading(op, member, 1)[0][0] for member in members]
    longest = lengths[0] if times.form == 1 or not lengths[0].is_anonymous else unknown_size()
    for length in lengths[1:]:
        longest = maximum(longest, length)
    count = times * len(members)
    front = (count, longest) if batch_first else (longest, count)
    return result(op, (*front, *leading(op, members[0], 1)[1]), members[0].dtype)
