"""The phases of a training step: model call, loss, backward, update and rest.

`Lifecycle` and its parts alone count steps, open and close passes, keep the tape and switch the recorder.
Features only subscribe to its events. A step is checked once, when its backward ends, and takes the fast path
if it is small and repeats the one before. For a run of such steps, see `routine.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.optim import Optimizer

from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step import outputs
from tensorsight.step.backwards import Backwards
from tensorsight.step.counter import StepCounter
from tensorsight.step.events import Broadcast, RestPoint
from tensorsight.step.model_snapshot import ModelSnapshot
from tensorsight.step.opaque import OpaqueCalls
from tensorsight.step.passes import Passes
from tensorsight.step.readback import Readback
from tensorsight.step.recorder import Recorder
from tensorsight.step.step_check import StepCheck
from tensorsight.step.tape import Entry, Tape
from tensorsight.step.updates import Updates
from tensorsight.torch_private import Unobserved, next_node_number, without_function_modes


class Lifecycle:
    """Follows the watched thread's training loop, and announces its phases through `publish`."""

    def __init__(self, layers: Layers, guarded: Callable[..., Any]) -> None:
        self.publish, self.counter, self.tape = Broadcast(), StepCounter(), Tape()
        self.check, self.readback = StepCheck(), Readback()
        self.passes = Passes(self.tape, self.counter, self.check, self.readback, self.publish)
        self.recorder = Recorder(self.tape, self.counter, self.passes, self.publish, guarded)
        self.updates = Updates(self.counter, self.recorder.edits, self.readback, self.publish)
        self.backwards = Backwards(
            self.recorder, self.counter, self.passes, self.updates, self.check, self.readback, self.publish
        )
        self.opaque = OpaqueCalls(self.recorder, self.counter, layers, self.passes, self.updates)
        self._layers, self._fast = layers, self.recorder.fast_path
        self._has_run: WeakIdMap[bool] = WeakIdMap()  # with gradients
        self._has_inferred: WeakIdMap[bool] = WeakIdMap()

    def start(self) -> None:
        if self.recorder.stage is None and not self.tape.entries:
            self.recorder.resume("start")

    def is_idle(self) -> bool:
        """Whether nothing waits for a later step, and nothing is recorded until the next model call."""
        return self.recorder.is_idle() and not (self.readback.pending or self.updates.skipping.skipped)

    def end_routine(self) -> None:
        """Have every event announced again."""
        self._fast.end_routine()

    def unchecked(self) -> list[Entry]:
        """What has run since the device was last read. It needs nothing of the device."""
        return [*self.readback.unchecked(), *self.tape.entries, *self._fast.outline()]

    def abandon_step(self) -> None:
        """Let go of the step under way. Unlike judging it, that needs no memory."""
        self.end_routine()
        self._fast.forget()
        self.passes.abandon()
        self.tape.clear()

    def close(self) -> None:
        """Let go of everything, without judging it."""
        self.recorder.close()
        self.passes.abandon()
        self.readback.pending.clear()
        self.tape.running = self.updates.current = self.updates.skipping.updating = None

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> Finish | None:
        """Before an outermost call of a module. The result is to be called when that ends."""
        self.publish.model_called(module, args, kwargs)
        if self.recorder.is_handling:
            return None
        if (running := self.tape.running) is not None:  # as under a reentrant checkpoint
            with Unobserved():
                running.add_model(ModelSnapshot(module, pinned=True))
            self.passes.begin()
            return None
        self.recorder.pause()
        if self.recorder.edits.entries:
            self.updates.end_edits()
        if isinstance(module, nn.BCELoss):
            self.recorder.before_assert(args, kwargs)
        if self._fast.expects(module):
            self.passes.begin()
            is_plain = self.passes.sampler is None and self.recorder.is_wanted
            if is_plain and self._fast.call_began(args, kwargs):
                return self.fast_call_ended
        self._fast.write_out()
        if self._has_idle_call(module):
            self.passes.drop_idle_calls(args, kwargs)
        self.counter.model_called(module)
        self.passes.begin()
        self._layers.identify(module)
        entry = Entry(self._layers.name_of(module), self.counter.current)
        entry.is_call, entry.first_node = True, next_node_number()
        with without_function_modes():
            entry.models = [ModelSnapshot(module, pinned=False)]
            self.publish.model_recorded(entry, module)
            self.recorder.capture_call(entry, args, kwargs)
        return functools.partial(self._call_ended, entry, module)

    def fast_call_ended(self, result: Any, error: BaseException | None) -> None:
        self._fast.notes[-1].ended(result, error)
        self.recorder.resume("forward")

    def _call_ended(self, entry: Entry, module: nn.Module, result: Any, error: BaseException | None) -> None:
        self.publish.model_returned(entry)
        model, found = entry.models[0], tensors_in(result)
        entry.failed = self.counter.is_call_unfinished = error is not None
        with without_function_modes():
            self.tape.append(entry, found)
            trains = entry.differentiable and self.counter.trains and module.training
            if not self.check.excused.get(module):
                outputs.probe_outputs(entry, module, found, scalars_only=trains)
        # A model may have been made for this one call.
        is_first = bool(model.parameters) and not self._has_run.get(module)
        if entry.failed or not model.parameters:
            model.pin()
        elif entry.differentiable and is_first:
            self._has_run.set(module, True)
            model.pin_to_graph(found)
            if not self.counter.trains:
                self.passes.peek(entry)
        if not (entry.failed or entry.differentiable):
            self.passes.check_call(entry, module, now=is_first and not self._has_inferred.get(module))
            self._has_inferred.set(module, True)
        self.passes.prune_if_due()
        self.recorder.resume("forward")

    def _has_idle_call(self, module: nn.Module) -> bool:
        """Whether an earlier call of this module is on the tape, with no backward to come for it."""
        earlier = self.tape.calls_of(module, 3)
        return 0 < len(earlier) <= 2 and earlier[-1] not in self.tape.awaiting_backward()

    def update_called(self, optimizer: Optimizer, *, has_closure: bool) -> None:
        self.recorder.pause()
        if self._fast.notes:
            self._fast.write_out()
        if self.tape.entries and outputs.readings(self.tape.entries):  # a replay needs the present weights
            self.passes.drop_all_but(self.tape.awaiting_backward())
        self.updates.began(optimizer, has_closure=has_closure)

    def update_returned(self, optimizer: Optimizer) -> None:
        if self.recorder.stage is not None:  # after a closure
            self.recorder.pause()
        self.updates.ended(optimizer)
        if self.updates.current is None:
            self.recorder.resume("after update")

    def come_to_rest(self, rest: RestPoint) -> None:
        """Announce all that is pending, and empty the tape."""
        self.recorder.pause()
        self.tape.running = self.updates.current = self.updates.skipping.updating = None
        try:
            self._fast.write_out()
            self.updates.end_edits()
            self.readback.flush()
            self.publish.came_to_rest(rest)
            self.passes.drop_all_but(set())
            self.readback.flush()
            self.publish.settled()
        finally:
            self.tape.clear()
