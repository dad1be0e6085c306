"""Print a file or notebook with its inferred shapes beside it. Nothing is run. A guess ends in `?`."""

import argparse
import os
import sys
from pathlib import Path

from tensorsight.trace.text import printable
from tensorsight_server.cli.colour import CYAN, RED, coloured
from tensorsight_server.cli.errors import CommandError
from tensorsight_server.cli.sources import open_notebook
from tensorsight_server.ide.hovers.listing import aligned, legend, shapes_by_line
from tensorsight_server.ide.workspace import Workspace
from tensorsight_server.syntax.source import SourceError

SURVEY_SECONDS = 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")


def main(options: argparse.Namespace) -> int:
    workspace = Workspace([Path.cwd()])
    for _ in workspace.survey(SURVEY_SECONDS):
        pass
    try:
        print_shapes(workspace, Path(os.path.abspath(options.file)))
    except SourceError as error:
        raise CommandError(str(error)) from None
    return 0


def print_shapes(workspace: Workspace, path: Path) -> None:
    open_notebook(workspace, path)
    workspace.refine(path)
    analysis = workspace.analysis(path)
    lines = analysis.source.lines[:-1] if analysis.source.lines[-1] == "" else analysis.source.lines
    shapes, problems = shapes_by_line(workspace.shapes(path)), workspace.diagnostics(path)
    rows = aligned(lines, [shapes.get(number, "") for number in range(1, len(lines) + 1)])
    for number, (code, comment) in enumerate(rows, 1):
        print(code + coloured(comment, CYAN))
        for problem in problems:
            if problem.location.span.line == number:
                indent = code[: len(code) - len(code.lstrip())]
                for words in f"{problem.severity}[{problem.code}]: {problem.message}".split("\n"):
                    print(indent + coloured(f"# {printable(words)}", RED))
    if letters := legend(workspace.shapes(path)):
        print(coloured(letters, CYAN))
    if analysis.exhausted:
        print(
            "tensorsight shapes: the analysis ran out of its budget, so some shapes are missing",
            file=sys.stderr,
        )
