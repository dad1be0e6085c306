"""The source expression that an instruction of the user's code evaluates. Imports no torch."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
from types import CodeType

from tensorsight.capture.users_warnings import silenced

_EXPRESSIONS = (ast.Call, ast.BinOp, ast.Subscript, ast.Compare)
_STATEMENTS = (ast.Assign, ast.AugAssign, ast.Assert, ast.Expr, ast.Return, ast.If)
LOOPS = (ast.For, ast.While)
_KINDS = (*_EXPRESSIONS, *_STATEMENTS, *LOOPS)


@functools.lru_cache(maxsize=4)
def nodes_in(source: str) -> list[ast.expr | ast.stmt]:
    """The loops, and the expressions and statements that can raise an error. Outer nodes come first."""
    try:
        with silenced():  # Python has already given its own
            return [node for node in ast.walk(ast.parse(source)) if isinstance(node, _KINDS)]
    except (SyntaxError, ValueError):
        return []


def expression_at(code: CodeType, offset: int) -> ast.AST | None:
    """Where the instruction is no expression's, as in unpacking, its statement."""
    spans = itertools.islice(code.co_positions(), max(offset, 0) // 2, None)
    line, end_line, column, end_column = next(spans, (None, None, None, None))
    statement: ast.AST | None = None
    for node in nodes_in("".join(linecache.getlines(code.co_filename))):
        if isinstance(node, ast.expr):
            # A method call that is spread over lines starts at the method's name.
            starts = node.lineno != line or node.col_offset == column
            if starts and (node.end_lineno, node.end_col_offset) == (end_line, end_column):
                return node
        elif not isinstance(node, LOOPS) and node.lineno <= (line or 0) <= (node.end_lineno or 0):
            statement = node.test if isinstance(node, ast.If) else node
    return statement
