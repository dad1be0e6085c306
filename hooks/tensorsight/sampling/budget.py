"""Picks the passes that get per-layer statistics, so that they cost a small share of the time."""

from __future__ import annotations

import math
from time import perf_counter

FIRST_STEPS = 3  # always sampled
YOUNG_SECONDS = 1.0  # for so long after them, so are steps 8, 32, 128 and so on: a short run has a history
QUICK_SECONDS = 0.025  # but only while steps take less than about this. Slower ones get it from the clock
PASSES_PER_STEP = 4  # a step may be several passes: a teacher, a student, micro-batches
SHARE = 0.005
MIN_SECONDS, MAX_SECONDS = 0.25, 1.9
SLOW_SECONDS = 1.0  # to keep to MAX_SECONDS, every pass this slow would have to be sampled
MAX_SLOW_PASSES = 8


class Budget:
    """Every sample is paid for by waiting, but none holds the next one up for long."""

    def __init__(self) -> None:
        self.interval: int | None = None  # in steps, if the user has set one
        self.unasked = 0  # passes since the latest that it was asked about
        self._steps = self._passes = self._milestone = 0
        self._step = -1
        self._is_urgent = False
        self._asked_at = self._paid_at = self._due_at = self._stale_at = -math.inf
        self._young_since = math.inf
        self._spent: float | None = None  # on the latest pass, if it was sampled
        self._plain_pass = math.inf  # how long the latest pass without statistics took

    def hurry(self) -> None:
        """Sample the next pass, whatever has been spent."""
        self._is_urgent = True

    def spend(self, seconds: float) -> None:
        if self._spent is not None:
            self._spent += seconds

    def admits(self, step: int) -> bool:
        """Asked at the start of each pass, and in the first steps before each call until it admits one."""
        if self.interval is not None:
            return step % self.interval == 0
        now = perf_counter()
        last_pass, self._asked_at, self.unasked = (now - self._asked_at) / (1 + self.unasked), now, 0
        if self._spent is None:
            self._plain_pass = last_pass
        usual = min(last_pass, self._plain_pass)
        is_slow = SLOW_SECONDS < usual < math.inf
        if self._spent is not None:
            # A sampled pass also costs what `spend` does not hear of, such as a device's time.
            limit = now + (MAX_SLOW_PASSES - 1) * usual if is_slow else self._stale_at
            self._charge(max(self._spent, last_pass - self._plain_pass), limit)
        if step == self._step and self._passes < PASSES_PER_STEP:
            self._passes, self._spent = self._passes + 1, 0.0
            return True
        is_early = step >= self._milestone and self._is_young(now) and step != self._step
        is_due = now >= self._due_at or (not is_slow and now + last_pass > self._stale_at)
        is_measuring = is_slow and self._plain_pass == math.inf  # one plain pass shows what a sample costs
        if is_early or self._is_urgent or (is_due and not is_measuring):
            self._begin(step, now)
            return True
        return False

    def next_step(self, step: int) -> float:
        """The first from this one on that may be admitted for its number."""
        if self.interval is not None:
            return step + -step % self.interval
        if self._is_urgent or self._spent is not None:
            return step
        return self._milestone if self._is_young(perf_counter()) else math.inf

    def next_time(self) -> float:
        """The earliest at which a pass like the latest may be admitted for the time that has gone by."""
        return math.inf if self.interval else min(self._due_at, self._stale_at - self._plain_pass)

    def _is_young(self, now: float) -> bool:
        return now <= self._young_since + min(YOUNG_SECONDS, self._milestone * QUICK_SECONDS)

    def _charge(self, seconds: float, limit: float) -> None:
        self._paid_at = min(self._paid_at + seconds / SHARE, limit)
        self._due_at, self._spent = max(self._due_at, self._paid_at), None

    def _begin(self, step: int, now: float) -> None:
        if step != self._step:
            self._step, self._steps, self._passes = step, self._steps + 1, 1
            self._milestone = 0 if self._steps < FIRST_STEPS else 1 << (step.bit_length() | 1)
            if self._steps == FIRST_STEPS:
                self._young_since = now
        self._is_urgent, self._spent = False, 0.0
        self._paid_at = max(self._paid_at, now)
        self._due_at, self._stale_at = now + MIN_SECONDS, now + MAX_SECONDS
