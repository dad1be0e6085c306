"""What is known when a check has found a non-finite value, before any replay."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from tensorsight.step.step_check import BackwardCheck, Buffer
from tensorsight.step.tape import Entry

# At a loss scale of 1 a fault such as sqrt(0) persists. An overflow may not, until no scale helps.
COLLAPSED, HOPELESS = 1.0, 2.0**-14


@dataclass
class Alarm:
    """Something that matters is no longer finite."""

    kind: Literal["loss", "output", "buffer", "gradient", "edited gradient", "weight", "exception"]
    step: int
    entry: Entry | None = None  # the backward, or what made the output
    position: int | None = None  # of the output
    tensors: list[Tensor] = field(default_factory=list)  # parameters, or what the exception's frames hold
    buffers: list[Buffer] = field(default_factory=list)
    checked: BackwardCheck | None = None
    excuses_overflow: bool = False  # a GradScaler may yet recover from it
    bypasses_scaler: bool = False  # the optimizer is about to apply what a GradScaler would have skipped
    last_write: Entry | None = None  # to the weights

    @property
    def is_of_update(self) -> bool:
        return self.kind in ("edited gradient", "weight")
