"""The layers, loss curves and samples of one rank, read incrementally.

Samples are nearly all of a log, so they are only indexed, and decoded when somebody asks for one.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from tensorsight.trace.codec import DamagedLineError, decode
from tensorsight.trace.curves import LossCurve, curves_of
from tensorsight.trace.labels import root_of
from tensorsight.trace.lines import TraceError, open_file, require_known_version, snapshot_lines, whole_lines
from tensorsight.trace.records import Layer, LayerSample, Point, Record, Sample, Validation
from tensorsight.trace.sample_index import SampleFacts, SampleIndex, SampleKey, indexed

R = TypeVar("R")

DECODED_SAMPLES = 8

_NUMBER = rb"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
# Most lines are these, and the general decoder is slow.
_PLAIN_POINT = re.compile(
    rb'\{"type":"point","step":(\d{1,18}),"time":%s,"loss":%s,"grad_norm":%s' % (_NUMBER, _NUMBER, _NUMBER)
    + rb'(?:,"optimizer":"([\w.]+)","update":(\d{1,18}),"lr":%s)?\}\n' % _NUMBER
)


class LayerTable(NamedTuple):
    """Every model's latest values, as of some step."""

    step: int  # the latest that it has values of
    layers: list[LayerSample]
    sources: dict[int, SampleKey]  # by the model's root

    @property
    def trains(self) -> bool:
        return any(key.is_training for key in self.sources.values())


class History:
    """Reads one rank's log, and with each `refresh` what was written since. For one thread at a time."""

    def __init__(self, log: Path) -> None:
        self.path = log
        self._reset()

    def _reset(self) -> None:
        self.layers: dict[int, Layer] = {}
        self.damaged = 0
        self._points: dict[int, Point] = {}
        self._validation: dict[tuple[int, str, int], Validation] = {}
        self._others: list[Record] = []
        self._spans: dict[SampleKey, tuple[int, int]] = {}  # where a sample's line starts and ends
        self._models: dict[SampleKey, SampleFacts] = {}
        self._offset, self._first_line = 0, b""
        # What only the snapshot has yet.
        self._snapshot: list[bytes] = []
        self._latest_points: list[Record | None] = []
        self._latest_lines: dict[SampleKey, bytes] = {}
        self._index: SampleIndex | None = None
        self._decoded = functools.lru_cache(DECODED_SAMPLES)(decode)

    def refresh(self) -> None:
        # The snapshot comes first: the layers that it mentions are in the log by then.
        snapshot = snapshot_lines(self.path)
        try:
            with open_file(self.path) as file:
                if file.read(len(self._first_line)) != self._first_line or file.seek(0, 2) < self._offset:
                    self._reset()
                for line, end in whole_lines(file, self._offset):
                    self._take(line, end)
                    self._offset, self._index = end, None
        except OSError as error:
            raise TraceError(f"cannot read {self.path}: {error.strerror or error}") from None
        if snapshot and snapshot != self._snapshot:
            self._snapshot, self._index = snapshot, None
            self._latest_lines = {found[0]: line for line in snapshot if (found := indexed(line))}
            points = (line for line in snapshot if line.startswith((b'{"type":"point"', b'{"type":"valid')))
            self._latest_points = list(map(self._decode, points))

    def points(self) -> list[Point]:
        points = self._points | {each.step: each for each in self._latest_points if isinstance(each, Point)}
        return [points[step] for step in sorted(points)]

    def validation(self) -> list[Validation]:
        latest = [each for each in self._latest_points if isinstance(each, Validation)]
        rounds = self._validation | {(each.step, each.name, each.instance): each for each in latest}
        return [rounds[key] for key in sorted(rounds)]

    def curves(self) -> list[LossCurve]:
        """Those that have a loss: of training, and then of validation."""
        curves = curves_of([*self.points(), *self.validation()])
        return [curve for curve in curves if any(point.loss is not None for point in curve.points)]

    def records(self, cls: type[R]) -> list[R]:
        """The records of a type other than layers, points and samples, in the order written."""
        return [record for record in self._others if isinstance(record, cls)]

    @property
    def index(self) -> SampleIndex:
        if self._index is None:
            latest = dict(filter(None, map(indexed, self._latest_lines.values())))
            self._index = SampleIndex(latest | self._models, self.layers)
        return self._index

    def steps(self) -> list[int]:
        """The steps whose table can be asked for, in order."""
        return self.index.steps()

    def samples(self) -> Iterator[Sample]:
        return filter(None, map(self.sample, self.index.keys))

    def table(self, step: int | None = None, *, inference: bool = False) -> LayerTable | None:
        """As of `step`, by default the latest. With `inference`, only of calls without a backward."""
        while sources := self.index.table(step, inference=inference):
            samples = {key: sample for key in set(sources.values()) if (sample := self.sample(key))}
            if samples.keys() != set(sources.values()):  # the damaged ones have now left the index
                continue
            rows = [
                row
                for model, key in sources.items()
                for row in samples[key].layers
                if self.is_in(row.layer, model, key)
            ]
            of_training = [key.step for key in samples if key.is_training]
            return LayerTable(max(of_training or [key.step for key in samples]), rows, sources)
        return None

    def is_in(self, layer: int, model: int, key: SampleKey) -> bool:
        """Whether a layer of that sample belongs to that model."""
        if len(self.index.models[key].present) < 2:
            return True
        return layer in self.layers and root_of(self.layers[layer], self.layers).id == model

    def sample_line(self, key: SampleKey) -> bytes:
        """The undecoded sample; empty if it has gone."""
        if key not in self._spans:
            return self._latest_lines.get(key, b"")
        start, end = self._spans[key]
        try:
            with open_file(self.path) as file:
                file.seek(start)
                return file.read(end - start)
        except OSError:
            return b""

    def sample_size(self, key: SampleKey) -> int:
        start, end = self._spans.get(key, (0, len(self._latest_lines.get(key, b""))))
        return end - start

    def table_size(self) -> int:
        """The bytes that a table is read from, going by the first and the latest."""
        tables = [self.index.table(step) for step in (*self.steps()[:1], None)]
        return max(1, *(sum(map(self.sample_size, set(table.values()))) for table in tables))

    def sample(self, key: SampleKey) -> Sample | None:
        """None if it is damaged, and it then leaves the index."""
        try:
            if isinstance(record := self._decoded(self.sample_line(key)), Sample):
                return record
        except DamagedLineError:
            self.damaged += 1
        for known in (self._spans, self._models, self._latest_lines):
            known.pop(key, None)
        self._index = None
        return None

    def _take(self, line: bytes, end: int) -> None:
        if not self._first_line:
            require_known_version(self.path, line)
            self._first_line = line
        if match := _PLAIN_POINT.fullmatch(line):
            step, time, loss, norm, optimizer, update, lr = match.groups()
            point = (int(step), float(time), float(loss), float(norm))
            self._points[point[0]] = (
                Point(*point, optimizer.decode(), int(update), float(lr)) if optimizer else Point(*point)
            )
            return
        found = indexed(line)
        match record := None if found or line.isspace() else self._decode(line):
            case Sample():
                found = (
                    SampleKey(record.step, not record.inference),
                    SampleFacts(record.models, record.untrained, record.time),
                )
            case Point():
                self._points[record.step] = record
            case Validation():
                self._validation[record.step, record.name, record.instance] = record
            case Layer():
                self.layers[record.id] = record
            case _ if record is not None:
                self._others.append(record)
        if found:
            self._spans[found[0]], self._models[found[0]] = (end - len(line), end), found[1]

    def _decode(self, line: bytes) -> Record | None:
        try:
            return decode(line)
        except DamagedLineError:
            self.damaged += 1
            return None
