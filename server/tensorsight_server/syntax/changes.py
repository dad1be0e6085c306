"""Which top-level statements an edit leaves as they were, text and positions alike."""

import ast
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple


class Change(NamedTuple):
    """If `lines` parse alone, the new text parses to `before`, then their statements, then `after`."""

    before: list[ast.stmt]
    lines: slice
    after: list[ast.stmt]


def common_start(old: Sequence[object], new: Sequence[object]) -> int:
    """How many leading items are equal."""
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))


def change_between(body: list[ast.stmt], old: Sequence[str], new: Sequence[str]) -> Change:
    """`body` is what the `old` lines parse to."""
    first = common_start(old, new)
    end = len(new) - common_start(old[::-1], new[::-1]) if len(old) == len(new) else len(old)
    cuts = [(at, line) for at, node in enumerate(body) if (line := _first_line(node, old)) is not None]
    kept, start = max((cut for cut in cuts if cut[1] <= first), default=(0, 0))
    resumed, stop = min((cut for cut in cuts if cut[1] >= max(end, start)), default=(len(body), len(new)))
    return Change(body[:kept], slice(start, stop), body[resumed:])


def _first_line(node: ast.stmt, lines: Sequence[str]) -> int | None:
    """Its index, unless the statement may share a logical line with the one before."""
    decorators = getattr(node, "decorator_list", None)
    at: int = (decorators[0] if decorators else node).lineno - 1
    starts_line = lines[at].startswith("@") if decorators else node.col_offset == 0
    return at if starts_line and not (at and lines[at - 1].endswith("\\")) else None
