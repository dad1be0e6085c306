"""Keeps the tape of the current step, and decides when to check what.

A training step is checked once, when its backward ends. A call without gradients is checked when it returns,
unless its results are known to go into a backward, as a teacher's do. Whatever is left is judged before it
leaves the tape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight.capture.backward import Backward, leaves_below
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.sampling import Sampling
from tensorsight.capture.steps import Steps
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan import outputs
from tensorsight.nan.judge import Judge
from tensorsight.nan.opaque import OpaqueCalls
from tensorsight.nan.peers import Peers
from tensorsight.nan.recorder import TRIAL_STEPS, Recorder, Stage
from tensorsight.nan.response import Response
from tensorsight.nan.sentinel import Checked
from tensorsight.nan.state import ModelState
from tensorsight.nan.tape import Entry, Tape, ancestors
from tensorsight.nan.weights import Weights
from tensorsight.torch_private import Unobserved, without_function_modes

LEARN_EVERY = 64

OnRead = Callable[[int, Checked], None]  # takes the step of a backward, and what was read after it


class Monitor:
    def __init__(
        self,
        steps: Steps,
        layers: Layers,
        sampling: Sampling,
        response: Response,
        peers: Peers,
        guarded: Callable[..., Any],
    ) -> None:
        self._steps, self._layers, self._sampling = steps, layers, sampling
        self._response, self._peers, self._tape = response, peers, Tape()
        self._judge = Judge(self._tape, steps, layers, sampling, response, lambda: self._weights.last_write)
        self.recorder = Recorder(self._tape, steps, guarded, self._judge.prune_if_due, self._judge.saw_loss)
        self.scaling, self._shorthand = self._judge.scaling, self.recorder.shorthand
        self._weights: Weights = Weights(steps, self.recorder, response)
        self.opaque = OpaqueCalls(self.recorder, steps, layers, self._judge, self._weights, self._resume)
        self._has_run: WeakIdMap[bool] = WeakIdMap()

    def start(self) -> None:
        self.recorder.is_wanted = self._response.wants_replay
        if self.recorder.stage is None and not self._tape.entries:
            self.recorder.resume("start")

    def close(self) -> None:
        self.recorder.is_wanted = False
        self.recorder.pause()
        self._shorthand.forget()
        self._tape.clear()
        self.recorder.edits.clear()
        self.opaque.running = None
        self._weights.forget()

    def notes_call(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether the shorthand takes a call that it expects, in place of `call_began`."""
        recorder = self.recorder
        if self._tape.entries or recorder.is_handling:
            return False
        recorder.pause()
        if recorder.edits.entries:
            self._weights.check_edits()
        self._sampling.begin_pass(self._steps.current)
        is_routine = self._sampling.sampler is None and recorder.is_wanted
        return is_routine and self._shorthand.call_began(args, kwargs)

    def call_began(self, module: nn.Module, args: Args, kwargs: Kwargs) -> Finish | None:
        if self.recorder.is_handling:
            return None
        if self.opaque.running is not None:  # as under a reentrant checkpoint
            with Unobserved():
                self.opaque.running.models.append(ModelState(module, pinned=True))
            self._sampling.begin_pass(self._steps.current)
            return None
        self.recorder.pause()
        self._weights.check_edits()
        self._shorthand.write_out()
        if self._has_idle_call(module):
            self._judge.idle_calls(args, kwargs)
        self._steps.model_called(module)
        self._sampling.begin_pass(self._steps.current)
        self._layers.identify(module)
        entry = Entry(self._layers.name_of(module), self._steps.current)
        entry.is_call = True
        with without_function_modes():
            entry.models.append(ModelState(module, pinned=False))
            if self._peers.shards.meet(module, entry.name):
                entry.models[0].replace_parameters(self._peers.shards.held_by)
            self.recorder.capture_call(entry, args, kwargs)
        return functools.partial(self._call_ended, entry, module)

    def _call_ended(self, entry: Entry, module: nn.Module, result: Any, error: BaseException | None) -> None:
        state, found = entry.models[0], tensors_in(result)
        entry.failed = error is not None
        with without_function_modes():
            self._tape.append(entry, found)
            trains = entry.differentiable and self._steps.trains and module.training
            if not self._judge.fills_nan_in.get(module):
                outputs.probe_outputs(entry, module, found, scalars_only=trains)
        if entry.failed or not state.parameters:
            state.pin()
        elif entry.differentiable and not self._has_run.get(module):
            self._has_run.set(module, True)  # it may have been made for this one call
            state.pin_to_graph(found)
            if not self._steps.trains:
                self._judge.peek(entry)
        if not (entry.failed or entry.differentiable or self._judge.feeds_backward.get(module)):
            self._judge.check_at_once(entry, module)
        self._judge.prune_if_due()
        self._resume("forward")

    def backward_began(self, backward: Backward, on_read: OnRead) -> Finish:
        self.recorder.pause()
        if self._shorthand.notes:
            self._shorthand.write_out()
        return self._taped_backward_began(backward, on_read)

    def noted_backward_ended(self, loss: Tensor, on_read: OnRead, error: BaseException | None) -> None:
        """For a plain `loss.backward()` that completes the notes of the shorthand."""
        checked = None if error else self._shorthand.close_if_healthy(loss)
        if checked is None:
            self._shorthand.write_out()
            self._taped_backward_began(Backward([loss], None, False, []), on_read)(None, error)
            return
        self._count_backward(self._steps.current, checked, on_read)
        if not self._weights.is_updating:
            self.recorder.resume("after backward")

    def _count_backward(self, step: int, checked: Checked, on_read: OnRead) -> None:
        on_read(step, checked)
        self._sampling.end_pass(step, checked.norms if self._sampling.sampler else {}, checked.scale or 1.0)
        self._steps.backward_ended()
        self._weights.backward_ended(checked)
        if self.opaque.meets_compiler:
            self._weights.expect_compiled_update(checked.graded)
        self._response.note_step(step, checked)

    def _taped_backward_began(self, backward: Backward, on_read: OnRead) -> Finish:
        function, self.opaque.running = self.opaque.running, None
        self._weights.check_edits()
        entry = Entry("backward", self._steps.current)
        self._peers.shares.clear()
        with without_function_modes():
            if function and function.is_compiled and function.step == entry.step and not backward.inputs:
                function.ends_in_backward = True
                self._tape.append(function, backward.losses)
            self._tape.capture(entry, (tuple(backward.losses), backward.weights), {}, lambda held: False)
            parameters = backward.inputs or self._tape.parameters() or leaves_below(backward.losses)
        self._steps.backward_began(parameters)
        entry.step = self._steps.current

        def finish(result: Any, error: BaseException | None) -> None:
            if error is not None:
                self._tape.raised_in_backward = entry
                return
            losses, scale = self.scaling.undo(backward.losses)
            others = [*self._sampling.readings(), *outputs.readings(self._tape.entries), *self._peers.shares]
            with Unobserved():
                gradients = result if backward.inputs else [parameter.grad for parameter in parameters]
                checked = self._judge.sentinel.after_backward(
                    losses, parameters, gradients, self._tape.models(), scale, others
                )
            if backward.inputs:
                self.recorder.note_gradients(tensors_in(result))
            checked.share_is_spoiled = self._peers.take_verdict()
            # A sampled step interrupts the shorthand. After any other departure it waits for a while.
            is_due = self._sampling.sampler is not None or entry.step % LEARN_EVERY == TRIAL_STEPS
            teaches = is_due and scale is None and self.recorder.is_wanted
            self._weights.meet_trained(parameters)
            self._count_backward(entry.step, checked, on_read)
            entries = self._tape.entries
            try:
                teaches &= self._judge.side_outputs(entry)
                self._judge.backward(entry, checked)
            finally:
                self._release(entry, keeps_graph=backward.keeps_graph)
            if teaches and not self._tape.entries and entry.step >= TRIAL_STEPS - 1:
                self._shorthand.learn(entries, entry)

        return finish

    def _release(self, backward: Entry, *, keeps_graph: bool) -> None:
        if not keeps_graph:
            spent = ancestors(backward.parents, differentiable=True)
            self._tape.drop_with_descendants(spent)
        if self._tape.entries:
            self._tape.keep_ancestors_of(self._tape.awaiting_backward())
        if not self._weights.is_updating:
            self._resume("after backward")

    def passes_update(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether an update without a closure needs only `update_passed`, as nothing can go wrong in it."""
        is_pending = self._tape.entries or self._shorthand.notes or self.recorder.stage is not None
        return not is_pending and self._weights.passes_update(optimizer)

    def update_passed(self) -> None:
        self._steps.update_ended()
        self.recorder.resume("after update")

    def update_began(self, optimizer: torch.optim.Optimizer) -> None:
        self.recorder.pause()
        if self._shorthand.notes:
            self._shorthand.write_out()
        if self._tape.entries and outputs.readings(self._tape.entries):  # a replay needs the present weights
            self._judge.all_but(self._tape.awaiting_backward())
        self._judge.before_update(optimizer)
        self._weights.update_began(optimizer)

    def update_ended(self, optimizer: torch.optim.Optimizer) -> None:
        self.recorder.pause()
        self._weights.update_ended(optimizer)
        if not self._weights.is_updating:
            self._resume("after update")

    def settle(self, error: BaseException | None, *, is_about_shapes: bool) -> bool:
        """Judge all that is pending and empty the tape. True if a NaN is what caused the error."""
        self.recorder.pause()
        self.opaque.running, explained = None, False
        try:
            self._shorthand.write_out()
            self._weights.check_finally()
            if isinstance(error, Exception):
                explained = self._judge.explains(error, is_about_shapes=is_about_shapes)
            self._judge.all_but(set())
        finally:
            self._tape.clear()
        return explained

    def _has_idle_call(self, module: nn.Module) -> bool:
        """Whether an earlier call of this module is on the tape, with no backward to come for it."""
        earlier = self._tape.calls_of(module)
        return 0 < len(earlier) <= 2 and earlier[0] not in self._tape.awaiting_backward()

    def _resume(self, stage: Stage) -> None:
        self.recorder.is_wanted = self._response.wants_replay
        self.recorder.resume(stage)
