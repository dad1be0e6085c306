"""One cause gives one diagnostic.

The other reports become its notes instead of being dropped, so an analysis that knows too little for the
first shows nothing that a better one had not.
"""

from collections.abc import Iterable, Mapping

from tensorsight_server.dims import OriginKind
from tensorsight_server.ide.problems.device_causes import Cause
from tensorsight_server.interp import Report

# Their one note is the cause, which the loss of training and that of validation may share.
_SHARING_A_CAUSE = (
    "softmax-before-cross-entropy",
    "sigmoid-before-bce-with-logits",
    "samples-mix-across-batch",
)


def by_cause(reports: Iterable[Report], causes: Mapping[Report, Cause]) -> dict[Report, list[Report]]:
    """Each report that is shown, with those of the same cause that become its notes."""
    shown: dict[Report, list[Report]] = {}
    for report in reports:
        if first := next((earlier for earlier in shown if _repeats(report, earlier, causes)), None):
            shown[first].append(report)
        else:
            warnings = [earlier for earlier in shown if _leads_to(earlier, report)]
            shown[report] = [each for warning in warnings for each in (warning, *shown.pop(warning))]
    return shown


def _repeats(report: Report, earlier: Report, causes: Mapping[Report, Cause]) -> bool:
    """Whether the same check, stray tensor, layer or pair of sizes is behind both."""
    if earlier.code == "failing-check" and report.calls[: len(earlier.calls)] == earlier.calls:
        return True  # it is what the check guards against
    if report in causes and earlier in causes:
        return bool(causes[report].notes) and causes[report].notes == causes[earlier].notes
    if any(note.kind is OriginKind.FAILING_LAYER and note in earlier.notes for note in report.notes):
        return True
    if report.severity == earlier.severity == "warning":
        lines = {(each.code, each.location.path, each.location.span.line) for each in (report, earlier)}
        return len(lines) == 1 or (report.code in _SHARING_A_CAUSE and report.notes == earlier.notes)
    sizes = {note for note in report.notes if note.kind is not OriginKind.TABLE}
    return report.severity == earlier.severity == "error" and len(sizes) > 1 and sizes <= set(earlier.notes)


def _leads_to(warning: Report, error: Report) -> bool:
    """Whether an error rests on what the warned-of line made."""
    if warning.severity != "warning" or error.severity != "error":
        return False
    if warning.code == "squeezed-batch" and error.code in ("rank-mismatch", "bad-axis"):
        return warning.calls[:1] == error.calls[:1]
    if warning.code == "unregistered-submodules" and error.code == "device-mismatch":
        return warning.location.path == error.location.path  # those layers stayed behind
    return any(note.location == warning.location for note in error.notes)
