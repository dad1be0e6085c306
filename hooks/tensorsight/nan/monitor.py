"""Keeps the tape of the current step, and decides when to check what.

A training step is checked once, when its backward ends. A call without gradients is checked when it returns,
unless its results are known to go into a backward, as a teacher's do. Whatever is left is judged before it
leaves the tape.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight.capture import measure
from tensorsight.capture.backward import Backward
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.sampling import Sampling
from tensorsight.capture.steps import Steps
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan import outputs
from tensorsight.nan.compiled import modules_near
from tensorsight.nan.peers import Peers
from tensorsight.nan.recorder import TRIAL_STEPS, Recorder, Stage
from tensorsight.nan.replay import leaves_below, tensors_in_frames
from tensorsight.nan.response import Response
from tensorsight.nan.scaling import HOPELESS, Scaling
from tensorsight.nan.sentinel import Alarm, Checked, Sentinel, is_spoiled, probe, spoiled_among
from tensorsight.nan.state import ModelState
from tensorsight.nan.tape import Entry, Probe, ancestors
from tensorsight.nan.weights import Weights
from tensorsight.torch_private import Unobserved, without_function_modes

Plot = Callable[[int, Checked], None]  # takes the step of a backward, and what was read after it

_ABOUT_NAN = re.compile(r"\b(nans?|infs?)\b|finite|invalid values|between 0 and 1", re.IGNORECASE)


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
        self.recorder = Recorder(steps, guarded, self._prune_if_due, self._saw_loss)
        self.scaling, self._peers = Scaling(), peers
        self._steps, self._layers, self._sampling, self._response = steps, layers, sampling, response
        self._tape, self._shorthand, self._sentinel = self.recorder.tape, self.recorder.shorthand, Sentinel()
        self._weights = Weights(steps, self.recorder, response)
        self._function: Entry | None = None  # the custom Function that is running outside any module
        self._meets_compiler = False
        self._has_run: WeakIdMap[bool] = WeakIdMap()
        self._feeds_backward: WeakIdMap[bool] = WeakIdMap()
        self._fills_nan_in: WeakIdMap[bool] = WeakIdMap()

    @property
    def is_in_function(self) -> bool:
        return self._function is not None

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
        self._function = None
        self._weights.forget()

    def call_began(self, module: nn.Module, args: Args, kwargs: Kwargs) -> Finish | None:
        if self.recorder.is_handling:
            return None
        if self._function is not None:  # as under a reentrant checkpoint
            with Unobserved():
                self._function.models.append(ModelState(module, pinned=True))
            self._sampling.begin_pass(self._steps.current)
            return None
        self.recorder.pause()
        if self.recorder.edits.entries:
            self._weights.check_edits()
        if self._shorthand.pattern:
            self._sampling.begin_pass(self._steps.current)
            is_routine = self._sampling.sampler is None and not self._tape.entries and self.recorder.is_wanted
            if is_routine and (noted := self._shorthand.call_began(module, args, kwargs)):
                return functools.partial(self._noted_call_ended, noted)
            self._shorthand.write_out()
        if self._has_idle_call(module):
            self._judge_and_keep(self._tape.awaiting_backward() | self._makers_of(args, kwargs))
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

    def _noted_call_ended(self, noted: Finish, result: Any, error: BaseException | None) -> None:
        noted(result, error)
        self.recorder.resume("forward")

    def _call_ended(self, entry: Entry, module: nn.Module, result: Any, error: BaseException | None) -> None:
        state, found = entry.models[0], tensors_in(result)
        entry.failed = error is not None
        with without_function_modes():
            self._tape.append(entry, found)
            trains = entry.differentiable and self._steps.trains and module.training
            if not self._fills_nan_in.get(module):
                outputs.probe_outputs(entry, module, found, scalars_only=trains)
        if entry.failed or not state.parameters:
            state.pin()
        elif entry.differentiable and not self._has_run.get(module):
            self._has_run.set(module, True)  # it may have been made for this one call
            state.pin_to_graph(found)
            if not self._steps.trains:
                self._peek(entry)
        if not (entry.failed or entry.differentiable or self._feeds_backward.get(module)):
            self._check_at_once(entry, module)
        self._prune_if_due()
        self._resume("forward")

    def _check_at_once(self, entry: Entry, module: nn.Module) -> None:
        entry.is_checked = True
        ends_pass = not any(other.differentiable and other.models for other in self._tape.entries)
        statistics = self._sampling.readings() if ends_pass else ()
        buffers = self._sentinel.without_backward(entry.models, [*outputs.readings([entry]), *statistics])
        if ends_pass:
            self._sampling.end_pass(entry.step, {})
        if buffers:
            self._sound(Alarm("buffer", entry.step, entry, buffers=buffers))
        elif self._pin_if_spoiled(entry):
            is_whole = entry.models[0].parameters and self._layers.is_root(module)
            if is_whole and (self._response.interrupts or not self._steps.expects_training()):
                self._sound(outputs.first_spoiled([entry]))
                entry.probes.clear()

    def function_began(self, cls: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        stage = self.recorder.stage
        if self._function is not None or self.recorder.is_handling or not self.recorder.is_wanted:
            return None
        with Unobserved():
            if stage != "forward" and not any(item.requires_grad for item in tensors_in((args, kwargs))):
                return None
        entry = Entry(cls.__name__, self._steps.current)
        entry.function = cls.apply
        return self._opaque_call_began(entry, [], args, kwargs, stage)

    def compiled_began(self, function: Any, args: Args, kwargs: Kwargs, *, is_outermost: bool) -> Finish:
        recorded, stage = None, self.recorder.stage
        self.recorder.hold()
        if not self._meets_compiler:
            self._meets_compiler = True
            self._weights.expect_compiled_update(self._weights.trained())
        if is_outermost and not (self._function or self.recorder.is_handling or self._weights.is_updating):
            recorded = self._record_compiled(function, args, kwargs, stage)

        def finish(result: Any, error: BaseException | None) -> None:
            self.recorder.release()
            if recorded is not None:
                recorded(result, error)
            if is_outermost and self._weights.count_unheard_update():
                self._resume("after update")

        return finish

    def _record_compiled(
        self, function: Any, args: Args, kwargs: Kwargs, stage: Stage | None
    ) -> Finish | None:
        modules = modules_near(function, args, kwargs)
        if not modules and stage != "forward":
            return None
        self._weights.check_edits()
        if modules and self._tape.entries and not self._tape.awaiting_backward():
            self._judge_and_keep(self._makers_of(args, kwargs))
        entry = Entry(getattr(function, "__name__", type(function).__name__), self._steps.current)
        entry.function, entry.is_compiled = function, True
        for module in modules:
            self._layers.announce(self._layers.identify(module))
        return self._opaque_call_began(entry, modules, args, kwargs, stage)

    def _opaque_call_began(
        self, entry: Entry, modules: list[nn.Module], args: Args, kwargs: Kwargs, stage: Stage | None
    ) -> Finish:
        self.recorder.pause()
        self._shorthand.write_out()
        with without_function_modes():
            entry.models += [ModelState(module, pinned=True) for module in modules]
            self.recorder.capture_call(entry, args, kwargs)
        self._function = entry

        def finish(result: Any, error: BaseException | None) -> None:
            if self._function is not entry:  # a backward came first
                return
            self._function, entry.failed, found = None, error is not None, tensors_in(result)
            with without_function_modes():
                self._tape.append(entry, found)
                if modules and not entry.differentiable:
                    outputs.probe_outputs(entry, modules[0], found, scalars_only=False)
            self._prune_if_due()
            if (following := "forward" if entry.differentiable else stage) is not None:
                self._resume(following)

        return finish

    def backward_began(self, backward: Backward, plot: Plot) -> Finish:
        self.recorder.pause()
        is_plain = backward.weights is None and not (backward.keeps_graph or backward.inputs)
        if is_plain and len(backward.losses) == 1 and self._shorthand.ends_in(backward.losses[0]):
            return functools.partial(self._noted_backward_ended, backward, plot)
        if self._shorthand.notes:
            self._shorthand.write_out()
        return self._taped_backward_began(backward, plot)

    def _noted_backward_ended(
        self, backward: Backward, plot: Plot, result: Any, error: BaseException | None
    ) -> None:
        checked = None if error else self._shorthand.close_if_healthy(backward.losses[0])
        if checked is None:
            self._shorthand.write_out()
            self._taped_backward_began(backward, plot)(result, error)
            return
        self._count_backward(self._steps.current, checked, plot)
        if not self._weights.is_updating:
            self.recorder.resume("after backward")

    def _count_backward(self, step: int, checked: Checked, plot: Plot) -> None:
        plot(step, checked)
        self._sampling.end_pass(step, checked.norms, checked.scale or 1.0)
        self._steps.backward_ended()
        self._weights.backward_ended(checked)
        if self._meets_compiler:
            self._weights.expect_compiled_update(checked.graded)
        self._response.note_step(step, checked)

    def _taped_backward_began(self, backward: Backward, plot: Plot) -> Finish:
        function, self._function = self._function, None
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
                checked = self._sentinel.after_backward(
                    losses, parameters, gradients, self._tape.models(), scale, others
                )
            checked.share_is_spoiled = self._peers.take_verdict()
            # Now and then, as the sampled steps come, the shorthand gets another chance.
            teaches = self._sampling.sampler is not None and scale is None and self.recorder.is_wanted
            self._weights.meet_trained(parameters)
            self._count_backward(entry.step, checked, plot)
            entries = self._tape.entries
            try:
                teaches &= self._judge_side_outputs(entry)
                self._judge_backward(entry, checked)
            finally:
                self._release(entry, keeps_graph=backward.keeps_graph)
            if teaches and not self._tape.entries and entry.step >= TRIAL_STEPS - 1:
                self._shorthand.learn(entries, entry)

        return finish

    def _judge_side_outputs(self, backward: Entry) -> bool:
        """The loss and the gradients speak for all that led to them or branched off on the way.

        True if that is all there is.
        """
        used, idle = ancestors([backward]), []
        for entry in self._tape.entries:
            if entry in used or any(parent in used and parent.differentiable for parent in entry.parents):
                used.add(entry)
                entry.probes.clear()
                if entry.is_call and not entry.differentiable and (root := entry.models[0].root) is not None:
                    self._feeds_backward.set(root, True)
            elif entry.probes:
                idle.append(entry)
        if idle:
            awaited = self._tape.awaiting_backward()
            self._sound(outputs.first_spoiled([entry for entry in idle if entry not in awaited]))
        return used.issuperset(self._tape.entries)

    def _judge_backward(self, entry: Entry, checked: Checked) -> None:
        suspects = checked.spoiled_parameters
        if checked.share_is_spoiled:  # the sum may have put the damage into the shards of other ranks
            suspects = self._tape.parameters()
        if not (checked.loss_is_spoiled or checked.spoiled_buffers or suspects):
            return
        alarm = Alarm("loss", entry.step, entry, None, suspects, checked.spoiled_buffers, checked)
        alarm.kind = "loss" if checked.loss_is_spoiled else "buffer"
        if (checked.loss_is_spoiled or checked.spoiled_buffers) and self._sound(alarm):
            return
        if suspects and (checked.scale is None or checked.scale <= self.scaling.alarms_at):
            alarm.kind, alarm.buffers = "gradient", []
            alarm.excuses_overflow = checked.scale is not None and checked.scale > HOPELESS
            if not self._sound(alarm):
                self.scaling.alarms_at = HOPELESS

    def _release(self, backward: Entry, *, keeps_graph: bool) -> None:
        if not keeps_graph:
            spent = ancestors(backward.parents, differentiable=True)
            self._tape.drop_with_descendants(spent)
        if self._tape.entries:
            self._tape.keep_ancestors_of(self._tape.awaiting_backward())
        if not self._weights.is_updating:
            self._resume("after backward")

    def update_began(self, optimizer: torch.optim.Optimizer) -> None:
        self.recorder.pause()
        if self._shorthand.notes:
            self._shorthand.write_out()
        if self._tape.entries and outputs.readings(self._tape.entries):  # a replay needs the present weights
            self._judge_and_keep(self._tape.awaiting_backward())
        self._weights.update_began(optimizer)

    def update_ended(self, optimizer: torch.optim.Optimizer) -> None:
        self.recorder.pause()
        self._weights.update_ended(optimizer)
        if not self._weights.is_updating:
            self._resume("after update")

    def settle(self, error: BaseException | None, *, is_about_shapes: bool) -> bool:
        """Judge all that is pending and empty the tape. True if a NaN is what caused the error."""
        self.recorder.pause()
        self._function, explained = None, False
        try:
            self._shorthand.write_out()
            self._weights.check_finally()
            if isinstance(error, Exception) and (not is_about_shapes or _ABOUT_NAN.search(str(error))):
                explained = self._sound(self._alarm_for(error))
            self._judge_and_keep(set())
        finally:
            self._tape.clear()
        return explained

    def _alarm_for(self, error: Exception) -> Alarm | None:
        alarm = Alarm("exception", self._steps.current, self._tape.raised_in_backward)
        alarm.tensors = spoiled_among(tensors_in_frames(error))
        if self._response.source is None and (alarm.tensors or _ABOUT_NAN.search(str(error))):
            return alarm
        return None

    def _saw_loss(self, tensor: Tensor, is_read: bool) -> None:
        """`is_read`: the user's code is about to wait for the device anyway."""
        if (ref := self._tape.ref_of(tensor)) is None:
            return
        entry = ref.entry
        if not entry.probes or all(item.position != ref.position for item in entry.probes):
            with Unobserved():
                if not measure.is_dense(tensor) or tensor.numel() != 1 or (reading := probe(tensor)) is None:
                    return
            entry.probes.append(Probe(ref.position, reading, True))
        if is_read or not entry.differentiable:
            self._peek(entry)

    def _peek(self, entry: Entry) -> None:
        with Unobserved():
            measure.read(outputs.readings([entry]))
        self._pin_if_spoiled(entry)

    def _pin_if_spoiled(self, entry: Entry) -> bool:
        """The verdict may come only after the user's code has let go of its models."""
        if not any(is_spoiled(item.reading, is_loss=item.is_loss) for item in entry.probes):
            return False
        for state in self._tape.models():
            state.pin()
        return True

    def _has_idle_call(self, module: nn.Module) -> bool:
        """Whether an earlier call of this module is on the tape, with no backward to come for it."""
        earlier = self._tape.calls_of(module)
        return 0 < len(earlier) <= 2 and earlier[0] not in self._tape.awaiting_backward()

    def _makers_of(self, args: Args, kwargs: Kwargs) -> set[Entry]:
        """What this step has computed the arguments from, as it does an adversarial example."""
        refs = filter(None, map(self._tape.ref_of, tensors_in((args, kwargs))))
        makers = ancestors(ref.entry for ref in refs)
        step = self._steps.current if self._steps.trains else None
        return makers if all(entry.step == step for entry in makers if entry.is_call) else set()

    def _prune_if_due(self) -> None:
        if self._tape.is_due_for_pruning():
            self._judge_and_keep(self._tape.worth_keeping())

    def _judge_and_keep(self, kept: set[Entry]) -> None:
        leaving = [entry for entry in self._tape.entries if entry not in kept]
        unchecked = [state for entry in leaving if not entry.is_checked for state in entry.models]
        ends_pass = bool(unchecked) or not any(entry.models for entry in kept)
        statistics = self._sampling.readings() if ends_pass else ()
        buffers = self._sentinel.without_backward(unchecked, [*outputs.readings(leaving), *statistics])
        if ends_pass:
            self._sampling.end_pass(self._steps.current, {})
        try:
            if not self._sound(outputs.first_spoiled(leaving)) and buffers:
                self._sound(Alarm("buffer", leaving[0].step, buffers=buffers))
        finally:
            self._tape.keep_ancestors_of(kept)

    def _sound(self, alarm: Alarm | None) -> bool:
        """False if there is no alarm, or if what raised it turns out to be deliberate."""
        if alarm is None:
            return False
        alarm.last_write = self._weights.last_write
        if self._response.handle(alarm, self._tape):
            return True
        self._sentinel.excuse(alarm.buffers)
        if alarm.kind == "output" and alarm.entry and (root := alarm.entry.models[0].root) is not None:
            self._fills_nan_in.set(root, True)
        return False

    def _resume(self, stage: Stage) -> None:
        self.recorder.is_wanted = self._response.wants_replay
        self.recorder.resume(stage)
