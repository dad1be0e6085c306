"""Sets up the health checks of a run, and tells them when to conclude and to stop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorsight.health.activations import Activations
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.collapse import Collapse
from tensorsight.health.frozen import EvalMode, FrozenBatchNorm
from tensorsight.health.inputs import InputScale
from tensorsight.health.leaks import FutureTokens
from tensorsight.health.looks import Looks
from tensorsight.health.losses import Losses
from tensorsight.health.mixing import BatchMixing
from tensorsight.health.modes import TrainingMode
from tensorsight.health.norms import Norms
from tensorsight.health.optimizers import Optimizers
from tensorsight.health.parameters import Parameters
from tensorsight.health.repeats import Reseeding, SameBatch, SameSample
from tensorsight.health.replicas import LateThaw, Replicas
from tensorsight.health.retention import Retention
from tensorsight.health.scores import RectifiedScores
from tensorsight.health.stepping import Stepping
from tensorsight.health.updates import Clipping, EmptyUpdates
from tensorsight.health.values import Values
from tensorsight.step.events import RestPoint
from tensorsight.trace.records import NanSource


class AllChecks(HealthCheck):
    def __init__(self, health: Health, guarded: Callable[..., Any]) -> None:
        super().__init__(health)
        self._has_nan = False
        self.inputs = InputScale(health)
        Norms(health, Activations(health, self.inputs, guarded), self.inputs, guarded)
        for check in (
            *(Looks, Losses, BatchMixing, FutureTokens, SameBatch, SameSample, Reseeding),
            *(Retention, Collapse, RectifiedScores, Values),
            *(TrainingMode, EvalMode, FrozenBatchNorm),
            *(Optimizers, Parameters, Stepping, EmptyUpdates, Clipping, Replicas, LateThaw),
        ):
            check(health)

    def stopped(self) -> None:
        self.health.stop()

    def nan_found(self, source: NanSource) -> None:
        self._has_nan = True
        if self.health.options.on_nan != "skip":  # what follows a NaN is its doing
            self.health.stop()

    def came_to_rest(self, rest: RestPoint) -> None:
        for check in () if self._has_nan else reversed(self.health.checks):
            check.conclude(is_final=rest.is_final and rest.error is None)
