"""Drops an update, for `on_nan="skip"` and `on_spike="skip"`.

Optimizers pass over a parameter without a gradient: no momentum, no decay, no change of state.
"""

from __future__ import annotations

from torch import Tensor
from torch.optim import Optimizer

from tensorsight.capture.measure import floats_of
from tensorsight.step.counter import parameters_of
from tensorsight.torch_private import Unobserved


class Skipping:
    def __init__(self) -> None:
        self.skipped: set[int] = set()  # the ids of the parameters whose next update is dropped
        self.withheld: list[tuple[Tensor, Tensor | None]] = []
        self.updating: Optimizer | None = None

    def skip(self, parameters: list[Tensor]) -> None:
        with Unobserved():
            for parameter in parameters:
                if parameter.grad is not None and (values := floats_of(parameter.grad)) is not None:
                    values.zero_()  # for an update that is written by hand
        self.skipped.update(map(id, parameters))
        self.withhold()  # the backward may have run in the optimizer's closure

    def withhold(self) -> None:
        for parameter in parameters_of(self.updating) if self.updating else ():
            if id(parameter) in self.skipped:
                self.skipped.remove(id(parameter))
                self.withheld.append((parameter, parameter.grad))
                parameter.grad = None

    def give_back(self) -> None:
        while self.withheld:
            parameter, gradient = self.withheld.pop()
            parameter.grad = gradient
