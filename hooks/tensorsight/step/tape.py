"""The calls of the current step, kept so that they can be run again.

An entry is a call of an outermost module, of a custom Function, or of an op outside both. A tensor that an
earlier entry made is stored as a `Ref` and is not kept alive. Only those from elsewhere, the batch above all,
are held. The tape is bounded: what can no longer reach a loss is dropped, and past MAX_ENTRIES it starts
again.
"""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.batches import Batches
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.readings import Reading
from tensorsight.capture.structures import ATOMS, Rebuilder
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.step.held import MAX_COPY_BYTES, Held, buffer_types, is_parameter, owned
from tensorsight.step.model_snapshot import ModelSnapshot
from tensorsight.step.modes import Modes
from tensorsight.step.randomness import Randomness, copy_of_generator, generator_types

MAX_ENTRIES = 8192
_CALL_WEIGHT, _BYTES_PER_WEIGHT, _MIN_PRUNE_WEIGHT = 16, 1 << 20, 128
_MAX_IDLE_WEIGHT, _MAX_DROPPED_WEIGHT, _RECENT = 512, 96, 128
_FLAT = ATOMS | {Tensor, nn.Parameter}


class Ref(NamedTuple):
    """Stands for an output of an earlier entry."""

    entry: Entry
    position: int


class Probe(NamedTuple):
    """The range of an output, to be judged if no backward comes for it."""

    position: int
    reading: Reading
    is_loss: bool


class Entry:
    """One call on the tape, with all that is needed to run it again.

    What most ops lack has a shared default: each container that outlives a few ops brings a full collection
    of garbage nearer, and in a long step those cost as much as the recording itself.
    """

    function: Callable[..., Any] | None = None  # None: the root of `models[0]`
    arguments: tuple[Args, Kwargs]
    modes: Modes
    randomness: Randomness | None = None
    devices: frozenset[torch.device] = frozenset()
    models: Sequence[ModelSnapshot] = ()
    probes: Sequence[Probe] = ()
    writers: Sequence[Entry] = ()  # later entries that wrote into a view of its output
    home = ""  # as in `frames.torch_home`, for an op that is given an infinity
    is_call = False  # of a module
    first_node: int | None = None  # the number of the first autograd node that it could make
    batch_bytes = 0  # of what is held
    batch_size = 1  # the first size of its first tensor argument
    elements = 0  # of its outputs
    differentiable = failed = returns_scalar = is_in_place = is_compiled = False
    ends_in_backward = False  # a compiled function that calls one: its outputs are the losses
    is_checked = False  # its buffers have been read since it ran
    is_counted = False  # in a validation curve
    writes = False  # to a weight or a gradient
    returns_argument = False  # it returned None, so its outputs are its first argument

    def __init__(self, name: str, step: int, stack: frames.Stack | None = None) -> None:
        self.name, self.step = name, step
        self.stack = frames.user_stack() if stack is None else stack
        self.arguments = (), {}
        self.refs: list[Ref] = []
        self.operands: list[tuple[tuple[int, ...], Entry | None]] = []  # each tensor's shape, and its maker
        self.parents: list[Entry] = []  # of its refs
        self.held: list[Held] = []
        self.outputs: list[Weak[Tensor]] = []

    def add_model(self, model: ModelSnapshot) -> None:
        if not isinstance(self.models, list):
            self.models = []
        self.models.append(model)

    def add_writer(self, writer: Entry) -> None:
        if not isinstance(self.writers, list):
            self.writers = []
        self.writers.append(writer)

    def is_alive(self) -> bool:
        for output in self.outputs:  # noqa: SIM110 - a generator would double the cost
            if output() is not None:
                return True
        return False

    def weight(self) -> float:
        """A rough measure of the memory that it pins."""
        return (_CALL_WEIGHT if self.models else 1) + self.batch_bytes / _BYTES_PER_WEIGHT


class Tape:
    """The entries of a step, in the order in which they returned. Use it inside `without_function_modes`."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.running: Entry | None = None  # a custom Function or a compiled function that has yet to return
        self.copied_bytes = 0
        self.saw_overwrite = False  # some held tensor has been changed in place
        self.raised_in_backward: Entry | None = None
        self.received_in: int | None = None  # the latest step in which a collective wrote to a tensor
        self.received: WeakIdMap[int] = WeakIdMap()  # those tensors, with their step
        self.batches = Batches()
        self._pins: list[object] = []
        self._refs: dict[int, tuple[Weak[Tensor], Ref]] = {}  # by the id of a tensor, which may be dead
        self._held: dict[int, Held] = {}
        self._dropped: list[Entry] = []
        self._calls: list[Entry] = []  # of modules
        self._weight, self._prune_at = 0.0, float(_MIN_PRUNE_WEIGHT)

    def earlier(self) -> Tape:
        """The model calls that left the tape last, with what led to them."""
        tape = Tape()
        tape.entries = self._dropped
        return tape

    def fork(self) -> Tape:
        """The tape as it is now, for a verdict that comes later."""
        fork = copy.copy(self)
        fork.entries, fork.batches = list(self.entries), copy.copy(self.batches)
        fork._pins = [model.pinned for model in self.models()]  # dropping an entry lets go of its models
        return fork

    def ref_of(self, tensor: Tensor) -> Ref | None:
        known = self._refs.get(id(tensor))
        return known[1] if known is not None and known[0]() is tensor else None

    def note_received(self, tensors: list[Tensor], step: int) -> None:
        """A replay cannot receive them again, so from now on they count as coming from outside."""
        self.received_in = step
        for tensor in tensors:
            self.received.set(tensor, step)
            if not tensor.requires_grad:
                self._refs.pop(id(tensor), None)

    def capture(self, entry: Entry, args: Args, kwargs: Kwargs, copies: Callable[[Held], bool]) -> None:
        """Store the arguments and modes of an entry that is about to run."""

        def store(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return owned(value) if isinstance(value, buffer_types()) else copy_of_generator(value)
            if entry.is_call and not (entry.refs or entry.held) and value.dim() and not value.is_nested:
                entry.batch_size = value.size(0) or 1
            if (device := value.device) not in entry.devices:
                entry.devices = _with_device(entry.devices, device)
            ref = self.ref_of(value)
            if type(value) is Tensor and not value.is_nested:
                entry.operands.append((value.shape, ref and ref.entry))
            if ref is not None:
                entry.refs.append(ref)
                entry.parents.append(ref.entry)
                return ref
            held = self._held.get(id(value))
            is_stale = held is not None and (held.tensor is not value or held.is_outdated())
            if held is None or is_stale or (held.version is None and entry.is_call):
                held = Held(value)
            if held.copy is None and held.is_dense and copies(held) and value.nbytes <= MAX_COPY_BYTES:
                with torch_private.Unobserved():
                    held.copy = value.clone()
                self.copied_bytes += value.nbytes
            entry.held.append(held)
            entry.batch_bytes += held.batch_bytes
            return held

        if not kwargs and _FLAT.issuperset(map(type, args)):
            entry.arguments = tuple([item if type(item) in ATOMS else store(item) for item in args]), {}
        else:
            leaves = (Tensor, *buffer_types(), *generator_types())
            entry.arguments = Rebuilder(leaves, store).arguments(args, kwargs)

    def append(self, entry: Entry, outputs: list[Tensor]) -> None:
        was_caught = self.entries and self.entries[-1].failed
        if was_caught and self.entries.pop().is_call:
            self._calls.pop()
        self.entries.append(entry)
        if entry.is_call:
            self._calls.append(entry)
        self.raised_in_backward = None
        for held in entry.held:
            self._held[id(held.tensor)] = held
        for position, tensor in enumerate(outputs):
            if not is_parameter(tensor):
                entry.outputs.append(output := Weak(tensor))
                self._refs[id(tensor)] = output, Ref(entry, position)
            entry.differentiable |= tensor.requires_grad
            entry.elements += (elements := tensor.numel())
            entry.returns_scalar |= elements == 1 and not tensor.dim()
        self._weight += entry.weight()

    def models(self) -> list[ModelSnapshot]:
        return [state for entry in self.entries for state in entry.models]

    def calls_of(self, module: nn.Module, limit: int) -> list[Entry]:
        """The latest first, and only recent ones, so that a long recurrence does not take quadratic time."""
        calls = (entry for entry in self._calls[:-_RECENT:-1] if entry.models[0].root is module)
        return list(itertools.islice(calls, limit))

    def parameters(self) -> list[Tensor]:
        """What a backward through these entries may leave a gradient in."""
        found: dict[int, Tensor] = {}
        seen: set[int] = set()
        for entry in self.entries:
            for state in entry.models:
                if id(state.root) not in seen:
                    seen.add(id(state.root))
                    found.update(
                        {id(item): item for item in state.parameters if item.requires_grad and item.is_leaf}
                    )
            for held in entry.held:
                if held.tensor.requires_grad and held.tensor.is_leaf:
                    found[id(held.tensor)] = held.tensor
        return list(found.values())

    def awaiting_backward(self) -> set[Entry]:
        return ancestors(entry for entry in self.entries if entry.differentiable and entry.is_alive())

    def worth_keeping(self) -> set[Entry]:
        """All that may yet reach a loss; if that pins much memory, only what has a graph."""
        kept = ancestors(entry for entry in self.entries if entry.is_alive())
        return kept if sum(map(Entry.weight, kept)) < _MAX_IDLE_WEIGHT else self.awaiting_backward()

    def is_due_for_pruning(self) -> bool:
        return self._weight >= self._prune_at

    def keep_ancestors_of(self, wanted: Iterable[Entry]) -> None:
        kept = ancestors(wanted)
        self._keep(kept if len(kept) < MAX_ENTRIES // 2 else set())

    def drop_with_descendants(self, dropped: set[Entry]) -> None:
        kept: set[Entry] = set()
        for entry in self.entries:
            if entry not in dropped and kept.issuperset(entry.parents):
                kept.add(entry)
        self._keep(kept)

    def clear(self) -> None:
        self.raised_in_backward = None
        self._keep(set())
        self._dropped = []

    def _keep(self, kept: set[Entry]) -> None:
        if any(entry.is_call and entry not in kept for entry in self.entries):
            self._dropped = self.entries if self._weight < _MAX_DROPPED_WEIGHT else []
        for entry in self.entries:
            if entry in kept:
                continue
            for state in entry.models:
                state.release()
            entry.writers = ()  # a cycle would keep the batch alive until the next collection
            for held in entry.held if entry.is_call else ():
                self.saw_overwrite |= held.batch_bytes > 0 and held.is_outdated()
        for key in [key for key, (_, ref) in self._refs.items() if ref.entry not in kept]:
            del self._refs[key]
        self.entries = [entry for entry in self.entries if entry in kept] if kept else []
        self._calls = [entry for entry in self.entries if entry.is_call]
        self._held = {id(held.tensor): held for entry in self.entries for held in entry.held}
        self._weight = sum(map(Entry.weight, self.entries))
        self._prune_at = max(2 * self._weight, _MIN_PRUNE_WEIGHT)
        self.copied_bytes = 0


@functools.lru_cache(maxsize=64)
def _with_device(devices: frozenset[torch.device], device: torch.device) -> frozenset[torch.device]:
    return devices | {device}


def meets_model(entry: Entry) -> bool:
    """False while the data is only being prepared."""
    models = (state for item in ancestors([entry]) for state in item.models)
    return entry.differentiable or any(state.parameters for state in models)


def ancestors(entries: Iterable[Entry], *, differentiable: bool = False) -> set[Entry]:
    """These and all that they were computed from; with `differentiable`, only as far as gradients flow."""
    found, pending = set(), list(entries)
    while pending:
        entry = pending.pop()
        if entry not in found and (entry.differentiable or not differentiable):
            found.add(entry)
            pending += entry.parents
            pending += entry.writers
    return found
