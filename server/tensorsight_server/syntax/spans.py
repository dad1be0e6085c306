"""Positions in source text.

Lines count from 1. Columns count code points from 0, and an end is exclusive.
"""

from pathlib import Path
from typing import NamedTuple


class Span(NamedTuple):
    line: int
    column: int
    end_line: int
    end_column: int

    def contains(self, line: int, column: int) -> bool:
        return (self.line, self.column) <= (line, column) < (self.end_line, self.end_column)


class FileSpan(NamedTuple):
    path: Path
    span: Span
