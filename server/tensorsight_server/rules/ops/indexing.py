"""`tensor[...]`, read and written."""

from typing import NamedTuple, cast

from ...dims import ONE, ZERO, Dim, OriginKind, at_most, less, maximum, minimum, unknown_size
from ...values import Axis, Const, Int, Repeated, Scalar, Seq, Shape, Slice, Unknown, Value, unknown_int
from ...values.tensor import Tensor
from ..core import layouts
from ..core.arguments import is_none, to_operand
from ..core.axes import expose, find_rest
from ..core.broadcasting import broadcast_shapes, require_fit
from ..core.literals import measure
from ..core.op import Op, Unsure
from ..core.promotion import BOOLEAN, UINT8, is_exact, require_dtype
from ..core.results import common_device, result, tracks_grad, view
from ..core.wording import counted, describe, describe_shape
from .creation import range_length
from .mutation import write_in_place

_LONGEST_LEGACY_LIST = 32


class _Lookup(NamedTuple):
    """An index tensor. A mask covers as many axes as it has; integers cover one."""

    tensor: Tensor
    mask: bool

    @property
    def covers(self) -> int:
        return len(self.tensor.shape) if self.mask else 1


_Entry = Int | Slice | _Lookup | None


def _position(bound: Value, size: Dim, default: Dim) -> Dim | None:
    """Where a slice's bound falls in an axis, before it is clamped."""
    if is_none(bound):
        return default
    if not isinstance(bound, Int):
        return None
    if at_most(0, bound.dim):
        return bound.dim
    # `-n` is taken to count from the end, although it would not if n were 0.
    return size + bound.dim if at_most(bound.dim, 0) else bound.dim if _mostly_positive(bound.dim) else None


def _mostly_positive(dim: Dim) -> bool:
    """A difference such as `T - n` is a position from the start, where a lone integer of any sign is not."""
    return not dim.is_anonymous and all(root.low >= 0 for root in dim.symbols())


def _may_be_short(size: Dim, index: Slice) -> bool:
    from_end = isinstance(index.start, Int) and less(index.start.dim, -1) and is_none(index.stop)
    to_number = isinstance(index.stop, Int) and (index.stop.dim.value or 0) > 1
    is_unknown = any(not root.free and (not root.label or root.low == 0) for root in size.symbols())
    return bool(from_end or to_number) and is_unknown


def slice_length(size: Dim, index: Slice) -> Dim:
    step = ONE if is_none(index.step) else index.step.dim if isinstance(index.step, Int) else None
    if step is None:
        return unknown_size()
    if less(step, 0):
        whole = is_none(index.start) and is_none(index.stop)
        return range_length(ZERO, size, -step) if whole else unknown_size()
    start, stop = _position(index.start, size, ZERO), _position(index.stop, size, size)
    if start is None or stop is None:
        return unknown_size()
    roots = size.symbols() + start.symbols() + stop.symbols()
    if roots and all(root.values for root in roots) and at_most(0, start) and at_most(0, stop):
        return range_length(ZERO, maximum(minimum(stop - start, size - start), ZERO), step)
    # Between sizes that are only names, code slices within bounds. The result is then a guess, not a proof.
    assumed = False
    ends = []
    for end in (start, stop):
        inside, after_start = at_most(end, size), at_most(0, end)
        # The last `n` of a length that is not known, such as a growing sequence's, may well be fewer.
        if roots and (all(root.values for root in roots) or _may_be_short(size, index)):
            end, inside, after_start = maximum(minimum(end, size), ZERO), True, True
        assumed = assumed or inside is None or after_start is None
        ends.append(size if inside is False else ZERO if after_start is False else end)
    forward = at_most(ends[0], ends[1])
    length = ZERO if forward is False else range_length(ends[0], ends[1], step)
    if forward is None and all(root.values for root in length.symbols()):
        length, forward = maximum(length, ZERO), True
    clamped = any(end is size for end in ends) and (size.guessed or start.guessed or stop.guessed)
    return length.as_guess() if assumed or forward is None or clamped or size.guessed else length


def _entries(op: Op, input: Tensor, index: Value) -> tuple[list[_Entry], list[_Entry] | None]:
    """The entries before an ellipsis, and those after it if there is one."""
    spread = isinstance(index, Seq) and index.kind != "list"
    if (
        isinstance(index, Seq)
        and not spread
        and input.kind != "array"
        and len(index.items) < _LONGEST_LEGACY_LIST
    ):
        spread = any(isinstance(item, Slice | Seq | Tensor) or is_none(item) for item in index.items)
    items = cast(Seq, index).items if spread else (index,)
    parts: list[list[_Entry]] = [[]]
    for item in items:
        for part in (item.start, item.stop, item.step) if isinstance(item, Slice) else (item,):
            if isinstance(part, Const) and isinstance(part.value, float):
                message = (
                    f"indices must be integers, but this one is the float {part.value}: use `//` or `int`"
                )
                op.report("bad-index", message, index, anchored=True)
        if isinstance(item, Int | Slice):
            parts[-1].append(item)
        elif is_none(item):
            parts[-1].append(None)
        elif isinstance(item, Const) and item.value is ... and len(parts) == 1:
            parts.append([])
        elif isinstance(item, Tensor | Seq | Repeated):
            parts[-1].append(_lookup(op, item))
        elif isinstance(item, Scalar) and item.kind == "float":
            raise Unsure("an index is a float")
        else:
            raise Unsure(item.reason if isinstance(item, Unknown) else "an index is not known")
    return parts[0], parts[1] if len(parts) > 1 else None


def _lookup(op: Op, item: Value) -> _Entry:
    shape, dtype = measure(op, item)
    tensor = item if isinstance(item, Tensor) else Tensor(shape, dtype)
    if op.numpy and tensor is item and tensor.kind != "array" and is_exact(dtype) and tensor.numel.form == 1:
        return unknown_int()  # NumPy reads a tensor of one element as an integer
    mask = dtype is BOOLEAN or (dtype is UINT8 and not op.numpy)
    if isinstance(item, Tensor) and dtype and not is_exact(dtype):
        message = f"indices must be integers or bools, but this index is {dtype}"
        op.report("dtype-mismatch", message, item, fix=op.method_fix(item, "long()"), anchored=True)
    if dtype is None and isinstance(item, Tensor):
        if tensor.rank != 1:
            op.unsure(item, "whether the index is a mask")
        return _Lookup(Tensor((unknown_size(),)), False)
    if mask and not tensor.rank:
        op.unsure(item, "how many axes the mask has")
    return _Lookup(tensor, mask)


def _covered(entries: list[_Entry]) -> int:
    return sum(entry.covers if isinstance(entry, _Lookup) else entry is not None for entry in entries)


def get_item(op: Op, input: Tensor, index: Value) -> Tensor:
    op.positional = True
    before, after = _entries(op, input, index)
    front, back = _covered(before), _covered(after or [])
    shape = expose(op, op.shape(input), front, back)
    if front + back > len(shape):
        op.refuse(
            "bad-index",
            f"{op.shown(input)} has {counted(len(shape), 'axis', 'axes')}, "
            f"but is given {counted(front + back, 'index', 'indices')}",
        )
    untouched = len(shape) - front - back
    out: list[Axis] = []
    sources: list[int | None] = []
    steps: dict[int, Dim] = {}
    gaps = False
    lookups: list[tuple[int, Shape, Tensor]] = []
    at = before_ellipsis = 0
    for entry in (*before, ..., *(after or ())):
        if entry is ...:
            before_ellipsis = len(lookups)
            out += shape[at : at + untouched]
            sources += range(at, at + untouched)
            at += untouched
        elif entry is None:
            out.append(ONE.at(op.origin(OriginKind.INSERTED)))
            sources.append(None)
        elif isinstance(entry, _Lookup):
            lookups.append(
                (len(out), _looked_up(op, input, entry, shape[at : at + entry.covers]), entry.tensor)
            )
            if not entry.tensor.shape and not op.numpy:
                lookups.pop()
                gaps = True
            at += entry.covers
        else:
            size = cast(Dim, shape[at])
            if isinstance(entry, Int):
                _require_in_range(op, input, entry.dim, size, at)
                if op.numpy:
                    lookups.append((len(out), (), input))
                gaps = True
            else:
                whole = is_none(entry.start) and is_none(entry.stop) and is_none(entry.step)
                if isinstance(entry.step, Int):
                    steps[len(out)] = entry.step.dim
                    if not op.numpy and less(entry.step.dim, 0):
                        if input.rank is None and input.dtype is None:  # it may well be a list
                            op.unsure(input, "that this is a tensor")
                        op.refuse("bad-index", "a tensor cannot be sliced with a negative step: use `flip`")
                out.append(size if whole else op.stamp(slice_length(size, entry), "comes from this slice"))
                sources.append(at)
                gaps = gaps or not whole
            at += 1
    if not any(found for _, found, _ in lookups):
        known = all(
            not isinstance(e, Slice) or is_none(e.step) or isinstance(e.step, Int)
            for e in before + (after or [])
        )
        layout = layouts.restrided(input, sources, steps if gaps else None) if known else None
        return view(op, input, out, layout)
    return _gathered(op, input, out, lookups, are_apart=op.numpy and 0 < before_ellipsis < len(lookups))


def _require_in_range(op: Op, input: Tensor, index: Dim, size: Dim, axis: int) -> None:
    if index.value is not None and size.value is not None and not -size.value <= index.value < size.value:
        message = f"index {describe(index)} is out of range for axis {axis} of {op.shown(input)}"
        op.report("bad-index", message, None, (index, size))


def _looked_up(op: Op, input: Tensor, lookup: _Lookup, sizes: Shape) -> Shape:
    if lookup.tensor.device and lookup.tensor.device.kind != "cpu" and lookup.tensor.shape:
        common_device(op, (input, lookup.tensor))
    if not lookup.mask:
        return lookup.tensor.shape
    for size, own in zip(sizes, lookup.tensor.shape, strict=True):
        if op.differ(cast(Dim, size), cast(Dim, own)):
            message = (
                f"a mask of shape {describe_shape(lookup.tensor.shape)} does not match {op.shown(input)}"
            )
            op.report("size-mismatch", message, lookup.tensor, (cast(Dim, size), cast(Dim, own)))
    return (unknown_size(op.origin("depends on how many values of the mask are true")),)


def _gathered(
    op: Op, input: Tensor, out: list[Axis], lookups: list[tuple[int, Shape, Tensor]], *, are_apart: bool
) -> Tensor:
    """Index tensors broadcast together. Their axes go where they stood, or first if slices separate them.

    For NumPy an ellipsis does so too, even if it stands for no axis.
    """
    place, joined, first = lookups[0]
    for _, shape, tensor in lookups[1:]:
        joined = broadcast_shapes(op, joined, shape, first, tensor)
    if are_apart or any(position != place for position, _, _ in lookups):
        place = 0
    if find_rest(joined) is not None and find_rest(out) is not None:
        raise Unsure("neither the tensor's nor the index's number of axes is known")
    out[place:place] = joined
    return result(op, out, input.dtype, None, (input,))


def set_item(op: Op, input: Tensor, index: Value, value: Value) -> Tensor:
    source = to_operand(op, value) if not isinstance(value, Seq) else None
    written = input.copy()
    if source and not op.numpy:
        written.requires_grad = tracks_grad(op, input.dtype, (source,))
        written.leaf = None if written.requires_grad is None else not written.requires_grad
    changed = write_in_place(op, input, written)
    target = get_item(op, input, index).shape
    is_lookup = (
        isinstance(index, Tensor)
        and index.rank
        and input.rank
        and not op.numpy
        and op.site.modes.autocast is False
    )
    if is_lookup and source and source.kind != "array" and at_most(2, source.numel) and input.dtype:
        require_dtype(op, source, (input.dtype,), "values")  # a slice would cast them
    if source and source.rank:
        # Leading axes of size 1 are dropped from the value first.
        extra = max(len(source.shape) - len(target), 0)
        if all(less(1, cast(Dim, size)) is not True for size in source.shape[:extra]):
            target = source.shape[:extra] + target if find_rest(target) is None else target
        require_fit(
            op, source, target, f"the indexed part of {op.label(input)} (shape {describe_shape(target)})"
        )
    return changed
