"""Follow a run's layers in the terminal until it ends. Without a terminal, print them once."""

import argparse
import time
from collections.abc import Callable

from rich.console import Console
from rich.live import Live

from tensorsight_server.cli.layer_table import draw
from tensorsight_server.cli.opening import add_run_argument, open_here
from tensorsight_server.runs.library import OpenRun

REFRESH_SECONDS = 0.25
PIPE_WIDTH = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--rank", type=int, help="default: the first NaN's, or else the lowest")
    parser.add_argument(
        "--filter", default="", metavar="TEXT", help="only layers with TEXT in their name or class"
    )
    parser.add_argument("--once", action="store_true", help="print every layer once and exit")


def main(options: argparse.Namespace) -> int:
    opened, console = open_here(options.run), terminal()
    if options.once or not console.is_terminal:
        console.print(draw(opened, rank=options.rank, pattern=options.filter))
    else:
        follow(
            console, opened, lambda: opened.run.status == "live", rank=options.rank, pattern=options.filter
        )
    return 0


def terminal() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=PIPE_WIDTH)


def follow(
    console: Console,
    opened: OpenRun,
    goes_on: Callable[[], bool],
    *,
    rank: int | None = None,
    pattern: str = "",
) -> None:
    """What is no terminal gets every layer, once `goes_on` is false."""
    if not console.is_terminal:
        while goes_on():
            time.sleep(REFRESH_SECONDS)
        console.print(draw(opened, rank=rank, pattern=pattern))
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            last = not goes_on()
            live.update(draw(opened, rank=rank, height=console.height - 1, pattern=pattern), refresh=True)
            if last:
                return
            time.sleep(REFRESH_SECONDS)
