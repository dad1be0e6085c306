"""Finds the observed shapes in a log without reading its history, which may be large."""

from __future__ import annotations

import contextlib
from pathlib import Path

from tensorsight.trace.codec import DamagedLineError, decode
from tensorsight.trace.lines import TraceError, open_file, require_known_version, whole_lines
from tensorsight.trace.records import Header, Observed

_WANTED = (b'{"type":"header"', b'{"type":"observed"')


class ObservedLog:
    """The header and the observed shapes of one log, as of the last `refresh`; None if it cannot be read."""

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
                with contextlib.suppress(DamagedLineError):
                    record = decode(line) if line.startswith(_WANTED) else None
                    if isinstance(record, Header):
                        self.header = record
                    elif isinstance(record, Observed):
                        self.observed = record
                        if record.final:
                            return
