"""Checks what changes weights: an optimizer's step, and the user's own code.

Reading the weights after a step would make an accelerator wait a second time. There it is done only where an
update is likely to fail: in an optimizer's first steps, and in float16. On the CPU it is left out only where
the update cannot fail. If an unchecked update does fail, the next loss shows the damage.
"""

from __future__ import annotations

import weakref

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture.frames import Habit
from tensorsight.capture.steps import Steps, is_nested_update
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan.recorder import Recorder
from tensorsight.nan.response import Response
from tensorsight.nan.risk import TRIAL_UPDATES, Risk
from tensorsight.nan.sentinel import Alarm, Checked, spoiled_among
from tensorsight.nan.tape import Entry
from tensorsight.nan.update import Mark, Update, name_of_step
from tensorsight.torch_private import Unobserved

MAX_SETS = 64


class Weights:
    def __init__(self, steps: Steps, recorder: Recorder, response: Response) -> None:
        self._last_write: Mark | None = None
        self._steps, self._recorder, self._response = steps, recorder, response
        self._trained: list[weakref.ref[Tensor]] = []  # by the latest backward
        self._gradients_were_finite = True
        self._update: Update | None = None
        self._is_unchecked = False
        self._risk, self._habit = Risk(), Habit()
        self._awaited: tuple[weakref.ref[Tensor], int | None] | None = None  # a weight, and its version
        self._met: set[tuple[int, int]] = set()
        self._excused: WeakIdMap[bool] = WeakIdMap()

    @property
    def is_updating(self) -> bool:
        """True while an optimizer runs its closure."""
        return self._update is not None

    @property
    def last_write(self) -> Entry | None:
        """The latest update, whether or not it was checked."""
        return None if self._last_write is None else Entry(*self._last_write)

    def forget(self) -> None:
        self._update = None

    def meet_trained(self, parameters: list[Tensor]) -> None:
        self._meet(parameters)
        self._trained = list(map(weakref.ref, parameters))

    def backward_ended(self, checked: Checked) -> None:
        self._gradients_were_finite = not checked.spoiled_parameters
        self._risk.backward_ended(checked)
        self._is_unchecked = False

    def passes_update(self, optimizer: torch.optim.Optimizer) -> bool:
        """In place of `update_began` and `update_ended`, if there is nothing to copy, read or withhold."""
        if self._update or self._recorder.edits.entries or self._response.source is not None:
            return False
        if not self._risk.is_none(optimizer):
            return False
        self._last_write = name_of_step(optimizer), self._steps.current, self._habit.user_stack()
        self._awaited, self._is_unchecked = None, True
        return True

    def update_began(self, optimizer: torch.optim.Optimizer) -> None:
        if self._update is not None and is_nested_update():
            self._update.has_inner_steps = True
            return
        self._steps.update_began()
        self._awaited = None
        if self._recorder.edits.entries:
            self.check_edits()
        self._update = update = Update(optimizer, self._steps.current, self._habit.user_stack())
        is_on_trial = self._risk.count(update)
        if self._response.is_alert and update.parameters:
            is_risky = not (is_on_trial or self._risk.is_none(optimizer))
            update.is_checked = is_on_trial or (is_risky and self._can_check(update.parameters))
        if update.is_checked:
            self._meet(update.parameters)
            update.prepare_replay()
        self._response.before_update(update.parameters)

    def update_ended(self, optimizer: torch.optim.Optimizer) -> None:
        update = self._update
        if update is None or (update.has_inner_steps and is_nested_update()):
            return
        self._update, self._is_unchecked = None, not update.is_checked
        self._last_write = update.mark
        self._response.after_update()
        found_inf = getattr(optimizer, "found_inf", None)  # a GradScaler leaves skipping to a fused optimizer
        if found_inf is None or self._gradients_were_finite:
            self._steps.update_ended()
        if update.is_checked:
            spoiled = self._newly_spoiled(update.parameters)
            if spoiled:
                alarm = Alarm("weight", update.entry.step, update.entry, tensors=spoiled)
                self._response.handle(alarm, self._recorder.edits, update)

    def count_unheard_update(self) -> bool:
        """After a compiled function. If that holds the optimizer's step, only the weights tell."""
        awaited = self._awaited
        if awaited is None or (parameter := awaited[0]()) is None:
            return False
        with torch_private.without_function_modes():
            if torch_private.version(parameter) == awaited[1] or not self._steps.has_optimizer:
                return False
        self._last_write = "a compiled update", self._steps.current, self._habit.user_stack()
        self._awaited, self._is_unchecked = None, True
        self._steps.update_ended()
        return True

    def expect_compiled_update(self, parameters: list[Tensor]) -> None:
        with torch_private.without_function_modes():
            self._awaited = (
                (weakref.ref(parameters[-1]), torch_private.version(parameters[-1])) if parameters else None
            )

    def check_edits(self) -> None:
        """Of the weights and gradients that the user's own code has written to since the last call."""
        edits = self._recorder.edits
        if not edits.entries:
            return
        try:
            writes = [entry for entry in edits.entries if entry.writes]
            if writes:
                self._last_write = writes[-1].name, writes[-1].step, writes[-1].stack
                parameters = self.trained()
                self._is_unchecked = not self._can_check(parameters)
                if not self._is_unchecked:
                    self._check(parameters + self._frozen_among(edits.entries))
        finally:
            edits.clear()

    def check_finally(self) -> None:
        self._update = None
        self.check_edits()
        if self._is_unchecked:
            self._is_unchecked = False
            self._check(self.trained())

    def _check(self, parameters: list[Tensor]) -> None:
        if not self._response.is_alert or self.last_write is None:
            return
        with Unobserved():
            graded = {id(item.grad): item for item in parameters if item.grad is not None}
            gradients = [item.grad for item in graded.values() if item.grad is not None]
        spoiled = self._newly_spoiled(parameters + (gradients if self._gradients_were_finite else []))
        if spoiled:
            weights = [item for item in spoiled if id(item) not in graded]
            tensors = weights or [graded[id(item)] for item in spoiled]
            alarm = Alarm("weight" if weights else "edited gradient", self.last_write.step, self.last_write)
            alarm.tensors = tensors
            self._response.handle(alarm, self._recorder.edits)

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
        trained = set(map(id, self.trained()))
        others = {id(item.tensor): item for item in reversed(held) if id(item.tensor) not in trained}
        bad_before = (
            set(map(id, spoiled_among([item.value for item in others.values()]))) if others else set()
        )
        return [item.tensor for item in others.values() if id(item.value) not in bad_before]

    def _newly_spoiled(self, tensors: list[Tensor]) -> list[Tensor]:
        return [tensor for tensor in spoiled_among(tensors) if not self._excused.get(tensor)]

    def trained(self) -> list[Tensor]:
        return [parameter for ref in self._trained if (parameter := ref()) is not None]

    def _can_check(self, parameters: list[Tensor]) -> bool:
        if not parameters:
            return False
        with torch_private.without_function_modes():
            is_cheap_or_risky = parameters[0].is_cpu or parameters[0].dtype == torch.float16
        return is_cheap_or_risky or self._response.interrupts or self._steps.current < TRIAL_UPDATES
