"""Opens and closes passes, and decides when the calls that no backward comes for are read and dropped.

A call without gradients is read when it returns, unless its results are known to go into a backward, as a
teacher's do. Whatever is left is read before it leaves the tape.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from tensorsight.capture import measure
from tensorsight.capture.frames import Instruction
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.readings import Reading, range_of, read
from tensorsight.capture.sampler import Sampler
from tensorsight.capture.structures import tensors_among
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step import outputs
from tensorsight.step.counter import StepCounter
from tensorsight.step.events import Pass, Subscriber
from tensorsight.step.model_snapshot import ModelSnapshot
from tensorsight.step.readback import Readback
from tensorsight.step.step_check import Buffer, StepCheck, probe
from tensorsight.step.tape import Entry, Probe, Tape, ancestors
from tensorsight.torch_private import Unobserved

_NOT_FINITE = re.compile(r"\b(nan|inf)\b")


class Passes:
    def __init__(
        self, tape: Tape, counter: StepCounter, check: StepCheck, readback: Readback, publish: Subscriber
    ) -> None:
        self.sampler: Sampler | None = None  # that of the pass under way, if it is sampled
        self.loss_sites: set[Instruction] = set()  # further ops that are known to make a loss
        self._current: Pass | None = None
        self._tape, self._counter, self._check, self._publish = tape, counter, check, publish
        self._readback = readback
        self._feeds_backward: WeakIdMap[bool] = WeakIdMap()  # models that run without gradients, as teachers

    def begin(self) -> None:
        """Unless one is under way."""
        if self._current is None or self._current.is_undecided:
            self._current = Pass(self._counter.current)
            self._publish.pass_began(self._current)
            self.sampler = self._current.sampler

    def begin_unannounced(self) -> None:
        """For one that is too far on to be sampled."""
        self._current = Pass(self._counter.current)

    def end(self, step: int) -> tuple[list[Reading], Pass | None]:
        """Returns its statistics and, if it was sampled, the pass to announce once they are read."""
        current, self._current = self._current, None
        if current is None or current.sampler is None:
            return [], None
        current.step, readings = step, list(current.sampler.readings())
        self.abandon()
        return readings, current

    def abandon(self) -> None:
        if self.sampler is not None:
            self.sampler.close()
        self._current = self.sampler = None

    def check_call(self, entry: Entry, module: nn.Module, *, now: bool) -> None:
        """Read a call without gradients that has just returned."""
        if self._feeds_backward.get(module):
            return
        entry.is_checked = True
        ends_pass = not any(other.differentiable and other.models for other in self._tape.entries)

        def announce(buffers: list[Buffer], tape: Tape) -> None:
            if not buffers:
                self._pin_if_spoiled(entry)
            self._publish.model_checked(entry, buffers, tape)

        self._read([entry], entry.models, entry.step if ends_pass else None, announce, now=now)

    def _read(
        self,
        entries: list[Entry],
        models: Sequence[ModelSnapshot],
        ending: int | None,
        announce: Callable[[list[Buffer], Tape], None],
        *,
        now: bool = False,
    ) -> None:
        """`ending` is the step of the pass under way, if that ends with these entries."""
        statistics, sampled = ([], None) if ending is None else self.end(ending)
        with Unobserved():
            buffers, tape = self._check.of_buffers(models), self._tape.fork()

        def action() -> None:
            if sampled is not None:
                self._publish.pass_sampled(sampled, None)
            announce(buffers.conclude(), tape)

        self._readback.when_read(
            [*outputs.readings(entries), *buffers.readings, *statistics], action, tape, now=now
        )

    def is_asserted_on(self, tensor: Tensor) -> bool:
        """Whether an op that checks its values on an accelerator would fail on these. It has to wait."""
        with Unobserved():
            reading = None if tensor.is_cpu else range_of(tensor)
        if reading is not None:
            self._readback.when_read([reading], list, None, now=True)
        return reading is not None and not math.isfinite(sum(reading.values))

    def saw_loss(self, tensor: Tensor, *, is_read: bool) -> None:
        """Probe a scalar that looks like a loss. `is_read`: the user's code is about to read it anyway."""
        if (ref := self._tape.ref_of(tensor)) is None:
            return
        entry = ref.entry
        if not entry.probes or all(item.position != ref.position for item in entry.probes):
            with Unobserved():
                if not measure.is_dense(tensor) or tensor.numel() != 1 or (reading := probe(tensor)) is None:
                    return
            entry.probes = [*entry.probes, Probe(ref.position, reading, True)]
        if not self._readback.would_wait(outputs.readings([entry])):
            if is_read or not entry.differentiable:
                self.peek(entry)
        elif is_read and entry.differentiable:  # the loop may be about to give up, and let go of its model
            self._pin()

    def saw_value(self, shown: object) -> None:
        """The user's code has read a tensor as this number or text. A NaN there is worth a wait."""
        if self._readback.may_wait and _NOT_FINITE.search(str(shown)):
            for entry in self._tape.entries:
                if entry.probes:
                    self.peek(entry)

    def peek(self, entry: Entry) -> None:
        """Read an entry's probes now."""
        with Unobserved():
            read(outputs.readings([entry]))
        self._pin_if_spoiled(entry)

    def beside(self, backward: Entry) -> list[Entry]:
        """The entries that neither led to a backward nor branched off on the way."""
        used = ancestors([backward])
        for entry in self._tape.entries:
            if entry in used or any(parent in used and parent.differentiable for parent in entry.parents):
                used.add(entry)
                entry.probes = ()
                if entry.is_call and not entry.differentiable and (root := entry.models[0].root) is not None:
                    self._feeds_backward.set(root, True)
        return [entry for entry in self._tape.entries if entry not in used]

    def prune_if_due(self) -> None:
        if self._tape.is_due_for_pruning():
            self.drop_all_but(self._tape.worth_keeping())

    def drop_idle_calls(self, args: Args, kwargs: Kwargs) -> None:
        """Before a call with these arguments: those that neither it nor a backward has a use for."""
        self.drop_all_but(self._tape.awaiting_backward() | self._makers_of(args, kwargs))

    def drop_all_but(self, kept: set[Entry]) -> None:
        leaving = [entry for entry in self._tape.entries if entry not in kept]
        unchecked = [model for entry in leaving if not entry.is_checked for model in entry.models]
        ends_pass = bool(unchecked) or not any(entry.models for entry in kept)
        announce = functools.partial(self._publish.calls_dropped, leaving)
        try:
            self._read(leaving, unchecked, self._counter.current if ends_pass else None, announce)
        finally:
            self._tape.keep_ancestors_of(kept)

    def _pin_if_spoiled(self, entry: Entry) -> None:
        """The verdict may come only after the user's code has let go of its models."""
        if any(map(outputs.is_spoiled, entry.probes)):
            self._pin()

    def _pin(self) -> None:
        for model in self._tape.models():
            model.pin()

    def _makers_of(self, args: Args, kwargs: Kwargs) -> set[Entry]:
        """What this step has computed the arguments from, as it does an adversarial example."""
        refs = filter(None, map(self._tape.ref_of, tensors_among(args, kwargs)))
        makers = ancestors(ref.entry for ref in refs)
        step = self._counter.current if self._counter.trains else None
        return makers if all(entry.step == step for entry in makers if entry.is_call) else set()
