"""Analyses many files, on several cores if that pays, into records that need no workspace to print."""

import contextlib
import gc
import logging
import multiprocessing
import os
import platform
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

from tensorsight_server.cli.errors import CommandError
from tensorsight_server.cli.sources import OpenedNotebook, open_notebook
from tensorsight_server.ide.common.records import Diagnostic, Severity
from tensorsight_server.ide.workspace import Workspace
from tensorsight_server.syntax.source import SourceError
from tensorsight_server.syntax.spans import FileSpan

SURVEY_SECONDS = 5.0
FILES_PER_PROCESS = 40  # fewer do not repay its start, and its parsing of the files that all import
MAX_PROCESSES = 8
FILES_PER_TASK = 4

logger = logging.getLogger(__name__)


class Position(NamedTuple):
    """Lines and columns count from 1, and the end column is the first past the end. `cell` is 0 in a file."""

    path: Path
    cell: int
    line: int
    column: int
    end_line: int
    end_column: int


class FileFinding(NamedTuple):
    place: Position
    severity: Severity
    code: str
    message: str
    notes: tuple[tuple[Position, str], ...]
    fix: str | None
    source_line: str
    cause: Position


class CheckResult(NamedTuple):
    findings: Sequence[FileFinding] = ()
    failure: str | None = None
    remark: str | None = None


class Checker:
    def __init__(self, roots: Sequence[Path]) -> None:
        self._workspace = Workspace(roots)
        for _ in self._workspace.survey(SURVEY_SECONDS):
            pass

    def check(self, path: Path) -> CheckResult:
        """A fault of ours costs one file."""
        try:
            notebook = open_notebook(self._workspace, path)
            findings = [self._finding(each, notebook) for each in self._workspace.diagnostics(path)]
            return CheckResult(findings, remark=self._unparsed(path, notebook))
        except SourceError as error:
            return CheckResult(failure=str(error))
        except Exception:
            logger.exception("the analysis of %s failed", path)
            return CheckResult(failure=f"cannot check {path}: this is a bug in tensorsight")
        finally:
            self._workspace.close(path)

    def _unparsed(self, path: Path, notebook: OpenedNotebook | None) -> str | None:
        """An editor leaves syntax errors to others, but "no problems" must not pass over them in silence."""
        if not (lines := self._workspace.project.parsed(path).broken_lines):
            return None
        cell, line = notebook.place(min(lines)) if notebook else (0, min(lines))
        where = f"line {line}" + (f" of cell {cell}" if cell else "")
        return f"{path}: skipped code that Python {platform.python_version()} cannot parse, first on {where}"

    def _finding(self, diagnostic: Diagnostic, notebook: OpenedNotebook | None) -> FileFinding:
        own = diagnostic.location

        def place(location: FileSpan) -> Position:
            path, (line, column, end_line, end_column) = location
            cell, first = notebook.place(line) if notebook and path == own.path else (0, line)
            return Position(path, cell, first, column + 1, first + end_line - line, end_column + 1)

        return FileFinding(
            place(own),
            diagnostic.severity,
            diagnostic.code,
            diagnostic.message,
            tuple((place(note.location), note.text) for note in diagnostic.notes),
            diagnostic.fixes[0].title if diagnostic.fixes else None,
            self._workspace.project.parsed(own.path).source.lines[own.span.line - 1],
            place(diagnostic.cause or own),
        )


def check_all(files: Sequence[Path], roots: Sequence[Path]) -> Iterator[CheckResult]:
    """In the order of the files."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = min(cores, len(files) // FILES_PER_PROCESS, MAX_PROCESSES)
    if count < 2:
        yield from map(Checker(roots).check, files)
        return
    with _safe_path():
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker, (roots,))
        try:
            yield from pool.map(_check_in_worker, files, chunksize=FILES_PER_TASK)
        except BrokenProcessPool:
            raise CommandError("a checking process was killed, perhaps for want of memory") from None
        finally:
            pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _safe_path() -> Iterator[None]:
    """A spawned Python looks in the working directory first, and would run the user's `signal.py`."""
    before = os.environ.pop("PYTHONSAFEPATH", None)
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        del os.environ["PYTHONSAFEPATH"]
        os.environ.update({"PYTHONSAFEPATH": before} if before else {})


_worker: Checker


def _start_worker(roots: Sequence[Path]) -> None:
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and cancels what is waiting
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.set_threshold(*gc.get_threshold()[:2], 1 << 30)  # the oldest objects are collected with their modules
    _worker = Checker(roots)


def _exit_with_parent() -> None:
    """A pool's workers would wait for ever for a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _check_in_worker(path: Path) -> CheckResult:
    return _worker.check(path)
