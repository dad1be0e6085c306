"""The layers, loss curve and samples of one rank, read incrementally.

Samples are nearly all of a log, so they are only indexed, and decoded when somebody asks for one.
"""

from __future__ import annotations

import bisect
import contextlib
import re
from pathlib import Path
from typing import TypeVar

from tensorsight.trace.codec import DamagedLineError, decode
from tensorsight.trace.lines import TraceError, open_file, require_known_version, snapshot_lines, whole_lines
from tensorsight.trace.records import Layer, Point, Record, Sample, Validation

R = TypeVar("R")

_SAMPLE_START = re.compile(rb'\{"type":"sample","step":(\d{1,18}),')
_NUMBER = rb"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
# Most lines are these, and the general decoder is slow.
_PLAIN_POINT = re.compile(
    rb'\{"type":"point","step":(\d{1,18}),"time":%s,"loss":%s,"grad_norm":%s\}\n'
    % (_NUMBER, _NUMBER, _NUMBER)
)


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
        self._spans: dict[int, tuple[int, int]] = {}  # a sample's step, and where its line starts and ends
        self._offset, self._first_line = 0, b""
        self._latest_point: Point | None = None
        self._latest_step, self._latest_line = -1, b""
        self._decoded: tuple[bytes, Sample] | None = None

    def refresh(self) -> None:
        # The snapshot comes first: the layers that it mentions are in the log by then.
        snapshot = snapshot_lines(self.path)
        try:
            with open_file(self.path) as file:
                if file.read(len(self._first_line)) != self._first_line or file.seek(0, 2) < self._offset:
                    self._reset()
                for line, end in whole_lines(file, self._offset):
                    self._take(line, end)
                    self._offset = end
        except OSError as error:
            raise TraceError(f"cannot read {self.path}: {error.strerror or error}") from None
        for line in snapshot:
            if match := _SAMPLE_START.match(line):
                self._latest_step, self._latest_line = int(match[1]), line
            elif line.startswith(b'{"type":"point"'):
                with contextlib.suppress(DamagedLineError):
                    record = decode(line)
                    self._latest_point = record if isinstance(record, Point) else None

    def points(self) -> list[Point]:
        latest = {self._latest_point.step: self._latest_point} if self._latest_point else {}
        points = self._points | latest
        return [points[step] for step in sorted(points)]

    def validation(self) -> list[Validation]:
        return [self._validation[key] for key in sorted(self._validation)]

    def records(self, cls: type[R]) -> list[R]:
        """The records of a type other than layers, points and samples, in the order written."""
        return [record for record in self._others if isinstance(record, cls)]

    def steps(self) -> list[int]:
        """The steps that have a sample, in order."""
        latest = {self._latest_step} if self._latest_line else set()
        return sorted(self._spans.keys() | latest)

    def sample(self, step: int | None = None) -> Sample | None:
        """The last readable sample at or before `step`; without a step, the latest."""
        steps = self.steps()
        for candidate in reversed(steps if step is None else steps[: bisect.bisect_right(steps, step)]):
            if sample := self.sample_at(candidate):
                return sample
        return None

    def sample_at(self, step: int) -> Sample | None:
        line = self.sample_line(step)
        if self._decoded is None or self._decoded[0] != line:
            record = self._decode(line)
            if not isinstance(record, Sample):
                self._spans.pop(step, None)
                return None
            self._decoded = line, record
        return self._decoded[1]

    def sample_line(self, step: int) -> bytes:
        """The undecoded sample of a step; empty if it has gone."""
        if step not in self._spans:
            return self._latest_line if step == self._latest_step else b""
        start, end = self._spans[step]
        try:
            with open_file(self.path) as file:
                file.seek(start)
                return file.read(end - start)
        except OSError:
            return b""

    def sample_size(self, step: int) -> int:
        start, end = self._spans.get(step, (0, len(self._latest_line)))
        return end - start

    def _take(self, line: bytes, end: int) -> None:
        if not self._first_line:
            require_known_version(self.path, line)
            self._first_line = line
        if (match := _SAMPLE_START.match(line)) and line.endswith((b"}\n", b"}\r\n")):
            self._spans[int(match[1])] = end - len(line), end
            return
        if match := _PLAIN_POINT.fullmatch(line):
            step = int(match[1])
            self._points[step] = Point(step, float(match[2]), float(match[3]), float(match[4]))
            return
        match record := None if line.isspace() else self._decode(line):
            case Sample():
                self._spans[record.step] = end - len(line), end
            case Point():
                self._points[record.step] = record
            case Validation():
                self._validation[record.step, record.name, record.instance] = record
            case Layer():
                self.layers[record.id] = record
            case _ if record is not None:
                self._others.append(record)

    def _decode(self, line: bytes) -> Record | None:
        try:
            return decode(line)
        except DamagedLineError:
            self.damaged += 1
            return None
