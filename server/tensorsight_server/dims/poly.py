"""Integer polynomials over opaque atoms.

Invariant: an `Expr` is normalised when built. A constant is a plain `int`, a `Poly` has no zero
coefficient, and a monomial lists its atoms in order of creation. Equal polynomials are equal keys.

Nothing grows without bound: a result that is too large becomes an `opaque` integer, which is always true.
"""

from collections.abc import Iterator
from itertools import count
from math import inf
from operator import attrgetter
from typing import TypeAlias

MOST_TERMS = 64
_HIGHEST_DEGREE = 32
_LARGEST = 2**256  # products of two such numbers still compare with floats

_serials = count()
_by_serial = attrgetter("serial")


class Atom:
    """A factor that polynomial arithmetic cannot look into. Compared by identity."""

    __slots__ = ("__weakref__", "high", "low", "serial")
    operands: tuple["Expr", ...] = ()
    exact = False
    weight = 1  # how many atoms `atoms` finds in it

    def __init__(self, low: float, high: float) -> None:
        self.serial = next(_serials)
        self.low = low
        self.high = high


class Leaf(Atom):
    """An atom that prints as its label."""

    __slots__ = ("label",)
    label: str | None


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Poly:
    __slots__ = ("_hash", "_interval", "_parts", "atom", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = 0
        self._interval: tuple[float, float] | None = None
        self._parts: tuple[Atom, ...] | None = None
        self.atom: Atom | None = None  # if it is nothing but one, as most sizes are
        if len(terms) == 1:
            ((monomial, factor),) = terms.items()
            if factor == 1 and len(monomial) == 1:
                self.atom = monomial[0]
                self._parts = None if self.atom.operands else monomial

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Poly and self.terms == other.terms)

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash


Expr: TypeAlias = int | Poly


def of_atom(atom: Atom) -> Poly:
    return Poly({(atom,): 1})


def opaque(low: float = -inf, high: float = inf) -> Poly:
    """An integer that has no name and equals only itself."""
    leaf = Leaf(*_widened(low, high))
    leaf.label = None
    return of_atom(leaf)


def _widened(low: float, high: float) -> tuple[float, float]:
    return -inf if low < -_LARGEST else min(low, _LARGEST), inf if high > _LARGEST else max(high, -_LARGEST)


def _constant(number: int) -> Expr:
    return number if -_LARGEST < number < _LARGEST else opaque(number, number)


def terms_of(expr: Expr) -> Terms:
    if isinstance(expr, int):
        return {(): expr} if expr else {}
    return expr.terms


def from_terms(terms: Terms) -> Expr:
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not terms:
        return 0
    if len(terms) == 1 and () in terms:
        return _constant(terms[()])
    if len(terms) > MOST_TERMS:
        return opaque(*interval(Poly(terms)))
    for monomial, factor in terms.items():
        if len(monomial) > _HIGHEST_DEGREE or not -_LARGEST < factor < _LARGEST:
            return opaque(*interval(Poly(terms)))
    return Poly(terms)


def lone_term(expr: Expr) -> tuple[Monomial, int] | None:
    terms = terms_of(expr)
    return next(iter(terms.items())) if len(terms) == 1 else None


def lone_atom(expr: Expr) -> Atom | None:
    return None if isinstance(expr, int) else expr.atom


def atoms(expr: Expr) -> Iterator[Atom]:
    """Every atom, also those inside other atoms, with repeats."""
    if isinstance(expr, Poly):
        for monomial in expr.terms:
            for atom in monomial:
                yield atom
                for operand in atom.operands:
                    yield from atoms(operand)


def parts(expr: Expr) -> tuple[Atom, ...]:
    """Like `atoms`, but each only once, and remembered."""
    if type(expr) is not Poly:
        return ()
    if expr._parts is None:
        found: list[Atom] = []
        for monomial in expr.terms:
            for atom in monomial:
                found.append(atom)
                for operand in atom.operands:
                    found += parts(operand)
        expr._parts = tuple(dict.fromkeys(found))
    return expr._parts


def add(left: Expr, right: Expr, scale: int = 1) -> Expr:
    """`left + scale*right`."""
    if isinstance(right, int):
        if isinstance(left, int):
            return _constant(left + scale * right)
        if not right:
            return left
    elif left is right and scale == -1:
        return 0
    terms = dict(terms_of(left))
    for monomial, factor in terms_of(right).items():
        terms[monomial] = terms.get(monomial, 0) + scale * factor
    has_merged = isinstance(right, Poly) and len(terms) < len(terms_of(left)) + len(right.terms)
    return (
        _rejoin({key: factor for key, factor in terms.items() if factor}) if has_merged else from_terms(terms)
    )


def subtract(left: Expr, right: Expr) -> Expr:
    return add(left, right, -1)


def multiply(left: Expr, right: Expr) -> Expr:
    if isinstance(left, int):
        if isinstance(right, int):
            return _constant(left * right)
        left, right = right, left
    if isinstance(right, int):
        if right in (0, 1):
            return left if right else 0
        return _rejoin({monomial: factor * right for monomial, factor in terms_of(left).items()})
    terms: Terms = {}
    for first, first_factor in terms_of(left).items():
        for second, second_factor in right.terms.items():
            monomial = tuple(sorted(first + second, key=_by_serial)) if first and second else first or second
            terms[monomial] = terms.get(monomial, 0) + first_factor * second_factor
    return _rejoin(terms)


def _rejoin(terms: Terms) -> Expr:
    """Rewrites `d * (n//d)` as `n` where the division is known to be exact."""
    for monomial, factor in terms.items():
        for index, atom in enumerate(monomial):
            if atom.exact and (divisor := lone_term(atom.operands[1])) and not factor % divisor[1]:
                others = without(monomial[:index] + monomial[index + 1 :], divisor[0])
                if others is not None:
                    remaining = from_terms({key: value for key, value in terms.items() if key != monomial})
                    whole = multiply(from_terms({others: factor // divisor[1]}), atom.operands[0])
                    return add(_rejoin(terms_of(remaining)), whole)
    return from_terms(terms)


def without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    """The monomial with the divisor's atoms taken out, or None if one is missing."""
    remaining = list(monomial)
    for atom in divisor:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def divide(numerator: Expr, denominator: Expr) -> Expr | None:
    """The polynomial that gives the numerator when multiplied by the denominator, if there is one."""
    divisor = terms_of(denominator)
    if not divisor:
        return None
    lead = max(divisor, key=_degree_order)
    remaining = dict(terms_of(numerator))
    result: Terms = {}
    while remaining:
        top = max(remaining, key=_degree_order)
        monomial = without(top, lead)
        if monomial is None or remaining[top] % divisor[lead] or len(result) == MOST_TERMS:
            return None
        factor = result[monomial] = remaining[top] // divisor[lead]
        for other, other_factor in divisor.items():
            key = tuple(sorted(monomial + other, key=_by_serial))
            remaining[key] = remaining.get(key, 0) - factor * other_factor
            if not remaining[key]:
                del remaining[key]
    return from_terms(result)


def _degree_order(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]


def interval(expr: Expr) -> tuple[float, float]:
    """Bounds that treat every term as independent: quick, and never too tight."""
    if isinstance(expr, int):
        return expr, expr
    if expr._interval:
        return expr._interval
    total_low: float = 0
    total_high: float = 0
    for monomial, factor in expr.terms.items():
        low: float = factor
        high: float = factor
        for atom in monomial:
            if 0 < low <= high < _LARGEST and 0 < atom.low <= atom.high:
                low, high = low * atom.low, high * atom.high
            else:
                ends = _widened(low, high)
                corners = [a * b if a and b else 0 for a in ends for b in (atom.low, atom.high)]
                low, high = min(corners), max(corners)
        total_low = -inf if low == -inf else total_low + low
        total_high = inf if high == inf else total_high + high
    expr._interval = _widened(total_low, total_high)
    return expr._interval
