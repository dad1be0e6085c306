"""Tells a difference from rounding noise.

Noise starts near the precision of its dtype and grows from layer to layer, while a change in the code comes
at once. So a difference counts if it is both well above that precision and well above all noise before it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

FLOAT32 = 1e-5  # about 100 units in the last place
COARSE = {"float16": 2e-3, "bfloat16": 2e-2}  # 2 units
JUMP = 30  # times the largest noise so far
DRIFT = 1e-2  # beyond this, even noise has made the runs differ

Verdict = Literal["same", "jump", "drift"]


def gap(a: float, b: float, floor: float = 0.0) -> float:
    """The difference as a share of the larger, or of `floor` if that is more."""
    if a == b or (math.isnan(a) and math.isnan(b)):
        return 0.0
    return abs(a - b) / max(abs(a), abs(b), floor) if math.isfinite(a - b) else math.inf


@dataclass
class Tolerance:
    """Give it the differences in the order in which the numbers were computed."""

    noise: float = 0.0
    least: float = FLOAT32  # the least difference that counts

    def meet(self, *dtypes: str) -> None:
        """Widen the tolerance, since what follows was computed from tensors of these dtypes."""
        self.least = max(self.least, *(COARSE.get(dtype, 0.0) for dtype in dtypes), 0.0)

    def is_jump(self, difference: float) -> bool:
        return difference > max(self.least, JUMP * self.noise)

    def judge(self, difference: float, *, amplifies: bool = False) -> Verdict:
        """Say whether a difference counts, and remember it as noise if it does not.

        With `amplifies`, noise may have grown by any factor, as in an update or over unseen steps.
        """
        drift = max(DRIFT, 5 * self.least)
        if self.is_jump(difference) and not (amplifies and self.noise):
            return "jump"
        if difference > drift:
            return "drift"
        self.noise = max(self.noise, difference)
        return "same"
