"""NaN hunting as a subscriber: judges what each step has read, and sounds the alarm.

Under `on_nan="raise"` an event raises NanError, which keeps it from later subscribers. So these come last.
"""

from __future__ import annotations

import re

from torch import Tensor, nn
from torch.optim import Optimizer

from tensorsight.capture import measure
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Patches
from tensorsight.capture.tracebacks import tensors_in_frames
from tensorsight.nan.locate.alarm import COLLAPSED, HOPELESS, Alarm
from tensorsight.nan.locate.casualties import weights_behind
from tensorsight.nan.locate.investigation import Investigator
from tensorsight.nan.locate.peers import Peers
from tensorsight.nan.locate.response import Response
from tensorsight.nan.weights import Weights
from tensorsight.options import Options
from tensorsight.sampling.sampling import Sampling
from tensorsight.step import outputs
from tensorsight.step.counter import parameters_of
from tensorsight.step.events import Leeway, Repeat, RestPoint, Subscriber, Update
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck, Buffer, spoiled_among
from tensorsight.step.tape import Entry, Tape, ancestors
from tensorsight.torch_private import Unobserved
from tensorsight.trace.writer import TraceWriter

_ABOUT_NAN = re.compile(r"\b(nans?|infs?)\b|finite|invalid values|between 0 and 1", re.IGNORECASE)
_CLEANERS = frozenset({"nan_to_num", "nan_to_num_", "nanmean", "nansum", "nanmedian"})


class Judge(Subscriber):
    """It subscribes itself, and `Weights` before it."""

    def __init__(
        self, writer: TraceWriter, layers: Layers, lifecycle: Lifecycle, sampling: Sampling, patches: Patches
    ) -> None:
        self._tape, self._steps, self._check = lifecycle.tape, lifecycle.counter, lifecycle.check
        self._layers, self._recorder, self._peers = layers, lifecycle.recorder, Peers(writer)
        investigator = Investigator(layers, sampling, patches, lifecycle.publish, self._peers)
        self._response = Response(writer, investigator, lifecycle)
        self._readback = lifecycle.readback
        self._weights = Weights(lifecycle, self._response)
        lifecycle.publish.set(self)
        lifecycle.publish.set(self._weights)
        self._alarms_at = COLLAPSED  # above this scale, gradients overflow by design
        self._overflow: Alarm | None = None  # of the latest backward, left for a GradScaler to skip

    def wait_for_peers(self) -> None:
        self._peers.close(next(iter(self._response.casualties.sources), None))

    def configured(self, options: Options, model: nn.Module | None) -> None:
        self._response.options = options
        self._recorder.is_wanted = options.replay or options.save_batch
        self._readback.may_wait = not self._response.interrupts

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        if self._peers.shards.meet(module, entry.name):
            entry.models[0].replace_parameters(self._peers.shards.held_by)

    def model_checked(self, entry: Entry, spoiled: list[Buffer], tape: Tape) -> None:
        """An output may yet be masked, so only that of a whole model is judged before it is dropped."""
        if spoiled:
            self._sound(Alarm("buffer", entry.step, entry, buffers=spoiled), tape)
        elif any(map(outputs.is_spoiled, entry.probes)) and (module := entry.models[0].root) is not None:
            is_whole = entry.models[0].parameters and self._layers.is_root(module)
            if is_whole and (self._response.interrupts or not self._steps.expects_training()):
                self._sound(_first_spoiled([entry]), tape)
                entry.probes = ()

    def calls_dropped(self, entries: list[Entry], spoiled: list[Buffer], tape: Tape) -> None:
        if not self._sound(_first_spoiled(entries), tape) and spoiled:
            self._sound(Alarm("buffer", entries[0].step, buffers=spoiled), tape)

    def assert_ahead(self, tensor: Tensor) -> None:
        self._sound(Alarm("exception", self._steps.current, tensors=[tensor]), self._tape)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        self._response.note_norm(step, check.total_norm)
        if (entry := check.entry) is None or (tape := check.tape) is None:
            return
        if probed := [other for other in check.beside if other.probes]:
            awaited = tape.awaiting_backward()
            self._sound(_first_spoiled([other for other in probed if other not in awaited]), tape)
        suspects, self._overflow = check.spoiled_parameters, None
        if check.share_is_spoiled:  # the sum may have put the damage into the shards of other ranks
            suspects = tape.parameters()
        if not (check.loss_is_spoiled or check.spoiled_buffers or suspects):
            return
        alarm = Alarm("loss", entry.step, entry, None, suspects, check.spoiled_buffers, check)
        alarm.kind = "loss" if check.loss_is_spoiled else "buffer"
        if (check.loss_is_spoiled or check.spoiled_buffers) and self._sound(alarm, tape):
            return
        if suspects and (check.scale is None or check.scale <= self._alarms_at):
            alarm.kind, alarm.buffers = "gradient", []
            alarm.excuses_overflow = check.scale is not None and check.scale > HOPELESS
            if not self._sound(alarm, tape):
                self._alarms_at = HOPELESS
        elif suspects:
            self._overflow = alarm

    def update_began(self, update: Update) -> None:
        assert update.optimizer is not None
        if self._overflow is not None:
            self._check_overflow(self._overflow, update.optimizer)

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(self._overflow is None)

    def steps_repeated(self, repeats: list[Repeat], last: Update, leeway: Leeway) -> None:
        for step, _, _, norm, _, _ in repeats:
            self._response.note_norm(step, norm)

    def _check_overflow(self, alarm: Alarm, optimizer: Optimizer) -> None:
        """An overflow under a GradScaler is harmless only if the update goes through the scaler."""
        if alarm.checked is None or hasattr(optimizer, "found_inf"):
            return
        with Unobserved():
            gradients = [item.grad for item in parameters_of(optimizer) if item.grad is not None]
        if spoiled_among(gradients):
            self._overflow = None
            alarm.kind, alarm.buffers, alarm.bypasses_scaler = "gradient", [], True
            self._response.handle(alarm, alarm.checked.tape or self._tape)

    def came_to_rest(self, rest: RestPoint) -> None:
        """If a NaN is what caused an error, its report takes the place of the error's."""
        if not isinstance(rest.error, Exception):
            return
        is_about_nan = _ABOUT_NAN.search(str(rest.error))
        if is_about_nan or rest.crash is None:
            alarm = Alarm("exception", self._steps.current, self._tape.raised_in_backward)
            alarm.tensors = spoiled_among(tensors_in_frames(rest.error))
            is_known = self._response.casualties.cause_of(weights_behind(alarm, self._tape))
            if (alarm.tensors or is_about_nan) and not is_known and self._sound(alarm, self._tape):
                rest.crash = None

    def _sound(self, alarm: Alarm | None, tape: Tape) -> bool:
        """False if there is no alarm, or if what raised it turns out to be deliberate."""
        if alarm is None:
            return False
        alarm.last_write = self._weights.last_write
        if self._response.handle(alarm, tape):
            return True
        self._check.excuse(alarm.buffers)
        if alarm.kind == "output" and alarm.entry and (root := alarm.entry.models[0].root) is not None:
            self._check.excused.set(root, True)
        return False


def _first_spoiled(entries: list[Entry]) -> Alarm | None:
    """Once the probes are read. What goes on into a finite loss or output was masked on the way."""
    probed = [(entry, item) for entry in entries for item in entry.probes]
    spoiled = [(entry, item) for entry, item in probed if outputs.is_spoiled(item)]
    if not spoiled:
        return None
    unsound = {entry for entry, _ in spoiled}
    cleaners = [entry for entry in entries if entry.name in _CLEANERS]
    sound = ancestors([*cleaners, *(entry for entry, _ in probed if entry not in unsound)])
    absorbed = {ref for entry in sound for ref in entry.refs}
    for entry, item in spoiled:
        if (entry, item.position) not in absorbed and (item.is_loss or not _only_passes_data_on(entry)):
            return Alarm("loss" if item.is_loss else "output", entry.step, entry, item.position)
    return None


def _only_passes_data_on(entry: Entry) -> bool:
    """Whether this is a transform of data with missing values, which a later one may fill in."""
    sources = ancestors([entry])
    if any(state.parameters for source in sources for state in source.models):
        return False
    with Unobserved():
        return not all(measure.is_finite(held.value) for source in sources for held in source.held)
