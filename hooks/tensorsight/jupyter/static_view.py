"""A run at a glance, without any script: what a saved notebook, a web page or a terminal shows of it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsight.jupyter import markup
from tensorsight.jupyter.markup import Output
from tensorsight.trace import text
from tensorsight.trace.metrics import with_columns
from tensorsight.trace.places import Places
from tensorsight.trace.records import NanSource, Point
from tensorsight.trace.rows import Row, most_telling, rows_of
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer
from tensorsight.trace.thinning import spread

MAX_ROWS = 24
CURVE_WIDTH, CURVE_HEIGHT = 240, 28

_STATUS = {"live": "watching", "finished": "finished", "died": "ended"}


def static_view(summarizer: Summarizer) -> Output:
    """The status, the loss curve, any first NaN and a table of layers, as HTML and as plain text."""
    history, source = summarizer.run.history(), summarizer.run.nan_source
    above = [_heading(summarizer.run), _first_nan(source, summarizer.places()) if source else None]
    sample = history.sample(source.step if source else None)
    if sample is None or not sample.layers:
        return markup.stacked(*above, markup.note("No layer has run."))
    rows = rows_of(sample, history.layers)
    shown = most_telling(rows, MAX_ROWS, source.module if source else None)
    more = f"; {len(rows) - len(shown):,} more are left out" if len(shown) < len(rows) else ""
    return markup.stacked(*above, _table(shown), markup.note(f"Layers at step {sample.step:,}{more}"))


def _heading(run: Run) -> Output:
    end, points = run.outline().end, run.points()
    parts = ["tensorsight", _STATUS[run.status] + (f" by {end.error}" if end and end.error else "")]
    if steps := run.steps:
        parts.append(text.counted(steps, "step"))
    if losses := [point.loss for point in points if point.loss is not None]:
        parts.append(f"loss {text.number(losses[0])} → {text.number(losses[-1])}")
    heading = " · ".join(parts)
    return Output(f"<div><strong>{markup.escape(heading)}</strong>{_curve(points)}</div>", heading)


def _first_nan(source: NanSource, places: Places) -> Output:
    words = text.nan_headline(source)
    line = markup.styled(f"color: {markup.BAD}", markup.escape(words))
    if source.location:
        place = places.resolve(source.location)
        line, words = f"{line} &nbsp;{markup.link(place)}", f"{words} ({place.label})"
    return Output(f"<div>{line}</div>", text.printable(words))


def _table(rows: list[Row]) -> Output:
    titles = [metric.title.lower() for metric in with_columns()]
    cells = [["layer", "class", "output", "dtype", "device", "range", *titles, ""]]
    for layer, row in rows:
        values = [text.value_range(row.outputs[0]) if row.outputs else ""]
        values += [text.number(row.shown(metric)) for metric in with_columns()]
        cells.append([layer.name, layer.cls, *text.output_kind(row), *values, text.trouble(row)])
    bad = {at for at, row in enumerate(cells) if row[-1]}
    return markup.table(cells, numeric=range(5, 6 + len(titles)), bad=bad)


def _curve(points: Sequence[Point]) -> str:
    finite = [
        (point.step, point.loss) for point in points if point.loss is not None and math.isfinite(point.loss)
    ]
    if len(finite) < 2:
        return ""
    finite = spread(finite, CURVE_WIDTH // 2)
    steps, losses = zip(*finite, strict=True)
    first, span = steps[0], steps[-1] - steps[0]
    high, height = max(losses), max(losses) - min(losses) or 1.0
    corners = " ".join(
        f"{CURVE_WIDTH * (step - first) / span:.0f},{1 + (CURVE_HEIGHT - 2) * ((high - loss) / height):.1f}"
        for step, loss in finite
    )
    return (
        f'<svg width="{CURVE_WIDTH}" height="{CURVE_HEIGHT}" role="img" aria-label="loss" '
        f'style="margin-left: 12px; vertical-align: middle">'
        f'<polyline points="{corners}" style="fill: none; stroke: {markup.ACCENT}"/></svg>'
    )
