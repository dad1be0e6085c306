"""Chooses which calls of a function give an expression its general shape.

Names come from the class, which is run on symbols, and numbers from its callers. So the class's calls are
preferred to those of another file's script, unless the script shows them to be wrong or knows more.
"""

import ast
from collections.abc import Sequence
from typing import cast

from ...dims import Dim, Symbol, substitute_symbols
from ...values import Rest, Tensor, Unknown, Value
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
        self._verdicts: dict[object, bool] = {}

    def best(self, seen: list[Observation]) -> tuple[list[Observation], bool]:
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
        agreeing = [pair for pair in agreeing if not is_scripted or self._fits_script(pair[0])] or agreeing
        key, chosen = min(agreeing, key=lambda pair: (_vagueness(pair[1]), _preference(pair[1][0][0])))
        return chosen, is_scripted and chosen[0][0].root.evidence is Evidence.MODEL and self._fits_script(key)

    def _fits_script(self, key: object) -> bool:
        """Whether each scripted call is an instance of one of this tier, and some with its default sizes."""
        if isinstance(key, Evidence):
            return True
        if key not in self._verdicts:
            general, scripted = _outlines(self._tiers[key]), _outlines(self._tiers[Evidence.SCRIPT])
            settings = self._tiers[key][0].root.settings
            defaults = {root: Dim(number) for root, number in settings.items() if number is not None}
            self._verdicts[key] = all(
                any(_is_instance(call, each, {}) for each in general) for call in scripted
            ) and any(_is_instance(call, each, defaults) for call in scripted for each in general)
        return self._verdicts[key]


def _outlines(frames: list[Frame]) -> list[_Shapes]:
    """The first shape of each expression, in each call that differs from the others."""
    found: dict[object, _Shapes] = {}
    for frame in frames:
        shapes: _Shapes = {}
        for node, value in frame.values or ():
            shape = frame.root.facts.shape(value.shape) if isinstance(value, Tensor) else None
            if shape is not None and Rest not in map(type, shape):
                shapes.setdefault(node, cast("Sequence[Dim]", shape))
        found[tuple(tuple(dim.value for dim in dims) for dims in shapes.values())] = shapes
        if len(found) == _MAX_COMPARED:
            break
    return list(found.values())


def _is_instance(call: _Shapes, general: _Shapes, given: dict[Symbol, Dim]) -> bool:
    """Whether some numbers for the general call's symbols give the sizes that the call is known to have."""
    numbers, formulas = dict(given), []
    for node in call.keys() & general.keys():
        if len(call[node]) != len(general[node]):
            return False
        for size, dim in zip(call[node], general[node], strict=True):
            if size.value is not None:
                formulas.append((dim, size.value))
                if dim.symbol:
                    numbers.setdefault(dim.symbol, Dim(size.value))
            elif dim.value is not None and not size.is_unknown:
                return False
    return all(substitute_symbols(dim, numbers).value in (None, number) for dim, number in formulas)


def _may_be(frame: Frame, value: Value, real: Tensor) -> bool:
    shape = frame.root.facts.shape(value.shape) if isinstance(value, Tensor) else ()
    return len(shape) == len(real.shape) and all(
        isinstance(axis, Dim) and isinstance(size, Dim) and (axis.names() or axis.form == size.form)
        for axis, size in zip(shape, real.shape, strict=True)
    )


def _preference(frame: Frame) -> float:
    """A file's own script speaks in the file's names. Another's literal sizes are only an instance."""
    return Evidence.MODEL + 0.5 if frame.root.is_foreign else frame.root.evidence


_RUN, _OPEN_RANK, _UNKNOWN = 20, 30, 100


def _vagueness(seen: list[Observation]) -> int:
    """How little the best of these tells. Where the ranks are known, the most sizes that any leaves open."""

    def of(frame: Frame, value: Value) -> int:
        if isinstance(value, Unknown):
            return _UNKNOWN
        shape = frame.root.facts.shape(value.shape) if isinstance(value, Tensor) else ()
        sizes = [axis for axis in shape if isinstance(axis, Dim)]
        if len(sizes) < len(shape):
            return _OPEN_RANK + max(20 - len(shape), 0)
        if frame.root.evidence is Evidence.RUN:
            return _RUN
        return sum(not all(root.label or root.free for root in size.symbols()) for size in sizes)

    scores = [of(frame, value) for frame, value in seen[:: len(seen) // 16 + 1]]
    return max((score for score in scores if score < _OPEN_RANK), default=min(scores))
