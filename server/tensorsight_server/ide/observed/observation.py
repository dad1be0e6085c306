"""What a run saw of one file, placed on its present text.

Any edit to code that the run had loaded may change any shape, so it outdates all that the run saw. What a
module was given before the edited code first ran still holds, though, and inference starts again from there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tensorsight.trace.fingerprints import fingerprints
from tensorsight.trace.records import ObservedCall, ObservedFile, ObservedFunction, ObservedVariable
from tensorsight_server.project import Project
from tensorsight_server.runs.edits import Comparison, find_cell
from tensorsight_server.runs.library import RunLibrary
from tensorsight_server.runs.observed import ObservedRun, ObservedRuns
from tensorsight_server.syntax.source import SourceError
from tensorsight_server.syntax.spans import Span


@dataclass(frozen=True, eq=False)
class Sighting:
    span: Span
    variable: ObservedVariable
    shapes: tuple[tuple[int, ...] | None, ...]  # in each of its function's recorded calls
    peers: list["Sighting"] = field(repr=False)  # all of that function's, this one included


@dataclass(frozen=True)
class Observation:
    label: str
    is_current: bool
    sightings: list[Sighting]
    seeds: list[tuple[Path, ObservedCall]]

    def at(self, line: int, column: int) -> Sighting | None:
        found = [sighting for sighting in self.sightings if sighting.span.contains(line, column)]
        return min(found, key=lambda sighting: sighting.span.end_column - sighting.span.column, default=None)


class Observations:
    """For one thread at a time."""

    def __init__(self, library: RunLibrary, project: Project) -> None:
        self._runs, self._project = ObservedRuns(library, project), project
        self._compared: dict[Path, tuple[ObservedFile, object, Comparison | None]] = {}
        self._notebooks: dict[Path, tuple[Path, list[int]]] = {}  # the code when a run was first matched
        self._last: tuple[object, Observation] | None = None

    def observation(self, path: Path) -> Observation | None:
        """From the latest run that saw tensors in this file."""
        for run in self._runs.newest_first():
            files = [file for file in run.observed.files if file.functions and not file.is_cell]
            file = next((file for file in files if run.files[file.file] == path), None)
            if file is None and not (path.suffix == ".ipynb" and run.home in path.parents):
                continue
            key = run, path, [self._project.stamp(each) for each in (path, *run.files.values())]
            if self._last and self._last[0] == key:
                return self._last[1]
            if found := self._of_file(run, file, path) if file else self._of_notebook(run, path):
                self._last = key, found
                return found
        return None

    def _of_file(self, run: ObservedRun, file: ObservedFile, path: Path) -> Observation | None:
        if (comparison := self._compare(file, path)) is None:
            return None
        edited = list(self._edited_functions(run))
        calls = [call for call in run.observed.modules if call.outermost or call.file == file.file]
        seeds = [(run.files[call.file], call) for call in calls if _precedes(call, edited)]
        return Observation(run.label, not edited, list(_sightings(file, comparison.moved)), seeds)

    def _of_notebook(self, run: ObservedRun, path: Path) -> Observation | None:
        """Cells run in any order, so all that counts is that the cells that ran are still there."""
        text = fingerprints(self._project.source(path).lines)
        cells = [(file, find_cell(file.fingerprints, text)) for file in run.observed.files if file.is_cell]
        found = [(file, moved) for file, moved in cells if moved]
        if not found or 2 * len(found) < len(cells):
            return None
        code = [mark for mark in text[: max(max(moved.values()) for _, moved in found)] if mark]
        if path not in self._notebooks or self._notebooks[path][0] != run.folder:
            self._notebooks[path] = run.folder, code
        is_current = len(found) == len(cells) and self._notebooks[path][1] == code
        is_current = is_current and not list(self._edited_functions(run))
        sightings = [sighting for file, moved in found for sighting in _sightings(file, moved)]
        names = {file.file for file, _ in found}
        seeds = [(path, call) for call in run.observed.modules if is_current and call.file in names]
        return Observation(run.label, is_current, sightings, seeds)

    def _edited_functions(self, run: ObservedRun) -> Iterator[ObservedFunction | None]:
        """The function that holds each edit; None for one anywhere else. A file that is not here has none."""
        for file in run.observed.files:
            if not file.is_cell and (comparison := self._compare(file, run.files[file.file])):
                for edit in comparison.edits:
                    holders = (each for each in file.functions if comparison.lies_within(edit, each))
                    yield min(holders, key=lambda function: function.order, default=None)

    def _compare(self, file: ObservedFile, path: Path) -> Comparison | None:
        stamp, known = self._project.stamp(path), self._compared.get(path)
        if known is None or known[0] is not file or known[1] != stamp:
            try:
                comparison = Comparison(file.fingerprints, self._project.source(path).lines)
            except (SourceError, ValueError):
                comparison = None
            known = self._compared[path] = file, stamp, comparison
        return known[2]


def _precedes(call: ObservedCall, edited: list[ObservedFunction | None]) -> bool:
    return all(
        function is not None and function.in_model and (call.outermost or call.order <= function.order)
        for function in edited
    )


def _sightings(file: ObservedFile, moved: dict[int, int]) -> Iterator[Sighting]:
    for function in file.functions:
        peers: list[Sighting] = []
        calls = [call for call in function.calls if len(call) == len(function.variables)]
        for index, variable in enumerate(function.variables):
            is_sound = variable.shapes and all(len(each.low) == len(each.high) for each in variable.shapes)
            if (line := moved.get(variable.line)) and is_sound:
                span = Span(line, variable.column, line, variable.end_column)
                peers.append(Sighting(span, variable, tuple(call[index] for call in calls), peers))
        yield from peers
