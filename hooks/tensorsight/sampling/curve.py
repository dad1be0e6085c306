"""Writes the training curves: one for each optimizer, with a point for each of its updates.

An update's loss is the sum of those of the backward passes that fed it: that wrote to gradients of its
parameters, which nobody zeroed before it. So the micro-batches of an accumulation add up, and a generator's
loss, which also passes through the discriminator, stays out of the discriminator's curve.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.backward import Backward
from tensorsight.capture.readings import total_norm
from tensorsight.capture.variables import variable_for
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.step.counter import learning_rate, optimizer_of, parameters_of
from tensorsight.step.events import Leeway, Repeat, RestPoint, Subscriber, Update
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck
from tensorsight.trace.records import Point
from tensorsight.trace.writer import TraceWriter

MAX_WAITING = 64
MAX_LOOKS = 4
MAX_SEARCHES = 8  # of the heap, for an optimizer that has not shown itself


@dataclass(slots=True)
class _Gradients:
    """What one backward pass, or several alike, have left in `.grad` for an update to use."""

    step: int
    loss: float | None
    norms: dict[int, float]  # by the id of a parameter that they reached
    parameters: Sequence[Weak[Tensor]]
    is_used: bool = False  # by some optimizer, for other parameters


@dataclass(slots=True)
class _Series:
    name: str
    instance: int
    updates: int = 0


class _Habit(NamedTuple):
    """The parameters of a backward that alone fed an update. The next of the same needs no accounting."""

    parameters: object
    optimizer: Weak[Optimizer]
    series: _Series


class Curve(Subscriber):
    def __init__(self, writer: TraceWriter, lifecycle: Lifecycle) -> None:
        self._writer, self._counter, self._updates = writer, lifecycle.counter, lifecycle.updates
        self._waiting: list[_Gradients] = []
        self._usual: _Habit | None = None
        self._lone: tuple[int, BackwardCheck] | None = None  # of the usual parameters, and all that waits
        self._zeroed: _Gradients | None = None  # the latest that no update has used
        self._first_try: list[_Gradients] | None = None  # of a closure that is run several times
        self._series: WeakIdMap[_Series] = WeakIdMap()
        self._names: Counter[str] = Counter()
        self._owners: WeakIdMap[Weak[Optimizer]] = WeakIdMap()  # by a parameter
        self._models: WeakIdMap[int] = WeakIdMap()  # by a parameter, for those that are trained by hand
        self._hand_trained = self._searches = self._looks_in_vain = 0

    def backward_began(self, backward: Backward) -> None:
        """Look for gradients that the user's own code has zeroed."""
        if self._lone is not None:
            self._add(*self._lone)
        for waiting in [item for item in self._waiting if item.norms]:
            with torch_private.Unobserved():
                alive = [item for ref in waiting.parameters if id(item := ref()) in waiting.norms]
                left = [(id(item), item.grad) for item in alive if item is not None and item.grad is not None]
                # Zeroing in place leaves no other sign. Looking waits, so we soon give up if it is in vain.
                if waiting.is_used and left and self._looks_in_vain < MAX_LOOKS:
                    is_zero = _is_zero(max(left, key=lambda pair: waiting.norms[pair[0]])[1])
                    left, self._looks_in_vain = ([], 0) if is_zero else (left, self._looks_in_vain + 1)
            self._forget(waiting, waiting.norms.keys() - dict(left).keys())

    def gradients_zeroed(self, owner: nn.Module | Optimizer) -> None:
        if self._lone is not None:
            self._add(*self._lone)
        if self._waiting:
            update = self._updates.current
            if update and update.optimizer and update.backwards and self._first_try is None:
                self._first_try = self._take(update.optimizer)
            keys = set(map(id, owner.parameters() if isinstance(owner, nn.Module) else parameters_of(owner)))
            for waiting in list(self._waiting):
                self._forget(waiting, keys)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if not self._counter.has_optimizer:
            norm = check.total_norm if check.graded else None
            self._writer.point(Point(step, time.time(), check.loss, norm, instance=self._model_number(check)))
        elif self._usual and check.references is self._usual.parameters and not (self._waiting or self._lone):
            self._lone = step, check
        else:
            self._add(step, check)

    def _add(self, step: int, check: BackwardCheck) -> None:
        norms, self._lone = check.norms, None
        if self._waiting or not all(check.gradient_norms):  # a norm that has not changed was not reached
            earlier = {key: norm for waiting in self._waiting for key, norm in waiting.norms.items()}
            norms = {key: norm for key, norm in norms.items() if norm and norm != earlier.get(key)} or norms
        gradients = _Gradients(step, check.loss, dict(norms), check.references)
        last = self._waiting[-1] if self._waiting else None
        # One that left no gradient has kept it out of sight, as FSDP does until it synchronises.
        if last is not None and not last.is_used and (last.norms.keys() == norms.keys() or not last.norms):
            gradients.loss = _sum([self._waiting.pop(), gradients])
        self._waiting.append(gradients)
        if len(self._waiting) > MAX_WAITING:  # as when each backward reaches other experts
            oldest, following = self._waiting.pop(0), self._waiting[0]
            following.loss, following.norms = _sum([oldest, following]), oldest.norms | following.norms

    def update_ended(self, update: Update) -> None:
        usual, optimizer = self._usual, update.optimizer
        if self._lone and usual and optimizer and optimizer is usual.optimizer():
            check, series, self._lone = self._lone[1], usual.series, None
            self._write_point(update.step, check.loss, check.total_norm, optimizer, series)
            series.updates += 1
            return
        if self._lone is not None:
            self._add(*self._lone)
        is_lone = len(self._waiting) == 1 and not self._waiting[0].is_used
        optimizer = optimizer or (self._owner_of(self._waiting[-1]) if self._waiting else None)
        used = self._take(optimizer)
        used, self._first_try, self._zeroed = self._first_try or used, None, None
        if not update.is_skipped or _is_spoiled(used):
            self._write(update.step, used, optimizer, counts=not update.is_skipped)
        is_usual = is_lone and used and used[0].parameters and not self._waiting
        known = self._series.get(optimizer) if is_usual else None
        self._usual = _Habit(used[0].parameters, Weak(optimizer), known) if known and optimizer else None

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(self._usual and not (self._waiting or self._lone))

    def steps_repeated(self, repeats: list[Repeat], last: Update, leeway: Leeway) -> None:
        assert self._usual is not None
        series = self._usual.series
        for step, at, loss, norm, _, rates in repeats:
            self._writer.point(
                (step, at, loss, norm, series.name, series.updates, float(rates[0]), series.instance)
            )
            series.updates += 1

    def came_to_rest(self, rest: RestPoint) -> None:
        """A run that stops between a backward and its update still shows that loss."""
        if self._lone is not None:
            self._add(*self._lone)
        unused = [waiting for waiting in self._waiting if not waiting.is_used]
        if unused and (rest.error or _is_spoiled(unused) or not self._names):
            self._write(unused[-1].step, unused, self._owner_of(unused[-1]), counts=False)
            self._waiting = []

    def _take(self, optimizer: Optimizer | None) -> list[_Gradients]:
        """What feeds an update of this optimizer, each with the norms of only its parameters."""
        keys = set(map(id, parameters_of(optimizer))) if optimizer else set()
        if len(self._waiting) == 1 and keys.issuperset(self._waiting[0].norms):
            return [self._waiting.pop()]
        taken = []
        for waiting in self._waiting:
            if own := {key: waiting.norms.pop(key) for key in keys & waiting.norms.keys()}:
                taken.append(_Gradients(waiting.step, waiting.loss, own, []))
                waiting.is_used = True
        if not taken:  # it trains copies of the weights, or is handed its gradients
            taken = [waiting for waiting in self._waiting if not waiting.is_used]
            self._waiting = [waiting for waiting in self._waiting if waiting.is_used]
        self._waiting = [waiting for waiting in self._waiting if waiting.norms]
        return taken or ([self._zeroed] if self._zeroed else [])

    def _forget(self, waiting: _Gradients, keys: set[int]) -> None:
        if not keys.issuperset(waiting.norms):
            waiting.norms = {key: norm for key, norm in waiting.norms.items() if key not in keys}
            return
        self._waiting = [other for other in self._waiting if other is not waiting]
        if not waiting.is_used and _is_spoiled([waiting]):  # the update is skipped, but this must be seen
            self._write(waiting.step, [waiting], self._owner_of(waiting), counts=False)
        elif not waiting.is_used:
            self._zeroed = waiting

    def _write(self, step: int, used: list[_Gradients], optimizer: Optimizer | None, *, counts: bool) -> None:
        norms = (
            used[0].norms if len(used) == 1 else {k: norm for item in used for k, norm in item.norms.items()}
        )
        loss, norm = _sum(used), total_norm(list(norms.values())) if norms else None
        if optimizer is None:
            self._writer.point(Point(step, time.time(), loss, norm))
            return
        series = self._series.get(optimizer) or self._begin_series(optimizer)
        if used:
            self._write_point(step, loss, norm, optimizer, series)
        series.updates += counts

    def _write_point(
        self, step: int, loss: float | None, norm: float | None, optimizer: Optimizer, series: _Series
    ) -> None:
        rate = learning_rate(optimizer.param_groups[0]) if optimizer.param_groups else None
        self._writer.point(
            (step, time.time(), loss, norm, series.name, series.updates, rate, series.instance)
        )

    def _begin_series(self, optimizer: Optimizer) -> _Series:
        name = variable_for(optimizer) or type(optimizer).__name__
        self._series.set(optimizer, series := _Series(name, self._names[name]))
        self._names[name] += 1
        for parameter in parameters_of(optimizer):
            self._owners.set(parameter, Weak(optimizer))
        return series

    def _owner_of(self, waiting: _Gradients) -> Optimizer | None:
        alive = [
            item for ref in waiting.parameters if (item := ref()) is not None and id(item) in waiting.norms
        ]
        known = next(filter(None, map(self._owners.get, alive)), None)
        if known is None and self._searches < MAX_SEARCHES:
            self._searches += 1
            return optimizer_of(alive)
        return known() if known else None

    def _model_number(self, check: BackwardCheck) -> int:
        """How many other models were trained before this one. A fresh input that needs a gradient is none."""
        known = (number for item in check.graded if (number := self._models.get(item)) is not None)
        if (number := next(known, None)) is not None:
            return number
        weights = [item for item in check.graded if isinstance(item, nn.Parameter)]
        for weight in weights:
            self._models.set(weight, self._hand_trained)
        self._hand_trained += bool(weights)
        return max(self._hand_trained - 1, 0)


def _sum(parts: list[_Gradients]) -> float | None:
    losses = [part.loss for part in parts if part.loss is not None]
    return sum(losses) if parts and len(losses) == len(parts) else None


def _is_spoiled(parts: list[_Gradients]) -> bool:
    return not math.isfinite(_sum(parts) or 0)


def _is_zero(gradient: Tensor) -> bool:
    values = measure.floats_of(gradient)
    return values is not None and not values.any()
