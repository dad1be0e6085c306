"""The RUN argument that several commands share."""

import argparse
from pathlib import Path

from tensorsight.trace.catalog import open_run
from tensorsight_server.ide.environment import search_paths
from tensorsight_server.project import Project
from tensorsight_server.runs.library import OpenRun


def add_run_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        nargs="?",
        metavar="RUN",
        help="a run's name, a part of it, or its folder (default: the latest)",
    )


def open_here(run: str | Path | None) -> OpenRun:
    """The run, with its files looked for under the working directory."""
    roots = [Path.cwd()]
    return OpenRun(open_run(run), Project(roots, search_paths(None, roots)))
