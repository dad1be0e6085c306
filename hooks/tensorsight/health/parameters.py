"""Parameters that get gradients and are never updated, because no optimizer has them.

Leaving a loaded backbone or a teacher out of the optimizer is a way of freezing it. So there must also be a
sign of an accident: a plain list, an optimizer that holds discarded weights, or a new layer's initial values.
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
from tensorsight.capture.weak import Weak
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.findings import and_more
from tensorsight.health.graph import Graph
from tensorsight.health.weights import WeightsNow
from tensorsight.step.counter import built_optimizers, parameters_of
from tensorsight.step.events import Update
from tensorsight.torch_private import without_function_modes
from tensorsight.trace.records import Location

UPDATES = 4  # between the graph that shows the parameters and the verdict
MAX_ITEMS = 1024
INITIALISED = 1  # the version of a weight that has been filled once, and neither loaded nor trained


class _Unregistered(NamedTuple):
    holder: nn.Module
    attribute: str


class Parameters(HealthCheck):
    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._reached: dict[int, Weak[Tensor]] = {}  # by the latest first graphs
        self._updates = 0
        self._before: WeightsNow | None = None

    def graph_seen(self, graph: Graph) -> None:
        if graph.is_new:
            leaves = (node.variable for node in reversed(graph.of_kind("AccumulateGrad")))
            self._reached |= {id(leaf): Weak(leaf) for leaf in leaves if isinstance(leaf, nn.Parameter)}
            self._updates, self._before = 0, None
            self.listen(True)

    def update_ended(self, update: Update) -> None:
        if update.optimizer is None:
            return
        with without_function_modes():
            for key in map(id, parameters_of(update.optimizer)):
                self._reached.pop(key, None)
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

    def _judge(self, left: list[Tensor], optimizer: Optimizer, update: Update) -> None:
        held = {id(item) for other in built_optimizers() for item in parameters_of(other)}
        owners, own = self.layers.parameter_owners(), parameters_of(optimizer)
        left = [item for item in left if id(item) not in held and item.requires_grad]
        trained = [item for item in own if id(item) in owners]
        if self._before is None or not (left and trained and self._before.are_unchanged()):
            return
        hidden = {id(item): place for place, item in self._unregistered() if place.holder.training}
        if strays := [item for item in left if id(item) in hidden]:
            self._report_unregistered(hidden[id(strays[0])], len(strays), update.step)
            return
        by_model = defaultdict(list)
        for item in (item for item in left if id(item) in owners):
            by_model[self.layers.root_of(owners[id(item)][0])].append(item)
        models = {self.layers.root_of(owners[id(item)][0]) for item in trained}
        discarded = [
            item for item in own if id(item) not in owners and item.grad is None and item.requires_grad
        ]
        for model, missing in by_model.items():
            replaces = model in models and 0 < len(missing) <= 2 * len(discarded)
            is_small = sum(item.numel() for item in missing) < sum(item.numel() for item in trained)
            is_fresh = all(torch_private.version(item) in (0, INITIALISED) for item in missing)
            is_fresh &= any(torch_private.version(item) == INITIALISED for item in missing)
            if replaces or (is_small and is_fresh and getattr(self.layers.module(model), "training", False)):
                layer, name = owners[id(max(missing, key=Tensor.numel))]
                self._report_missing(layer, name, len(missing), len(discarded) * replaces, update)

    def _report_missing(self, layer: int, name: str, count: int, discarded: int, update: Update) -> None:
        if discarded:
            fix = "make the optimizer after the layer has been replaced"
            cause = (
                f"the optimizer holds {discarded} other parameters, which no"
                " model has and which get no gradient"
            )
        else:
            fix = "give them to the optimizer; if they are meant to stay fixed, set requires_grad=False"
            cause = ""
        self.findings.add(
            "parameters-not-in-optimizer",
            update.step,
            layer,
            f"No optimizer has {name}{and_more(count - 1, 'parameter')}",
            fix,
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
