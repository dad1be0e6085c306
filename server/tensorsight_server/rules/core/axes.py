"""Finding axes in a shape whose rank may be unknown.

Where a run of unknown axes hides the wanted one, the op teaches what the run must hold, if that is all but
certain. Otherwise it gets a weaker shape that is still true.
"""

from collections.abc import Sequence
from typing import NoReturn, cast

from ...dims import Dim, symbol
from ...values import Axis, Int, Rest, Shape, Tensor, Value
from .op import Op, Unsure
from .wording import counted

Dims = tuple[Dim, ...]
MOST_AXES = 64
TOO_MANY_AXES = f"it has more than {MOST_AXES} axes"


def find_rest(shape: Sequence[Axis]) -> int | None:
    for index, axis in enumerate(shape):
        if type(axis) is Rest:
            return index
    return None


def learnt(op: Op, label: str | None = None) -> Dim:
    return symbol(label, op.origin(f"is inferred from its use in `{op.short_name}`"), free=True, guessed=True)


def known_dims(op: Op, tensor: Tensor) -> Dims:
    op.positional = True
    shape = op.shape(tensor)
    if find_rest(shape) is not None:
        op.unsure(tensor, "how many axes its input has")
    return cast(Dims, shape)


def wrong_rank(op: Op, tensor: Tensor, wanted: str, layout: str = "") -> None:
    expected = counted(wanted, "axis", "axes") + (f" [{layout}]" if layout else "")
    shape = op.shape(tensor)
    has = f"{'at least ' * (find_rest(shape) is not None)}{sum(isinstance(axis, Dim) for axis in shape)}"
    op.report("rank-mismatch", f"{op.subject} expects {expected}, but {op.shown(tensor)} has {has}", tensor)


def exactly(op: Op, tensor: Tensor, rank: int, labels: str = "") -> Dims:
    """The sizes of a tensor that must have this rank. `labels` are conventional names, with `_` for none."""
    shape = op.shape(tensor)
    at = find_rest(shape)
    missing = rank - len(shape) + (at is not None)
    if missing < 0 or (missing and at is None):
        wrong_rank(op, tensor, str(rank), ", ".join(labels.split()).replace("_", "C"))
        op.rank_is_guess = True
        return tuple(symbol(None, guessed=True) for _ in range(rank))
    if at is None:
        return cast(Dims, shape)
    op.rank_is_guess = True
    rest = cast(Rest, shape[at])
    names = labels.split() if labels and rest.free else ["_"] * rank
    middle = tuple(learnt(op, None if name == "_" else name) for name in names[at : at + missing])
    if rest.label is None:
        op.facts.learn_axes(rest, middle)
    return cast(Dims, shape[:at] + middle + shape[at + 1 :])


def one_of(op: Op, tensor: Tensor, ranks: Sequence[int], labels: str = "") -> Dims:
    """Like `exactly`. The first rank is the usual one, which is assumed if the rank is unknown."""
    shape = op.shape(tensor)
    if find_rest(shape) is not None:
        return exactly(op, tensor, next((rank for rank in ranks if rank >= len(shape) - 1), ranks[0]), labels)
    if len(shape) in ranks:
        return cast(Dims, shape)
    *fewer, most = map(str, sorted(ranks))
    wanted = f"{', '.join(fewer)} or {most}" if fewer else most
    wrong_rank(op, tensor, wanted)
    raise Unsure(f"{op.subject} needs {wanted} axes")


def expose(op: Op, shape: Shape, front: int, back: int) -> Shape:
    """Makes a shape with a run of unknown axes start with `front` sizes and end with `back` sizes."""
    at = find_rest(shape)
    if at is None:
        return shape
    if front + back > MOST_AXES:
        raise Unsure(TOO_MANY_AXES)
    head, rest, tail = shape[:at], cast(Rest, shape[at]), shape[at + 1 :]
    before, after = max(front - len(head), 0), max(back - len(tail), 0)
    if not before and not after:
        return shape
    starts, ends = len(head) + before, len(tail) + after
    # The first and the last axis of an input are taken to be two axes. Any others might be one and the same.
    if not starts or not ends or (starts == ends == 1 and rest.free):
        op.rank_is_guess |= starts == ends
        batch = "B" if rest.free and not head else None
        added: Shape = (
            *(learnt(op, None if index else batch) for index in range(before)),
            Rest(rest.reason, free=rest.free),
            *(learnt(op) for _ in range(after)),
        )
        if rest.label is None:
            op.facts.learn_axes(rest, added)
        return head + added + tail
    if front and back:
        raise Unsure(rest.reason or f"`{op.short_name}` needs to know how many axes its input has")
    unknown = tuple(symbol(None, guessed=True) for _ in range(before + after))
    if before:
        return (*head, *unknown, Rest(rest.reason), *tail[before:])
    return (*head[: max(len(head) - after, 0)], Rest(rest.reason), *unknown, *tail)


def too_few_axes(op: Op, tensor: Tensor, count: int) -> NoReturn:
    wrong_rank(op, tensor, f"at least {count}")
    raise Unsure(f"{op.subject} needs at least {counted(count, 'axis', 'axes')}")


def trailing(op: Op, tensor: Tensor, count: int) -> tuple[Shape, Dims]:
    """The leading axes and the last `count` sizes."""
    shape = expose(op, op.shape(tensor), 0, count)
    if len(shape) < count:
        too_few_axes(op, tensor, count)
    return shape[: len(shape) - count], cast(Dims, shape[len(shape) - count :])


def end_at(op: Op, tensor: Tensor, wanted: Dim) -> None:
    """An input of `[B, D, ...]` that meets a layer for `D` features is taken to have no more axes."""
    *_, last, rest = (None, None, *op.shape(tensor))
    if (
        isinstance(rest, Rest)
        and rest.free
        and rest.label is None
        and isinstance(last, Dim)
        and last.form == wanted.form
    ):
        op.facts.learn_axes(rest, ())
        op.rank_is_guess = True


def leading(op: Op, tensor: Tensor, count: int) -> tuple[Dims, Shape]:
    """The first `count` sizes and the other axes."""
    shape = expose(op, op.shape(tensor), count, 0)
    if len(shape) < count:
        too_few_axes(op, tensor, count)
    return cast(Dims, shape[:count]), shape[count:]


def locate(op: Op, tensor: Tensor, *axes: int, extra: int = 0) -> tuple[list[Axis], list[int]]:
    """The shape, and the position in it of each axis. `extra=1` counts the gaps between axes instead.

    A tensor with no axes accepts 0 and -1, as torch does; the position is then outside the empty shape.
    """
    op.positional = True
    shape = op.shape(tensor)
    if axes and find_rest(shape) is not None:
        shape = expose(op, shape, max(max(axes) + 1 - extra, 0), max(-min(axes) - extra, 0))
    count = max(len(shape) + extra, 1)
    for axis in axes:
        if not -count <= axis < count:
            message = f"axis {axis} is out of range for {op.shown(tensor)}: use {-count} to {count - 1}"
            op.refuse("bad-axis", message)
    return list(shape), [axis % count for axis in axes]


def locate_one(op: Op, tensor: Tensor, axis: int) -> tuple[list[Axis], int, Dim]:
    """The shape, the axis's position and its size, for a tensor that must have that axis."""
    shape, (at,) = locate(op, tensor, axis)
    if not shape:
        if op.name in ("len", "iter"):
            op.refuse(
                "rank-mismatch", f"{op.label(tensor)} has no axes, so it has no length or items", tensor
            )
        raise Unsure(f"`{op.short_name}` is given a tensor with no axes")
    return shape, at, cast(Dim, shape[at])


def along(op: Op, input: Tensor, dim: Value) -> int | None:
    """Checks the axis of an op that keeps the shape whichever it works along, and gives its position."""
    if not isinstance(dim, Int) or dim.dim.value is None or input.rank is None:
        return None
    positional = op.positional
    _, (at,) = locate(op, input, dim.dim.value)
    op.positional = positional
    return at


def require_distinct(op: Op, positions: Sequence[int]) -> None:
    if len(set(positions)) < len(positions):
        op.refuse("bad-axis", f"{op.subject} is given the same axis twice")


def around(op: Op, tensor: Tensor, front: Sequence[str], back: Sequence[str]) -> tuple[Dims, Shape, Dims]:
    """The sizes for a pattern such as `b ... n d`, and what its ellipsis covers. `_` names nothing."""
    shape = op.shape(tensor)
    at = find_rest(shape)
    if at is not None and at <= len(front) and len(shape) - at - 1 <= len(back):
        rest = cast(Rest, shape[at])
        before, after = front[at:], back[: len(back) - (len(shape) - at - 1)]
        if before or after:
            sizes = [learnt(op, name if rest.free and name != "_" else None) for name in (*before, *after)]
            added: Shape = (*sizes[: len(before)], Rest(rest.reason, free=rest.free), *sizes[len(before) :])
            if rest.label is None:
                op.facts.learn_axes(rest, added)
            shape = shape[:at] + added + shape[at + 1 :]
    shape = expose(op, shape, len(front), len(back))
    end = len(shape) - len(back)
    if end < len(front):
        too_few_axes(op, tensor, len(front) + len(back))
    return cast(Dims, shape[: len(front)]), shape[len(front) : end], cast(Dims, shape[end:])


def matched(op: Op, tensor: Tensor, labels: Sequence[str]) -> tuple[Dims, Shape]:
    """The size for each label but `...`, and the axes that it covers."""
    if "..." not in labels:
        return exactly(op, tensor, len(labels), " ".join(labels)), ()
    at = labels.index("...")
    front, middle, back = around(op, tensor, labels[:at], labels[at + 1 :])
    return front + back, middle


SPATIAL_LABELS = {1: "B _ L", 2: "B _ H W", 3: "B _ D H W"}


def spatial(op: Op, tensor: Tensor, count: int) -> tuple[Dims, Dim, Dims]:
    """The batch axis if there is one, the channels, and `count` spatial sizes."""
    op.positional = True
    dims = one_of(op, tensor, (count + 2, count + 1), SPATIAL_LABELS[count])
    return dims[: -count - 1], dims[-count - 1], dims[-count:]
