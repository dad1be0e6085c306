"""Metrics by layer and step, over a bounded number of a run's samples."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from tensorsight.trace.codec import parse
from tensorsight.trace.history import History
from tensorsight.trace.metrics import GRAD_NORM, Metric, with_columns
from tensorsight.trace.sample_index import SampleKey
from tensorsight.trace.thinning import spread

MAX_COLUMNS = 160
MAX_BYTES = 24 << 20  # of samples parsed for one map
RECENT_COLUMNS = 8

_Column = dict[str, Any]


class HeatMap:
    """Builds the heat map's columns, and keeps them, so following a live run costs one sample at a time."""

    def __init__(self) -> None:
        self._columns: dict[Hashable, _Column] = {}

    def columns(self, history: History, focus: int | None) -> list[_Column]:
        """The steps that lead up to `focus`, or else to the end, are always included."""
        steps = history.steps()
        limit = max(RECENT_COLUMNS, min(MAX_COLUMNS, MAX_BYTES // history.table_size()))
        lead_up = [step for step in steps if focus is None or step <= focus][-RECENT_COLUMNS:]
        earlier, self._columns = self._columns, {}
        for step in sorted({*spread(steps, limit), *lead_up}):
            sources = history.index.table(step)
            key = step, *sources.items(), *map(history.sample_size, sources.values())
            self._columns[key] = earlier.get(key) or _column(history, step, sources)
        return list(self._columns.values())


def content_key(content: Hashable) -> str:
    """Lets a viewer say what it holds already. It means nothing to another process."""
    return f"{hash(content):x}"


def _column(history: History, step: int, sources: dict[int, SampleKey]) -> _Column:
    """Read from the bare JSON: building the records would cost several times more."""
    lines = {key: history.sample_line(key) for key in sources.values()}
    try:
        samples = {key: parse(line).get("layers", ()) for key, line in lines.items()}
        own = (
            row
            for model, key in sources.items()
            for row in samples[key]
            if history.is_in(row["layer"], model, key)
        )
        rows = {int(row["layer"]): row | row.get("metrics", {}) for row in own}
        metrics = {metric.name: [_cell(row, metric) for row in rows.values()] for metric in with_columns()}
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError):
        rows, metrics = {}, {}
    values = {"layers": [*rows], "norms": metrics.pop(GRAD_NORM.name, []), "metrics": metrics}
    return {"key": content_key((step, *sources, *lines.values())), "step": step} | values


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
