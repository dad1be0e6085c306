"""Tells whether some weights have changed. Writes through `.data` leave no other sign."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from tensorsight.capture import measure
from tensorsight.capture.readings import norms_of, read
from tensorsight.capture.weak import Weak
from tensorsight.torch_private import Unobserved

MAX_TENSORS = 64


def fingerprint(tensors: Sequence[Tensor], limit: int = MAX_TENSORS) -> list[float]:
    """It waits for the device, so it is for confirming a suspicion."""
    with Unobserved():
        floats = measure.floats_among(tensors, tensors)[1][-limit:]
        if not floats:
            return []
        read([norms := norms_of(floats)])
    return norms.values


class WeightsNow:
    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights, self._fingerprint = list(map(Weak, weights)), fingerprint(weights)

        self._were_unchanged = False

    def are_unchanged(self) -> bool:
        """Once they are gone, the answer is the last one given."""
        if alive := [item for reference in self._weights if (item := reference()) is not None]:
            self._were_unchanged = bool(self._fingerprint) and fingerprint(alive) == self._fingerprint
        return self._were_unchanged
