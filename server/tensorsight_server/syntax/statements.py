"""Cuts text that may not parse into logical lines.

An unclosed bracket or quote ends at the next line that is indented no further than its statement,
so one half-typed statement never swallows the rest of the file.
"""

import re
from typing import NamedTuple

TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<string>'''(?:\\.|[^\\])*?''' | \"\"\"(?:\\.|[^\\])*?\"\"\"
                 | '(?:\\.|[^\\'\n])*' | "(?:\\.|[^\\"\n])*")
      | (?P<joined>\\\n) | (?P<open>[(\[{]) | (?P<close>[)\]}]) | (?P<newline>\n)""",
    re.VERBOSE | re.DOTALL,
)
_NEXT_CODE = re.compile(r"(?:[ \t\f]*(?:#[^\n]*)?\n)*([ \t\f]*)([^\n]?)")
_HEADER = re.compile(r"(async|def|class|if|elif|for|while|with|except)\b")


class LogicalLine(NamedTuple):
    first: int  # index of its first line
    last: int
    indent: str
    code: str  # without the indent and any closing comment


def split_statements(text: str) -> list[LogicalLine]:
    """The logical lines of a text whose line breaks are all `\\n`."""
    statements = []
    text += "\n"
    position = line = 0
    while (start := _NEXT_CODE.match(text, position)) and start[2]:
        line += text.count("\n", position, start.start(2))
        code_end, position = _statement_end(text, start.start(2), len(start[1].expandtabs()))
        last = line + text.count("\n", start.start(2), position)
        if start[2] != "#":
            statements.append(LogicalLine(line, last, start[1], text[start.start(2) : code_end].rstrip()))
        line = last
    return statements


def _statement_end(text: str, start: int, indent: int) -> tuple[int, int]:
    """Where the code of a statement ends, and where its last line does."""
    depth, comment, resume = 0, (-1, -1), 0
    ends = []
    for token in TOKEN.finditer(text, start):
        kind = token.lastgroup
        if kind == "open":
            depth += 1
        elif kind == "close":
            depth -= 1
        elif kind == "comment":
            comment = token.span()
        elif kind == "newline" and token.start() >= resume:
            ends.append((comment[0] if comment[1] == token.start() else token.start(), token.start()))
            following = _NEXT_CODE.match(text, token.end())
            assert following
            goes_on = len(following[1].expandtabs()) > indent or following[2] in (")", "]", "}")
            if depth <= 0 or not goes_on:
                break
            resume = following.end()
    else:  # a final backslash took the last line break
        ends.append((len(text) - 1, len(text) - 1))
    if depth > 0 and _HEADER.match(text, start):  # the deeper lines are its block, not its brackets' content
        return ends[0]
    return ends[-1]
