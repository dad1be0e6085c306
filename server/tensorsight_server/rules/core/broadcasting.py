"""Broadcasting: shapes are aligned from the right, and a size of 1 stretches to meet the other."""

from collections.abc import Sequence
from typing import cast

from ...dims import DIFFERENT, EQUAL, Dim, OriginKind, SizeOrigin, cases, compare, maximum, unknown_size
from ...values import Axis, Rest, Shape, Tensor
from .axes import exactly, find_rest
from .op import Op
from .wording import describe

# An operand of which nothing is known is taken to fit into a tensor with this many axes, all longer than 1.
_FULL_RANK = 3


def never_fit(op: Op, left: Dim, right: Dim, stretch_left: bool = True) -> bool:
    stretchable = (left, right) if stretch_left else (right,)
    if compare(left, right) is DIFFERENT and all(compare(dim, 1) is DIFFERENT for dim in stretchable):
        return True
    for root, value, (first, second) in cases(left, right):
        if first != second and second != 1 and (first != 1 or not stretch_left):
            op.case = root, value
            return True
    return False


def alignment(op: Op, left: Shape, right: Shape) -> SizeOrigin:
    """The two shapes one above the other, as broadcasting lines them up."""
    rank = max(len(left), len(right))
    rows = [
        [""] * (rank - len(shape))
        + [describe(a).replace(" = ", "=") if isinstance(a, Dim) else str(a) for a in shape]
        for shape in (left, right)
    ]
    widths = [max(len(top), len(bottom)) for top, bottom in zip(*rows, strict=True)]
    lines = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    table = "aligned from the right:\n" + "\n".join(f"[{line}]" for line in lines)
    return SizeOrigin(op.site.location, table, kind=OriginKind.TABLE)


def meet(left: Dim, right: Dim) -> Dim:
    """The size that two sizes broadcast to, given that they do."""
    if right.form == 1 or left.form == 1:
        kept, one = (left, right) if right.form == 1 else (right, left)
        return kept.as_guess() if one.guessed else kept
    if compare(left, right) is EQUAL:
        return right if left.is_anonymous or (isinstance(left.spelling, int) and right.name) else left
    for dim in (left, right):
        if compare(dim, 1) is DIFFERENT and not dim.is_anonymous:
            return dim
    if any(root.values for dim in (left, right) for root in dim.symbols()):
        return maximum(left, right)
    if left.is_anonymous and right.is_anonymous:
        return unknown_size()
    # Either could be 1 and stretch, but two sizes that code adds up are far more often the same.
    return (right if left.is_anonymous else left).as_guess()


def broadcast_shapes(op: Op, left: Shape, right: Shape, first: Tensor, second: Tensor) -> Shape:
    """`left` is part of the shape of `first`, and `right` of `second`."""
    if not right or left is right:
        return left
    if not left:
        return right
    joined: list[Axis] = []
    while len(joined) < min(len(left), len(right)):
        axis = -1 - len(joined)
        a, b = left[axis], right[axis]
        if a is b:
            joined.append(a)
        elif isinstance(a, Rest) or isinstance(b, Rest):
            return _with_unknown_axes(
                left[: len(left) - len(joined)], right[: len(right) - len(joined)], joined
            )
        elif a.form != b.form and a.form != 1 and b.form != 1 and never_fit(op, a, b):
            message = (
                f"{op.shown(first)} and {op.shown(second)} do not broadcast: "
                f"{describe(a)} meets {describe(b)} on axis {axis - len(first.shape) + len(left)}"
            )
            op.report("broadcast-mismatch", message, None, (a, b), notes=[alignment(op, left, right)])
            joined.append(a.as_guess())
        else:
            if len(joined) + 1 == len(left) == len(right):
                _learn_batch(op, a, b)
            _learn_features(op, a, b, second)
            _learn_features(op, b, a, first)
            joined.append(meet(a, b))
    longer = left if len(left) >= len(right) else right
    return (*longer[: len(longer) - len(joined)], *reversed(joined))


def _learn_batch(op: Op, left: Dim, right: Dim) -> None:
    """The guessed first axis of an input is taken to be the batch that it meets."""
    for size, other in ((right, left), (left, right)):
        if size.guessed and other.form not in (1, size.form) and op.learn(size, other):
            return


def _learn_rank(op: Op, vague: Tensor, other: Tensor) -> None:
    """An input that was shaped to meet an activation, like `gate.unsqueeze(1)`, is given its rank."""
    shape, dims = op.shape(vague), op.shape(other)
    at = find_rest(shape)
    if at is None or find_rest(dims) is not None or not 1 < len(shape) <= len(dims):
        return
    batch = cast(Dim, dims[0]).symbol
    if batch and batch.free and cast(Rest, shape[at]).free:
        exactly(op, vague, len(dims))


def _learn_features(op: Op, size: Dim, length: Dim, weight: Tensor) -> None:
    """An input's nameless axis is taken to be as long as the vector of weights that scales or shifts it."""
    if weight.kind == "parameter" and weight.rank == 1 and size.is_anonymous and length.form != 1:
        op.learn(size, length)


def _with_unknown_axes(left: Shape, right: Shape, joined: list[Axis]) -> Shape:
    """One of the shapes ends in a run of unknown axes. `joined` has the axes after them, last first."""
    tail = tuple(reversed(joined))
    vague, other = (left, right) if isinstance(left[-1], Rest) else (right, left)
    rest = cast(Rest, vague[-1])
    if all(isinstance(axis, Dim) and axis.form == 1 for axis in other) and len(other) < len(vague):
        return vague + tail
    if isinstance(other[-1], Rest):
        for shape in (left, right):
            if len(left) == len(right) == 1 and cast(Rest, shape[0]).is_main:
                return shape + tail
        start = [a for a, b in zip(left, right, strict=False) if isinstance(a, Dim) and a == b][:1]
        return (*(dim.as_guess() for dim in start), Rest(rest.reason or other[-1].reason), *tail)
    at = find_rest(other)
    sizes = cast("tuple[Dim, ...]", other if at is None else other[at + 1 :])
    if at is None and len(sizes) + len(tail) >= _FULL_RANK and all(dim.form != 1 for dim in sizes):
        return (*(dim.as_guess() for dim in sizes), *tail)
    kept = (
        unknown_size() if dim.form == 1 else dim if compare(dim, 1) is DIFFERENT else dim.as_guess()
        for dim in sizes
    )
    return (Rest(rest.reason), *kept, *tail)


def broadcast(op: Op, operands: Sequence[Tensor]) -> Shape:
    widest = operands[0]
    shape = op.shape(widest)
    for operand in operands[1:]:
        if operand.shape:
            if Rest in map(type, shape + operand.shape):
                _learn_rank(op, operand, widest)
                _learn_rank(op, widest, operand)
            shape, other = op.shape(Tensor(shape)) if op.facts else shape, op.shape(operand)
            if shape and (find_rest(shape) is None) != (find_rest(other) is None):
                op.rank_is_guess = True
            shape = broadcast_shapes(op, shape, other, widest, operand)
            widest = operand if len(operand.shape) >= len(widest.shape) else widest
    return shape


def require_fit(op: Op, tensor: Tensor, shape: Shape, target: str) -> None:
    """The tensor must broadcast to this shape without making it larger. `target` says what has the shape."""
    own = op.shape(tensor)
    if find_rest(shape) is None and sum(isinstance(axis, Dim) for axis in own) > len(shape):
        op.report("broadcast-mismatch", f"{op.shown(tensor)} has more axes than {target}", tensor)
    for axis, (wanted, size) in enumerate(zip(reversed(shape), reversed(own), strict=False), 1):
        if isinstance(wanted, Rest) or isinstance(size, Rest):
            break
        if wanted.form != size.form and size.form != 1 and never_fit(op, wanted, size, stretch_left=False):
            message = (
                f"{op.shown(tensor)} does not broadcast to {target}: "
                f"{describe(size)} meets {describe(wanted)} on axis {-axis}"
            )
            op.report(
                "broadcast-mismatch", message, tensor, (size, wanted), notes=[alignment(op, shape, own)]
            )
