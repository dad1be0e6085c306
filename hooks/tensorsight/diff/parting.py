"""Where two runs part."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tensorsight.trace.records import Location, Phase

Cause = Literal["data", "weights", "computation", "drift", "unknown"]


@dataclass(frozen=True)
class Parting:
    step: int
    module: str | None  # None for the loop's own code, and where the layer is not known
    phase: Phase
    cause: Cause
    what: str  # "the output differs"
    difference: float | None = None  # as a share of the tensor's norm; None if the two cannot be compared
    label: str = ""  # `module` by way of its model's variable
    location: Location | None = None
    note: str = ""
