"""Reads whole lines of a file that may still be growing, or that was cut at any byte."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tensorsight.trace import layout
from tensorsight.trace.codec import DamagedLineError, parse
from tensorsight.trace.records import FORMAT_VERSION

MAX_LINE_BYTES = 64 << 20


class TraceError(Exception):
    """A trace cannot be read. The message says why, in words for the user."""


def open_file(path: Path) -> BinaryIO:
    """Open a regular file. A pipe or a device under a trace's name would block its reader for ever."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file")
    return open(path, "rb")


def whole_lines(file: BinaryIO, start: int) -> Iterator[tuple[bytes, int]]:
    """Each finished line from `start`, with the offset after it. A line past the limit comes back empty."""
    file.seek(start)
    offset, too_long = start, False
    while chunk := file.readline(MAX_LINE_BYTES):
        offset += len(chunk)
        if chunk.endswith(b"\n"):
            yield b"" if too_long else chunk, offset
            too_long = False
        elif len(chunk) < MAX_LINE_BYTES:
            return
        else:
            too_long = True


def snapshot_lines(log: Path) -> list[bytes]:
    """Empty if the log has no snapshot that can be read."""
    try:
        with open_file(layout.snapshot_path(log)) as file:
            return [line for line, _ in whole_lines(file, 0)]
    except OSError:
        return []


def require_known_version(path: Path, header_line: bytes) -> None:
    """Checked before the header is decoded, since a newer format may have changed it."""
    try:
        version: Any = parse(header_line).get("version")
    except DamagedLineError:
        return
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TraceError(
            f"{path} has trace format {version}, but this tensorsight reads formats up to "
            f"{FORMAT_VERSION}. Upgrade tensorsight to open it."
        )
