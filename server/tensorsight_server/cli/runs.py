"""List the runs in the trace folder, or delete old ones. Nothing else ever deletes a run."""

import argparse
import contextlib
import shutil
import time

from tensorsight.trace import layout, text
from tensorsight.trace.catalog import list_runs, start_time
from tensorsight.trace.lines import TraceError
from tensorsight.trace.run import Run
from tensorsight_server.cli.errors import CommandError

MAX_ARGUMENTS = 48  # characters
_HEADINGS = ("RUN", "STARTED", "STATUS", "STEPS", "LOSS", "RANKS", "SIZE", "ARGUMENTS", "OUTCOME")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prune", type=int, metavar="KEEP", help="delete all but the newest KEEP runs; live runs always stay"
    )


def main(options: argparse.Namespace) -> int:
    runs = list_runs()
    if options.prune is not None:
        _prune(runs, options.prune)
    elif runs:
        _print_table([_HEADINGS, *map(_row, runs)])
    else:
        print(f"No runs in {layout.trace_folder()}. Start one with `tensorsight run train.py`.")
    return 0


def _prune(runs: list[Run], keep: int) -> None:
    if keep < 0:
        raise CommandError(f"--prune takes the number of runs to keep, not {keep}")
    if len(runs) <= keep:
        print(f"Nothing to delete: {layout.trace_folder()} has {text.counted(len(runs), 'run')}.")
    for run in runs[: max(len(runs) - keep, 0)]:
        name = text.printable(run.name)
        try:
            if run.status == "live":
                print(f"kept {name}: it is live")
                continue
            shutil.rmtree(run.folder)
        except TraceError as error:
            print(f"kept {name}: {text.printable(str(error))}")
        except OSError as error:
            raise CommandError(f"cannot delete {run.folder}: {error.strerror or error}") from None
        else:
            print(f"deleted {name}")


def _row(run: Run) -> tuple[str, ...]:
    started = size = ""
    with contextlib.suppress(OSError, OverflowError, ValueError):
        size = text.byte_size(sum(file.stat().st_size for file in run.folder.iterdir()))
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(start_time(run.folder)))
    try:
        progress = run.shown_status, f"{run.steps:,}", text.number(run.last_loss), str(len(run.ranks))
        return run.name, started, *progress, size, _shortened(text.printable(run.arguments)), _outcome(run)
    except TraceError as error:
        return run.name, started, "unreadable", "", "", "", size, "", str(error)


def _shortened(arguments: str) -> str:
    """The end is kept, since what varies between runs is usually added there."""
    return arguments if len(arguments) <= MAX_ARGUMENTS else f"…{arguments[1 - MAX_ARGUMENTS :]}"


def _outcome(run: Run) -> str:
    steps = [f"{source.step:,}" for source in run.nan_sources]
    parts = [f"NaN at step{'s' * (len(steps) > 1)} {', '.join(steps)}"] * bool(steps)
    if crash := run.failure:
        parts.append(crash.error + (f" at {text.place(crash.location)}" if crash.location else ""))
    if not parts and run.findings:
        parts.append(text.counted(len(run.findings), "finding"))
    return "; ".join(parts) or ("" if run.ran_a_model or run.status == "live" else "no model ran")


def _print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(text.printable("  ".join(map(str.ljust, row, widths))).rstrip())
