"""Training in the wrong mode: a model left in eval mode, and a frozen BatchNorm left in training mode."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.backward import Backward
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.findings import and_more
from tensorsight.health.graph import Graph
from tensorsight.health.modes import depends_on_mode, is_batch_norm, is_validation
from tensorsight.health.weights import WeightsNow
from tensorsight.step.counter import parameters_of
from tensorsight.step.events import Update
from tensorsight.step.tape import Entry
from tensorsight.torch_private import Unobserved, without_function_modes

UPDATES = 8


@dataclass
class _InEval:
    stack: frames.Stack
    updates: int = 0
    idle: int = 0  # updates that did not train it
    is_called: bool = True  # with gradients, since the latest update


class EvalMode(HealthCheck):
    """A model that has always trained in eval mode means to, as under PPO. One that was switched does not."""

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._should_train: set[int] = set()  # it has trained in training mode, or there is another sign
        self._met: set[int] = set()
        self._follower = _EvalFollower(health)

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        """A change of mode takes a step off the fast path, so it is heard of here."""
        if not entry.models[0].parameters:
            return
        layer = self.layers.identify(module)
        trains = torch.is_grad_enabled()
        if not module.training and layer not in self._met:
            self._met.add(layer)
            if (not trains and is_validation(entry.stack)) or _lacks_statistics(module):
                self._should_train.add(layer)
        if not trains:
            return
        if module.training:
            self._should_train.add(layer)
        elif layer in self._should_train:
            self._should_train.remove(layer)
            self._follower.suspects[layer] = _InEval(entry.stack)
            self._follower.listen(True)


class _EvalFollower(HealthCheck):
    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self.suspects: dict[int, _InEval] = {}

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        layer = self.layers.id_of(module)
        if layer in self.suspects and module.training:
            del self.suspects[layer]
        elif layer in self.suspects and torch.is_grad_enabled():
            self.suspects[layer].stack, self.suspects[layer].is_called = frames.user_stack(limit=1), True

    def update_began(self, update: Update) -> None:
        for layer, suspect in list(self.suspects.items()):
            model, is_called, suspect.is_called = self.layers.module(layer), suspect.is_called, False
            with without_function_modes():
                own = parameters_of(update.optimizer) if update.optimizer else []
                graded = {id(item) for item in own if item.grad is not None}
            if model is None or not is_called or graded.isdisjoint(map(id, model.parameters())):
                suspect.idle += 1
            else:
                suspect.updates += 1
            if suspect.updates == UPDATES and model is not None:
                self._report(model, suspect, update.step)
            if suspect.updates == UPDATES or suspect.idle > 8 * UPDATES:
                del self.suspects[layer]
        self.listen(bool(self.suspects))

    def _report(self, model: nn.Module, suspect: _InEval, step: int) -> None:
        parts = [
            self.layers.id_of(part) for part in model.modules() if depends_on_mode(part) and not part.training
        ]
        if known := [part for part in parts if part is not None]:
            first = self.findings.name_of(known[0])
            self.findings.add(
                "training-in-eval-mode",
                step,
                self.layers.identify(model),
                f"{self.layers.label_of(model)} was switched to eval mode, and is being trained in it",
                "call train() on it after each validation",
                frames.innermost(suspect.stack),
                effect=f"for {UPDATES} updates, dropout has been off and running statistics fixed, in"
                f" {first}{and_more(len(known) - 1, 'layer')}",
            )


class FrozenBatchNorm(HealthCheck):
    """A critic is frozen only for a while, and a momentum encoder's weights change all the same."""

    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._suspects: dict[int, int | None] = {}  # by the layer, the version of its count of batches
        self._cleared: set[int] = set()
        self._weights: WeightsNow | None = None
        self._since = 0
        self._stack = frames.Stack()  # of the call in training: the first may have been in eval mode

    def graph_seen(self, graph: Graph) -> None:
        if self._suspects:
            return
        found: dict[int, Tensor] = {}
        before: Tensor | None = None  # the latest weight of another kind of layer
        for layer, module in enumerate(map(self.layers.module, range(len(self.layers)))):
            if module is not None and not is_batch_norm(module):
                own = torch_private.own_members(module)[1].values()
                before = next((item for item in own if item is not None), before)
            elif (
                before is not None
                and not before.requires_grad
                and layer not in self._cleared
                and _drifts(module)
            ):
                found[layer] = before
        if found:
            self._suspects = {layer: self._count(layer) for layer in found}
            self._weights, self._since = WeightsNow(list(found.values())), self.step
            first = self.layers.module(next(iter(found)))
            calls = (
                entry
                for entry in reversed(graph.entries)
                for state in entry.models
                for part, _ in state.modules()
                if part is first
            )
            self._stack = next((entry.stack for entry in calls), ())
            self.listen(True)

    def backward_began(self, backward: Backward) -> None:
        self._cleared.update(self._suspects)
        with without_function_modes():
            self._suspects = {
                layer: count for layer, count in self._suspects.items() if _drifts(self.layers.module(layer))
            }
            if self._suspects and self.step < self._since + UPDATES:
                return
            running = [layer for layer, count in self._suspects.items() if self._count(layer) != count]
        self._suspects = {}
        self.listen(False)
        if running and self._weights is not None and self._weights.are_unchanged():
            self.findings.add(
                "frozen-batchnorm-updating",
                self.step,
                running[0],
                f"{self.layers.label(running[0])}{and_more(len(running) - 1, 'BatchNorm')}"
                f" {'are' if running[1:] else 'is'} frozen, but in training mode",
                "call eval() on the frozen part, after each train() on the whole model",
                frames.innermost(self._stack),
                effect="requires_grad=False does not stop running statistics, so the frozen features drift",
            )

    def _count(self, layer: int) -> int | None:
        count = getattr(self.layers.module(layer), "num_batches_tracked", None)
        return None if count is None else torch_private.version(count)


def _drifts(module: nn.Module | None) -> bool:
    if (
        module is None
        or not (module.training and depends_on_mode(module))
        or vars(module).get("momentum") == 0
    ):
        return False
    return not any(item.requires_grad for item in module.parameters())


def _lacks_statistics(model: nn.Module) -> bool:
    """Whether it has a BatchNorm that is not frozen, and has never seen a batch in training mode."""
    norms = (part for part in model.modules() if is_batch_norm(part))
    trained = (part for part in norms if any(item.requires_grad for item in part.parameters()))
    counts = (getattr(part, "num_batches_tracked", None) for part in trained)
    count = next(counts, None)
    with Unobserved():
        return isinstance(count, Tensor) and measure.is_dense(count) and not count.any()
