"""The data of the layer view: one JSON object, the same for the editor, the widget and the HTML report.

    run       name, status, steps, started, command, arguments, loss (the last), rank, ranks, damaged
    model     key, and layers of id, name, label, cls, parent, parameters, called, defined
    sample    the table of the chosen or latest step, or null: key, step, layers (LayerSamples), the models
              that they belong to, and notes on the models whose values are from another step
    inference the same for the latest calls without a backward, if the run has training too
    frames    further tables, for a host that cannot ask for a step later
    steps     the steps that can be asked for
    curves    label, family, instance, validation, and lists of one length: steps, loss, update, lr
    metrics   some fields of each Metric that has a column or was measured; the gradient norm first
    history   columns of key, step, layers, their gradient norms, their other metrics by name, and histograms
    limits    low and high: the gradient norms that count as healthy
    nan       the NanSource with headline, details, place and the places that the details mention, or null
    later_nans  the same for the models that failed after it
    crash     the Crash, or any other error that ended the run, described likewise, or null
    findings  the Findings, each with its place

Records are spelled as in the log: fields at their default are left out, and non-finite numbers are strings.
Every location is a Place. Of a part whose key the viewer knows, only the key is given.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Collection
from typing import Any

from tensorsight.trace import text
from tensorsight.trace.codec import to_json
from tensorsight.trace.curves import LossCurve, thinned
from tensorsight.trace.heat import MAX_BYTES, HeatMap, content_key
from tensorsight.trace.history import History, LayerTable
from tensorsight.trace.labels import labels
from tensorsight.trace.metrics import on_offer
from tensorsight.trace.places import Place, Places, Relocate
from tensorsight.trace.records import Cell, Crash, Finding, Layer, Limits, Location, Memory, NanSource
from tensorsight.trace.rows import source_notes
from tensorsight.trace.run import Run
from tensorsight.trace.secrets import without_secrets
from tensorsight.trace.thinning import spread

MAX_STEPS = 2_000
MAX_CURVE_POINTS = 600
MAX_CURVES = 100  # the latest, of a long sweep
MAX_FRAME_BYTES = 8 << 20
_LAYER_FIELDS = ("id", "name", "cls", "parent", "parameters")
_METRIC_FIELDS = ("name", "title", "of", "fallback", "has_column", "scale")

Json = dict[str, Any]


def describe_run(run: Run) -> Json:
    header, source = run.header(), run.nan_source
    return {
        "name": run.name,
        "status": run.shown_status,
        "steps": run.steps,
        "started": to_json(header.started) if header else None,
        "command": " ".join(without_secrets(header.argv)) if header else "",
        "arguments": run.arguments,
        "loss": to_json(run.last_loss),
        "ranks": run.ranks,
        "nan_step": source.step if source else None,
    }


class Summarizer:
    """Builds the view's data for one run. Keep one while the run is shown: it reads only what is new."""

    def __init__(self, run: Run, relocate: Relocate | None = None) -> None:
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
        history_bytes: int = MAX_BYTES,
    ) -> Json:
        """The object described at the top. `frames` adds up to that many samples from across the run."""
        source, crash = self.run.nan_source, self.run.failure
        rank = self.rank_to_show(rank)
        history, places = self.run.history(rank), self.places(rank)
        foci = [each.step for each in self.run.nan_sources]
        columns = self._heat_maps.setdefault(rank, HeatMap()).columns(
            history, source.step if source else None, history_bytes
        )
        measured = {name for column in columns for name in column["metrics"]}
        metrics = [metric for metric in on_offer() if metric.has_column or metric.name in measured]
        latest = history.table(step)
        return {
            "model": _unless_known(self._model(list(history.layers.values()), places), known),
            "sample": _table(history, latest, known),
            "inference": _table(history, history.table(inference=True), known)
            if latest and latest.trains
            else None,
            "frames": _frames(history, frames, foci),
            "steps": _with_focus(spread(history.steps(), MAX_STEPS), history, foci),
            "curves": list(map(describe_curve, history.curves()[-MAX_CURVES:])),
            "memory": _memory(history.records(Memory)),
            "metrics": [{key: getattr(metric, key) for key in _METRIC_FIELDS} for metric in metrics],
            "history": [_unless_known(column, known) for column in columns],
            "limits": to_json([Limits(), *history.records(Limits)][-1], defaults=True),
            "nan": describe_nan(source, places) if source else None,
            "later_nans": [describe_nan(later, self.places_of(later)) for later in self.run.nan_sources[1:]],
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
    details = _with_mentions(functools.partial(text.nan_details, source), places)
    return _placed(source, places) | {"headline": text.nan_headline(source)} | details


def _crash(crash: Crash, places: Places) -> Json:
    details = _with_mentions(functools.partial(text.crash_details, crash), places)
    return _placed(crash, places) | {"headline": text.crash_headline(crash)} | details


def _with_mentions(details: Callable[[text.Namer], list[tuple[str, str]]], places: Places) -> Json:
    mentions: list[Place] = []

    def name(location: Location) -> str:
        mentions.append(places.resolve(location))
        return mentions[-1].label

    return {"details": details(name), "mentions": to_json(mentions)}


def _placed(record: NanSource | Crash | Finding, places: Places) -> Json:
    return to_json(record) | {"place": record.location and to_json(places.resolve(record.location))}


def _unless_known(part: Json, known: Collection[str]) -> Json:
    return {"key": part["key"]} if part["key"] in known else part


def _table(history: History, table: LayerTable | None, known: Collection[str] = ()) -> Json | None:
    if table is None:
        return None
    key = content_key((*table.sources.items(), *map(history.sample_line, set(table.sources.values()))))
    if key in known:
        return {"key": key}
    models = [model for model in table.sources if model in history.layers]
    about = {"step": table.step, "models": models, "notes": to_json(source_notes(table))}
    return {"key": key, "layers": to_json(table.layers)} | about


def _describe_model(layers: list[Layer], places: dict[Location, Place]) -> Json:
    placed: dict[Location | None, Json] = {location: to_json(place) for location, place in places.items()}
    names = labels({layer.id: layer for layer in layers})
    described = [
        {key: getattr(layer, key) for key in _LAYER_FIELDS}
        | {"label": names[layer.id], "called": placed.get(layer.called), "defined": placed.get(layer.defined)}
        for layer in layers
    ]
    return {"key": content_key(json.dumps(described)), "layers": described}


def _with_focus(chosen: list[int], history: History, foci: list[int]) -> list[int]:
    return sorted({*chosen, *set(foci).intersection(history.steps())})


def _frames(history: History, limit: int, foci: list[int]) -> list[Json | None]:
    if not limit:
        return []
    chosen = spread(history.steps(), min(limit, MAX_FRAME_BYTES // history.table_size()))
    tables = {table.step: table for table in map(history.table, _with_focus(chosen, history, foci)) if table}
    return [_table(history, table) for table in tables.values()]


def describe_curve(curve: LossCurve) -> Json:
    points = thinned(curve, MAX_CURVE_POINTS)
    about = {"label": curve.label, "family": curve.family, "instance": curve.instance}
    lists = {
        key: to_json([getattr(point, key, None) for point in points]) for key in ("loss", "update", "lr")
    }
    return about | {"validation": curve.is_validation, "steps": [point.step for point in points]} | lists


def _memory(records: list[Memory]) -> Json | None:
    """Of the latest device, with each step's last figures."""
    by_step = {each.step: each for each in records if each.device == records[-1].device}
    points = spread([by_step[step] for step in sorted(by_step)], MAX_CURVE_POINTS)
    lists = {key: [getattr(point, key) for point in points] for key in ("used", "peak")}
    return {"device": points[0].device, "steps": [point.step for point in points]} | lists if points else None
