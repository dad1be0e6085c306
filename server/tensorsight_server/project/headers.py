"""Reads the headers of data files: the first line of a table, and the shape and dtype of a saved array."""

import ast
import csv
import zipfile
import zlib
from pathlib import Path
from typing import IO, NamedTuple

MAX_HEADER_SIZE = 65_536  # bytes
_MAX_ARRAY_HEADER_SIZE = 4_096
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: str | None  # None unless it is a plain number


def first_fields(path: Path, separator: str | None) -> list[str] | None:
    """The first line, split at the separator or at blanks. None if it is missing, too long or no text."""
    try:
        with path.open("rb") as file:
            data = file.readline(MAX_HEADER_SIZE)
        line = data.decode("utf-8-sig").rstrip("\r\n")
        if not data.endswith(b"\n") or not line.strip() or not line.replace("\t", " ").isprintable():
            return None
        return next(csv.reader([line], delimiter=separator, strict=True)) if separator else line.split()
    except (OSError, ValueError, TypeError, csv.Error):
        return None


def array_header(path: Path, member: str | None = None) -> ArrayHeader | None:
    """Of a `.npy` file, or of one array in a `.npz` file. None if there is no such thing."""
    try:
        if member is None:
            with path.open("rb") as file:
                return _read_array_header(file)
        with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as packed:
            return _read_array_header(packed)
    except (
        OSError, ValueError, TypeError, LookupError, SyntaxError, RuntimeError, MemoryError, EOFError,
        zipfile.BadZipFile, zlib.error,
    ):  # fmt: skip
        return None


def _read_array_header(file: IO[bytes]) -> ArrayHeader | None:
    start = file.read(8)
    size = int.from_bytes(file.read(2 if start[6] == 1 else 4), "little")
    if not start.startswith(b"\x93NUMPY") or size > _MAX_ARRAY_HEADER_SIZE:
        return None
    fields = ast.literal_eval(file.read(size).decode("latin-1"))
    shape, code = tuple(fields["shape"]), fields["descr"]
    if not isinstance(code, str) or not all(type(length) is int and length >= 0 for length in shape):
        return None
    kind = _KINDS.get(code[1])
    return ArrayHeader(shape, "bool" if code == "|b1" else kind and f"{kind}{int(code[2:]) * 8}")
