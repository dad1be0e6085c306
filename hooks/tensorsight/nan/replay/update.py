"""Runs an optimizer's step again, on a twin of the optimizer.

The real step is over by then, and keeping a copy of the state for every step would double its memory. So the
twin starts from the state after the step, and from the old weights only if the model is small. If a large
model's gradients are gone too, plain ones stand in. The op counts as
reproduced when the twin's step spoils the same weight.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.structures import Rebuilder
from tensorsight.nan.replay.replay import PLAIN_WEIGHT, Replay
from tensorsight.step.counter import parameters_of
from tensorsight.step.tape import Entry
from tensorsight.torch_private import Unobserved

MAX_COPIED_ELEMENTS = 1 << 18


class UpdateReplay:
    """Made just before a call of `step`, to keep what is needed to repeat it."""

    def __init__(self, optimizer: torch.optim.Optimizer, entry: Entry, *, is_late: bool) -> None:
        """`is_late`: the replay would come when the next step has replaced the gradients."""
        self.optimizer, self.entry, self.parameters = optimizer, entry, parameters_of(optimizer)
        self._before: dict[int, Tensor] = {}
        self._gradients: dict[int, Tensor] = {}
        self._groups = [dict(group) for group in optimizer.param_groups]  # a schedule changes their rates
        with Unobserved():
            is_small = sum(item.numel() for item in self.parameters) <= MAX_COPIED_ELEMENTS
            if is_small and all(measure.floats_of(item) is item for item in self.parameters):
                self._before = _copies({id(item): item for item in self.parameters})
                may_rescale = not type(optimizer).__module__.startswith("torch.optim.")
                if is_late or may_rescale:
                    self._gradients = _copies(
                        {id(item): item.grad for item in self.parameters if item.grad is not None}
                    )
        self._is_late = is_late

    def undo(self) -> None:
        """Put back the weights, if they were kept."""
        with Unobserved():
            for parameter in self.parameters if self._before else ():
                parameter.copy_(self._before[id(parameter)])

    def run_again(self, replay: Replay) -> dict[int, Tensor]:
        """The twin's weights after its step, by the id of the real ones."""
        weights = {id(item): self._twin_weight(item, replay) for item in self.parameters}

        def twin_of(value: Any) -> Any:
            if isinstance(value, Tensor):
                return weights[id(value)] if id(value) in weights else _finite_copy(value, 0.0)
            if id(value) not in twins:
                twins[id(value)] = twin = object.__new__(type(value))
                vars(twin).update(rebuild(torch_private.without_step_hooks(vars(value))))
            return twins[id(value)]

        twins: dict[int, torch.optim.Optimizer] = {}
        rebuild = Rebuilder((Tensor, torch.optim.Optimizer), twin_of)
        twin = twin_of(self.optimizer)
        for group, earlier in zip(twin.param_groups, self._groups, strict=False):
            group.update(
                {name: value for name, value in earlier.items() if type(value) in (int, float, tuple)}
            )
        replay.traced(self.entry, inspect.getattr_static(type(twin), "step"), (twin,), {})
        return weights

    def _twin_weight(self, parameter: Tensor, replay: Replay) -> Tensor:
        weight = _finite_copy(self._before.get(id(parameter), parameter), PLAIN_WEIGHT)
        twin = nn.Parameter(weight, parameter.requires_grad)
        if self._is_late and not self._before:
            twin.grad = torch.full_like(weight, PLAIN_WEIGHT)
        elif (
            gradient := self._gradients.get(id(parameter), None if self._is_late else parameter.grad)
        ) is not None:
            twin.grad = replay.stand_in(gradient)
        return twin


def _copies(tensors: dict[int, Tensor]) -> dict[int, Tensor]:
    if tensors and all(map(measure.is_dense, tensors.values())):
        return dict(zip(tensors, measure.copies_of(list(tensors.values())), strict=True))
    return {key: tensor.clone() for key, tensor in tensors.items()}


def _finite_copy(tensor: Tensor, filler: float) -> Tensor:
    tensor = tensor.detach()
    is_float = measure.floats_of(tensor) is tensor
    return tensor.nan_to_num(filler, filler, filler) if is_float else tensor.clone()
