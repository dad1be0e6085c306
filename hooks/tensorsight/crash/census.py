"""Counts what holds a device's memory, each storage once. It reads sizes only, and so allocates nothing."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture.layers import Layers
from tensorsight.capture.saved import Address, SavedMemory, allocation_of, saved_below, weights_of
from tensorsight.capture.structures import tensors_in
from tensorsight.crash.scene import Scene
from tensorsight.step.counter import built_optimizers, optimizers, parameters_of
from tensorsight.trace.records import Holding

WEIGHTS, GRADIENTS, STATE = "weights", "gradients", "optimizer state"
SAVED, VARIABLES, OTHER = "saved for backward", "other variables", "not found"
MAX_NAMED = 3
MAX_KEEPERS = 32  # variables whose graphs are measured


class Census:
    """Puts each storage that can be found down to one holder. Use it inside `Unobserved`.

    `saved` knows the layers of this step's graph, if the step is sampled.
    """

    def __init__(self, scene: Scene, layers: Layers, saved: SavedMemory | None, roots: list[Tensor]) -> None:
        self._scene, self._layers, self._marks = scene, layers, saved
        self._claims: dict[Address, tuple[str, str, int]] = {}  # a kind, a name and a size
        owners = self._owners(scene)
        for name, tensor in owners:
            self._claim(WEIGHTS, name, tensor)
        for name, tensor in owners:
            if tensor.is_leaf and tensor.grad is not None:
                self._claim(GRADIENTS, name, tensor.grad)
        names = {id(tensor): name for name, tensor in reversed(owners)}
        for optimizer in optimizers():
            for parameter, state in list(vars(optimizer).get("state", {}).items()):
                for tensor in tensors_in(state):
                    self._claim(STATE, names.get(id(parameter), ""), tensor)
        self._saved = saved_below([*scene.tensors(), *roots])
        for address, (size, _) in self._saved.items():
            self._claims.setdefault(address, (SAVED, "", size))
        for name, tensor in scene.named:
            self._claim(VARIABLES, _whole(name), tensor)

    def devices(self) -> Counter[torch.device]:
        sizes: Counter[torch.device] = Counter()
        for (device, _), (_, _, size) in self._claims.items():
            sizes[device] += size
        return sizes

    def holdings(self, device: torch.device) -> list[Holding]:
        """The largest kind first, each followed by its largest holders."""
        kinds: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for address, (kind, name, size) in self._claims.items():
            if address[0] == device and size:
                kinds[kind][name] += size
        if self._marks is not None:
            here = (key for key, claim in self._claims.items() if key[0] == device and claim[0] == SAVED)
            self._marks.add_up(map(self._saved.__getitem__, here))
        found = []
        for kind, sizes in sorted(kinds.items(), key=lambda item: -item[1].total()):
            found.append(Holding(kind, sizes.total()))
            if kind == SAVED and self._marks is not None:
                sizes = Counter({self._layers.label(at): size for at, size in self._marks.own.items()})
            largest = [(name, size) for name, size in sizes.most_common() if name and size > 0]
            found += [Holding(kind, size, name) for name, size in largest[:MAX_NAMED]]
        return found

    def left_over(self, device: torch.device) -> tuple[str, int]:
        """The variable whose graph keeps the most that the running model has no use for, and how much.

        A sum of losses does that in an evaluation without `no_grad`.
        """
        if not self._scene.modules():
            return "", 0
        needed = saved_below([*self._scene.models_tensors(), *self._scene.backward_roots()])
        idle = {key for key, claim in self._claims.items() if key[0] == device and claim[0] == SAVED}
        idle -= needed.keys()
        variables: defaultdict[str, list[Tensor]] = defaultdict(list)
        for name, tensor in self._scene.named if idle else ():
            if tensor.grad_fn is not None:
                variables[_whole(name)].append(tensor)
        kept = (
            (name, sum(size for key, (size, _) in saved_below(tensors).items() if key in idle))
            for name, tensors in itertools.islice(variables.items(), MAX_KEEPERS)
        )
        return max(kept, key=lambda pair: pair[1], default=("", 0))

    def _owners(self, scene: Scene) -> list[tuple[str, Tensor]]:
        """Every weight and buffer that can be found, with the name of its layer."""
        known = ((self._layers.label(at), self._layers.module(at)) for at in range(len(self._layers)))
        modules = [(name, module) for name, module in known if module is not None]
        seen = {id(module) for _, module in modules}
        others: list[tuple[str, nn.Module]] = [
            pair for pair in scene.named_modules() if id(pair[1]) not in seen
        ]
        for name, module in others:  # one that has yet to be called, or is still being built
            if id(module) not in seen and "_modules" in vars(module):
                seen.add(id(module))
                modules.append((name, module))
                children = torch_private.own_members(module)[0].items()
                others += [(f"{name}.{part}", child) for part, child in children if child is not None]
        built = built_optimizers()
        loose = [("", tensor) for optimizer in built for tensor in parameters_of(optimizer)]
        return [(name, tensor) for name, module in modules for tensor in weights_of(module)] + loose

    def _claim(self, kind: str, name: str, tensor: Tensor) -> None:
        if (allocation := allocation_of(tensor)) is not None:
            self._claims.setdefault(allocation.address, (kind, name, allocation.size))


def _whole(name: str) -> str:
    """The items of a list count as one variable."""
    return re.sub(r"\[\d+\].*", "", name)
