"""Judges what has been read of the calls on the tape, and sounds the alarm."""

from __future__ import annotations

import re
from collections.abc import Callable

from torch import Tensor, nn
from torch.optim import Optimizer

from tensorsight.capture import measure
from tensorsight.capture.crash import tensors_in_frames
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.readings import read
from tensorsight.capture.sampling import Sampling
from tensorsight.capture.steps import Steps, parameters_of
from tensorsight.capture.structures import tensors_among
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan import outputs
from tensorsight.nan.response import Response
from tensorsight.nan.scaling import HOPELESS, Scaling
from tensorsight.nan.sentinel import Alarm, Checked, Sentinel, is_spoiled, probe, spoiled_among
from tensorsight.nan.tape import Entry, Probe, Tape, ancestors
from tensorsight.torch_private import Unobserved

_ABOUT_NAN = re.compile(r"\b(nans?|infs?)\b|finite|invalid values|between 0 and 1", re.IGNORECASE)


class Judge:
    def __init__(
        self,
        tape: Tape,
        steps: Steps,
        layers: Layers,
        sampling: Sampling,
        response: Response,
        last_write: Callable[[], Entry | None],
    ) -> None:
        self.sentinel, self.scaling = Sentinel(), Scaling()
        self.feeds_backward: WeakIdMap[bool] = WeakIdMap()  # models that run without gradients, as teachers
        self.fills_nan_in: WeakIdMap[bool] = WeakIdMap()  # models that return NaN on purpose
        self._tape, self._steps, self._layers, self._sampling = tape, steps, layers, sampling
        self._response, self._last_write = response, last_write
        self._overflow: Alarm | None = None  # of the latest backward, left for a GradScaler to skip

    def check_at_once(self, entry: Entry, module: nn.Module) -> None:
        entry.is_checked = True
        ends_pass = not any(other.differentiable and other.models for other in self._tape.entries)
        statistics = self._sampling.readings() if ends_pass else ()
        buffers = self.sentinel.without_backward(entry.models, [*outputs.readings([entry]), *statistics])
        if ends_pass:
            self._sampling.end_pass(entry.step, {})
        if buffers:
            self._sound(Alarm("buffer", entry.step, entry, buffers=buffers))
        elif self._pin_if_spoiled(entry):
            is_whole = entry.models[0].parameters and self._layers.is_root(module)
            if is_whole and (self._response.interrupts or not self._steps.expects_training()):
                self._sound(outputs.first_spoiled([entry]))
                entry.probes.clear()

    def side_outputs(self, backward: Entry) -> bool:
        """The loss and the gradients speak for all that led to them or branched off on the way.

        True if that is all there is.
        """
        used, idle = ancestors([backward]), []
        for entry in self._tape.entries:
            if entry in used or any(parent in used and parent.differentiable for parent in entry.parents):
                used.add(entry)
                entry.probes.clear()
                if entry.is_call and not entry.differentiable and (root := entry.models[0].root) is not None:
                    self.feeds_backward.set(root, True)
            elif entry.probes:
                idle.append(entry)
        if idle:
            awaited = self._tape.awaiting_backward()
            self._sound(outputs.first_spoiled([entry for entry in idle if entry not in awaited]))
        return used.issuperset(self._tape.entries)

    def backward(self, entry: Entry, checked: Checked) -> None:
        suspects, self._overflow = checked.spoiled_parameters, None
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
        elif suspects:
            self._overflow = alarm

    def before_update(self, optimizer: Optimizer) -> None:
        """An overflow under a GradScaler is harmless only if the update goes through the scaler."""
        alarm = self._overflow
        if alarm is None or alarm.entry is None or hasattr(optimizer, "found_inf"):
            return
        with Unobserved():
            gradients = [item.grad for item in parameters_of(optimizer) if item.grad is not None]
        if spoiled_among(gradients):
            self._overflow = None
            alarm.kind, alarm.buffers, alarm.bypasses_scaler = "gradient", [], True
            is_on_tape = set(alarm.entry.parents) <= set(self._tape.entries)
            self._response.handle(alarm, self._tape if is_on_tape else self._tape.earlier())

    def saw_loss(self, tensor: Tensor, is_read: bool) -> None:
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
            self.peek(entry)

    def peek(self, entry: Entry) -> None:
        with Unobserved():
            read(outputs.readings([entry]))
        self._pin_if_spoiled(entry)

    def prune_if_due(self) -> None:
        if self._tape.is_due_for_pruning():
            self.all_but(self._tape.worth_keeping())

    def all_but(self, kept: set[Entry]) -> None:
        leaving = [entry for entry in self._tape.entries if entry not in kept]
        unchecked = [state for entry in leaving if not entry.is_checked for state in entry.models]
        ends_pass = bool(unchecked) or not any(entry.models for entry in kept)
        statistics = self._sampling.readings() if ends_pass else ()
        buffers = self.sentinel.without_backward(unchecked, [*outputs.readings(leaving), *statistics])
        if ends_pass:
            self._sampling.end_pass(self._steps.current, {})
        try:
            if not self._sound(outputs.first_spoiled(leaving)) and buffers:
                self._sound(Alarm("buffer", leaving[0].step, buffers=buffers))
        finally:
            self._tape.keep_ancestors_of(kept)

    def idle_calls(self, args: Args, kwargs: Kwargs) -> None:
        """Before a call with these arguments: those that neither it nor a backward has a use for."""
        self.all_but(self._tape.awaiting_backward() | self._makers_of(args, kwargs))

    def explains(self, error: Exception, *, is_about_shapes: bool) -> bool:
        """Whether a NaN is what caused an error."""
        if is_about_shapes and not _ABOUT_NAN.search(str(error)):
            return False
        return self._sound(self._alarm_for(error))

    def _alarm_for(self, error: Exception) -> Alarm | None:
        alarm = Alarm("exception", self._steps.current, self._tape.raised_in_backward)
        alarm.tensors = spoiled_among(tensors_in_frames(error))
        if self._response.source is None and (alarm.tensors or _ABOUT_NAN.search(str(error))):
            return alarm
        return None

    def _pin_if_spoiled(self, entry: Entry) -> bool:
        """The verdict may come only after the user's code has let go of its models."""
        if not any(is_spoiled(item.reading, is_loss=item.is_loss) for item in entry.probes):
            return False
        for state in self._tape.models():
            state.pin()
        return True

    def _makers_of(self, args: Args, kwargs: Kwargs) -> set[Entry]:
        """What this step has computed the arguments from, as it does an adversarial example."""
        refs = filter(None, map(self._tape.ref_of, tensors_among(args, kwargs)))
        makers = ancestors(ref.entry for ref in refs)
        step = self._steps.current if self._steps.trains else None
        return makers if all(entry.step == step for entry in makers if entry.is_call) else set()

    def _sound(self, alarm: Alarm | None) -> bool:
        """False if there is no alarm, or if what raised it turns out to be deliberate."""
        if alarm is None:
            return False
        alarm.last_write = self._last_write()
        if self._response.handle(alarm, self._tape):
            return True
        self.sentinel.excuse(alarm.buffers)
        if alarm.kind == "output" and alarm.entry and (root := alarm.entry.models[0].root) is not None:
            self.fills_nan_in.set(root, True)
        return False
