"""Chooses which calls of a function give an expression its general shape.

Names come from the class, which is run on symbols, and numbers from its callers. So the class's calls are
preferred to those of another file's script, unless the script shows them to be wrong or knows more.
"""

import ast
from collections.abc import Sequence
from itertools import chain
from typing import cast

from ...dims import Dim, Symbol, substitute_symbols
from ...values import Mapping, Rest, Seq, Tensor, Unknown, Value
from ..core.frames import Frame
from ..core.path import Evidence

Observation = tuple[Frame, Value]
_Shapes = dict[ast.AST, Sequence[Dim]]
_MAX_COMPARED = 24  # calls on each side


def tier_of(frame: Frame) -> object:
    """Calls from scripts are taken together, as are those from a run. Each other entry point stands alone."""
    return frame.root.evidence if frame.root.evidence <= Evidence.RUN else frame.root


class Chooser:
    """For the calls of one function."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self._tiers: dict[object, list[Frame]] = {}
        for frame in frames:
            self._tiers.setdefault(tier_of(frame), []).append(frame)
        self._contradicted: dict[object, set[ast.AST]] = {}

    def best(self, node: ast.AST, seen: list[Observation]) -> tuple[list[Observation], bool]:
        """The observations of one tier, and whether a script bears them out.

        A run has sizes but no names for its inputs, so it comes last. What it contradicts is left out.
        """
        tiers: dict[object, list[Observation]] = {}
        for frame, value in seen:
            tiers.setdefault(tier_of(frame), []).append((frame, value))
        if len(tiers) == 1:
            return seen, False
        real = [value for _, value in tiers.get(Evidence.RUN, ()) if isinstance(value, Tensor) and value.dims]
        is_scripted = Evidence.SCRIPT in tiers and _vagueness(tiers[Evidence.SCRIPT]) < _OPEN_RANK
        agreeing = [
            (key, each)
            for key, each in tiers.items()
            if not real
            or key is Evidence.RUN
            or any(_may_be(*pair, tensor) for pair in each for tensor in real)
        ]
        if is_scripted:
            agreeing = [pair for pair in agreeing if self._fits_script(pair[0], node)] or agreeing
        key, chosen = min(agreeing, key=lambda pair: (_vagueness(pair[1]), _preference(pair[1][0][0])))
        return chosen, is_scripted and self._fits_script(key, node)

    def _fits_script(self, key: object, node: ast.AST) -> bool:
        """Whether each scripted call is an instance of one of this tier, and some with its default sizes."""
        if isinstance(key, Evidence):
            return True
        root = self._tiers[key][0].root
        if key not in self._contradicted:
            general, scripted = _outlines(self._tiers[key]), _outlines(self._tiers[Evidence.SCRIPT])
            defaults = {size: Dim(number) for size, number in root.settings.items() if number is not None}
            wrong = min((_misfits(call, each, defaults) for call in scripted for each in general), key=len)
            for call in scripted:
                wrong |= min((_misfits(call, each, {}) for each in general), key=len)
            self._contradicted[key] = wrong
        return root.evidence is not Evidence.WHAT_IF and node not in self._contradicted[key]


def _tensors(value: Value) -> list[Tensor]:
    """The tensor itself, or the first few that a tuple or a dict holds."""
    if isinstance(value, Seq | Mapping):
        items = value.items if isinstance(value, Seq) else [item for _, item in value.items]
        return [item for item in items[:_MAX_COMPARED] if isinstance(item, Tensor)]
    return [value] if isinstance(value, Tensor) else []


def _outlines(frames: list[Frame]) -> list[_Shapes]:
    """The first shape of each expression, in each call that differs from the others."""
    found: dict[object, _Shapes] = {}
    for frame in frames:
        shapes: _Shapes = {}
        for node, value in frame.values or ():
            axes = [axis for tensor in _tensors(value) for axis in frame.root.facts.shape(tensor.shape)]
            if (axes or isinstance(value, Tensor)) and Rest not in map(type, axes):
                shapes.setdefault(node, cast("Sequence[Dim]", axes))
        found[tuple(tuple(dim.value for dim in dims) for dims in shapes.values())] = shapes
        if len(found) == _MAX_COMPARED:
            break
    return list(found.values())


def _misfits(call: _Shapes, general: _Shapes, given: dict[Symbol, Dim]) -> set[ast.AST]:
    """Where a call's sizes are not the general call's, once its symbols take the numbers that come first."""
    numbers, wrong = dict(given), set()
    pairs = {node: list(zip(call[node], general[node], strict=False)) for node in call if node in general}
    for size, dim in chain(*pairs.values()):
        if dim.symbol and size.value is not None:
            numbers.setdefault(dim.symbol, Dim(size.value))
    for node, axes in pairs.items():
        if len(call[node]) != len(general[node]) or any(
            dim.value is not None and not size.is_unknown
            if size.value is None
            else substitute_symbols(dim, numbers).value not in (None, size.value)
            for size, dim in axes
        ):
            wrong.add(node)
    return wrong


def _may_be(frame: Frame, value: Value, real: Tensor) -> bool:
    shape = frame.root.facts.shape(value.shape) if isinstance(value, Tensor) else ()
    return len(shape) == len(real.shape) and all(
        isinstance(axis, Dim) and isinstance(size, Dim) and (axis.names() or axis.form == size.form)
        for axis, size in zip(shape, real.shape, strict=True)
    )


def _preference(frame: Frame) -> float:
    """A file's own script speaks in the file's names. Another's literal sizes are only an instance."""
    if not frame.root.is_foreign:
        return frame.root.evidence
    is_method = frame.function and frame.function.scope.owner  # a lone function has no names of its own
    return (Evidence.FUNCTION if is_method else Evidence.MODEL) + 0.5


_RUN, _OPEN_RANK, _UNKNOWN = 20, 30, 100


def _vagueness(seen: list[Observation]) -> int:
    """How little the best of these tells. Where the ranks are known, the most sizes that any leaves open."""

    def of(frame: Frame, value: Value) -> int:
        if isinstance(value, Unknown):
            return _UNKNOWN
        shape = [axis for tensor in _tensors(value) for axis in frame.root.facts.shape(tensor.shape)]
        sizes = [axis for axis in shape if isinstance(axis, Dim)]
        if len(sizes) < len(shape):
            return _OPEN_RANK + max(20 - len(shape), 0)
        if frame.root.evidence is Evidence.RUN:
            return _RUN
        return min(
            sum(not all(root.label or root.free for root in size.symbols()) for size in sizes), _RUN - 1
        )

    scores = [of(frame, value) for frame, value in seen[:: len(seen) // 16 + 1]]
    return max((score for score in scores if score < _OPEN_RANK), default=min(scores))
