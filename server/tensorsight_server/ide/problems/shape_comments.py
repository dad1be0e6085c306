"""Comments that state a shape, and the hint for one that the code contradicts.

People also write ranges, values, the input's shape and shapes without the batch in brackets, so a comment is
wrong only if no such reading fits.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from tensorsight_server.dims import Dim
from tensorsight_server.ide.common.enclosing import enclosing, entry_at, targets
from tensorsight_server.ide.common.records import Action, Diagnostic, Edit
from tensorsight_server.interp import Analysis, Role, ShapeEntry
from tensorsight_server.syntax.comments import Comment, comments
from tensorsight_server.syntax.parse import Parsed
from tensorsight_server.syntax.spans import FileSpan, Span
from tensorsight_server.values import Tensor, show_shape

_SIZE = r"[\w*+/ -]+"
_AXES = rf"(?:\({_SIZE}(?:,{_SIZE})*,?\)|\[{_SIZE}(?:,{_SIZE})*\])"
# The whole comment: `# (B, T)`, `# shape: [8, 3]`, `# [B, C, H, W] -> [B, N]`, up to any further `#`.
SHAPE_COMMENT = re.compile(
    rf"#[ \t]*(?P<word>shape\b[:= ]*)?(?:(?:{_AXES} *)?(?:->|=>|→) *)*(?P<shape>{_AXES})[ \t]*(?=#|\r?$)",
    re.MULTILINE | re.IGNORECASE,
)
_BATCH = re.compile(r"[BbNn]|bs|bsz|batch\w*")


def subject(analysis: Analysis, statement: ast.stmt) -> ShapeEntry | None:
    """The one tensor that a statement assigns or returns."""
    nodes = [statement] if isinstance(statement, ast.Return) else list(targets(statement))
    entry = entry_at(analysis, nodes[0]) if len(nodes) == 1 and not isinstance(statement, ast.For) else None
    return entry if entry and isinstance(entry.value, Tensor) else None


def shape_span(line: int, comment: Comment) -> Span | None:
    """Where a comment has its shape, if it is a shape comment."""
    found = SHAPE_COMMENT.match(comment.text)
    return found and Span(
        line, comment.column + found.start("shape"), line, comment.column + found.end("shape")
    )


def wrong_comments(analysis: Analysis, parsed: Parsed) -> Iterator[Diagnostic]:
    for line, comment in comments(parsed.source, SHAPE_COMMENT).items():
        found, span = SHAPE_COMMENT.match(comment.text), shape_span(line, comment)
        place = enclosing(parsed, line)
        if not (found and span and place and place.statement.end_lineno == line == place.statement.lineno):
            continue
        entry = subject(analysis, place.statement)
        if entry is None or entry.guess or not isinstance(entry.value, Tensor):
            continue
        claimed = [size.strip() for size in found["shape"][1:-1].rstrip(", ").split(",")]
        if (found["word"] or _reads_as_shape(claimed, entry.value)) and _contradicts(claimed, entry):
            others = analysis.entries(lines=range(line, line + 1))
            if all(_contradicts(claimed, other) for other in others if isinstance(other.value, Tensor)):
                yield _hint(entry, entry.value, found["shape"], FileSpan(parsed.source.path, span))


def _hint(entry: ShapeEntry, tensor: Tensor, claimed: str, location: FileSpan) -> Diagnostic:
    shape = show_shape(tensor.shape)
    name = "what is returned" if entry.role is Role.RETURN else f"`{entry.label}`"
    numbers = {_numbers(instance.value) for instance in entry.instances if isinstance(instance.value, Tensor)}
    sizes = f" = {numbers.pop()}" if len(numbers) == 1 and not numbers & {shape, None} else ""
    in_style = f"({shape[1:-1]})" if claimed.startswith("(") else shape
    fix = Action(f"Change the comment to {in_style}", (Edit(location, in_style),))
    message = f"the comment says {claimed}, but {name} is {shape}{sizes}"
    return Diagnostic("wrong-shape-comment", "hint", message, location, fixes=(fix,))


def _numbers(tensor: Tensor) -> str | None:
    values = [dim.value for dim in tensor.dims or ()]
    return None if None in values else str(values)


def _reads_as_shape(claimed: Sequence[str], tensor: Tensor) -> bool:
    """`(mean, std)` and `[0, 1]` do not."""
    if any(size.startswith(("-", "*", "0")) or size == "_" for size in claimed):
        return False
    if all(size.isdecimal() for size in claimed):
        return (len(claimed) > 2 and len(tensor.shape) > 1) or len(claimed) == len(tensor.shape) == 2
    return len(claimed) > 1 and bool(_BATCH.fullmatch(claimed[0]) or claimed[0] in map(str, tensor.shape))


def _contradicts(claimed: Sequence[str], entry: ShapeEntry) -> bool:
    seen = [instance.value for instance in entry.instances]
    return bool(seen) and all(isinstance(value, Tensor) and _cannot_be(claimed, value) for value in seen)


def _cannot_be(claimed: Sequence[str], tensor: Tensor) -> bool:
    dims = tensor.dims
    if dims is None or tensor.guessed or any(dim.guessed for dim in dims):
        return False
    readings: list[Sequence[Dim]] = [dims] if _BATCH.fullmatch(claimed[0]) else [dims, dims[1:]]
    return not any(len(axes) == len(claimed) and all(map(_may_be, claimed, axes)) for axes in readings)


def _may_be(size: str, dim: Dim) -> bool:
    return not size.isdecimal() or dim.value is None or size == str(dim.value)
