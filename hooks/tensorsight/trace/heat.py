"""Gradient norms by layer and step, over a bounded number of a run's samples."""

from __future__ import annotations

from typing import Any

from tensorsight.trace.codec import DamagedLineError, parse
from tensorsight.trace.history import History

MAX_COLUMNS = 160
MAX_BYTES = 24 << 20  # of samples parsed for one map
RECENT_COLUMNS = 8

_Norm = float | str | None
_Column = dict[int, tuple[_Norm, str]]


def spread(steps: list[int], limit: int) -> list[int]:
    """About `limit` steps at most, the last among them. The stride only doubles, so the choice is stable."""
    stride = 1
    while len(steps) > stride * max(limit, 1):
        stride *= 2
    return sorted({*steps[::stride], *steps[-1:]})


class HeatMap:
    """Keeps the columns that it has parsed, so following a live run costs one sample at a time."""

    def __init__(self) -> None:
        self._columns: dict[tuple[int, int], _Column] = {}

    def data(self, history: History, focus: int | None) -> dict[str, Any]:
        """The steps that lead up to `focus`, or else to the end, are always included."""
        steps = history.steps()
        size = max(map(history.sample_size, steps[:3] + steps[-3:]), default=1)
        limit = max(RECENT_COLUMNS, min(MAX_COLUMNS, MAX_BYTES // max(size, 1)))
        lead_up = [step for step in steps if focus is None or step <= focus][-RECENT_COLUMNS:]
        keys = [(step, history.sample_size(step)) for step in sorted({*spread(steps, limit), *lead_up})]
        self._columns = {
            key: self._columns[key] if key in self._columns else _column(history.sample_line(key[0]))
            for key in keys
        }
        rows = []
        for layer in history.layers:
            cells = [column.get(layer, (None, " ")) for column in self._columns.values()]
            states = "".join(state for _, state in cells)
            rows.append({"layer": layer, "norms": [norm for norm, _ in cells], "states": states})
        return {"steps": [step for step, _ in keys], "rows": rows}


def _column(line: bytes) -> _Column:
    """Read from the bare JSON: building the records would cost several times more."""
    try:
        return {row["layer"]: (_norm(row), _state(row)) for row in parse(line).get("layers", ())}
    except (DamagedLineError, TypeError, KeyError, AttributeError):
        return {}


def _norm(row: dict[str, Any]) -> _Norm:
    norm = row.get("grad_norm", row.get("output_grad_norm"))
    if isinstance(norm, (int, float)):
        return float(f"{norm:.3g}") if abs(norm) < 1e300 else "inf"
    return norm if norm in ("nan", "inf") else None


def _state(row: dict[str, Any]) -> str:
    """`.` finite; `N` or `I` for NaN or Inf in forward; `n` or `i` in backward only."""
    forward = {"nan": "N", "inf": "I"}.get(row.get("forward", "ok"))
    return forward or {"nan": "n", "inf": "i"}.get(row.get("backward", "ok"), ".")
