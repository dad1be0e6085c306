"""Symbolic sizes.

A `Dim` has a `form`, which says what it is over root symbols, and a `spelling`, which says how the user
would write it. Arithmetic works on both, so naming a size never loses its identity or its value.

`==` only says whether two sizes are written alike. Rules ask `compare`.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from math import inf
from typing import NamedTuple

from ..syntax.spans import FileSpan
from . import algebra, poly
from .poly import Atom, Expr, Leaf
from .printing import show


class OriginKind(Enum):
    """The origins that a check looks for. Checks read this, never the words of a note."""

    INSERTED = "is an axis added here"
    KEPT = "is an axis that `keepdim` keeps here"
    CROSSED = "is on both axes because a column meets a vector here"
    BATCH = "is the batch size"
    LAST_BATCH = "is the size of the last batch, which is short"
    FAILING_LAYER = "this is the layer that fails"
    TABLE = "shapes set out on several lines"


class SizeOrigin(NamedTuple):
    """Where a size was made. `note` follows the size in a sentence; `factors` are what was merged into it."""

    location: FileSpan | None
    note: str = ""
    factors: tuple["Dim", ...] = ()
    kind: OriginKind | None = None
    argument: str | None = None  # of the layer that set the size

    @staticmethod
    def of_kind(location: FileSpan | None, kind: OriginKind) -> "SizeOrigin":
        return SizeOrigin(location, kind.value, kind=kind)


class Symbol(Leaf):
    """A root size. `values` lists the sizes that it really takes in turn, if it is known to vary.

    A `free` symbol stands for an input's size that nothing has pinned down, so ops may teach what it is.
    One that `may_be_tuple` stands for a setting of which only the name is known, so it may be a float too.
    One that `counts` grows as a loop goes on: its index, a total that it adds to, or a queue's length.
    """

    __slots__ = ("counts", "free", "may_be_tuple", "origin", "values")
    counts: bool
    free: bool
    may_be_tuple: bool
    origin: SizeOrigin | None
    values: Sequence[int]


class Name(Leaf):
    """A name that the user gave to a size. It appears in spellings only."""

    __slots__ = ("definition", "origin", "owner")
    definition: "Dim"
    origin: SizeOrigin | None
    owner: object


class Dim:
    """The size of an axis, or any integer. No diagnostic may rest on one that is `guessed`."""

    __slots__ = ("form", "guessed", "origin", "spelling")

    def __init__(
        self,
        form: Expr,
        spelling: Expr | None = None,
        origin: SizeOrigin | None = None,
        guessed: bool = False,
    ) -> None:
        self.form = form
        self.spelling = form if spelling is None else spelling
        self.origin = origin
        self.guessed = guessed

    @property
    def value(self) -> int | None:
        return self.form if isinstance(self.form, int) else None

    @property
    def symbol(self) -> Symbol | None:
        """The root symbol, if this size is nothing but one."""
        atom = poly.lone_atom(self.form)
        return atom if isinstance(atom, Symbol) else None

    @property
    def name(self) -> str | None:
        """The name, if this size is spelled as nothing but one."""
        atom = poly.lone_atom(self.spelling)
        return atom.label if isinstance(atom, Leaf) else None

    @property
    def is_anonymous(self) -> bool:
        """Whether the spelling has a part without a name."""
        if isinstance(self.spelling, int):
            return False
        return any(isinstance(atom, Leaf) and atom.label is None for atom in poly.parts(self.spelling))

    @property
    def is_unknown(self) -> bool:
        """Whether it has no name and no formula, and prints as `?`."""
        return self.is_anonymous and Dim(self.form).is_anonymous

    def is_from(self, kind: OriginKind) -> bool:
        return self.origin is not None and self.origin.kind is kind

    def symbols(self) -> list[Symbol]:
        return [atom for atom in poly.parts(self.form) if isinstance(atom, Symbol)]

    def names(self) -> list[Name | Symbol]:
        """What the spelling is made of."""
        return [atom for atom in poly.parts(self.spelling) if isinstance(atom, Name | Symbol)]

    def named(self, label: str, origin: SizeOrigin | None = None, owner: object = None) -> "Dim":
        name = Name(*poly.interval(self.form))
        # A constant's name must not fold away in `C//n_head`, so it keeps only its sign.
        if name.low == name.high:
            name.low, name.high = (min(name.low, 1), inf) if name.low >= 0 else (-inf, inf)
        name.label, name.definition, name.origin, name.owner = label, self, origin, owner
        return Dim(self.form, poly.of_atom(name), self.origin or origin, self.guessed)

    def respelled(self, replace: Callable[[Name | Symbol], "Dim | None"]) -> "Dim":
        """Spells each name as the size that `replace` gives for it. Give `name.definition` to unwrap one."""

        def spell(atom: Atom) -> Expr | None:
            dim = replace(atom) if isinstance(atom, Name | Symbol) else None
            return None if dim is None else dim.spelling

        try:
            spelling = algebra.unbracket(algebra.rewrite(self.spelling, spell))
        except ZeroDivisionError:
            spelling = self.form
        return self if spelling is self.spelling else Dim(self.form, spelling, self.origin, self.guessed)

    def at(self, origin: SizeOrigin | None) -> "Dim":
        return Dim(self.form, self.spelling, origin, self.guessed)

    def as_guess(self) -> "Dim":
        return self if self.guessed else Dim(self.form, self.spelling, self.origin, True)

    def _with(self, other: "Dim", form: Expr, spelling: Expr) -> "Dim":
        return Dim(form, spelling, None, self.guessed or other.guessed)

    def _combine(self, other: "Dim", operation: Callable[[Expr, Expr], Expr]) -> "Dim":
        form = operation(self.form, other.form)
        unnamed = self.spelling is self.form and other.spelling is other.form
        return self._with(other, form, form if unnamed else operation(self.spelling, other.spelling))

    def __add__(self, other: "Dim | int") -> "Dim":
        other = as_dim(other)
        if other.spelling == 0 and not other.guessed:
            return self
        return self._combine(other, poly.add)

    __radd__ = __add__

    def __sub__(self, other: "Dim | int") -> "Dim":
        return self._combine(as_dim(other), poly.subtract)

    def __rsub__(self, other: int) -> "Dim":
        return Dim(other) - self

    def __neg__(self) -> "Dim":
        return 0 - self

    def __mul__(self, other: "Dim | int") -> "Dim":
        other = as_dim(other)
        left, right = self.spelling, other.spelling
        if right == 1 and not other.guessed:
            return self
        if left == 1 and not self.guessed:
            return other
        if not isinstance(left, int) and not isinstance(right, int):
            left, right = algebra.bracket(left), algebra.bracket(right)
        return self._with(other, poly.multiply(self.form, other.form), poly.multiply(left, right))

    __rmul__ = __mul__

    def __floordiv__(self, other: "Dim | int") -> "Dim":
        return self._divide(as_dim(other), exact=False)

    def divided_exactly(self, other: "Dim | int") -> "Dim":
        """For a division that an op guarantees to leave nothing: multiplying back gives this size again."""
        return self._divide(as_dim(other), exact=True)

    def _divide(self, other: "Dim", exact: bool) -> "Dim":
        if other.form == 0:
            return unknown_size()
        if other.spelling == 1 and not other.guessed:
            return self
        form = algebra.floor_divide(self.form, other.form, exact)
        spelling = poly.divide(self.spelling, algebra.bracket(other.spelling))
        if spelling is None:
            spelling = algebra.floor_divide(self.spelling, other.spelling, exact)
        return self._with(other, form, algebra.unbracket(spelling))

    def __mod__(self, other: "Dim | int") -> "Dim":
        other = as_dim(other)
        if other.form == 0:
            return unknown_size()
        return self._combine(other, algebra.remainder)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Dim
            and self.form == other.form
            and self.spelling == other.spelling
            and self.guessed == other.guessed
        )

    def __hash__(self) -> int:
        return hash(self.form)

    def __str__(self) -> str:
        return show(self.spelling) or show(self.form) or "?"

    def __repr__(self) -> str:
        return f"Dim({self})"


ZERO, ONE = Dim(0), Dim(1)


def as_dim(size: Dim | int) -> Dim:
    return Dim(size) if isinstance(size, int) else size


def symbol(
    label: str | None,
    origin: SizeOrigin | None = None,
    *,
    low: float = 1,
    high: float = inf,
    free: bool = False,
    guessed: bool = False,
    may_be_tuple: bool = False,
    counts: bool = False,
) -> Dim:
    """A new root size. Give `low=0` for a count that may be none, and `-inf` for any integer."""
    root = Symbol(low, high)
    root.label, root.origin, root.free, root.values = label, origin, free, ()
    root.may_be_tuple, root.counts = may_be_tuple, counts
    return Dim(poly.of_atom(root), None, origin, guessed)


def unknown_size(origin: SizeOrigin | None = None) -> Dim:
    """A size that prints as `?` and equals only itself."""
    return symbol(None, origin, low=0)


def varying(label: str | None, values: Iterable[int], origin: SizeOrigin | None = None) -> Dim:
    """A size that takes each of these values at some time, such as a batch whose last one is short."""
    taken = tuple(sorted(set(values)))
    if len(taken) == 1:
        return Dim(taken[0], None, origin)
    dim = symbol(label, origin, low=taken[0], high=taken[-1])
    assert dim.symbol
    dim.symbol.values = taken
    return dim


def product(dims: Iterable[Dim]) -> Dim:
    total = ONE
    for dim in dims:
        total = total * dim
    return total


def minimum(left: Dim, right: Dim) -> Dim:
    return _extreme("min", left, right)


def maximum(left: Dim, right: Dim) -> Dim:
    return _extreme("max", left, right)


def _extreme(operator: str, left: Dim, right: Dim) -> Dim:
    form = algebra.extreme(operator, left.form, right.form)
    for operand in (left, right):
        if form == operand.form:
            return operand.as_guess() if left.guessed or right.guessed else operand
    spelling = algebra.extreme(operator, left.spelling, right.spelling)
    return Dim(form, spelling, None, left.guessed or right.guessed)


def substitute_symbols(dim: Dim, known: dict[Symbol, Dim]) -> Dim:
    """Puts in what some root symbols turned out to be. Names in the spelling stay."""
    if isinstance(dim.form, int) or known.keys().isdisjoint(poly.parts(dim.form)):
        return dim
    used: list[Dim] = []

    def form_of(atom: Atom) -> Expr | None:
        if not isinstance(atom, Symbol) or atom not in known:
            return None
        used.append(substitute_symbols(known[atom], known))
        return used[-1].form

    try:
        form = algebra.rewrite(dim.form, form_of)
    except ZeroDivisionError:
        return unknown_size(dim.origin)
    spelling = dim.respelled(
        lambda leaf: (
            substitute_symbols(known[leaf], known)
            if isinstance(leaf, Symbol) and leaf.label is None and leaf in known
            else None
        )
    ).spelling
    return Dim(form, spelling, dim.origin or used[0].origin, dim.guessed or any(new.guessed for new in used))
