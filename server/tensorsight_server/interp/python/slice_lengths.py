"""Slices such as `data[i + 1 : i + n + 1]`, whose length is plain even where `i` is not known."""

import ast
from collections.abc import Iterator

from ...dims import Dim, at_most, symbol
from ...values import Int, Tensor, Unknown, Value
from ..core.machine import Machine
from .conditions import peek

Term = tuple[int, ast.expr]


def window(m: Machine, node: ast.Slice, start: Value) -> tuple[Int, Int] | None:
    """Bounds as far apart as the real ones, at a start that is taken to leave room for the window."""
    if isinstance(start, Int) and (start.dim.value is not None or at_most(0, start.dim) is not None):
        return None
    if not (node.lower and node.upper and isinstance(start, Int | Tensor | Unknown)):
        return None
    left = [*_terms(node.upper, 1), *_terms(node.lower, -1)]
    length = Dim(0)
    while left:
        sign, term = left.pop()
        if any(isinstance(inner, ast.Call | ast.NamedExpr) for inner in ast.walk(term)):
            return None  # it may give another value each time
        twin = next(
            (other for other in left if other[0] != sign and ast.dump(other[1]) == ast.dump(term)), None
        )
        if twin:
            left.remove(twin)
        elif isinstance(value := peek(m, term), Int):
            length += value.dim * sign
        else:
            return None
    first = symbol(None, low=0, guessed=True)
    return (Int(first), Int(first + length)) if at_most(0, length) else None


def _terms(node: ast.expr, sign: int) -> Iterator[Term]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        yield from _terms(node.left, sign)
        yield from _terms(node.right, sign if isinstance(node.op, ast.Add) else -sign)
    else:
        yield sign, node
