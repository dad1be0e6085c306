"""How ops change the way that elements lie in memory. None, "not known", is always a safe answer."""

from collections.abc import Mapping, Sequence

from ...dims import ONE, ZERO, Dim
from ...values import CONTIGUOUS, Layout, Shape, Tensor


def _normal(order: Sequence[int]) -> tuple[int, ...]:
    return () if all(position == axis for position, axis in enumerate(order)) else tuple(order)


def restrided(
    tensor: Tensor, sources: Sequence[int | None], steps: Mapping[int, Dim] | None = None
) -> Layout | None:
    """The layout of a view whose axis `i` is the tensor's axis `sources[i]`, or a new one of size 1 for None.

    Give `steps` if the view leaves gaps or repeats: for some of its axes, how many elements a step skips.
    """
    layout, rank = tensor.layout, tensor.rank
    if layout is None:
        return None
    kept = [source for source in sources if source is not None]
    if layout == CONTIGUOUS and steps is None and kept == sorted(kept):
        return CONTIGUOUS
    if rank is None:
        return None
    order = [sources.index(axis) for axis in layout.order or range(rank) if axis in kept]
    for axis in reversed(range(len(sources))):
        if sources[axis] is None:
            order.insert(order.index(axis + 1) if axis + 1 < len(sources) else len(order), axis)
    if steps is None and layout.strides is None:
        return Layout(_normal(order), None, layout.origin)
    old = tensor.strides
    assert old is not None
    strides = [ONE if source is None else old[source] for source in sources]
    for axis, step in (steps or {}).items():
        strides[axis] = ZERO if step.form == 0 else strides[axis] * step
    return Layout(_normal(order), tuple(strides), layout.origin)


def _repeats(layout: Layout) -> bool:
    return any(stride.form == 0 for stride in layout.strides or ())


def elementwise(shape: Shape, operands: Sequence[Tensor]) -> Layout | None:
    """A new tensor follows its operands' order of axes, the first operand's before the others'."""
    layouts = [operand.layout for operand in operands if operand.shape]
    if all(layout is not None and not layout.order for layout in layouts):
        return CONTIGUOUS
    first = next(operand for operand in operands if operand.shape)
    if first.layout is None or _repeats(first.layout) or len(first.shape) != len(shape):
        return None
    whole = all(a is b or (isinstance(a, Dim) and isinstance(b, Dim) and a.form == b.form)
                for a, b in zip(first.shape, shape, strict=True))  # fmt: skip
    return Layout(first.layout.order, None, first.layout.origin) if whole else None


def if_contiguous(*tensors: Tensor) -> Layout | None:
    """For ops that keep a channels-last input's format, and otherwise give a contiguous result."""
    return CONTIGUOUS if all(tensor.layout and not tensor.layout.order for tensor in tensors) else None
