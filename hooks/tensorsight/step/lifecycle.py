"""The phases of a training step: model call, loss, backward, update and rest.

`Lifecycle` alone counts steps, opens and closes passes, keeps the tape and switches the recorder on and off.
Features only subscribe to its events. A step is checked once, when its backward ends, and takes the fast path
if it is small and repeats the one before; subscribers hear of it in the same way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from tensorsight.capture.backward import Backward, leaves_below
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.step import outputs
from tensorsight.step.counter import StepCounter
from tensorsight.step.events import Broadcast, Pass, RestPoint
from tensorsight.step.model_snapshot import ModelSnapshot
from tensorsight.step.opaque import OpaqueCalls
from tensorsight.step.passes import Passes
from tensorsight.step.readback import Readback
from tensorsight.step.recorder import TRIAL_STEPS, Recorder
from tensorsight.step.scaling import Scaling
from tensorsight.step.step_check import BackwardCheck, StepCheck
from tensorsight.step.tape import Entry, Tape, ancestors
from tensorsight.step.updates import Updates
from tensorsight.torch_private import Unobserved, without_function_modes

PROMPT_STEPS = 6  # whose backward passes are read at once, while the health checks follow the gradients
LEARN_EVERY = 64  # steps between two tries to get back on the fast path


class Lifecycle:
    """Follows the watched thread's training loop, and announces its phases through `publish`."""

    def __init__(self, layers: Layers, guarded: Callable[..., Any]) -> None:
        self.publish, self.counter, self.tape = Broadcast(), StepCounter(), Tape()
        self.check, self.scaling, self.readback = StepCheck(), Scaling(), Readback()
        self.passes = Passes(self.tape, self.counter, self.check, self.readback, self.publish)
        self.recorder = Recorder(self.tape, self.counter, self.passes, self.publish, guarded)
        self.updates = Updates(self.counter, self.recorder.edits, self.readback, self.publish)
        self.opaque = OpaqueCalls(self.recorder, self.counter, layers, self.passes, self.updates)
        self._layers, self._fast = layers, self.recorder.fast_path
        self._waiting_in: Weak[Tensor] | None = None  # a parameter whose gradient has yet to be judged
        self._is_remote = False  # the latest backward's numbers were on an accelerator
        self._has_run: WeakIdMap[bool] = WeakIdMap()  # with gradients
        self._has_inferred: WeakIdMap[bool] = WeakIdMap()

    def start(self) -> None:
        if self.recorder.stage is None and not self.tape.entries:
            self.recorder.resume("start")

    def unchecked(self) -> list[Entry]:
        """What has run since the device was last read. It needs nothing of the device."""
        return [*self.readback.unchecked(), *self.tape.entries, *self._fast.outline()]

    def close(self) -> None:
        """Let go of everything, without judging it."""
        self.recorder.close()
        self.passes.abandon()
        self.readback.pending.clear()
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
        if isinstance(module, nn.BCELoss):
            self.recorder.before_assert(args, kwargs)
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
        is_first = bool(model.parameters) and not self._has_run.get(
            module
        )  # it may be made for this one call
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
        earlier = self.tape.calls_of(module)
        return 0 < len(earlier) <= 2 and earlier[0] not in self.tape.awaiting_backward()

    def backward_called(self, backward: Backward) -> Finish:
        """Before a backward pass. The result is to be called when that ends."""
        if self._waiting_in is not None:
            with without_function_modes():
                is_zeroed = (parameter := self._waiting_in()) is None or parameter.grad is None
            if is_zeroed:
                self.readback.flush()
        if not backward.inputs:
            self.publish.backward_began()
        self.recorder.pause()
        # The fast path reads at once, so on an accelerator it is only for an update's one wait.
        would_wait_again = self.readback.pending or (self.updates.backwards and self._is_remote)
        if not would_wait_again and self._fast.ends_in(backward):
            return functools.partial(self._fast_backward_ended, backward)
        if self._fast.notes:
            self._fast.write_out()
        return self._record_backward(backward)

    def gradients_zeroed(self, owner: nn.Module | Optimizer) -> None:
        """Gradients are judged before they go, even if no update came for them."""
        if self._waiting_in is not None:
            self.readback.flush()
        self.publish.gradients_zeroed(owner)

    def _fast_backward_ended(self, backward: Backward, result: Any, error: BaseException | None) -> None:
        if error is not None or (check := self._fast.close_if_healthy(backward.losses[0])) is None:
            self._fast.write_out()
            self._record_backward(backward)(result, error)
            return
        step, check.references = self.counter.current, self.updates.references
        self.passes.end(step)
        self._count_backward()
        self._announce_backward(step, check, None)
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
        return functools.partial(self._backward_ended, backward, entry, parameters)

    def _backward_ended(
        self,
        backward: Backward,
        entry: Entry,
        parameters: list[Tensor],
        result: Any,
        error: BaseException | None,
    ) -> None:
        if error is not None:
            self.tape.raised_in_backward = entry
            return
        losses, scale = self.scaling.undo(backward.losses)
        with Unobserved():
            gradients = result if backward.inputs else [parameter.grad for parameter in parameters]
            pending = self.check.after_backward(losses, parameters, gradients, self.tape.models(), scale)
            graded = next(
                (item for item, gradient in zip(parameters, gradients, strict=True) if gradient is not None),
                None,
            )
        if backward.inputs:
            self.recorder.note_gradients(tensors_in(result))
        beside, (statistics, sampled) = self.passes.beside(entry), self.passes.end(entry.step)
        readings = [*pending.readings, *statistics, *outputs.readings(self.tape.entries)]
        # A sampled step interrupts the fast path. After any other departure it waits for a while.
        is_due = (
            sampled is not None or entry.step % LEARN_EVERY == TRIAL_STEPS
        ) and entry.step >= TRIAL_STEPS - 1
        teaches = (
            is_due and scale is None and self.recorder.is_wanted and not (beside or backward.keeps_graph)
        )
        self.updates.note_trained(parameters)
        tape, references = self.tape.fork(), self.updates.references
        self._count_backward()

        def announce() -> None:
            check, self._waiting_in = pending.conclude(), None
            check.entry, check.tape, check.beside, check.references = entry, tape, beside, references
            self._announce_backward(entry.step, check, sampled)
            if not is_prompt:
                learn()

        def learn() -> None:
            if teaches and not (
                self.tape.entries or self._fast.notes or (self._is_remote and self.updates.backwards > 1)
            ):
                self._fast.learn(tape.entries, entry)

        # Only an optimizer's step is sure to be heard of before the weights change.
        self._is_remote = self.counter.has_optimizer and self.readback.would_wait(pending.readings)
        is_prompt = (
            not self._is_remote or entry.step < PROMPT_STEPS or bool(self.updates.current or backward.inputs)
        )
        self._waiting_in = None if graded is None else Weak(graded)
        try:
            self.readback.when_read(readings, announce, tape, now=is_prompt)
        finally:
            self._release(entry, keeps_graph=backward.keeps_graph)
        if is_prompt:
            learn()

    def _count_backward(self) -> None:
        self.counter.backward_ended()
        self.updates.backward_ended()

    def _announce_backward(self, step: int, check: BackwardCheck, sampled: Pass | None) -> None:
        self.updates.gradients_are_finite = not check.spoiled_parameters
        if sampled is not None:
            self.publish.pass_sampled(sampled, check)
        self.publish.backward_ended(step, check)

    def _release(self, backward: Entry, *, keeps_graph: bool) -> None:
        if not keeps_graph:
            self.tape.drop_with_descendants(ancestors(backward.parents, differentiable=True))
        if self.tape.entries:
            self.tape.keep_ancestors_of(self.tape.awaiting_backward())
        if self.updates.current is None:
            self.recorder.resume("after backward")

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
        self.tape.running = self.updates.current = None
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
