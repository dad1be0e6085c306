"""From an alarm to its source: replays the step, and follows the spoiled value back to where it was made."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import measure, signals
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Patches
from tensorsight.capture.readings import read
from tensorsight.capture.sampler import Sampler
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.tracebacks import tensors_in_frames
from tensorsight.nan.explain.provenance import Origin, Taint
from tensorsight.nan.locate import carryover, nearest
from tensorsight.nan.locate.alarm import COLLAPSED, Alarm
from tensorsight.nan.locate.birth import with_birth
from tensorsight.nan.locate.peers import Peers, inherited
from tensorsight.nan.locate.report import Reporter
from tensorsight.nan.replay.debugger import Debugger
from tensorsight.nan.replay.errors import Abandoned, CommunicationError, StayedFiniteError
from tensorsight.nan.replay.replay import Replay, require_replayable
from tensorsight.nan.replay.update import UpdateReplay
from tensorsight.sampling.sampling import Sampling, rows_of
from tensorsight.step.events import Subscriber
from tensorsight.step.tape import Tape
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import NanSource

LOSS_TOLERANCE = 1e-2  # compiled code and nondeterministic kernels round differently


class Verdict(NamedTuple):
    """What an investigation has found. `origin` is None unless a replay showed the value being made."""

    source: NanSource
    origin: Origin | None
    is_repeatable: bool = True  # a plain replay of the alarm's step comes to the op
    is_passed_through: bool = False  # no op touched the value: the model returns what it was given or keeps

    @property
    def may_diverge(self) -> bool:
        """Whether weights that grow without bound could be behind it."""
        return not self.source.inherited if self.origin is None else self.origin.explanation.is_overflow


class _Found(NamedTuple):
    taint: Taint
    spoiled: str  # what the value went on to spoil


class Investigator:
    def __init__(
        self, layers: Layers, sampling: Sampling, patches: Patches, publish: Subscriber, peers: Peers
    ) -> None:
        self.peers = peers
        self._wholes: dict[int, Tensor] = {}
        self._layers, self._sampling, self._patches, self._publish = layers, sampling, patches, publish

    def investigate(
        self, alarm: Alarm, tape: Tape, update: UpdateReplay | None, *, replays: bool
    ) -> Verdict | None:
        """None if the value is deliberate, or if an exception has nothing to do with one."""
        reporter = Reporter(alarm, tape, self._layers)
        rows = self._sampling.rows_at(alarm.step)
        is_sampled = any(row.forward != "ok" or row.backward != "ok" for row in rows)
        sampler = None if is_sampled else self._sampling.new_sampler()
        if self.peers.is_cleared(alarm):
            if replays:
                self.peers.shards.offer(alarm.step)
            evidence = "its own gradients were finite until they were summed with those of the others"
            return self._inherited(alarm, reporter, evidence)
        try:
            require_replayable(self._layers, is_on=replays)
            self._wholes = {} if alarm.is_of_update else self.peers.shards.gather(alarm.step)
            verdict = self._reproduce(alarm, tape, update, reporter, sampler)
        except (Abandoned, Exception) as error:  # running out of memory, above all
            if alarm.kind == "exception":
                return None
            if isinstance(error, StayedFiniteError) and self.peers.may_have_brought(alarm, tape):
                return self._inherited(
                    alarm, reporter, "this rank's own part of the step is finite in a replay"
                )
            why = str(error) if isinstance(error, Abandoned) else f"the replay failed with {_summary(error)}"
            if isinstance(error, StayedFiniteError) and _may_be_sum(alarm):
                why += "; if gradients add up over several backward passes, their sum overflowed float16"
            self._write_sample(alarm, None)
            source = nearest.locate(alarm, tape, rows, self._layers, reporter.spoiled(), why)
            return Verdict(self._layers.attributed(source), None)
        finally:
            self._wholes = {}
        if _is_excused(alarm, verdict):
            return None
        self._write_sample(alarm, sampler)
        return verdict and verdict._replace(source=self._layers.attributed(verdict.source))

    def _inherited(self, alarm: Alarm, reporter: Reporter, evidence: str) -> Verdict | None:
        """Only the rank that made the value can tell whether a GradScaler will recover from it."""
        if alarm.excuses_overflow:
            return None
        self._write_sample(alarm, None)
        return Verdict(inherited(alarm, reporter.spoiled(), evidence), None)

    def _reproduce(
        self,
        alarm: Alarm,
        tape: Tape,
        update: UpdateReplay | None,
        reporter: Reporter,
        sampler: Sampler | None,
    ) -> Verdict:
        replay = self._new_replay(alarm, tape, sampler)
        try:
            found = self._search(replay, alarm, tape, update, reporter)
        except Abandoned as failure:
            if not replay.tracer.saw_unwritten_memory:
                raise
            # Garbage differs from run to run. With NaN in its place, it shows whether any is read.
            replay = self._new_replay(alarm, tape, None)
            replay.tracer.poisons_unwritten_memory = True
            try:
                found = self._search(replay, alarm, tape, update, reporter)
            except Abandoned:
                raise failure from None
            note = "the replay filled that memory with NaN; what it held in the real step is not known"
            source = reporter.exact(found.taint, found.spoiled, replay)
            return Verdict(dataclasses.replace(source, reproduced=False, note=note), found.taint.origin)
        outside = replay.externals.get(found.taint.origin.storage) if found.taint.origin.storage else None
        if outside is not None and tape.received.get(outside) == alarm.step:
            return Verdict(inherited(alarm, found.spoiled, "it was in what a collective returned"), None)
        if outside is not None and not alarm.is_of_update and self._layers.owner_of(outside) is not None:
            # `forward` may have written to it, so that the replay began with the damage already done.
            healed = self._new_replay(alarm, tape, None)
            healed.heal(outside)
            with contextlib.suppress(Abandoned):
                again = self._search(healed, alarm, tape, update, reporter)
                if again.taint.origin.how == "made" and not measure.is_finite(healed.stand_in(outside)):
                    source = reporter.exact(again.taint, again.spoiled, healed)
                    return Verdict(source, again.taint.origin, is_repeatable=False)
        carried = None if alarm.is_of_update else self._carried_over(found, replay, tape, reporter)
        source, origin = reporter.exact(found.taint, found.spoiled, replay), found.taint.origin
        if source.phase == "input" and source.reproduced and origin.how == "external" and not carried:
            source = with_birth(source, tape.batches.latest, self._replay_of_nothing)
        is_untouched = origin.storage is not None and found.taint.previous is None
        return carried or Verdict(source, origin, is_passed_through=is_untouched)

    def _carried_over(self, found: _Found, replay: Replay, tape: Tape, reporter: Reporter) -> Verdict | None:
        origin, earlier = found.taint.origin.mask or found.taint.origin, tape.earlier()
        carried = replay.externals.get(origin.storage) if origin.storage is not None else None
        if carried is None or not earlier.entries or not measure.is_dense(carried):
            return None
        again, taint = Replay(earlier, self._layers, None, "forward"), None
        with contextlib.suppress(Exception, Abandoned), self._running(again):
            taint = carryover.find_maker(again, earlier, carried)
        if taint is None:
            return None
        source = reporter.carried(taint, found.taint, found.spoiled)
        return Verdict(dataclasses.replace(source, note=carryover.NOTE), taint.origin, is_repeatable=False)

    def _running(self, replay: Replay) -> contextlib.AbstractContextManager[None]:
        return replay.running(self._patches, self._publish)

    @contextlib.contextmanager
    def _replay_of_nothing(self) -> Iterator[Replay]:
        with self._running(replay := Replay(Tape(), self._layers, None, "forward")):
            yield replay

    def debug(self, alarm: Alarm, tape: Tape, update: UpdateReplay | None, verdict: Verdict) -> bool:
        """Replay once more, and stop at the op. False if the user quit the debugger."""
        debugger = Debugger(verdict.source)
        if verdict.origin is not None and verdict.source.reproduced and verdict.is_repeatable:
            replay = self._new_replay(alarm, tape, None)
            replay.tracer.on_origin = debugger.stop_at(verdict.origin.order, replay.sandbox)
            if (site := verdict.origin.site).phase == "backward" and site.forward:
                replay.tracer.keeps = site.forward.order
            with signals.held(), contextlib.suppress(Exception, Abandoned):
                self._search(replay, alarm, tape, update, Reporter(alarm, tape, self._layers))
        return debugger.finish()

    def _new_replay(self, alarm: Alarm, tape: Tape, sampler: Sampler | None) -> Replay:
        replay = Replay(tape, self._layers, sampler, "optimizer" if alarm.is_of_update else "forward")
        replay.wholes = self._wholes
        return replay

    def _search(
        self, replay: Replay, alarm: Alarm, tape: Tape, update: UpdateReplay | None, names: Reporter
    ) -> _Found:
        try:
            return self._search_locally(replay, alarm, tape, update, names)
        except CommunicationError:
            with torch_private.without_function_modes():
                taints = [taint for tensor in replay.last_inputs if (taint := replay.taint_of(tensor))]
            made = [taint for taint in taints if taint.origin.how == "made" or taint.previous is not None]
            if not made or (first := min(made, key=Taint.rank)).origin.how == "deliberate":
                raise
            return _Found(first, "what this rank sent to the others")

    def _search_locally(
        self, replay: Replay, alarm: Alarm, tape: Tape, update: UpdateReplay | None, names: Reporter
    ) -> _Found:
        spoiled = names.spoiled()
        buffers = [names.buffer(buffer) for buffer in alarm.buffers]
        parameters = {id(item): names.parameter(item) for item in alarm.tensors[:256]}
        with self._running(replay):
            replay.run_tape(alarm.entry if alarm.checked else None)
            if alarm.is_of_update:
                suspects = [(tensor, spoiled) for tensor in _updated(replay, alarm, tape, update)]
            elif alarm.kind == "exception":
                suspects = [(tensor, spoiled) for tensor in _raised_on(replay, alarm, tape)]
            elif alarm.kind == "gradient":
                assert alarm.entry is not None
                _compare_losses(replay, alarm)
                pairs = replay.run_backward(alarm.entry)
                suspects = [
                    (gradient, f"the gradient of {parameters[id(real)]}")
                    for real, gradient in pairs
                    if id(real) in parameters
                ]
                suspects += [(gradient, spoiled) for gradient in replay.gradients_at_cuts()]
            else:
                suspects = [(tensor, spoiled) for tensor in _results(replay, alarm)]
                for buffer, name in zip(alarm.buffers, buffers, strict=True):
                    suspects.append((torch_private.own_members(buffer.module)[2][buffer.name], name))
            return _earliest(replay, suspects, tape)

    def _write_sample(self, alarm: Alarm, sampler: Sampler | None) -> None:
        """The failing step always enters the history, with the replay's statistics if it was not sampled."""
        rows = []
        if sampler is not None:
            with Unobserved():
                read(sampler.readings())
            sampler.close()
            rows = rows_of(sampler, alarm.checked)
        self._sampling.write(alarm.step, rows, keep=True)


def _results(replay: Replay, alarm: Alarm) -> list[Tensor]:
    if alarm.kind == "buffer" or alarm.entry is None:
        return []
    if alarm.position is None:
        return tensors_in(replay.arguments(alarm.entry)[0][0])
    return [replay.result(alarm.entry, alarm.position)]


def _compare_losses(replay: Replay, alarm: Alarm) -> None:
    assert alarm.checked is not None
    losses, real = _results(replay, alarm), alarm.checked.loss
    if real is not None and len(losses) == 1:
        again = float(losses[0].detach())
        scales = (1.0, alarm.checked.scale or 1.0)
        if not any(
            math.isclose(again, real * scale, rel_tol=LOSS_TOLERANCE, abs_tol=1e-6) for scale in scales
        ):
            raise Abandoned(f"the replay's loss was {again:.6g}, and the real one {real:.6g}")


def _updated(replay: Replay, alarm: Alarm, tape: Tape, update: UpdateReplay | None) -> list[Tensor]:
    if update is None:
        written = [item for entry in tape.entries if entry.writes for item in replay.results.get(entry, ())]
        return written + [item.grad for item in written if item.is_leaf and item.grad is not None]
    twins = update.run_again(replay)
    return [twins[id(parameter)] for parameter in alarm.tensors]


def _raised_on(replay: Replay, alarm: Alarm, tape: Tape) -> list[Tensor]:
    """The replay's twins of the tensors that were in sight of the code that raised."""
    if alarm.entry is not None:  # the backward raised, as it does under detect_anomaly
        return _results(replay, alarm) + [gradient for _, gradient in replay.run_backward(alarm.entry)]
    refs = [ref for tensor in alarm.tensors if (ref := tape.ref_of(tensor)) and ref.entry in replay.results]
    twins = [replay.result(*ref) for ref in refs]
    if tape.entries and (last := tape.entries[-1]).failed and last in replay.errors:
        arguments = [] if last.models else tensors_in(replay.arguments(last))
        return replay.last_inputs + arguments + tensors_in_frames(replay.errors[last]) or twins
    return twins


def _earliest(replay: Replay, suspects: Iterable[tuple[Tensor, str]], tape: Tape) -> _Found:
    taints = ((replay.taint_of(tensor), spoiled) for tensor, spoiled in suspects)
    found = [_Found(taint, spoiled) for taint, spoiled in taints if taint is not None]
    if found:
        return min(found, key=lambda item: item.taint.rank())
    for error in replay.errors.values():
        raise Abandoned(f"the replay failed with {_summary(error)}")
    if any(held.copy is None and held.is_outdated() for entry in tape.entries for held in entry.held):
        raise Abandoned("an input or a weight was overwritten before the step could be replayed")
    raise StayedFiniteError("the replay of the step stayed finite")


def _is_excused(alarm: Alarm, verdict: Verdict) -> bool:
    origin = verdict.origin
    if origin is None:
        return False
    if alarm.kind == "output" and verdict.is_passed_through:
        return True
    if alarm.kind == "loss" and alarm.checked and (alarm.checked.scale or 0) > COLLAPSED:
        # A gradient penalty puts scaled gradients into the loss.
        return origin.site.phase == "backward" and origin.explanation.is_overflow
    if alarm.kind in ("buffer", "output", "exception"):
        return origin.how == "deliberate" or (alarm.kind == "exception" and origin.is_like_mask)
    return alarm.excuses_overflow and origin.explanation.is_overflow


def _may_be_sum(alarm: Alarm) -> bool:
    """A replay starts without gradients, and so never adds to earlier ones. Such a sum makes no NaN."""
    if alarm.kind != "gradient" or alarm.checked is None or math.isnan(alarm.checked.total_norm):
        return False
    return all(item.dtype == torch.float16 for item in alarm.tensors)


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
