"""Parameters that get gradients and are never updated, because no optimizer has them.

Leaving a loaded backbone or a teacher out of the optimizer is a way of freezing it. So there must also be a
sign of an accident: a plain list, an optimizer that holds discarded weights, initial values, a late thaw.
"""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.optim import Optimizer

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.variables import variable_for
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.findings import and_more
from tensorsight.health.graph import Graph
from tensorsight.health.weights import WeightsNow, fingerprint
from tensorsight.step.counter import built_optimizers, parameters_of
from tensorsight.step.events import Update
from tensorsight.torch_private import without_function_modes
from tensorsight.trace.records import Location

UPDATES = 4  # between the graph that shows the parameters and the verdict
MAX_ITEMS = 1024
INITIALISED = 1  # the version of a weight that has been filled once, and neither loaded nor trained

Owners = dict[int, tuple[int, str]]


class _Unregistered(NamedTuple):
    holder: nn.Module
    attribute: str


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
        leaves = (node.variable for node in graph.of_kind("AccumulateGrad"))
        new = [leaf for leaf in leaves if isinstance(leaf, nn.Parameter) and self._met.get(leaf) is not False]
        if graph.is_new:
            self._check_passing([item for item in new if id(item) not in graph.owners])
            models = filter(None, (state.root for entry in graph.entries for state in entry.models))
            for frozen in (item for model in models for item in model.parameters() if not item.requires_grad):
                self._met.set(frozen, True)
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
        (earlier, norms), self._passing = self._passing, (list(map(Weak, fresh)), fingerprint(fresh))
        are_others = {id(reference()) for reference in earlier}.isdisjoint(map(id, fresh))
        if fresh and len(earlier) == len(fresh) and are_others and norms != self._passing[1]:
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
        left = [item for item in left if id(item) not in held and item.requires_grad]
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
        hidden = {id(item): place for place, item in self._unregistered() if place.holder.training}
        if strays := [item for item in left if id(item) in hidden]:
            self._report_unregistered(hidden[id(strays[0])], len(strays), update.step)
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

    def _unregistered(self) -> Iterator[tuple[_Unregistered, Tensor]]:
        """The parameters in plain containers that their model does not have in any other way."""
        for layer in range(len(self.layers)):
            holder, model = self.layers.module(layer), self.layers.module(self.layers.root_of(layer))
            if holder is None or model is None:
                continue
            for name, value in vars(holder).items():
                found = [] if name[0] == "_" else list(_parameters_in(value, depth=2))
                registered = set(map(id, model.parameters())) if found else set()
                yield from (
                    (_Unregistered(holder, name), item) for item in found if id(item) not in registered
                )

    def _report_unregistered(self, place: _Unregistered, count: int, step: int) -> None:
        holder, attribute = place
        value, layer = vars(holder)[attribute], self.layers.identify(holder)
        container = "Dict" if isinstance(value, dict) else "List"
        is_bare = any(isinstance(item, Tensor) for item in _items(value))
        self.findings.add(
            "unregistered-submodules",
            step,
            layer,
            f"{type(holder).__name__}.{attribute} is a plain"
            f" {type(value).__name__}, so what it holds is never trained",
            f"wrap it in nn.{'Parameter' if is_bare else 'Module'}{container}",
            _assignment(type(holder), attribute) or self.layers[layer].defined,
            effect=f"parameters(), state_dict() and to() miss {count} parameters that get gradients",
        )


def _items(value: Any) -> list[Any]:
    if type(value) not in (list, tuple, dict) or len(value) > MAX_ITEMS:
        return []
    return list(value.values() if type(value) is dict else value)


def _parameters_in(container: Any, depth: int) -> Iterator[Tensor]:
    for item in _items(container):
        if issubclass(type(item), nn.Parameter):
            yield item
        elif issubclass(type(item), nn.Module):
            yield from item.parameters() if item.training else ()
        elif depth > 1:
            yield from _parameters_in(item, depth - 1)


def _assignment(cls: type, attribute: str) -> Location | None:
    """Where a constructor sets the attribute."""
    for code in (getattr(vars(base).get("__init__"), "__code__", None) for base in cls.__mro__):
        for instruction in dis.get_instructions(code) if code else ():
            if code and instruction.opname == "STORE_ATTR" and instruction.argval == attribute:
                return frames.locate((code, instruction.offset))
    return None
