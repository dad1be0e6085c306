"""The two files of one rank, as their writer sees them. Every method may raise OSError."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
from pathlib import Path
from typing import BinaryIO

from tensorsight.trace import layout
from tensorsight.trace.codec import encode
from tensorsight.trace.records import Covers, Header


class RankFiles:
    """An append-only log and its atomically replaced snapshot."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.header = header
        self.path = layout.log_path(folder / "runs" / header.run, header.rank)
        self._folder = folder
        self._log: BinaryIO | None = None
        self._torn = False

    def is_open(self) -> bool:
        """False before `create`, and again once somebody has deleted the log."""
        return self._log is not None and self.path.exists()

    def create(self) -> None:
        """Start a log. One that exists is never touched: a restarted rank goes on in `<run>-2`."""
        self.close()
        first_name = self.header.run
        for attempt in itertools.count(1):
            name = first_name if attempt == 1 else f"{first_name}-{attempt}"
            path = layout.log_path(self._folder / "runs" / name, self.header.rank)
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                self._log = open(path, "xb", buffering=0)  # noqa: SIM115 - open until `close`
                break
        self.path, self.header, self._torn = path, dataclasses.replace(self.header, run=name), False
        self._ignore_in_git()

    def move(self, header: Header) -> None:
        """Delete the files, and their folder if no other rank is in it. `create` begins the new log."""
        had_log, old = self._log is not None, self.path
        self.close()
        self.header, self.path = header, layout.log_path(self._folder / "runs" / header.run, header.rank)
        if had_log:
            with contextlib.suppress(OSError):
                old.unlink()
                layout.snapshot_path(old).unlink()
                old.parent.rmdir()

    def append(self, lines: bytes) -> None:
        assert self._log is not None
        if self._log.tell() == 0:
            lines = encode(self.header) + lines
        elif self._torn:
            lines = b"\n" + lines
        rest, self._torn = memoryview(lines), True
        while rest:
            rest = rest[self._log.write(rest) :]
        self._torn = False

    def replace_snapshot(self, lines: bytes) -> None:
        assert self._log is not None
        snapshot = layout.snapshot_path(self.path)
        draft = snapshot.with_suffix(".draft")
        draft.write_bytes(encode(self.header) + lines + encode(Covers(self._log.tell())))
        # Windows refuses while a reader has the old one open. The next snapshot is never far off.
        with contextlib.suppress(PermissionError):
            os.replace(draft, snapshot)

    def close(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            log.close()

    def _ignore_in_git(self) -> None:
        # TENSORSIGHT_DIR may name a folder that holds other things, which must stay visible to git.
        ours = self._folder if self._folder.name == layout.FOLDER_NAME else self._folder / "runs"
        with contextlib.suppress(OSError), open(ours / ".gitignore", "x") as ignore:
            ignore.write("*\n")
