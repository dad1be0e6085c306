"""Show a small GPT's inferred shapes, train it with its layers in view, and find the NaN that it meets."""

import argparse
import functools
import os
import subprocess
import tempfile
import time
from pathlib import Path

from rich.console import Console

import tensorsight
from tensorsight.trace import layout, text
from tensorsight.trace.catalog import list_runs
from tensorsight_server.cli import nan, top
from tensorsight_server.cli.errors import CommandError
from tensorsight_server.cli.layer_table import draw
from tensorsight_server.cli.opening import open_here
from tensorsight_server.cli.run import launcher
from tensorsight_server.cli.shapes import print_shapes
from tensorsight_server.ide.workspace import Workspace
from tensorsight_server.runs.library import OpenRun

DEMO = Path(tensorsight.__file__).with_name("demo")


def add_arguments(_: argparse.ArgumentParser) -> None:
    pass


def main(_: argparse.Namespace) -> int:
    console = top.terminal()
    _heading(console, "1. Shapes, inferred without annotations and without running anything")
    print_shapes(Workspace([DEMO]), DEMO / "model.py")
    _heading(console, "2. Layers, live: tensorsight run train.py")
    opened = _train(console)
    _heading(console, "3. The first NaN: tensorsight nan")
    print(nan.report(opened))
    if os.access(".", os.W_OK):
        print("\nNext: `tensorsight report` draws this run; `tensorsight run SCRIPT` watches your own.")
    return 0


def _heading(console: Console, words: str) -> None:
    console.print(f"\n{words}\n", style="bold", markup=False)


def _train(console: Console) -> OpenRun:
    traces = (
        layout.trace_folder() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="tensorsight-"))
    )
    environment = os.environ | {layout.FOLDER_VARIABLE: str(traces)}
    earlier = {run.name for run in list_runs(traces)}
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        command = launcher([str(DEMO / "train.py")])
        with subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
            with console.status("starting PyTorch"):
                folder = _await_run(process, traces, earlier)
            if folder:
                opened = open_here(folder)
                top.follow(console, functools.partial(draw, opened), lambda: process.poll() is None)
        if folder is None or process.returncode != 0:
            output.seek(0)
            last_line = text.printable(output.read().strip().rpartition("\n")[2])
            raise CommandError(f"the training run failed: {last_line}. Try `tensorsight doctor`.")
    return opened


def _await_run(process: subprocess.Popen[bytes], traces: Path, earlier: set[str]) -> Path | None:
    while True:
        ended = process.poll() is not None
        for run in list_runs(traces):
            if run.name not in earlier and (header := run.header()) and str(DEMO / "train.py") in header.argv:
                return run.folder
        if ended:
            return None
        time.sleep(0.1)
