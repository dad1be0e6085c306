"""Writes one rank's trace from a background thread.

No method raises, and none waits for the disk longer than FLUSH_SECONDS. When the disk falls behind, samples
and points are dropped and counted, never a finding. When it fails, the cost is one warning.
"""

from __future__ import annotations

import contextlib
import os
import platform
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from tensorsight._version import __version__
from tensorsight.trace import layout, thinning
from tensorsight.trace.codec import encode
from tensorsight.trace.files import RankFiles
from tensorsight.trace.records import (
    FORMAT_VERSION,
    Crash,
    End,
    Finding,
    Header,
    Layer,
    Location,
    NanSource,
    Point,
    Record,
    Sample,
    Validation,
)

FLUSH_SECONDS = 5.0
HEARTBEAT_SECONDS = 1.0
# A sample comes as a step ends, when the loop logs or lists files and wants the interpreter for itself.
LINGER_SECONDS = 0.01
MAX_WAITING_SAMPLES = 16
MAX_WAITING_POINTS = 10_000


def new_header(*, torch: str = "", run: str | None = None, rank: int = 0, world_size: int = 1) -> Header:
    """The header of this process. The ranks of one run pass the same `run`."""
    argv = tuple(map(str, getattr(sys, "argv", ())))
    if argv and argv[0].endswith("ipykernel_launcher.py"):
        argv = (layout.notebook_path() or "notebook.ipynb",)
    return Header(
        version=FORMAT_VERSION,
        run=run or layout.new_run_name(argv[0] if argv else ""),
        started=time.time(),
        rank=rank,
        world_size=world_size,
        argv=argv,
        cwd=os.getcwd(),
        host=platform.node(),
        pid=os.getpid(),
        python=platform.python_version(),
        torch=torch,
        tensorsight=__version__,
    )


class TraceWriter:
    """Queues records for one rank's log, from any thread. In a forked child it does nothing."""

    def __init__(
        self,
        header: Header,
        warn: Callable[[str], None],
        folder: Path | None = None,
        *,
        withdrawn: bool = False,
    ) -> None:
        self._files = RankFiles(folder or layout.trace_folder(), header)
        self.prepare: Callable[[Record], Iterable[Record]] = lambda record: [record]  # a kernel adds cells
        self._warn, self._warned = warn, False
        self._pid, self._closed, self._dropped = os.getpid(), False, 0
        self._records: deque[Record | SimpleQueue[None]] = deque()
        self._moves: deque[tuple[Header, bool]] = deque()
        self._samples: deque[tuple[Sample, bool]] = deque()
        self._points: deque[Point | Validation | tuple[Any, ...]] = deque(maxlen=MAX_WAITING_POINTS)
        # For each, whether the caller waits. A Ctrl-C could leave an Event locked.
        self._calls: SimpleQueue[bool] = SimpleQueue()
        # From here on, the thread's own.
        self._sample_thinner = thinning.Thinner(thinning.SAMPLES, self._encoded)
        self._point_thinner = thinning.Thinner(thinning.POINTS, self._encoded)
        self._essentials: list[bytes] = []  # all but samples and points, to begin a deleted log again
        self._essentials_written, self.is_withdrawn = 0, withdrawn
        self._outcomes = b""
        self._guarded(self._write_out, [])
        self._thread = threading.Thread(target=self._work, name="tensorsight-writer", daemon=True)
        vars(self._thread)["pydev_do_not_trace"] = True  # debugpy lets it go on, so a paused run stays live
        self._guarded(self._thread.start)
        self._closed |= self._thread.ident is None

    @property
    def run_folder(self) -> Path:
        return self._files.path.parent

    @property
    def header(self) -> Header:
        return self._files.header

    def move(self, header: Header, *, withdrawn: bool = False) -> None:
        """Delete the log and begin it again under another header, as a process does that learns its rank.

        A withdrawn log begins only once there is a layer or an outcome to tell of.
        """
        if self._is_active():
            self._moves.append((header, withdrawn))
            self.flush()

    def write(self, record: Record) -> None:
        """Queue a record that is never dropped. A NaN, crash or finding is on disk when this returns."""
        if self._is_active():
            self._records.extend(self.prepare(record))
            if isinstance(record, (NanSource, Crash, Finding)):
                self.flush()

    def sample(self, sample: Sample, *, keep: bool = False) -> None:
        """Make this the latest sample. It also enters the history when one is due, or with `keep`."""
        if not self._is_active():
            return
        if len(self._samples) >= MAX_WAITING_SAMPLES and not keep:
            self._dropped += 1
            return
        self._samples.append((sample, keep))
        self._calls.put(False)

    def point(self, point: Point | Validation | tuple[Any, ...]) -> None:
        """Add to a loss curve. A tuple has the fields of a `Point`, which is cheaper to make in bulk."""
        self._points.append(point)

    def flush(self) -> None:
        if self._is_active():
            done: SimpleQueue[None] = SimpleQueue()
            self._records.append(done)
            self._calls.put(True)
            with contextlib.suppress(Empty):
                done.get(timeout=FLUSH_SECONDS)

    def close(
        self, steps: int, error: str | None = None, message: str = "", location: Location | None = None
    ) -> None:
        if self._is_active():
            self._records.extend(
                self.prepare(End(time.time(), steps, error, self._dropped, message, location))
            )
            self._closed = True
            self._calls.put(True)
            self._thread.join(FLUSH_SECONDS)

    def _is_active(self) -> bool:
        """It does not ask the thread: a Ctrl-C inside `is_alive` marks that as ended."""
        return not self._closed and os.getpid() == self._pid

    def _work(self) -> None:
        closing = False
        while not closing:
            self._wait()
            closing = self._closed
            # Records are taken first, so that the samples queued before them go out with them.
            taken = [self._records.popleft() for _ in range(len(self._records))]
            self._guarded(self._write_out, [item for item in taken if not isinstance(item, SimpleQueue)])
            for item in taken:
                if isinstance(item, SimpleQueue):
                    item.put(None)
        self._guarded(self._files.close)

    def _wait(self) -> None:
        until = time.monotonic() + HEARTBEAT_SECONDS
        with contextlib.suppress(Empty):
            while not self._calls.get(timeout=max(until - time.monotonic(), 0)):
                until = min(until, time.monotonic() + LINGER_SECONDS)

    def _write_out(self, records: list[Record]) -> None:
        while self._moves:
            header, self.is_withdrawn = self._moves.popleft()
            self._files.move(header)
        history = self._take_history()
        for record in records:
            self.is_withdrawn &= not isinstance(record, (Layer, NanSource, Crash))
            line = self._encoded(record)
            self._essentials.append(line)
            if isinstance(record, (NanSource, Crash, Finding, End)):
                self._outcomes += line
            if isinstance(record, (NanSource, Crash, End)):
                history += self._sample_thinner.release() + self._point_thinner.release()
        if not self.is_withdrawn:
            self._store(history)

    def _take_history(self) -> bytes:
        started, lines = self._files.header.started, []
        for queued in [self._points.popleft() for _ in range(len(self._points))]:
            point = Point(*queued) if isinstance(queued, tuple) else queued
            lines.append(self._point_thinner.admit(point, point.time - started))
        for sample, keep in [self._samples.popleft() for _ in range(len(self._samples))]:
            lines.append(self._sample_thinner.admit(sample, sample.time - started, force=keep))
        return b"".join(lines)

    def _store(self, history: bytes) -> None:
        if not self._files.is_open():
            self._files.create()
            self._essentials_written = 0
        pending = self._essentials[self._essentials_written :]
        last = pending.pop() if pending and pending[-1].startswith(b'{"type":"end"') else b""
        self._files.append(b"".join(pending) + history + last)
        self._essentials_written = len(self._essentials)
        self._files.replace_snapshot(
            self._outcomes + self._point_thinner.latest() + self._sample_thinner.latest()
        )

    def _encoded(self, record: Record) -> bytes:
        try:
            return encode(record)
        except Exception as error:  # one bad record must not take the others of its batch along
            self._warn_once(error)
            return b""

    def _guarded(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self._warn_once(error)

    def _warn_once(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            with contextlib.suppress(Exception):
                self._warn(f"cannot write the trace in {self.run_folder}: {error}. Training goes on.")
