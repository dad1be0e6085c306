"""The comments of a text that may not parse. A `#` inside a string starts none."""

import re
from typing import NamedTuple

from tensorsight_server.syntax.source import Source
from tensorsight_server.syntax.statements import TOKEN

_ANY = re.compile("#")


class Comment(NamedTuple):
    column: int
    text: str  # from its `#` to the end of the line
    is_alone: bool  # on a line without code


def comments(
    source: Source, pattern: re.Pattern[str] = _ANY, lines: range | None = None
) -> dict[int, Comment]:
    """By line, those in which the pattern is found. A file without any costs one search.

    `lines` limits the search, and must start where a statement does.
    """
    if not pattern.search(source.text):
        return {}
    line, counted, found = lines.start if lines else 1, 0, {}
    text = "\n".join(source.lines[line - 1 : lines.stop - 1 if lines else None])
    for token in TOKEN.finditer(text):
        if token.lastgroup == "comment" and pattern.search(token[0]):
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            code = source.lines[line - 1][: -len(token[0])]
            found[line] = Comment(len(code), token[0], not code.strip())
    return found
