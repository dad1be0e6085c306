"""A user's files and runs, and the answers about them. The editor, the commands and the kernel all ask here.

A hover takes in the calls of open files only. `refine` analyses the closed scripts that call a file, which
can take seconds, and later answers use that for as long as it is current.

Texts may be set from any thread. Analyses are asked for from one thread at a time.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tensorsight.trace.layout import FOLDER_NAME
from tensorsight_server.ide.callers import CallerIndex
from tensorsight_server.ide.common import markdown
from tensorsight_server.ide.common.environment import search_paths
from tensorsight_server.ide.common.records import Description, Diagnostic, Hint, Hover
from tensorsight_server.ide.common.settings import settings_for
from tensorsight_server.ide.hovers import hints
from tensorsight_server.ide.hovers.shapes import Shapes
from tensorsight_server.ide.observed.observation import Observations
from tensorsight_server.ide.observed.seeds import seeds_of
from tensorsight_server.ide.problems import diagnostics
from tensorsight_server.interp import Analysis, analyze
from tensorsight_server.project import Project
from tensorsight_server.project.walk import walk
from tensorsight_server.runs.library import RunLibrary

MAX_CACHED_STEPS = 20_000  # of the analyses kept beside the latest; a step leaves about 1 KB behind
MAX_REFINED_STEPS = 100_000  # the same, of those with closed callers
MAX_REPEATED_STEPS = 5_000
MAX_SURVEY_SECONDS = 60

IsCancelled = Callable[[], bool]


def _never() -> bool:
    return False


@dataclass
class _Cached:
    shapes: Shapes
    inputs: object  # the callers and the seeds
    is_whole: bool

    def serves(self, inputs: object, focus: int | None) -> bool:
        covers = self.is_whole or (focus is not None and self.shapes.analysis.covers(focus))
        return covers and self.inputs == inputs


class _Checked(NamedTuple):
    """Without its analysis, which would keep every file that it read in memory."""

    found: list[Diagnostic]
    inputs: object  # the callers and the settings
    stamps: dict[Path, object]


class Workspace:
    """Answers questions about a project's files, and caches the analyses behind them.

    Answers raise SourceError for a file that cannot be analysed, and Cancelled when told to stop.
    """

    def __init__(self, roots: Iterable[Path], python: str | None = None) -> None:
        self.project = Project()
        self.runs = RunLibrary(self.project)
        self.revision = 0  # grows with every change to what an analysis may read
        self._callers = CallerIndex(self.project)
        self._observations = Observations(self.runs, self.project)
        self._open: dict[Path, None] = {}  # replaced, never changed: another thread may be reading it
        self._cache: dict[Path, _Cached] = {}
        self._refined: dict[Path, _Cached] = {}
        self._checks: dict[Path, _Checked] = {}
        self.configure(roots, python)

    def configure(self, roots: Iterable[Path], python: str | None) -> None:
        self.project.roots = list(roots)
        self.project.search_paths = search_paths(python, self.project.roots)
        self._cache, self._refined, self._checks = {}, {}, {}
        self.revision += 1

    def set_text(self, path: Path, text: str) -> None:
        self.project.set_text(path, text)
        if path not in self._open:
            self.runs.look_in([path.parent])
        self._open = self._open | {path: None}
        self.revision += 1

    def close(self, path: Path) -> None:
        self.project.drop_text(path)
        self._open = {file: None for file in self._open if file != path}
        self._cache.pop(path, None)
        self._refined.pop(path, None)
        self._checks.pop(path, None)
        self.revision += 1

    def survey(self, seconds: float = MAX_SURVEY_SECONDS) -> Iterator[bool]:
        """Look for scripts and runs. Yields after each file and folder whether it may change an answer."""
        deadline = time.monotonic() + seconds
        for root in list(self.project.roots):
            for folder, names in walk(root):
                if FOLDER_NAME in names:
                    self.runs.look_in([folder])
                in_package = "__init__.py" in names
                for name in names:
                    if name.endswith(".py"):
                        yield self._callers.index(folder / name, in_package=in_package)
                yield False
                if time.monotonic() > deadline:
                    return

    def describe(
        self, path: Path, line: int, column: int, cancelled: IsCancelled = _never
    ) -> Description | None:
        return self.shapes(path, cancelled, focus=line).describe(line, column)

    def hover(self, path: Path, line: int, column: int, cancelled: IsCancelled = _never) -> Hover | None:
        description = self.describe(path, line, column, cancelled)
        return markdown.hover(description) if description else None

    def hints(self, path: Path, lines: range | None = None, cancelled: IsCancelled = _never) -> list[Hint]:
        return hints.hints(self.shapes(path, cancelled), lines)

    def diagnostics(
        self, path: Path, cancelled: IsCancelled = _never, *, only_open: bool = False
    ) -> list[Diagnostic]:
        """They have a short analysis of their own, which owes nothing to any run.

        With `only_open`, closed callers count only if their analysis is at hand.
        """
        revision, settings = self.revision, settings_for(path)
        if settings.excludes(path):
            return []
        callers, checked = self._callers.callers(path, self._open), self._checks.get(path)
        if checked and checked.inputs == (callers, settings) and self._is_current(checked.stamps):
            return checked.found
        callers = self._opened(callers) if only_open else callers
        analysis = analyze(self.project, path, callers, cancelled=cancelled, only_reports=True)
        found = diagnostics.diagnostics(self.project, analysis, settings)
        if revision == self.revision and path in self._open:
            self._checks[path] = _Checked(found, (callers, settings), analysis.stamps)
        return found

    def analysis(self, path: Path, cancelled: IsCancelled = _never, focus: int | None = None) -> Analysis:
        return self.shapes(path, cancelled, focus).analysis

    def shapes(self, path: Path, cancelled: IsCancelled = _never, focus: int | None = None) -> Shapes:
        """With `focus`, they are good for that line and may leave out the rest."""
        callers = self._callers.callers(path, self._open)
        opened = self._opened(callers)
        found = self._kept(self._refined, path, callers, None) or self._kept(self._cache, path, opened, focus)
        if found:
            return found
        last = self._cache[path].shapes.analysis if path in self._cache else None
        if last and last.steps > MAX_REPEATED_STEPS and self._is_current(last.stamps):
            focus = None  # each function would run the same long script or model again
        revision, latest = self.revision, self._analysed(path, opened, focus, cancelled)
        if revision == self.revision:
            self._cache = _with(self._cache, path, latest, MAX_CACHED_STEPS)
        return latest.shapes

    def refine(self, path: Path, cancelled: IsCancelled = _never) -> bool:
        """Analyse the file with its closed callers and parents. Returns whether answers may change."""
        callers = self._callers.callers(path, self._open)
        if self._kept(self._refined, path, callers, None):
            return False
        parents = [file for file in self._callers.parents(path) if file not in callers]
        if not parents and callers == self._opened(callers):
            return False
        revision, latest = self.revision, self._analysed(path, callers, None, cancelled, parents)
        if revision == self.revision:
            self._refined = _with(self._refined, path, latest, MAX_REFINED_STEPS)
        return True

    def _opened(self, callers: list[Path]) -> list[Path]:
        return [caller for caller in callers if caller in self._open]

    def _kept(
        self, cache: dict[Path, _Cached], path: Path, callers: list[Path], focus: int | None
    ) -> Shapes | None:
        if (cached := cache.get(path)) is None or not self._is_current(cached.shapes.analysis.stamps):
            return None
        observation = self._observations.observation(path)
        if not cached.serves((callers, observation.seeds if observation else []), focus):
            return None
        if cached.shapes.observation is not observation:
            cached.shapes = Shapes(cached.shapes.analysis, observation)
        return cached.shapes

    def _analysed(
        self,
        path: Path,
        callers: list[Path],
        focus: int | None,
        cancelled: IsCancelled,
        parents: Sequence[Path] = (),
    ) -> _Cached:
        observation = self._observations.observation(path)
        calls = observation.seeds if observation else []
        analysis = analyze(self.project, path, [*callers, *parents], seeds_of(calls), focus, cancelled)
        return _Cached(Shapes(analysis, observation), (callers, calls), focus is None)

    def outdated_data(self) -> set[tuple[Path, object]]:
        """The configs and data files that have changed since a kept answer read them, with new stamps."""
        kept = [each.stamps for each in self._checks.copy().values()]
        kept += [
            each.shapes.analysis.stamps
            for each in (*self._cache.copy().values(), *self._refined.copy().values())
        ]
        read = {
            pair for stamps in kept for pair in stamps.items() if pair[0].suffix not in ("", ".py", ".ipynb")
        }
        return {(path, now) for path, stamp in read if (now := self.project.stamp(path)) != stamp}

    def _is_current(self, stamps: dict[Path, object]) -> bool:
        return all(self.project.stamp(file) == stamp for file, stamp in stamps.items())


def _with(cache: dict[Path, _Cached], path: Path, latest: _Cached, room: int) -> dict[Path, _Cached]:
    """A new cache, with as many of the newer entries as there is room for."""
    kept = [(path, latest)]
    for file, cached in reversed(cache.copy().items()):
        if file != path and cached.shapes.analysis.steps <= room:
            kept.append((file, cached))
            room -= cached.shapes.analysis.steps
    return dict(reversed(kept))
