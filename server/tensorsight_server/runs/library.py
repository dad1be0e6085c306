"""The runs of a workspace. All methods may be called from any thread."""

import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tensorsight.diff.summary import describe_comparison
from tensorsight.trace import layout
from tensorsight.trace.catalog import latest_of, start_time
from tensorsight.trace.lines import TraceError
from tensorsight.trace.observed_log import ObservedLog
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer, describe_nan, describe_run
from tensorsight_server.project import Project
from tensorsight_server.runs.relocate import Relocator

MAX_LISTED_RUNS = 50
MAX_OPEN_RUNS = 3
RELIST_SECONDS = 1.0

Json = dict[str, Any]


class State(NamedTuple):
    folders: list[Path]  # the newest first
    progress: dict[Path, object]


class OpenRun:
    """A run, read against the files of a project."""

    def __init__(self, run: Run, project: Project) -> None:
        header = run.header()
        self.run = run
        self.relocator = Relocator(header.cwd if header else "", run.folder, project, self._fingerprints)
        self.summarizer = Summarizer(run, self.relocator)
        self._log = ObservedLog(layout.log_path(run.folder, run.resolve_rank(None)))

    def _fingerprints(self, file: str) -> tuple[int, ...] | None:
        self._log.refresh()
        files = self._log.observed.files if self._log.observed else ()
        return next((each.fingerprints for each in files if each.file == file), None)


class RunLibrary:
    """Finds the runs of a workspace, keeps a few open, and answers the editor's questions about them."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._lock = threading.RLock()
        self._listing = threading.Lock()  # apart, so that a hover never waits for a large run to be read
        self._homes: set[Path] = set()
        self._listings: dict[Path, tuple[int, float, list[Path]]] = {}
        self._started: dict[Path, float] = {}
        self._listed: dict[Path, Run] = {}
        self._open: dict[Path, OpenRun] = {}

    def look_in(self, folders: Iterable[Path]) -> None:
        """Also expect runs that are started in these folders, besides the workspace's roots."""
        self._homes = self._homes | set(folders)

    def folders(self) -> list[Path]:
        """The folders of all runs, the newest first."""
        traces = {home / layout.FOLDER_NAME for home in (*self._project.roots, *self._homes)}
        if os.environ.get(layout.FOLDER_VARIABLE):
            traces.add(layout.trace_folder())
        with self._listing:
            found = [run for folder in traces for run in self._runs_in(folder)]
            return sorted(found, key=lambda run: (self._started[run], run), reverse=True)

    @contextlib.contextmanager
    def reading(self, folder: Path | None = None) -> Iterator[OpenRun | None]:
        """A run, by default the latest, for this thread alone. Reading it may raise TraceError."""
        with self._lock:
            folders = self._latest_first()
            folder = folder if folder in folders else next(iter(folders), None)
            yield None if folder is None else self._opened(folder)

    def state(self) -> State:
        """Differs from an earlier answer if there is anything new to show."""
        with self._lock:
            folders = self._latest_first()
            watched = [self._run(folder) for folder in {*folders[:1], *self._open} if folder in folders]
            return State(folders[:MAX_LISTED_RUNS], {run.folder: _progress(run) for run in watched})

    def describe_runs(self) -> list[Json]:
        with self._lock:
            return [_describe(self._run(folder)) for folder in self._latest_first()[:MAX_LISTED_RUNS]]

    def view(
        self,
        folder: Path | None,
        rank: int | None,
        step: int | None,
        known: Collection[str] = (),
        against: tuple[Path, int | None] | None = None,
    ) -> Json | None:
        """`against` is a second run and its rank, for a comparison."""
        try:
            with self.reading(folder) as opened:
                if opened is None:
                    return None
                rank = rank if rank in opened.run.ranks else None
                view = opened.summarizer.view(rank=rank, step=step, known=known)
                view["run"]["id"] = str(opened.run.folder)
                if against is not None and against[0] in self.folders():
                    shown, other = view["run"]["rank"], self._opened(against[0]).run
                    view["comparison"] = describe_comparison(opened.summarizer, shown, other, against[1])
        except TraceError as error:
            view = {"error": str(error)}
        return view | {"runs": self.describe_runs()}

    def first_nan(self, folder: Path | None = None) -> Json | None:
        with contextlib.suppress(TraceError), self.reading(folder) as opened:
            if opened and (source := opened.run.nan_source):
                return describe_nan(source, opened.summarizer.places_of(source))
        return None

    def _latest_first(self) -> list[Path]:
        """`folders`, but for the latest run, which need not be the newest."""
        folders = self.folders()
        latest = [latest_of(map(self._run, folders)).folder] if folders else []
        return list(dict.fromkeys([*latest, *folders]))

    def _runs_in(self, traces: Path) -> list[Path]:
        try:
            changed = os.stat(traces / "runs").st_mtime_ns
        except OSError:
            return []
        listed_as, listed_at, runs = self._listings.get(traces, (0, 0.0, []))
        if changed != listed_as or time.monotonic() - listed_at > RELIST_SECONDS:
            runs = layout.run_folders(traces)
            self._listings[traces] = changed, time.monotonic(), runs
        for run in runs:
            if run not in self._started and (started := start_time(run)) is not None:
                self._started[run] = started
        return [run for run in runs if run in self._started]

    def _run(self, folder: Path) -> Run:
        if folder in self._open:
            return self._open[folder].run
        if len(self._listed) > 2 * MAX_LISTED_RUNS:
            self._listed.clear()
        return self._listed.setdefault(folder, Run(folder))

    def _opened(self, folder: Path) -> OpenRun:
        opened = self._open.pop(folder, None) or OpenRun(Run(folder), self._project)
        self._open[folder] = opened
        while len(self._open) > MAX_OPEN_RUNS:
            del self._open[next(iter(self._open))]
        return opened


def _describe(run: Run) -> Json:
    try:
        return describe_run(run) | {"id": str(run.folder)}
    except TraceError as error:
        return {"id": str(run.folder), "name": run.name, "error": str(error)}


def _progress(run: Run) -> object:
    try:
        return run.progress(), run.status
    except TraceError as error:
        return str(error)
