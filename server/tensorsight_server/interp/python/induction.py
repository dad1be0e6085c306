"""Induction variables: sizes that grow by the same step in each iteration, as a generated sequence does.

One iteration suggests a formula. It is kept only if an iteration that starts from it also ends on it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...dims import Dim
from ...values import Int, Tensor, Value, join
from ..core.containers import ItemRun
from ..core.machine import Machine
from ..core.sequences import counter
from ..core.trail import Store

Effect = tuple[Store, object, Value, Value]


def _sizes(value: Value) -> Sequence[Dim]:
    return (value.dim,) if isinstance(value, Int) else (value.dims or ()) if isinstance(value, Tensor) else ()


class _Variable(NamedTuple):
    store: Store
    key: object
    start: Value
    steps: list[int]

    def after(self, iterations: Dim) -> Value:
        sizes = [
            size + iterations * step if step else size
            for size, step in zip(_sizes(self.start), self.steps, strict=True)
        ]
        return self.start.with_shape(tuple(sizes)) if isinstance(self.start, Tensor) else Int(sizes[0])

    def holds(self, iterations: Dim) -> bool:
        expected, found = self.after(iterations), self.store.get(self.key)
        if isinstance(expected, Tensor) and not (
            isinstance(found, Tensor)
            and expected.dtype in (None, found.dtype)
            and expected.device in (None, found.device)
        ):
            return False
        return type(found) is type(expected) and [size.form for size in _sizes(found)] == [
            size.form for size in _sizes(expected)
        ]


def _suggested(store: Store, key: object, before: Value, after: Value) -> _Variable | None:
    old, new = _sizes(before), _sizes(after)
    if type(before) is not type(after) or not old or len(old) != len(new):
        return None
    steps = [(second - first).value for first, second in zip(old, new, strict=True)]
    if None in steps or not any(steps):
        return None
    start = join(before, after.with_shape(tuple(old))) if isinstance(after, Tensor) else before
    return _Variable(store, key, start, [step or 0 for step in steps])


class Induction:
    """Counters are followed only beside a growing tensor: alone they tell nothing about shapes."""

    def __init__(self, run: ItemRun, carried: Sequence[Effect]) -> None:
        self._count = run.count
        self._variables: list[_Variable] = []
        if (run.count.value or 0) > 1 and len(run.items) == 1 and not isinstance(run.items[0], ItemRun):
            found = list(filter(None, (_suggested(*effect) for effect in carried)))
            self._variables = found if any(isinstance(variable.start, Tensor) for variable in found) else []
            self._iteration = run.index or counter(run.count)

    def unexplained(self, carried: Sequence[Effect]) -> list[Effect]:
        """Drops the formulas that the last iteration broke, and the effects that the others explain."""
        self._variables = [variable for variable in self._variables if variable.holds(self._iteration + 1)]
        slots = {(id(variable.store), variable.key) for variable in self._variables}
        return [effect for effect in carried if (id(effect[0]), effect[1]) not in slots]

    def write(self, m: Machine, *, at_end: bool) -> None:
        for variable in self._variables:
            m.trail.write(
                variable.store, variable.key, variable.after(self._count if at_end else self._iteration)
            )
