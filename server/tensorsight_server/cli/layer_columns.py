"""The table of layers for a terminal: as many columns as fit whole, so that no number is ever cut."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from tensorsight.trace import text
from tensorsight.trace.metrics import Metric, on_offer
from tensorsight.trace.records import Histogram, LayerSample
from tensorsight.trace.rows import Row

BARS = "▁▂▃▄▅▆▇█"
_GAP = 2
_MIN_LABEL_WIDTH = 12
# Those that may be left out, the most wanted first. A dtype or device that differs among rows is needed.
_OPTIONAL = (
    "std",
    "update",
    "histogram",
    "zeros",
    "saturated",
    "mean",
    "dtype",
    "device",
    "weights",
    "saved",
)


class _Column(NamedTuple):
    name: str
    cells: Sequence[str]
    is_numeric: bool = False
    is_estimate: bool = False

    @property
    def heading(self) -> str:
        return "~" * self.is_estimate + self.name

    @property
    def width(self) -> int:
        return _GAP + max(map(cell_len, [self.heading, *self.cells]))


def layer_table(rows: list[Row], width: int) -> tuple[Table, list[str]]:
    """With remarks for its caption."""
    labels = [text.printable(f"{label} ({note})" if note else label) for *_, label, note in rows]
    wanted = _columns([row.sample for row in rows])
    # A name that takes over a quarter of the width gives way to further columns, and loses its beginning.
    columns = _fitting(wanted, width - min(max(map(cell_len, ["layer", *labels])), width // 4))
    room = max(width - sum(column.width for column in columns), _MIN_LABEL_WIDTH)
    table = Table(box=None, header_style="bold", pad_edge=False)
    table.add_column("layer")
    for column in columns:
        table.add_column(column.heading, justify="right" if column.is_numeric else "left", no_wrap=True)
    for at, row in enumerate(rows):
        label = labels[at] if len(labels[at]) <= room else "…" + labels[at][1 - room :]
        cells = [label, *(column.cells[at] for column in columns)]
        lines = (Text(cell, no_wrap=True, overflow="ellipsis") for cell in cells)
        table.add_row(*lines, style="red" if text.trouble(row.sample) else "")
    kinds = [column for column in wanted if column.name in ("dtype", "device") and column not in columns]
    remarks = [" ".join(max(column.cells, default="") for column in kinds).strip()]
    remarks.append("~ estimated" * any(column.is_estimate for column in columns))
    return table, list(filter(None, remarks))


def _columns(rows: list[LayerSample]) -> list[_Column]:
    kinds = [list(map(text.printable, text.output_kind(row))) for row in rows]
    ends = [(row.outputs[0].min, row.outputs[0].max) if row.outputs else (None, None) for row in rows]
    metrics = [_metric_column(metric, rows) for metric in on_offer()]
    histograms = _Column("histogram", [_bars(row.histogram) for row in rows])
    return [
        *(
            _Column(name, [kind[at] for kind in kinds])
            for at, name in enumerate(("output", "dtype", "device"))
        ),
        *(
            _Column(name, [text.number(end[at]) for end in ends], True)
            for at, name in enumerate(("min", "max"))
        ),
        *(
            column
            for column in (histograms, *metrics)
            if {*column.cells} - {"", "0%", "0 B"} or column.name not in _OPTIONAL
        ),
        _Column("state", [text.trouble(row) or "ok" for row in rows]),
    ]


def _metric_column(metric: Metric, rows: list[LayerSample]) -> _Column:
    cells = [text.metric_value(metric, row.shown(metric)) for row in rows]
    is_estimate = any(cell and row.is_estimate(metric) for cell, row in zip(cells, rows, strict=True))
    return _Column(metric.short or metric.name.replace("_", " "), cells, True, is_estimate)


def _fitting(columns: list[_Column], room: int) -> list[_Column]:
    optional = {
        column.name: column
        for column in columns
        if column.name in _OPTIONAL
        and (column.name not in ("dtype", "device") or len({*column.cells} - {""}) < 2)
    }
    room -= sum(column.width for column in columns if column.name not in optional)
    for name in _OPTIONAL:
        if name in optional and optional[name].width <= room:
            room -= optional.pop(name).width
    return [column for column in columns if column.name not in optional]


def _bars(histogram: Histogram | None) -> str:
    """One for each two bins."""
    counts = histogram.counts[:16] if histogram else ()
    sums = [max(sum(counts[at : at + 2]), 0) for at in range(0, len(counts), 2)]
    return "".join(BARS[(len(BARS) * each - 1) // max(sums)] if each else " " for each in sums)
