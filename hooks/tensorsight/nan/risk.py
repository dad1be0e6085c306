"""Tells the updates that cannot spoil a weight, around which the weights need not be copied and read."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

from tensorsight import torch_private
from tensorsight.capture.weak import WeakIdMap
from tensorsight.capture.witness import Witness
from tensorsight.nan.sentinel import Checked
from tensorsight.nan.update import Update

TRIAL_UPDATES = 3
MAX_NORM = 1e6
MIN_EPS = 1e-20

_NUMBERS = frozenset({int, float})
_BOUNDED = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


@dataclass(slots=True)
class _Record:
    setup: tuple[int, int]  # changes when a state is loaded or parameters are added
    is_bounded: bool  # moderate gradients give it moderate steps
    updates: int = 0


class Risk:
    def __init__(self) -> None:
        self._records: WeakIdMap[_Record] = WeakIdMap()
        # Clipping, unscaling and averaging change every gradient, so one stands for them all.
        self._witness: Witness | None = None

    def backward_ended(self, checked: Checked) -> None:
        is_moderate = checked.graded and checked.total_norm < MAX_NORM
        self._witness = Witness(checked.graded[-1]) if is_moderate else None

    def of(self, update: Update) -> Literal["first steps", "some", "none"]:
        """There is none in a well-known rule, with usual settings, on moderate and untouched gradients."""
        optimizer = update.optimizer
        setup, record = (id(optimizer.state), len(update.parameters)), self._records.get(optimizer)
        if record is None or record.setup != setup:
            with torch_private.without_function_modes():
                is_wide = all(item.dtype != torch.float16 for item in update.parameters)
            self._records.set(optimizer, record := _Record(setup, is_wide and type(optimizer) in _BOUNDED))
        record.updates += 1
        if record.updates <= TRIAL_UPDATES:
            return "first steps"
        is_bounded = record.is_bounded and all(map(_is_usual, optimizer.param_groups))
        return "none" if is_bounded and self._witness and self._witness.is_untouched() else "some"


def _is_usual(group: dict[str, Any]) -> bool:
    rates = group["lr"], group["weight_decay"], group.get("momentum", 0), *group.get("betas", ())
    if not _NUMBERS.issuperset(map(type, rates)) or math.isnan(sum(rates)):
        return False
    return bool(min(rates) >= 0 and max(rates) < 1 and group.get("eps", 1) >= MIN_EPS)
