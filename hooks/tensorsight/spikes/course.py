"""Tells a spike and a divergence from the noise of a loss. Imports no torch.

A loss may also jump because its targets have moved, as in reinforcement learning and GANs. There the models
run more than training needs, to act or to give targets. So a jump after such a call sets a new level.
"""

from __future__ import annotations

import math
import statistics
from collections import deque
from typing import Literal

WINDOW, MIN_WINDOW = 50, 15
SUDDEN, SUDDEN_IF_NOISY = 10, 30  # times the greatest recent loss
ABOVE_FIRST = 3
JUMP, NOISE = 2, 4  # a lesser spike: times the greatest recent loss, and times their range above it
LASTING, DIVERGED = 8, 10  # passes in a row
FITTED = 0.01  # of the first loss. Below that, a loss that has memorised its batch jumps about
MAX_MOVED = 0.2  # share of recent passes

Verdict = Literal["sudden", "lasting", "diverged"]


class LossCourse:
    """The losses of one model's backward passes."""

    def __init__(self, first: float, step: int, *, is_noisy: bool) -> None:
        """`is_noisy`: a batch has so few samples that the first loss may be small by chance."""
        self.first, self.began = first, step
        self.recent: deque[float] = deque([first], WINDOW)  # without a spike's
        self.rise: list[tuple[int, float]] = []  # the steps and losses of the jump under way
        self.above, self.above_since = 0, step  # passes in a row that are far above the first
        self.limit = math.inf  # no lower loss is a sudden spike
        self._high = (1000 if is_noisy else ABOVE_FIRST) * first
        self._sudden = SUDDEN_IF_NOISY if is_noisy else SUDDEN
        self._moved = 0.0  # a running share

    @property
    def usual(self) -> float:
        return statistics.median(self.recent)

    @property
    def is_rising(self) -> bool:
        return bool(self.rise or self.above) and self._moved <= MAX_MOVED

    def calm_up_to(self, passes: int) -> float:
        """In so many passes from now, no loss up to this is a jump or far above the first."""
        staying = list(self.recent)[passes - WINDOW :]
        return min(self._high, JUMP * max(staying)) if self.first < math.inf else math.inf

    def add(self, step: int, loss: float, *, may_have_moved: bool) -> Verdict | None:
        recent = self.recent
        self._moved += (may_have_moved - self._moved) / MIN_WINDOW
        if loss <= 0:  # it has no floor, so a ratio means nothing
            self._high = self.first = math.inf
        if may_have_moved and not self.is_rising and loss > recent[-1] > 0:
            self._high *= max(loss / max(list(recent)[-3:]), 1)
        self.above = self.above + 1 if loss > self._high else 0
        self.above_since = step if self.above == 1 else self.above_since
        self.limit = max(JUMP * self.first, SUDDEN * min(loss, recent[-1]))
        verdict: Verdict | None = None
        if self.rise or (loss > JUMP * recent[-1] and not may_have_moved):
            verdict = self._judge_jump(step, loss)
        if not self.rise:
            recent.append(loss)
        if self._moved > MAX_MOVED:
            self.limit = math.inf
            return None
        return "diverged" if self.above >= DIVERGED and verdict != "sudden" else verdict

    def _judge_jump(self, step: int, loss: float) -> Verdict | None:
        low, high = min(self.recent), max(self.recent)
        factor = SUDDEN_IF_NOISY if high > NOISE * self.usual else self._sudden
        is_sudden = loss > max(factor * high, (JUMP if high > FITTED * self.first else SUDDEN) * self.first)
        is_jump = loss > max((1 if self.rise else JUMP) * high, high + NOISE * (high - low))
        matters = high > FITTED * self.first and loss - high > self.first / 4
        if (
            len(self.recent) < MIN_WINDOW
            or len(self.rise) >= DIVERGED
            or not (is_sudden or (is_jump and matters))
        ):
            self.rise = []
            return None
        self.rise.append((step, loss))
        return "sudden" if is_sudden else "lasting" if len(self.rise) == LASTING and not self.above else None
