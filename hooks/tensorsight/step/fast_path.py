"""The fast path for a small step, whose tape would cost nearly as much as the step itself.

Once a step has been plain and complete in itself, the next ones are only compared with it, call by call, and
their arguments and results are held as they are: copied only if the loop is known to overwrite them, and with
the random state only if the pattern draws. If a step departs from that pattern, or ends with an alarm, its
notes are written out on the tape, and all goes on as if they had been there from the start.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.backward import Backward
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.readings import read_scalars
from tensorsight.capture.structures import ATOMS, Rebuilder, tensors_in
from tensorsight.capture.weak import Weak, weak_or_none
from tensorsight.step.counter import StepCounter
from tensorsight.step.held import Held, is_borrowed
from tensorsight.step.model_snapshot import ModelSnapshot, checked_buffers, copy_buffers
from tensorsight.step.randomness import Randomness
from tensorsight.step.tape import Entry, Ref, Tape

# Results live a little longer than they would unwatched, and keep their model alive. So both must be small.
MAX_ELEMENTS, MAX_PARAMETER_ELEMENTS = 1 << 18, 1 << 22
MAX_ENTRIES, MAX_MEAN_ELEMENTS = 512, 1 << 13  # a long step, as of a recurrent cell, may hold more
_NEAR = 32  # of the latest notes, among which the target of a sum is looked for
_SMALL_BYTES = 1 << 16

_gradient_of = operator.attrgetter("grad")
_form_of = operator.attrgetter("shape", "dtype", "device")
_PLAIN = {Tensor}
_SUMS = frozenset({"add", "radd", "iadd"})

# A loss, its dtype, the norms of the gradients, and their parameters.
Numbers = tuple[float, torch.dtype, list[float], list[Tensor]]


class _Call:
    """One place in the pattern."""

    def __init__(self, entry: Entry) -> None:
        self.name, self.function = entry.name, entry.function
        self.devices, self.modes, self.stacks = entry.devices, entry.modes, frames.StackCache()
        values = enumerate((*entry.arguments[0], *entry.arguments[1].values()))
        self.data_at = [
            at
            for at, item in values
            if type(item) is Held or (type(item) is Ref and not item.entry.differentiable)
        ]
        self.is_in_place = entry.is_in_place
        self.arity = len(entry.arguments[0]), len(entry.arguments[1])
        self.root = weak_or_none(entry.models[0].root if entry.is_call else None)
        self.is_training = getattr(self.root(), "training", None)
        # Those whose attributes or buffers a call may change.
        self.stateful = [Weak(item) for state in entry.models for item in state.stateful_modules()]
        # For each argument, the forms and the copies that it had in the last two steps.
        self._copies: defaultdict[int, list[tuple[object, Tensor]]] = defaultdict(list)

    def copy_of(self, position: int, value: Tensor) -> Tensor:
        """It goes where that of the step before last was. Freeing a large one would make the heap shrink."""
        if value.nbytes <= _SMALL_BYTES:
            return value.clone()
        recent, form = self._copies[position], (_form_of(value), value.stride())
        spare_form, spare = recent.pop(0) if len(recent) == 2 else (None, value)
        recent.append((form, copy := spare.copy_(value) if spare_form == form else value.clone()))
        return copy


class _Note:
    randomness: Randomness | None = None
    result: Any = None
    failed = True
    borrows = False  # an argument lies in somebody else's memory
    buffers: Mapping[int, Tensor] = {}  # copies, by the id of the original
    attributes: Mapping[int, dict[str, Any]] = {}  # by the id of a module

    def __init__(self, call: _Call, step: int, args: Args, kwargs: Kwargs) -> None:
        self.call, self.step, self.args, self.kwargs = call, step, args, kwargs
        self.stack = call.stacks.user_stack()
        self.copies: dict[int, Tensor] = {}  # by the id of an argument
        self.versions: dict[int, int | None] = {}

    def ended(self, result: Any, error: BaseException | None) -> None:
        self.result, self.failed = result, error is not None
        if self.borrows:
            with torch_private.Unobserved():
                rebuild = Rebuilder((Tensor,), self._owned)
                self.args, self.kwargs = rebuild.arguments(self.args, self.kwargs)
                self.result = rebuild(result)

    def _owned(self, tensor: Tensor) -> Tensor:
        if not _is_borrowed(tensor):
            return tensor
        return self.copies.pop(id(tensor)) if id(tensor) in self.copies else tensor.clone()

    def keep_state(self) -> None:
        """Call it inside `Unobserved`."""
        buffers: list[Tensor | None] = []
        self.attributes = kept = {}
        for reference in self.call.stateful:
            if (module := reference()) is not None:
                attributes = vars(module).copy()
                _, parameters, own = torch_private.own_members(module)
                if own:
                    attributes = torch_private.with_members(attributes, parameters, dict(own))
                    buffers += own.values()
                kept[id(module)] = attributes
        if buffers:
            self.buffers = copy_buffers(buffers)

    def buffers_now(self) -> list[Tensor]:
        """Those that the step's check would check."""
        found: list[Tensor | None] = []
        for reference in self.call.stateful:
            if (module := reference()) is not None:
                found += torch_private.own_members(module)[2].values()
        return checked_buffers(found)


class FastPath:
    def __init__(
        self, tape: Tape, steps: StepCounter, written: Callable[[Entry, list[Tensor]], None]
    ) -> None:
        self.pattern: list[_Call] = []
        self.notes: list[_Note] = []
        self.end_routine: Callable[[], None] = lambda: None  # one rests on the pattern
        self._tape, self._steps, self._written = tape, steps, written
        self._trained: list[Weak[Tensor]] = []
        self._idle: list[Weak[Tensor]] = []  # frozen or unused
        self._draws = True  # whether the step takes random numbers
        self._previous: list[_Note] = []  # a NaN may have been carried over from it
        # Of the inputs in this step's notes and in the previous ones, which keep their ids from being reused.
        self._versions: dict[int, int | None] = {}
        self._earlier_versions: dict[int, int | None] = {}

    def learn(self, entries: list[Entry], backward: Entry) -> None:
        """Take the pattern from a healthy step that used all its entries and left none on the tape."""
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
                and sum(entry.elements for entry in entries)
                <= max(MAX_ELEMENTS, MAX_MEAN_ELEMENTS * len(entries))
            ):
                self.pattern = list(map(_Call, entries))
                self._draws = entries[0].randomness is None or not entries[0].randomness.is_current()
                self._trained = [Weak(item) for item in parameters if item.grad is not None]
                self._idle = [Weak(item) for item in parameters if item.grad is None]

    def expects(self, module: nn.Module) -> bool:
        """Whether a call of this model comes next in the pattern."""
        at = len(self.notes)
        call = self.pattern[at] if at < len(self.pattern) and not self._tape.entries else None
        return call is not None and call.root() is module and call.is_training is module.training

    def call_began(self, args: Args, kwargs: Kwargs) -> bool:
        """Record a call of the model that `expects` has accepted.

        Returns False if it differs from the calls of earlier steps; the step is then recorded in full.
        """
        if not (call := self.pattern[len(self.notes)]).modes.are_current():
            return False
        note = _Note(call, self._steps.current, args, kwargs)
        with torch_private.without_function_modes():
            for position, value in enumerate((*args, *kwargs.values()) if kwargs else args):
                if type(value) is not Tensor:
                    if type(value) not in ATOMS:
                        return False
                elif value.grad_fn is None:
                    if value.requires_grad or not measure.is_dense(value) or value.numel() > MAX_ELEMENTS:
                        return False
                    note.borrows |= not value.untyped_storage().resizable()
                    version = note.versions[key := id(value)] = torch_private.version(value)
                    if self._earlier_versions.get(key, version) != version:  # the loop fills it anew
                        self._tape.saw_overwrite = True
                    self._versions[key] = version
                    if note.borrows or self._tape.saw_overwrite or version is None:
                        with torch_private.Unobserved():
                            note.copies[key] = call.copy_of(position, value)
        if call.stateful:
            with torch_private.Unobserved():
                note.keep_state()
        if self._draws:
            note.randomness = Randomness(call.devices, python=True)
        self.notes.append(note)
        return True

    def op_began(self, function: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        at = len(self.notes)
        if at == len(self.pattern) or (call := self.pattern[at]).function != function:
            return None
        if call.arity != (len(args), len(kwargs)) or not call.modes.are_current():
            return None
        if call.is_in_place and not any(note.result is args[0] for note in self.notes[:-_NEAR:-1]):
            return None
        self.notes.append(note := _Note(call, self._steps.current, args, kwargs))
        if call.data_at:
            with torch_private.without_function_modes():
                values = (*args, *kwargs.values())
                for at in call.data_at:
                    note.borrows |= _is_borrowed(values[at])
        return note.ended

    def ends_in(self, backward: Backward) -> bool:
        """Whether the notes are a whole step, and this is a plain backward of its loss."""
        is_plain = backward.weights is None and not (backward.keeps_graph or backward.inputs)
        return is_plain and len(backward.losses) == 1 and self.has_made(backward.losses[0])

    def has_made(self, loss: object) -> bool:
        return 0 < len(self.notes) == len(self.pattern) and loss is self.notes[-1].result

    def close_if_healthy(self, loss: Tensor, limit: float) -> Numbers | None:
        """None unless the pattern's gradients are plain and finite. Call it with all modes off."""
        parameters: list[Any] = list(map(operator.call, self._trained))
        try:
            checked = list(map(_gradient_of, parameters))
            if set(map(type, checked)) != _PLAIN or not self.notes or (self._idle and self._has_woken()):
                return None
            for note in self.notes:
                if note.buffers:
                    checked += note.buffers_now()
            numbers = read_scalars([loss, *torch_private.foreach_norm(checked, 2)])
        except (AttributeError, RuntimeError, TypeError):  # one is gone, sparse, complex or elsewhere
            return None
        if not math.isfinite(sum(numbers)) or numbers[0] > limit:
            return None
        if not loss.is_cpu:
            _cut_from_graph(self.notes)
        self._previous, self.notes = self.notes, []
        self._earlier_versions, self._versions = self._versions, {}
        return numbers[0], loss.dtype, numbers[1 : len(parameters) + 1], parameters

    def write_out(self) -> None:
        """Leave the fast path: put the notes on the tape, and forget the pattern."""
        self.end_routine()
        previous, notes = self._previous, self.notes
        self.forget()
        if previous and not self._tape.entries:
            for note in previous:
                self._write(note)
            self._tape.keep_ancestors_of([])
        for note in notes:
            self._written(*self._write(note))

    def models_called(self, *, whole: bool) -> list[nn.Module]:
        """By the step under way, or by a whole one."""
        calls = self.pattern if whole else self.pattern[: len(self.notes)]
        return [root for call in calls if (root := call.root()) is not None]

    def outline(self) -> list[Entry]:
        """The notes as entries that have only a name, a place and their arguments as they were given."""
        entries = [Entry(note.call.name, note.step, note.stack) for note in self.notes]
        for entry, note in zip(entries, self.notes, strict=True):
            entry.is_call, entry.arguments = note.call.function is None, (note.args, note.kwargs)
        return entries

    def forget(self) -> None:
        self.pattern, self.notes, self._previous = [], [], []
        self._earlier_versions, self._versions = {}, {}

    def _has_woken(self) -> bool:
        return any(_gradient_of(reference()) is not None for reference in self._idle)

    def _write(self, note: _Note) -> tuple[Entry, list[Tensor]]:
        entry, results = Entry(note.call.name, note.step, note.stack), tensors_in(note.result)
        entry.function, entry.modes = note.call.function, note.call.modes
        entry.randomness, entry.failed = note.randomness, note.failed
        entry.devices = note.call.devices
        with torch_private.without_function_modes():
            if (root := note.call.root()) is not None:
                entry.is_call = True
                entry.models = [ModelSnapshot(root, pinned=note.failed, earlier=note.attributes)]
                entry.models[0].copies.update(note.buffers)
            self._tape.capture(entry, note.args, note.kwargs, lambda held: False)
            for held in entry.held:
                held.copy = note.copies.get(id(held.tensor), held.copy)
                held.version = note.versions.get(id(held.tensor), held.version)
            self._tape.append(entry, results)
        return entry, results


def _cut_from_graph(notes: list[_Note]) -> None:
    """A graph that lives into the next step ties that one to its CUDA stream, which can break a capture."""
    twins: dict[int, tuple[Tensor, Tensor]] = {}

    def cut(tensor: Tensor) -> Tensor:
        if tensor.grad_fn is not None and id(tensor) not in twins:
            twins[id(tensor)] = tensor, tensor.detach().requires_grad_()
        return tensor if tensor.grad_fn is None else twins[id(tensor)][1]

    rebuild = Rebuilder((Tensor,), cut)
    for note in notes:
        note.args, note.kwargs = rebuild.arguments(note.args, note.kwargs)
        note.result = list(map(cut, tensors_in(note.result)))


def _is_borrowed(value: Any) -> bool:
    return (
        type(value) is Tensor and value.layout is torch.strided and not value.is_nested and is_borrowed(value)
    )


def _is_plain(entry: Entry) -> bool:
    args, kwargs = entry.arguments
    if not all(map(_is_immutable, (*args, *kwargs.values()))):
        return False
    if any(held.tensor.requires_grad or held.tensor.numel() > MAX_ELEMENTS for held in entry.held):
        return False
    if entry.is_call:
        has_generator = not all(isinstance(item, Tensor) for item in entry.models[0].copies.values())
        return entry.differentiable and entry.modes.grad and not has_generator
    return not (entry.models or entry.randomness) and (not entry.is_in_place or _adds_up_loss(entry))


def _adds_up_loss(entry: Entry) -> bool:
    """As `loss += term` does: it writes to a scalar that an earlier op of the same kind has made."""
    target = entry.arguments[0][0] if entry.arguments[0] else None
    is_sum = type(target) is Ref and all(item.name.strip("_") in _SUMS for item in (entry, target.entry))
    return is_sum and entry.returns_scalar and not entry.arguments[1]


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return type(value) in (Ref, Held, slice, type(...)) or type(value) in ATOMS
