"""Metrics by layer and step, over a bounded number of a run's samples."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

from tensorsight.trace.codec import parse
from tensorsight.trace.history import History
from tensorsight.trace.metrics import GRAD_NORM, Metric, on_offer
from tensorsight.trace.sample_index import SampleKey
from tensorsight.trace.thinning import spread

MAX_COLUMNS = 160
MAX_BYTES = 24 << 20  # of samples parsed for one map
RECENT_COLUMNS = 8
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"

_Column = dict[str, Any]


class HeatMap:
    """Builds the heat map's columns, and keeps them, so following a live run costs one sample at a time."""

    def __init__(self) -> None:
        self._columns: dict[Hashable, _Column] = {}

    def columns(self, history: History, focus: int | None, max_bytes: int = MAX_BYTES) -> list[_Column]:
        """The steps that lead up to `focus`, or else to the end, are always included."""
        steps = history.steps()
        limit = max(RECENT_COLUMNS, min(MAX_COLUMNS, max_bytes // history.table_size()))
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
        metrics = {metric.name: [_cell(row, metric) for row in rows.values()] for metric in on_offer()}
        histograms = [_packed(row.get("histogram")) for row in rows.values()]
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        rows, metrics, histograms = {}, {}, []
    norms = metrics.pop(GRAD_NORM.name, [])
    measured = {name: cells for name, cells in metrics.items() if any(name in row for row in rows.values())}
    values = {
        "layers": [*rows],
        "norms": norms,
        "metrics": measured,
        "histograms": histograms if any(histograms) else [],
    }
    return {"key": content_key((step, *sources, *lines.values())), "step": step} | values


def _packed(histogram: dict[str, Any] | None) -> list[float | str] | None:
    """Its ends, and a digit in base 36 for each bin: its share of the fullest, rounded up."""
    if not histogram or not any(counts := histogram.get("counts", ())):
        return None
    most, ends = max(counts), [float(f"{float(histogram[end]):.3g}") for end in ("low", "high")]
    digits = "".join([_DIGITS[-(-35 * count // most)] for count in counts])
    return [*ends, digits] if all(map(math.isfinite, ends)) else None


def _cell(row: dict[str, Any], metric: Metric) -> float | str | None:
    """A NaN output stands in for a missing value. An Inf does not: it may be a mask."""
    value = row.get(metric.name, row.get(metric.fallback))
    if value is None and row.get("forward") == "nan" and (metric.has_column or metric.of == "distribution"):
        return "nan"
    for state in (row.get("backward") if metric is GRAD_NORM else None, value):
        if state in ("nan", "inf", "-inf"):
            return state
    if isinstance(value, (int, float)):
        return float(f"{value:.3g}") if abs(value) < 1e300 else "inf"
    return None
