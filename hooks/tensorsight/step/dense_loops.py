"""Tells the loops whose ops are too many and too small to record, as those of an ODE solver are.

Merely hearing of such an op costs half as much as running it. So once a loop has been recorded for a while,
its module calls become *coarse*: each goes on the tape with its real inputs, and the ops after it do not.

A *stretch* is the calls with gradients up to a backward, or a chain of calls without, each fed by an earlier
one. A *loop* is the stretches whose first call is made from the same place. Only counts decide, never a
clock, so a second run records the same steps.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import torch

from tensorsight.capture.frames import Stack
from tensorsight.capture.weak import Weak
from tensorsight.step.tape import Entry
from tensorsight.step.traits import CLEANERS

MIN_OPS, MIN_OPS_PER_CALL = 512, 8  # of a dense stretch
MAX_MEAN_ELEMENTS, MAX_PARAMETERS = 1 << 16, 1 << 20  # of a result and a model: more hides the recording
FIRST_STEPS, FIRST_OPS, FIRST_OPS_WITHOUT_GRADIENTS = 8, 30_000, 8_000  # of a loop, recorded in any case
RECORD_EVERY = 100  # steps
SURGE, SURGE_STEPS = 10.0, 8  # a gradient norm that grows by this factor has so many steps recorded
MAX_GROWTH = 4  # a stretch with so many times the known calls may never get a backward
MAX_LOOPS, MAX_PLACES = 64, 1024

_CPU = frozenset({torch.device("cpu")})  # an accelerator's asserts and late verdicts need every op


@dataclass(slots=True)
class _Loop:
    places: set[Hashable] = field(default_factory=set)  # of its calls
    leaves: list[Weak[torch.Tensor]] = field(default_factory=list)  # that its calls and ops have trained
    steps: int = 0  # its dense stretches that were recorded
    ops: int = 0  # in those
    calls: int = 0  # in the longest of those
    coarse_steps: int = 0  # to come before the next recorded one
    surge_steps: int = 0  # to be recorded before that
    usual_norm: float = 0.0  # of its gradients: the recent peak
    is_exempt: bool = False


@dataclass(slots=True)
class _Stretch:
    first: Hashable  # place
    trains: bool
    loop: _Loop | None  # if it is known
    is_coarse: bool
    places: set[Hashable] = field(default_factory=set)
    calls: int = 0
    ops: int = 0
    elements: int = 0
    is_exempt: bool = False

    def has_called_at(self, place: Hashable) -> bool:
        """Once it is a chain. Not all its links are seen, since the tape drops old calls."""
        if self.is_coarse and self.loop is not None:
            return place in self.loop.places
        return self.calls > 1 and place in self.places

    def is_dense(self) -> bool:
        is_many = self.ops >= max(MIN_OPS, MIN_OPS_PER_CALL * self.calls)
        return is_many and self.elements < MAX_MEAN_ELEMENTS * self.ops


class DenseLoops:
    def __init__(self) -> None:
        self.is_allowed = False
        self.skips_ops = False  # the latest call was coarse
        self.has_skipped = False  # since the latest backward
        self._loops: dict[Hashable, _Loop] = {}
        self._stretch: _Stretch | None = None

    def is_coarse(self, call: Entry, parameters: int, *, is_fed: bool) -> bool:
        """Asked before each outermost call. `is_fed`: an argument was computed from an earlier call."""
        trains, stretch = torch.is_grad_enabled(), self._stretch
        place = _place(call.stack, trains=trains)
        if stretch is not None and stretch.trains and not trains:
            stretch.is_exempt = True  # whether its results reach the loss shows only in the ops
            self._end()
        elif stretch and not stretch.trains and (trains or not (is_fed or stretch.has_called_at(place))):
            self._end()
        if (stretch := self._stretch) is None:
            loop = self._loops.get(place)
            is_coarse = loop is not None and loop.coarse_steps > 0 and not loop.surge_steps
            stretch = self._stretch = _Stretch(place, trains, loop, is_coarse)
        stretch.calls += 1
        stretch.is_exempt |= parameters > MAX_PARAMETERS or len(stretch.places) >= MAX_PLACES
        if not stretch.is_exempt:
            stretch.places.add(place)
        if not (trains or stretch.is_coarse) and stretch.ops >= FIRST_OPS_WITHOUT_GRADIENTS:
            self._learn(stretch)
            stretch.is_coarse = stretch.loop is not None and stretch.loop.coarse_steps > 0
        self.skips_ops = self.is_allowed and stretch.is_coarse and (not stretch.is_exempt or trains)
        self.has_skipped |= self.skips_ops
        return self.skips_ops

    def goes_on_at(self, stack: Stack) -> bool:
        """Whether a call from there belongs to the coarse stretch without gradients that is under way."""
        stretch, place = self._stretch, _place(stack, trains=torch.is_grad_enabled())
        return self.skips_ops and stretch is not None and not stretch.trains and stretch.has_called_at(place)

    def with_known_leaves(self, leaves: list[torch.Tensor]) -> list[torch.Tensor] | None:
        """Takes those on the tape. None if ops were skipped, and no recorded step tells which those used."""
        stretch = self._stretch
        loop = stretch.loop if stretch is not None and stretch.trains else None
        if not self.has_skipped:
            if loop is not None:
                known = {id(item): item for item in (*leaves, *_alive(loop.leaves))}
                loop.leaves = list(map(Weak, known.values()))
            return leaves
        is_known = stretch is not None and stretch.is_coarse and loop is not None and loop.leaves
        return [*leaves, *_alive(loop.leaves)] if is_known and loop is not None else None

    def has_overrun(self) -> bool:
        """Whether a coarse stretch should long have had its backward. It is ended, and not coarse again."""
        stretch = self._stretch
        if not (stretch and stretch.trains and stretch.is_coarse and stretch.loop):
            return False
        if stretch.calls < MAX_GROWTH * stretch.loop.calls + MIN_OPS_PER_CALL:
            return False
        self._stretch, stretch.loop.coarse_steps = None, 0
        return True

    def recorded(self, entry: Entry) -> None:
        """An op or a custom Function has gone on the tape."""
        if (stretch := self._stretch) is not None:
            stretch.ops += 1
            stretch.elements += entry.elements
            if entry.models or entry.is_compiled or entry.name in CLEANERS or entry.devices != _CPU:
                stretch.is_exempt = True

    def exempt(self) -> None:
        """The loop under way is to be recorded in full from here on."""
        if (stretch := self._stretch) is not None:
            stretch.is_exempt, stretch.is_coarse, self.skips_ops = True, False, False
            if stretch.loop is not None:
                stretch.loop.is_exempt, stretch.loop.coarse_steps = True, 0

    def loss_seen(self) -> None:
        """A validation curve needs the ops that make it."""
        if self._stretch is not None and not self._stretch.trains:
            self.exempt()

    def norm_seen(self, norm: float) -> None:
        """Of the gradients, just before `backward_ended`. An overflow often announces itself in them."""
        if self._stretch is not None and (loop := self._stretch.loop) is not None:
            if 0 < SURGE * loop.usual_norm < norm:
                loop.surge_steps = SURGE_STEPS + (not self._stretch.is_coarse)
            loop.usual_norm = max(norm, 0.99 * loop.usual_norm)

    def backward_ended(self, *, is_whole: bool) -> None:
        """`is_whole`: it has left no call on the tape for another backward."""
        stretch, self.has_skipped = self._stretch, False
        if stretch is not None:
            stretch.is_exempt |= not (is_whole and stretch.trains)
        self._end()

    def came_to_rest(self) -> None:
        self._stretch, self.skips_ops = None, False

    def _end(self) -> None:
        stretch, self._stretch, self.skips_ops = self._stretch, None, False
        if stretch is None:
            return
        if not stretch.is_coarse:
            self._learn(stretch)
        elif stretch.trains and stretch.loop is not None:
            stretch.loop.coarse_steps = 0 if stretch.is_exempt else stretch.loop.coarse_steps - 1

    def _learn(self, stretch: _Stretch) -> None:
        """From a stretch that was recorded."""
        is_dense, loop = stretch.is_dense(), stretch.loop
        if loop is None:
            if not is_dense or len(self._loops) >= MAX_LOOPS:
                return
            loop = stretch.loop = self._loops[stretch.first] = _Loop()
        loop.is_exempt |= stretch.is_exempt or len(loop.places) >= MAX_PLACES or _has_peers()
        loop.coarse_steps, loop.surge_steps = 0, max(loop.surge_steps - 1, 0)
        if is_dense and not loop.is_exempt:
            loop.places |= stretch.places
            loop.steps, loop.ops = loop.steps + 1, loop.ops + stretch.ops
            loop.calls = max(loop.calls, stretch.calls)
            if not stretch.trains:
                loop.coarse_steps = int(loop.ops >= FIRST_OPS_WITHOUT_GRADIENTS)  # and it stays so
            elif loop.steps >= FIRST_STEPS and loop.ops >= FIRST_OPS:
                loop.coarse_steps = RECORD_EVERY - 1


def _has_peers() -> bool:
    """Only a replay of the whole step tells the rank that made a NaN from those that received it."""
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _place(stack: Stack, *, trains: bool) -> Hashable:
    return trains, *[(id(code), offset) for code, offset in stack]  # hashing code reads all of it


def _alive(references: list[Weak[torch.Tensor]]) -> list[torch.Tensor]:
    return [tensor for reference in references if (tensor := reference()) is not None]
