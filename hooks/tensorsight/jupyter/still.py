"""A run at a glance, without any script: what a saved notebook, a web page or a terminal shows of it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorsight.jupyter import markup
from tensorsight.jupyter.markup import Output
from tensorsight.trace import text
from tensorsight.trace.heat import spread
from tensorsight.trace.records import Layer, LayerSample, Point
from tensorsight.trace.summary import Summarizer

MAX_ROWS = 24
CURVE_WIDTH, CURVE_HEIGHT = 240, 28

_STATUS = {"live": "watching", "finished": "finished", "died": "ended"}
_STATES = {"nan": "NaN", "inf": "Inf"}


def still(summarizer: Summarizer) -> Output:
    run = summarizer.run
    history, source = run.history(), run.nan_source
    end, points, sample = run.outline().end, history.points(), history.sample(source.step if source else None)
    title = ["tensorsight", _STATUS[run.status] + (f" by {end.error}" if end and end.error else "")]
    title += [f"{run.steps:,} step{'s' * (run.steps != 1)}"] * bool(run.steps)
    losses = [point.loss for point in points if point.loss is not None]
    title += [f"loss {text.number(losses[0])} → {text.number(losses[-1])}"] if losses else []
    heading = " · ".join(title)
    parts = [Output(f"<div><strong>{markup.escape(heading)}</strong>{_curve(points)}</div>", heading)]
    if source:
        place = summarizer.places().resolve(source.location) if source.location else None
        headline = text.nan_headline(source)
        line = markup.styled(f"color: {markup.BAD}", markup.escape(headline))
        line += f" &nbsp;{markup.link(place)}" if place else ""
        parts.append(
            Output(f"<div>{line}</div>", text.printable(headline + (f" ({place.label})" if place else "")))
        )
    rows = (
        [(history.layers[row.layer], row) for row in sample.layers if row.layer in history.layers]
        if sample
        else []
    )
    if not sample or not rows:
        return markup.stacked(*parts, markup.note("No layer has run."))
    shown = _most_telling(rows, source.module if source else None)
    more = f"; {len(rows) - len(shown):,} more are left out" if len(shown) < len(rows) else ""
    return markup.stacked(*parts, _table(shown), markup.note(f"Layers at step {sample.step:,}{more}"))


def _most_telling(
    rows: list[tuple[Layer, LayerSample]], guilty: str | None
) -> list[tuple[Layer, LayerSample]]:
    """The NaN's layer, and then the outermost ones."""
    ranked = sorted(
        range(len(rows)), key=lambda at: (rows[at][0].name != guilty, rows[at][0].name.count("."))
    )
    return [rows[at] for at in sorted(ranked[:MAX_ROWS])]


def _table(rows: list[tuple[Layer, LayerSample]]) -> Output:
    cells = [["layer", "class", "output", "dtype", "device", "range", "gradient norm", ""]]
    for layer, row in rows:
        facts = [""] * 4
        if row.outputs:
            first = row.outputs[0]
            facts = [text.shape(first.shape), first.dtype, first.device, text.value_range(first)]
        norm = row.output_grad_norm if row.grad_norm is None else row.grad_norm
        state = _STATES.get(row.forward) or (
            f"{_STATES[row.backward]} gradient" if row.backward != "ok" else ""
        )
        cells.append([layer.name, layer.cls, *facts, text.number(norm), state])
    return markup.table(cells, numeric=(5, 6), bad={at for at, row in enumerate(cells) if row[-1]})


def _curve(points: Sequence[Point]) -> str:
    finite = [
        (point.step, point.loss) for point in points if point.loss is not None and math.isfinite(point.loss)
    ]
    if len(finite) < 2:
        return ""
    finite = [finite[at] for at in spread(list(range(len(finite))), CURVE_WIDTH // 2)]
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
