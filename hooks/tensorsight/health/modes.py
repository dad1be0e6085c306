"""Dropout or BatchNorm left in training mode during validation.

Much else runs in training mode without gradients, on purpose: a teacher, a generator, Monte Carlo dropout.
So a call counts as validation only if its result is scored, goes into no backward, and is not one of several
draws for the same input.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.backward import Backward
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.structures import tensors_among
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.findings import and_more
from tensorsight.step.events import Leeway
from tensorsight.step.outputs import is_loss
from tensorsight.step.tape import Entry

_SCORES = re.compile(r".*_loss|.*cross_entropy.*|kl_div|argmax|max|topk|(__)?(eq|ne|gt|ge|lt|le)(__)?|round")
_VALIDATES = re.compile(r"(^|_)(val|valid|validate|validation|eval|evaluate|evaluation)(_|$)")
_CALLERS = 3
_MIN_DRAWS = 3  # two calls may be one for the loss and one for the accuracy


@dataclass(eq=False)
class _Suspect:
    layer: int
    step: int
    stack: frames.Stack
    parts: list[int]  # the layers that behave differently in training mode
    inputs: list[tuple[Weak[Tensor], int | None]]
    is_scored: bool
    is_deliberate: bool = False
    draws: int = 0  # calls in a row on the same inputs


class TrainingMode(HealthCheck):
    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self.suspects: dict[int, _Suspect] = {}  # by the layer of the model, since the last backward
        self._tape = health.lifecycle.tape
        self._results: WeakIdMap[list[_Suspect]] = WeakIdMap()
        self._is_settled: WeakIdMap[bool] = WeakIdMap()

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if (not self.suspects and torch.is_grad_enabled()) or self._tape.running is not None:
            return
        if self.suspects:
            self._follow_results()
        if torch.is_grad_enabled() or not module.training or self._is_settled.get(module):
            return
        layer = self.layers.identify(module)
        with torch_private.without_function_modes():
            inputs = [(item, torch_private.version(item)) for item in tensors_among(args, kwargs)]
        if (suspect := self.suspects.get(layer)) is None:
            found = (
                self.layers.id_of(part)
                for part in module.modules()
                if part.training and depends_on_mode(part)
            )
            parts = [part for part in found if part is not None]
            if not parts:
                self._is_settled.set(module, True)
                return
            stack = frames.user_stack()
            suspect = self.suspects[layer] = _Suspect(
                layer, self.lifecycle.counter.current, stack, parts, [], is_validation(stack)
            )
        earlier = [(id(reference()), version) for reference, version in suspect.inputs]
        is_same = bool(inputs) and earlier == [(id(item), version) for item, version in inputs]
        suspect.draws = suspect.draws + 1 if is_same else 1
        suspect.is_deliberate |= suspect.draws >= _MIN_DRAWS
        suspect.inputs = [(Weak(item), version) for item, version in inputs]

    def backward_began(self, backward: Backward) -> None:
        if not self.suspects:
            return
        self._follow_results()
        for entry in self._tape.awaiting_backward():
            for suspect in self._sources_of(entry):
                suspect.is_deliberate = True
        self._judge()

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(not self.suspects)

    def conclude(self, *, is_final: bool) -> None:
        self._follow_results()
        self._judge()

    def _judge(self) -> None:
        suspects, self.suspects, self._results = self.suspects, {}, WeakIdMap()
        for suspect in suspects.values():
            if suspect.is_scored and not suspect.is_deliberate:
                self._report(suspect)

    def _follow_results(self) -> None:
        """Before they leave the tape, which they do at the model's next call."""
        origins: dict[Entry, list[_Suspect]] = {}
        for entry in self._tape.entries if self.suspects else ():
            inherited = (suspect for parent in entry.parents for suspect in origins.get(parent, ()))
            origins[entry] = found = list({*inherited, *self._sources_of(entry)})
            for suspect in found if _is_score(entry) else ():
                suspect.is_scored = True
            for output in entry.outputs if found else ():
                if (tensor := output()) is not None:
                    self._results.set(tensor, found)

    def _sources_of(self, entry: Entry) -> list[_Suspect]:
        """The suspect that it is a call of, and those whose earlier results it takes."""
        found = [suspect for held in entry.held for suspect in self._results.get(held.tensor) or ()]
        root = entry.models[0].root if entry.is_call and not entry.modes.grad else None
        layer = None if root is None else self.layers.id_of(root)
        return [*found, self.suspects[layer]] if layer is not None and layer in self.suspects else found

    def _report(self, suspect: _Suspect) -> None:
        first, others = self.layers[suspect.parts[0]], len(suspect.parts) - 1
        subject = f"{first.name} ({first.cls}){and_more(others, 'layer')} {'are' if others else 'is'}"
        message = f"{subject} in training mode during validation"
        fix = "call model.eval() before validation, and model.train() after it"
        place = frames.innermost(suspect.stack)
        self.findings.add("training-mode-in-validation", suspect.step, first.id, message, fix, place)
        if (module := self.layers.module(suspect.layer)) is not None:
            self._is_settled.set(module, True)


def _is_score(entry: Entry) -> bool:
    if not entry.is_call:
        return bool(_SCORES.fullmatch(entry.name))
    return entry.returns_scalar or ((root := entry.models[0].root) is not None and is_loss(root))


def is_validation(stack: frames.Stack) -> bool:
    """By the names of the innermost functions."""
    return any(_VALIDATES.search(code.co_name) for code, _ in stack[:_CALLERS])


def is_batch_norm(module: nn.Module) -> bool:
    return any(cls.__module__ == "torch.nn.modules.batchnorm" for cls in type(module).__mro__)


def depends_on_mode(module: nn.Module) -> bool:
    if any(cls.__module__ == "torch.nn.modules.dropout" for cls in type(module).__mro__):
        return bool(vars(module).get("p"))
    if type(rate := vars(module).get("dropout")) is float and rate > 0:  # one that it applies itself
        if isinstance(module, nn.RNNBase):
            return module.num_layers > 1
        return "training" in getattr(getattr(type(module).forward, "__code__", None), "co_names", ())
    return is_batch_norm(module) and bool(vars(module).get("track_running_stats"))
