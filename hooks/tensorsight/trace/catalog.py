"""Finds runs in a trace folder, and the one that a user means."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from tensorsight.trace import layout
from tensorsight.trace.codec import DamagedLineError, parse
from tensorsight.trace.lines import TraceError, open_file
from tensorsight.trace.run import Run


def start_time(run_folder: Path) -> float | None:
    """When a run began, or None if the folder holds none. Copying a run does not change the answer."""
    ranks = layout.ranks_in(run_folder)
    if not ranks:
        return None
    log = layout.log_path(run_folder, ranks[0])
    try:
        with open_file(log) as file:
            first_line = file.readline(1 << 20)
        modified = log.stat().st_mtime
    except OSError:
        return None
    if not first_line:  # its writer has only just made it
        return None
    try:
        return float(parse(first_line)["started"])
    except (DamagedLineError, KeyError, TypeError, ValueError, OverflowError):
        return modified


def list_runs(folder: str | os.PathLike[str] | None = None) -> list[Run]:
    """The runs in a trace folder, oldest first. By default, where a run started here would write."""
    candidates = layout.run_folders(layout.trace_folder() if folder is None else Path(folder))
    dated = [(started, path) for path in candidates if (started := start_time(path)) is not None]
    return [Run(path) for _, path in sorted(dated)]


def open_run(run: str | os.PathLike[str] | None = None) -> Run:
    """The latest run, or the one given by a path, its name or a unique part of its name."""
    if run is None:
        return _latest(layout.trace_folder())
    path = Path(run).absolute()
    if path.is_file() and path.suffix == ".jsonl":
        path = path.parent
    if layout.ranks_in(path):
        return Run(path)
    for folder in (path, path / layout.FOLDER_NAME):
        if (folder / "runs").is_dir():
            return _latest(folder)
    matches = [found for found in list_runs() if str(run) in found.name]
    matches = [found for found in matches if found.name == str(run)] or matches
    if not matches:
        raise TraceError(f"no run matches '{run}' in {layout.trace_folder()}; `tensorsight runs` lists them")
    if len(matches) > 1:
        raise TraceError(
            f"'{run}' matches {len(matches)} runs, such as {matches[0].name} and {matches[-1].name}"
        )
    return matches[0]


def _latest(folder: Path) -> Run:
    runs = list_runs(folder)
    if not runs:
        raise TraceError(f"no runs in {folder}; start one with `tensorsight run train.py`")
    return latest_of(runs[::-1])


def latest_of(newest_first: Iterable[Run]) -> Run:
    """A script that has ended without running a model is the latest run only if there is no other."""
    runs, again = itertools.tee(newest_first)
    for run in runs:
        try:
            if (
                run.ran_a_model
                or run.status == "live"
                or any(run.outline(rank).damaged for rank in run.ranks)
            ):
                return run
        except TraceError:  # whoever opens it is told why
            return run
    return next(again)
