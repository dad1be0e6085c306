"""Finds the lines that a run recorded in the files and open notebooks as they are now."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorsight.trace import records
from tensorsight.trace.fingerprints import fingerprints
from tensorsight_server.project import Project
from tensorsight_server.runs.edits import Comparison, find_line, is_same_code
from tensorsight_server.runs.library import OpenRun
from tensorsight_server.syntax.source import SourceError, split_lines
from tensorsight_server.syntax.spans import FileSpan, Span

# An open notebook's cell, by its id: the notebook's path, and the lines of its text that the cell takes.
CellLines = Mapping[str, tuple[Path, range]]


class Locator:
    """Good for one moment: it does not look at a file twice."""

    def __init__(self, opened: OpenRun, project: Project, open_cells: CellLines) -> None:
        self._opened, self._project, self._open_cells = opened, project, open_cells
        self._cells = {cell.file: cell for cell in opened.run.history().records(records.Cell)}
        self._texts: dict[Path, Sequence[str]] = {}

    def locate(self, recorded: records.Location | None) -> FileSpan | None:
        """The whole line; None if it has been edited away."""
        if recorded is None:
            return None
        if cell := self._cells.get(recorded.file):
            return self._in_cell(cell, recorded)
        now = self._opened.relocator.find(recorded)
        return self._whole_line(Path(now.file), now.line) if now else None

    def _in_cell(self, cell: records.Cell, recorded: records.Location) -> FileSpan | None:
        if (found := self._open_cells.get(cell.cell_id or "") or self._with_same_code(cell)) is None:
            return None
        path, lines = found
        texts, source = self._lines(path)[lines.start - 1 : lines.stop - 1], split_lines(cell.source)
        line = recorded.line + cell.offset
        is_recorded = is_same_code("".join(source[line - 1 : line]), recorded.code)
        comparison = Comparison(fingerprints(source), texts) if is_recorded else None
        now = find_line(comparison, texts, line, recorded.code)
        return self._whole_line(path, lines.start - 1 + now) if now else None

    def _with_same_code(self, cell: records.Cell) -> tuple[Path, range] | None:
        """A kernel does not know the ids of the cells that ran before tensorsight was loaded."""
        code = _code(split_lines(cell.source))
        same = [
            (path, lines)
            for path, lines in set(self._open_cells.values())
            if _code(self._lines(path)[lines.start - 1 : lines.stop - 1]) == code
        ]
        return same[0] if len(same) == 1 else None

    def _whole_line(self, path: Path, line: int) -> FileSpan:
        code = "".join(self._lines(path)[line - 1 : line])
        return FileSpan(path, Span(line, len(code) - len(code.lstrip()), line, len(code.rstrip())))

    def _lines(self, path: Path) -> Sequence[str]:
        if path not in self._texts:
            try:
                self._texts[path] = self._project.source(path).lines
            except SourceError:
                self._texts[path] = []
        return self._texts[path]


def _code(lines: Sequence[str]) -> list[int]:
    return list(
        filter(None, fingerprints(line for line in lines if not line.lstrip().startswith(("%", "!"))))
    )
