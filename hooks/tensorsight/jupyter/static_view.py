"""A run at a glance, without any script: what a saved notebook, a web page or a terminal shows of it."""

from __future__ import annotations

import math

from tensorsight.jupyter import markup
from tensorsight.jupyter.markup import Output
from tensorsight.trace import text
from tensorsight.trace.curves import LossCurve, thinned
from tensorsight.trace.history import History, LayerTable
from tensorsight.trace.metrics import with_columns
from tensorsight.trace.places import Places
from tensorsight.trace.records import NanSource
from tensorsight.trace.rows import Row, caption, most_telling, rows_of
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer

MAX_ROWS = 24
CURVE_WIDTH, CURVE_HEIGHT = 240, 28
MAX_CURVES = 8

_STATUS = {"live": "watching", "finished": "finished", "died": "ended", "interrupted": "interrupted"}


def static_view(summarizer: Summarizer) -> Output:
    """The status, the loss curves, any first NaN and a table of layers, as HTML and as plain text."""
    run, history = summarizer.run, summarizer.run.history()
    above = [*_heading(run), *(_first_nan(source, summarizer.places()) for source in run.nan_sources)]
    table = history.table()
    # The step of a NaN says most, unless its model has been rebuilt since.
    source = next((each for each in run.nan_sources[-1:] if table and _shows(table, history, each)), None)
    table = history.table(source.step) if source else table
    if table is None or not table.layers:
        return markup.stacked(*above, markup.note("No layer has run."))
    rows = rows_of(table, history.layers)
    shown = most_telling(rows, MAX_ROWS, source)
    more = f"; {len(rows) - len(shown):,} more are left out" if len(shown) < len(rows) else ""
    words = caption(table, run.steps, source.step if source else None).capitalize()
    return markup.stacked(*above, _table(shown), markup.note(words + more))


def _shows(table: LayerTable, history: History, source: NanSource) -> bool:
    then = history.index.table(source.step)
    return then.keys() <= table.sources.keys()


def _heading(run: Run) -> list[Output]:
    """A single curve stands in the heading, and several have a line each."""
    end, status = run.outline().end, run.shown_status
    parts = [
        "tensorsight",
        _STATUS[status] + (f" by {end.error}" if status == "died" and end and end.error else ""),
    ]
    if steps := run.steps:
        parts.append(text.counted(steps, "step"))
    curves = run.history().curves()[-MAX_CURVES:]
    if len(curves) == 1 and not curves[0].is_validation:
        return [_with_curve(" · ".join([*parts, f"loss {_course(curves[0])}"]), "strong", curves[0])]
    lines = [_with_curve(f"{curve.label} {_course(curve)}", "span", curve) for curve in curves]
    return [_with_curve(" · ".join(parts), "strong", None), *lines]


def _course(curve: LossCurve) -> str:
    losses = [point.loss for point in curve.points if point.loss is not None]
    return f"{text.number(losses[0])} → {text.number(losses[-1])}"


def _with_curve(words: str, tag: str, curve: LossCurve | None) -> Output:
    picture = _curve(curve) if curve else ""
    return Output(f"<div><{tag}>{markup.escape(words)}</{tag}>{picture}</div>", text.printable(words))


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
    for layer, row, label, note in rows:
        values = [text.value_range(row.outputs[0]) if row.outputs else ""]
        values += [text.number(row.shown(metric)) for metric in with_columns()]
        cells.append(
            [
                f"{label} ({note})" if note else label,
                layer.cls,
                *text.output_kind(row),
                *values,
                text.trouble(row),
            ]
        )
    bad = {at for at, row in enumerate(cells) if row[-1]}
    return markup.table(cells, numeric=range(5, 6 + len(titles)), bad=bad)


def _curve(curve: LossCurve) -> str:
    points = thinned(curve, CURVE_WIDTH)
    finite = [
        (point.step, point.loss) for point in points if point.loss is not None and math.isfinite(point.loss)
    ]
    if len(finite) < 2:
        return ""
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
