"""Find where two runs part. The exit status is 1 if they differ."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path

from tensorsight.diff import words
from tensorsight.diff.compare import RunComparison, compare
from tensorsight.diff.sides import Side
from tensorsight.trace import text
from tensorsight.trace.codec import to_json
from tensorsight.view.report import render_report
from tensorsight_server.cli.layer_table import curve_bars
from tensorsight_server.cli.opening import open_here
from tensorsight_server.cli.report import write_page
from tensorsight_server.runs.library import OpenRun

MAX_CURVES, CURVE_WIDTH = 4, 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a", metavar="A", help="a run's name, a part of it, or its folder; RUN:N is its rank N"
    )
    parser.add_argument("b", metavar="B", help="likewise")
    parser.add_argument("--json", action="store_true", help='print {"first": ...}')
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write A's report, with B laid over it"
    )


def main(options: argparse.Namespace) -> int:
    (opened, a), (_, b) = _open(options.a), _open(options.b)
    found = compare(a, b)
    if options.html:
        write_page(render_report(opened.summarizer, a.rank, b), options.html)
    print(json.dumps(_as_json(found), indent=2) if options.json else _report(found, opened))
    return int(found.first is not None)


def _open(given: str) -> tuple[OpenRun, Side]:
    """`RUN`, `RUN:1`, or the log of one rank."""
    ranked = None if Path(given).exists() else re.fullmatch(r"(.+):(\d{1,9})", given)
    log = re.fullmatch(r"rank-(\d{1,9})\.jsonl", Path(given).name)
    opened = open_here(ranked[1] if ranked else given)
    return opened, Side(opened.run, int(ranked[2]) if ranked else int(log[1]) if log else None)


def _report(found: RunComparison, opened: OpenRun) -> str:
    location = found.first.location if found.first else None
    rows = words.details(found) + text.labelled("curves", _curves(found))
    return text.report(words.headline(found), location, rows, opened.summarizer.places(found.a.rank).name)


def _curves(found: RunComparison) -> Iterator[str]:
    """Those of one name, one above the other, over the steps that both have."""
    theirs = {curve.label: curve.points for curve in found.b.history.curves()}
    for curve in found.a.history.curves()[:MAX_CURVES]:
        both = curve.points, theirs.get(curve.label, [])
        last = min(points[-1].step if points else -1 for points in both)
        shown = [
            [point for point in points if point.step <= last and point.loss is not None] for points in both
        ]
        if all(shown):
            for run, bars, points in zip("AB", curve_bars(shown, CURVE_WIDTH), shown, strict=True):
                yield f"{run} {bars} {text.number(points[-1].loss)} ({curve.label}, step {points[-1].step:,})"


def _as_json(found: RunComparison) -> dict[str, object]:
    if found.first is None:
        return {"first": None}
    return {
        "first": to_json(found.first, defaults=True),
        "runs": [{"name": side.run.name, "rank": side.rank} for side in (found.a, found.b)],
        "same": found.inputs,
        "changes": [change._asdict() for change in found.changes],
    }
