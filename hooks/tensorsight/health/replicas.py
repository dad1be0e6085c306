"""DDP replicas that drift apart: training goes around the wrapper, or trains weights that it does not know.

Only on such a suspicion are the weights compared, by ranks 0 and 1 through the process group's store. Neither
waits for the other: whichever comes second finds the other's numbers there.
"""

from __future__ import annotations

import gc
import json
import sys
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.weak import Weak
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.weights import fingerprint
from tensorsight.step.events import Update
from tensorsight.step.tape import Entry
from tensorsight.torch_private import without_function_modes

UPDATES = 3
ROUNDING = 1e-6


class Replicas(HealthCheck):
    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._direct: dict[int, frames.Stack] = {}  # by the model, a call that does not synchronise
        self._wrapped: set[int] = set()

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        if entry.models[0].parameters and torch.is_grad_enabled() and _has_peers():
            model = self.layers.root_of(self.layers.identify(module))
            files = (frames.torch_part(frame.f_code.co_filename) for frame in frames.outward(sys._getframe()))
            has_wrapper = any(isinstance(part, DistributedDataParallel) for part in module.modules())
            if isinstance(module, DistributedDataParallel) and not module.require_backward_grad_sync:
                self._direct.setdefault(model, entry.stack)
            elif has_wrapper or "nn/parallel/distributed.py" in files:
                self._wrapped.add(model)
            else:
                self._direct.setdefault(model, entry.stack)

    def update_ended(self, update: Update) -> None:
        if update.step + 1 < UPDATES:
            return
        self.listen(False)
        direct = {model: stack for model, stack in self._direct.items() if model not in self._wrapped}
        for wrapper in _wrappers() if direct else ():
            parts = (self.layers.id_of(part) for part in wrapper.module.modules())
            if (model := next((part for part in parts if part in direct), None)) is None:
                continue
            with without_function_modes():
                trained = [item for item in wrapper.parameters() if item.requires_grad]
            if effect := _drift(trained, f"{self.layers[model].name}/{update.step}"):
                self.findings.add(
                    "ddp-not-synchronised",
                    update.step,
                    model,
                    "No call in training synchronises DistributedDataParallel, so the"
                    " ranks' gradients are never averaged",
                    "call the wrapper, not its .module, and outside no_sync() for a step's last backward",
                    frames.innermost(direct[model]),
                    is_local=True,
                    effect=effect,
                )


class LateThaw(HealthCheck):
    """The wrapper averages only the gradients of the weights that required one when it was made."""

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._frozen: list[Weak[Tensor]] | None = None  # at a wrapper's first call
        self._updates = 0  # since some were thawed

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        if self._frozen is None and isinstance(module, DistributedDataParallel):
            self._frozen = [Weak(item) for item in entry.models[0].parameters if not item.requires_grad]

    def update_ended(self, update: Update) -> None:
        with without_function_modes():
            thawed = [
                item for ref in self._frozen or () if (item := ref()) is not None and item.requires_grad
            ]
        self._updates += bool(thawed)
        self.listen(bool(self._frozen) and self._updates < UPDATES)
        if self._updates < UPDATES:
            return
        wrapped = {id(item) for wrapper in _wrappers() for item in wrapper.parameters()}
        thawed = [item for item in thawed if id(item) in wrapped]
        if thawed and (effect := _drift(thawed, f"thawed/{update.step}")):
            self.findings.add(
                "ddp-not-synchronised",
                update.step,
                self.layers.owner_of(thawed[0]),
                f"{self.layers.name_of_tensor(thawed[0])} was thawed after DistributedDataParallel was made,"
                " so its gradients are not averaged",
                "wrap the model again after thawing it",
                frames.innermost(update.stack),
                is_local=True,
                effect=effect,
            )


def _wrappers() -> Iterator[DistributedDataParallel]:
    """Those over all ranks. It searches the heap."""
    for found in gc.get_referrers(DistributedDataParallel) if _has_peers() else ():
        if type(found) is DistributedDataParallel and found.process_group is torch.distributed.group.WORLD:
            yield found


def _drift(weights: Sequence[Tensor], name: str) -> str:
    """How they differ from the other rank's of that name. Empty if they do not, or it has yet to tell."""
    rank, store, own = torch.distributed.get_rank(), torch_private.default_store(), fingerprint(weights)
    mine, theirs = (f"tensorsight/weights/{name}/{at}" for at in (rank, 1 - rank))
    store.set(mine, json.dumps(own))
    other = json.loads(store.get(theirs)) if store.check([theirs]) else own
    gaps = sum(abs(a - b) > ROUNDING * a for a, b in zip(own, other, strict=False))
    if len(own) != len(other) or not gaps:
        return ""
    return f"after {UPDATES} updates, {gaps} of {len(own)} weights checked differ between ranks 0 and 1"


def _has_peers() -> bool:
    group = torch.distributed
    return group.is_available() and group.is_initialized() and group.get_rank() < 2 <= group.get_world_size()
