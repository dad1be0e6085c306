"""Tells a NaN that was born on this rank from one that a collective brought, without asking another rank."""

from __future__ import annotations

import contextlib
import dataclasses
import time

from torch import nn

from tensorsight import torch_private
from tensorsight.nan.locate.alarm import Alarm
from tensorsight.nan.locate.report import source_at
from tensorsight.nan.replay.shards import Shards
from tensorsight.step.tape import Tape
from tensorsight.trace import TraceError
from tensorsight.trace.records import NanSource, Phase
from tensorsight.trace.run import Run
from tensorsight.trace.writer import TraceWriter

LINGER_SECONDS = 20.0
WHERE_TO_LOOK = "`tensorsight nan` compares the ranks"


class Peers:
    def __init__(self, writer: TraceWriter) -> None:
        self.shards = Shards(writer)
        self._writer = writer

    @property
    def exist(self) -> bool:
        return self._writer.header.world_size > 1

    def is_cleared(self, alarm: Alarm) -> bool:
        """Whether all that is spoiled came out of sums into which this rank put finite numbers."""
        if alarm.kind != "gradient" or alarm.checked is None or alarm.checked.share_is_spoiled is not False:
            return False
        return all(torch_private.local_part(item) is not None for item in alarm.tensors)

    def may_have_brought(self, alarm: Alarm, tape: Tape) -> bool:
        if not self.exist:
            return False
        return tape.received_in == alarm.step or (alarm.kind == "gradient" and bool(_replicated(tape)))

    def with_rank(self, source: NanSource) -> NanSource:
        if not self.exist:
            return source
        is_sure = source.reproduced or source.inherited
        note = source.note if is_sure else "; ".join(filter(None, [source.note, WHERE_TO_LOOK]))
        return dataclasses.replace(source, rank=self._writer.header.rank, note=note)

    def close(self, source: NanSource | None) -> None:
        """A launcher kills all ranks once one has ended, and the one that knows the source may be slower."""
        deadline = time.monotonic() + LINGER_SECONDS
        self.shards.answer_requests()
        with contextlib.suppress(TraceError, OSError):
            run = Run(self._writer.run_folder)
            while self.exist and self._is_awaited(run, source) and time.monotonic() < deadline:
                time.sleep(0.25)
        self.shards.close()

    def _is_awaited(self, run: Run, source: NanSource | None) -> bool:
        if self.shards.is_wanted():
            return True
        if source is None or source.reproduced or ((found := run.nan_source) and found.reproduced):
            return False
        return any(
            outline.nan is None and outline.status == "live" for outline in map(run.outline, run.ranks)
        )


def inherited(alarm: Alarm, spoiled: str, evidence: str) -> NanSource:
    phase: Phase = "backward" if alarm.kind == "gradient" else "forward"
    source = source_at(alarm.entry.stack if alarm.entry else (), alarm.step, phase)
    return dataclasses.replace(source, inherited=True, spoiled=spoiled, note=f"{evidence}; {WHERE_TO_LOOK}")


def defers_averaging(tape: Tape) -> bool:
    """Under `no_sync` the other ranks have yet to learn of a bad gradient."""
    return not all(model.require_backward_grad_sync for model in _replicated(tape))


def _replicated(tape: Tape) -> list[nn.parallel.DistributedDataParallel]:
    modules = (module for state in tape.models() for module, _ in state.modules())
    return [module for module in modules if isinstance(module, nn.parallel.DistributedDataParallel)]
