"""Puts inferred names on observed sizes. The run is the judge: a name that it contradicts is not shown."""

import ast
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tensorsight_server.ide.observed.observation import Sighting
from tensorsight_server.interp import Analysis, Role, ShapeEntry
from tensorsight_server.syntax.parse import parse_expression
from tensorsight_server.values import Rest, Tensor

Sizes = dict[str, int]

MAX_RETURN_LINES = 30  # entries are asked for by the line on which they end

_ROLES = (Role.PARAMETER, Role.TARGET, Role.NAME, Role.ATTRIBUTE, Role.RETURN)
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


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
        self._calls = [self._sizes_in(peers, call) for call in range(len(peers[0].shapes))]

    def named(self, sighting: Sighting, *, borrow: bool) -> Named:
        entry = self._entry(sighting)
        if len(sighting.variable.shapes) > 1:
            return Named(["..."], entry)
        seen = sighting.variable.shapes[0]
        inferred = _aligned(entry, len(seen.low))
        dims, borrowed, kept = [], [], 0
        is_contradicted = inferred is None
        for axis, (low, high) in enumerate(zip(seen.low, seen.high, strict=True)):
            text = inferred[axis] if inferred else None
            if text and self._holds(text, sighting, axis):
                dims.append(text)
                kept += 1
                continue
            is_contradicted |= text is not None
            name = self._name_by_size(sighting, axis) if borrow else None
            borrowed += [name] if name else []
            dims.append(name or (str(low) if low == high else "?"))
        is_confirmed = (
            entry is not None and isinstance(entry.value, Tensor) and entry.value.rank == kept == len(dims)
        )
        return Named(dims, entry, is_confirmed, is_contradicted, tuple(dict.fromkeys(borrowed)))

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
                for text, size in zip(_aligned(self._entry(peer), len(shape)) or (), shape, strict=False):
                    if text and _is_name(text):
                        votes.setdefault(text, Counter())[size] += 1
        return {name: counts.most_common(1)[0][0] for name, counts in votes.items()}

    def _holds(self, text: str, sighting: Sighting, axis: int) -> bool:
        seen, formula = sighting.variable.shapes[0], parse_expression(text)
        if (constant := _evaluate(formula, {})) is not None:
            return seen.low[axis] == constant == seen.high[axis]
        for shape, sizes in zip(sighting.shapes, self._calls, strict=True):
            size = _evaluate(formula, sizes)
            if size is not None and shape is not None and shape[axis : axis + 1] != (size,):
                return False
        if any(shape is not None for shape in sighting.shapes):
            return True
        # It took several shapes within each call, so only an axis that stayed the same can share a name.
        others = [size for sizes in self._calls if (size := _evaluate(formula, sizes)) is not None]
        return not others or (min(others), max(others)) == (seen.low[axis], seen.high[axis])

    def _name_by_size(self, sighting: Sighting, axis: int) -> str | None:
        fitting = [
            {name for name, size in sizes.items() if size > 1 and shape[axis : axis + 1] == (size,)}
            for shape, sizes in zip(sighting.shapes, self._calls, strict=True)
            if shape is not None
        ]
        names = set.intersection(*fitting) if fitting else set()
        return names.pop() if len(names) == 1 else None


def _key(entry: ShapeEntry) -> tuple[int, int, int]:
    return entry.span.line, entry.span.column, 0 if entry.role is Role.RETURN else entry.span.end_column


def _aligned(entry: ShapeEntry | None, rank: int) -> list[str | None] | None:
    """The inferred text of each axis, or None for it where there is none. None if the rank is another."""
    if entry is None or not isinstance(entry.value, Tensor):
        return [None] * rank
    spare = rank - len(entry.value.shape) + 1
    if spare < 0 or (entry.value.rest is None and spare != 1):
        return None
    return list(_texts(entry.value, spare))


def _texts(tensor: Tensor, spare: int) -> Iterator[str | None]:
    for axis in tensor.shape:
        if isinstance(axis, Rest):
            yield from [None] * spare
        else:
            yield None if "?" in str(axis) else str(axis)


def _is_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _evaluate(node: Any, sizes: Sizes) -> int | None:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name() | ast.Attribute():
            return sizes.get(ast.unparse(node))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            first, second = _evaluate(left, sizes), _evaluate(right, sizes)
            if first is None or second is None or (second == 0 and isinstance(sign, ast.FloorDiv | ast.Mod)):
                return None
            return _OPERATORS[type(sign)](first, second)
        case ast.Call(ast.Name("min" | "max" as extreme), arguments):
            known = [size for argument in arguments if (size := _evaluate(argument, sizes)) is not None]
            return (min if extreme == "min" else max)(known) if len(known) == len(arguments) > 0 else None
    return None
