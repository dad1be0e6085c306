"""Hands the step's events to the checks. A fault here costs one warning and the findings, nothing else."""

from __future__ import annotations

import torch
from torch import nn

from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.console import say
from tensorsight.health.findings import Findings
from tensorsight.health.modes import TrainingMode
from tensorsight.health.norms import Norms
from tensorsight.health.optimizers import Optimizers
from tensorsight.health.values import Values
from tensorsight.options import Options
from tensorsight.sampling.sampling import Sampling
from tensorsight.step.events import RestPoint, Subscriber, Update
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck
from tensorsight.trace.records import LayerSample, Limits, NanSource
from tensorsight.trace.writer import TraceWriter

MAX_HURRIES = 100


class HealthChecks(Subscriber):
    """It subscribes itself, for as long as the options ask for it."""

    def __init__(self, writer: TraceWriter, layers: Layers, lifecycle: Lifecycle, sampling: Sampling) -> None:
        findings, self._sampling, self._writer = Findings(writer, layers), sampling, writer
        self._lifecycle, self._options = lifecycle, Options()
        self._norms, self._optimizers = Norms(layers, findings), Optimizers(layers, findings)
        self._values, self._modes = Values(layers, findings), TrainingMode(layers, lifecycle.tape, findings)
        self._has_stopped = self._has_nan = False
        self._loss_dtype: torch.dtype | None = None
        self._hurries = 0

    def configure(self, options: Options) -> None:
        self._options = options
        self._lifecycle.publish.set(self, listens=options.health and not self._has_stopped)
        if (limits := Limits(*options.grad_limits)) != self._norms.limits:
            self._norms.limits = limits
            self._writer.write(limits)

    def stopped(self) -> None:
        self._has_stopped = True
        self._lifecycle.publish.set(self, listens=False)

    def failed(self, fault: Exception) -> None:
        self.stopped()
        say(f"stopped its health checks after an error ({type(fault).__name__}: {fault}).")

    def nan_found(self, source: NanSource) -> None:
        self._has_nan = True
        if self._options.on_nan != "skip":  # what follows a NaN is its doing
            self.stopped()

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if (self._modes.suspects or not torch.is_grad_enabled()) and self._lifecycle.tape.running is None:
            self._modes.model_called(module, args, kwargs, self._lifecycle.counter.current)

    def backward_began(self) -> None:
        if self._modes.suspects:
            self._modes.backward_began()
        if self._optimizers.trials:
            self._optimizers.backward_began()

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        self._norms.backward_ended(step, check)
        if check.loss_dtype is not self._loss_dtype:
            self._loss_dtype = check.loss_dtype
            self._hurry()
        if self._optimizers.trials:
            self._optimizers.backward_ended()

    def update_ended(self, update: Update) -> None:
        if update.optimizer is not None:
            self._optimizers.update_ended(update.optimizer, update.step)

    def layers_sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        if self._values.check_range(step, rows):
            self._hurry()
        if trains:
            self._values.check_kinds(step, rows)

    def came_to_rest(self, rest: RestPoint) -> None:
        for check in () if self._has_nan else (self._norms, self._optimizers, self._modes):
            check.came_to_rest()

    def _hurry(self) -> None:
        self._hurries += 1
        if self._hurries <= MAX_HURRIES:
            self._sampling.hurry()
