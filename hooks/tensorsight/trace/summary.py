"""The data of the layer view: one JSON object, the same for the editor, the widget and the HTML report.

    run       name, status, steps, started, command, rank, ranks, damaged
    model     key, and layers of id, name, cls, parent, parameters, called, defined; in first calls' order
    sample    the chosen or latest Sample with a key, or null
    frames    further Samples, for a host that cannot ask for a step later
    steps     the steps that can be asked for
    curve     steps and loss: two lists of one length
    metrics   name, title, of and fallback of each metric that has a column; the gradient norm first
    history   columns of key, step, layers, their gradient norms, and their other metrics by name
    limits    low and high: the gradient norms that count as healthy
    nan       the NanSource with headline, details, place and the places that the details mention, or null
    crash     the Crash with headline, details and place, or null
    findings  the Findings, each with its place

Records are spelled as in the log: fields at their default are left out, and non-finite numbers are strings.
Every location is a Place. Of a part whose key the viewer knows, only the key is given.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection
from typing import Any

from tensorsight.trace import text
from tensorsight.trace.codec import to_json
from tensorsight.trace.heat import HeatMap, content_key
from tensorsight.trace.history import History
from tensorsight.trace.metrics import with_columns
from tensorsight.trace.places import Place, Places
from tensorsight.trace.records import Cell, Crash, Finding, Layer, Limits, Location, NanSource, Point
from tensorsight.trace.run import Run
from tensorsight.trace.thinning import spread

MAX_STEPS = 2_000
MAX_CURVE_POINTS = 600
MAX_FRAME_BYTES = 8 << 20
_LAYER_FIELDS = ("id", "name", "cls", "parent", "parameters")
_METRIC_FIELDS = ("name", "title", "of", "fallback")

Json = dict[str, Any]


def describe_run(run: Run) -> Json:
    header, source = run.header(), run.nan_source
    return {
        "name": run.name,
        "status": run.status,
        "steps": run.steps,
        "started": to_json(header.started) if header else None,
        "command": " ".join(header.argv) if header else "",
        "ranks": run.ranks,
        "nan_step": source.step if source else None,
    }


class Summarizer:
    """Builds the view's data for one run. Keep one while the run is shown: it reads only what is new."""

    def __init__(self, run: Run, relocate: Callable[[Location], Location] | None = None) -> None:
        self.run = run
        self._relocate = relocate
        self._heat_maps: dict[int, HeatMap] = {}
        self._described: tuple[object, Json] = None, {}

    def places(self, rank: int | None = None) -> Places:
        return Places(self.run.history(rank).records(Cell), self._relocate)

    def places_of(self, source: NanSource) -> Places:
        return self.places(source.rank if source.rank in self.run.ranks else None)

    def rank_to_show(self, rank: int | None) -> int:
        """The one asked for; by default the first NaN's, or else the lowest."""
        source = self.run.nan_source
        if rank is None and source and source.rank in self.run.ranks:
            return source.rank
        return self.run.resolve_rank(rank)

    def view(
        self,
        *,
        rank: int | None = None,
        step: int | None = None,
        frames: int = 0,
        known: Collection[str] = (),
    ) -> Json:
        """The object described at the top. `frames` adds up to that many samples from across the run."""
        source, crash = self.run.nan_source, self.run.crash
        rank = self.rank_to_show(rank)
        history, places = self.run.history(rank), self.places(rank)
        focus = source.step if source else None
        columns = self._heat_maps.setdefault(rank, HeatMap()).columns(history, focus)
        return {
            "model": _unless_known(self._model(list(history.layers.values()), places), known),
            "sample": _sample(history, step, known),
            "frames": _frames(history, frames, focus),
            "steps": _with_focus(spread(history.steps(), MAX_STEPS), history, focus),
            "curve": _curve(history.points()),
            "metrics": [{key: getattr(metric, key) for key in _METRIC_FIELDS} for metric in with_columns()],
            "history": [_unless_known(column, known) for column in columns],
            "limits": to_json([Limits(), *history.records(Limits)][-1], defaults=True),
            "nan": describe_nan(source, places) if source else None,
            "crash": _crash(crash, places) if crash else None,
            "findings": [_placed(finding, places) for finding in self.run.findings],
            "run": describe_run(self.run) | {"rank": rank, "damaged": history.damaged},
        }

    def _model(self, layers: list[Layer], places: Places) -> Json:
        """Repeated blocks share their lines, so each line is looked up once."""
        locations = {location for layer in layers for location in (layer.called, layer.defined)}
        placed = {location: places.resolve(location) for location in locations if location}
        if self._described[0] != (layers, placed):
            self._described = (layers, placed), _describe_model(layers, placed)
        return self._described[1]


def describe_nan(source: NanSource, places: Places) -> Json:
    mentions: list[Place] = []

    def name(location: Location) -> str:
        mentions.append(places.resolve(location))
        return mentions[-1].label

    words = {"headline": text.nan_headline(source), "details": text.nan_details(source, name)}
    return _placed(source, places) | words | {"mentions": to_json(mentions)}


def _placed(record: NanSource | Crash | Finding, places: Places) -> Json:
    return to_json(record) | {"place": record.location and to_json(places.resolve(record.location))}


def _crash(crash: Crash, places: Places) -> Json:
    return _placed(crash, places) | {
        "headline": text.crash_headline(crash),
        "details": text.crash_details(crash),
    }


def _unless_known(part: Json, known: Collection[str]) -> Json:
    return {"key": part["key"]} if part["key"] in known else part


def _sample(history: History, step: int | None, known: Collection[str]) -> Json | None:
    if (sample := history.sample(step)) is None:
        return None
    key = content_key(history.sample_line(sample.step))
    return {"key": key} | ({} if key in known else to_json(sample))


def _describe_model(layers: list[Layer], places: dict[Location, Place]) -> Json:
    placed: dict[Location | None, Json] = {location: to_json(place) for location, place in places.items()}
    described = [
        {key: getattr(layer, key) for key in _LAYER_FIELDS}
        | {"called": placed.get(layer.called), "defined": placed.get(layer.defined)}
        for layer in layers
    ]
    return {"key": content_key(json.dumps(described)), "layers": described}


def _with_focus(chosen: list[int], history: History, focus: int | None) -> list[int]:
    return sorted({*chosen, focus}) if focus is not None and focus in history.steps() else chosen


def _frames(history: History, limit: int, focus: int | None) -> list[Json]:
    steps = history.steps()
    if not limit or not steps:
        return []
    limit = min(limit, MAX_FRAME_BYTES // max(history.sample_size(steps[0]), 1))
    chosen = _with_focus(spread(steps, limit), history, focus)
    return [to_json(sample) for sample in map(history.sample_at, chosen) if sample]


def _curve(points: list[Point]) -> Json:
    """Of each stretch of points the one with the worst loss stands, so that no spike is thinned away."""
    width = math.ceil(len(points) / MAX_CURVE_POINTS) or 1
    kept = [max(points[start : start + width], key=_badness) for start in range(0, len(points), width)]
    if kept and kept[-1] is not points[-1]:
        kept.append(points[-1])
    return {"steps": [point.step for point in kept], "loss": [to_json(point.loss) for point in kept]}


def _badness(point: Point) -> float:
    if point.loss is None:
        return -math.inf
    return point.loss if math.isfinite(point.loss) else math.inf
