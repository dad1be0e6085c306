"""An analysis's reports as the diagnostics of one file."""

from pathlib import Path

from tensorsight_server.ide.records import Diagnostic, Note
from tensorsight_server.interp import Analysis, Report


def diagnostics(analysis: Analysis, path: Path) -> list[Diagnostic]:
    found = [diagnostic for report in analysis.reports if (diagnostic := _placed(report, path))]
    return sorted(dict.fromkeys(found), key=lambda diagnostic: diagnostic.location.span)


def _placed(report: Report, path: Path) -> Diagnostic | None:
    """A failure inside another file is shown on this file's last call that leads there."""
    notes = [Note(location, text) for location, text in report.notes]
    location, calls = report.location, list(report.calls)
    if location.path != path:
        ours = [index for index, call in enumerate(calls) if call.path == path]
        if not ours:
            return None
        notes.insert(0, Note(location, "it fails here"))
        location, calls = calls[ours[-1]], calls[: ours[-1]]
    notes += [Note(call, "called from here") for call in reversed(calls)]
    return Diagnostic(report.code, report.severity, report.message, location, tuple(notes))
