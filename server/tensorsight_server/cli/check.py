"""Report tensor bugs in files, folders and notebooks. Nothing is run.

Exit status: 0 if there is no error or warning, 1 if there is, and 2 if something could not be checked.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorsight_server.cli.check_output import FORMATS, summary
from tensorsight_server.cli.checking import FileFinding, check_all
from tensorsight_server.cli.errors import CommandError
from tensorsight_server.cli.progress import Progress
from tensorsight_server.ide.common.settings import SettingsError, settings_for
from tensorsight_server.project.walk import walk


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        default=[Path()],
        metavar="PATH",
        help="(default: the working directory)",
    )
    parser.add_argument("--format", choices=FORMATS, default="text", help="(default: text)")


def main(options: argparse.Namespace) -> int:
    paths = [Path(os.path.abspath(path)) for path in options.paths]
    try:
        files = [file for file in dict.fromkeys(_files(paths)) if not settings_for(file).excludes(file)]
    except SettingsError as error:
        raise CommandError(str(error)) from None
    findings: list[FileFinding] = []
    failures = 0
    with Progress(len(files), "files checked") as progress:
        for checked in check_all(files, _roots(paths)):
            findings += checked.findings
            failures += checked.failure is not None
            if words := checked.failure or checked.remark:
                progress.say(f"tensorsight check: {words}")
            progress.advance()
    findings = _once_each(findings)
    sys.stdout.write(FORMATS[options.format](findings))
    sys.stdout.flush()
    print(summary(findings, len(files) - failures, failures), file=sys.stderr)
    return 2 if failures else int(any(finding.severity != "hint" for finding in findings))


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if os.path.isdir(path):
            found = (folder / name for folder, names in walk(path) for name in names)
            yield from sorted(
                file for file in found if file.suffix in (".py", ".ipynb") and os.path.isfile(file)
            )
        elif os.path.lexists(path):
            yield path
        else:
            raise CommandError(f"there is no file or folder {path}")


def _roots(paths: Sequence[Path]) -> list[Path]:
    """Where imports and calling scripts are looked for: the working directory, for what lies in it."""
    here = Path.cwd()
    roots = (
        here if path.is_relative_to(here) else path if os.path.isdir(path) else path.parent for path in paths
    )
    return list(dict.fromkeys(roots))


def _once_each(findings: Sequence[FileFinding]) -> list[FileFinding]:
    """A failure is shown on the line that fails if that file was checked too, and else on one call to it."""
    by_cause = {finding.cause: finding for finding in reversed(findings)}
    by_cause |= {finding.cause: finding for finding in findings if finding.cause == finding.place}
    return sorted(by_cause.values(), key=lambda finding: finding.place)
