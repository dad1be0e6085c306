"""What the editor is told. Lines count from 1, and columns count code points from 0."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensorsight_server.syntax.spans import FileSpan, Span

Severity = Literal["error", "warning", "hint"]


@dataclass(frozen=True)
class Description:
    """A hover before it is set in Markdown. In `lines`, only `quoted` parts are code."""

    span: Span
    code: list[str]
    lines: list[str]


@dataclass(frozen=True)
class Hover:
    span: Span
    markdown: str


@dataclass(frozen=True)
class Hint:
    line: int
    column: int
    text: str


@dataclass(frozen=True)
class Note:
    location: FileSpan
    text: str
    is_call: bool = False  # one of those that lead to the diagnostic


@dataclass(frozen=True)
class Edit:
    location: FileSpan
    text: str

    @staticmethod
    def insertion(path: Path, line: int, column: int, text: str) -> "Edit":
        return Edit(FileSpan(path, Span(line, column, line, column)), text)


@dataclass(frozen=True)
class Action:
    title: str
    edits: tuple[Edit, ...]


@dataclass(frozen=True)
class Diagnostic:
    code: str
    severity: Severity
    message: str
    location: FileSpan
    notes: tuple[Note, ...] = ()
    fixes: tuple[Action, ...] = ()
    cause: FileSpan | None = None  # where it fails, if that is in another file
