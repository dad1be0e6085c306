"""The one value that covers what an expression was in several calls of its function.

Where the calls disagree on a size, or its formula is too long to read, it gets a short name. Sizes that agree
in every call share that name, so the general shape keeps what they have in common.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import cast

from ...dims import Dim, Name, poly, product, symbol, unknown_size
from ...dims.poly import Expr
from ...values import Axis, Int, Mapping, Repeated, Rest, Seq, Shape, Tensor, Unknown, Value, size_of
from ..core.joining import join_all
from ..core.letters import axis_letter
from ..heuristics.known_names import BATCH
from .lettering import MADE_UP, AxisHint, Lettering
from .naming import Namer, unused

MAX_FORMULA_TEXT = 26
_COUNT = AxisHint("N")
MAX_CALLS = 48  # past this many, one call for each different shape is enough

Seen = Sequence[tuple[Namer, Value]]
Forms = dict[Namer, tuple[Expr, ...]]  # what a size was in each call; several if a loop changed it


class Generaliser:
    """Joins the calls of one function. `formulas` says what the short names that it gave stand for."""

    def __init__(self, lettering: Lettering) -> None:
        self._lettering = lettering
        self._namers: set[Namer] = set()
        self._short: list[tuple[Forms, Dim]] = []
        self._taken: set[str] = set()
        self.formulas: dict[str, str] = {}

    def value(self, seen: Seen, stated: Sequence[str] = ()) -> Value:
        """`stated` is what a comment calls the axes."""
        if len(seen) > MAX_CALLS:
            seen = list({_outline(value): (namer, value) for namer, value in seen}.values())
        values = [value for _, value in seen]
        first = values[0]
        if all(isinstance(value, Tensor) for value in values):
            tensors = cast("list[Tensor]", values)
            joined = join_all(tensor.with_shape(()) for tensor in tensors)
            if not isinstance(joined, Tensor):
                return joined
            shape = self.shape(
                [
                    (namer, namer.facts.shape(tensor.shape))
                    for (namer, _), tensor in zip(seen, tensors, strict=True)
                ],
                stated,
            )
            general = joined.with_shape(shape)
            layouts = {tensor.layout for tensor in tensors}
            general.layout = (
                layouts.pop() if len(layouts) == 1 and len(shape) == len(tensors[0].shape) else None
            )
            return general
        if all(isinstance(value, Seq) for value in values):
            return self._sequence([(namer, cast(Seq, value)) for namer, value in seen])
        if all(isinstance(value, Int) for value in values):
            return Int(self.size([(namer, cast(Int, value).dim) for namer, value in seen], _COUNT))
        if isinstance(first, Repeated) and all(isinstance(value, Repeated) for value in values):
            repeats = [(namer, cast(Repeated, value)) for namer, value in seen]
            count = self.size([(namer, value.count) for namer, value in repeats], _COUNT)
            return Repeated(self.value([(namer, value.item) for namer, value in repeats]), count)
        if isinstance(first, Mapping):
            tables = [(namer, dict(value.items)) for namer, value in seen if isinstance(value, Mapping)]
            keys = [key for key, _ in first.items if all(key in table for _, table in tables)]
            return Mapping(
                tuple((key, self.value([(namer, table[key]) for namer, table in tables])) for key in keys)
            )
        for kind in (Tensor, Seq):  # what it is in the calls in which it is known, and not None
            if some := [pair for pair in seen if isinstance(pair[1], kind)]:
                return self.value(some, stated)
        return (
            first
            if all(type(value) is type(first) for value in values)
            else Unknown("it differs between calls")
        )

    def _sequence(self, seen: list[tuple[Namer, Seq]]) -> Value:
        first = seen[0][1]
        if (
            all(isinstance(item, Int | Rest) for _, value in seen for item in value.items)
            and first.kind == "size"
        ):
            shapes = [
                (
                    namer,
                    namer.facts.shape(tuple(cast(Axis, getattr(item, "dim", item)) for item in value.items)),
                )
                for namer, value in seen
            ]
            return size_of(self.shape(shapes))
        if all(len(value.items) == len(first.items) for _, value in seen):
            columns = range(len(first.items))
            items = tuple(self.value([(namer, value.items[at]) for namer, value in seen]) for at in columns)
            return Seq(items, first.kind, first.fields)
        return Repeated(
            self.value([(namer, item) for namer, value in seen for item in value.items]), unknown_size()
        )

    def shape(self, seen: list[tuple[Namer, Shape]], stated: Sequence[str] = ()) -> Shape:
        shapes = [shape for _, shape in seen]
        patterns = {tuple(isinstance(axis, Rest) for axis in shape) for shape in shapes}
        if len(patterns) == 1:
            rank = len(shapes[0])
            names = stated if len(stated) == rank and _agrees(stated, shapes[0]) else [""] * rank
            return tuple(
                axis if isinstance(axis, Rest) else self._axis(seen, at, rank, names[at])
                for at, axis in enumerate(shapes[0])
            )
        # A call that knows less adds nothing. But within one call, that is a loop changing the rank.
        vague = {namer for namer, shape in seen if Rest in map(type, shape)}
        known = [(namer, shape) for namer, shape in seen if namer not in vague]
        if 0 < len(known) < len(seen):
            return self.shape(known, stated)
        ends = all(len(shape) > 1 and isinstance(shape[-1], Dim) for shape in shapes)
        starts = ends and all(isinstance(shape[0], Dim) for shape in shapes)
        rest = Rest("the number of axes differs between calls")
        return (
            *([self._axis(seen, 0, 3)] if starts else []),
            rest,
            *([self._axis(seen, -1, 0)] if ends else []),
        )

    def _axis(self, seen: list[tuple[Namer, Shape]], at: int, rank: int, stated: str = "") -> Dim:
        namer, shape = seen[0]
        others = (axis.name for axis in shape[1:] if isinstance(axis, Dim))
        is_batched = bool(at) or not (
            namer.is_setting(cast(Dim, shape[0])) or any(BATCH.fullmatch(name or "") for name in others)
        )
        is_image = rank > 3 and any(
            isinstance(last := each[-1], Dim) and axis_letter(last.symbols()) == "W" for _, each in seen[:8]
        )
        hint = self._lettering.hint(at, rank, is_batched, is_image, stated)
        return self.size([(namer, cast(Dim, shape[at])) for namer, shape in seen], hint)

    def size(self, seen: list[tuple[Namer, Dim]], axis: AxisHint) -> Dim:
        size, formula = self._size(seen, axis.letter, axis.stated)
        size = self._lettering.shown(self, size, axis)
        if formula and size.name:
            self.formulas.setdefault(size.name, str(self._lettering.shown(self, formula)))
        return size

    def _size(self, seen: list[tuple[Namer, Dim]], letter: str, stated: str) -> tuple[Dim, Dim | None]:
        """The size, and its formula if that is too long to show in its place."""
        forms: Forms = {}
        for namer, _ in seen:
            if namer not in self._namers:
                self._namers.add(namer)
                namer.claims = {dim.name or "": dim for _, dim in self._short} | namer.claims
        spelled: dict[str | None, Dim | None] = {}
        for namer, dim in seen:
            form, written = namer.form(dim), namer.spell(dim, letter)
            if form not in forms.setdefault(namer, ()):
                forms[namer] += (form,)
            written = _readable(written) if written else None
            spelled.setdefault(str(written) if written else None, written)
        every = {form for found in forms.values() for form in found}
        first = next(iter(spelled.values()))
        if first and len(spelled) == 1 and not (seen[0][0].is_local(first) and not first.is_anonymous):
            # Only some of the calls reach this line, or it has no name: it keeps the one that it got before.
            for known, dim in self._short:
                if forms.items() <= known.items() and first.value is None:
                    return dim, None
        if first and len(spelled) == 1 and first.is_anonymous:
            return self._short_name(forms, letter, first) if stated else first, None
        if first and len(spelled) == 1 and len(str(first)) <= MAX_FORMULA_TEXT:
            return first if len(every) == 1 else _detached(first), None
        if shared := self._shared_name(forms):
            return shared if len(every) == 1 else _detached(shared), None
        # Outside a script, a number that every call has under another name is only some caller's default.
        is_meant = seen[0][0].is_real or any(
            dim and isinstance(dim.spelling, int) for dim in spelled.values()
        )
        if (
            len(every) == 1
            and isinstance(number := next(iter(every)), int)
            and (is_meant or len(spelled) == 1)
        ):
            return Dim(number), None
        short = self._short_name(forms, letter, seen[0][0].facts.dim(seen[0][1]))
        return short, first if len(spelled) == 1 else None

    @staticmethod
    def _shared_name(forms: Forms) -> Dim | None:
        """A name that every call has for this size, or a product of two axes, such as `h*w`."""
        first = next(iter(forms))
        if len(set(forms.values())) == 1 and isinstance(forms[first][0], int):
            return None  # that a name has the same number may be chance
        products = [*((label,) for label in first.claims), *combinations(first.axes, 2)]
        for labels in products:
            if all((namer.product_of(labels),) == found for namer, found in forms.items()):
                dim = product(first.claims[label] for label in labels)
                return Dim(first.form(dim), dim.spelling, dim.origin, dim.guessed)
        return None

    def _short_name(self, forms: Forms, letter: str, example: Dim) -> Dim:
        for known, dim in self._short:
            if all(len(known.get(namer, ())) == len(found) for namer, found in forms.items()):
                gaps = {
                    poly.subtract(new, old)
                    for namer in forms
                    for new, old in zip(forms[namer], known[namer], strict=True)
                }
                gap = gaps.pop()
                if (
                    not gaps
                    and isinstance(gap, int)
                    and (gap == 0 or (abs(gap) <= 8 and example.value is None))
                ):
                    return dim + gap
        self._taken.update(label for namer in self._namers for label in namer.claims)
        label = unused(axis_letter(example.symbols(), letter), self._taken)
        self._taken.add(label)
        dim = symbol(None, guessed=example.guessed).named(label, example.origin, MADE_UP)
        self._short.append((forms, dim))
        for namer in self._namers:
            namer.claims[label] = dim
        return dim


def _agrees(stated: Sequence[str], shape: Shape) -> bool:
    """A comment that has a number or a name of the code on another axis describes some other tensor."""
    names = [axis.name if isinstance(axis, Dim) else None for axis in shape]
    return Rest not in map(type, shape) and all(
        not (text.isdecimal() and cast(Dim, axis).value not in (None, int(text[:20])))
        and (text == name or text not in names or len(text) == 1)
        for text, axis, name in zip(stated, shape, names, strict=True)
    )


def _outline(value: Value) -> object:
    """The same for values that would add nothing to each other."""
    if isinstance(value, Tensor):
        return tuple(getattr(axis, "form", axis) for axis in value.shape), value.dtype, value.device
    return tuple(map(_outline, value.items)) if isinstance(value, Seq) else id(value)


def _readable(dim: Dim) -> Dim:
    """A long formula may be a plain number, or much shorter with its constants put in."""
    if len(str(dim)) <= MAX_FORMULA_TEXT:
        return dim
    if dim.value is not None:
        return Dim(dim.form, None, dim.origin, dim.guessed)
    return dim.respelled(
        lambda leaf: (
            Dim(leaf.definition.form)
            if isinstance(leaf, Name) and leaf.definition.value is not None
            else None
        )
    )


def _detached(dim: Dim) -> Dim:
    """The same spelling for a size whose value differs between calls."""
    return Dim(symbol(None).form, dim.spelling, dim.origin, dim.guessed)
