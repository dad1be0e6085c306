"""Follow a run's layers in the terminal until it ends. Without a terminal, print them once."""

import argparse
import functools
import time
from collections.abc import Callable

from rich.console import Console, RenderableType
from rich.live import Live

from tensorsight.trace.text import counted
from tensorsight_server.cli.errors import CommandError
from tensorsight_server.cli.layer_table import draw
from tensorsight_server.cli.opening import add_run_argument, open_here

REFRESH_SECONDS = 0.25
PIPE_WIDTH = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--rank", type=int, help="default: the first NaN's, or else the lowest")
    parser.add_argument(
        "--filter", default="", metavar="TEXT", help="only layers with TEXT in their name or class"
    )
    parser.add_argument(
        "--step", type=int, metavar="N", help="print the layers as they were at this step, and exit"
    )
    parser.add_argument("--inference", action="store_true", help="show the calls that no backward followed")
    parser.add_argument("--once", action="store_true", help="print every layer once and exit")


def main(options: argparse.Namespace) -> int:
    opened, console = open_here(options.run), terminal()
    if options.step is not None and not 0 <= options.step <= opened.run.steps:
        steps = counted(opened.run.steps, "step")
        raise CommandError(f"{opened.run.name} has no step {options.step:,}: it has {steps}, counted from 0")
    screen = functools.partial(
        draw,
        opened,
        rank=options.rank,
        pattern=options.filter,
        step=options.step,
        inference=options.inference,
    )
    if options.once or options.step is not None or not console.is_terminal:
        console.print(screen(width=console.width))
    else:
        follow(console, screen, lambda: opened.run.status == "live")
    return 0


def terminal() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=PIPE_WIDTH)


def follow(console: Console, screen: Callable[..., RenderableType], goes_on: Callable[[], bool]) -> None:
    """Redraw `screen(height, width)` until `goes_on` is false. What is no terminal gets only the last one."""
    if not console.is_terminal:
        while goes_on():
            time.sleep(REFRESH_SECONDS)
        console.print(screen())
        return
    with Live(console=console, auto_refresh=False) as live:
        while True:
            last = not goes_on()
            live.update(screen(height=console.height - 1, width=console.width), refresh=True)
            if last:
                return
            time.sleep(REFRESH_SECONDS)
