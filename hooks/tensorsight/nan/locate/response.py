"""What follows an alarm: one report for each model that fails, and then whatever `on_nan` asks for."""

from __future__ import annotations

import dataclasses
import gc
import math
from collections import deque

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import signals
from tensorsight.console import report
from tensorsight.nan.explain.divergence import with_divergence
from tensorsight.nan.locate.alarm import Alarm
from tensorsight.nan.locate.casualties import Casualties, weights_behind
from tensorsight.nan.locate.investigation import Investigator, Verdict
from tensorsight.nan.locate.peers import defers_averaging
from tensorsight.nan.replay.update import UpdateReplay
from tensorsight.options import NanError, Options
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.saving import save_batch
from tensorsight.step.tape import Tape
from tensorsight.torch_private import Unobserved
from tensorsight.trace import text
from tensorsight.trace.records import NanSource
from tensorsight.trace.writer import TraceWriter

REMEMBERED_NORMS = 50


class Response:
    def __init__(self, writer: TraceWriter, investigator: Investigator, lifecycle: Lifecycle) -> None:
        self.options = Options()
        self.casualties = Casualties()
        self._writer, self._investigator, self._publish = writer, investigator, lifecycle.publish
        self._skipping = lifecycle.updates.skipping
        self._norms: deque[tuple[int, float]] = deque(maxlen=REMEMBERED_NORMS)

    @property
    def interrupts(self) -> bool:
        return self.options.on_nan != "report"

    def note_norm(self, step: int, norm: float) -> None:
        if 0 < norm < math.inf:
            self._norms.append((step, norm))

    def handle(self, alarm: Alarm, tape: Tape, update: UpdateReplay | None = None) -> bool:
        """False if the value turns out to be deliberate."""
        weights = weights_behind(alarm, tape)
        source = self.casualties.cause_of(weights) or self._investigate(alarm, tape, update, weights)
        if source is None:
            return False
        self.casualties.blame(weights, source)
        if self.options.on_nan in ("raise", "skip"):
            _restore_buffers(alarm)
            if update is not None:
                update.undo()
        if self.options.on_nan == "raise" and alarm.kind != "exception":
            is_first = alarm.step == source.step
            again = "" if is_first else f"Non-finite values again at step {alarm.step:,}. "
            raise NanError(again + text.nan_headline(source) + _where(source), source)
        if (
            self.options.on_nan == "skip"
            and alarm.tensors
            and alarm.kind != "weight"
            and not defers_averaging(tape)
        ):
            self._skip(alarm)
        return True

    def _investigate(
        self, alarm: Alarm, tape: Tape, update: UpdateReplay | None, weights: list[Tensor]
    ) -> NanSource | None:
        with signals.held():  # a handler must not find the replay's stand-ins, nor have its work undone
            verdict = self._investigator.investigate(alarm, tape, update, replays=self.options.replay)
            gc.collect()  # the replay's tensors take memory, and may lie in some that the user will close
            if verdict is None:
                return None
            is_own = verdict.origin is not None and verdict.origin.how != "external"
            if self.casualties.may_spread and not is_own:  # it may be an earlier NaN, handed on
                return self.casualties.sources[-1]
            self.casualties.blame(weights, source := self._report(verdict, tape))
        if self.options.on_nan == "debug" and not self._investigator.debug(alarm, tape, update, verdict):
            raise NanError(text.nan_headline(source) + _where(source), source)
        return source

    def _report(self, verdict: Verdict, tape: Tape) -> NanSource:
        source = with_divergence(verdict.source, list(self._norms)) if verdict.may_diverge else verdict.source
        if self.options.save_batch:
            source = dataclasses.replace(source, batch_file=save_batch(self._writer, source.step, tape))
        source = self._investigator.peers.with_rank(source)
        source = dataclasses.replace(source, number=len(self.casualties.sources))
        self.casualties.sources.append(source)
        self._norms.clear()
        self._writer.write(source)
        self._publish.nan_found(source)
        words = text.nan_report(source, world_size=self._writer.header.world_size)
        report(source, words.partition("\n")[0] if source.inherited else words)  # there may be hundreds
        return source

    def _skip(self, alarm: Alarm) -> None:
        if alarm.kind == "exception" or (alarm.checked is not None and alarm.checked.scale is not None):
            return  # a GradScaler skips the step itself, and has to see why
        self._skipping.skip(alarm.checked.graded if alarm.checked else alarm.tensors)


def _restore_buffers(alarm: Alarm) -> None:
    with Unobserved():
        for buffer in alarm.buffers:
            if buffer.before is not None and buffer.before.shape == buffer.tensor.shape:
                with (
                    torch_private.version_kept(buffer.tensor),
                    torch.inference_mode(buffer.tensor.is_inference()),
                ):
                    buffer.tensor.data.copy_(buffer.before)


def _where(source: NanSource) -> str:
    return f", {text.place(source.location)}" if source.location else ""
