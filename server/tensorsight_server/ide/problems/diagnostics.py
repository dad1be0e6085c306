"""An analysis's reports as the diagnostics of one file, less those that the user has silenced."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from tensorsight.trace.paths import installed_as
from tensorsight_server.dims import OriginKind
from tensorsight_server.ide.common.records import Action, Diagnostic, Edit, Note
from tensorsight_server.ide.common.settings import Settings
from tensorsight_server.ide.problems.device_causes import Cause, device_cause
from tensorsight_server.ide.problems.discarded import discarded_results
from tensorsight_server.ide.problems.grouping import by_cause
from tensorsight_server.ide.problems.ignores import Ignores
from tensorsight_server.ide.problems.shape_comments import wrong_comments
from tensorsight_server.ide.problems.zeroed_gradients import zeroed_gradients
from tensorsight_server.interp import Analysis, Report
from tensorsight_server.project import Project
from tensorsight_server.rules.core.records import Fix
from tensorsight_server.syntax.mentions import mentions
from tensorsight_server.syntax.parse import parse_expression
from tensorsight_server.syntax.source import SourceError
from tensorsight_server.syntax.spans import FileSpan


def diagnostics(project: Project, analysis: Analysis, settings: Settings) -> list[Diagnostic]:
    path = analysis.source.path
    parsed = project.parsed(path)
    silence = _Silence(project, settings)
    reports = [each for each in analysis.reports if not silence.covers(each.code, each.location, *each.calls)]
    reports = [each for each in reports if _concerns(each, path)]
    causes = {
        each: device_cause(analysis, parsed, each) for each in reports if each.code == "device-mismatch"
    }
    found = [
        _placed(project, path, report, others, causes.get(report, Cause()))
        for report, others in by_cause(reports, causes).items()
    ]
    explained = {note.location for each in found for note in each.notes if not note.is_call}
    from_syntax = (
        *(each for each in discarded_results(analysis, parsed) if each.location not in explained),
        *zeroed_gradients(parsed),
        *wrong_comments(analysis, parsed),
        *Ignores(parsed).unknown_codes(),
    )
    found += [each for each in from_syntax if not silence.covers(each.code, each.location)]
    return sorted(dict.fromkeys(found), key=lambda diagnostic: diagnostic.location.span)


class _Silence:
    """What the settings and the ignore comments of any file ask not to hear of."""

    def __init__(self, project: Project, settings: Settings) -> None:
        self._settings = settings
        self._ignores = cache(lambda path: Ignores(project.parsed(path)))

    def covers(self, code: str, *locations: FileSpan) -> bool:
        for path, span in locations:
            with suppress(SourceError):
                if self._ignores(path).covers(span.line, code):
                    return True
        return code in self._settings.ignore


def _concerns(report: Report, path: Path) -> bool:
    """What is merely suspect in an installed package is not the user's to mend."""
    if report.severity == "warning" and report.location.path != path and installed_as(report.location.path):
        return False
    return any(location.path == path for location in (report.location, *report.calls))


def _placed(project: Project, path: Path, report: Report, others: list[Report], cause: Cause) -> Diagnostic:
    """A failure inside another file is shown on this file's last call that leads there."""
    # Editors lay out a table only in the message itself.
    tables = [each for each in report.notes if each.kind is OriginKind.TABLE]
    message = "\n".join([report.message, *(table.note for table in tables)])
    notes = [Note(each.location, each.note) for each in report.notes if each.location and each not in tables]
    notes += [Note(other.location, other.message) for other in others]
    notes += cause.notes
    location, calls, elsewhere = report.location, list(report.calls), None
    if location.path != path:
        last = max(index for index, call in enumerate(calls) if call.path == path)
        notes.insert(0, Note(location, "it fails here" if report.severity == "error" else "it happens here"))
        elsewhere, location, calls = location, calls[last], calls[:last]
    notes += [Note(call, "called from here", is_call=True) for call in reversed(calls)]
    fixes = [cause.fix] if cause.fix else []
    offered = [each.problem.fix for each in (*others, report) if each is report or each.severity == "warning"]
    by_title: dict[str, list[Edit]] = {}
    for fix in offered:
        if fix and _is_safe(project, path, fix):
            by_title.setdefault(fix.title, []).extend(_edits(fix))
    fixes += [Action(title, tuple(edits)) for title, edits in by_title.items()]
    unique = tuple(dict.fromkeys(notes))
    return Diagnostic(report.code, report.severity, message, location, unique, tuple(fixes), elsewhere)


def _is_safe(project: Project, path: Path, fix: Fix) -> bool:
    """A number replaces only numbers: `sizes[i]` may serve other layers too."""
    if fix.location.path != path and installed_as(fix.location.path):
        return False
    old = parse_expression(project.parsed(fix.location.path).source.excerpt(fix.location.span))
    return not fix.template.isdecimal() or (old is not None and not mentions(old).names)


def _edits(fix: Fix) -> list[Edit]:
    path, span = fix.location
    before, kept, after = fix.template.partition("{}")
    if not kept:
        return [Edit(fix.location, fix.template)]
    edits = Edit.insertion(path, *span[:2], before), Edit.insertion(path, *span[2:], after)
    return [edit for edit in edits if edit.text]
