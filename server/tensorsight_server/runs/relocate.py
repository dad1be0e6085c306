"""Finds recorded lines again: in a run copied from another machine, and in a file edited since."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tensorsight.trace import layout, paths
from tensorsight.trace.records import Location
from tensorsight_server.project import Project
from tensorsight_server.syntax.source import SourceError


class Relocator:
    """Maps the locations of the run in `run_folder`, which was started in `cwd`, to local files and lines."""

    def __init__(self, cwd: str, run_folder: Path, project: Project) -> None:
        traces = run_folder.parent.parent
        self._home = traces.parent if traces.name == layout.FOLDER_NAME else None
        self._cwd, self._project = paths.parts_of(cwd), project
        self._files: dict[str, Path] = {}
        self._lines: dict[Path, tuple[object, Sequence[str] | None]] = {}

    def __call__(self, location: Location) -> Location:
        """Where the line is now. If its code has gone, the line keeps its recorded number."""
        return self.find(location) or replace(location, file=str(self.file(location.file)))

    def find(self, location: Location) -> Location | None:
        """None if the file is not here, or no longer has that line of code."""
        path = self.file(location.file)
        lines = self._lines_of(path)
        if lines is None:
            return None
        if 0 < location.line <= len(lines) and location.code in ("", lines[location.line - 1].strip()):
            return replace(location, file=str(path))
        numbers = [n for n, text in enumerate(lines, 1) if location.code and text.strip() == location.code]
        if not numbers:
            return None
        return replace(location, file=str(path), line=min(numbers, key=lambda n: abs(n - location.line)))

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

    def _lines_of(self, path: Path) -> Sequence[str] | None:
        stamp = self._project.stamp(path)
        if path not in self._lines or self._lines[path][0] != stamp:
            try:
                self._lines[path] = stamp, self._project.source(path).lines
            except (SourceError, ValueError):
                self._lines[path] = stamp, None
        return self._lines[path][1]
