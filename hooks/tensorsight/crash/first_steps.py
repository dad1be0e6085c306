"""What an error in a backward pass needs to know of the steps before it.

Such errors come in the first steps, as a rule. So only those are followed, and later ones cost nothing.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.backward import Backward
from tensorsight.capture.frames import Stack
from tensorsight.capture.saved import Address, allocation_of
from tensorsight.step.counter import parameters_of
from tensorsight.step.events import Broadcast, Subscriber, Update
from tensorsight.step.tape import Tape

FOLLOWED = 16  # backward passes, or updates


class WeightWrite(NamedTuple):
    name: str  # `Adam.step`, `clamp_`
    stack: Stack
    versions: dict[Address, range]  # those that it took each weight out of


def address_of(tensor: Tensor) -> Address | None:
    """Equal for the views of one tensor."""
    return allocation.address if (allocation := allocation_of(tensor)) else None


class FirstSteps(Subscriber):
    """It unsubscribes itself."""

    def __init__(self, publish: Broadcast) -> None:
        self.writes: list[WeightWrite] = []
        self.is_following = True
        # For the last two backward passes: the number of the next autograd node, and the user's stack.
        self.backwards: list[tuple[int, Stack]] = []
        self._publish, self._counts = publish, Counter[str]()
        self._before: dict[Address, int] = {}

    def backward_began(self, backward: Backward) -> None:
        if self._goes_on("backward"):
            self.backwards = [*self.backwards[-1:], (torch_private.next_node_number(), frames.user_stack())]

    def update_began(self, update: Update) -> None:
        self._before = _versions(parameters_of(update.optimizer)) if update.optimizer else {}

    def update_ended(self, update: Update) -> None:
        after = _versions(parameters_of(update.optimizer)) if update.optimizer else {}
        spans = {key: range(old, after[key]) for key, old in self._before.items() if key in after}
        self.writes.append(WeightWrite(update.name, update.stack, spans))
        self._goes_on("update")

    def weights_edited(self, edits: Tape) -> None:
        with torch_private.without_function_modes():
            for entry in edits.entries:
                held = entry.held[0] if entry.writes and entry.held else None
                is_target = held is not None and entry.arguments[0][:1] == (held,)
                if held and is_target and held.version is not None and (key := address_of(held.tensor)):
                    span = range(held.version, held.version + 1)
                    self.writes.append(WeightWrite(entry.name, entry.stack, {key: span}))
        self._goes_on("edit")

    def _goes_on(self, event: str) -> bool:
        """Each kind is counted, since a loop may lack any of them."""
        self._counts[event] += 1
        if self._counts[event] > FOLLOWED:
            self.is_following = False
            self._publish.set(self, listens=False)
        return self.is_following


def _versions(tensors: list[Tensor]) -> dict[Address, int]:
    with torch_private.without_function_modes():
        pairs = [(address_of(tensor), torch_private.version(tensor)) for tensor in tensors]
    return {key: version for key, version in pairs if key is not None and version is not None}
