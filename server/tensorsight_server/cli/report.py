"""Write a run as one HTML file that works offline."""

import argparse
from pathlib import Path

from tensorsight.view.report import render_report
from tensorsight_server.cli.errors import CommandError
from tensorsight_server.cli.opening import add_run_argument, open_here


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: <the run's name>.html")


def main(options: argparse.Namespace) -> int:
    opened = open_here(options.run)
    page = render_report(opened.summarizer)
    output = options.output or Path(f"{opened.run.name}.html")
    write_page(page, output)
    print(output)
    return 0


def write_page(page: str, output: Path) -> None:
    try:
        output.write_text(page, encoding="utf-8", newline="")
    except OSError as error:
        raise CommandError(f"cannot write {output}: {error.strerror}") from None
