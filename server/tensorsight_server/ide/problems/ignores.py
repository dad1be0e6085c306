"""`# tensorsight: ignore[code]`. It covers the statement that it ends a line of, or the one below it."""

import re
from collections.abc import Iterator

from tensorsight.trace.codes import HEALTH_CODES, IGNORE_COMMENT
from tensorsight_server.ide.common.codes import CODES, complaint
from tensorsight_server.ide.common.enclosing import enclosing, own_lines
from tensorsight_server.ide.common.records import Action, Diagnostic, Edit
from tensorsight_server.syntax.comments import comments
from tensorsight_server.syntax.parse import Parsed
from tensorsight_server.syntax.spans import FileSpan, Span

_CODE = re.compile(r"[^,\s]+")


class Ignores:
    """The ignore comments of one file."""

    def __init__(self, parsed: Parsed) -> None:
        self._parsed = parsed
        self._comments = comments(parsed.source, IGNORE_COMMENT)

    def covers(self, line: int, code: str) -> bool:
        if not self._comments:
            return False
        place = enclosing(self._parsed, line)
        lines = own_lines(place.statement) if place else range(0)
        lines = lines if line in lines else range(line, line + 1)
        above = self._comments.get(lines.start - 1)
        nearby = [self._comments.get(number) for number in lines] + [
            above if above and above.is_alone else None
        ]
        return any(
            found[1] is None or code in _CODE.findall(found[1])
            for comment in filter(None, nearby)
            for found in IGNORE_COMMENT.finditer(comment.text)
        )

    def unknown_codes(self) -> Iterator[Diagnostic]:
        """A misspelt code silences nothing, which would otherwise be a puzzle."""
        for line, comment in self._comments.items():
            for found in IGNORE_COMMENT.finditer(comment.text):
                for code in _CODE.finditer(found[1] or ""):
                    if code[0] not in CODES and code[0] not in HEALTH_CODES:
                        start = comment.column + found.start(1) + code.start()
                        at = FileSpan(self._parsed.source.path, Span(line, start, line, start + len(code[0])))
                        yield Diagnostic("unknown-code", "hint", complaint(code[0]), at)


def ignoring(parsed: Parsed, diagnostic: Diagnostic) -> Action:
    """The action that writes the comment, or adds the code to the one that is there."""
    source, code = parsed.source, diagnostic.code
    place = enclosing(parsed, line := diagnostic.location.span.line)
    if place and not hasattr(place.statement, "body"):  # an earlier line may end inside a string, or in `\`
        line = own_lines(place.statement)[-1]
    text = source.lines[line - 1]
    comment = comments(source).get(line)
    found = comment and IGNORE_COMMENT.search(comment.text)
    if comment and found and found[1]:
        edit = Edit.insertion(source.path, line, comment.column + found.end(1), f", {code}")
    elif text.endswith("\\") and not comment and place:
        first = place.statement.lineno
        indent = source.lines[first - 1][: place.statement.col_offset]
        edit = Edit.insertion(source.path, first, 0, f"{indent}# tensorsight: ignore[{code}]\n")
    else:
        edit = Edit.insertion(source.path, line, len(text.rstrip()), f"  # tensorsight: ignore[{code}]")
    return Action(f"Ignore {code} here", (edit,))
