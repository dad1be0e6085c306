"""Inlay hints: the shape after each assigned name, parameter, returned value and stage of a Sequential."""

from tensorsight_server.ide.common.records import Hint
from tensorsight_server.ide.hovers.shapes import Shapes
from tensorsight_server.interp import Role

MAX_HINT = 72

_SIGNS = {Role.TARGET: ": ", Role.PARAMETER: ": ", Role.RETURN: " → ", Role.STAGE: " → "}


def hints(shapes: Shapes, lines: range | None = None) -> list[Hint]:
    return [
        Hint(span.end_line, span.end_column, _SIGNS[role] + _clipped(shape))
        for span, role, _, shape, _ in shapes.declared(lines)
    ]


def _clipped(shape: str) -> str:
    return shape if len(shape) <= MAX_HINT else f"{shape[: MAX_HINT - 1]}…"
