"""Gradients that vanish or explode, judged by the norm over each layer's own parameters."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tensorsight import torch_private
from tensorsight.health.activations import Activations
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.blockers import Blocker, watch_blockers, worst_of
from tensorsight.health.findings import STALLED, and_more
from tensorsight.health.graph import Graph
from tensorsight.health.inputs import InputScale
from tensorsight.health.losses import summed_terms
from tensorsight.options import Options
from tensorsight.step.events import Leeway, Repeat, Update
from tensorsight.step.step_check import BackwardCheck
from tensorsight.trace.records import LayerSample, Limits, NanSource

FIRST_STEPS, LOOK_EVERY = 10, 100
STREAK, STREAK_AT_END = 5, 3
# Behind a layer or a gate that starts at or near zero, gradients wake up only step by step.
STREAK_IF_DORMANT, STREAK_IF_DEAD, DEAD = 20, 8, 1e-12
EXPLOSION_WAIT = 30  # steps, for a divergence to show. A loss that has blown up swings widely
GROWTH = 1.5
CLEARLY_ABOVE = 100
MODERATE = 30  # for a layer's output
FITTED = 1e-3
FADED = 1e-2  # of the greatest norm that a look has seen


@dataclass(slots=True)
class _Streak:
    first: float  # its first norm that was not zero
    may_wake: bool  # it began at zero, or in a branch that the gradient gets past
    latest: float = 0.0
    steps: int = 0

    def is_stuck(self, steps: int) -> bool:
        if self.may_wake:
            steps = STREAK_IF_DORMANT if self.latest > DEAD else STREAK_IF_DEAD
        return self.steps >= steps and self.latest <= GROWTH * self.first


class Norms(HealthCheck):
    """Both are mostly symptoms, so each waits a little for another check to find its cause."""

    def __init__(
        self, health: Health, activations: Activations, inputs: InputScale, guarded: Callable[..., Any]
    ) -> None:
        super().__init__(health)
        self.limits, self._activations, self._inputs = Limits(), activations, inputs
        self._guarded = guarded
        self._blockers: list[Blocker] | None = []  # None until the graph that was asked for is seen
        self._rows: list[LayerSample] = []  # of the latest sample, in the order of the calls
        self._scale = 1.0  # of the loss: the terms that it sums, or its first value
        self._is_first_loss = False  # of a model or a site
        self._explosion: tuple[int, int, str] | None = None  # its step, layer and message, until it is told
        self._explosion_due = 0  # once the loss has not risen for a while
        self._losses: list[float] = []  # at the first look, and at the latest ones
        self._loss_dtype: torch.dtype | None = None
        self._peak = 0.0
        self._streaks: dict[int, _Streak] = {}
        self._explored: set[int] = set()  # a norm that hovers at the limit begins streak after streak
        self._looked_at, self._next_look, self._looks = -1, 0, 0
        self._has_exploded = self._has_vanished = False

    def configured(self, options: Options, model: nn.Module | None) -> None:
        if (limits := Limits(*options.grad_limits)) != self.limits:
            self.limits = limits
            self.findings.writer.write(limits)

    def layers_sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        self._rows = rows if trains else self._rows

    def graph_seen(self, graph: Graph) -> None:
        if graph.is_new:
            self._scale, self._is_first_loss = max(self._scale, summed_terms(graph)), True
        if self._blockers is None:
            self._blockers = watch_blockers(graph, self._streaks, self._guarded)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if check.loss_dtype is not self._loss_dtype:  # some layer's has changed too
            self._loss_dtype = check.loss_dtype
            self.health.hurry()
        if self._explosion and self.health.is_loss_rising:
            self._explosion_due = step + EXPLOSION_WAIT
        elif self._explosion and step >= self._explosion_due:
            self._report_explosion()
        if not math.isfinite(check.total_norm) or not check.graded or self.lifecycle.updates.is_probing:
            return
        if self._is_first_loss and _are_moderate(self._rows):  # so the loss is large only by its own formula
            self._scale = max(self._scale, abs(check.loss or 0))
        self._is_first_loss = False
        if check.total_norm > self.limits.high and not self._has_exploded:
            self._check_exploding(step, check)
        if step >= self._next_look and not self._has_vanished:
            self._check_vanishing(step, check)

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(not self._explosion)
        leeway.require(self._has_vanished or (self._looks >= FIRST_STEPS and self._next_look > self.step))
        leeway.limit(norm=math.inf if self._has_exploded else self.limits.high)
        if self._streaks and not self._has_vanished:
            leeway.limit(step=self._next_look)

    def steps_repeated(self, repeats: list[Repeat], last: Update, leeway: Leeway) -> None:
        """A look that finds a small gradient is left for the next step that is announced."""
        if last.step >= self._next_look and not self._has_vanished:
            step, _, loss, norm, norms, _ = repeats[max(self._next_look - repeats[0][0], 0)]
            if min(norms) < self.limits.low:
                leeway.limit(step=step)
            else:
                self._count_look(step, loss, norm)
                self._next_look = step + LOOK_EVERY

    def nan_found(self, source: NanSource) -> None:
        if not self.health.is_loss_rising:  # else the NaN's report tells of the climb
            self._report_explosion()

    def conclude(self, *, is_final: bool) -> None:
        self._report_explosion()
        self._activations.conclude(is_final=is_final)  # a cause comes before its symptom
        self._report_stuck(STREAK_AT_END)

    def _check_exploding(self, step: int, check: BackwardCheck) -> None:
        high = self.limits.high * (self._scale if self.limits.high == Limits().high else 1)
        if max(check.gradient_norms) * 2 <= high:  # cheaper than finding the layers on every step
            return
        above = {layer: norm for layer, norm in self._by_layer(check).items() if norm > high}
        if above:
            self._has_exploded, layer = True, max(above, key=above.__getitem__)
            whose = self.layers.label(layer) + and_more(len(above) - 1, "layer")
            message = f"The gradient of {whose} explodes: its norm is {above[layer]:.3g}, above {high:g}"
            self._explosion, self._explosion_due = (step, layer, message), step + EXPLOSION_WAIT

    def _report_explosion(self) -> None:
        if self._explosion is not None:
            (step, layer, message), self._explosion = self._explosion, None
            self._inputs.take_blame(layer, step, message)
            fix = (
                "lower the learning rate or clip the gradients; if the loss is"
                " meant to be large, raise grad_limits"
            )
            self.findings.add(
                "exploding-gradient", step, layer, message, fix, input=self._inputs.remark(layer)
            )

    def _count_look(self, step: int, loss: float, norm: float) -> None:
        self._looked_at, self._looks = step, self._looks + 1
        self._losses = [*self._losses[:1], *self._losses[1:][-1:], loss]
        self._peak = max(self._peak, norm)

    def _check_vanishing(self, step: int, check: BackwardCheck) -> None:
        self._count_look(step, check.loss or 0.0, check.total_norm)
        low, has_converged = self.limits.low, self._has_converged(check)
        is_sharded = torch_private.local_part(check.graded[-1]) is not None  # a shard may well be all zeros
        is_clear = has_converged or is_sharded or min(check.gradient_norms) >= low
        norms = {} if is_clear else self._by_layer(check)
        small = {layer: norm for layer, norm in norms.items() if norm < low}
        for layer in self._idle(norms) if small else ():
            del small[layer]
        is_branch = bool(small) and min(norms) not in small
        self._streaks = {
            layer: self._streaks.get(layer) or _Streak(norm, is_branch or not norm)
            for layer, norm in small.items()
        }
        self._blockers = self._blockers if small else []
        for layer, streak in self._streaks.items():
            streak.first, streak.latest = streak.first or small[layer], small[layer]
            streak.steps += 1
        if new := {layer for layer, streak in self._streaks.items() if streak.steps == 2} - self._explored:
            self._explored, self._blockers = self._explored | new, None
            self.health.look_again(with_lines=True)  # also for a dead or saturated activation
        if not self._activations.suspects:
            self._report_stuck(STREAK)
        is_open = any(streak.steps < STREAK_IF_DORMANT for streak in self._streaks.values())
        self._next_look = step + (1 if is_open or self._looks < FIRST_STEPS else LOOK_EVERY)

    def _idle(self, norms: dict[int, float]) -> Iterator[int]:
        """Such as an expert that is not chosen: it gets no samples, or the gradient goes around it."""
        is_bypassed = False
        for row in (row for row in self._rows if row.layer in norms):
            if not norms[row.layer] and (is_bypassed or any(0 in item.shape for item in row.inputs)):
                yield row.layer
            is_bypassed |= norms[row.layer] >= self.limits.low

    def _has_converged(self, check: BackwardCheck) -> bool:
        """Gradients that have all died leave a loss that is not small, and varies with the batch.

        As a loss converges they all fade together, and the least passes the limit long before the rest.
        """
        alive = CLEARLY_ABOVE * self.limits.low
        if check.total_norm > max(alive, FADED * self._peak):
            return False
        was_alive = self._peak > alive
        first, loss = abs(self._losses[0]), abs(check.loss or 0.0)
        if loss <= FITTED * (first if was_alive else 1.0):
            return True
        is_steady = math.isclose(self._losses[-1], self._losses[-2:][0], rel_tol=FITTED)
        return was_alive and check.total_norm > 0 and is_steady

    def _report_stuck(self, steps: int) -> None:
        stuck = {layer: streak for layer, streak in self._streaks.items() if streak.is_stuck(steps)}
        if stuck and not self._has_vanished:
            self._has_vanished, layer = True, min(stuck, key=lambda layer: stuck[layer].latest)
            whose, streak = self.layers.label(layer) + and_more(len(stuck) - 1, "layer"), stuck[layer]
            message = (
                f"The gradient of {whose} vanishes: its norm is {streak.latest:.3g},"
                f" below {self.limits.low:g} for {streak.steps} steps"
            )
            fix = "look between it and the loss for saturated or dead activations, or tiny weights"
            place, cause = None, ""
            if blocker := worst_of(self._blockers or (), CLEARLY_ABOVE * self.limits.low):
                place, cause, fix = blocker.place, blocker.cause(self.findings.name_of), blocker.fix
            told = self.findings.add(
                "vanishing-gradient", self._looked_at, layer, message, fix, place, cause=cause
            )
            if told and blocker:
                self.findings.explain(STALLED, layer)

    def _by_layer(self, check: BackwardCheck) -> dict[int, float]:
        owners, norms = self.layers.parameter_owners(), defaultdict(list)
        for key, norm in check.norms.items():
            if key in owners:
                norms[owners[key][0]].append(norm)
        return {layer: math.hypot(*found) for layer, found in norms.items()}


def _are_moderate(rows: list[LayerSample]) -> bool:
    """Their outputs, apart from losses."""
    outputs = [item for row in rows for item in row.outputs if item.shape and item.requires_grad]
    return bool(outputs) and all(max(-(item.min or 0), item.max or 0) <= MODERATE for item in outputs)
