"""Finds the statement and the function at a position, for answers that read or edit the code around it."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorsight_server.interp import Analysis, ShapeEntry
from tensorsight_server.syntax.outline import Def, lines_of, own_statements, parameters
from tensorsight_server.syntax.parse import Parsed

Scope = ast.Module | ast.ClassDef | Def


class Enclosing(NamedTuple):
    """The innermost statement, and the scopes around it from the module inwards."""

    statement: ast.stmt
    scopes: tuple[Scope, ...]

    def before(self) -> list[ast.stmt]:
        """The statements of the same scope that start on earlier lines."""
        return [each for each in own_statements(self.scopes[-1].body) if each.lineno < self.statement.lineno]


def enclosing(parsed: Parsed, line: int) -> Enclosing | None:
    scopes: tuple[Scope, ...] = (parsed.tree,)
    found = None
    while holding := [each for each in own_statements(scopes[-1].body) if line in lines_of(each)]:
        found = Enclosing(holding[-1], scopes)
        if not isinstance(found.statement, Def | ast.ClassDef):
            break
        scopes = (*scopes, found.statement)
    return found


def own_lines(statement: ast.stmt) -> range:
    """Those of a simple statement, or of a compound one's header."""
    block: Sequence[ast.stmt] = getattr(statement, "body", ())
    return (
        range(statement.lineno, max(block[0].lineno, statement.lineno + 1)) if block else lines_of(statement)
    )


def targets(statement: ast.stmt) -> Iterator[ast.Name | ast.Attribute]:
    """The variables and attributes that a statement assigns."""
    waiting: list[ast.expr] = []
    if isinstance(statement, ast.Assign):
        waiting = list(statement.targets)
    elif isinstance(statement, ast.AugAssign | ast.AnnAssign | ast.For):
        waiting = [statement.target]
    while waiting:
        target = waiting.pop(0)
        if isinstance(target, ast.Tuple | ast.List):
            waiting[:0] = target.elts
        elif isinstance(target, ast.Name | ast.Attribute):
            yield target


def parameters_in(scope: ast.AST) -> list[ast.arg]:
    return [node for node, _ in parameters(scope)] if isinstance(scope, Def) else []


def entry_at(analysis: Analysis, node: ast.Name | ast.Attribute | ast.arg | ast.Return) -> ShapeEntry | None:
    """What the analysis knows of this very node, and not of an expression that holds it."""
    span = analysis.source.span(node)
    if isinstance(node, ast.Attribute):
        entry = analysis.at(span.end_line, span.end_column - 1)
    else:
        entry = analysis.at(span.line, span.column)
    is_same = entry and entry.span[:2] == span[:2] and (entry.span == span or isinstance(node, ast.arg))
    return entry if is_same else None
