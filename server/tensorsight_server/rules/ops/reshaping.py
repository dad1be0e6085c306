"""Ops that regroup axes while the elements keep their order: view, reshape, flatten, squeeze."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

from ...dims import DIFFERENT, EQUAL, ONE, Dim, OriginKind, at_most, cases, compare, product, unknown_size
from ...values import NONE, Axis, Int, Repeated, Rest, Seq, Shape, Value, counts
from ...values.dtypes import DType
from ...values.tensor import CONTIGUOUS, Layout, Tensor
from ..core import layouts
from ..core.arguments import Ints, to_shape, to_tensor
from ..core.axes import Dims, expose, find_rest, known_dims, locate, locate_one, require_distinct, trailing
from ..core.op import Op, Unsure
from ..core.records import Fix
from ..core.registry import rule
from ..core.results import view
from ..core.wording import describe, describe_shape

# The note on a size of 1 that the user asked for, so that broadcasting it is known to be deliberate.


def _cancel(old: list[Dim], new: list[Dim]) -> tuple[list[Dim], list[Dim]]:
    """What is left of each side without the sizes that both have. Those that are spelled alike go first."""
    old = [dim for dim in old if dim.spelling != 1]
    new = [dim for dim in new if dim.spelling != 1]
    for part in ("spelling", "form"):
        remaining = []
        for dim in new:
            twin = next(
                (i for i, other in enumerate(old) if getattr(other, part) == getattr(dim, part)), None
            )
            if twin is None:
                remaining.append(dim)
            else:
                del old[twin]
        new = remaining
    return old, new


def regroup(op: Op, input: Tensor, old: Shape, new: Shape) -> Shape:
    """Checks that the element counts agree, and works out a size of -1."""
    op.positional = True
    holes = [at for at, axis in enumerate(new) if isinstance(axis, Dim) and axis.form == -1]
    if len(holes) > 1:
        op.refuse(
            "bad-reshape", f"{op.subject} can work out only one size, but {describe_shape(new)} has two of -1"
        )
    sizes = counts(old + new)
    before, after = _cancel(counts(old), counts([axis for at, axis in enumerate(new) if at not in holes]))
    have, want = product(before), product(after)
    shape = [
        axis
        if isinstance(axis, Rest)
        else op.stamp(axis, OriginKind.INSERTED if axis.form == 1 else "is set here")
        for axis in new
    ]
    empty = any(size.form == 0 for size in sizes)
    if holes:
        if not empty and op.differ(have % want, Dim(0)):
            count = describe(product(size for size in counts(new) if size.form != -1))
            _report_count(op, input, old, new, f"which is not a multiple of {count}", sizes)
            shape[holes[0]] = unknown_size().as_guess()
        else:
            found = have.divided_exactly(want)
            found = (
                found.at(op.origin("merged here", tuple(before))) if len(before) > 1 and not after else found
            )
            found = op.stamp(found, "is what -1 stands for here")
            shape[holes[0]] = found.as_guess() if any(size.guessed for size in sizes) else found
    elif not empty and op.differ(have, want):
        _report_count(op, input, old, new, f"not {describe(product(counts(new)))}", sizes)
    elif len(before) == 1 and len(after) > 1:
        shape = [_as_factor(axis, have, after) if isinstance(axis, Dim) else axis for axis in shape]
        op.learn(have, want)
    return tuple(shape)


def _report_count(op: Op, input: Tensor, old: Shape, new: Shape, verdict: str, sizes: list[Dim]) -> None:
    total = product(counts(old))
    message = (
        f"{op.shown(input)} cannot become {describe_shape(new)}: "
        f"{'it has' if old == op.shape(input) else 'the axis has'} {total.value or total} elements, {verdict}"
    )
    if not any(size.guessed for size in sizes):
        before, after = _cancel(counts(old), [size for size in counts(new) if size.form != -1])
        op.report("bad-reshape", message, None, before + after)


def _as_factor(dim: Dim, whole: Dim, factors: list[Dim]) -> Dim:
    """Splitting `C` into `n_head` and `C//n_head` proves that the division is exact."""
    if isinstance(dim.spelling, int) or (dim.name and (dim.value is not None or dim.symbol)):
        return dim
    others = [factor for factor in factors if factor.spelling != dim.spelling]
    if len(others) != len(factors) - 1:
        return dim
    exact = whole.divided_exactly(product(others))
    form = exact.form if compare(exact, dim) is EQUAL else dim.form
    spelling = exact.spelling if compare(Dim(exact.spelling), Dim(dim.spelling)) is EQUAL else dim.spelling
    return Dim(form, spelling, dim.origin, dim.guessed)


def groups(old: Dims, new: Dims) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new axes that are proven to hold the same elements, without 1s."""
    left = [at for at, dim in enumerate(old) if dim.form != 1]
    right = [at for at, dim in enumerate(new) if dim.form != 1]
    last = []
    while left and right and compare(old[left[-1]], new[right[-1]]) is EQUAL:
        last.append(([left.pop()], [right.pop()]))
    found = []
    while left and right:
        totals = {product(Dim(new[at].form) for at in right[:n]).form: n for n in range(1, len(right) + 1)}
        cuts = (
            (n, totals.get(product(Dim(old[at].form) for at in left[:n]).form))
            for n in range(1, len(left) + 1)
        )
        taken, given = next(((a, b) for a, b in cuts if b), (len(left), len(right)))
        found.append((left[:taken], right[:given]))
        left, right = left[taken:], right[given:]
    return found + last[::-1]


def _view_layout(input: Tensor, shape: Shape) -> tuple[bool | None, Layout | None]:
    """Whether the new shape can be laid over the same memory, and if so how."""
    if input.layout == CONTIGUOUS:
        return True, CONTIGUOUS
    old, strides = input.dims, input.strides
    if old is None or strides is None or find_rest(shape) is not None or any(dim.form == 0 for dim in old):
        return None, None
    assert input.layout
    new = cast(Dims, shape)
    runs = groups(old, new)
    if sum(len(run) for run, _ in runs) != sum(dim.form != 1 for dim in old):
        return None, None
    for run, targets in runs:
        for outer, inner in pairwise(run):
            verdict = compare(strides[outer], strides[inner] * old[inner])
            if verdict is not EQUAL:
                sizes = [old[at] for at in run] + [new[at] for at in targets]
                proven = all(at_most(2, old[at]) for at in run) and all(not size.guessed for size in sizes)
                whole = len(targets) == 1 or all(size.value is not None for size in sizes)
                return False if verdict is DIFFERENT and proven and whole else None, None
    steps = [ONE] * len(new)
    for run, targets in runs:
        step = strides[run[-1]]
        for at in reversed(targets):
            steps[at], step = step, step * new[at]
    memory = input.layout.order or range(len(old))
    order = [at for _, targets in sorted(runs, key=lambda pair: memory.index(pair[0][0])) for at in targets]
    order = [] if order == sorted(order) else [at for at in range(len(new)) if at not in order] + order
    return True, Layout(tuple(order), None if input.layout.strides is None else tuple(steps))


def reshaped(op: Op, input: Tensor, shape: Shape) -> Tensor:
    """A view if the memory allows one, and otherwise a contiguous copy."""
    possible, layout = _view_layout(input, shape)
    return view(op, input, shape, CONTIGUOUS if possible is False else layout)


def _viewed(op: Op, input: Tensor, target: Shape) -> Tensor:
    shape = regroup(op, input, input.shape, target)
    possible, layout = _view_layout(input, shape)
    if possible is False:
        name = op.site.method_name()
        fix = name and Fix("Use `reshape`", name, op.short_name.replace("view", "reshape"))
        message = (
            f"{op.shown(input)} is not contiguous, so it cannot be viewed as {describe_shape(shape)}: "
            "use `.reshape`, or `.contiguous()` first"
        )
        op.report(
            "view-not-contiguous",
            message,
            notes=[input.layout.origin] if input.layout and input.layout.origin else (),
            fix=fix,
        )
    return view(op, input, shape, layout)


def _target(op: Op, sizes: tuple[Value, ...], keyword: Value) -> Shape:
    return to_shape(op, *(sizes or (keyword,)))


@rule("tmna: reshape")
def reshape(op: Op, input: Tensor, *sizes: Value, shape: Value = NONE, order: Value = NONE) -> Tensor:
    target = _target(op, sizes[:1] if op.name == "numpy.reshape" else sizes, shape)
    if op.numpy:  # any negative size stands for the one that is worked out
        target = tuple(
            Dim(-1) if isinstance(size, Dim) and (size.value or 0) < -1 else size for size in target
        )
    return reshaped(op, input, regroup(op, input, input.shape, target))


@rule("Tensor.view", "t: view_copy")
def view_(op: Op, input: Tensor, *sizes: Value, size: Value = NONE, dtype: Value = NONE) -> Tensor:
    element = sizes[0] if len(sizes) == 1 else dtype
    if not isinstance(element, DType):
        if op.short_name == "view_copy":
            return view(op, input, regroup(op, input, input.shape, _target(op, sizes, size)), CONTIGUOUS)
        viewed = _viewed(op, input, _target(op, sizes, size))
        is_size = element == NONE or isinstance(element, Int | Seq | Repeated | Rest | Tensor)
        return viewed if is_size else Tensor(viewed.shape, None, viewed.device)  # it may be a dtype
    shape = input.shape
    if input.dtype is None or input.dtype.itemsize != element.itemsize:
        lead, (last,) = trailing(op, input, 1)
        shape = (*lead, last * input.dtype.itemsize // element.itemsize if input.dtype else unknown_size())
    return Tensor(shape, element, input.device)


@rule("Tensor.view_as")
def view_as(op: Op, input: Tensor, other: Tensor) -> Tensor:
    return _viewed(op, input, other.shape)


@rule("Tensor.reshape_as")
def reshape_as(op: Op, input: Tensor, other: Tensor) -> Tensor:
    return reshaped(op, input, regroup(op, input, input.shape, other.shape))


@rule("tm: flatten")
def flatten(op: Op, input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    op.positional = True
    shape = list(op.shape(input))
    if end_dim == -1 and find_rest(shape) is not None and start_dim >= 0:
        shape = list(expose(op, op.shape(input), start_dim, 0))
        first, last = start_dim, len(shape) - 1
    else:
        shape, (first, last) = locate(op, input, start_dim, end_dim)
    if first > last:
        op.refuse(
            "bad-axis",
            f"{op.subject} starts at axis {start_dim}, after its end at {end_dim}, in {op.shown(input)}",
        )
    merged = counts(shape[first : last + 1])
    total = product(merged)
    shape[first : last + 1] = [
        total.at(op.origin("from flattening", tuple(merged))) if len(merged) > 1 else total
    ]
    return reshaped(op, input, tuple(shape))


@rule("tmna: ravel", "a: flatten")
def ravel(op: Op, input: Tensor) -> Tensor:
    return view(op, input, (input.numel,), CONTIGUOUS)


@rule("tm: unflatten")
def unflatten(op: Op, input: Tensor, dim: int, sizes: Shape) -> Tensor:
    shape, at, size = locate_one(op, input, dim)
    if find_rest(sizes) is not None:
        raise Unsure("`unflatten` needs to know its sizes")
    shape[at : at + 1] = regroup(op, input, (size,), sizes)
    return reshaped(op, input, tuple(shape))


def without_axes(
    op: Op,
    input: Tensor,
    shape: Sequence[Axis],
    positions: Sequence[int],
    steps: dict[int, Dim] | None = None,
) -> Tensor:
    """`steps` is as in `layouts.restrided`."""
    kept = [at for at in range(len(shape)) if at not in positions]
    return view(op, input, [shape[at] for at in kept], layouts.restrided(input, kept, steps))


@rule("tmna: squeeze")
def squeeze(op: Op, input: Tensor, dim: Ints | None = None, *more: int) -> Tensor:
    if dim is None:
        shape: Sequence[Axis] = known_dims(op, input)
        positions = list(range(len(shape)))
    else:
        shape, positions = locate(op, input, *dim, *more)
        require_distinct(op, positions)
    ones, open_ended = [], []
    for at in positions if shape else ():
        size = cast(Dim, shape[at])
        verdict = compare(size, 1)
        op.rank_is_guess |= size.guessed or verdict not in (EQUAL, DIFFERENT)
        if verdict is EQUAL:
            ones.append(at)
        elif verdict is not DIFFERENT:
            if any(values[0] == 1 for _, _, values in cases(size)):
                raise Unsure("whether `squeeze` removes an axis changes from batch to batch")
            open_ended.append(at)
    # Code names an axis in order to remove it, so one of unknown size is taken to be 1. A named size is not.
    unnamed = [at for at in open_ended if cast(Dim, shape[at]).is_anonymous]
    if unnamed and dim is None:
        raise Unsure("`squeeze` may or may not remove an axis whose size is not known")
    return without_axes(op, input, shape, ones + unnamed)


@rule("tm: unsqueeze")
def unsqueeze(op: Op, input: Tensor, dim: int) -> Tensor:
    shape, (at,) = locate(op, input, dim, extra=1)
    sources: list[int | None] = list(range(len(shape)))
    sources.insert(at, None)
    shape.insert(at, ONE.at(op.origin(OriginKind.INSERTED)))
    return view(op, input, shape, layouts.restrided(input, sources))


def at_least(op: Op, input: Tensor, rank: int) -> Tensor:
    dims = known_dims(op, input)
    if len(dims) >= rank:
        return input
    return view(
        op, input, (ONE, *dims, ONE)[-3:] if rank == 3 and dims else (ONE,) * (rank - len(dims)) + dims, None
    )


@rule("tn: atleast_1d atleast_2d atleast_3d")
def atleast(op: Op, *tensors: Value) -> Value:
    listed = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Seq) and not op.numpy else None
    items = listed.items if listed else tensors
    grown = tuple(at_least(op, to_tensor(op, item), int(op.name[-2])) for item in items)
    return Seq(grown) if listed or len(grown) != 1 else grown[0]
