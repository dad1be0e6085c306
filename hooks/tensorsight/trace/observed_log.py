"""Finds the observed shapes in a log without reading its history, which may be large."""

from __future__ import annotations

import contextlib
from pathlib import Path

from tensorsight.trace.codec import DamagedLineError, decode
from tensorsight.trace.lines import TraceError, open_file, require_known_version, whole_lines
from tensorsight.trace.records import Header, Observed

_WANTED = (b'{"type":"header"', b'{"type":"observed"')


class ObservedLog:
    """Call `refresh` to take in what was written since. A log that cannot be read has none."""

    def __init__(self, log: Path) -> None:
        self.header: Header | None = None
        self.observed: Observed | None = None
        self._log, self._offset = log, 0

    def refresh(self) -> None:
        if self.observed and self.observed.final:
            return
        with contextlib.suppress(OSError, TraceError), open_file(self._log) as file:
            if file.seek(0, 2) < self._offset:
                self._offset = 0
            for line, end in whole_lines(file, self._offset):
                if self._offset == 0:
                    require_known_version(self._log, line)
                self._offset = end
                if line.startswith(_WANTED) and self._take(line):
                    return

    def _take(self, line: bytes) -> bool:
        with contextlib.suppress(DamagedLineError):
            match record := decode(line):
                case Header():
                    self.header = record
                case Observed():
                    self.observed = record
                    return record.final
        return False
