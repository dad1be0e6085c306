"""Follows what changes weights: an optimizer's step, one inside compiled code, and the user's own ops."""

from __future__ import annotations

import sys

from torch import Tensor
from torch.optim import Optimizer

from tensorsight import torch_private
from tensorsight.capture.frames import StackCache, outward, torch_part
from tensorsight.capture.weak import Weak
from tensorsight.step.counter import StepCounter
from tensorsight.step.events import Subscriber, Update
from tensorsight.step.readback import Readback
from tensorsight.step.skipping import Skipping
from tensorsight.step.tape import Tape


class Updates:
    def __init__(self, counter: StepCounter, edits: Tape, readback: Readback, publish: Subscriber) -> None:
        self.current: Update | None = None  # an optimizer may run a closure meanwhile
        self.skipping = Skipping()
        self.gradients_are_finite = True  # as the latest backward left them
        self._counter, self._edits, self._readback, self._publish = counter, edits, readback, publish
        self.backwards = 0  # since the latest update
        self._is_compiled = False  # an update has run inside compiled code
        self._stacks, self._has_inner_steps, self._meets_compiler = StackCache(), False, False
        self.references: list[Weak[Tensor]] = []  # to `trained`
        self._awaited: tuple[Weak[Tensor], int | None] | None = None  # a weight, and its version

    @property
    def is_probing(self) -> bool:
        """Whether the latest backward was a closure's further one, as at a line search's trial weights."""
        return self.current is not None and self.current.backwards > 1

    def trained(self) -> list[Tensor]:
        """The parameters that the latest backward could reach."""
        return [parameter for ref in self.references if (parameter := ref()) is not None]

    def note_trained(self, parameters: list[Tensor]) -> None:
        self.references = list(map(Weak, parameters))

    def backward_ended(self) -> None:
        self.backwards += 1
        if self.current is not None:
            self.current.backwards += 1
        if self._meets_compiler:
            self._await_change(self.trained())

    def began(self, optimizer: Optimizer, *, has_closure: bool) -> None:
        if self.current is not None and _is_nested():
            self._has_inner_steps = True
            return
        self._counter.update_began()
        self._awaited, self._has_inner_steps = None, False
        if self._edits.entries:
            self.end_edits()
        if self._readback.pending and not has_closure:  # else its backward waits
            self._readback.flush()
        name = f"{type(optimizer).__name__}.step"
        update = Update(optimizer, name, self._counter.current, self._stacks.user_stack(), has_closure)
        self._publish.update_began(update)
        self.skipping.updating = optimizer
        if self.skipping.skipped:
            self.skipping.withhold()
        self.current = update

    def ended(self, optimizer: Optimizer) -> None:
        if (update := self.current) is None or (self._has_inner_steps and _is_nested()):
            return
        self.current, self.backwards = None, 0
        if self._readback.pending and update.has_closure:
            self._readback.flush()
        self.skipping.updating = None
        if self.skipping.withheld:
            self.skipping.give_back()
        found_inf = getattr(optimizer, "found_inf", None)  # a GradScaler leaves skipping to a fused optimizer
        update.is_skipped = found_inf is not None and not self.gradients_are_finite
        if not update.is_skipped:
            self._counter.update_ended()
        self._publish.update_ended(update)

    def end_edits(self) -> None:
        """Announce what the user's own code has done to weights and gradients since this was last called."""
        if self._edits.entries:
            try:
                self._publish.weights_edited(self._edits)
            finally:
                self._edits.clear()

    def compiled_began(self, *, is_outermost: bool) -> None:
        if is_outermost and self.backwards and self._readback.pending and self._is_compiled:
            self._readback.flush()
        if not self._meets_compiler:
            self._meets_compiler = True
            self._await_change(self.trained())

    def compiled_ended(self) -> bool:
        """Whether a compiled function held an optimizer's step. Only the weights tell."""
        awaited = self._awaited
        if awaited is None or (parameter := awaited[0]()) is None:
            return False
        with torch_private.without_function_modes():
            if torch_private.version(parameter) == awaited[1] or not self._counter.has_optimizer:
                return False
        update = Update(None, "a compiled update", self._counter.current, self._stacks.user_stack())
        self._awaited, self.backwards, self._is_compiled = None, 0, True
        self._counter.update_ended()
        self._publish.update_ended(update)
        return True

    def _await_change(self, parameters: list[Tensor]) -> None:
        with torch_private.without_function_modes():
            last = next((item for item in reversed(parameters) if item.grad is not None), None)
            self._awaited = None if last is None else (Weak(last), torch_private.version(last))


def _is_nested() -> bool:
    """Whether this `step` runs inside another, as a wrapper's or a subclass's does."""
    codes = (frame.f_code for frame in outward(sys._getframe()))
    steps = (code for code in codes if code.co_name == "wrapper")
    return sum(torch_part(code.co_filename) == "optim/optimizer.py" for code in steps) > 1
