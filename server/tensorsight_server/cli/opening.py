"""The RUN argument that several commands share."""

import argparse
import sys
from pathlib import Path

from tensorsight.trace.catalog import open_run
from tensorsight.trace.text import counted, printable
from tensorsight_server.ide.common.environment import search_paths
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
    roots, opened = [Path.cwd()], open_run(run)
    outlines = [opened.outline(rank) for rank in opened.ranks]
    if damaged := sum(outline.damaged for outline in outlines):
        words = f"{counted(damaged, 'damaged line')} of {printable(str(opened.folder))}"
        print(f"tensorsight: skipped {words}, so a finding may be missing", file=sys.stderr)
    return OpenRun(opened, Project(roots, search_paths(None, roots)))
