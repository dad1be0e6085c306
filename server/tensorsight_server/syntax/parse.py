"""Parsing that survives half-typed code and syntax newer than this Python.

A statement that does not parse is replaced by a stand-in on the same lines, so every other node keeps
its position. A stand-in still binds its targets, to a name that resolves to nothing: otherwise a variable
would keep the shape that it had before the broken line.
"""

import ast
import re
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass

from tensorsight_server.syntax.changes import Change
from tensorsight_server.syntax.source import Positioned, Source, SourceError
from tensorsight_server.syntax.statements import LogicalLine, split_statements

BROKEN = "__broken__"
MAX_REPAIRS = 60  # rounds; one round can mend every statement that is broken in itself

_PARSING = threading.RLock()  # CPython's parser keeps its recursion depth in state that threads share
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_TYPE_PARAMETERS = re.compile(r"((?:async\s+)?(?:def|class)\s+\w+)(\[[^\n]*?\])(?=\s*[(:])")
_TARGETS = re.compile(r"([\w.,*()\[\] ]+?)\s*(?::[^=]*|[-+*/@%&|^]*)=(?!=)")
_KEYWORD = re.compile(r"(?:async\s+)?(\w+)\s*(\w*)")
# What must surround a clause for it to parse alone.
_CONTEXT = {"elif": "if 0: pass\n", "else": "if 0: pass\n", "except": "try: pass\n", "finally": "try: pass\n"}
_CLAUSES = {"elif": f"elif {BROKEN}:", "else": "else:", "except": "except Exception:", "finally": "finally:"}


@dataclass(frozen=True, slots=True, eq=False)
class Parsed:
    source: Source
    tree: ast.Module
    broken_lines: frozenset[int]
    mended: list[str]  # the lines that `tree` stands for, stand-ins included

    def text_of(self, node: Positioned) -> str:
        """On one line."""
        return self.source.excerpt(self.source.span(node))


def parse(source: Source, earlier: Parsed | None = None) -> Parsed:
    """Raises SourceError for a file that nests too deeply or is hardly Python at all.

    What has not changed since `earlier` keeps its nodes.
    """
    lines = [_UNREADABLE.sub("?", line) for line in source.lines] if _UNREADABLE.search(source.text) else None
    lines = lines or list(source.lines)
    broken: set[int] = set()
    for attempt in range(MAX_REPAIRS):
        try:
            return Parsed(source, _parse_lines(lines, earlier), frozenset(broken), lines)
        except SyntaxError as error:
            statements = split_statements("\n".join(lines))
            for statement, code in _repairs(statements, error, everywhere=attempt == 2):
                replacement = (statement.indent + code).split("\n")
                count = statement.last + 1 - statement.first
                lines[statement.first : statement.last + 1] = (replacement + [""] * count)[:count]
                if BROKEN in code or code in ("pass", ""):
                    broken.update(range(statement.first + 1, statement.last + 2))
        except (RecursionError, MemoryError) as error:
            raise SourceError(f"{source.path.name} nests too deeply for Python's parser") from error
    raise SourceError(f"{source.path.name} has too many syntax errors to analyse")


def _parse_lines(lines: list[str], earlier: Parsed | None) -> ast.Module:
    if earlier:
        with suppress(SyntaxError):  # it may be right as a part of the whole
            return Change(earlier.mended, lines, _parse_quietly).applied_to(earlier.tree)
    return _parse_quietly("\n".join(lines))


def parse_expression(text: str) -> ast.expr | None:
    try:
        body = _parse_quietly(text.strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return body[0].value if len(body) == 1 and isinstance(body[0], ast.Expr) else None


def parses(text: str) -> bool:
    try:
        _parse_quietly(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _parse_quietly(text: str) -> ast.Module:
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # invalid escapes in the user's strings are not ours to report
        return ast.parse(text)


def _repairs(
    statements: list[LogicalLine], error: SyntaxError, everywhere: bool
) -> list[tuple[LogicalLine, str]]:
    """Statements and their new code."""
    line = (error.lineno or 1) - 1
    at = max((i for i, statement in enumerate(statements) if statement.first <= line), default=0)
    nearby = range(len(statements)) if everywhere else range(max(at - 2, 0), min(at + 1, len(statements)))
    broken = [i for i in nearby if not _parses_alone(statements[i].code)]
    if broken:
        return [(statements[i], _stand_in(statements[i].code, _has_block(statements, i))) for i in broken]
    if error.msg.startswith("expected an indented block"):
        for i in range(at, -1, -1):
            if statements[i].code.endswith(":") and not _has_block(statements, i):
                is_match = statements[i].code.startswith("match")
                return [(statements[i], "pass" if is_match else statements[i].code + " pass")]
    if "'except' or 'finally'" in error.msg:
        for i in range(at, -1, -1):
            if statements[i].code.startswith("try") and not _has_handler(statements, i):
                return [(statements[i], f"if {BROKEN}:" if _has_block(statements, i) else "pass")]
    if not statements:
        return []
    if (
        at
        and statements[at - 1].code.startswith("@")
        and not statements[at].code.startswith(("def", "class"))
    ):
        return [(statements[at - 1], "")]
    culprit = statements[at]
    if _has_block(statements, at) and culprit.code.endswith(":") and BROKEN not in culprit.code:
        return [(culprit, f"if {BROKEN}:")]
    block = statements[at + 1 : _block_end(statements, at)]
    if error.msg == "unexpected indent":  # its neighbours at the same depth would each take a round
        block = statements[at + 1 : _block_end(statements, at - 1) if at else at + 1]
    return [(statement, "") for statement in (culprit, *block)]


def _block_end(statements: list[LogicalLine], header: int) -> int:
    width = len(statements[header].indent.expandtabs())
    following = range(header + 1, len(statements))
    return next((i for i in following if len(statements[i].indent.expandtabs()) <= width), len(statements))


def _has_block(statements: list[LogicalLine], header: int) -> bool:
    return _block_end(statements[header : header + 2], 0) > 1


def _has_handler(statements: list[LogicalLine], header: int) -> bool:
    after = statements[_block_end(statements, header) :][:1]
    return any(
        s.indent == statements[header].indent and s.code.startswith(("except", "finally")) for s in after
    )


def _parses_alone(code: str) -> bool:
    keyword = found[1] if (found := _KEYWORD.match(code)) else ""
    if code.startswith("@"):
        code += "\ndef f(): pass"
    elif code.endswith(":"):
        code += "\n case _: pass" if keyword == "match" else " pass"
        if keyword == "case":
            code = "match 0:\n " + code
    if keyword == "try":
        code += "\nfinally: pass"
    return parses(_CONTEXT.get(keyword, "") + code)


def _stand_in(code: str, has_block: bool) -> str:
    keyword, name = found.groups() if (found := _KEYWORD.match(code)) else ("", "")
    candidates = [_TYPE_PARAMETERS.sub(lambda generic: generic[1] + " " * len(generic[2].encode()), code, 1)]
    if code.startswith("@"):
        return ""
    if has_block:
        candidates.append(code + ":")
        if keyword == "def":
            candidates += [code + "):", f"def {name}(*{BROKEN}):"]
        elif keyword == "class":
            candidates.append(f"class {name}({BROKEN}):")
        elif keyword == "for":
            candidates.append(f"{code.partition(' in ')[0]} in {BROKEN}:")
        candidates.append(_CLAUSES.get(keyword, f"if {BROKEN}:"))
    elif keyword == "return":
        candidates.append(f"return {BROKEN}")
    elif targets := _TARGETS.match(code):
        candidates.append(f"{targets[1]} = {BROKEN}")
    return next((candidate for candidate in candidates if _parses_alone(candidate)), "pass")
