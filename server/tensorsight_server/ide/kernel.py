"""Static shapes for a running kernel. `cell_shapes` is all of the server that the hooks call."""

import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tensorsight_server.ide.common.notebook import Notebook
from tensorsight_server.ide.common.records import Diagnostic
from tensorsight_server.ide.common.settings import SettingsError, settings_for
from tensorsight_server.ide.hovers.listing import aligned, shapes_by_line
from tensorsight_server.ide.hovers.shapes import Shapes
from tensorsight_server.ide.hovers.tensor_facts import line_in
from tensorsight_server.ide.observed.seeds import value_of
from tensorsight_server.ide.problems.diagnostics import diagnostics
from tensorsight_server.ide.workspace import Workspace
from tensorsight_server.interp import LiveModule, Seeds, analyze
from tensorsight_server.syntax.source import SourceError, split_lines
from tensorsight_server.syntax.spans import FileSpan
from tensorsight_server.values import Tensor, Value

Piece = tuple[str, int, str]  # a cell's label, the line there where this source starts, and the source


class CellProblem(NamedTuple):
    line: int  # within the piece, from 1
    severity: str
    words: list[str]


@dataclass(frozen=True)
class CellShapes:
    rows: list[tuple[str, str]] = field(default_factory=list)  # each line, and the comment that goes after it
    problems: list[CellProblem] = field(default_factory=list)
    hover: list[str] = field(default_factory=list)
    exhausted: bool = False
    refusal: str = ""  # why nothing was analysed


def cell_shapes(
    pieces: Sequence[Piece],
    shown: int,
    *,
    variables: dict[str, Any] | None = None,
    cursor: tuple[int, int] | None = None,
) -> CellShapes:
    """Analyses the pieces as one program, and tells of the one at index `shown`.

    With a `cursor`, a line and a column in that piece, it gives only the hover there, which takes the latest
    run into account. Otherwise the program starts from `variables`: JSON as in jupyter/seeding.py, which is
    bound before the piece that precedes the one shown.
    """
    program, limit = _Program(pieces, shown), sys.getrecursionlimit()
    try:
        return program.hover(*cursor) if cursor else program.listing(variables or {})
    except (SourceError, SettingsError) as error:
        return CellShapes(refusal=str(error))
    finally:
        sys.setrecursionlimit(limit)  # analysing raises it, and this process is the user's


class _Program:
    def __init__(self, pieces: Sequence[Piece], shown: int) -> None:
        self._pieces, self._shown = pieces, shown
        self._notebook = Notebook([source for _, _, source in pieces])
        self._lines = self._notebook.lines_of(shown)
        self._path = Path.cwd() / "kernel.ipynb"
        self._workspace = _workspace(Path.cwd(), tuple(map(str, sys.path)))
        self._workspace.set_text(self._path, self._notebook.text)

    def hover(self, line: int, column: int) -> CellShapes:
        line = self._notebook.to_line(self._shown, line)
        shapes = self._workspace.shapes(self._path, focus=line)
        found = shapes.describe(line, column, lambda at: self._where(at) or "an earlier cell")
        return CellShapes(hover=[*found.code, *found.lines] if found else [])

    def listing(self, variables: dict[str, Any]) -> CellShapes:
        project, objects = self._workspace.project, dict[int, Value]()
        values = {name: _value(data, objects) for name, data in variables.items()}
        seeds = Seeds(variables=values, line=self._notebook.lines_of(max(self._shown - 1, 0)).start)
        analysis = analyze(project, self._path, seeds=seeds)
        shapes = shapes_by_line(Shapes(analysis, None))
        code = split_lines(self._pieces[self._shown][2].rstrip())
        settings = settings_for(self._path)
        found = [] if settings.excludes(self._path) else diagnostics(project, analysis, settings)
        problems = list(filter(None, map(self._problem, found)))
        for problem in problems:
            if problem.severity == "error":  # inference goes on with a made-up result, but the code would not
                shapes.pop(self._lines[problem.line - 1], None)
        rows = aligned(code, [shapes.get(line, "") for line in self._lines[: len(code)]])
        return CellShapes(rows, problems, exhausted=analysis.exhausted)

    def _problem(self, diagnostic: Diagnostic) -> CellProblem | None:
        """A failure in an earlier cell's function is shown on the call in this cell that leads there."""
        location = diagnostic.location
        notes = [(note.location, note.text) for note in diagnostic.notes if not note.is_call]
        if not self._is_shown(location):
            calls = (note.location for note in diagnostic.notes if note.is_call)
            if (call := next(filter(self._is_shown, calls), None)) is None:
                return None
            code = self._workspace.project.source(self._path).excerpt(location.span)
            notes.insert(0, (location, f"it arises in `{code}`"))
            location = call
        words = f"{diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}".split("\n")
        words += [f"  {where}: {text}" for at, text in notes if (where := self._where(at))]
        return CellProblem(location.span.line - self._lines.start + 1, diagnostic.severity, words)

    def _is_shown(self, location: FileSpan) -> bool:
        return location.path == self._path and location.span.line in self._lines

    def _where(self, location: FileSpan) -> str:
        """Inference counts lines through all cells, and a reader within each. Empty for a made-up line."""
        if location.path != self._path:
            return line_in(self._path, location)
        index, within = self._notebook.to_cell(location.span.line)
        label, first, _ = self._pieces[index]
        name = f"line {first + within - 1}"
        return name if index == self._shown else f"{name} of {label}" if label else ""


@functools.lru_cache(maxsize=1)
def _workspace(folder: Path, search_paths: tuple[str, ...]) -> Workspace:
    """Kept, so that the libraries that a notebook imports are parsed once."""
    workspace = Workspace([folder])
    workspace.project.search_paths = [Path(entry).absolute() for entry in search_paths]
    return workspace


def _value(data: Any, objects: dict[int, Value]) -> Value:
    """An object that occurs twice, such as a tied layer, stays one object."""
    if not isinstance(data, dict) or "class" not in data:
        return value_of(data)
    if id(data) not in objects:
        fields, children, tensors = (
            {name: _value(item, objects) for name, item in data[key].items()}
            for key in ("fields", "children", "tensors")
        )
        for name in data["parameters"]:
            if isinstance(tensor := tensors[name], Tensor):
                tensors[name] = replace(tensor, kind="parameter")
        layers = {name: _layer(child) for name, child in children.items()}
        objects[id(data)] = LiveModule(data["class"], fields, layers, tensors)
    return objects[id(data)]


def _layer(child: Value) -> LiveModule:
    return child if isinstance(child, LiveModule) else LiveModule("__main__.<unknown layer>", {}, {}, {})
