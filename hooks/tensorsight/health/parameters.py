"""Parameters that get gradients and are never updated, because no optimizer has them.

Leaving a loaded backbone or a teacher out of the optimizer is a way of freezing it. So there must also be a
sign of an accident: a plain list, an optimizer that holds discarded weights, initial values, a late thaw.
"""

from __future__ import annotations

from collections import defaultdict

from torch import Tensor, nn
from torch.optim import Optimizer

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.variables import variable_for
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.health import unregistered
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.findings import and_more
from tensorsight.health.graph import Graph
from tensorsight.health.weights import WeightsNow, fingerprint
from tensorsight.step.counter import built_optimizers, parameters_of
from tensorsight.step.events import Update
from tensorsight.torch_private import without_function_modes

UPDATES = 4  # between the graph that shows the parameters and the verdict
INITIALISED = 1  # the version of a weight that has been filled once, and neither loaded nor trained

Owners = dict[int, tuple[int, str]]


class Parameters(HealthCheck):
    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._met: WeakIdMap[bool] = WeakIdMap()  # whether it was frozen when its model began to train
        self._reached: dict[int, Weak[Tensor]] = {}  # newly met
        self._last = 0  # the id of the nearest of them to the loss
        self._updates = 0
        self._before: WeightsNow | None = None
        self._passing: tuple[list[Weak[Tensor]], list[float]] = [], []  # that no layer has, and their norms

    def graph_seen(self, graph: Graph) -> None:
        leaves = [node.variable for node in graph.of_kind("AccumulateGrad")]
        unmet = [leaf for leaf in leaves if self._met.get(leaf) is not False]
        new: list[Tensor] = [leaf for leaf in unmet if isinstance(leaf, nn.Parameter)]
        if graph.is_new:
            self._check_passing([item for item in new if id(item) not in graph.owners])
            models = filter(None, (state.root for entry in graph.entries for state in entry.models))
            for frozen in (item for model in models for item in model.parameters() if not item.requires_grad):
                self._met.set(frozen, True)
            if plain := {id(leaf) for leaf in unmet if not isinstance(leaf, nn.Parameter)}:
                plain -= {id(held.tensor) for entry in graph.entries if entry.is_call for held in entry.held}
                new += [item for _, item in unregistered.weights(self.health) if id(item) in plain]
        if new := [item for item in new if id(item) not in self._reached]:
            self._reached |= {id(item): Weak(item) for item in new}
            self._last = id(new[0]) if graph.is_new else 0
            self._updates, self._before = 0, None
            self.listen(True)

    def _check_passing(self, ownerless: list[Tensor]) -> None:
        """A layer that `forward` builds is gone by now. With fixed weights it would be a filter."""
        gone = (layer for layer in range(len(self.layers)) if self.layers.module(layer) is None)
        inner = [layer for layer in gone if self.layers[layer].parameters and self.layers[layer].called]
        inner = [layer for layer in inner if self.layers.module(self.layers.root_of(layer)) is not None]
        fresh = [item for item in ownerless if inner and torch_private.version(item) == INITIALISED]
        if not fresh:
            return
        (earlier, norms), self._passing = self._passing, (list(map(Weak, fresh)), fingerprint(fresh))
        are_others = {id(reference()) for reference in earlier}.isdisjoint(map(id, fresh))
        if len(earlier) == len(fresh) and are_others and norms != self._passing[1]:
            self.findings.add(
                "unregistered-submodules",
                self.step,
                inner[0],
                f"This {self.layers[inner[0]].cls} is built anew on every call, so it is never trained",
                "build it once, in __init__",
                effect="each step gets new random weights in it",
            )

    def update_ended(self, update: Update) -> None:
        if update.optimizer is None:
            return
        with without_function_modes():
            for trained in parameters_of(update.optimizer):
                if self._reached.pop(id(trained), None):
                    self._met.set(trained, False)
            self._updates += 1
            left = [item for reference in self._reached.values() if (item := reference()) is not None]
            if left and self._updates == 1:
                self._before = WeightsNow(left)
            if left and self._updates < UPDATES:
                return
            self._reached = {}
            self.listen(False)
            if left:
                self._judge(left, update.optimizer, update)
            for judged in left:
                self._met.set(judged, False)

    def _judge(self, left: list[Tensor], optimizer: Optimizer, update: Update) -> None:
        held = {id(item) for other in built_optimizers() for item in parameters_of(other)}
        owners, own = self.layers.parameter_owners(), parameters_of(optimizer)
        if not (left := [item for item in left if id(item) not in held and item.requires_grad]):
            return
        hidden = {
            id(item): place for place, item in unregistered.weights(self.health) if place.holder.training
        }
        left = [
            item
            for item in left
            if isinstance(item, nn.Parameter) or (id(item) in hidden and item.grad is not None)
        ]
        trained = [item for item in own if id(item) in owners]
        if self._before is None or not (left and self._before.are_unchanged()):
            return
        if not trained:
            is_rebuilt = sorted(item.shape for item in own) == sorted(item.shape for item in left)
            if is_rebuilt and all(item.grad is None for item in own):
                fix = "make a new optimizer whenever the model is built anew or copied"
                self._report_missing(
                    left, owners, update, fix, "it holds those of another model like this one"
                )
            return
        if strays := [item for item in left if id(item) in hidden]:
            unregistered.report(self.health, hidden[id(strays[0])], len(strays), update.step)
            return
        by_model: dict[int | None, list[Tensor]] = defaultdict(list)
        for item in left:
            by_model[self.layers.root_of(owners[id(item)][0]) if id(item) in owners else None].append(item)
        models = {self.layers.root_of(owners[id(item)][0]) for item in trained}
        discarded = sum(id(item) not in owners and item.grad is None and item.requires_grad for item in own)
        for model, missing in by_model.items():
            is_small = sum(item.numel() for item in missing) < sum(item.numel() for item in trained)
            is_head = any(id(item) == self._last for item in missing)
            if model in models and len(missing) <= 2 * discarded:
                cause = (
                    f"the optimizer holds {discarded} other parameters, which no"
                    " model has and which get no gradient"
                )
                self._report_missing(
                    missing, owners, update, "make the optimizer after the layer has been replaced", cause
                )
            elif all(map(self._met.get, missing)):
                cause = "they were frozen when training began"
                self._report_missing(
                    missing, owners, update, "add them with optimizer.add_param_group()", cause
                )
            elif (is_small or is_head) and all(self._is_fresh(item, owners) for item in missing):
                self._report_missing(
                    missing,
                    owners,
                    update,
                    "give them to the optimizer",
                    "they still have their initial values",
                )

    def _is_fresh(self, parameter: Tensor, owners: Owners) -> bool:
        """Torch's layers fill their weights once. A copy's have not been filled, and a loaded one's twice."""
        module = self.layers.module(owners[id(parameter)][0]) if id(parameter) in owners else None
        is_torchs = type(module).__module__.startswith("torch.nn.")
        versions = (INITIALISED,) if is_torchs else (0, INITIALISED)
        return torch_private.version(parameter) in versions and (module is None or module.training)

    def _report_missing(
        self, missing: list[Tensor], owners: Owners, update: Update, fix: str, cause: str
    ) -> None:
        largest = max(missing, key=Tensor.numel)
        layer, name = owners.get(id(largest)) or (None, variable_for(largest))
        at_update = layer is None or any(frames.is_own(code.co_filename) for code, _ in update.stack[:1])
        if name is not None:
            self.findings.add(
                "parameters-not-in-optimizer",
                update.step,
                layer,
                f"No optimizer has {name}{and_more(len(missing) - 1, 'parameter')}",
                f"{fix}; if they are meant to stay fixed, set requires_grad=False",
                frames.innermost(update.stack) if at_update else None,
                effect=f"they get gradients, and have not changed in {UPDATES} updates",
                cause=cause,
            )
