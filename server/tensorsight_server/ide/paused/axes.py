"""Puts inferred names on the sizes of live tensors. The frame is the judge: a name that one of its integers
or its other tensors contradicts is not shown."""

import ast
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tensorsight_server.dims import Dim
from tensorsight_server.ide.observed.naming import aligned, evaluate
from tensorsight_server.ide.paused.scope import Occurrence, ScopeAt
from tensorsight_server.interp import Analysis, ShapeEntry

Shape = Sequence[int | None]


def axis_names(
    scope: ScopeAt, analysis: Analysis, shapes: Mapping[str, Shape], integers: Mapping[str, int]
) -> dict[str, list[str | None]]:
    """For each path, a name or None for each axis."""
    inferred = {path: _agreed(scope.sources(path), analysis, shape) for path, shape in shapes.items()}
    votes: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for path, dims in inferred.items():
        for dim, size in zip(dims, shapes[path], strict=True):
            if dim and dim.name and size is not None:
                votes[dim.name][size] += 1
    sizes = {name: _majority(counts) for name, counts in votes.items()} | dict(integers)

    def name(dim: Dim | None, size: int | None) -> str | None:
        if dim is None or evaluate(dim, {}) is not None:
            return None
        return str(dim) if evaluate(dim, sizes) in (None, size) else None

    return {path: list(map(name, dims, shapes[path])) for path, dims in inferred.items()}


def _majority(counts: Counter[int]) -> int:
    """In a tie, a size that no axis has."""
    (size, most), *others = counts.most_common(2)
    return -1 if others and others[0][1] == most else size


def _agreed(sources: list[Occurrence], analysis: Analysis, shape: Shape) -> list[Dim | None]:
    """What all those sources say that can have made a tensor of this rank."""
    options = [dims for each in sources if (dims := aligned(_entry(analysis, each), len(shape))) is not None]
    if not options:
        return [None] * len(shape)
    return [dims[0] if len(set(map(str, dims))) == 1 else None for dims in zip(*options, strict=True)]


def _entry(analysis: Analysis, occurrence: Occurrence) -> ShapeEntry | None:
    """A guess names nothing: beside real sizes it would read as a fact."""
    span = occurrence.span
    entry = analysis.at(span.end_line, span.end_column - 1)
    is_parameter = isinstance(occurrence.node, ast.arg)
    is_same = entry and (entry.span[:2] == span[:2] if is_parameter else entry.span == span)
    return entry if entry and is_same and not entry.guess else None
