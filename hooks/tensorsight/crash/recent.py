"""The recent writes to weights, which explain an error in a later backward pass."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import NamedTuple

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture.frames import Stack, user_stack
from tensorsight.capture.saved import Address, allocation_of
from tensorsight.step.counter import StepCounter, built_optimizers, parameters_of
from tensorsight.step.events import Leeway, Subscriber, Update
from tensorsight.step.tape import Tape

KEPT = 32
FIRST_STEPS = 16

# For each weight, the versions that a write made stale. An optimizer's weights go by their ids, which are
# cheaper to get. The user's own op may be given a view that soon dies, so its target goes by its address.
_Versions = dict[int | Address, range]


class WeightWrite(NamedTuple):
    name: str  # `Adam.step`, `clamp_`
    stack: Stack
    versions: _Versions


def address_of(tensor: Tensor) -> Address | None:
    """Equal for the views of one tensor."""
    return allocation.address if (allocation := allocation_of(tensor)) else None


class RecentWrites(Subscriber):
    """After the first steps it notes a write only while a forward pass awaits its backward.

    A write can hardly do harm at any other time, and so an ordinary step does not pay for reading versions.
    """

    def __init__(self, tape: Tape, counter: StepCounter) -> None:
        self._writes: deque[WeightWrite] = deque(maxlen=KEPT)
        self._tape, self._counter = tape, counter
        self._before: dict[int, int] = {}

    def write_to(self, weight: Tensor, version: int) -> WeightWrite | None:
        """The write that ended this version of a weight, or of a view of one."""
        if (address := address_of(weight)) is None:
            return None
        trained = (item for optimizer in built_optimizers() for item in parameters_of(optimizer))
        keys: list[int | Address] = [address, *(id(item) for item in trained if address_of(item) == address)]
        writes = reversed(self._writes)
        return next((each for each in writes if any(version in each.versions.get(k, ()) for k in keys)), None)

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(self._counter.current >= FIRST_STEPS)

    def update_began(self, update: Update) -> None:
        if self._tape.entries or update.step < FIRST_STEPS:
            self._before = _versions(update)

    def update_ended(self, update: Update) -> None:
        if self._before:
            before, after, self._before = self._before, _versions(update), {}
            spans: _Versions = {key: range(old, after[key]) for key, old in before.items() if key in after}
            self._writes.append(WeightWrite(update.name, update.stack, spans))

    def weight_overwritten(self, name: str, weight: Tensor) -> None:
        key, version, stack = address_of(weight), torch_private.version(weight), user_stack()
        if key is not None and version is not None:
            last = self._writes[-1] if self._writes else None
            if last is None or (last.name, last.stack) != (name, stack) or key in last.versions:
                self._writes.append(last := WeightWrite(name, stack, {}))
            last.versions[key] = range(version, version + 1)

    def weights_edited(self, edits: Tape) -> None:
        if not self._tape.entries and edits.entries[0].step >= FIRST_STEPS:
            return
        lines: defaultdict[tuple[str, Stack], _Versions] = defaultdict(dict)
        with torch_private.without_function_modes():
            for entry in edits.entries:
                held = entry.held[0] if entry.writes and entry.held else None
                is_target = held is not None and entry.arguments[0][:1] == (held,)
                if held and is_target and held.version is not None and (key := address_of(held.tensor)):
                    lines[entry.name, entry.stack].setdefault(key, range(held.version, held.version + 1))
        self._writes += (WeightWrite(*line, versions) for line, versions in lines.items())


def _versions(update: Update) -> dict[int, int]:
    weights = parameters_of(update.optimizer) if update.optimizer else []
    with torch_private.without_function_modes():
        return {id(item): version for item in weights if (version := torch_private.version(item)) is not None}
