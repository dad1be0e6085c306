"""The client's open documents, and the one place where its positions and URIs meet our lines and paths.

pygls keeps copies too, but it splits lines at form feeds, which corrupts them on an incremental edit.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from lsprotocol import types
from pygls.uris import from_fs_path, to_fs_path

from tensorsight_server.ide.common.notebook import Notebook, unwrapped
from tensorsight_server.ide.observed.locator import CellLines
from tensorsight_server.syntax.source import SourceError, read_source, split_lines
from tensorsight_server.syntax.spans import FileSpan, Span

_UNIT_BYTES = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Columns:
    """Converts between code points and the units that the client counts in."""

    def __init__(self, encoding: str) -> None:
        self._codec, self._width = _UNIT_BYTES[encoding]

    def to_client(self, line: str, column: int) -> int:
        return len(line[:column].encode(self._codec, "replace")) // self._width

    def from_client(self, line: str, units: int) -> int:
        return len(line.encode(self._codec, "replace")[: units * self._width].decode(self._codec, "ignore"))


@dataclass(frozen=True)
class Text:
    """A file's or a cell's text at one version."""

    uri: str
    version: int | None
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    def line(self, index: int) -> str:
        return self.lines[index] if 0 <= index < len(self.lines) else ""

    def changed(
        self, version: int, changes: Iterable[types.TextDocumentContentChangeEvent], columns: Columns
    ) -> "Text":
        current = Text(self.uri, version, self.text)
        for change in changes:
            text = change.text
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = (current._offset(at, columns) for at in (change.range.start, change.range.end))
                whole = "\n".join(current.lines)
                text = whole[:start] + text + whole[end:]
            current = Text(self.uri, version, text)
        return current

    def _offset(self, position: types.Position, columns: Columns) -> int:
        before = sum(len(line) + 1 for line in self.lines[: position.line])
        return before + columns.from_client(self.line(position.line), position.character)


class Document:
    """A file, or all the cells of a notebook. It never changes: an edit makes a new one."""

    def __init__(
        self, path: Path, parts: Sequence[Text], columns: Columns, *, is_notebook: bool = False
    ) -> None:
        self.path, self.parts, self._columns = path, parts, columns
        is_joined = path.suffix == ".ipynb" and not is_notebook
        self._shown = [replace(parts[0], text=unwrapped(parts[0].text))] if is_joined else parts
        self.notebook = Notebook([part.text for part in parts]) if is_notebook else None
        self.text = self.notebook.text if self.notebook else self._shown[0].text

    def lines_of(self, uri: str) -> range:
        index = self._index(uri)
        return self.notebook.lines_of(index) if self.notebook else range(1, len(self._shown[0].lines) + 1)

    def from_client(self, uri: str, position: types.Position) -> tuple[int, int]:
        text = self._shown[self._index(uri)].line(position.line)
        column = self._columns.from_client(text, position.character)
        return self.lines_of(uri).start + position.line, max(column - _mark_width(text), 0)

    def position(self, line: int, column: int) -> types.Position:
        index, line = self._locate(line)
        text = self._shown[index].line(line - 1)
        return types.Position(max(line - 1, 0), self._columns.to_client(text, column + _mark_width(text)))

    def location(self, span: Span) -> types.Location:
        start, end = self.position(span.line, span.column), self.position(span.end_line, span.end_column)
        return types.Location(self.parts[self._locate(span.line)[0]].uri, types.Range(start, max(start, end)))

    def _locate(self, line: int) -> tuple[int, int]:
        return self.notebook.to_cell(line) if self.notebook else (0, line)

    def _index(self, uri: str) -> int:
        return [unquote(part.uri) for part in self.parts].index(unquote(uri))


def _mark_width(line: str) -> int:
    """A byte order mark takes a column in a client that sends it, and none in an analysis."""
    return int(line.startswith("\ufeff"))


class Documents:
    def __init__(self, columns: Columns, home: Path) -> None:
        """A document that is no file, such as an untitled one, counts as lying in `home`."""
        self.columns, self._home = columns, home
        self._documents: dict[Path, Document] = {}
        self._cell_ids: dict[str, str] = {}

    def __iter__(self) -> Iterator[Document]:
        return iter(list(self._documents.values()))

    def path_of(self, uri: str) -> Path:
        if uri.startswith("file:") and (path := to_fs_path(uri)):
            return Path(os.path.normpath(path))
        return self._home / f"unsaved-{hashlib.sha256(unquote(uri).encode()).hexdigest()[:12]}.py"

    def get(self, path: Path) -> Document | None:
        return self._documents.get(path)

    def holding(self, uri: str) -> Document | None:
        """The open file or notebook that has a text with this URI."""
        wanted = unquote(uri)
        documents = self._documents.values()
        return next((each for each in documents if any(unquote(p.uri) == wanted for p in each.parts)), None)

    def put(self, uri: str, parts: Sequence[Text], *, is_notebook: bool = False) -> Document:
        document = Document(self.path_of(uri), parts, self.columns, is_notebook=is_notebook)
        self._documents[document.path] = document
        return document

    def remove(self, uri: str) -> Document | None:
        return self._documents.pop(self.path_of(uri), None)

    def name_cells(self, cells: Iterable[types.NotebookCell]) -> None:
        """A kernel knows a cell by its nbformat id, or under VS Code by its URI."""
        for cell in cells:
            if isinstance(cell.metadata, dict) and isinstance(name := cell.metadata.get("id"), str):
                self._cell_ids[cell.document] = name

    def cell_lines(self) -> CellLines:
        return {
            name: (document.path, document.notebook.lines_of(index))
            for document in self._documents.values()
            if document.notebook
            for index, part in enumerate(document.parts)
            for name in (part.uri, unquote(part.uri), self._cell_ids.get(part.uri, part.uri))
        }

    def location(self, location: FileSpan) -> types.Location:
        return (self.get(location.path) or self.on_disk(location.path)).location(location.span)

    def on_disk(self, path: Path) -> Document:
        try:
            text = read_source(path).text
        except SourceError:
            text = ""
        return Document(path, [Text(from_fs_path(str(path)) or "", None, text)], self.columns)
