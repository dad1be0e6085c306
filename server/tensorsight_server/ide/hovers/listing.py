"""A file's lines with their shapes beside them, for a terminal or a notebook's output."""

from tensorsight.trace.text import printable
from tensorsight_server.ide.hovers.shapes import Shapes
from tensorsight_server.interp import Role

MAX_CODE_WIDTH = 80  # longer lines do not push the others' shapes to the right


def shapes_by_line(shapes: Shapes) -> dict[int, str]:
    found: dict[int, list[str]] = {}
    for span, role, label, shape in shapes.declared():
        name = "→" if role in (Role.RETURN, Role.STAGE) else f"{label}:"
        found.setdefault(span.end_line, []).append(f"{name} {shape}")
    return {line: "  ".join(each) for line, each in found.items()}


def aligned(lines: list[str], shapes: list[str]) -> list[tuple[str, str]]:
    """Each line, padded if it has shapes, with the comment that goes after it."""
    code = [printable(line.replace("\f", "").expandtabs(4).rstrip()) for line in lines]
    widths = [len(line) for line, shape in zip(code, shapes, strict=True) if shape]
    column = max((width for width in widths if width <= MAX_CODE_WIDTH), default=0)
    return [
        (line.ljust(column), f"  # {printable(shape)}") if shape else (line, "")
        for line, shape in zip(code, shapes, strict=True)
    ]
