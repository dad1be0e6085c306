"""The largest element of a range or a literal tensor, so that a lookup past a table's end is caught."""

from typing import NamedTuple

from ..dims import Dim, at_most
from ..values import Tensor
from .op import Op, describe

_KEEPS_EVERY_ELEMENT = frozenset({"expand", "expand_as", "broadcast_to"})


class Extent(NamedTuple):
    """A tensor's `history`, saying that its largest element is `stop - 1`."""

    stop: Dim


def carry(op: Op, source: Tensor, made: Tensor) -> None:
    """For a view or a move, which holds the source's elements or some of them."""
    if isinstance(source.history, Extent) and made.dtype is source.dtype:
        whole = op.short_name in _KEEPS_EVERY_ELEMENT or made.numel.form == source.numel.form
        made.history = source.history if whole and at_most(1, made.numel) else None


def require_within(op: Op, indices: Tensor, rows: Dim, holder: str, noun: str) -> None:
    extent = indices.history
    if isinstance(extent, Extent) and at_most(extent.stop, rows) is False:
        message = (
            f"{holder} {describe(rows)} {noun}, counted from 0, but {op.label(indices)} "
            f"needs {describe(extent.stop)}"
        )
        op.report("bad-index", message, indices, (rows, extent.stop))
