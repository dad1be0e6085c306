"""What is known of a tensor outside the autograd graph: its largest element, and whose memory it shares."""

from dataclasses import replace
from typing import NamedTuple

from ...dims import Dim, at_most
from ...values import Tensor, Value
from .op import Op
from .wording import describe

_KEEPS_EVERY_ELEMENT = frozenset({"expand", "expand_as", "broadcast_to"})


class Elements(NamedTuple):
    """The `history` of a tensor outside the autograd graph.

    Its largest element is `stop - 1`. It may be a view of `base`, which a change in place then reaches too.
    """

    stop: Dim | None
    base: Tensor | None = None


def carry(op: Op, source: Tensor, made: Tensor) -> None:
    """For a view or a move, which holds the source's elements or some of them."""
    stop, base = source.history if isinstance(source.history, Elements) else (None, None)
    if stop is not None:
        whole = op.short_name in _KEEPS_EVERY_ELEMENT or made.numel.form == source.numel.form
        stop = stop if whole and at_most(1, made.numel) else None
    made.history = Elements(stop, base or source)


def base_of(view: Tensor) -> Tensor | None:
    return view.history.base if isinstance(view.history, Elements) else None


def after_change(view: Tensor, base: Tensor, now: Value) -> Tensor:
    """The view, once its base may have been changed in place."""
    if not isinstance(now, Tensor) or now.requires_grad is not False:
        return replace(view, requires_grad=None, leaf=None, history=None)
    return view if now.history is base.history else replace(view, history=Elements(None, now))


def note_write(op: Op, target: Tensor, enters_graph: bool) -> Elements | None:
    """Ends what was known of a view's base, and gives the view's history after its change."""
    base = base_of(target)
    if base and (enters_graph or base.history):
        changed = base.copy()
        changed.history = None
        if enters_graph:
            changed.requires_grad = changed.leaf = None
        op.replaced += ((base, changed),)
    return Elements(None, base) if base else None


def require_within(op: Op, indices: Tensor, rows: Dim, holder: str, noun: str) -> None:
    stop = indices.history.stop if isinstance(indices.history, Elements) else None
    if stop is not None and at_most(stop, rows) is False:
        message = (
            f"{holder} {describe(rows)} {noun}, counted from 0, but {op.label(indices)} "
            f"needs {describe(stop)}"
        )
        op.report("bad-index", message, indices, (rows, stop))
