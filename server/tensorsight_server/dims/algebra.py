"""`//`, `%`, min and max over polynomials, and proofs of inequalities.

What cannot be simplified becomes an interned atom, so building the same formula twice gives the same
key. Every rewrite here holds for all integer values within the atoms' bounds.
"""

from collections.abc import Callable
from math import gcd, inf
from weakref import WeakValueDictionary

from .poly import (
    Atom,
    Expr,
    Poly,
    Terms,
    add,
    divide,
    from_terms,
    interval,
    lone_atom,
    lone_term,
    multiply,
    of_atom,
    opaque,
    subtract,
    terms_of,
    without,
)

_PROOF_DEPTH = 3
_LONGEST_PROOF = 12  # terms
_HEAVIEST = 200  # atoms in one formula, where one that is used twice counts twice


class Formula(Atom):
    """`//`, `%`, `min`, `max`, or `()` for a sum that a spelling keeps in brackets."""

    __slots__ = ("exact", "operands", "operator", "weight")
    operator: str


_formulas: WeakValueDictionary[object, Formula] = WeakValueDictionary()


def _serials_of(expr: Expr) -> object:
    """A key must hold no atom: a name leads to its owner, and from there back to the formula, for ever."""
    if isinstance(expr, int):
        return expr
    return frozenset([(factor, *[atom.serial for atom in atoms]) for atoms, factor in expr.terms.items()])


def _formula(operator: str, operands: tuple[Expr, ...], low: float, high: float, exact: bool = False) -> Expr:
    sides = tuple(map(_serials_of, operands))
    key = operator, frozenset(sides) if operator in ("min", "max") else sides, exact
    formula = _formulas.get(key)
    if formula is None:
        weight = 1 + sum(atom.weight for side in operands for monomial in terms_of(side) for atom in monomial)
        if weight > _HEAVIEST:
            return opaque(low, high)
        formula = Formula(low, high)
        formula.operator, formula.operands, formula.exact, formula.weight = operator, operands, exact, weight
        _formulas[key] = formula
    return of_atom(formula)


def bracket(expr: Expr) -> Expr:
    """Keeps a sum as one factor, so that a product prints as it was written."""
    if isinstance(expr, Poly) and len(expr.terms) > 1:
        return _formula("()", (expr,), *interval(expr))
    return expr


def unbracket(expr: Expr) -> Expr:
    atom = lone_atom(expr)
    return atom.operands[0] if isinstance(atom, Formula) and atom.operator == "()" else expr


def floor_divide(numerator: Expr, denominator: Expr, exact: bool = False) -> Expr:
    """`exact` promises that nothing remains. The denominator must not be the constant 0."""
    if isinstance(denominator, int):
        if isinstance(numerator, int):
            return numerator // denominator
        if denominator < 0:
            numerator, denominator = multiply(numerator, -1), -denominator
        return _divide_by_constant(numerator, denominator, exact)
    divisor = lone_term(denominator)
    if divisor is None:
        quotient = divide(numerator, denominator)
        return _quotient(numerator, denominator, exact) if quotient is None else quotient
    whole: Terms = {}
    rest: Terms = {}
    for monomial, factor in terms_of(numerator).items():
        reduced = without(monomial, divisor[0])
        if reduced is None or factor % divisor[1]:
            rest[monomial] = factor
        else:
            whole[reduced] = factor // divisor[1]
    if not rest:
        return from_terms(whole)
    for atom in divisor[0]:
        if all(atom in monomial for monomial in rest):
            top, bottom = divide(from_terms(rest), of_atom(atom)), divide(denominator, of_atom(atom))
            assert top is not None and bottom is not None
            return add(from_terms(whole), floor_divide(top, bottom, exact))
    common = gcd(divisor[1], *rest.values())
    top = from_terms({monomial: factor // common for monomial, factor in rest.items()})
    return add(from_terms(whole), _quotient(top, Poly({divisor[0]: divisor[1] // common}), exact))


def _divide_by_constant(numerator: Expr, denominator: int, exact: bool) -> Expr:
    if denominator == 1:
        return numerator
    whole: Terms = {}
    rest: Terms = {}
    for monomial, factor in terms_of(numerator).items():
        # A lone `3*C//2` reads better, and cancels better, than `C + C//2`.
        if monomial and factor % denominator:
            rest[monomial] = factor
        else:
            whole[monomial], rest[monomial] = divmod(factor, denominator)
    common = gcd(denominator, *(factor for monomial, factor in rest.items() if monomial))
    top = from_terms({monomial: factor // common for monomial, factor in rest.items()})
    denominator //= common
    if isinstance(top, int) or denominator == 1:
        return add(from_terms(whole), top // denominator if isinstance(top, int) else top)
    for monomial, factor in top.terms.items():
        inner = monomial[0] if len(monomial) == 1 and factor == 1 else None
        if isinstance(inner, Formula) and inner.operator == "//":
            dividend, divisor = inner.operands
            if isinstance(divisor, int):
                merged = add(dividend, subtract(top, of_atom(inner)), divisor)
                nested = _divide_by_constant(merged, divisor * denominator, exact and inner.exact)
                return add(from_terms(whole), nested)
    return add(from_terms(whole), _quotient(top, denominator, exact))


def _quotient(numerator: Expr, denominator: Expr, exact: bool) -> Expr:
    (top_low, top_high), (bottom_low, bottom_high) = interval(numerator), interval(denominator)
    low, high = -inf, inf
    if top_low >= 0 and bottom_low >= 0:
        low = 0 if bottom_high == inf else top_low // max(bottom_high, 1)
        high = inf if top_high == inf else top_high // max(bottom_low, 1)
        if exact and top_low > 0:
            low = max(low, 1)
            high = max(high, low)
    return int(low) if low == high else _formula("//", (numerator, denominator), low, high, exact)


def remainder(numerator: Expr, denominator: Expr) -> Expr:
    """The denominator must not be the constant 0."""
    if isinstance(denominator, int):
        if isinstance(numerator, int):
            return numerator % denominator
        numerator = from_terms({key: factor % denominator for key, factor in numerator.terms.items()})
        if isinstance(numerator, int):
            return numerator
    elif divide(numerator, denominator) is not None:
        return 0
    low, high = interval(denominator)
    if low < 0:
        return _formula("%", (numerator, denominator), -inf, inf)
    if interval(numerator)[0] >= 0 and interval(numerator)[1] < low:
        return numerator
    return _formula("%", (numerator, denominator), 0, high - 1)


def extreme(operator: str, left: Expr, right: Expr) -> Expr:
    """`min` or `max` of two expressions."""
    smallest = operator == "min"
    if is_nonnegative(subtract(right, left)):
        return left if smallest else right
    if is_nonnegative(subtract(left, right)):
        return right if smallest else left
    pick = min if smallest else max
    (left_low, left_high), (right_low, right_high) = interval(left), interval(right)
    return _formula(operator, (left, right), pick(left_low, right_low), pick(left_high, right_high))


def is_nonnegative(expr: Expr, depth: int = _PROOF_DEPTH) -> bool:
    """True only with a proof."""
    low, high = interval(expr)
    if low >= 0 or high < 0 or isinstance(expr, int):
        return low >= 0
    if len(expr.terms) > _LONGEST_PROOF:
        return False
    if _grows_from_its_minimum(expr):
        return True
    if depth:
        for monomial, factor in expr.terms.items():
            if len(monomial) == 1 and isinstance(atom := monomial[0], Formula):
                others = add(expr, of_atom(atom), -factor)
                if any(is_nonnegative(lower, depth - 1) for lower in _lower_bounds(others, factor, atom)):
                    return True
    return False


def _lower_bounds(others: Expr, factor: int, atom: Formula) -> list[Expr]:
    """Expressions without the atom, any of which proves `others + factor*atom >= 0` if it is nonnegative."""
    if atom.operator == ("max" if factor > 0 else "min"):
        return [add(others, operand, factor) for operand in atom.operands]
    if atom.operator == "//":
        top, bottom = atom.operands
        if isinstance(bottom, int):
            slack = bottom - 1 if factor > 0 and not atom.exact else 0
            # The sum is an integer, so it is enough that it exceeds -1.
            return [add(add(multiply(others, bottom), subtract(top, slack), factor), bottom - 1)]
        if factor < 0 and atom.low >= 0:
            return [add(others, top, factor)]
    if atom.operator == "%" and factor < 0 and atom.low >= 0:
        return [add(others, subtract(atom.operands[1], 1), factor)]
    return []


def _grows_from_its_minimum(expr: Poly) -> bool:
    """Proves cases such as `B*T - T >= 0`, by counting every atom from its lower bound."""
    rising = {atom for monomial, factor in expr.terms.items() if factor > 0 for atom in monomial}
    if any(factor < 0 and not rising.issuperset(monomial) for monomial, factor in expr.terms.items()):
        return False
    if any(atom.low == -inf or atom.exact for atom in rising):
        return False
    shifted: Expr = 0
    for monomial, factor in expr.terms.items():
        term: Expr = factor
        for atom in monomial:
            term = multiply(term, add(of_atom(atom), int(atom.low)))
        shifted = add(shifted, term)
    return all(factor >= 0 and rising.issuperset(monomial) for monomial, factor in terms_of(shifted).items())


Replace = Callable[[Atom], Expr | None]


def rewrite(expr: Expr, replace: Replace, *, loosen: bool = False) -> Expr:
    """Replaces the leaves for which `replace` has an answer. `loosen` forgets which divisions are exact.

    Returns the same object if nothing changed. Raises ZeroDivisionError if a divisor becomes 0.
    """
    return _rewrite(expr, replace, loosen, {})


def _rewrite(expr: Expr, replace: Replace, loosen: bool, seen: dict[Atom, Expr | None]) -> Expr:
    if isinstance(expr, int):
        return expr
    changes: dict[Atom, Expr] = {}
    for monomial in expr.terms:
        for atom in monomial:
            if atom not in seen:
                seen[atom] = (
                    _rewrite_formula(atom, replace, loosen, seen)
                    if isinstance(atom, Formula)
                    else replace(atom)
                )
            if (changed := seen[atom]) is not None:
                changes[atom] = changed
    if not changes:
        return expr
    total: Expr = 0
    for monomial, factor in expr.terms.items():
        term: Expr = factor
        for atom in monomial:
            term = multiply(term, changes[atom] if atom in changes else of_atom(atom))
        total = add(total, term)
    return total


def _rewrite_formula(
    atom: Formula, replace: Replace, loosen: bool, seen: dict[Atom, Expr | None]
) -> Expr | None:
    operands = [_rewrite(operand, replace, loosen, seen) for operand in atom.operands]
    if not (loosen and atom.exact) and all(
        new is old for new, old in zip(operands, atom.operands, strict=True)
    ):
        return None
    if atom.operator == "()":
        return bracket(operands[0])
    if atom.operator == "//":
        return floor_divide(operands[0], operands[1], atom.exact and not loosen)
    if atom.operator == "%":
        return remainder(*operands)
    return extreme(atom.operator, *operands)
