"""Draws a run's curves and layers for a terminal. What comes from the trace is text, never markup."""

import math
import statistics
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from tensorsight.trace import text
from tensorsight.trace.curves import SPIKE_RATIO, AnyPoint, LossCurve, stretches
from tensorsight.trace.records import Location, Point
from tensorsight.trace.rows import caption, most_telling, rows_of
from tensorsight_server.cli.layer_columns import BARS, layer_table
from tensorsight_server.runs.library import OpenRun

_STATUS_STYLES = {"live": "green", "finished": "dim", "died": "red", "interrupted": "yellow"}
_CURVE_WIDTH, _MIN_CURVE_WIDTH = 48, 16
_MAX_CURVES = 6  # the latest, where height is limited
_MAX_FINDINGS = 3


def draw(
    opened: OpenRun,
    *,
    rank: int | None = None,
    height: int | None = None,
    width: int = 200,
    pattern: str = "",
    step: int | None = None,
    inference: bool = False,
) -> RenderableType:
    """With a `height`, the deepest layers are left out until the rest fits."""
    run, rank = opened.run, opened.summarizer.rank_to_show(rank)
    history = run.history(rank)
    curves = history.curves()[-_MAX_CURVES if height else 0 :]
    table = history.table(step, inference=inference)
    above = [_title(opened, rank), *(_curves(curves, step, width) or [Text()]), *_outcomes(opened)]
    if history.damaged:
        above.append(_line(f"skipped {text.counted(history.damaged, 'damaged line')}", "dim"))
    if table is None:
        limits = " in inference" * inference + ("" if step is None else f" by step {step:,}")
        words = f"No layer was sampled{limits}." if limits else "No layer has run yet."
        return Group(*above, _line(words, "dim"))
    rows = rows_of(table, history.layers)
    rows = [row for row in rows if pattern.lower() in f"{row.label} {row.layer.name} {row.layer.cls}".lower()]
    if pattern and not rows:
        return Group(*above, _line(f"No layer has '{pattern}' in its name or class.", "dim"))
    room = len(rows) if height is None else max(height - len(above) - 3, 1)
    source = max(
        (each for each in run.nan_sources if each.step <= table.step),
        key=lambda each: each.step,
        default=run.nan_source,
    )
    words = caption(table, run.steps, step)
    if len(rows) > room:
        words += f"; no room for {len(rows) - room:,} more (try --filter)"
    drawn, remarks = layer_table(most_telling(rows, room, source), width)
    return Group(*above, drawn, _line(" · ".join([words, *remarks]), "dim"))


def _title(opened: OpenRun, rank: int) -> Text:
    run = opened.run
    ranks = f" · rank {rank} of {len(run.ranks)}" if len(run.ranks) > 1 else ""
    title = _line(f"{run.name}{ranks} · {text.counted(run.steps, 'step')} · ", "bold")
    return title.append(run.shown_status, _STATUS_STYLES[run.shown_status])


def _outcomes(opened: OpenRun) -> list[Text]:
    def failure(headline: str, location: Location | None, rank: int | None = None) -> Text:
        places = opened.summarizer.places(rank if rank in opened.run.ranks else None)
        return _line(f"✖ {headline}  {places.name(location) if location else ''}", "bold red")

    sources, crash = opened.run.nan_sources[:_MAX_FINDINGS], opened.run.failure
    lines = [failure(text.nan_headline(source), source.location, source.rank) for source in sources]
    if crash:
        lines.append(failure(text.crash_headline(crash), crash.location))
    return lines + [
        _line(f"▲ {finding.message}", "yellow") for finding in opened.run.findings[:_MAX_FINDINGS]
    ]


def _curves(curves: list[LossCurve], step: int | None, room: int) -> list[Text]:
    """A line for each, up to `step`."""
    shown = []
    for curve in curves:
        points = [
            point for point in curve.points if point.loss is not None and (step is None or point.step <= step)
        ]
        shown += [(curve.label if curve.is_validation or len(curves) > 1 else "loss", points)] * bool(points)
    width = max((len(label) for label, _ in shown), default=0)
    numbers = max((len(_numbers(points[-1])) for _, points in shown), default=0)
    length = min(max(room - width - numbers - 2, _MIN_CURVE_WIDTH), _CURVE_WIDTH)
    bars = [curve_bars([points], length)[0] for _, points in shown]
    length = max(map(len, bars), default=0)
    return [
        _line(f"{label:<{width}} {each:<{length}} {_numbers(points[-1])}")
        for (label, points), each in zip(shown, bars, strict=True)
    ]


def _numbers(point: AnyPoint) -> str:
    facts = [text.number(point.loss)]
    if isinstance(point, Point):
        facts += [f"update {point.update:,}" if point.update is not None else ""]
        facts += [f"lr {text.number(point.lr)}" if point.lr is not None else ""]
        facts += [f"grad norm {text.number(point.grad_norm)}" if point.grad_norm is not None else ""]
    else:
        facts.append(f"at step {point.step:,}")
    return "  ".join(filter(None, facts))


def curve_bars(curves: Sequence[Sequence[AnyPoint]], length: int) -> list[str]:
    """All to one scale."""
    chosen = [
        [_extreme([point.loss or 0.0 for point in part]) for part in stretches(each, length)]
        for each in curves
    ]
    finite = [loss for losses in chosen for loss in losses if math.isfinite(loss)]
    low, high = min(finite, default=0), max(finite, default=0)
    span, top = high / 2 - low / 2 or 1, len(BARS) - 1  # halves, whose difference cannot overflow

    def bar(loss: float) -> str:
        return BARS[round((loss / 2 - low / 2) / span * top)] if math.isfinite(loss) else "✖"

    return ["".join(map(bar, losses)) for losses in chosen]


def _extreme(losses: list[float]) -> float:
    """A bar has one height: that of the greatest loss, unless there is a NaN, or the least is a spike."""
    if not all(map(math.isfinite, losses)):
        return math.nan
    low, median, high = min(losses), statistics.median_low(losses), max(losses)
    return low if median - low > SPIKE_RATIO * (high - median) and len(losses) > 4 else high


def _line(words: str, style: str = "") -> Text:
    return Text(text.printable(words), style, no_wrap=True, overflow="ellipsis")
