"""Metrics by layer and step, over a bounded number of a run's samples."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tensorsight.trace.codec import parse
from tensorsight.trace.history import History
from tensorsight.trace.metrics import GRAD_NORM, Metric, with_columns
from tensorsight.trace.thinning import spread

MAX_COLUMNS = 160
MAX_BYTES = 24 << 20  # of samples parsed for one map
RECENT_COLUMNS = 8

_Column = dict[str, Any]


class HeatMap:
    """Builds the heat map's columns, and keeps them, so following a live run costs one sample at a time."""

    def __init__(self) -> None:
        self._columns: dict[tuple[int, int], _Column] = {}

    def columns(self, history: History, focus: int | None) -> list[_Column]:
        """The steps that lead up to `focus`, or else to the end, are always included."""
        steps = history.steps()
        size = max(map(history.sample_size, steps[:3] + steps[-3:]), default=1)
        limit = max(RECENT_COLUMNS, min(MAX_COLUMNS, MAX_BYTES // max(size, 1)))
        lead_up = [step for step in steps if focus is None or step <= focus][-RECENT_COLUMNS:]
        keys = [(step, history.sample_size(step)) for step in sorted({*spread(steps, limit), *lead_up})]
        self._columns = {
            key: self._columns.get(key) or _column(key[0], history.sample_line(key[0])) for key in keys
        }
        return list(self._columns.values())


def content_key(content: Hashable) -> str:
    """Lets a viewer say what it holds already. It means nothing to another process."""
    return f"{hash(content):x}"


def _column(step: int, line: bytes) -> _Column:
    """Read from the bare JSON: building the records would cost several times more."""
    try:
        rows = {int(row["layer"]): row | row.get("metrics", {}) for row in parse(line).get("layers", ())}
        metrics = {metric.name: [_cell(row, metric) for row in rows.values()] for metric in with_columns()}
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        rows, metrics = {}, {}
    values = {"layers": [*rows], "norms": metrics.pop(GRAD_NORM.name, []), "metrics": metrics}
    return {"key": content_key((step, line)), "step": step} | values


def _cell(row: dict[str, Any], metric: Metric) -> float | str | None:
    """A NaN output stands in for a missing value. An Inf does not: it may be a mask."""
    value = row.get(metric.name, row.get(metric.fallback))
    if value is None and row.get("forward") == "nan":
        return "nan"
    for state in (row.get("backward") if metric is GRAD_NORM else None, value):
        if state in ("nan", "inf", "-inf"):
            return state
    if isinstance(value, (int, float)):
        return float(f"{value:.3g}") if abs(value) < 1e300 else "inf"
    return None
