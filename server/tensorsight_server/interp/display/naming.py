"""Spelling sizes for display within one call, so that each name there stands for one size.

Names that the function or its instance gave come first. A caller's name stays if it clashes with none of
them. Any other name gives way to what it stands for.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

from ...dims import Dim, Name, Symbol, poly
from ...dims.poly import Expr
from ...values import Int, Mapping, Repeated, Seq, Tensor, Value
from ..core.frames import Frame
from ..core.letters import letter_for
from ..core.objects import MODULE, Module, Object
from ..core.path import Evidence
from ..heuristics.known_names import BATCH
from .lettering import MADE_UP

_MAX_AXES = 6
_MAX_UNWRAPPING = 40


def sizes_in(value: Value) -> Iterator[tuple[Dim, str]]:
    """Each size with the letter that its position suggests."""
    if isinstance(value, Tensor):
        for index, axis in enumerate(value.shape):
            if isinstance(axis, Dim):
                yield axis, letter_for(index, len(value.shape))
    elif isinstance(value, Seq):
        for item in value.items:
            yield from sizes_in(item)
    elif isinstance(value, Repeated):
        yield from sizes_in(value.item)
    elif isinstance(value, Mapping):
        for _, item in value.items:
            yield from sizes_in(item)


def _leaf_dim(leaf: Name | Symbol) -> Dim:
    return Dim(leaf.definition.form if isinstance(leaf, Name) else poly.of_atom(leaf), poly.of_atom(leaf))


class Namer:
    """Spells sizes for one call. `claims` has the size that each name stands for there."""

    def __init__(self, frame: Frame, original: "Namer | None" = None) -> None:
        self.facts, self._settings = frame.root.facts, frame.root.settings
        self.is_real = frame.root.evidence <= Evidence.RUN
        self.axes = [alias.name for alias in frame.aliases[:_MAX_AXES] if alias.name]  # read from shapes
        receiver = frame.receiver if isinstance(frame.receiver, Object) else None
        self._local = {id(frame.original or frame), id(frame.owner), id(frame), id(receiver or frame)}
        self._visible = {
            id(owner) for call in frame.stack() for owner in (call, call.original, call.receiver) if owner
        }
        self.claims: dict[str, Dim] = dict(original.claims) if original else {}
        self._by_form: dict[Expr, Dim] = dict(original._by_form) if original else {}
        self._by_identity: dict[int, Dim] = dict(original._by_identity) if original else {}
        # A size that the caller does not know is, within the function, simply one of its input's.
        inputs = (value for value in frame.arguments.values() if isinstance(value, Tensor))
        self._given = {dim.symbol for tensor in inputs for dim, _ in sizes_in(tensor)}
        self._leaves: dict[Name | Symbol, Dim | None] = {}
        self._spelled: dict[int, tuple[Dim, Dim | None]] = {}
        for alias in frame.aliases:
            if self._offer(alias) and isinstance(name := alias.names()[0], Name):
                self._by_identity.setdefault(id(name.definition), alias)
        log = frame.values or ()
        for _, value in log:
            if isinstance(value, Int) and self.is_local(value.dim) and value.dim.name:
                self._offer(value.dim)
        for dim in receiver.names if receiver else ():
            self._offer(dim)
        values = {id(value): value for _, value in log}.values()
        sizes = {id(dim): dim for value in values for dim, _ in sizes_in(value)}.values()
        for leaf in dict.fromkeys(leaf for dim in sizes for leaf in poly.parts(dim.spelling)):
            if isinstance(leaf, Name) and id(leaf.owner) in self._local:
                self._offer(_leaf_dim(leaf))

    def is_local(self, dim: Dim) -> bool:
        return all(isinstance(leaf, Name) and id(leaf.owner) in self._local for leaf in dim.names())

    def is_setting(self, dim: Dim) -> bool:
        """Whether a size is made of a model's or a config's own numbers, and so counts no samples."""
        leaves = [leaf for leaf in dim.names() if not BATCH.fullmatch(leaf.label or "B")]
        return 0 < len(leaves) == len(dim.names()) and all(
            isinstance(leaf.owner, Object) if isinstance(leaf, Name) else leaf in self._settings
            for leaf in leaves
        )

    def _claim(self, dim: Dim) -> bool:
        """Whether this size may go by the name that it is spelled with."""
        known = self.claims.setdefault(dim.name or "", dim)
        return known is dim or self.form(known) == self.form(dim)

    def _offer(self, dim: Dim) -> bool:
        if not self._claim(dim):
            return False
        if not isinstance(form := self.form(dim), int):
            self._by_form.setdefault(form, dim)
        return True

    def form(self, dim: Dim) -> Expr:
        return self.facts.dim(dim).form if self.facts.sizes else dim.form

    def product_of(self, labels: Sequence[str]) -> Expr | None:
        """What these names multiply to here; None if one is missing."""
        sizes = [self.claims.get(label) for label in labels]
        return reduce(poly.multiply, (self.form(size) for size in sizes if size)) if all(sizes) else None

    def spell(self, dim: Dim, letter: str = "N") -> Dim | None:
        """None if it cannot be written here. A size with a part that is not known comes back anonymous."""
        if id(dim) not in self._spelled:
            spelled = self._respell(dim, letter, 0)
            known = self.facts.dim(dim)
            self._spelled[id(dim)] = (
                dim,
                spelled and Dim(known.form, spelled.spelling, known.origin, known.guessed),
            )
        return self._spelled[id(dim)][1]

    def _respell(self, dim: Dim, letter: str, depth: int) -> Dim | None:
        is_ours = (
            not isinstance(dim.spelling, int)
            and self.is_local(dim)
            and all(self._claim(_leaf_dim(leaf)) for leaf in dim.names())
        )
        if is_ours:
            return dim
        if (
            alias := self._by_identity.get(id(dim))
            or self._passed_on(dim)
            or self._by_form.get(self.form(dim))
        ):
            return alias
        if isinstance(dim.spelling, int):
            return dim
        parts = {
            leaf: self._leaf(leaf, letter if len(dim.names()) == 1 else "N", depth) for leaf in dim.names()
        }
        if None not in parts.values():
            spelled = dim.respelled(parts.__getitem__)
            if not spelled.is_anonymous:
                return spelled
        form = Dim(self.form(dim))
        if form.spelling != dim.spelling and depth < _MAX_UNWRAPPING:
            return self._respell(form, letter, _MAX_UNWRAPPING)
        return None if None in parts.values() else form

    def _passed_on(self, dim: Dim) -> Dim | None:
        """The name under which this function gave a size to another, where it has several for that size."""
        while dim.name and isinstance(name := dim.names()[0], Name):
            dim = name.definition
            if dim.name and self.is_local(dim) and self._claim(dim):
                return dim
        return None

    def _leaf(self, leaf: Name | Symbol, letter: str, depth: int) -> Dim | None:
        if leaf not in self._leaves:
            self._leaves[leaf] = (
                self._name(leaf, letter, depth)
                if isinstance(leaf, Name)
                else self._symbol(leaf, letter, depth)
            )
        return self._leaves[leaf]

    def _name(self, name: Name, letter: str, depth: int) -> Dim | None:
        dim, owner = _leaf_dim(name), name.owner
        if id(owner) in self._local and self._claim(dim):
            return dim
        if alias := self._by_form.get(self.form(dim)):
            return alias
        is_shared = isinstance(owner, Module) or (isinstance(owner, Object) and not owner.is_a(MODULE))
        if (is_shared or id(owner) in self._visible) and self._claim(dim):
            return dim
        inner = self._respell(
            name.definition if depth < _MAX_UNWRAPPING else Dim(dim.form), letter, depth + 1
        )
        return dim if (inner is None or inner.is_anonymous) and self._claim(dim) else inner

    def _symbol(self, root: Symbol, letter: str, depth: int) -> Dim | None:
        dim = _leaf_dim(root)
        if alias := self._by_form.get(self.form(dim)):
            return alias
        if root.label and self._offer(dim):
            return dim
        if root in self.facts.sizes and depth < _MAX_UNWRAPPING:
            return self._respell(self.facts.sizes[root], letter, depth + 1)
        if not root.label and not root.free and root not in self._given:
            return dim
        stem = root.label if root.label and len(root.label) == 1 else letter
        named = dim.named(unused(stem, self.claims), root.origin, MADE_UP)
        self._offer(named)
        return named


def unused(stem: str, taken: "dict[str, Dim] | set[str]") -> str:
    return next(label for number in range(len(taken) + 1) if (label := f"{stem}{number or ''}") not in taken)
