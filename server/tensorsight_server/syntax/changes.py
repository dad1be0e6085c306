"""Parsing only the statements that an edit has changed. The others keep their nodes, positions and all."""

import ast
from collections.abc import Callable, Sequence
from itertools import compress, count
from operator import ne


def common_start(old: Sequence[object], new: Sequence[object]) -> int:
    """How many leading items are equal."""
    return next(compress(count(), map(ne, old, new)), min(len(old), len(new)))


class Change:
    def __init__(self, old: list[str], new: list[str], parse: Callable[[str], ast.Module]) -> None:
        self._old, self._new, self._parse = old, new, parse
        self._start = common_start(old, new)
        # An added or removed line moves all that follows.
        self._stop = len(new) - common_start(old[::-1], new[::-1]) if len(old) == len(new) else len(old)

    def applied_to(self, tree: ast.Module) -> ast.Module:
        """`tree` is what the old lines parse to. Raises SyntaxError unless the change parses alone."""
        body = tree.body
        kept, start = self._cut_before(body, "") or (0, 0)
        resumed, stop = self._cut_after(body, "", start) or (len(body), len(self._new))
        lone = body[kept] if resumed == kept + 1 else None
        changed = self._class(lone) if isinstance(lone, ast.ClassDef) else None
        middle = [changed] if changed else self._parse("\n" * start + "\n".join(self._new[start:stop])).body
        return ast.Module([*body[:kept], *middle, *body[resumed:]], [])

    def _class(self, old: ast.ClassDef) -> ast.ClassDef | None:
        """None unless the change lies among its members, and leaves them members."""
        body, last = old.body, old.end_lineno or 0
        indent = self._old[body[0].lineno - 1][: body[0].col_offset]
        before = self._cut_before(body, indent) if indent.isspace() else None
        if before is None or self._stop > last or len(self._old) != len(self._new):
            return None
        kept, start = before
        resumed, stop = self._cut_after(body, indent, start) or (len(body), last)
        header = "\n" * (start - 2) + f"class _:\n{indent}pass\n"  # it fixes the indentation
        match self._parse(header + "\n".join(self._new[start:stop])).body if start > 1 else None:
            case [ast.ClassDef(body=[_, *middle]) as part] if middle:
                new = ast.copy_location(ast.ClassDef(**dict(ast.iter_fields(old))), old)
                new.body = [*body[:kept], *middle, *body[resumed:]]
                if resumed == len(body):
                    new.end_lineno, new.end_col_offset = part.end_lineno, part.end_col_offset
                return new
        return None

    def _cut_before(self, body: list[ast.stmt], indent: str) -> tuple[int, int] | None:
        return max((cut for cut in self._cuts(body, indent) if cut[1] <= self._start), default=None)

    def _cut_after(self, body: list[ast.stmt], indent: str, start: int) -> tuple[int, int] | None:
        return min(
            (cut for cut in self._cuts(body, indent) if cut[1] >= max(self._stop, start)), default=None
        )

    def _cuts(self, body: list[ast.stmt], indent: str) -> list[tuple[int, int]]:
        """The index of each statement that is sure to start a logical line, with that line's."""
        cuts = []
        for index, node in enumerate(body):
            decorators = getattr(node, "decorator_list", None)
            at = (decorators[0] if decorators else node).lineno - 1
            is_first = self._old[at].startswith(indent + "@" * bool(decorators))
            if is_first and node.col_offset == len(indent) and not (at and self._old[at - 1].endswith("\\")):
                cuts.append((index, at))
        return cuts
