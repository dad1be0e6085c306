"""Explains a failed allocation: who asked, what held the memory, and what would free enough of it.

Nothing here makes a tensor or reads one, since the device has no room for that.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tensorsight.capture import device_memory
from tensorsight.capture.layers import Layers
from tensorsight.capture.saved import SavedMemory
from tensorsight.crash.calls import failed_call
from tensorsight.crash.census import (
    GRADIENTS,
    MAX_NAMED,
    OTHER,
    SAVED,
    STATE,
    VARIABLES,
    WEIGHTS,
    Census,
)
from tensorsight.crash.scene import Scene
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import Crash, Holding
from tensorsight.trace.text import byte_size

_ON_HOST = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory")
_ON_DEVICE = re.compile(r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|_STATUS_ALLOC_FAILED")
_SIZE = r"(\d+(?:\.\d+)?) (bytes|[KMGT]i?B)"


class EarlierSample(NamedTuple):
    """What each layer's own code saved for backward, in the latest sampled step."""

    step: int
    by_layer: Counter[int]


class _Figures(NamedTuple):
    """What the allocator's message says, in bytes."""

    requested: int | None
    capacity: int | None
    free: int | None
    allocated: int | None
    cached: int | None  # reserved by torch, but in no tensor

    @classmethod
    def parse(cls, message: str) -> _Figures:
        patterns = (
            f"ried to allocate (?:more than )?{_SIZE}",
            f"total capaci?ty of {_SIZE}",
            f"{_SIZE} is free",
            f"{_SIZE} is allocated by PyTorch",
            f"{_SIZE} is reserved by PyTorch but unallocated",
        )
        matches = (re.search(pattern, message) for pattern in patterns)
        return cls(*(int(float(m[1]) * 1024 ** "bKMGT".index(m[2][0])) if m else None for m in matches))


def is_out_of_memory(error: BaseException | None) -> bool:
    if not isinstance(error, RuntimeError):
        return False
    is_typed = isinstance(error, getattr(torch, "OutOfMemoryError", ()))
    return is_typed or bool(_ON_HOST.search(str(error)) or _ON_DEVICE.search(str(error)))


def describe(
    scene: Scene,
    step: int,
    layers: Layers,
    saved: SavedMemory | None = None,
    earlier: EarlierSample | None = None,
    outputs: Sequence[Tensor] = (),
) -> Crash:
    """The report for a failed allocation.

    `saved` is that of the step's sampler, if it has one. `outputs` are what the step has made so far.
    """
    figures, is_on_host = _Figures.parse(scene.message), bool(_ON_HOST.search(scene.message))
    with Unobserved():
        crash = failed_call(scene).described(scene.crash(step, layers))
        census = Census(scene, layers, saved, list(outputs))
        device = torch.device("cpu") if is_on_host else _device_that_failed(scene.message, census)
        left_over = census.left_over(device) if device else ("", 0)
    held = census.holdings(device) if device else []
    if is_on_host:
        figures = figures._replace(capacity=device_memory.host_capacity())
    totals = {item.kind: item.size for item in held if not item.name}
    if (unfound := (figures.allocated or 0) - sum(totals.values())) > (figures.allocated or 0) / 20:
        held.append(Holding(OTHER, unfound))
    cause, fix = _advice(scene, figures, held, left_over, is_on_host)
    note = _earlier_shares(earlier, layers) if earlier and saved is None and SAVED in totals else ""
    return dataclasses.replace(
        crash, cause=cause, fix=fix, note=note, requested=figures.requested, held=tuple(held)
    )


def _earlier_shares(earlier: EarlierSample, layers: Layers) -> str:
    """A note for a step that was not sampled, and so does not know which layer saved what."""
    shares = earlier.by_layer
    largest = ", ".join(
        f"{layers.label(at)} ({size / shares.total():.0%})"
        for at, size in shares.most_common(MAX_NAMED)
        if size
    )
    return largest and f"at step {earlier.step:,}, the last that was sampled, most was saved by {largest}"


def _device_that_failed(message: str, census: Census) -> torch.device | None:
    named = re.search(r"GPU (\d+) has", message)
    devices = [device for device, _ in census.devices().most_common() if device.type != "cpu"]
    return next((device for device in devices if not named or device.index == int(named[1])), None)


def _advice(
    scene: Scene, figures: _Figures, held: list[Holding], left_over: tuple[str, int], is_on_host: bool
) -> tuple[str, str]:
    """A cause and a fix, from whatever takes the most."""
    totals = {item.kind: item.size for item in held if not item.name}
    in_use, requested, capacity = sum(totals.values()), figures.requested or 0, figures.capacity
    smaller = "check the shapes on this line; if they are right, work on a part at a time"
    if capacity and requested > capacity:
        whole = f"all {byte_size(capacity)} of the {'machine' if is_on_host else 'device'}"
        times = math.ceil(requested / max(capacity - in_use, 1))
        return f"this one tensor is larger than {whole}", f"{smaller}: it must be {times:,} times smaller"
    if capacity and figures.free is not None and figures.allocated is not None:
        cached = figures.cached or 0
        foreign = capacity - figures.free - figures.allocated - cached
        if foreign > max(requested, capacity / 4):
            cause = f"{byte_size(foreign)} of the device's {byte_size(capacity)} is held outside torch"
            return cause, "look for other processes on the device"
        if cached > max(requested, capacity / 10):
            cause = f"torch has {byte_size(cached)} in reserve, but in pieces that are too small"
            return cause, "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
    if requested > in_use:
        return f"this one tensor is larger than the {byte_size(in_use)} of tensors that were found", smaller
    fixed = sum(totals.get(kind, 0) for kind in (WEIGHTS, GRADIENTS, STATE))
    groups = {WEIGHTS: fixed} | {kind: totals.get(kind, 0) for kind in (SAVED, VARIABLES, OTHER)}
    kind = max(groups, key=groups.__getitem__)
    if not groups[kind]:
        return "", ""
    share = f"{byte_size(groups[kind])} of the {byte_size(in_use)} in use"
    if kind == WEIGHTS:
        return _advice_on_weights(scene, totals, share)
    if kind == VARIABLES:
        name = next((item.name for item in held if item.kind == kind and item.name), "them")
        return f"variables hold {share}", f"let go of {name}, or keep less in it" + (
            "" if is_on_host else ", or keep it on the CPU"
        )
    if kind == OTHER:
        return f"{share} is in no weight, graph or variable that was found", ""
    if (kept := left_over[1]) > groups[SAVED] / 2:
        cause = f"{left_over[0]} keeps the graphs of earlier forward passes, with {byte_size(kept)}"
        fix = "if no backward is to follow, run them under torch.no_grad(); or else backward after each batch"
        return f"{cause} of the {byte_size(in_use)} in use", fix
    modules = scene.modules()
    if modules and not any(module.training for module in modules):
        fix = "if no backward is to follow, run this under torch.no_grad()"
        return f"{share} is saved for backward, though the model is in eval mode", fix
    fix = "accumulate gradients over smaller batches, or checkpoint the layers that save the most"
    return f"{share} is saved for backward", fix


def _advice_on_weights(scene: Scene, totals: dict[str, int], share: str) -> tuple[str, str]:
    kinds = [kind for kind in (WEIGHTS, GRADIENTS, STATE) if kind in totals]
    listed = " and ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
    is_updating = any(issubclass(type(owner), torch.optim.Optimizer) for owner in scene.selves())
    ways = ["an optimizer with less state"] * (STATE in totals or is_updating)
    ways += ["freezing layers"] * (GRADIENTS in totals) + ["a smaller dtype", "sharding the model"]
    fix = f"a smaller batch does not shrink these: try {', '.join(ways[:-1])} or {ways[-1]}"
    return f"{listed} take {share}", fix
