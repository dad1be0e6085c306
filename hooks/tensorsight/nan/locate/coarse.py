"""What can be replayed of a step whose ops were not recorded: each module call, on its real inputs.

The call that is replayed is the first whose real output is spoiled. So a value that it is seen to make has
spoiled a model's output, whatever the ops after it did.
"""

from __future__ import annotations

import math

from torch import Tensor

from tensorsight.capture import measure
from tensorsight.nan.explain.provenance import Origin
from tensorsight.nan.locate.alarm import Alarm
from tensorsight.step.tape import Entry, Tape
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import NanSource

NOTE = "the ops between this loop's module calls were not recorded, so the path ends at this call"


def narrowed(alarm: Alarm, tape: Tape) -> tuple[Alarm, Tape] | None:
    """The alarm and the calls to replay in place of the whole step. None if no call shows any damage."""
    if alarm.kind == "buffer":
        calls = [entry for entry in tape.entries if entry.is_coarse]
        return Alarm("buffer", alarm.step, buffers=alarm.buffers), tape.only(calls)
    if alarm.entry is not None and alarm.entry.is_coarse and not alarm.entry.differentiable:
        return alarm, tape.only([alarm.entry])
    for entry in tape.entries:
        for position, result in enumerate(entry.results):
            if _is_spoiled(result):
                own = Alarm("output", alarm.step, entry, position, last_write=alarm.last_write)
                return own, tape.only([entry])
        if _has_spoiled_input(entry):
            return None
    if alarm.kind == "exception" and alarm.entry is None and tape.entries[-1].failed:
        return alarm, tape.only(tape.entries[-1:] if tape.entries[-1].is_coarse else [])
    return None


def is_proven(source: NanSource, origin: Origin, alarm: Alarm) -> bool:
    """Whether what a replay of some calls has found is true of the whole step."""
    if origin.storage is None:  # an infinity that it was given may have been made by an unrecorded op
        is_given = origin.mask is not None and origin.mask.storage is not None
        return origin.how == "made" and not (is_given or _has_spoiled_input(origin.site.entry))
    is_data = source.phase == "input" and alarm.entry is not None and alarm.entry.differentiable
    return is_data or source.phase == "optimizer"


def nearest(alarm: Alarm, tape: Tape) -> Tape:
    """With the first call that was given a spoiled value or returned one, if any did."""
    if alarm.entry is not None and alarm.entry.is_call:
        return tape.only([alarm.entry])
    spoiled = (
        entry for entry in tape.entries if _has_spoiled_input(entry) or any(map(_is_spoiled, entry.results))
    )
    first = next(spoiled, None)
    return tape.only([] if first is None else [first])


def _has_spoiled_input(entry: Entry) -> bool:
    given = (held.value for held in entry.held if held.copy is not None or not held.is_outdated())
    return entry.is_coarse and any(map(_is_spoiled, given))


def _is_spoiled(tensor: Tensor) -> bool:
    """Some -inf may be a mask."""
    with Unobserved():
        values = measure.floats_of(tensor)
        return values is not None and not math.isfinite(float(measure.extremes(values)[-1]))
