"""Hands a session's events to the checks. A fault here costs one warning and the findings, nothing else."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec

import torch
from torch import nn

from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.sampling import Sampling
from tensorsight.console import say
from tensorsight.health.findings import Findings
from tensorsight.health.modes import TrainingMode
from tensorsight.health.norms import Norms
from tensorsight.health.updates import Updates
from tensorsight.health.values import Values
from tensorsight.nan.sentinel import Checked
from tensorsight.nan.tape import Tape
from tensorsight.options import Options
from tensorsight.trace.records import LayerSample, Limits
from tensorsight.trace.writer import TraceWriter

MAX_HURRIES = 100
P = ParamSpec("P")


def _while_on(method: Callable[Concatenate[Checkup, P], None]) -> Callable[Concatenate[Checkup, P], None]:
    @functools.wraps(method)
    def guarded(checkup: Checkup, /, *args: P.args, **kwargs: P.kwargs) -> None:
        if checkup.is_on:
            try:
                method(checkup, *args, **kwargs)
            except Exception as fault:
                checkup.stop()
                say(f"stopped its health checks after an error ({type(fault).__name__}: {fault}).")

    return guarded


class Checkup:
    def __init__(self, writer: TraceWriter, layers: Layers, sampling: Sampling, tape: Tape) -> None:
        self.is_on = self._has_stopped = False
        findings, self._sampling, self._writer = Findings(writer, layers), sampling, writer
        self._norms, self._updates = Norms(layers, findings), Updates(layers, findings)
        self._values, self._modes = Values(layers, findings), TrainingMode(layers, tape, findings)
        self.is_following = False  # else it need not hear of calls with gradients, nor that a backward begins
        self._loss_dtype: torch.dtype | None = None
        self._hurries = 0

    def configure(self, options: Options) -> None:
        self.is_on = options.health and not self._has_stopped
        if (limits := Limits(*options.grad_limits)) != self._norms.limits:
            self._norms.limits = limits
            self._writer.write(limits)

    def stop(self) -> None:
        self.is_on, self._has_stopped = False, True

    @_while_on
    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs, step: int) -> None:
        self._modes.model_called(module, args, kwargs, step)
        self.is_following |= bool(self._modes.suspects)

    @_while_on
    def backward_began(self) -> None:
        if self._modes.suspects:
            self._modes.backward_began()
        self._updates.backward_began()
        self.is_following = bool(self._updates.trials)

    @_while_on
    def backward_ended(self, step: int, checked: Checked) -> None:
        self._norms.backward_ended(step, checked)
        if checked.loss_dtype is not self._loss_dtype:
            self._loss_dtype = checked.loss_dtype
            self._hurry()
        if self._updates.trials:
            self._updates.backward_ended()

    @_while_on
    def update_ended(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        self._updates.update_ended(optimizer, step)
        self.is_following |= bool(self._updates.trials)

    @_while_on
    def sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        if self._values.check_range(step, rows):
            self._hurry()
        if trains:
            self._values.check_kinds(step, rows)

    @_while_on
    def came_to_rest(self) -> None:
        for check in (self._norms, self._updates, self._modes):
            check.came_to_rest()

    def _hurry(self) -> None:
        self._hurries += 1
        if self._hurries <= MAX_HURRIES:
            self._sampling.hurry()
