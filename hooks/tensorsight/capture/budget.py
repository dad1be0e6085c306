"""Picks the passes that get per-layer statistics, so that they cost a small share of the time."""

from __future__ import annotations

import math
import time

FIRST_STEPS = 3  # always sampled, as are steps 4, 8, 16 and so on: even a run of a second has a history
PASSES_PER_STEP = 4  # a step may be several passes: a teacher, a student, micro-batches
SHARE = 0.01
MIN_SECONDS, MAX_SECONDS = 0.25, 1.7


class Budget:
    def __init__(self) -> None:
        self.interval: int | None = None  # in steps, if the user has set one
        self.is_urgent = False
        self._steps = self._passes = self._milestone = 0
        self._step = -1
        self._sampled_at = self._asked_at = -math.inf
        self._cost = 0.0
        self._plain_pass = math.inf  # how long the latest pass without statistics took

    def spend(self, seconds: float) -> None:
        self._cost += seconds

    def admits(self, step: int) -> bool:
        """Asked once, at the start of each pass."""
        if self.interval is not None:
            return step % self.interval == 0
        now = time.perf_counter()
        last_pass = now - self._asked_at
        if self._asked_at > self._sampled_at:
            self._plain_pass = last_pass
        else:  # a sampled pass also costs what `spend` does not hear of, such as a full tape and cold caches
            self._cost = max(self._cost, last_pass - self._plain_pass)
        self._asked_at = now
        if step == self._step and self._passes < PASSES_PER_STEP:
            self._passes += 1
            return True
        waited = now - self._sampled_at
        is_due = step != self._step and (self._steps < FIRST_STEPS or step >= self._milestone)
        is_affordable = waited >= max(self._cost / SHARE, MIN_SECONDS)
        if not (is_due or self.is_urgent or is_affordable or waited + last_pass > MAX_SECONDS):
            return False
        self.is_urgent = False
        if step != self._step:
            self._steps, self._passes = self._steps + 1, 1
            self._milestone = 1 << step.bit_length()
        self._step, self._sampled_at, self._cost = step, now, 0.0
        return True
