"""Turns what a replay found into the record of the trace."""

from __future__ import annotations

import dataclasses
import itertools
import sys
import time
from typing import Any

from torch import Tensor

from tensorsight.capture import frames
from tensorsight.capture.frames import Stack
from tensorsight.capture.layers import Layers
from tensorsight.capture.structures import Rebuilder
from tensorsight.nan.explain.ops import title_in_source
from tensorsight.nan.explain.phrases import bad_values, sample_of
from tensorsight.nan.explain.provenance import Origin, Taint, TracedOp
from tensorsight.nan.locate.alarm import Alarm
from tensorsight.nan.replay.replay import Replay
from tensorsight.step.step_check import Buffer
from tensorsight.step.tape import Entry, Tape, ancestors, meets_model
from tensorsight.trace import text
from tensorsight.trace.records import Hop, NanSource, Phase, TensorInfo

MAX_HOPS = 8
_PLUMBING = frozenset({"t", "view", "unsafe_view", "clone", "expand", "detach", "transpose", "to"})


def source_at(stack: Stack, step: int, phase: Phase) -> NanSource:
    place = frames.innermost(stack)
    source = NanSource(step, phase, time=time.time(), stack=frames.locations(stack))
    return dataclasses.replace(source, file=place.file, line=place.line, code=place.code) if place else source


def label_of(entry: Entry, layers: Layers) -> str:
    """What a message calls the op or the model of an entry."""
    model = entry.models[0].root if entry.is_call else None
    return entry.name if model is None else layers.label_of(model)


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
            return f"the output of {label_of(alarm.entry, self._layers)}"
        if alarm.kind in ("loss", "exception"):
            return "the loss" if alarm.kind == "loss" else "a value that the program then raised an error on"
        if alarm.checked is not None and alarm.checked.share_is_spoiled:
            return "this rank's share of the gradients"
        others = f" and {len(alarm.tensors) - 1:,} more" if len(alarm.tensors) > 1 else ""
        return (
            ("" if alarm.kind == "weight" else "the gradient of ") + self.parameter(alarm.tensors[0]) + others
        )

    def exact(self, taint: Taint, spoiled: str, replay: Replay) -> NanSource:
        origin, path = taint.origin, taint.path()
        imported = None if origin.storage is None else replay.tracer.imports.get(origin.storage)
        if imported is not None:
            source, hops = self._imported(origin, imported), _hops(path, imported)
        elif origin.how == "external" or origin.storage is not None:
            real = None if origin.storage is None else replay.externals.get(origin.storage)
            source = self._from_outside(origin, path, real)
            hops = _hops(path, origin.site)
        elif (handover := _handover(origin.site, path)) is not None:
            source = self._badly_prepared(origin, handover)
            hops = _hops(path, None)
        else:
            step = origin.site.entry.step if self._alarm.is_of_update else self._alarm.step
            source, hops = self._made(origin, step), _hops(path[1:], origin.site)
        return dataclasses.replace(
            source, result=origin.result, first_index=origin.first_index, path=hops, spoiled=spoiled
        )

    def carried(self, made: Taint, then: Taint, spoiled: str) -> NanSource:
        """For a value that was made in one step and did its harm in a later one."""
        origin = made.origin
        return dataclasses.replace(
            self._made(origin, origin.site.entry.step),
            result=origin.result,
            first_index=origin.first_index,
            path=_hops(made.path()[1:] + then.path(), origin.site),
            spoiled=f"{spoiled} of step {self._alarm.step:,}",
        )

    def _made(self, origin: Origin, step: int) -> NanSource:
        site, cause, fix = origin.site, origin.explanation.cause, origin.explanation.fix
        if site.inside and (inside := frames.innermost(site.inside)):
            cause += f", on line {inside.line} in {inside.function}"
        if (mask := origin.mask) is not None and mask.how == "deliberate" and mask.storage is None:
            cause += f" (the mask comes from {_line(mask.site.stack, site.stack)})"
        if self._alarm.kind == "gradient" and site.phase == "forward" and step == self._alarm.step:
            cause += ". The loss stayed finite, but backward went through that value"
            fix = "; ".join(filter(None, [fix, "masking the result afterwards does not protect backward"]))
        if self._alarm.bypasses_scaler:
            cause += ". The GradScaler would skip this update, but the optimizer was called without it"
            fix = "call scaler.step(optimizer) in place of optimizer.step()"
        elif self._alarm.kind == "gradient" and self._alarm.checked and (scale := self._alarm.checked.scale):
            cause += f". The GradScaler has been skipping updates, and its scale is down to {scale:g}"
            if origin.explanation.is_overflow and site.phase == "backward":
                fix = "the gradients are too large for float16 at any useful scale: use bfloat16"
        return dataclasses.replace(
            source_at(site.stack, step, site.phase),
            op=site.op,
            module=site.module,
            reproduced=True,
            operands=origin.operands,
            cause=cause,
            fix=fix,
        )

    def _imported(self, origin: Origin, site: TracedOp) -> NanSource:
        """For an array or a list that became a tensor in the middle of the step."""
        entry, values = site.entry, bad_values(origin.result)
        if entry.is_call and _has_bad_array(entry.arguments):
            return self._bad_data(origin, entry.stack, label := label_of(entry, self._layers), label)
        op = site.op if site.phase == "backward" else title_in_source(site.stack[0]) or site.op
        return dataclasses.replace(
            source_at(site.stack, self._alarm.step, site.phase),
            op=op,
            module=site.module,
            reproduced=True,
            cause=f"{op} took in {values} from code outside torch",
            fix='np.seterr(all="raise") stops at the NumPy call that makes them',
        )

    def _bad_data(self, origin: Origin, stack: Stack, receiver: str, module: str | None) -> NanSource:
        found = bad_values(origin.result) + sample_of(origin.result, origin.first_index)
        return dataclasses.replace(
            source_at(stack, self._alarm.step, "input"),
            module=module,
            reproduced=True,
            cause=f"the data given to {receiver} has {found}",
            fix=_against_bad_data(origin.result),
        )

    def _badly_prepared(self, origin: Origin, call: Entry) -> NanSource:
        place, model = _line(origin.site.stack, call.stack), label_of(call, self._layers)
        return dataclasses.replace(
            source_at(call.stack, self._alarm.step, "input"),
            module=model,
            reproduced=True,
            operands=origin.operands,
            born=frames.innermost(origin.site.stack),
            cause=f"the data given to {model} was spoiled on {place}: {origin.explanation.cause}",
            fix=origin.explanation.fix,
        )

    def _from_outside(self, origin: Origin, path: list[TracedOp], real: Tensor | None) -> NanSource:
        """The value was there before the first op of the replay."""
        alarm, site, values = self._alarm, origin.site, bad_values(origin.result)
        name = None if real is None else self._layers.name_of_tensor(real) or self._attribute(real)
        if alarm.is_of_update:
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
                cause=f"the gradients were finite, but after this update {self.parameter(real)} had {values}",
                fix="check the learning rate, eps, and any code that writes to the weights after the update",
                note="the damage showed only in the next step, too late to replay the update",
            )
        if name is not None or (real is not None and real.grad_fn is not None):
            return self._already_bad(origin, name)
        handover = next((hop for hop in path if meets_model(hop.entry)), site)
        entry = handover.entry
        is_passed = entry.is_call and (real is not None or handover is not site or bool(entry.parents))
        if is_passed:
            return self._bad_data(origin, entry.stack, label := label_of(entry, self._layers), label)
        return self._bad_data(origin, handover.stack, handover.op, handover.module)

    def _already_bad(self, origin: Origin, name: str | None) -> NanSource:
        """Of a weight, a buffer or an attribute."""
        site, is_from_start = origin.site, name is not None and self._alarm.step == 0
        if is_from_start:
            fix = f"check how {name} is initialised, computed or loaded"
            fix += "; torch.empty and torch.Tensor(n) leave garbage" if origin.result.nan_count else ""
        else:
            fix = f"check what writes to {name}" if name else ""
        return dataclasses.replace(
            source_at(site.stack, self._alarm.step, "input" if is_from_start else "forward"),
            module=site.module,
            cause=f"{name or 'a tensor'} already had {bad_values(origin.result)} when {site.op} read it here",
            fix=fix,
            note="the value was made before the step began, so its op was not seen",
        )

    def _attribute(self, tensor: Tensor) -> str | None:
        """Its name when the step began: `forward` may have put another tensor in its place since."""
        for state in self._tape.models():
            for module, part in state.modules():
                for name, value in (*part.attributes.items(), *part.buffers.items()):
                    if value is tensor:
                        return f"{self._layers.label_of(module)}.{name}"
        return None


def _has_bad_array(arguments: Any) -> bool:
    numpy = sys.modules.get("numpy")
    numbers: list[Any] = []
    Rebuilder((numpy.ndarray,) if numpy else (), numbers.append)(arguments)
    return numpy is not None and any(
        item.dtype.kind == "f" and not numpy.isfinite(item).all() for item in numbers
    )


def _against_bad_data(info: TensorInfo) -> str:
    if not info.nan_count:
        return "look for a log, a division or a cast in the preprocessing, or drop such samples"
    if info.min is None:
        return "every element is bad: look for a normalisation by a zero or NaN statistic"
    return "drop or fill in the bad values as the data is loaded; multiplying by a mask keeps a NaN"


def _line(stack: Stack, seen_from: Stack) -> str:
    place, viewer = frames.innermost(stack), frames.innermost(seen_from)
    if place is None:
        return "an unknown line"
    return f"line {place.line}" if viewer and viewer.file == place.file else text.place(place)


def _is_argument(tensor: Tensor, entry: Entry) -> bool:
    return entry.is_call and any(held.tensor is tensor for held in entry.held)


def _handover(start: TracedOp, path: list[TracedOp]) -> Entry | None:
    """The call of a model that got the value as an argument, if the loop's own code made it from data."""
    if start.entry.models or start.phase != "forward" or meets_model(start.entry):
        return None
    call = next((site.entry for site in path if meets_model(site.entry)), None)
    is_model = call is not None and call.is_call and bool(call.models[0].parameters)
    return call if is_model and call is not None and start.entry in ancestors([call]) else None


def _is_same_call(site: TracedOp, other: TracedOp | None) -> bool:
    return other is not None and (site.stack, site.phase) == (other.stack, other.phase)


def _hops(path: list[TracedOp], start: TracedOp | None) -> tuple[Hop, ...]:
    """One hop for each line. A long path keeps its two ends."""
    lines = itertools.groupby(path, key=lambda site: (frames.innermost(site.stack), site.module, site.phase))
    hops = []
    for (place, module, phase), sites in lines:
        ops = dict.fromkeys(site.op for site in sites if not _is_same_call(site, start))
        ops = {op: None for op in ops if op not in _PLUMBING}
        if ops:
            suffix = " (backward)" if phase == "backward" else ""
            hops.append(Hop(", ".join(list(ops)[:3]) + suffix, place, module))
    if len(hops) > MAX_HOPS:
        head, tail = MAX_HOPS // 2, MAX_HOPS // 2 - 1
        hops[head:-tail] = [Hop(f"... {len(hops) - head - tail:,} more")]
    return tuple(hops)
