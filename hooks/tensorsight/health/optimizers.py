"""What goes wrong around an optimizer: gradients that are never zeroed, and parameters that never get one.

Each optimizer is followed only until it is cleared, which a healthy one is after two steps.
"""

from __future__ import annotations

import torch

from tensorsight.capture import frames, measure
from tensorsight.capture.gradient_version import GradientVersion
from tensorsight.capture.layers import Layers
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.health.findings import Findings, and_more
from tensorsight.step.counter import parameters_of
from tensorsight.torch_private import Unobserved, without_function_modes
from tensorsight.trace.records import Location

UNZEROED_UPDATES = 2
# A layer that has not run yet may be another task's head, or an expert that is seldom chosen.
UPDATES_IF_CALLED, UPDATES_IF_IDLE, UPDATES_AT_END = 5, 1000, 3


class _Trial:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = Weak(optimizer)
        self.place: Location | None = frames.innermost(frames.user_stack(limit=1))
        self.updates = self.unzeroed = self.step = 0
        self.saw_backward = True
        self.starved = [Weak(item) for item in parameters_of(optimizer) if item.requires_grad]
        self.has_fed_any = self.zeroes = False
        self.gradient: GradientVersion | None = None


class Optimizers:
    def __init__(self, layers: Layers, findings: Findings) -> None:
        self.trials: list[_Trial] = []
        self._layers, self._findings = layers, findings
        self._met: WeakIdMap[bool] = WeakIdMap()

    def backward_began(self) -> None:
        for trial in self.trials:
            trial.saw_backward = True
            if trial.gradient and not (trial.gradient.is_untouched() and _is_nonzero(trial.gradient)):
                trial.zeroes, trial.gradient = True, None

    def backward_ended(self) -> None:
        for trial in self.trials:
            if trial.gradient is not None and (parameter := trial.gradient.parameter) is not None:
                trial.gradient = GradientVersion(parameter)

    def update_ended(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        if not self._met.get(optimizer):
            self._met.set(optimizer, True)
            with without_function_modes():
                self.trials.append(_Trial(optimizer))
        if not self.trials:
            return
        for trial in self.trials:
            if trial.optimizer() is optimizer and trial.saw_backward:
                trial.updates, trial.step, trial.saw_backward = trial.updates + 1, step, False
                with without_function_modes():
                    self._check_zeroing(trial, optimizer)
                    self._check_starved(trial)
        self.trials = [item for item in self.trials if item.optimizer() and (item.starved or not item.zeroes)]

    def came_to_rest(self) -> None:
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
            layer, name = self._layers.parameter_owners().get(id(graded[-1]), (None, "its parameters"))
            message = (
                f"Gradients are not zeroed between steps: that of {name} still holds those of earlier ones"
            )
            fix = "call optimizer.zero_grad() after each step, or before the first backward of the next"
            self._findings.add("gradients-not-zeroed", trial.step, layer, message, fix, trial.place)

    def _check_starved(self, trial: _Trial) -> None:
        alive = [item for reference in trial.starved if (item := reference()) is not None]
        starved = [item for item in alive if item.grad is None and item.requires_grad]
        trial.has_fed_any |= len(starved) < len(alive)
        trial.starved = list(map(Weak, starved))
        if trial.updates in (UPDATES_IF_CALLED, UPDATES_IF_IDLE):
            self._report_starved(trial, only_called=trial.updates < UPDATES_IF_IDLE)

    def _report_starved(self, trial: _Trial, *, only_called: bool) -> None:
        alive = [item for reference in trial.starved if (item := reference()) is not None]
        owners = self._layers.parameter_owners() if alive else {}
        known = [owners[id(item)] for item in alive if id(item) in owners]
        called = [(layer, name) for layer, name in known if self._layers[layer].called is not None]
        if only_called and not called:
            return
        trial.starved = []
        if known:
            layer, name = (called or known)[0]
            message = (
                f"{name}{and_more(len(known) - 1, 'parameter')} got no gradient in {trial.updates} steps"
            )
            cause = (
                "a detach() or no_grad() on the way to the loss" if called else "a layer that is never called"
            )
            fix = f"look for {cause}; if it is meant to stay fixed, set requires_grad=False"
            self._findings.add("no-gradient", trial.step, layer, message, fix)
        elif alive and not trial.has_fed_any and len(self._layers):
            message = f"None of this optimizer's parameters got a gradient in {trial.updates} steps"
            fix = "make the optimizer from the model that is trained, after it has been copied or replaced"
            self._findings.add("no-gradient", trial.step, None, message, fix, trial.place)


def _is_nonzero(gradient: GradientVersion) -> bool:
    """`grad.data.zero_()` leaves no other sign. This waits for the device, a few times in a run at most."""
    with Unobserved():
        parameter = gradient.parameter
        values = None if parameter is None or parameter.grad is None else measure.floats_of(parameter.grad)
        return values is not None and bool(values.any())
