"""Finds the index or class label that is out of range, among the arguments of the call that raised."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from tensorsight.capture import measure
from tensorsight.capture.objects import is_tensor
from tensorsight.crash.calls import UNSEEN, FailedCall
from tensorsight.trace import text

ABOUT_RANGE = re.compile(r"out of (range|bounds)|valid range|Class values must|invalid index", re.IGNORECASE)
CLASS_LOSSES = ("cross_entropy", "nll_loss", "multi_margin_loss")
IGNORED_LABEL = -100

_ALONG_AN_AXIS = re.compile(r"(gather|scatter(_add|_reduce)?|index_(select|add|copy|fill|reduce))_?")


class IndexRange(NamedTuple):
    """The values that a tensor of indices may have: from `low` up to, but without, `size`."""

    indices: Any
    size: int
    owner: str  # "the table has 50 rows"
    low: int = 0
    ignored: int | None = None
    kind: str = "axis"  # or "table", or "classes"


class BadValue(NamedTuple):
    cause: str
    fix: str


def bad_index(call: FailedCall) -> BadValue | None:
    """The first index of a call that is out of range.

    Call it inside `Unobserved`. It reads the indices, so their device must still answer.
    """
    for allowed in ranges_in(call):
        if is_index(allowed.indices) and (found := check(allowed, call.name_of(allowed.indices))):
            return found
    return None


def is_index(value: Any) -> bool:
    return is_tensor(value) and value.dtype in (torch.int64, torch.int32) and measure.is_dense(value)


def table_range(indices: Any, rows: int, table: str = "the table") -> IndexRange:
    return IndexRange(indices, rows, f"{table} has {text.counted(rows, 'row')}", kind="table")


def class_range(labels: Any, classes: int, ignored: int | None) -> IndexRange:
    owner = f"there are {classes:,} classes" if classes != 1 else "there is 1 class"
    return IndexRange(labels, classes, owner, ignored=ignored, kind="classes")


def check(allowed: IndexRange, name: str) -> BadValue | None:
    values = allowed.indices.cpu()
    is_bad = (values < allowed.low) | (values >= allowed.size)
    if allowed.ignored is not None:
        is_bad &= values != allowed.ignored
    if not (cause := first_among(values, is_bad, name or "the index", allowed.owner)):
        return None
    return BadValue(cause, _fix(allowed, int(values[is_bad][0]), int(values.min()), int(values.max())))


def first_among(values: torch.Tensor, is_bad: torch.Tensor, name: str, limit: str) -> str:
    """Says which is the first bad one, and how many there are. Empty if there is none."""
    if not len(bad := values[is_bad]):
        return ""
    first = torch.unravel_index(is_bad.flatten().byte().argmax(), values.shape) if values.dim() else ()
    name = name if re.fullmatch(r"[\w.]+(\(.*\)|\[.*\])?", name) else f"({name})"
    position = text.shape(tuple(map(int, first))) if first else ""
    value, low, high = (_number(item.item()) for item in (bad[0], bad.min(), bad.max()))
    cause = f"{name}{position} is {value}, but {limit}"
    if len(bad) > 1:
        cause += f"; {len(bad):,} of its {values.numel():,} values are out of range"
        cause += f", from {low} to {high}" * (low != high)
    return cause


def _number(value: float) -> str:
    """One that rounding has pushed just past 1 must not read as 1."""
    if type(value) is int:
        return str(value)
    return f"{value:.9g}" if f"{value:.4g}" == "1" else f"{value:.4g}"


def _fix(allowed: IndexRange, value: int, least: int, greatest: int) -> str:
    span = f"from {allowed.low} to {allowed.size - 1}"
    if allowed.kind == "axis":
        return f"keep the indices {span}"
    if value < 0:
        is_ignorable = allowed.ignored is not None
        padding = f"pass ignore_index={value}" if is_ignorable else "give it an index of its own"
        return f"indices go {span}; if {value} marks padding, {padding}"
    if allowed.kind == "table":
        return f"keep the indices {span}, or give the table at least {greatest + 1:,} rows"
    if least >= 1 and greatest == allowed.size:
        return f"labels go {span}: subtract 1 if these count from 1, or else have {greatest + 1:,} classes"
    marker = f"; if {value} marks what has no label, pass ignore_index={value}"
    is_marker = allowed.ignored is not None and value > allowed.size
    return f"keep the labels {span}, or have at least {greatest + 1:,} classes" + marker * is_marker


def ranges_in(call: FailedCall) -> Iterator[IndexRange]:
    """The arguments that the op uses as indices, each with the values that it may have."""

    def bound(*names: str) -> list[Any]:
        return [
            call.args[at] if at < len(call.args) else call.kwargs.get(name) for at, name in enumerate(names)
        ]

    if call.function in ("embedding", "embedding_bag"):
        indices, table = sorted(bound("input", "weight"), key=is_index, reverse=True)  # in either order
        if is_tensor(table) and table.dim():
            yield table_range(indices, table.size(0))
    elif call.function in CLASS_LOSSES:
        scores, labels = bound("input", "target")
        if is_tensor(scores) and scores.dim():
            yield class_range(labels, scores.size(min(scores.dim() - 1, 1)), call.kwargs.get("ignore_index"))
    elif call.function == "one_hot":
        labels, classes = bound("input", "num_classes")
        if type(classes) is int and classes > 0:
            yield class_range(labels, classes, None)
    elif call.function == "take":
        source, indices = bound("input", "index")
        if is_tensor(source):
            owner = f"{call.name_of(source)} has {text.counted(source.numel(), 'element')}"
            yield IndexRange(indices, source.numel(), owner, -source.numel())
    elif call.function == "take_along_dim":
        source, indices, axis = bound("input", "indices", "dim")
        yield from _axis_range(call, source, axis, indices, wraps=True)
    elif _ALONG_AN_AXIS.fullmatch(call.function):
        source, axis, indices = bound("input", "dim", "index")
        yield from _axis_range(call, source, axis, indices, wraps=call.function.startswith("index_fill"))
    elif call.function in ("__getitem__", "__setitem__", "index_put", "index_put_"):
        source, key = bound("input", "indices")
        for axis, indices in _axes_of(key if type(key) is tuple else (key,)):
            yield from _axis_range(call, source, axis, indices, wraps=True)


def _axis_range(
    call: FailedCall, source: Any, axis: Any, indices: Any, *, wraps: bool
) -> Iterator[IndexRange]:
    if is_tensor(source) and type(axis) is int and -source.dim() <= axis < source.dim():
        size, name = source.size(axis), call.name_of(source) or "the tensor"
        yield IndexRange(
            indices, size, f"axis {axis % source.dim()} of {name} has size {size:,}", -size * wraps
        )


def _axes_of(key: tuple[Any, ...]) -> Iterator[tuple[int, Any]]:
    """The axis that each part of a subscript indexes. Those after `...` count from the end."""
    if any(part is UNSEEN for part in key):
        return

    def width(part: Any) -> int:
        if is_tensor(part) and part.dtype in (torch.bool, torch.uint8):
            return part.dim()
        return 0 if part is None or part is ... or type(part) is bool else 1

    widths, axis = list(map(width, key)), 0
    for at, part in enumerate(key):
        yield axis, part
        axis = -sum(widths[at:]) if part is ... else axis + widths[at]
