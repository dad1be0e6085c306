"""Tells the updates that cannot spoil a weight, so that the weights need not be copied and read around them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan.update import Update

TRIAL_UPDATES = 3
MAX_NORM = 1e6
MIN_EPS = 1e-20

_BOUNDED = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


@dataclass(slots=True)
class _Record:
    setup: tuple[int, int]  # changes when a state is loaded or parameters are added
    is_bounded: bool  # moderate gradients give it moderate steps
    updates: int = 0


class Risk:
    def __init__(self) -> None:
        self._records: WeakIdMap[_Record] = WeakIdMap()
        self._gradients: list[tuple[int, int | None]] | None = None  # as backward left them, if moderate

    def backward_ended(self, parameters: list[Tensor], total_norm: float) -> None:
        self._gradients = _fingerprints(parameters) if total_norm < MAX_NORM else None

    def is_new(self, update: Update) -> bool:
        """Counts an update, and says whether it is one of the first with this state and these parameters."""
        optimizer = update.optimizer
        setup, record = (id(optimizer.state), len(update.parameters)), self._records.get(optimizer)
        if record is None or record.setup != setup:
            with torch_private.without_function_modes():
                is_wide = all(item.dtype != torch.float16 for item in update.parameters)
            self._records.set(optimizer, record := _Record(setup, is_wide and type(optimizer) in _BOUNDED))
        record.updates += 1
        return record.updates <= TRIAL_UPDATES

    def is_routine(self, update: Update, trained: list[Tensor]) -> bool:
        """A well-known rule, with usual settings, on moderate gradients that nobody has touched."""
        record = self._records.get(update.optimizer)
        return (
            record is not None
            and record.is_bounded
            and all(map(_is_usual, update.optimizer.param_groups))
            and self._gradients == _fingerprints(trained)
        )


def _fingerprints(parameters: list[Tensor]) -> list[tuple[int, int | None]]:
    with torch_private.without_function_modes():
        gradients = [gradient for item in parameters if (gradient := item.grad) is not None]
        return list(zip(map(id, gradients), torch_private.versions(gradients), strict=True))


def _is_usual(group: dict[str, Any]) -> bool:
    rates = group["lr"], group["weight_decay"], group.get("momentum", 0), *group.get("betas", ())
    for rate in rates:
        if type(rate) not in (float, int) or not 0 <= rate < 1:
            return False
    return bool(group.get("eps", 1) >= MIN_EPS)
