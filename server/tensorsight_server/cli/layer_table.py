"""Draws a run's latest sample for a terminal. What comes from the trace is text, never markup."""

import math
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tensorsight.trace import text
from tensorsight.trace.heat import spread
from tensorsight.trace.records import Layer, LayerSample, Point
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
        above.append(_line(f"{history.damaged:,} damaged lines were skipped", "dim"))
    if sample is None:
        return Group(*above, _line("No layer has run yet.", "dim"))
    rows = [(history.layers[row.layer], row) for row in sample.layers if row.layer in history.layers]
    rows = [(layer, row) for layer, row in rows if pattern.lower() in f"{layer.name} {layer.cls}".lower()]
    shown = rows if height is None else _fitting(rows, max(height - len(above) - 3, 1))
    hidden = f"; {len(rows) - len(shown):,} more layers do not fit (try --filter)" if shown != rows else ""
    return Group(*above, _table(shown), _line(f"layers at step {sample.step:,}{hidden}", "dim"))


def _title(opened: OpenRun, rank: int) -> Text:
    run = opened.run
    ranks = f" · rank {rank} of {len(run.ranks)}" if len(run.ranks) > 1 else ""
    title = _line(f"{run.name}{ranks} · {run.steps:,} steps · ", "bold")
    return title.append(run.status, _STATUS_STYLES[run.status])


def _curve(points: Sequence[Point]) -> Text:
    losses = [point.loss for point in points if point.loss is not None]
    if not losses:
        return Text()
    chosen = [losses[index] for index in spread(list(range(len(losses))), _CURVE_WIDTH)]
    finite = list(filter(math.isfinite, chosen))
    low, high = min(finite, default=0), max(finite, default=0)
    scale = (len(_BARS) - 1) / (high - low) if 1e-30 < high - low < math.inf else 0
    bars = "".join(
        _BARS[round(loss * scale - low * scale)] if math.isfinite(loss) else "✖" for loss in chosen
    )
    return _line(f"loss {bars} {text.number(losses[-1])}   gradient norm {text.number(points[-1].grad_norm)}")


def _fitting(rows: list[tuple[Layer, LayerSample]], height: int) -> list[tuple[Layer, LayerSample]]:
    """The first layer that went bad always stays."""
    bad = [
        index for index, (_, row) in enumerate(rows) if row.forward != "ok" and not _holds_next(rows, index)
    ]
    by_importance = sorted(range(len(rows)), key=lambda i: (i not in bad[:1], rows[i][0].name.count(".")))
    return [rows[index] for index in sorted(by_importance[:height])]


def _holds_next(rows: list[tuple[Layer, LayerSample]], index: int) -> bool:
    return index + 1 < len(rows) and rows[index + 1][0].parent == rows[index][0].id


def _table(rows: list[tuple[Layer, LayerSample]]) -> Table:
    table = Table(box=None, header_style="bold", pad_edge=False)
    for name in ("layer", "output", "dtype", "device", "min", "max", "grad norm", "state"):
        table.add_column(
            name, justify="right" if name in ("min", "max", "grad norm") else "left", no_wrap=name != "layer"
        )
    for layer, row in rows:
        output = row.outputs[0] if row.outputs else None
        norm = row.output_grad_norm if row.grad_norm is None else row.grad_norm
        cells = [layer.name, *[""] * 5, text.number(norm), _state(row)]
        if output:
            cells[1:6] = (
                text.shape(output.shape),
                output.dtype,
                output.device,
                *map(text.number, (output.min, output.max)),
            )
        table.add_row(*map(_line, cells), style="" if row.forward == row.backward == "ok" else "red")
    return table


def _state(row: LayerSample) -> str:
    words = {"nan": "NaN", "inf": "Inf"}
    if row.forward != "ok":
        return words[row.forward]
    return f"{words[row.backward]} grad" if row.backward != "ok" else "ok"


def _line(words: str, style: str = "") -> Text:
    return Text(text.printable(words), style, no_wrap=True, overflow="ellipsis")
