"""What to ask a paused program about its tensors, and what to show of its answer.

The answer is that of `tensorsight.debugging.probe`.
"""

import re
from collections.abc import Callable
from typing import Any

from tensorsight.trace.text import printable
from tensorsight_server.ide.common.records import Description, Hint
from tensorsight_server.ide.hovers.hover import shape_lines, shortened
from tensorsight_server.ide.paused.axes import axis_names
from tensorsight_server.ide.paused.scope import Home, Occurrence, ScopeAt
from tensorsight_server.interp import Analysis
from tensorsight_server.syntax.parse import Parsed

Json = dict[str, Any]

MAX_PATHS = 400  # the nearest to the paused line


class PausedFrame:
    """`analyse` gives the file's analysis, or None if its text may not be what is running."""

    def __init__(self, parsed: Parsed, line: int, analyse: Callable[[], Analysis | None]) -> None:
        self._parsed, self._scope, self._analyse = parsed, ScopeAt(parsed, line), analyse

    def pointed_at(self, line: int, column: int) -> tuple[Occurrence, Home] | None:
        """None also for a variable of another function, which is not this frame's of the same name."""
        scope, text = ScopeAt(self._parsed, line), "".join(self._parsed.source.lines[line - 1 : line])
        if column and re.match(r"\w\b", text[column - 1 :]):
            column -= 1  # over the right half of a name's last letter, the editor gives the position after it
        if (found := scope.at(line, column)) is None:
            return None
        home = scope.home(found.root)
        is_shared = home == self._scope.home(found.root) == "global"
        return (found, home) if scope.node is self._scope.node or is_shared else None

    def question(self, focus: tuple[str, Home | None] | None = None) -> Json:
        scope = self._scope
        nearest = sorted(scope.occurrences, key=lambda each: abs(each.span.line - scope.line))
        paths: list[tuple[str, Home | None]] = list(
            {each.path: scope.home(each.root) for each in nearest}.items()
        )
        if focus is None:
            return {"paths": paths[:MAX_PATHS], "focus": None}
        return {
            "paths": [*(each for each in paths[:MAX_PATHS] if each[0] != focus[0]), focus],
            "focus": focus[0],
        }

    def named(self, answer: Json) -> dict[str, Json]:
        """The facts of each tensor, with `axes`: a name or None for each."""
        shapes = {path: facts["shape"] for path, facts in answer["tensors"].items()}
        analysis = self._analyse() if shapes else None
        names = axis_names(self._scope, analysis, shapes, answer["integers"]) if analysis else {}
        # An op's operand is not in the text, but may be the very tensor that a variable holds.
        names |= {
            path: names.get(answer["tensors"][path]["alias"], []) for path in answer["op"] if path in shapes
        }
        return {
            path: facts | {"axes": names.get(path) or [None] * len(facts["shape"])}
            for path, facts in answer["tensors"].items()
        }

    def describe(self, pointed: Occurrence, facts: Json) -> Description:
        sizes = ["?" if size is None else str(size) for size in facts["shape"]]
        dims = [name or size for name, size in zip(facts["axes"], sizes, strict=True)]
        code = shape_lines(shortened(pointed.path), _listed(dims), [_listed(sizes)] * (dims != sizes))
        lines = [
            " · ".join([facts["dtype"], facts["device"], *facts["traits"]]),
            facts["values"],
            f"`{facts['listed']}`" if facts["listed"] and facts["shape"] else "",
            f"Its value now, at the pause{'; names inferred' if dims != sizes else ''}.",
        ]
        return Description(pointed.span, code, lines)

    def inline_values(self, answer: Json) -> list[Hint]:
        """A tensor stands on the line that made it, or if that is in doubt, on the paused line."""
        scope, tensors = self._scope, self.named(answer)
        places = {path: (scope.line, at) for at, path in enumerate(answer["op"])}
        for path in tensors:
            made = scope.assignments(path)
            if len(made) == 1 and made[0].span.line < scope.line:
                places.setdefault(path, made[0].span[:2])
        for each in scope.on_the_line():
            places.setdefault(each.path, (scope.line, len(answer["op"]) + each.span.column))
        return [
            Hint(*place, _glance(path, tensors[path])) for path, place in places.items() if path in tensors
        ]

    def others(self, answer: Json) -> list[Occurrence]:
        """The variables up to the paused line that are not tensors."""
        names = [each for each in self._scope.occurrences if each.path == each.root]
        return [
            each
            for each in names
            if each.path not in answer["tensors"] and each.span.line <= self._scope.line
        ]


def _glance(path: str, facts: Json) -> str:
    sizes = ["?" if size is None else str(size) for size in facts["shape"]]
    dims = [f"{name}={size}" if name else size for name, size in zip(facts["axes"], sizes, strict=True)]
    kind = f"{shortened(path)}: {_listed(dims)} {facts['dtype']} {facts['device']}"
    return printable(" · ".join(filter(None, [kind, facts["values"]])))


def _listed(items: list[str]) -> str:
    return f"[{', '.join(items)}]"
