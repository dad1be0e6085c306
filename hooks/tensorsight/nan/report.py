"""Turns what a replay found into the record of the trace."""

from __future__ import annotations

import dataclasses
import itertools
import time

from torch import Tensor

from tensorsight.capture import frames
from tensorsight.capture.frames import Stack
from tensorsight.capture.layers import Layers
from tensorsight.nan.phrases import bad_values, sample_of
from tensorsight.nan.provenance import Origin, Site, Taint
from tensorsight.nan.replay import Replay
from tensorsight.nan.sentinel import Alarm, Buffer
from tensorsight.nan.tape import Entry, Tape, ancestors
from tensorsight.trace.records import Hop, NanSource, Phase

MAX_HOPS = 8
_PLUMBING = frozenset({"t", "view", "unsafe_view", "clone", "expand", "detach", "transpose", "to"})


def source_at(stack: Stack, step: int, phase: Phase) -> NanSource:
    place = frames.innermost(stack)
    source = NanSource(step, phase, time=time.time(), stack=frames.locations(stack))
    return dataclasses.replace(source, file=place.file, line=place.line, code=place.code) if place else source


class Reporter:
    """Names are looked up in the real modules, so not while a replay has swapped their members."""

    def __init__(self, alarm: Alarm, tape: Tape, layers: Layers) -> None:
        self._alarm, self._tape, self._layers = alarm, tape, layers

    def parameter(self, tensor: Tensor) -> str:
        return self._layers.name_of_tensor(tensor) or f"a tensor of shape {list(tensor.shape)}"

    def buffer(self, buffer: Buffer) -> str:
        return f"the buffer {self.parameter(buffer.tensor)}"

    def spoiled(self) -> str:
        alarm = self._alarm
        if alarm.kind == "buffer":
            return self.buffer(alarm.buffers[0])
        if alarm.kind == "output" and alarm.entry is not None:
            return f"the output of {alarm.entry.name}"
        if alarm.kind in ("loss", "exception"):
            return "the loss" if alarm.kind == "loss" else "a value that the program then raised an error on"
        others = f" and {len(alarm.tensors) - 1:,} more" if len(alarm.tensors) > 1 else ""
        return (
            ("" if alarm.kind == "weight" else "the gradient of ") + self.parameter(alarm.tensors[0]) + others
        )

    def exact(self, taint: Taint, spoiled: str, replay: Replay) -> NanSource:
        origin, path = taint.origin, taint.path()
        if origin.storage is not None:
            source = self._from_outside(origin, path, replay.externals.get(origin.storage))
        else:
            source = self._made(origin, path)
        return dataclasses.replace(
            source,
            result=source.result or origin.result,
            first_index=origin.first_index,
            path=_hops(path if origin.storage is not None else path[1:], origin.site),
            spoiled=spoiled,
        )

    def _made(self, origin: Origin, path: list[Site]) -> NanSource:
        site, cause, fix = origin.site, origin.explanation.cause, origin.explanation.fix
        if site.inside and (inside := frames.innermost(site.inside)):
            cause += f", on line {inside.line} in {inside.function}"
        if self._alarm.kind == "gradient" and site.phase == "forward":
            cause += ". The loss stayed finite, but backward went through that value"
            fix = "; ".join(filter(None, [fix, "masking the result afterwards does not protect backward"]))
        step = site.entry.step if self._alarm.is_of_update else self._alarm.step
        return dataclasses.replace(
            source_at(site.stack, step, site.phase),
            op=site.op,
            module=site.module,
            reproduced=True,
            operands=origin.operands,
            cause=cause,
            fix=fix,
        )

    def _from_outside(self, origin: Origin, path: list[Site], real: Tensor | None) -> NanSource:
        """The value was there before the first op of the replay."""
        alarm, site, values = self._alarm, origin.site, bad_values(origin.result)
        name = None if real is None else self._layers.name_of_tensor(real)
        if alarm.is_of_update:
            assert alarm.entry is not None
            return dataclasses.replace(
                source_at(site.stack, site.entry.step, "optimizer"),
                cause=f"the gradients were finite when backward ended, but {site.op} here got {values}",
                fix="look at what runs between backward and the update, such as clipping or a schedule",
                note="the op that made them was not recorded",
            )
        is_weight = real is not None and real.requires_grad and real.is_leaf
        if (
            real is not None
            and is_weight
            and alarm.last_write
            and (name or not _is_argument(real, site.entry))
        ):
            return dataclasses.replace(
                source_at(alarm.last_write.stack, alarm.last_write.step, "optimizer"),
                cause=f"{self.parameter(real)} has had {values} since this update from finite gradients",
                fix="check the learning rate, and that eps is not too small for the dtype of the weights",
                note="the damage showed only in the next step, too late to replay the update",
            )
        if name is not None or (real is not None and real.grad_fn is not None):
            return dataclasses.replace(
                source_at(site.stack, alarm.step, "forward"),
                module=site.module,
                cause=f"{name or 'a tensor'} already had {values} when {site.op} read it here",
                fix=f"check how {name} is initialised or loaded: torch.empty leaves garbage" if name else "",
                note="the value was made before the step began, so its op was not seen",
            )
        handover = next((hop for hop in path if _meets_model(hop.entry)), site)
        entry = handover.entry
        is_passed = entry.is_call and (real is not None or handover is not site or bool(entry.parents))
        stack = entry.stack if is_passed else handover.stack
        receiver = entry.name if is_passed else handover.op
        return dataclasses.replace(
            source_at(stack, alarm.step, "input"),
            module=entry.name if is_passed else handover.module,
            reproduced=True,
            cause=f"the data given to {receiver} has {values}{sample_of(origin.result, origin.first_index)}",
            fix="drop or fill in the bad values as the data is loaded; multiplying by a mask keeps a NaN",
        )


def _is_argument(tensor: Tensor, entry: Entry) -> bool:
    return entry.is_call and any(held.tensor is tensor for held in entry.held)


def _meets_model(entry: Entry) -> bool:
    return entry.differentiable or any(
        state.parameters for item in ancestors([entry]) for state in item.models
    )


def _hops(path: list[Site], start: Site) -> tuple[Hop, ...]:
    """One hop for each line. A long path keeps its two ends."""
    lines = itertools.groupby(path, key=lambda site: (frames.innermost(site.stack), site.module, site.phase))
    hops = []
    for (place, module, phase), sites in lines:
        ops = dict.fromkeys(site.op for site in sites if site.op != start.op or site.stack != start.stack)
        ops = {op: None for op in ops if op not in _PLUMBING}
        if ops:
            suffix = " (backward)" if phase == "backward" else ""
            hops.append(Hop(", ".join(list(ops)[:3]) + suffix, place, module))
    if len(hops) > MAX_HOPS:
        head, tail = MAX_HOPS // 2, MAX_HOPS // 2 - 1
        hops[head:-tail] = [Hop(f"... {len(hops) - head - tail:,} more")]
    return tuple(hops)
