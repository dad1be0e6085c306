"""Symbolic sizes: normalised integer polynomials with `//`, `%`, min and max."""

from .dim import (
    ONE,
    ZERO,
    Dim,
    Name,
    OriginKind,
    SizeOrigin,
    Symbol,
    maximum,
    minimum,
    product,
    substitute_symbols,
    symbol,
    unknown_size,
    varying,
)
from .order import DIFFERENT, EQUAL, UNDECIDED, at_most, bounds, cases, compare, less, possible_values

__all__ = [
    "DIFFERENT", "EQUAL", "ONE", "UNDECIDED", "ZERO", "Dim", "Name", "OriginKind", "SizeOrigin", "Symbol",
    "at_most", "bounds", "cases", "compare", "less", "maximum", "minimum", "possible_values", "product",
    "substitute_symbols", "symbol", "unknown_size", "varying",
]  # fmt: skip
