"""Inlay hints: the shape after each assigned name, parameter, returned value and stage of a Sequential."""

from tensorsight_server.ide import wording
from tensorsight_server.ide.records import Hint
from tensorsight_server.interp import Analysis, Entry, Role

MAX_HINT = 72

_SIGNS = {Role.TARGET: ": ", Role.PARAMETER: ": ", Role.RETURN: " → ", Role.STAGE: " → "}


def hinted(analysis: Analysis, lines: range | None = None) -> list[tuple[Entry, str]]:
    """The entries worth a hint, in source order, each with its shape. A guess ends in `?`."""
    found = []
    for entry in analysis.entries(roles=_SIGNS.keys()):
        if (lines is None or entry.span.end_line in lines) and wording.says_something(entry.value):
            found.append((entry, f"{wording.summary(entry.value)}{'?' if entry.guess else ''}"))
    return sorted(found, key=lambda pair: (pair[0].span.end_line, pair[0].span.end_column))


def hints(analysis: Analysis, lines: range | None = None) -> list[Hint]:
    return [
        Hint(entry.span.end_line, entry.span.end_column, _SIGNS[entry.role] + _clipped(shape))
        for entry, shape in hinted(analysis, lines)
    ]


def _clipped(shape: str) -> str:
    return shape if len(shape) <= MAX_HINT else f"{shape[: MAX_HINT - 1]}…"
