"""What goes wrong around an optimizer: gradients that are never zeroed, zeroed too early, or never there.

Each optimizer is followed only until it is cleared, which a healthy one is after two steps.
"""

from __future__ import annotations

import math
from types import FunctionType

import torch
from torch import nn

from tensorsight.capture import frames
from tensorsight.capture.backward import Backward
from tensorsight.capture.gradient_version import GradientVersion
from tensorsight.capture.weak import Weak
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.findings import and_more
from tensorsight.health.weights import fingerprint
from tensorsight.step.counter import parameters_of
from tensorsight.step.events import Leeway, Update
from tensorsight.step.step_check import BackwardCheck
from tensorsight.torch_private import Unobserved, without_function_modes
from tensorsight.trace.records import Location

UNZEROED_UPDATES = EMPTY_UPDATES = 2
# A layer that has not run yet may be another task's head, or an expert that is seldom chosen.
UPDATES_IF_CALLED, UPDATES_IF_IDLE, UPDATES_AT_END = 5, 1000, 3


class _Trial:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = Weak(optimizer)
        self.place: Location | None = frames.innermost(frames.user_stack(limit=1))
        self.updates = self.emptied = self.unzeroed = self.step = 0
        self.saw_backward = True
        self.starved = [Weak(item) for item in parameters_of(optimizer) if item.requires_grad]
        self.size = len(self.starved)
        self.has_fed_any = self.has_had_gradients = self.zeroes = False
        self.gradient: GradientVersion | None = None

    def holds_gradients(self) -> bool:
        """Those of its latest update. `grad.data.zero_()` shows only in their values."""
        if self.gradient is None or (optimizer := self.optimizer()) is None:
            return False
        return self.gradient.is_untouched() and _have_gradients(parameters_of(optimizer))

    def is_open(self) -> bool:
        has_questions = (
            self.starved or not self.zeroes or self.updates < 2 or 0 < self.emptied < EMPTY_UPDATES
        )
        return self.optimizer() is not None and bool(has_questions)


class Optimizers(HealthCheck):
    """Begins a trial for each new optimizer."""

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._trials = _Trials(health)

    def update_ended(self, update: Update) -> None:
        if (optimizer := update.optimizer) is not None and not self.health.has_stepped.get(optimizer):
            self.health.has_stepped.set(optimizer, True)
            with without_function_modes():
                self._trials.trials.append(_Trial(optimizer))
            self._trials.update_ended(update)
            self._trials.listen(bool(self._trials.trials))

    def routine_offered(self, leeway: Leeway) -> None:
        """A routine has no new optimizer."""


class _Trials(HealthCheck):
    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self.trials: list[_Trial] = []
        # By the id of a parameter whose gradient no update has used: where `zero_grad` has cleared it.
        self._unused: dict[int, frames.Stack] = {}

    def gradients_zeroed(self, owner: nn.Module | torch.optim.Optimizer) -> None:
        own = owner.parameters() if isinstance(owner, nn.Module) else parameters_of(owner)
        if self._unused and (keys := self._unused.keys() & map(id, own)):
            self._unused |= dict.fromkeys(keys, frames.user_stack(limit=1))

    def update_began(self, update: Update) -> None:
        """Gradients may be zeroed and then put back, as after they have been combined or perturbed."""
        for trial in self.trials:
            if (optimizer := trial.optimizer()) is None or optimizer is not update.optimizer:
                continue
            own = [item for item in parameters_of(optimizer) if id(item) in self._unused]
            if trial.has_had_gradients or update.has_closure or not own:
                trial.emptied = 0
                continue
            trial.has_had_gradients = _have_gradients(own)
            trial.emptied = 0 if trial.has_had_gradients else trial.emptied + 1
            if trial.emptied == EMPTY_UPDATES:
                self.findings.add(
                    "gradients-zeroed-before-step",
                    update.step,
                    None,
                    "The gradients are zeroed between backward() and step(), so every update is empty",
                    "call zero_grad() before backward(), or after step()",
                    frames.innermost(self._unused[id(own[0])] or update.stack),
                )

    def backward_began(self, backward: Backward) -> None:
        for trial in self.trials:
            trial.saw_backward = True
            if trial.gradient and not trial.holds_gradients():
                trial.zeroes, trial.gradient = True, None

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        is_sound = math.isfinite(check.total_norm) and check.total_norm > 0
        if not is_sound:
            self._unused = {}
        elif not all(trial.has_had_gradients for trial in self.trials):
            self._unused |= {key: () for key, norm in check.norms.items() if norm}
        for trial in self.trials:
            if trial.gradient is not None and (parameter := trial.gradient.parameter) is not None:
                trial.gradient = GradientVersion(parameter)

    def update_ended(self, update: Update) -> None:
        if (optimizer := update.optimizer) is None:
            return
        for key in self._unused.keys() & map(id, parameters_of(optimizer)) if self._unused else ():
            del self._unused[key]
        for trial in self.trials:
            if trial.optimizer() is optimizer and trial.saw_backward:
                trial.updates, trial.step, trial.saw_backward = trial.updates + 1, update.step, False
                with without_function_modes():
                    self._check_zeroing(trial, optimizer)
                    self._check_starved(trial)
            elif trial.starved and trial.optimizer() is not optimizer:
                with without_function_modes():  # optimizers may share weights, each for a loss of its own
                    fed = {id(item) for item in parameters_of(optimizer) if item.grad is not None}
                trial.starved = [reference for reference in trial.starved if id(reference()) not in fed]
        self.trials = [item for item in self.trials if item.is_open()]
        self.listen(bool(self.trials))

    def conclude(self, *, is_final: bool) -> None:
        for trial in self.trials:
            if trial.updates >= UPDATES_AT_END:
                self._report_starved(trial, only_called=False)

    def _check_zeroing(self, trial: _Trial, optimizer: torch.optim.Optimizer) -> None:
        if trial.zeroes:
            return
        graded = [item for item in parameters_of(optimizer) if item.grad is not None]
        trial.unzeroed += trial.gradient is not None
        if not graded:  # cleared within the step, or never there
            trial.zeroes, trial.gradient = True, None
        elif trial.unzeroed < UNZEROED_UPDATES:
            trial.gradient = GradientVersion(graded[-1])
        else:
            trial.zeroes, trial.gradient = True, None
            layer, name = self.layers.parameter_owners().get(id(graded[-1]), (None, "its parameters"))
            message = (
                f"Gradients are not zeroed between steps: that of {name} still holds those of earlier ones"
            )
            fix = "call optimizer.zero_grad() after each step, or before the first backward of the next"
            self.findings.add("gradients-not-zeroed", trial.step, layer, message, fix, trial.place)

    def _check_starved(self, trial: _Trial) -> None:
        alive = [item for reference in trial.starved if (item := reference()) is not None]
        starved = [item for item in alive if item.grad is None and item.requires_grad]
        trial.has_fed_any |= len(starved) < len(alive)
        trial.starved = list(map(Weak, starved))
        if trial.updates in (UPDATES_IF_CALLED, UPDATES_IF_IDLE):
            self._report_starved(trial, only_called=trial.updates < UPDATES_IF_IDLE)

    def _report_starved(self, trial: _Trial, *, only_called: bool) -> None:
        alive = [item for reference in trial.starved if (item := reference()) is not None]
        owners = self.layers.parameter_owners() if alive else {}
        known = [owners[id(item)] for item in alive if id(item) in owners]
        called = [(layer, name) for layer, name in known if self.layers[layer].called is not None]
        if only_called and not called:
            return
        trial.starved = []
        # A library's model often has a part that goes unused, such as a pooler or its first task's head.
        blamed = called or [pair for pair in known if not self._is_optional(pair[0])]
        if blamed := [pair for pair in blamed if 2 * len(alive) > trial.size or self._is_own(pair[0])]:
            layer, name = blamed[0]
            message = (
                f"{name}{and_more(len(blamed) - 1, 'parameter')} got no gradient in {trial.updates} steps"
            )
            cause = (
                "a detach() or no_grad() on the way to the loss, or a forward that does not use it"
                if called
                else "a layer that is never called"
            )
            fix = f"look for {cause}; if it is meant to stay fixed, set requires_grad=False"
            if not trial.has_fed_any:
                fix = f"check that its optimizer was given the right model. If so, {fix}"
            self.findings.add("no-gradient", trial.step, layer, message, fix)
        elif alive and not (known or trial.has_fed_any) and len(self.layers):
            message = f"None of this optimizer's parameters got a gradient in {trial.updates} steps"
            fix = "make the optimizer from the model that is trained, after it has been copied or replaced"
            self.findings.add("parameters-not-in-optimizer", trial.step, None, message, fix, trial.place)

    def _is_own(self, layer: int) -> bool:
        place = self.findings.place_of(layer)
        return place is None or frames.is_own(place.file)

    def _is_optional(self, layer: int) -> bool:
        """Whether the code around an uncalled layer names it, and so calls it under some condition."""
        while (parent := self.layers[layer].parent) is not None and self.layers[parent].defined is None:
            layer = parent
        if parent is None:
            return False
        members = (pair for cls in type(self.layers.module(parent)).__mro__ for pair in vars(cls).items())
        methods = (item for name, item in members if name != "__init__" and type(item) is FunctionType)
        codes = (code for method in methods for code in frames.all_code(method.__code__))
        name = self.layers[layer].name.rpartition(".")[2]
        return any(name in code.co_names for code in codes if frames.is_users(code.co_filename))


def _have_gradients(parameters: list[torch.Tensor]) -> bool:
    """Whether any is not 0. This waits for the device, a few times in a run at most.

    All are read, since behind a layer that starts at 0 most are 0 anyway.
    """
    with Unobserved():
        return any(fingerprint([item.grad for item in parameters if item.grad is not None], len(parameters)))
