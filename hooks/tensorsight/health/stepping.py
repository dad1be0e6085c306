"""An optimizer whose `step` is never called, while backward passes fill its gradients."""

from __future__ import annotations

from dataclasses import dataclass

from torch import nn
from torch.optim import Optimizer

from tensorsight.capture import frames
from tensorsight.capture.backward import Backward
from tensorsight.capture.variables import variable_for
from tensorsight.capture.weak import Weak
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.weights import WeightsNow
from tensorsight.step.counter import optimizer_of, parameters_of
from tensorsight.step.events import Update
from tensorsight.step.step_check import BackwardCheck

SUSPECT, AT_END, DISCARDED, PILED_UP = 10, 20, 100, 2000  # backward passes


@dataclass
class _Idle:
    optimizer: Weak[Optimizer]
    backwards: int = 0  # whose gradients it has not used
    name: str = ""
    weights: WeightsNow | None = None
    stack: frames.Stack = ()  # of the first backward that fed it after it was zeroed
    is_fed: bool = False


class Stepping(HealthCheck):
    """One of several optimizers may be waiting for its turn, so it gets far longer."""

    is_for_first_steps = True

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._idle: dict[int, _Idle] = {}  # by the id of an optimizer that has been zeroed
        self._stepped = False  # any optimizer, since this check began
        self._unused = 0  # backward passes before the first update
        self._stack = frames.Stack()

    def backward_began(self, backward: Backward) -> None:
        if not self._stepped or self._idle:
            self._stack = frames.user_stack(limit=1)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if not check.graded or check.spoiled_parameters:
            return
        for idle in (idle for idle in self._idle.values() if not idle.is_fed):
            if (own := idle.optimizer()) is not None and any(
                map(check.norms.get, map(id, parameters_of(own)))
            ):
                idle.is_fed, idle.stack = True, self._stack
        if self._stepped:
            return
        self._unused += 1
        if not self.lifecycle.counter.has_optimizer:
            self.listen(self._unused < SUSPECT)
        elif self._unused == AT_END and not self._idle and (optimizer := optimizer_of(check.graded)):
            if not self.health.has_stepped.get(optimizer):
                self._idle[id(optimizer)] = idle = _Idle(Weak(optimizer), SUSPECT - 1)
                self._count(idle, optimizer)
        elif self._unused == 2 * AT_END:
            for weights in filter(None, (idle.weights for idle in self._idle.values())):
                weights.are_unchanged()  # for the end of the run, when a function has let go of them
        elif self._unused == PILED_UP:
            self.conclude(is_final=True)

    def gradients_zeroed(self, owner: nn.Module | Optimizer) -> None:
        if isinstance(owner, Optimizer) and not self.health.has_stepped.get(owner):
            idle = self._idle.setdefault(id(owner), _Idle(Weak(owner)))
            if idle.is_fed:
                self._count(idle, owner)

    def _count(self, idle: _Idle, optimizer: Optimizer) -> None:
        idle.backwards, idle.is_fed = idle.backwards + 1, False
        if idle.backwards == SUSPECT:
            idle.name = variable_for(optimizer) or type(optimizer).__name__
            idle.weights = WeightsNow(parameters_of(optimizer))
        elif idle.backwards == (PILED_UP if self._stepped else DISCARDED):
            self._report(idle)
        elif idle.weights is not None and idle.backwards in (AT_END, DISCARDED):
            idle.weights.are_unchanged()

    def update_ended(self, update: Update) -> None:
        self._stepped = True
        self._idle.pop(id(update.optimizer), None)
        if update.step - self.began > (2 * PILED_UP if self._idle else SUSPECT):
            self.listen(False)

    def conclude(self, *, is_final: bool) -> None:
        for idle in self._idle.values() if is_final and self.listens else ():
            if max(idle.backwards, self._unused * (not self._stepped)) >= AT_END:
                self._report(idle)

    def _report(self, idle: _Idle) -> None:
        weights, idle.weights = idle.weights, None
        if weights is not None and weights.are_unchanged():
            self.findings.add(
                "optimizer-never-stepped",
                self.step,
                None,
                f"{idle.name}.step() has never run, so its weights have not changed",
                f"call {idle.name}.step() after backward(); a scheduler's step() does not do that",
                frames.innermost(idle.stack or self._stack),
                effect=f"the gradients of {max(idle.backwards, self._unused):,}"
                " backward passes were not used",
            )
