"""The observed shapes of a workspace's latest runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensorsight.trace import layout, paths
from tensorsight.trace.observed_log import ObservedLog
from tensorsight.trace.records import Observed
from tensorsight_server.project import Project
from tensorsight_server.runs.library import RunLibrary
from tensorsight_server.runs.relocate import Relocator

MAX_RUNS = 4  # so that a short evaluation script does not hide what the training run saw


@dataclass(frozen=True, eq=False)
class ObservedRun:
    observed: Observed
    label: str  # "train.py, steps 0 to 2"
    folder: Path
    files: dict[str, Path]  # where each recorded file is now

    @property
    def home(self) -> Path:
        """The folder that holds its `.tensorsight`."""
        return self.folder.parent.parent.parent


class ObservedRuns:
    """Reads the shapes that the latest runs saw. For one thread at a time."""

    def __init__(self, library: RunLibrary, project: Project) -> None:
        self._library, self._project = library, project
        self._logs: dict[Path, ObservedLog] = {}
        self._runs: dict[Path, ObservedRun] = {}

    def newest_first(self) -> Iterator[ObservedRun]:
        folders = self._library.folders()[:MAX_RUNS]
        self._logs = {log: found for log, found in self._logs.items() if log.parent in folders}
        self._runs = {folder: run for folder, run in self._runs.items() if folder in folders}
        for folder in folders:
            for rank in layout.ranks_in(folder)[:1]:
                path = layout.log_path(folder, rank)
                log = self._logs.setdefault(path, ObservedLog(path))
                log.refresh()
                if log.observed and not (
                    folder in self._runs and self._runs[folder].observed is log.observed
                ):
                    self._runs[folder] = self._placed(folder, log, log.observed)
            if folder in self._runs:
                yield self._runs[folder]

    def _placed(self, folder: Path, log: ObservedLog, observed: Observed) -> ObservedRun:
        relocator = Relocator(log.header.cwd if log.header else "", folder, self._project)
        recorded = {file.file for file in observed.files} | {call.file for call in observed.modules}
        argv = log.header.argv if log.header and not any(file.is_cell for file in observed.files) else ()
        script = "".join(paths.parts_of(argv[0])[-1:]) if argv else "the notebook"
        steps = f"steps 0 to {observed.step:,}" if observed.step else "first calls"
        files = {file: relocator.file(file) for file in recorded}
        return ObservedRun(observed, f"{script}, {steps}", folder, files)
