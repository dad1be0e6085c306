"""Tells the updates that cannot spoil a weight, around which the weights need not be copied and read."""

from __future__ import annotations

import operator

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer

from tensorsight import torch_private
from tensorsight.capture.gradient_version import GradientVersion
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step.step_check import BackwardCheck

TRIAL_UPDATES = 3
MAX_NORM = 1e6
MIN_EPS = 1e-20

_NUMBERS = frozenset({int, float})
_ADAMS_SETTINGS = operator.itemgetter("lr", "weight_decay", "betas", "eps")
# The rules in which moderate gradients give moderate steps.
_SETTINGS = {
    SGD: operator.itemgetter("lr", "weight_decay", "momentum"),
    Adam: _ADAMS_SETTINGS,
    AdamW: _ADAMS_SETTINGS,
}
_parameters_in = operator.itemgetter("params")


def _setup_of(optimizer: Optimizer) -> tuple[int, int]:
    """It changes when a state is loaded or parameters are added."""
    return id(optimizer.state), sum(map(len, map(_parameters_in, optimizer.param_groups)))


class _Record:
    def __init__(self, optimizer: Optimizer, *, is_wide: bool) -> None:
        self.setup, self.updates = _setup_of(optimizer), 0
        self._settings_of = _SETTINGS.get(type(optimizer)) if is_wide else None
        self._usual: list[tuple[object, ...]] = []  # the latest settings that passed

    def is_tame(self, optimizer: Optimizer) -> bool:
        """Whether it has a well-known rule and usual settings, and is past its first updates."""
        if self._settings_of is None or self.updates < TRIAL_UPDATES or self.setup != _setup_of(optimizer):
            return False
        if (settings := [*map(self._settings_of, optimizer.param_groups)]) != self._usual:
            for group in optimizer.param_groups:
                for rate in group["lr"], group["weight_decay"], *(group.get("betas") or [group["momentum"]]):
                    if type(rate) not in _NUMBERS or not 0 <= rate < 1:
                        return False
                if not group.get("eps", 1) >= MIN_EPS:
                    return False
            self._usual = settings
        return True


class Risk:
    def __init__(self) -> None:
        self.latest: _Record | None = None  # that of the latest optimizer that was asked about
        self._records: WeakIdMap[_Record] = WeakIdMap()
        # Clipping, unscaling and averaging change every gradient, so one stands for them all.
        self._gradient: GradientVersion | None = None

    def backward_ended(self, checked: BackwardCheck) -> None:
        is_moderate = checked.graded and checked.total_norm < MAX_NORM and not checked.is_outdated
        self._gradient = GradientVersion(checked.graded[-1]) if is_moderate else None

    def count(self, optimizer: Optimizer, parameters: list[torch.Tensor]) -> bool:
        """Count an update. True if it is one of the optimizer's first."""
        if (record := self._records.get(optimizer)) is None or record.setup != _setup_of(optimizer):
            with torch_private.without_function_modes():
                is_wide = all(item.dtype != torch.float16 for item in parameters)
            self._records.set(optimizer, record := _Record(optimizer, is_wide=is_wide))
        record.updates += 1
        return record.updates <= TRIAL_UPDATES

    def is_none(self, optimizer: Optimizer) -> bool:
        """There is none in a tame update on moderate and untouched gradients."""
        record = self.latest = self._records.get(optimizer)
        return bool(record and self._gradient and record.is_tame(optimizer) and self._gradient.is_untouched())
