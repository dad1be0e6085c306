"""After a device-side assert every call on the device fails, ours too. Only the host can tell anything.

It knows which calls the device was given, the sizes that their indices had to keep to, and any copy of those
indices that a variable still has on the host.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.layers import Layers
from tensorsight.capture.structures import Rebuilder, tensors_in
from tensorsight.crash import indices
from tensorsight.crash.calls import FailedCall
from tensorsight.crash.scene import Named, Scene
from tensorsight.step.held import Held
from tensorsight.step.tape import Entry, Ref
from tensorsight.trace import text
from tensorsight.trace.records import Clue, Crash

MAX_NAMED = 6

_DEVICE_ERROR = re.compile(r"(CUDA|HIP) error: (?!out of memory)|device-side assert")
_CHECKS_VALUES = re.compile(
    r"cross_entropy|nll_loss|multinomial|embedding|gather|scatter|index|item__|one_hot"
)


def is_device_error(error: BaseException) -> bool:
    is_typed = isinstance(error, getattr(torch, "AcceleratorError", ())) and "out of memory" not in str(error)
    return is_typed or (isinstance(error, RuntimeError) and bool(_DEVICE_ERROR.search(str(error))))


def describe(
    error: BaseException, step: int, unchecked: list[Entry], stack: frames.Stack, layers: Layers
) -> Crash:
    """The report for a device's error, which came to light at `stack`.

    `unchecked` has the calls since the device last answered.
    """
    suspects = [
        entry for entry in unchecked if entry.is_call or entry.models or _CHECKS_VALUES.search(entry.name)
    ]
    places = ((entry.name, frames.innermost(entry.stack)) for entry in suspects)
    names = list(dict.fromkeys(f"{name} ({text.place(place)})" if place else name for name, place in places))
    message = str(error).strip().partition("\n")[0] + ". The device reports an error later than it happens"
    if names:
        message += f"; since it last answered, it was given {', '.join(names[-MAX_NAMED:])}"
    message += ". CUDA_LAUNCH_BLOCKING=1 makes the traceback exact"
    clues: dict[Clue, None] = {}
    cause = fix = note = ""
    with torch_private.Unobserved():
        on_host = [pair for pair in Scene(error, with_callers=True).named if pair[1].is_cpu]
        for entry in suspects if "assert" in str(error) else ():
            for allowed in _ranges_of(entry, layers):
                given = f"{entry.name} got {text.shape(allowed.indices.shape)} integers, and {allowed.owner}"
                clues[Clue("indices", given, frames.innermost(entry.stack))] = None
                if not cause and (bad := _bad_on_host(allowed, on_host)):
                    cause, fix = f"on the host, {bad.cause}", bad.fix
                    note = f"it has the shape of what {entry.name} got; the device's copy cannot be read"
    return Crash(
        step,
        type(error).__name__,
        message,
        frames.innermost(stack),
        stack=frames.locations(stack),
        cause=cause,
        fix=fix,
        note=note,
        clues=tuple(clues)[-MAX_NAMED:],
    )


def _bad_on_host(allowed: indices.IndexRange, on_host: list[Named]) -> indices.BadValue | None:
    for name, tensor in on_host:
        is_alike = indices.is_index(tensor) and tensor.shape == allowed.indices.shape
        if is_alike and (bad := indices.check(allowed._replace(indices=tensor), name)):
            return bad
    return None


def _ranges_of(entry: Entry, layers: Layers) -> Iterator[indices.IndexRange]:
    args, kwargs = Rebuilder((Held, Ref), _tensor_of).arguments(*entry.arguments)
    named = (layers.module(at) for at in range(len(layers)) if layers[at].name == entry.name)
    model = next(named, None) if entry.is_call else None
    if isinstance(model, (nn.CrossEntropyLoss, nn.NLLLoss)):
        call = FailedCall(None, "nll_loss", args, kwargs | {"ignore_index": model.ignore_index})
    elif model is not None:
        yield from _table_ranges(model, tensors_in((args, kwargs)), layers)
        return
    else:
        call = FailedCall(None, entry.name, args, {"ignore_index": indices.IGNORED_LABEL} | kwargs)
    yield from (allowed for allowed in indices.ranges_in(call) if indices.is_index(allowed.indices))


def _table_ranges(model: nn.Module, inputs: list[Tensor], layers: Layers) -> Iterator[indices.IndexRange]:
    """The range of each integer input of a model: its largest table's, since any table may get it."""
    tables = [part for part in model.modules() if isinstance(part, (nn.Embedding, nn.EmbeddingBag))]
    if tables:
        largest = max(tables, key=lambda table: table.num_embeddings)
        name = f"{'its largest table' if tables[1:] else 'its table'}, {layers.label_of(largest)},"
        for tensor in filter(indices.is_index, inputs):
            yield indices.table_range(tensor, largest.num_embeddings, name)._replace(
                ignored=indices.IGNORED_LABEL
            )


def _tensor_of(stored: Held | Ref) -> Tensor | None:
    """None for a result that is gone."""
    if isinstance(stored, Held):
        return stored.tensor
    outputs = stored.entry.outputs
    return outputs[stored.position]() if stored.position < len(outputs) else None
