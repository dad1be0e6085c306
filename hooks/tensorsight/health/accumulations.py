"""The statements of the user's code that may add a tensor to a total or a collection. Imports no torch."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator
from types import CodeType

from tensorsight.capture.expressions import LOOPS, nodes_in

_ADDERS = re.compile(r"(append|extend|add|update|insert|setdefault|log|push|put|record|store|track).*")
_CONVERSIONS, _DETACHERS = ("float", "int", "len"), ("item", "detach", "data", "tolist", "numpy")


def accumulations(code: CodeType, running: int) -> list[tuple[int, ast.expr]]:
    """Each line with what it adds to. First come those in the loops around the line that is running."""
    lines = {line for _, _, line in code.co_lines()}
    nodes = [node for node in nodes_in("".join(linecache.getlines(code.co_filename))) if node.lineno in lines]
    spans = (range(node.lineno, (node.end_lineno or 0) + 1) for node in nodes if isinstance(node, LOOPS))
    loops = [span for span in spans if running in span]
    found = [(node.lineno, target) for node in nodes if (target := _target_of(node)) is not None]
    return sorted(
        found, key=lambda pair: (sum(pair[0] not in span for span in loops), abs(pair[0] - running))
    )


def _target_of(node: ast.AST) -> ast.expr | None:
    """If it adds to something, by an assignment or by a method that is named for it."""
    match node:
        case ast.AugAssign(target=target, value=value) | ast.Assign([ast.Subscript() as target], value):
            return _whole(target) if any(_attached(value)) else None
        case ast.Assign(targets=[target], value=value):
            return target if ast.unparse(target) in _attached(value) else None
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr=method)) as call):
            is_attached = any(name for part in (*call.args, *call.keywords) for name in _attached(part))
            return _whole(target) if is_attached and _ADDERS.fullmatch(method) else None
    return None


def _whole(target: ast.expr) -> ast.expr:
    return _whole(target.value) if isinstance(target, ast.Subscript) else target


def _attached(node: ast.AST) -> Iterator[str]:
    """The variables and attributes whose graphs an expression may keep."""
    match node:
        case ast.Call(func=ast.Name(id=name)) if name in _CONVERSIONS:
            return
        case ast.Attribute(attr=name) if name in _DETACHERS:
            return
        case ast.Name() | ast.Attribute():
            yield ast.unparse(node)
    for child in ast.iter_child_nodes(node):
        yield from _attached(child)
