"""A file's text, split into lines as Python and editors split it.

`ast` counts columns in UTF-8 bytes; `Source.span` is the one place that turns them into code points.
"""

import ast
import re
import tokenize
from pathlib import Path

from tensorsight_server.syntax.spans import Span

MAX_SOURCE_SIZE = 4_000_000  # characters

_LINE_BREAK = re.compile(r"\r\n|\r|\n")  # str.splitlines also splits at form feeds

Positioned = ast.expr | ast.stmt | ast.arg | ast.keyword


class SourceError(Exception):
    """A file cannot be analysed. The message names the cause and is fit to show."""


class Source:
    __slots__ = ("_is_ascii", "lines", "path", "text")

    def __init__(self, path: Path, text: str) -> None:
        if len(text) > MAX_SOURCE_SIZE:
            raise SourceError(_too_large(path))
        self.path = path
        self.text = text.removeprefix("\ufeff")
        self.lines = split_lines(self.text)
        self._is_ascii = self.text.isascii()

    def span(self, node: Positioned) -> Span:
        line, column = node.lineno, node.col_offset
        end_line, end_column = node.end_lineno or line, node.end_col_offset or 0
        if self._is_ascii:
            return Span(line, column, end_line, end_column)
        return Span(line, self._code_points(line, column), end_line, self._code_points(end_line, end_column))

    def excerpt(self, span: Span) -> str:
        """The text of a span, on one line."""
        lines = self.lines[span.line - 1 : span.end_line]
        if not lines:
            return ""
        lines[-1] = lines[-1][: span.end_column]
        lines[0] = lines[0][span.column :]
        return " ".join(line.strip() for line in lines)

    def _code_points(self, line: int, offset: int) -> int:
        text = self.lines[line - 1] if line <= len(self.lines) else ""
        if text.isascii():
            return offset
        return len(text.encode("utf-8", "replace")[:offset].decode("utf-8", "ignore"))


def split_lines(text: str) -> list[str]:
    return _LINE_BREAK.split(text) if "\r" in text else text.split("\n")


def read_source(path: Path) -> Source:
    """Read a file, honouring its BOM or coding line. Undecodable bytes cost only themselves."""
    try:
        if path.exists() and not path.is_file():  # reading a pipe would block for ever
            raise SourceError(f"cannot read {path}: it is not a regular file")
        if path.stat().st_size > 4 * MAX_SOURCE_SIZE:
            raise SourceError(_too_large(path))
        data = path.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from error
    try:
        encoding, _ = tokenize.detect_encoding(iter(data[:4096].splitlines(keepends=True)).__next__)
        text = data.decode(encoding, "replace")
    except (SyntaxError, LookupError, UnicodeError):
        text = data.decode("utf-8", "replace")
    return Source(path, text)


def _too_large(path: Path) -> str:
    return f"{path.name} is too large to analyse: the limit is {MAX_SOURCE_SIZE:,} characters"
