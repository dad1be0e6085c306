"""What the latest run found, as diagnostics on the lines where that code is now.

A finding whose line has been edited away is no longer shown: it may well have been fixed.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from tensorsight.trace import records, text
from tensorsight.trace.lines import TraceError
from tensorsight_server.ide.common import markdown
from tensorsight_server.ide.common.records import Diagnostic, Note
from tensorsight_server.ide.observed.locator import CellLines, Locator
from tensorsight_server.project import Project
from tensorsight_server.runs.library import OpenRun, RunLibrary
from tensorsight_server.syntax.spans import FileSpan

_Locate = Callable[[records.Location | None], FileSpan | None]
_INFERRED_AS = {"loss-broadcasts": "accidental-broadcast", "future-tokens-leak": "discarded-result"}


@dataclass(frozen=True)
class RunFinding:
    diagnostic: Diagnostic
    explanation: str  # Markdown, for a hover on its line
    is_first_nan: bool = False  # of the whole run, and not that of a model that failed later


def run_findings(runs: RunLibrary, project: Project, cells: CellLines) -> list[RunFinding]:
    with contextlib.suppress(TraceError), runs.reading() as opened:
        if opened is not None:
            locate = Locator(opened, project, cells).locate
            found = [_nan(opened, source, locate) for source in opened.run.nan_sources]
            found[:1] = [first and replace(first, is_first_nan=True) for first in found[:1]]
            found.append(_crash(opened, locate))
            found += [_health(finding, locate) for finding in opened.run.findings]
            return list(filter(None, found))
    return []


def repeats(finding: Diagnostic, inferred: Diagnostic) -> bool:
    """Whether the analysis has said the same of that line. Its diagnostic is the one with a quick fix."""
    path, span = finding.location
    places = (inferred.location, *(note.location for note in inferred.notes if not note.is_call))
    return _INFERRED_AS.get(finding.code, finding.code) == inferred.code and any(
        place.path == path and place.span.line <= span.line <= place.span.end_line for place in places
    )


def _nan(opened: OpenRun, source: records.NanSource, locate: _Locate) -> RunFinding | None:
    if (location := locate(source.location)) is None:
        return None
    places = opened.summarizer.places_of(source)
    headline = text.nan_headline(source) + (f" (rank {source.rank})" if len(opened.run.ranks) > 1 else "")
    notes = [(hop.location, f"then through {hop.op}") for hop in source.path]
    notes += [(frame, "called from here") for frame in reversed(source.stack)]
    return _finding(
        Diagnostic(
            "first-nan",
            "error",
            _joined(headline, source.cause, source.fix),
            location,
            _notes(notes, locate, location),
        ),
        headline,
        text.nan_details(source, lambda frame: places.resolve(frame).label),
    )


def _crash(opened: OpenRun, locate: _Locate) -> RunFinding | None:
    if (crash := opened.run.crash) is None or (location := locate(crash.location)) is None:
        return None
    headline, places = text.crash_headline(crash), opened.summarizer.places()
    notes = [(clue.location, f"{clue.label} {clue.what or 'here'}") for clue in crash.clues]
    notes += [(frame, "called from here") for frame in reversed(crash.stack)]
    message = "\n".join([_joined(headline, crash.cause, crash.fix), *map(text.tensor, crash.operands)])
    return _finding(
        Diagnostic("run-crashed", "error", message, location, _notes(notes, locate, location)),
        headline,
        text.crash_details(crash, lambda frame: places.resolve(frame).label),
    )


def _health(finding: records.Finding, locate: _Locate) -> RunFinding | None:
    if (location := locate(finding.location)) is None:
        return None
    headline = f"{finding.message} (step {finding.step:,})"
    rows = text.finding_details(finding)
    return _finding(Diagnostic(finding.code, "warning", headline, location), headline, rows)


def _finding(diagnostic: Diagnostic, headline: str, rows: Sequence[tuple[str, str]]) -> RunFinding:
    items = [
        f"- **{label}** {markdown.prose(row)}" if label else f"  - {markdown.prose(row)}"
        for label, row in rows
    ]
    return RunFinding(diagnostic, "\n".join([f"**{markdown.prose(headline)}**", "", *items]))


def _joined(headline: str, cause: str, fix: str) -> str:
    """An editor puts the diagnostic at the top of a hover, and may show little else without scrolling."""
    return "\n".join(filter(None, [headline, cause, fix and f"Fix: {fix}"]))


def _notes(
    notes: Iterable[tuple[records.Location | None, str]], locate: _Locate, primary: FileSpan
) -> tuple[Note, ...]:
    unique: dict[FileSpan, Note] = {}
    for recorded, words in notes:
        if (location := locate(recorded)) and location != primary:
            unique.setdefault(location, Note(location, words))
    return tuple(unique.values())
