"""Shift-Tab: a shape goes above the usual help, which is left as it is."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, NamedTuple

from IPython.utils.tokenutil import token_at_cursor

from tensorsight.jupyter import markup
from tensorsight.jupyter.cells import Cells
from tensorsight.trace.text import printable

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

Reply = dict[str, Any]

_DOTTED_NAME = re.compile(r"(?<![\w.)\]])[^\W\d]\w*(?:\.\w+)*$")
_CODE = re.compile(r"`([^`]+)`")  # a hover's Markdown, but this help is plain text
_FUNCTION = re.compile(r"\s*(?:async +)?def\b")


class _Addition(NamedTuple):
    lines: list[str]
    caption: str  # for the usual help, where that is about something else


_NOTHING = _Addition([], "")


class Inspector:
    def __init__(self, cells: Cells, shell: InteractiveShell, kernel: Any) -> None:
        self._cells, self._shell, self._kernel = cells, shell, kernel
        self._usual, self._had_own = kernel.do_inspect, "do_inspect" in vars(kernel)
        self._is_on = True
        kernel.do_inspect = self._inspect

    def remove(self) -> None:
        self._is_on = False  # somebody may have wrapped ours since, and still call it
        if self._kernel.do_inspect == self._inspect:
            del self._kernel.do_inspect
            if self._had_own:
                self._kernel.do_inspect = self._usual

    def _inspect(self, code: str, cursor_pos: int, *args: Any, **kwargs: Any) -> Reply | Awaitable[Reply]:
        reply, addition = self._usual(code, cursor_pos, *args, **kwargs), _NOTHING
        with contextlib.suppress(Exception):  # the usual help is worth more than a word about our fault
            addition = self._describe(code, cursor_pos) if self._is_on else _NOTHING
        if not inspect.isawaitable(reply):
            return _with(reply, addition)

        async def later() -> Reply:
            return _with(await reply, addition)

        return later()

    def _describe(self, code: str, cursor: int) -> _Addition:
        if "torch" not in sys.modules and "torch" not in code:
            return _NOTHING
        from tensorsight.jupyter.shapes import describe_at

        *above, start = code[:cursor].split("\n")
        text = code.split("\n")[len(above)]
        path, end = _name_at(text, len(start))
        usual = token_at_cursor(code, cursor)  # what is being called, or some name before an assigned one
        name = path or usual
        is_live = name.partition(".")[0] in self._shell.user_ns and not _is_in_function([*above, text])
        if is_live:
            lines = self._live(name)
        else:
            lines = describe_at(self._cells, code, len(above) + 1, end - 1) if path else []
        return _Addition(lines, "" if is_live and name == usual else f"{usual} in the kernel:\n")

    def _live(self, path: str) -> list[str]:
        if "torch" not in sys.modules:
            return []
        from tensorsight.jupyter import live

        return live.describe(path, live.look_up(self._shell.user_ns, path))


def _name_at(line: str, column: int) -> tuple[str, int]:
    """The dotted name up to the end of the word at a cursor, and where it ends."""
    rest = re.match(r"\w*", line[column:])
    end = column + (rest.end() if rest else 0)
    name = _DOTTED_NAME.search(line, 0, end)
    return (name[0] if name else ""), end


def _is_in_function(lines: list[str]) -> bool:
    """Whether a name on the last line may be a local. Indentation decides: the code may be half typed."""
    if re.search(r"\blambda\b", lines[-1]):
        return True
    depth = sys.maxsize
    for line in reversed(lines):
        indent = len(line) - len(line.lstrip())
        if indent < depth and line.strip() and not line.lstrip().startswith(("#", ")")):
            if _FUNCTION.match(line):
                return True
            depth = indent
    return False


def _with(reply: Reply, addition: _Addition) -> Reply:
    if not addition.lines or reply.get("status") != "ok":
        return reply
    data, words = (
        dict(reply.get("data") or {}),
        "\n".join(printable(_CODE.sub(r"\1", line)) for line in addition.lines),
    )
    words += f"\n\n{addition.caption}" if data else ""
    data["text/plain"] = words + data.get("text/plain", "")
    if "text/html" in data:
        data["text/html"] = markup.code_block(list(map(markup.escape, words.split("\n")))) + data["text/html"]
    return reply | {"found": True, "data": data}
