"""DDP replicas that drift apart, because training goes around the wrapper or stays under `no_sync`.

Only then are the weights compared, by ranks 0 and 1 through the process group's store. Neither waits
for the other: whichever comes second finds the other's numbers there.
"""

from __future__ import annotations

import gc
import json
import sys

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tensorsight import torch_private
from tensorsight.capture import frames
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
        self._direct: dict[
            int, frames.Stack
        ] = {}  # by the model: a call of it or a part, that does not synchronise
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
        for wrapper in gc.get_referrers(DistributedDataParallel) if direct and _has_peers() else ():
            if (
                type(wrapper) is DistributedDataParallel
                and wrapper.process_group is torch.distributed.group.WORLD
            ):
                parts = (self.layers.id_of(part) for part in wrapper.module.modules())
                model = next((part for part in parts if part in direct), None)
                if model is not None:
                    self._compare(wrapper, model, direct[model], update.step)

    def _compare(self, wrapper: DistributedDataParallel, model: int, stack: frames.Stack, step: int) -> None:
        rank, store = torch.distributed.get_rank(), torch_private.default_store()
        with without_function_modes():
            own = fingerprint([item for item in wrapper.parameters() if item.requires_grad])
        mine, theirs = (
            f"tensorsight/weights/{self.layers[model].name}/{step}/{at}" for at in (rank, 1 - rank)
        )
        store.set(mine, json.dumps(own))
        other = json.loads(store.get(theirs)) if store.check([theirs]) else own
        gaps = [a - b for a, b in zip(own, other, strict=False) if abs(a - b) > ROUNDING * a]
        if len(own) == len(other) and gaps:
            self.findings.add(
                "ddp-not-synchronised",
                step,
                model,
                "No call in training synchronises DistributedDataParallel, so the"
                " ranks' gradients are never averaged",
                "call the wrapper, not its .module, and outside no_sync() for the last backward of each step",
                frames.innermost(stack),
                is_local=True,
                effect=f"after {UPDATES} updates, {len(gaps)} of {len(own)} weights"
                " checked differ between ranks 0 and 1",
            )


def _has_peers() -> bool:
    group = torch.distributed
    return group.is_available() and group.is_initialized() and group.get_rank() < 2 <= group.get_world_size()
