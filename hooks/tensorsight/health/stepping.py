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
from tensorsight.torch_private import without_function_modes

SUSPECT, AT_END, DISCARDED, PILED_UP = 10, 20, 100, 2000  # backward passes
MAX_STEPS = 200


@dataclass
class _Idle:
    optimizer: Weak[Optimizer]
    backwards: int = 0  # whose gradients it has not used
    name: str = ""
    weights: WeightsNow | None = None
    stack: frames.Stack = ()


class Stepping(HealthCheck):
    """One of several optimizers may be waiting for its turn, so it is judged only when the run ends."""

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._idle: dict[int, _Idle] = {}  # by the id of an optimizer that has been zeroed
        self._stepped: set[int] = set()
        self._unused = 0  # backward passes before the first update
        self._is_fed, self._stack = False, frames.Stack()

    def backward_began(self, backward: Backward) -> None:
        if not self._stepped or self._idle:
            self._stack = frames.user_stack(limit=1)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        self._is_fed = bool(check.graded) and not check.spoiled_parameters
        if self._stepped or not self._is_fed:
            return
        self._unused += 1
        if not self.lifecycle.counter.has_optimizer:
            self.listen(self._unused < SUSPECT)
        elif self._unused == AT_END and not self._idle and (optimizer := optimizer_of(check.graded)):
            self._count(self._idle.setdefault(id(optimizer), _Idle(Weak(optimizer), SUSPECT - 1)), optimizer)
        elif self._unused == 2 * AT_END:
            for weights in filter(None, (idle.weights for idle in self._idle.values())):
                weights.are_unchanged()  # for the end of the run, when a function has let go of them
        elif self._unused == PILED_UP:
            self.conclude(is_final=True)

    def gradients_zeroed(self, owner: nn.Module | Optimizer) -> None:
        if isinstance(owner, Optimizer) and id(owner) not in self._stepped:
            idle = self._idle.setdefault(id(owner), _Idle(Weak(owner)))
            with without_function_modes():
                if self._is_fed and any(item.grad is not None for item in parameters_of(owner)):
                    self._count(idle, owner)

    def _count(self, idle: _Idle, optimizer: Optimizer) -> None:
        idle.backwards += 1
        if idle.backwards == SUSPECT:
            idle.name = variable_for(optimizer) or type(optimizer).__name__
            idle.weights, idle.stack = WeightsNow(parameters_of(optimizer)), self._stack
        elif idle.backwards == AT_END and idle.weights is not None:
            idle.weights.are_unchanged()
        elif idle.backwards == DISCARDED and not self._stepped:
            self._report(idle)

    def update_ended(self, update: Update) -> None:
        self._stepped.add(id(update.optimizer))
        self._idle.pop(id(update.optimizer), None)
        if update.step > (MAX_STEPS if self._idle else SUSPECT):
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
                frames.innermost(idle.stack),
                effect=f"the gradients of {max(idle.backwards, self._unused):,}"
                " backward passes were not used",
            )
