"""Show where a run's first NaN was born. The exit status is 1 if it met one."""

import argparse
import json

from tensorsight.trace import text
from tensorsight.trace.codec import to_json
from tensorsight_server.cli.errors import CommandError
from tensorsight_server.cli.opening import add_run_argument, open_here
from tensorsight_server.runs.library import OpenRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--json", action="store_true", help='print {"source": ...}')


def main(options: argparse.Namespace) -> int:
    opened = open_here(options.run)
    if opened.run.nan_source is None and not any(map(opened.run.header, opened.run.ranks)):
        raise CommandError(f"{opened.run.folder} holds no readable trace: its log has no header")
    print(json.dumps(_as_json(opened), indent=2) if options.json else report(opened))
    return int(opened.run.nan_source is not None)


def report(opened: OpenRun) -> str:
    run = opened.run
    if source := run.nan_source:
        header = run.header()
        places = opened.summarizer.places_of(source)
        return text.nan_report(source, world_size=header.world_size if header else 1, name=places.name)
    so_far = " so far" if run.status == "live" else ""
    steps = text.counted(run.steps, "step")
    lines = [f"No NaN in {text.printable(run.name)}{so_far} ({steps}, {run.status})."]
    if crash := run.crash:
        lines.append(text.crash_report(crash, name=opened.summarizer.places().name))
    return "\n".join(lines)


def _as_json(opened: OpenRun) -> dict[str, object]:
    source = opened.run.nan_source
    if source is None:
        return {"source": None}
    data = to_json(source, defaults=True)
    if source.location:
        place = opened.summarizer.places_of(source).resolve(source.location)
        data |= {"file": place.file, "line": place.line}
    return {"source": data}
