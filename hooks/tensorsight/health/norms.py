"""Gradients that vanish or explode, judged by the norm over each layer's own parameters."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from tensorsight import torch_private
from tensorsight.capture.layers import Layers
from tensorsight.health.findings import Findings, and_more
from tensorsight.step.step_check import BackwardCheck
from tensorsight.trace.records import Limits

FIRST_STEPS, LOOK_EVERY = 10, 100
STREAK, STREAK_AT_END = 5, 3
# Behind a layer or a gate that starts at or near zero, gradients wake up only step by step.
STREAK_IF_DORMANT, STREAK_IF_DEAD, DEAD = 20, 8, 1e-12
GROWTH = 1.5
CLEARLY_ABOVE = 100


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


class Norms:
    def __init__(self, layers: Layers, findings: Findings) -> None:
        self.limits = Limits()
        self._layers, self._findings = layers, findings
        self._streaks: dict[int, _Streak] = {}
        self._looked_at, self._next_look, self._looks = -1, 0, 0
        self._has_exploded = self._has_vanished = self._was_alive = False

    def backward_ended(self, step: int, checked: BackwardCheck) -> None:
        if not math.isfinite(checked.total_norm) or not checked.graded:
            return
        if checked.total_norm > self.limits.high and not self._has_exploded:
            self._check_exploding(step, checked)
        if step >= self._next_look and not self._has_vanished:
            self._check_vanishing(step, checked)

    def came_to_rest(self) -> None:
        self._report_stuck(STREAK_AT_END)

    def _check_exploding(self, step: int, checked: BackwardCheck) -> None:
        high = self.limits.high
        if max(checked.gradient_norms) * 2 <= high:  # cheaper than finding the layers on every step
            return
        above = {layer: norm for layer, norm in self._by_layer(checked).items() if norm > high}
        if above:
            self._has_exploded, layer = True, max(above, key=above.__getitem__)
            whose = self._layers.label(layer) + and_more(len(above) - 1, "layer")
            message = f"The gradient of {whose} explodes: its norm is {above[layer]:.3g}, above {high:g}"
            fix = (
                "lower the learning rate or clip the gradients; if the loss is a large sum, raise grad_limits"
            )
            self._findings.add("exploding-gradient", step, layer, message, fix)

    def _check_vanishing(self, step: int, checked: BackwardCheck) -> None:
        low, self._looked_at = self.limits.low, step
        self._looks += 1
        is_alive = checked.total_norm > CLEARLY_ABOVE * low
        has_converged, self._was_alive = self._was_alive and not is_alive, self._was_alive or is_alive
        is_sharded = torch_private.local_part(checked.graded[-1]) is not None  # a shard may well be all zeros
        is_clear = has_converged or is_sharded or min(checked.gradient_norms) >= low
        norms = {} if is_clear else self._by_layer(checked)
        small = {layer: norm for layer, norm in norms.items() if norm < low}
        is_branch = bool(small) and min(norms) not in small
        self._streaks = {
            layer: self._streaks.get(layer) or _Streak(norm, is_branch or not norm)
            for layer, norm in small.items()
        }
        for layer, streak in self._streaks.items():
            streak.first, streak.latest = streak.first or small[layer], small[layer]
            streak.steps += 1
        self._report_stuck(STREAK)
        is_open = any(streak.steps < STREAK_IF_DORMANT for streak in self._streaks.values())
        self._next_look = step + (1 if is_open or self._looks < FIRST_STEPS else LOOK_EVERY)

    def _report_stuck(self, steps: int) -> None:
        stuck = {layer: streak for layer, streak in self._streaks.items() if streak.is_stuck(steps)}
        if stuck and not self._has_vanished:
            self._has_vanished, layer = True, min(stuck, key=lambda layer: stuck[layer].latest)
            whose, streak = self._layers.label(layer) + and_more(len(stuck) - 1, "layer"), stuck[layer]
            message = (
                f"The gradient of {whose} vanishes: its norm is {streak.latest:.3g},"
                f" below {self.limits.low:g} for {streak.steps} steps"
            )
            fix = "look between it and the loss for saturated or dead activations, or tiny weights"
            self._findings.add("vanishing-gradient", self._looked_at, layer, message, fix)

    def _by_layer(self, checked: BackwardCheck) -> dict[int, float]:
        owners, norms = self._layers.parameter_owners(), defaultdict(list)
        for key, norm in checked.norms.items():
            if key in owners:
                norms[owners[key][0]].append(norm)
        return {layer: math.hypot(*found) for layer, found in norms.items()}
