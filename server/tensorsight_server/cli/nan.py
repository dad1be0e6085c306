"""Show where a run's first NaN was born. The exit status is 1 if it met one."""

import argparse
import json

from tensorsight.trace import text
from tensorsight.trace.codec import to_json
from tensorsight.trace.records import NanSource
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
    if sources := run.nan_sources:
        header, places_of = run.header(), opened.summarizer.places_of
        size = header.world_size if header else 1
        return "\n\n".join(
            text.nan_report(each, world_size=size, name=places_of(each).name) for each in sources
        )
    so_far = " so far" if run.status == "live" else ""
    steps = text.counted(run.steps, "step")
    lines = [f"No NaN in {text.printable(run.name)}{so_far} ({steps}, {run.shown_status})."]
    if crash := run.failure:
        lines.append(text.crash_report(crash, name=opened.summarizer.places().name))
    return "\n".join(lines)


def _as_json(opened: OpenRun) -> dict[str, object]:
    sources = [_source_as_json(opened, source) for source in opened.run.nan_sources]
    return {"source": next(iter(sources), None)} | ({"later": sources[1:]} if sources[1:] else {})


def _source_as_json(opened: OpenRun, source: NanSource) -> dict[str, object]:
    data = to_json(source, defaults=True)
    if source.location:
        place = opened.summarizer.places_of(source).resolve(source.location)
        data |= {"file": place.file, "line": place.line}
    return data
