"""The phases of a training step: model call, loss, backward, update and rest.

`Lifecycle` alone counts steps, opens and closes passes, keeps the tape and switches the recorder on and off.
Features only subscribe to its events. A step is checked once, when its backward ends, and takes the fast path
if it is small and repeats the one before; subscribers hear of it in the same way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.optim import Optimizer

from tensorsight.capture.backward import Backward, leaves_below
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step import outputs
from tensorsight.step.counter import StepCounter
from tensorsight.step.events import Broadcast, RestPoint
from tensorsight.step.model_snapshot import ModelSnapshot
from tensorsight.step.opaque import OpaqueCalls
from tensorsight.step.passes import Passes
from tensorsight.step.recorder import TRIAL_STEPS, Recorder
from tensorsight.step.scaling import Scaling
from tensorsight.step.step_check import BackwardCheck, StepCheck
from tensorsight.step.tape import Entry, Tape, ancestors
from tensorsight.step.updates import Updates
from tensorsight.torch_private import Unobserved, without_function_modes

LEARN_EVERY = 64  # steps between two tries to get back on the fast path


class Lifecycle:
    """Follows the watched thread's training loop, and announces its phases through `publish`."""

    def __init__(self, layers: Layers, guarded: Callable[..., Any]) -> None:
        self.publish, self.counter, self.tape = Broadcast(), StepCounter(), Tape()
        self.check, self.scaling = StepCheck(), Scaling()
        self.passes = Passes(self.tape, self.counter, self.check, self.publish)
        self.recorder = Recorder(self.tape, self.counter, self.passes, guarded)
        self.updates = Updates(self.counter, self.recorder.edits, self.publish)
        self.opaque = OpaqueCalls(self.recorder, self.counter, layers, self.passes, self.updates)
        self._layers, self._fast = layers, self.recorder.fast_path
        self._has_run: WeakIdMap[bool] = WeakIdMap()

    def start(self) -> None:
        if self.recorder.stage is None and not self.tape.entries:
            self.recorder.resume("start")

    def close(self) -> None:
        """Let go of everything, without judging it."""
        self.recorder.close()
        self.passes.abandon()
        self.tape.running = self.updates.current = None

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> Finish | None:
        """Before an outermost call of a module. The result is to be called when that ends."""
        self.publish.model_called(module, args, kwargs)
        if self.recorder.is_handling:
            return None
        if self.tape.running is not None:  # as under a reentrant checkpoint
            with Unobserved():
                self.tape.running.models.append(ModelSnapshot(module, pinned=True))
            self.passes.begin()
            return None
        self.recorder.pause()
        if self.recorder.edits.entries:
            self.updates.end_edits()
        if self._fast.expects(module):
            self.passes.begin()
            is_routine = self.passes.sampler is None and self.recorder.is_wanted
            if is_routine and self._fast.call_began(args, kwargs):
                return self._fast_call_ended
        self._fast.write_out()
        if self._has_idle_call(module):
            self.passes.drop_idle_calls(args, kwargs)
        self.counter.model_called(module)
        self.passes.begin()
        self._layers.identify(module)
        entry = Entry(self._layers.name_of(module), self.counter.current)
        entry.is_call = True
        with without_function_modes():
            entry.models.append(ModelSnapshot(module, pinned=False))
            self.publish.model_recorded(entry, module)
            self.recorder.capture_call(entry, args, kwargs)
        return functools.partial(self._call_ended, entry, module)

    def _fast_call_ended(self, result: Any, error: BaseException | None) -> None:
        self._fast.notes[-1].ended(result, error)
        self.recorder.resume("forward")

    def _call_ended(self, entry: Entry, module: nn.Module, result: Any, error: BaseException | None) -> None:
        model, found = entry.models[0], tensors_in(result)
        entry.failed = error is not None
        with without_function_modes():
            self.tape.append(entry, found)
            trains = entry.differentiable and self.counter.trains and module.training
            if not self.check.excused.get(module):
                outputs.probe_outputs(entry, module, found, scalars_only=trains)
        if entry.failed or not model.parameters:
            model.pin()
        elif entry.differentiable and not self._has_run.get(module):
            self._has_run.set(module, True)  # it may have been made for this one call
            model.pin_to_graph(found)
            if not self.counter.trains:
                self.passes.peek(entry)
        if not (entry.failed or entry.differentiable):
            self.passes.check_call(entry, module)
        self.passes.prune_if_due()
        self.recorder.resume("forward")

    def _has_idle_call(self, module: nn.Module) -> bool:
        """Whether an earlier call of this module is on the tape, with no backward to come for it."""
        earlier = self.tape.calls_of(module)
        return 0 < len(earlier) <= 2 and earlier[0] not in self.tape.awaiting_backward()

    def backward_called(self, backward: Backward) -> Finish:
        """Before a backward pass. The result is to be called when that ends."""
        if not backward.inputs:
            self.publish.backward_began()
        self.recorder.pause()
        if self._fast.ends_in(backward):
            return functools.partial(self._fast_backward_ended, backward)
        if self._fast.notes:
            self._fast.write_out()
        return self._record_backward(backward)

    def _fast_backward_ended(self, backward: Backward, result: Any, error: BaseException | None) -> None:
        if error is not None or (check := self._fast.close_if_healthy(backward.losses[0])) is None:
            self._fast.write_out()
            self._record_backward(backward)(result, error)
            return
        self._announce_backward(self.counter.current, check)
        if self.updates.current is None:
            self.recorder.resume("after backward")

    def _record_backward(self, backward: Backward) -> Finish:
        function, self.tape.running = self.tape.running, None
        self.updates.end_edits()
        entry = Entry("backward", self.counter.current)
        self.check.shares.clear()
        with without_function_modes():
            if function and function.is_compiled and function.step == entry.step and not backward.inputs:
                function.ends_in_backward = True
                self.tape.append(function, backward.losses)
            self.tape.capture(entry, (tuple(backward.losses), backward.weights), {}, lambda held: False)
            parameters = backward.inputs or self.tape.parameters() or leaves_below(backward.losses)
        self.counter.backward_began(parameters)
        entry.step = self.counter.current

        def finish(result: Any, error: BaseException | None) -> None:
            if error is not None:
                self.tape.raised_in_backward = entry
                return
            losses, scale = self.scaling.undo(backward.losses)
            models, others = (
                self.tape.models(),
                [*self.passes.readings(), *outputs.readings(self.tape.entries)],
            )
            with Unobserved():
                gradients = result if backward.inputs else [parameter.grad for parameter in parameters]
                check = self.check.after_backward(losses, parameters, gradients, models, scale, others)
            if backward.inputs:
                self.recorder.note_gradients(tensors_in(result))
            check.entry, check.beside = entry, self.passes.beside(entry)
            # A sampled step interrupts the fast path. After any other departure it waits for a while.
            is_due = self.passes.sampler is not None or entry.step % LEARN_EVERY == TRIAL_STEPS
            teaches = is_due and scale is None and self.recorder.is_wanted and not check.beside
            entries = self.tape.entries
            self.updates.note_trained(parameters)
            try:
                self._announce_backward(entry.step, check)
            finally:
                self._release(entry, keeps_graph=backward.keeps_graph)
            if teaches and not self.tape.entries and entry.step >= TRIAL_STEPS - 1:
                self._fast.learn(entries, entry)

        return finish

    def _announce_backward(self, step: int, check: BackwardCheck) -> None:
        self.passes.end(step, check)
        self.counter.backward_ended()
        self.updates.backward_ended(check)
        self.publish.backward_ended(step, check)

    def _release(self, backward: Entry, *, keeps_graph: bool) -> None:
        if not keeps_graph:
            self.tape.drop_with_descendants(ancestors(backward.parents, differentiable=True))
        if self.tape.entries:
            self.tape.keep_ancestors_of(self.tape.awaiting_backward())
        if self.updates.current is None:
            self.recorder.resume("after backward")

    def update_called(self, optimizer: Optimizer) -> None:
        self.recorder.pause()
        if self._fast.notes:
            self._fast.write_out()
        if self.tape.entries and outputs.readings(self.tape.entries):  # a replay needs the present weights
            self.passes.drop_all_but(self.tape.awaiting_backward())
        self.updates.began(optimizer)

    def update_returned(self, optimizer: Optimizer) -> None:
        if self.recorder.stage is not None:  # after a closure
            self.recorder.pause()
        self.updates.ended(optimizer)
        if self.updates.current is None:
            self.recorder.resume("after update")

    def come_to_rest(self, rest: RestPoint) -> None:
        """Announce all that is pending, and empty the tape."""
        self.recorder.pause()
        self.tape.running = self.updates.current = None
        try:
            self._fast.write_out()
            self.updates.end_edits()
            self.publish.came_to_rest(rest)
            self.passes.drop_all_but(set())
            self.publish.settled()
        finally:
            self.tape.clear()
