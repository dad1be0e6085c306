"""Comparing sizes.

`B` and `T` are neither equal nor different, since a batch may be as long as a sequence. Every answer
here is a proof or "cannot tell". None of them looks at `guessed`: whoever reports a problem must.
"""

from collections.abc import Iterator
from enum import Enum
from math import gcd, inf

from . import algebra, poly
from .dim import Dim, Symbol, substitute_symbols
from .poly import Expr


class Relation(Enum):
    EQUAL = "equal"
    DIFFERENT = "different"
    UNDECIDED = "undecided"


_MOST_CASES = 4

EQUAL, DIFFERENT, UNDECIDED = Relation.EQUAL, Relation.DIFFERENT, Relation.UNDECIDED


def _difference(left: Expr, right: Expr) -> Expr:
    difference = poly.subtract(left, right)
    if any(atom.exact for atom in poly.parts(difference)):
        return algebra.rewrite(difference, lambda _: None, loosen=True)
    return difference


def compare(left: Dim, right: Dim | int) -> Relation:
    first, second = left.form, right if isinstance(right, int) else right.form
    if first == second:
        return EQUAL
    if isinstance(first, int) and isinstance(second, int):
        return DIFFERENT
    gap = _difference(first, second)
    if isinstance(gap, int):
        return DIFFERENT if gap else EQUAL
    if gap.terms.get((), 0) % gcd(*(factor for monomial, factor in gap.terms.items() if monomial)):
        return DIFFERENT
    if algebra.is_nonnegative(poly.subtract(gap, 1)) or algebra.is_nonnegative(poly.subtract(-1, gap)):
        return DIFFERENT
    gaps = possible_values(Dim(gap))
    return DIFFERENT if gaps and 0 not in gaps else UNDECIDED


def at_most(left: Dim | int, right: Dim | int) -> bool | None:
    """Whether `left <= right`, or None if that cannot be told."""
    first, second = (side if isinstance(side, int) else side.form for side in (left, right))
    if isinstance(first, int) and isinstance(second, int):
        return first <= second
    gap = second if first == 0 else _difference(second, first)
    if algebra.is_nonnegative(gap):
        return True
    return False if algebra.is_nonnegative(poly.subtract(-1, gap)) else None


def less(left: Dim | int, right: Dim | int) -> bool | None:
    reverse = at_most(right, left)
    return None if reverse is None else not reverse


def _is_long(root: Symbol) -> bool:
    return isinstance(root.values, range) and len(root.values[: _MOST_CASES + 1]) > _MOST_CASES


def cases(*dims: Dim) -> Iterator[tuple[Symbol, int, list[int]]]:
    """For sizes that depend on one varying symbol alone: it, each value that it takes, and the sizes then.

    Of a long range of values, such as a loop's counter takes, only the ends are tried.
    """
    roots = {root for dim in dims for root in dim.symbols()}
    if len(roots) == 1:
        root = roots.pop()
        for value in (root.values[0], root.values[-1]) if _is_long(root) else root.values:
            sizes = [substitute_symbols(dim, {root: Dim(value)}).value for dim in dims]
            if None not in sizes:
                yield root, value, [size for size in sizes if size is not None]


def possible_values(dim: Dim) -> tuple[int, ...]:
    """The numbers that a size takes, in rising order; empty if they are not known."""
    if isinstance(dim.form, int):
        return (dim.form,)
    if any(not root.values or _is_long(root) for root in dim.symbols()):
        return ()
    return tuple(sorted({sizes[0] for _, _, sizes in cases(dim)}))


def bounds(dim: Dim) -> tuple[int, int] | None:
    """The least and the greatest value, if both are finite."""
    if values := possible_values(dim):
        return values[0], values[-1]
    low, high = poly.interval(dim.form)
    return None if low == -inf or high == inf else (int(low), int(high))
