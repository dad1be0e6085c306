"""Prints a polynomial as a Python expression that evaluates to the same number."""

from .algebra import Formula
from .poly import Atom, Expr, Leaf, Monomial, lone_atom, lone_term, parts


def show(expr: Expr) -> str | None:
    """None if some part has no name."""
    if isinstance(lone := lone_atom(expr), Leaf):
        return lone.label
    if any(isinstance(atom, Leaf) and atom.label is None for atom in parts(expr)):
        return None
    return _sum(expr)


def _sum(expr: Expr) -> str:
    if isinstance(expr, int):
        return str(expr)
    ordered = sorted(expr.terms.items(), key=lambda term: (term[1] < 0, not term[0]))
    text = ""
    for monomial, factor in ordered:
        if text:
            text += (" - " if factor < 0 else " + ") + _term(monomial, abs(factor), alone=True)
        else:
            text = "-" * (factor < 0) + _term(monomial, abs(factor), alone=factor > 0)
    return text


def _term(monomial: Monomial, factor: int, alone: bool) -> str:
    if not monomial:
        return str(factor)
    if alone and factor == 1 and len(monomial) == 1:
        return _atom(monomial[0])
    return "*".join([str(factor)] * (factor != 1) + [_factor(atom) for atom in monomial])


def _factor(atom: Atom) -> str:
    return f"({_atom(atom)})" if isinstance(atom, Formula) and atom.operator in ("//", "%") else _atom(atom)


def _atom(atom: Atom) -> str:
    if not isinstance(atom, Formula):
        assert isinstance(atom, Leaf)
        return str(atom.label)
    if atom.operator == "()":
        return f"({_sum(atom.operands[0])})"
    left, right = atom.operands
    if atom.operator in ("min", "max"):
        return f"{atom.operator}({_sum(left)}, {_sum(right)})"
    top = _sum(left) if lone_term(left) else f"({_sum(left)})"
    divisor = lone_atom(right)
    bottom = _factor(divisor) if divisor else str(right) if isinstance(right, int) else f"({_sum(right)})"
    return f"{top}{atom.operator}{bottom}"
