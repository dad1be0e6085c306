"""The backward phase of a step: takes the step's one check when it ends, and announces what that found."""

from __future__ import annotations

import functools
import math
from collections import deque
from typing import Any

from torch import Tensor

from tensorsight.capture.backward import Backward, leaves_below
from tensorsight.capture.frames import Stack, StackCache
from tensorsight.capture.patches import Finish
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.weak import Weak
from tensorsight.step import outputs
from tensorsight.step.counter import StepCounter
from tensorsight.step.events import Pass, Subscriber
from tensorsight.step.fast_path import Numbers
from tensorsight.step.passes import Passes
from tensorsight.step.readback import Readback
from tensorsight.step.recorder import TRIAL_STEPS, Recorder
from tensorsight.step.scaling import Scaling
from tensorsight.step.step_check import BackwardCheck, StepCheck
from tensorsight.step.tape import Entry, ancestors
from tensorsight.step.updates import Updates
from tensorsight.torch_private import Unobserved, next_node_number, without_function_modes

PROMPT_STEPS = 6  # whose backward passes are read at once, while the health checks follow the gradients
RECENT = 32
LEARN_EVERY = 64  # steps between two tries to get back on the fast path


class Backwards:
    def __init__(
        self,
        recorder: Recorder,
        counter: StepCounter,
        passes: Passes,
        updates: Updates,
        check: StepCheck,
        readback: Readback,
        publish: Subscriber,
    ) -> None:
        self.scaling = Scaling()
        self.loss_limit = math.inf  # the check of a greater loss comes with the step's tape
        self.takes_derivatives = False  # `autograd.grad` has been called, inside a model too
        # Each with the number of the next autograd node, the user's stack, and whether it kept its graph.
        self.recent: deque[tuple[int, Stack, bool]] = deque(maxlen=RECENT)
        self._stacks = StackCache()
        self._recorder, self._tape, self._fast = recorder, recorder.tape, recorder.fast_path
        self._counter, self._passes, self._updates = counter, passes, updates
        self._check, self._readback, self._publish = check, readback, publish
        self._unjudged: Weak[Tensor] | None = None  # a parameter whose gradient's norm has yet to be read
        self._is_remote = False  # the latest numbers were on an accelerator, and could wait for an update
        self._sampled_step = -1

    def began(self, backward: Backward) -> Finish:
        """The result is to be called when the backward pass ends."""
        self._recorder.pause()
        if self._unjudged is not None:
            with without_function_modes():
                is_zeroed = (parameter := self._unjudged()) is None or parameter.grad is None
            if is_zeroed:
                self._readback.flush()
        if not backward.inputs:
            self.remember(backward.keeps_graph)
            self._publish.backward_began(backward)
        # The fast path reads at once, so on an accelerator it is only for an update's one wait.
        would_wait_again = self._readback.pending or (self._updates.backwards and self._is_remote)
        if not would_wait_again and self._fast.ends_in(backward):
            return functools.partial(self.ended_fast, backward)
        if self._fast.notes:
            self._fast.write_out()
        return self._record(backward)

    def remember(self, keeps_graph: bool) -> None:
        self.recent.append((next_node_number(), self._stacks.user_stack(), keeps_graph))

    def before_zeroing(self) -> None:
        """Gradients are judged before they go, even if no update came for them."""
        if self._unjudged is not None:
            self._readback.flush()

    def ended_fast(self, backward: Backward, result: Any, error: BaseException | None) -> None:
        with Unobserved():
            numbers = error is None and self._fast.close_if_healthy(backward.losses[0], self.loss_limit)
        if numbers:
            self.announce_fast(numbers, is_outdated=False)
        else:
            self.ended_badly(backward, result, error)

    def ended_badly(self, backward: Backward, result: Any, error: BaseException | None) -> None:
        """A backward that began on the fast path is checked again, on the tape."""
        self._fast.write_out()
        self._record(backward)(result, error)

    def announce_fast(self, numbers: Numbers, *, is_outdated: bool) -> None:
        step, (loss, dtype, norms, parameters) = self._counter.current, numbers
        check = BackwardCheck(loss, False, norms, math.hypot(*norms), None, parameters, [], [], dtype)
        check.references, check.is_outdated = self._updates.references, is_outdated
        self._passes.end(step)
        self._count()
        self._announce(step, check, None)
        if self._updates.current is None:
            self._recorder.resume("after backward")

    def _record(self, backward: Backward) -> Finish:
        function, self._tape.running = self._tape.running, None
        self._updates.end_edits()
        entry = Entry("backward", self._counter.current)
        self._check.shares.clear()
        if self._passes.sampler is not None:
            self._passes.sampler.backward_began(backward.losses)
        with without_function_modes():
            if function and function.is_compiled and function.step == entry.step and not backward.inputs:
                function.ends_in_backward = True
                self._tape.append(function, backward.losses)
            self._tape.capture(entry, (tuple(backward.losses), backward.weights), {}, lambda held: False)
            parameters = backward.inputs or self._tape.parameters() or leaves_below(backward.losses)
        self._counter.backward_began(parameters)
        entry.step = self._counter.current

        def finish(result: Any, error: BaseException | None) -> None:
            if error is None:
                self._ended(backward, entry, parameters, result)
            else:
                self._tape.raised_in_backward = entry

        return finish

    def _ended(self, backward: Backward, entry: Entry, parameters: list[Tensor], result: Any) -> None:
        step, (losses, scale) = entry.step, self.scaling.undo(backward.losses)
        with Unobserved():
            gradients = result if backward.inputs else [parameter.grad for parameter in parameters]
            pending = self._check.after_backward(losses, parameters, gradients, self._tape.models(), scale)
        graded = (item for item, gradient in zip(parameters, gradients, strict=True) if gradient is not None)
        self._unjudged = next(map(Weak, graded), None)
        if backward.inputs:
            self._recorder.note_gradients(tensors_in(result))
        beside, (statistics, sampled) = self._passes.beside(entry), self._passes.end(step)
        readings = [*pending.readings, *statistics, *outputs.readings(self._tape.entries)]
        self._updates.note_trained(parameters)
        tape, references = self._tape.fork(), self._updates.references
        self._count()
        # A sampled step interrupts the fast path. After any other departure it waits for a while.
        # On an accelerator it also interrupts the next, whose check brings the size of its update.
        is_interrupted = sampled is not None or (self._is_remote and step == self._sampled_step + 1)
        self._sampled_step = self._sampled_step if sampled is None else step
        is_due = step >= TRIAL_STEPS - 1 and (is_interrupted or step % LEARN_EVERY == TRIAL_STEPS)
        teaches = is_due and scale is None and not (beside or backward.keeps_graph)
        # Only an optimizer's step is sure to be heard of before the weights change.
        self._is_remote = self._counter.has_optimizer and self._readback.would_wait(pending.readings)
        is_late = self._is_remote and step >= PROMPT_STEPS and not (self._updates.current or backward.inputs)

        def announce() -> None:
            check, self._unjudged = pending.conclude(), None
            check.entry, check.tape, check.beside, check.references = entry, tape, beside, references
            self._announce(step, check, sampled)
            if teaches and is_late:
                self._learn(tape.entries, entry)

        try:
            self._readback.when_read(readings, announce, tape, now=not is_late)
        finally:
            self._release(entry, keeps_graph=backward.keeps_graph)
        if teaches and not is_late:
            self._learn(tape.entries, entry)

    def _learn(self, entries: list[Entry], backward: Entry) -> None:
        accumulates = self._is_remote and self._updates.backwards > 1
        if self._recorder.is_wanted and not (self._tape.entries or self._fast.notes or accumulates):
            self._fast.learn(entries, backward)

    def _count(self) -> None:
        self._counter.backward_ended()
        self._updates.backward_ended()

    def _announce(self, step: int, check: BackwardCheck, sampled: Pass | None) -> None:
        self._updates.gradients_are_finite = not check.spoiled_parameters
        if sampled is not None:
            self._publish.pass_sampled(sampled, check)
        self._publish.backward_ended(step, check)

    def _release(self, backward: Entry, *, keeps_graph: bool) -> None:
        if not keeps_graph:
            self._tape.drop_with_descendants(ancestors(backward.parents, differentiable=True))
        if self._tape.entries:
            self._tape.keep_ancestors_of(self._tape.awaiting_backward())
        if self._updates.current is None:
            self._recorder.resume("after backward")
