"""Draws a run's latest sample for a terminal. What comes from the trace is text, never markup."""

import math
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tensorsight.trace import text
from tensorsight.trace.metrics import with_columns
from tensorsight.trace.records import Point
from tensorsight.trace.rows import Row, most_telling, rows_of
from tensorsight.trace.thinning import spread
from tensorsight_server.runs.library import OpenRun

_BARS = "▁▂▃▄▅▆▇█"
_STATUS_STYLES = {"live": "green", "finished": "dim", "died": "red"}
_CURVE_WIDTH = 48
_MAX_FINDINGS = 3


def draw(
    opened: OpenRun, *, rank: int | None = None, height: int | None = None, pattern: str = ""
) -> RenderableType:
    """With a `height`, the deepest layers are left out until the rest fits."""
    run, source = opened.run, opened.run.nan_source
    rank = opened.summarizer.rank_to_show(rank)
    history = run.history(rank)
    sample = history.sample()
    above = [_title(opened, rank), _curve(history.points())]
    if source:
        place = opened.summarizer.places_of(source).name(source.location) if source.location else ""
        above.append(_line(f"✖ {text.nan_headline(source)}  {place}", "bold red"))
    if crash := run.crash:
        above.append(_line(f"✖ {text.crash_headline(crash)}", "bold red"))
    above += [_line(f"▲ {finding.message}", "yellow") for finding in run.findings[:_MAX_FINDINGS]]
    if history.damaged:
        above.append(_line(f"skipped {text.counted(history.damaged, 'damaged line')}", "dim"))
    if sample is None:
        return Group(*above, _line("No layer has run yet.", "dim"))
    rows = rows_of(sample, history.layers)
    rows = [row for row in rows if pattern.lower() in f"{row.layer.name} {row.layer.cls}".lower()]
    if pattern and not rows:
        return Group(*above, _line(f"No layer has '{pattern}' in its name or class.", "dim"))
    room = len(rows) if height is None else max(height - len(above) - 3, 1)
    shown = most_telling(rows, room, source.module if source else None)
    hidden = f"; no room for {len(rows) - room:,} more (try --filter)" if len(rows) > room else ""
    return Group(*above, _table(shown), _line(f"layers at step {sample.step:,}{hidden}", "dim"))


def _title(opened: OpenRun, rank: int) -> Text:
    run = opened.run
    ranks = f" · rank {rank} of {len(run.ranks)}" if len(run.ranks) > 1 else ""
    title = _line(f"{run.name}{ranks} · {text.counted(run.steps, 'step')} · ", "bold")
    return title.append(run.status, _STATUS_STYLES[run.status])


def _curve(points: Sequence[Point]) -> Text:
    losses = [point.loss for point in points if point.loss is not None]
    if not losses:
        return Text()
    chosen = spread(losses, _CURVE_WIDTH)
    finite = list(filter(math.isfinite, chosen))
    low, high = min(finite, default=0), max(finite, default=0)
    span, top = high / 2 - low / 2 or 1, len(_BARS) - 1  # halves, whose difference cannot overflow
    bars = "".join(
        _BARS[round((loss / 2 - low / 2) / span * top)] if math.isfinite(loss) else "✖" for loss in chosen
    )
    return _line(f"loss {bars} {text.number(losses[-1])}   gradient norm {text.number(points[-1].grad_norm)}")


def _table(rows: list[Row]) -> Table:
    table = Table(box=None, header_style="bold", pad_edge=False)
    numeric = ["min", "max", *(metric.name.replace("_", " ") for metric in with_columns())]
    for name in ("layer", "output", "dtype", "device", *numeric, "state"):
        table.add_column(name, justify="right" if name in numeric else "left", no_wrap=name != "layer")
    for layer, row in rows:
        bounds = (row.outputs[0].min, row.outputs[0].max) if row.outputs else (None, None)
        numbers = map(text.number, (*bounds, *map(row.shown, with_columns())))
        cells = [layer.name, *text.output_kind(row), *numbers, text.trouble(row) or "ok"]
        table.add_row(*map(_line, cells), style="red" if text.trouble(row) else "")
    return table


def _line(words: str, style: str = "") -> Text:
    return Text(text.printable(words), style, no_wrap=True, overflow="ellipsis")
