"""The report when no replay showed the op: the nearest layer that the real step's statistics point to."""

from __future__ import annotations

import dataclasses
import math

from tensorsight.capture import measure
from tensorsight.capture.layers import Layers
from tensorsight.nan.locate.alarm import Alarm
from tensorsight.nan.locate.report import label_of, source_at
from tensorsight.step.tape import Entry, Tape, ancestors
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import LayerSample, NanSource, Phase


def locate(
    alarm: Alarm, tape: Tape, rows: list[LayerSample], layers: Layers, spoiled: str, why: str
) -> NanSource:
    phase: Phase = (
        "optimizer" if alarm.is_of_update else "backward" if alarm.kind == "gradient" else "forward"
    )
    entry, layer = alarm.entry, None
    if phase == "backward":
        layer = _last_with_bad_gradient(alarm, rows, layers)
    elif phase == "forward":
        entry = _first_with_bad_output(alarm, tape)
        layer = layers.first_to_end(row.layer for row in rows if _is_bad(row))
        if layer is None and alarm.kind == "buffer":
            layer = layers.id_of(alarm.buffers[0].module)
    source = dataclasses.replace(
        source_at(entry.stack if entry else (), alarm.step, phase),
        module=label_of(entry, layers) if entry and entry.is_call else None,
        spoiled=spoiled,
        note=why,
    )
    if layer is None:
        return source
    source = dataclasses.replace(source, module=layers.label(layer))
    if (place := layers[layer].called) is None:
        return source
    return dataclasses.replace(source, file=place.file, line=place.line, code=place.code, stack=())


def _is_bad(row: LayerSample) -> bool:
    return any(item.max is not None and not math.isfinite(item.max) for item in row.outputs)


def _last_with_bad_gradient(alarm: Alarm, rows: list[LayerSample], layers: Layers) -> int | None:
    bad = [row.layer for row in rows if row.backward != "ok"]
    return bad[-1] if bad else layers.owner_of(alarm.tensors[-1])


def _first_with_bad_output(alarm: Alarm, tape: Tape) -> Entry | None:
    """Among the outputs that are still alive; else the latest call."""
    related = ancestors([alarm.entry]) if alarm.entry else set(tape.entries)
    entries = [entry for entry in tape.entries if entry in related] or tape.entries
    calls = [entry for entry in entries if entry.is_call]
    with Unobserved():
        for entry in calls:
            alive = [tensor for output in entry.outputs if (tensor := output()) is not None]
            if len(alive) < len(entry.outputs) or not all(map(measure.is_finite, alive)):
                return entry
    return entries[-1] if entries else alarm.entry
