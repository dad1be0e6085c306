"""A file's lines with their shapes beside them, for a terminal or a notebook's output."""

from tensorsight.trace.text import printable
from tensorsight_server.ide.hovers.shapes import Shapes
from tensorsight_server.interp import Role
from tensorsight_server.syntax.spans import Span

MAX_CODE_WIDTH = 80  # longer lines do not push the others' shapes to the right


def shapes_by_line(shapes: Shapes) -> dict[int, str]:
    """A listing has no hover, so sizes stand beside the names, and a short name's formula where it is new."""
    found: dict[int, list[str]] = {}
    explained: set[tuple[str, str]] = set()
    for span, role, label, shape, entry in shapes.declared():
        name = "→" if role in (Role.RETURN, Role.STAGE) else f"{label}:"
        words = [name, shape, *_sizes(shapes, span)]
        for short, formula in entry.formulas.items() if entry else ():
            if entry and (entry.function, short) not in explained:
                explained.add((entry.function, short))
                words.append(f"where {short} = {formula}")
        found.setdefault(span.end_line, []).append(" ".join(words))
    return {line: "  ".join(each) for line, each in found.items()}


def _sizes(shapes: Shapes, span: Span) -> list[str]:
    hover = shapes.describe(span.end_line, span.end_column - 1)
    return [line.strip() for line in hover.code[1:2]] if hover and hover.span == span else []


def legend(shapes: Shapes) -> str:
    """What the letters in a listing are, if it has any."""
    entries = filter(None, (each.entry for each in shapes.declared()))
    letters = sorted({letter for entry in entries for letter in entry.letters})
    meaning = "sizes that the code does not name. Within a function, each letter is one size"
    return f"# {', '.join(letters)}: {meaning}." if letters else ""


def aligned(lines: list[str], shapes: list[str]) -> list[tuple[str, str]]:
    """Each line, padded if it has shapes, with the comment that goes after it."""
    code = [printable(line.replace("\f", "").expandtabs(4).rstrip()) for line in lines]
    widths = [len(line) for line, shape in zip(code, shapes, strict=True) if shape]
    column = max((width for width in widths if width <= MAX_CODE_WIDTH), default=0)
    return [
        (line.ljust(column), f"  # {printable(shape)}") if shape else (line, "")
        for line, shape in zip(code, shapes, strict=True)
    ]
