"""Puts inferred names on observed sizes. The run is the judge: a name that it contradicts is not shown."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from tensorsight.trace.records import SizeRange
from tensorsight_server.dims import Dim, bounds
from tensorsight_server.ide.observed.observation import Sighting
from tensorsight_server.interp import Analysis, Role, ShapeEntry
from tensorsight_server.values import Rest, Tensor, Value

Sizes = dict[str, int]

MAX_RETURN_LINES = 30  # entries are asked for by the line on which they end

_ROLES = (Role.PARAMETER, Role.TARGET, Role.NAME, Role.ATTRIBUTE, Role.RETURN)


@dataclass(frozen=True)
class Named:
    dims: list[str]  # `...` alone if the rank varied
    inferred: ShapeEntry | None
    is_confirmed: bool = False  # every axis is as inferred
    is_contradicted: bool = False
    borrowed: tuple[str, ...] = ()  # names that were matched by their size alone

    def __str__(self) -> str:
        return f"[{', '.join(self.dims)}]"


class Naming:
    """For the sightings of one function."""

    def __init__(self, peers: list[Sighting], analysis: Analysis) -> None:
        numbers = [peer.span.line for peer in peers]
        lines = range(min(numbers), max(numbers) + MAX_RETURN_LINES)
        self._entries = {_key(entry): entry for entry in analysis.entries(roles=_ROLES, lines=lines)}
        self._peers = peers
        self._calls = [self._sizes_in(peers, call) for call in range(len(peers[0].shapes))]

    def named(self, sighting: Sighting, *, borrow: bool) -> Named:
        entry = self._entry(sighting)
        if len(sighting.variable.shapes) > 1:
            return Named(["..."], entry)
        seen = sighting.variable.shapes[0]
        inferred = aligned(entry, len(seen.low))
        dims, borrowed, kept = [], [], 0
        is_contradicted = inferred is None
        for axis, (low, high) in enumerate(zip(seen.low, seen.high, strict=True)):
            size = inferred[axis] if inferred else None
            if size and self._holds(size, sighting, axis):
                dims.append(str(size))
                kept += 1
                continue
            is_contradicted |= size is not None
            name = self._name_by_size(sighting, axis) if borrow else None
            borrowed += [name] if name else []
            dims.append(name or (str(low) if low == high else "?"))
        is_confirmed = (
            entry is not None and isinstance(entry.value, Tensor) and entry.value.rank == kept == len(dims)
        )
        return Named(dims, entry, is_confirmed, is_contradicted, tuple(dict.fromkeys(borrowed)))

    @cached_property
    def departs(self) -> bool:
        """Whether the run had other sizes than inference gives the script, as with other arguments."""
        return any(
            not any(_may_be(value, seen) for value in scripted)
            for peer in self._peers
            if (entry := self._entry(peer))
            if (scripted := [each.value for each in entry.instances if each.from_script])
            for seen in peer.variable.shapes
        )

    def is_of(self, function: str) -> bool:
        return any(entry.function == function for entry in map(self._entry, self._peers) if entry)

    def in_each_call(self, tensor: Tensor) -> list[Tensor]:
        """With the run's numbers for its names. Nothing if one is missing, or if the run has refuted any."""
        if tensor.dims is None or any(self.named(peer, borrow=False).is_contradicted for peer in self._peers):
            return []
        shapes = [[evaluate(dim, sizes) for dim in tensor.dims] for sizes in self._calls]
        if any(None in shape for shape in shapes):
            return []
        return [tensor.with_shape(tuple(Dim(size or 0) for size in shape)) for shape in shapes]

    def _entry(self, sighting: Sighting) -> ShapeEntry | None:
        span = sighting.span
        return self._entries.get(
            (span.line, span.column, 0 if sighting.variable.role == "return" else span.end_column)
        )

    def _sizes_in(self, peers: list[Sighting], call: int) -> Sizes:
        """What each name stood for in one call, by the majority of the axes that bear it."""
        votes: dict[str, Counter[int]] = {}
        for peer in peers:
            if (shape := peer.shapes[call]) is not None and peer.variable.role != "use":
                for dim, size in zip(aligned(self._entry(peer), len(shape)) or (), shape, strict=False):
                    if dim and dim.name:
                        votes.setdefault(dim.name, Counter())[size] += 1
        return {name: counts.most_common(1)[0][0] for name, counts in votes.items()}

    def _holds(self, formula: Dim, sighting: Sighting, axis: int) -> bool:
        seen = sighting.variable.shapes[0]
        if (constant := evaluate(formula, {})) is not None:
            return seen.low[axis] == constant == seen.high[axis]
        for shape, sizes in zip(sighting.shapes, self._calls, strict=True):
            size = evaluate(formula, sizes)
            if size is not None and shape is not None and shape[axis : axis + 1] != (size,):
                return False
        if any(shape is not None for shape in sighting.shapes):
            return True
        # It took several shapes within each call, so only an axis that stayed the same can share a name.
        others = [size for sizes in self._calls if (size := evaluate(formula, sizes)) is not None]
        return not others or (min(others), max(others)) == (seen.low[axis], seen.high[axis])

    def _name_by_size(self, sighting: Sighting, axis: int) -> str | None:
        fitting = [
            {name for name, size in sizes.items() if size > 1 and shape[axis : axis + 1] == (size,)}
            for shape, sizes in zip(sighting.shapes, self._calls, strict=True)
            if shape is not None
        ]
        names = set.intersection(*fitting) if fitting else set()
        return names.pop() if len(names) == 1 else None


def _may_be(inferred: Value, seen: SizeRange) -> bool:
    dims = inferred.dims if isinstance(inferred, Tensor) else None
    return dims is None or (
        len(dims) == len(seen.low)
        and all(
            (limits := bounds(dim)) is None or (limits[0] <= high and low <= limits[1])
            for dim, low, high in zip(dims, seen.low, seen.high, strict=True)
        )
    )


def _key(entry: ShapeEntry) -> tuple[int, int, int]:
    return entry.span.line, entry.span.column, 0 if entry.role is Role.RETURN else entry.span.end_column


def aligned(entry: ShapeEntry | None, rank: int) -> list[Dim | None] | None:
    """The inferred size of each axis, or None for it where there is none. None if the rank is another."""
    if entry is None or not isinstance(entry.value, Tensor):
        return [None] * rank
    spare = rank - len(entry.value.shape) + 1
    if spare < 0 or (entry.value.rest is None and spare != 1):
        return None
    sizes: list[Dim | None] = []
    for axis in entry.value.shape:
        sizes += [None] * spare if isinstance(axis, Rest) else [None if axis.is_unknown else axis]
    return [Dim(size.form) if size and size.is_anonymous else size for size in sizes]


def evaluate(formula: Dim, sizes: Sizes) -> int | None:
    """The formula as it is spelled, with these numbers for its names."""
    number = formula.respelled(lambda leaf: Dim(sizes[leaf.label]) if leaf.label in sizes else None).spelling
    return number if isinstance(number, int) else None
