"""Tells the updates that cannot spoil a weight, around which the weights need not be copied and read."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from tensorsight import torch_private
from tensorsight.capture.gradient_version import GradientVersion
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step.step_check import BackwardCheck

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
        self._gradient: GradientVersion | None = None

    def backward_ended(self, checked: BackwardCheck) -> None:
        is_moderate = checked.graded and checked.total_norm < MAX_NORM
        self._gradient = GradientVersion(checked.graded[-1]) if is_moderate else None

    def count(self, optimizer: torch.optim.Optimizer, parameters: list[torch.Tensor]) -> bool:
        """Count an update. True if it is one of the optimizer's first."""
        setup, record = (id(optimizer.state), len(parameters)), self._records.get(optimizer)
        if record is None or record.setup != setup:
            with torch_private.without_function_modes():
                is_wide = all(item.dtype != torch.float16 for item in parameters)
            self._records.set(optimizer, record := _Record(setup, is_wide and type(optimizer) in _BOUNDED))
        record.updates += 1
        return record.updates <= TRIAL_UPDATES

    def is_none(self, optimizer: torch.optim.Optimizer) -> bool:
        """There is none in a well-known rule, with usual settings, on moderate and untouched gradients."""
        record, parameters = self._records.get(optimizer), 0
        if not (record and record.updates >= TRIAL_UPDATES and record.is_bounded and self._gradient):
            return False
        for group in optimizer.param_groups:
            parameters += len(group["params"])
            for rate in group["lr"], group["weight_decay"], *(group.get("betas") or [group["momentum"]]):
                if type(rate) not in _NUMBERS or not 0 <= rate < 1:
                    return False
            if not group.get("eps", 1) >= MIN_EPS:
                return False
        return record.setup == (id(optimizer.state), parameters) and self._gradient.is_untouched()
