"""Checks what changes weights: an optimizer's step, and the user's own code.

Reading the weights after a step would make an accelerator wait a second time. There it is done only where an
update is likely to fail: in an optimizer's first steps, and in float16. On the CPU it is left out only where
the update cannot fail. If an unchecked update does fail, the next loss shows the damage.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture.frames import Stack
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan.locate.alarm import Alarm
from tensorsight.nan.locate.response import Response
from tensorsight.nan.replay.update import UpdateReplay
from tensorsight.nan.risk import TRIAL_UPDATES, Risk
from tensorsight.step.counter import parameters_of
from tensorsight.step.events import RestPoint, Subscriber, Update
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck, spoiled_among
from tensorsight.step.tape import Entry, Tape
from tensorsight.torch_private import Unobserved

MAX_SETS = 64


class Weights(Subscriber):
    def __init__(self, lifecycle: Lifecycle, response: Response) -> None:
        self._steps, self._updates, self._response = lifecycle.counter, lifecycle.updates, response
        self._edits, self._risk = lifecycle.recorder.edits, Risk()
        self._last_write: tuple[str, int, Stack] | None = None
        self._checked: UpdateReplay | None = None  # the update under way, if the weights are read after it
        self._is_unchecked = False
        self._met: set[tuple[int, int]] = set()
        self._excused: WeakIdMap[bool] = WeakIdMap()

    @property
    def last_write(self) -> Entry | None:
        """The latest update, whether or not it was checked."""
        return None if self._last_write is None else Entry(*self._last_write)

    def stopped(self) -> None:
        self._checked = None

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if check.entry is not None:
            self._meet(self._updates.trained())
        self._risk.backward_ended(check)
        self._is_unchecked = False

    def update_began(self, update: Update) -> None:
        self._checked = None
        if (optimizer := update.optimizer) is None or self._risk.is_none(optimizer):
            return
        parameters = parameters_of(optimizer)
        is_on_trial = self._risk.count(optimizer, parameters)
        if parameters and (is_on_trial or self._can_check(parameters)):
            self._meet(parameters)
            self._checked = UpdateReplay(optimizer, Entry(update.name, update.step))

    def update_ended(self, update: Update) -> None:
        self._response.after_update()
        checked, self._checked = self._checked, None
        self._last_write, self._is_unchecked = (update.name, update.step, update.stack), checked is None
        if checked is not None and (spoiled := self._newly_spoiled(checked.parameters)):
            alarm = Alarm("weight", update.step, checked.entry, tensors=spoiled)
            self._response.handle(alarm, self._edits, checked)

    def weights_edited(self, edits: Tape) -> None:
        if writes := [entry for entry in edits.entries if entry.writes]:
            self._last_write = writes[-1].name, writes[-1].step, writes[-1].stack
            parameters = self._updates.trained()
            self._is_unchecked = not self._can_check(parameters)
            if not self._is_unchecked:
                self._check(parameters + self._frozen_among(edits.entries))

    def came_to_rest(self, rest: RestPoint) -> None:
        self._checked = None
        if self._is_unchecked:
            self._is_unchecked = False
            self._check(self._updates.trained())

    def _check(self, parameters: list[Tensor]) -> None:
        if self.last_write is None:
            return
        with Unobserved():
            graded = {id(item.grad): item for item in parameters if item.grad is not None}
            gradients = [item.grad for item in graded.values() if item.grad is not None]
        spoiled = self._newly_spoiled(parameters + (gradients if self._updates.gradients_are_finite else []))
        if spoiled:
            weights = [item for item in spoiled if id(item) not in graded]
            tensors = weights or [graded[id(item)] for item in spoiled]
            alarm = Alarm("weight" if weights else "edited gradient", self.last_write.step, self.last_write)
            alarm.tensors = tensors
            self._response.handle(alarm, self._edits)

    def _meet(self, parameters: list[Tensor]) -> None:
        """Some weights are non-finite by design, like a CRF's banned transitions. Each set is read once."""
        if parameters and len(self._met) < MAX_SETS:
            key = id(parameters[0]), len(parameters)
            if key not in self._met:
                self._met.add(key)
                for parameter in spoiled_among(parameters):
                    self._excused.set(parameter, True)

    def _frozen_among(self, edits: list[Entry]) -> list[Tensor]:
        """The weights of a moving average or a target network, unless they were non-finite before."""
        held = [item for entry in edits for item in entry.held if type(item.tensor) is nn.Parameter]
        trained = set(map(id, self._updates.trained()))
        others = {id(item.tensor): item for item in reversed(held) if id(item.tensor) not in trained}
        bad_before = (
            set(map(id, spoiled_among([item.value for item in others.values()]))) if others else set()
        )
        return [item.tensor for item in others.values() if id(item.value) not in bad_before]

    def _newly_spoiled(self, tensors: list[Tensor]) -> list[Tensor]:
        return [tensor for tensor in spoiled_among(tensors) if not self._excused.get(tensor)]

    def _can_check(self, parameters: list[Tensor]) -> bool:
        if not parameters:
            return False
        with torch_private.without_function_modes():
            is_cheap_or_risky = parameters[0].is_cpu or parameters[0].dtype == torch.float16
        return is_cheap_or_risky or self._response.interrupts or self._steps.current < TRIAL_UPDATES
