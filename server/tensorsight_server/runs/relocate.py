"""Finds recorded lines again: in a run copied from another machine, and in a file edited since."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tensorsight.trace import layout, paths
from tensorsight.trace.fingerprints import fingerprints
from tensorsight.trace.places import Relocated
from tensorsight.trace.records import Location
from tensorsight_server.project import Project
from tensorsight_server.runs.edits import Comparison, find_line, is_same_code
from tensorsight_server.syntax.source import SourceError

Recorded = Callable[[str], Sequence[int] | None]


class _Text(NamedTuple):
    stamp: object
    lines: Sequence[str]
    comparison: Comparison | None
    is_recorded: bool  # whether it is compared with the text that ran


class Relocator:
    """Maps the locations of the run in `run_folder`, which was started in `cwd`, to local files and lines."""

    def __init__(
        self, cwd: str, run_folder: Path, project: Project, recorded: Recorded = lambda file: None
    ) -> None:
        """`recorded` gives a file's fingerprints as the run took them, if it did."""
        traces = run_folder.parent.parent
        self._home = traces.parent if traces.name == layout.FOLDER_NAME else None
        self._cwd, self._project, self._recorded = paths.parts_of(cwd), project, recorded
        self._files: dict[str, Path] = {}
        self._texts: dict[str, _Text] = {}
        self._first_seen: dict[str, Sequence[str]] = {}  # stands in for what the run did not record

    def __call__(self, location: Location) -> Relocated:
        """If the line has changed, or its file is not here, it keeps its recorded number."""
        if found := self.find(location):
            return Relocated(found)
        is_here = self._text(location.file) is not None
        return Relocated(replace(location, file=str(self.file(location.file))), is_here)

    def find(self, location: Location) -> Location | None:
        """With the line's present text. None if the file is not here, or no longer has that line of code."""
        if (text := self._text(location.file)) is None:
            return None
        first = "".join(self._first_seen[location.file][location.line - 1 : location.line])
        comparison = text.comparison if text.is_recorded or is_same_code(first, location.code) else None
        if line := find_line(comparison, text.lines, location.line, location.code):
            code = location.code and text.lines[line - 1].strip()
            return replace(location, file=str(self.file(location.file)), line=line, code=code)
        return None

    def file(self, recorded: str) -> Path:
        if recorded not in self._files:
            candidates = self._candidates(recorded)
            self._files[recorded] = next(
                (path for path in candidates if os.path.isfile(path)), Path(recorded)
            )
        return self._files[recorded]

    def _candidates(self, recorded: str) -> list[Path]:
        parts = paths.parts_of(recorded)
        as_recorded = [Path(recorded)] if paths.is_absolute(recorded) else []
        if installed := paths.installed_as(recorded):
            return [*as_recorded, *(folder.joinpath(*installed) for folder in self._project.search_paths)]
        below_cwd = parts[len(self._cwd) :] if parts[: len(self._cwd)] == self._cwd else None
        below_cwd = below_cwd if as_recorded else parts
        homes = [self._home] if self._home else []
        moved = [home.joinpath(*below_cwd) for home in homes if below_cwd]
        # A copy of a project, traces and all, means its own files even while the original is still there.
        ours = any(root in Path(recorded).parents for root in self._project.roots)
        shortest = 1 if below_cwd else 2  # a bare name from elsewhere would match any `utils.py`
        by_ending = [
            root.joinpath(*parts[start:])
            for start in range(len(parts) - shortest + 1)
            for root in (*homes, *self._project.roots)
        ]
        return [*(as_recorded if ours else []), *moved, *as_recorded, *by_ending]

    def _text(self, file: str) -> _Text | None:
        path = self.file(file)
        stamp, known = self._project.stamp(path), self._texts.get(file)
        if known is None or known.stamp != stamp:
            try:
                lines = self._project.source(path).lines
            except (SourceError, ValueError):
                return None
            first, recorded = self._first_seen.setdefault(file, lines), self._recorded(file)
            comparison = (
                Comparison(recorded or fingerprints(first), lines) if recorded or first != lines else None
            )
            known = self._texts[file] = _Text(stamp, lines, comparison, bool(recorded))
        return known
