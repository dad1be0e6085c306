"""How one rank stands, read from its snapshot and the end of its log.

This costs the same for a run of a minute and a run of a month, so listing runs and finding the guilty one of
many ranks never reads a history. The log alone gives the same answers, more slowly.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

from tensorsight.trace import layout
from tensorsight.trace.codec import DamagedLineError, decode
from tensorsight.trace.lines import TraceError, open_file, require_known_version, whole_lines
from tensorsight.trace.records import Covers, Crash, End, Finding, Header, NanSource, Point, Record

Status = Literal["live", "finished", "died"]
Stamp = tuple[int, int, int]

LAST_POINTS = 500
SILENCE_SECONDS = 15.0  # a live writer replaces its snapshot every second


@dataclass
class Outline:
    """What one rank's log amounts to: its header, its outcomes and how far it got."""

    header: Header | None = None
    nans: dict[int, NanSource] = field(default_factory=dict)  # by their numbers
    crash: Crash | None = None
    findings: list[Finding] = field(default_factory=list)
    end: End | None = None
    point: Point | None = None
    has_layers: bool = False
    modified: float = 0.0
    damaged: int = 0  # lines that were skipped, and that may have been any of the above

    @property
    def nan(self) -> NanSource | None:
        return self.nans[min(self.nans)] if self.nans else None

    @property
    def status(self) -> Status:
        if self.end is not None:
            return "died" if self.end.error else "finished"
        return "live" if time.time() - self.modified < SILENCE_SECONDS else "died"

    @property
    def is_interrupted(self) -> bool:
        return self.end is not None and self.end.error == "KeyboardInterrupt"

    @property
    def steps(self) -> int:
        if self.end is not None:
            return self.end.steps
        return self.point.step + 1 if self.point else 0

    def add(self, record: Record | None) -> None:
        match record:
            case Header():
                self.header = record
            case NanSource():
                self.nans[record.number] = record
            case Crash():
                self.crash = record
            case Finding() if record not in self.findings:
                self.findings.append(record)
            case End():
                self.end = record
            case Point() if self.point is None or record.step >= self.point.step:
                self.point = record


def stamp(log: Path) -> Stamp:
    """Changes whenever the rank has written: the log's size, and the times of the log and the snapshot."""
    size = logged = snapped = 0
    with contextlib.suppress(OSError):
        status = log.stat()
        size, logged = status.st_size, status.st_mtime_ns
        snapped = layout.snapshot_path(log).stat().st_mtime_ns
    return size, logged, snapped


@functools.lru_cache(maxsize=16)
def clock_lead(folder: Path) -> float:
    """How far the clock that dates a folder's files, such as an NFS server's, is ahead of ours."""
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as probe:
        return round(os.fstat(probe.fileno()).st_mtime - time.time())
    return 0


def read_outline(log: Path) -> Outline:
    size, *times = stamp(log)
    outline, covered = Outline(), 0
    with contextlib.suppress(OSError):
        covered = _read_into(outline, layout.snapshot_path(log), 0)
    if covered <= 0 or outline.header is None:
        outline, covered = Outline(), 0
    try:
        _read_into(outline, log, min(covered, size))
    except OSError as error:
        raise TraceError(f"cannot read {log}: {error.strerror or error}") from None
    outline.modified = max(times) / 1e9 - (0 if outline.end else clock_lead(log.parent.parent))
    return outline


def _read_into(outline: Outline, path: Path, start: int) -> int:
    """Returns how much of the log this file covers, if it is a whole and undamaged snapshot."""
    covered = 0
    with open_file(path) as file:
        for line in _wanted_lines(file, start, outline):
            if outline.header is None:
                require_known_version(path, line)
            try:
                record = decode(line)
            except DamagedLineError:
                outline.damaged += not line.isspace()
                continue
            if isinstance(record, Covers):
                covered = record.size
            outline.add(record)
    return 0 if outline.damaged else covered


def _wanted_lines(file: BinaryIO, start: int, outline: Outline) -> Iterator[bytes]:
    """Without the bulk of a log. Of the points only the last ones count, since they may be out of order."""
    points: deque[bytes] = deque(maxlen=LAST_POINTS)
    for line, _ in whole_lines(file, start):
        if line.startswith(b'{"type":"point"'):
            points.append(line)
        elif line.startswith((b'{"type":"sample"', b'{"type":"inference"', b'{"type":"layer"')):
            outline.has_layers = True
        elif not line.startswith((b'{"type":"observed"', b'{"type":"validation"')):
            yield line
    yield from points
