"""The step number: completed optimizer steps; without any, backward passes; with neither, model calls."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

import torch

from tensorsight.capture import frames
from tensorsight.capture.weak import Weak, WeakIdMap, weak_or_none
from tensorsight.torch_private import Unobserved

MAX_SEARCHES = 4  # of the heap, for the optimizer of a model that is first called late


class StepCounter:
    """`current` is the step under way. Only the lifecycle advances it."""

    def __init__(self) -> None:
        self.has_optimizer = self.trains = False
        self.is_call_unfinished = False  # the latest model call raised
        self.current = 0
        self.of_last_backward = 0  # what the user's own code then does to the weights belongs to that step
        self._updates = self._calls = self._searches = 0
        self._latest_losses: WeakIdMap[Weak[torch.Tensor]] = WeakIdMap()
        self._calls_of: WeakIdMap[int] = WeakIdMap()
        self._zeroed: Callable[[], torch.optim.Optimizer | None] = weak_or_none(None)

    @property
    def completed(self) -> int:
        if self.has_optimizer or self.trains:
            return self.current
        models = self._calls_of.items() if self._calls == 1 else []  # a second call would have looked
        if any(optimizer_of(list(model.parameters())) is not None for model, _ in models):
            return 0
        return self._calls - self.is_call_unfinished

    @property
    def of_training(self) -> int:
        """The step under way, or before the first backward the one that it will belong to."""
        return self.current if self.trains else self._updates

    def expects_training(self) -> bool:
        return self.trains or self.has_optimizer or bool(optimizers())

    def gradients_zeroed(self, owner: object) -> None:
        """An optimizer that shows itself before the first backward spares a search of the heap."""
        if isinstance(owner, torch.optim.Optimizer):
            self._zeroed = weak_or_none(owner)

    def model_called(self, model: torch.nn.Module) -> None:
        if self.has_optimizer or self.trains:
            return
        if self._calls_of.get(model) is None and frames.is_in_data_loader():  # a transform
            return
        calls = (self._calls_of.get(model) or 0) + 1
        self._calls_of.set(model, calls)
        if calls > self._calls:
            self._calls = calls
            if calls == 2:
                self.has_optimizer = optimizer_of(list(model.parameters())) is not None
            self.current = self._updates if self.has_optimizer else calls - 1
        elif calls == 1 and self.current and self._searches < MAX_SEARCHES and torch.is_grad_enabled():
            # The calls so far may only have made the data, and this model's first begin step 0.
            parameters: list[torch.Tensor] = list(model.parameters())
            self._searches += bool(parameters)
            if optimizer_of(parameters) is not None:
                self.has_optimizer, self.current = True, self._updates

    def repeats(self, leaf: torch.Tensor, loss: torch.Tensor) -> bool:
        """Whether `autograd.grad` has taken another loss to this tensor before. Then that was a step too."""
        earlier = self._latest_losses.get(leaf)
        is_repeat = earlier is not None and earlier() is not loss  # a function mode makes each call twice
        self._latest_losses.set(leaf, Weak(loss))
        if is_repeat and not (self.trains or self.has_optimizer):
            self.trains, self.current = True, 1
        return is_repeat

    def backward_began(self, parameters: list[torch.Tensor]) -> None:
        if not self.trains:
            self.trains = True
            self.has_optimizer = self.has_optimizer or optimizer_of(parameters, self._zeroed()) is not None
            self.current = self._updates

    def backward_ended(self) -> None:
        self.of_last_backward = self.current
        self.current += not self.has_optimizer

    def step_repeated(self) -> None:
        """One backward and its update."""
        self.of_last_backward = self.current
        self.current = self._updates = self.current + 1

    def update_began(self) -> None:
        self.has_optimizer, self.current = True, self._updates

    def update_ended(self) -> None:
        self.current = self._updates = self._updates + 1


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [item for group in optimizer.param_groups for item in group["params"]]


def learning_rate(group: dict[str, Any]) -> float | None:
    """Of one of an optimizer's groups. None if reading it would wait for an accelerator."""
    rate = group.get("lr")
    if type(rate) is float:
        return rate
    if isinstance(rate, torch.Tensor):
        with Unobserved():
            return float(rate) if rate.is_cpu and rate.numel() == 1 else None
    return float(rate) if isinstance(rate, (int, float)) else None


def optimizers() -> list[torch.optim.Optimizer]:
    """One may be older than the watch, so the heap is searched."""
    classes: list[type] = [torch.optim.Optimizer]
    for cls in classes:
        classes += cls.__subclasses__()
    wanted = set(map(id, classes))
    return [found for found in gc.get_referrers(*classes) if id(type(found)) in wanted]


def built_optimizers() -> list[torch.optim.Optimizer]:
    """Without one whose constructor is running, or has failed."""
    return [found for found in optimizers() if "param_groups" in vars(found)]


def optimizer_of(
    parameters: list[torch.Tensor], likely: torch.optim.Optimizer | None = None
) -> torch.optim.Optimizer | None:
    """Any that trains one of them. Unless the likely one does, it searches the heap."""
    wanted = set(map(id, parameters))

    def trains(optimizer: torch.optim.Optimizer) -> bool:
        return not wanted.isdisjoint(map(id, parameters_of(optimizer)))

    if likely is not None and "param_groups" in vars(likely) and trains(likely):
        return likely
    return next(filter(trains, built_optimizers() if wanted else ()), None)
