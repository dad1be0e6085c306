"""The latest range, NaN state, gradient norm and other metrics of the layers that each line calls."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tensorsight.trace import records, text
from tensorsight.trace.history import LayerTable
from tensorsight.trace.labels import labels, root_of
from tensorsight.trace.lines import TraceError
from tensorsight.trace.metrics import GRAD_NORM, Metric, on_offer
from tensorsight_server.ide.common import markdown
from tensorsight_server.ide.observed.locator import CellLines, Locator
from tensorsight_server.project import Project
from tensorsight_server.runs.library import RunLibrary
from tensorsight_server.syntax.spans import FileSpan

MAX_LAYERS_IN_HOVER = 6
MAX_NAME_IN_HINT = 24

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")

Rows = dict[str, records.LayerSample]  # by the layer's label


@dataclass(frozen=True)
class LayerLine:
    location: FileSpan
    hint: str  # empty once the run is over
    explanation: str  # Markdown, for a hover on the line


def layer_lines(runs: RunLibrary, project: Project, cells: CellLines) -> list[LayerLine]:
    with contextlib.suppress(TraceError), runs.reading() as opened:
        if opened is not None:
            history = opened.run.history(opened.summarizer.rank_to_show(None))
            if table := history.table():
                locator, is_live = Locator(opened, project, cells), opened.run.status == "live"
                return [
                    _line(
                        location, list(groups.values()), _step(table, groups, history.layers), is_live=is_live
                    )
                    for called, groups in _by_line(table, history.layers).items()
                    if (location := locator.locate(called))
                ]
    return []


def _by_line(
    table: LayerTable, layers: Mapping[int, records.Layer]
) -> dict[records.Location, dict[str, Rows]]:
    """A line's layers, those of repeated blocks together. A Sequential stands for its children."""
    found: dict[records.Location, dict[str, Rows]] = {}
    names = labels(layers)
    for row in table.layers:
        if (layer := layers.get(row.layer)) and layer.called:
            parent = None if layer.parent is None else layers.get(layer.parent)
            if parent is None or parent.called != layer.called:
                name = names[layer.id]
                found.setdefault(layer.called, {}).setdefault(_INDEX.sub("*", name), {})[name] = row
    return found


def _step(table: LayerTable, groups: dict[str, Rows], layers: Mapping[int, records.Layer]) -> str:
    """Each model's values may be from a step of its own."""
    roots = {root_of(layers[row.layer], layers).id for rows in groups.values() for row in rows.values()}
    steps = sorted({table.sources[root].step if root in table.sources else table.step for root in roots})
    return f"Step {steps[0]:,}" if len(steps) == 1 else f"Steps {steps[0]:,} to {steps[-1]:,}"


def _line(location: FileSpan, groups: list[Rows], step: str, *, is_live: bool) -> LayerLine:
    items = [_item(rows) for rows in groups[-MAX_LAYERS_IN_HOVER:]]
    heading = f"**{step}{', live' if is_live else ' of the latest run'}**"
    # The call that began last is the outermost one, which gives the line its value.
    hint = f"{_short_name(groups[-1])}: {_facts(groups[-1])}"
    return LayerLine(location, hint if is_live else "", "\n".join([heading, "", *items]))


def _item(rows: Rows) -> str:
    metrics = " · ".join(
        filter(None, (_metric(rows, metric) for metric in on_offer() if metric is not GRAD_NORM))
    )
    lines = filter(None, [f"{_name(rows)}: {_facts(rows)}", metrics])
    return "- " + "  \n  ".join(map(markdown.prose, lines))


def _metric(rows: Rows, metric: Metric) -> str:
    values = _span(
        (row.value(metric.name) for row in rows.values()), functools.partial(text.metric_value, metric)
    )
    mark = "≈" * any(row.is_estimate(metric) for row in rows.values())
    return values and f"{metric.title.lower()} {mark}{values}"


def _short_name(rows: Rows) -> str:
    """As much of its end as a hint has room for, and how many layers it stands for."""
    name = next(iter(rows))
    parts = text.printable(name if len(rows) == 1 else _INDEX.sub("*", name)).split(".")
    while len(parts) > 1 and len(".".join(parts)) > MAX_NAME_IN_HINT:
        del parts[0]
    return ".".join(parts) + (f" ({len(rows)} layers)" if len(rows) > 1 else "")


def _name(rows: Rows) -> str:
    name = next(iter(rows))
    return f"`{name}`" if len(rows) == 1 else f"`{_INDEX.sub('*', name)}` ({len(rows)} layers)"


def _facts(rows: Rows) -> str:
    outputs = [output for row in rows.values() for output in row.outputs[:1]]
    values = _span(limit for output in outputs for limit in (output.min, output.max))
    norms = _span(row.shown() for row in rows.values())
    facts = [
        _state((row.forward for row in rows.values()), ""),
        values,
        _state((row.backward for row in rows.values()), " gradient"),
        norms and f"{'output ' * all(row.grad_norm is None for row in rows.values())}grad norm {norms}",
    ]
    return " · ".join(filter(None, facts)) or "finite"


def _state(states: Iterable[str], suffix: str) -> str:
    seen = set(states)
    return next((f"✖ {word}{suffix}" for state, word in text.STATES.items() if state in seen), "")


def _span(numbers: Iterable[float | None], write: Callable[[float], str] = text.number) -> str:
    known = [number for number in numbers if number is not None and not math.isnan(number)]
    return " to ".join(dict.fromkeys(write(pick(known)) for pick in (min, max))) if known else ""
