"""Notes a small step in shorthand, because keeping the tape would cost nearly as much as the step.

Once a step has been plain and complete in itself, the next ones are only compared with it, call by call, and
their arguments and results are held as they are. If a step departs from that pattern, or ends with an alarm,
its notes are written out on the tape, and all goes on as if they had been there from the start.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.steps import Steps
from tensorsight.capture.structures import ATOMS, tensors_in
from tensorsight.capture.weak import weak_or_none
from tensorsight.nan.randomness import Randomness
from tensorsight.nan.sentinel import Checked
from tensorsight.nan.state import ModelState, Modes
from tensorsight.nan.tape import Entry, Held, Ref, Tape

# Results live a little longer than they would unwatched, and keep their model alive. So both must be small.
MAX_ELEMENTS, MAX_PARAMETER_ELEMENTS = 1 << 18, 1 << 22
MAX_ENTRIES = 32

_gradient_of = operator.attrgetter("grad")
_PLAIN, _NONE = {Tensor}, {type(None)}


class _Call(NamedTuple):
    """One place in the pattern."""

    marker: Entry  # with its name, function and devices
    habit: frames.Habit
    root: Callable[[], nn.Module | None]
    stateful: list[weakref.ref[nn.Module]]  # the modules whose attributes a call may change


class _Note:
    randomness: Randomness | None = None
    result: Any = None
    failed = True

    def __init__(self, call: _Call, step: int, args: Args, kwargs: Kwargs) -> None:
        self.call, self.step, self.args, self.kwargs = call, step, args, kwargs
        self.stack, self.modes = call.habit.user_stack(), Modes(call.marker.devices)
        self.copies: dict[int, Tensor] = {}
        self.attributes: dict[int, dict[str, Any]] = {}

    def ended(self, result: Any, error: BaseException | None) -> None:
        self.result, self.failed = result, error is not None


class Shorthand:
    def __init__(self, tape: Tape, steps: Steps, written: Callable[[Entry, list[Tensor]], None]) -> None:
        self.pattern: list[_Call] = []
        self.notes: list[_Note] = []
        self._tape, self._steps, self._written = tape, steps, written
        self._trained: list[weakref.ref[Tensor]] = []
        self._idle: list[weakref.ref[Tensor]] = []  # frozen or unused
        self._previous: list[_Note] = []  # a NaN may have been carried over from it

    def learn(self, entries: list[Entry], backward: Entry) -> None:
        """From a healthy step that used all its entries and left none on the tape."""
        states = [state for entry in entries for state in entry.models]
        parameters = list({id(item): item for state in states for item in state.parameters}.values())
        if not (0 < len(entries) <= MAX_ENTRIES and entries[0].is_call and backward.parents == entries[-1:]):
            return
        with torch_private.without_function_modes():
            if (
                all(map(_is_plain, entries))
                and all(type(item) is nn.Parameter and item.dtype.itemsize > 2 for item in parameters)
                and len(set().union(*[entry.devices for entry in entries])) == 1
                and sum(item.numel() for item in parameters) <= MAX_PARAMETER_ELEMENTS
                and sum(entry.elements for entry in entries) <= MAX_ELEMENTS
            ):
                self.pattern = list(map(_call_of, entries))
                self._trained = [weakref.ref(item) for item in parameters if item.grad is not None]
                self._idle = [weakref.ref(item) for item in parameters if item.grad is None]

    def call_began(self, module: nn.Module, args: Args, kwargs: Kwargs) -> Finish | None:
        """None if this departs from the pattern."""
        at = len(self.notes)
        if at >= len(self.pattern) or (call := self.pattern[at]).root() is not module:
            return None
        note = _Note(call, self._steps.current, args, kwargs)
        if not note.modes.grad:
            return None
        with torch_private.Unobserved():
            for value in (*args, *kwargs.values()):
                if type(value) is not Tensor:
                    if type(value) not in ATOMS:
                        return None
                elif value.grad_fn is None:
                    if value.requires_grad or not measure.is_dense(value) or value.numel() > MAX_ELEMENTS:
                        return None
                    note.copies[id(value)] = value.clone()
        for reference in call.stateful:
            if (part := reference()) is not None:
                note.attributes[id(part)] = vars(part).copy()
        note.randomness = Randomness(call.marker.devices, python=True)
        self.notes.append(note)
        return note.ended

    def op_began(self, function: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        at = len(self.notes)
        if at >= len(self.pattern) or (call := self.pattern[at]).marker.function != function:
            return None
        self.notes.append(note := _Note(call, self._steps.current, args, kwargs))
        return note.ended

    def ends_in(self, loss: object) -> bool:
        """Whether the notes are a whole step."""
        return 0 < len(self.notes) == len(self.pattern) and loss is self.notes[-1].result

    def close_if_healthy(self, loss: Tensor) -> Checked | None:
        """The sentinel's check, for the gradients of the pattern. None unless they are plain and finite."""
        parameters: list[Any] = list(map(operator.call, self._trained))
        with torch_private.Unobserved():
            try:
                gradients = list(map(_gradient_of, parameters))
                woken = self._idle and set(map(type, map(_gradient_of, map(operator.call, self._idle))))
                if woken not in ([], _NONE) or set(map(type, gradients)) != _PLAIN or not self.notes:
                    return None
                value, *norms = torch.stack([loss, *torch_private.foreach_norm(gradients, 2)]).tolist()
                total = math.hypot(*norms)
            except (AttributeError, RuntimeError, TypeError):  # one is gone, sparse, complex or elsewhere
                return None
            if not math.isfinite(value + total):
                return None
            kind = loss.dtype
        self._previous, self.notes = self.notes, []
        by_id = dict(zip(map(id, parameters), norms, strict=True))
        return Checked(value, False, by_id, total, None, parameters, [], [], kind)

    def write_out(self) -> None:
        """The pattern is forgotten."""
        previous, notes = self._previous, self.notes
        self.forget()
        if previous and not self._tape.entries:
            for note in previous:
                self._write(note)
            self._tape.keep_ancestors_of([])
        for note in notes:
            self._written(*self._write(note))

    def forget(self) -> None:
        self.pattern, self.notes, self._previous = [], [], []

    def _write(self, note: _Note) -> tuple[Entry, list[Tensor]]:
        entry, results = note.call.marker.as_marker(), tensors_in(note.result)
        entry.step, entry.stack, entry.function = note.step, note.stack, note.call.marker.function
        entry.modes, entry.randomness, entry.failed = note.modes, note.randomness, note.failed
        entry.devices.update(note.call.marker.devices)
        with torch_private.without_function_modes():
            if (root := note.call.root()) is not None:
                entry.is_call = True
                entry.models.append(ModelState(root, pinned=note.failed, earlier=note.attributes))
            self._tape.capture(entry, note.args, note.kwargs, lambda held: False)
            for held in entry.held:
                held.copy = note.copies.get(id(held.tensor), held.copy)
            self._tape.append(entry, results)
        return entry, results


def _is_plain(entry: Entry) -> bool:
    args, kwargs = entry.arguments
    if not all(map(_is_immutable, (*args, *kwargs.values()))):
        return False
    if any(held.tensor.requires_grad for held in entry.held):
        return False
    if entry.is_call:
        buffers = (item for _, own in entry.models[0].buffer_owners() for item in own.values())
        return entry.differentiable and not entry.models[0].copies and all(item is None for item in buffers)
    return not (entry.models or entry.randomness or entry.is_in_place)


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return type(value) in (Ref, Held, slice, type(...)) or type(value) in ATOMS


def _call_of(entry: Entry) -> _Call:
    marker = entry.as_marker()
    marker.function, marker.devices = entry.function, entry.devices
    if not entry.is_call:
        return _Call(marker, frames.Habit(), weak_or_none(None), [])
    state = entry.models[0]
    return _Call(
        marker, frames.Habit(), weak_or_none(state.root), list(map(weakref.ref, state.stateful_modules()))
    )
