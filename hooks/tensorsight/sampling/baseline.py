"""Records what makes two runs comparable: their setup, and the checksums of their first steps."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tensorsight.capture import setup
from tensorsight.capture.backward import Backward
from tensorsight.capture.checksums import PassChecksums, Summer
from tensorsight.capture.frames import Stack
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.weak import WeakIdMap
from tensorsight.sampling.budget import FIRST_STEPS, PASSES_PER_STEP
from tensorsight.step.events import Pass, Subscriber, Update
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck
from tensorsight.step.tape import Entry
from tensorsight.trace.labels import numbered
from tensorsight.trace.records import Checksums, Setup
from tensorsight.trace.writer import TraceWriter

MAX_OPTIMIZERS = 8


class Baseline(Subscriber):
    """Gives the samplers of the first steps their checksums. It subscribes itself, and leaves after those."""

    def __init__(
        self, writer: TraceWriter, layers: Layers, lifecycle: Lifecycle, guarded: Callable[..., Any]
    ) -> None:
        self._writer, self._layers, self._lifecycle, self._guarded = writer, layers, lifecycle, guarded
        self._summer = Summer()
        # Which passes are sampled can depend on the clock. So a pass is known by the calls before it.
        self._calls: Counter[bool] = Counter()  # by whether gradients are on
        self._passes: Counter[tuple[int, Stack | None]] = Counter()  # with checksums, by step and place
        self._weighed: set[tuple[int, int]] = set()  # steps and models
        self._optimizers: WeakIdMap[bool] = WeakIdMap()
        lifecycle.publish.set(self)
        lifecycle.publish.set(_ChecksumWriter(writer, layers))

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if self._lifecycle.counter.current >= FIRST_STEPS:
            self._lifecycle.publish.set(self, listens=False)
            self._summer = Summer()  # without its tensors

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        if not entry.models[0].parameters or entry.step >= FIRST_STEPS:
            return
        if not self._calls:
            self._writer.write(Setup(setup.of_process(sys.argv[0] if sys.argv else None)))
        trains, sampler = torch.is_grad_enabled(), self._lifecycle.passes.sampler
        self._calls[trains] += 1
        if sampler is None:
            return
        kind = entry.step, entry.stack if trains else None
        if sampler.checksums is None and self._passes[kind] < (PASSES_PER_STEP if trains else 2):
            self._passes[kind] += 1
            call = self._calls[trains] if trains else -self._calls[trains]
            sampler.checksums = PassChecksums(self._layers, self._summer, self._guarded, call)
        if sampler.checksums is not None:
            key = entry.step, self._layers.identify(module)
            sampler.checksums.add_model(key[1], module, with_values=key not in self._weighed)
            self._weighed.add(key)

    def backward_began(self, backward: Backward) -> None:
        tape, sampler = self._lifecycle.tape, self._lifecycle.passes.sampler
        if sampler is not None and sampler.checksums is not None:
            awaiting = tape.awaiting_backward()
            for entry in (entry for entry in tape.entries if entry in awaiting and not entry.is_call):
                for held in entry.held:
                    sampler.checksums.add_data(f"an argument of {entry.name}", held.tensor)

    def update_began(self, update: Update) -> None:
        optimizer, count = update.optimizer, len(self._optimizers)
        if optimizer is not None and not self._optimizers.get(optimizer) and count < MAX_OPTIMIZERS:
            self._optimizers.set(optimizer, True)
            self._writer.write(Setup(setup.of_optimizer(optimizer, numbered("optimizer", count))))


class _ChecksumWriter(Subscriber):
    """It stays, since on an accelerator the numbers may come many steps later."""

    def __init__(self, writer: TraceWriter, layers: Layers) -> None:
        self._writer, self._layers = writer, layers
        self._files: set[str] = set()

    def pass_sampled(self, current: Pass, check: BackwardCheck | None) -> None:
        if current.sampler is None or (taken := current.sampler.checksums) is None:
            return
        self._writer.write(Checksums(current.step, taken.call, taken.items()))
        places = (
            place
            for at in range(len(self._layers))
            for place in (self._layers[at].called, self._layers[at].defined)
        )
        if (files := {place.file for place in places if place}) != self._files:
            self._files = files
            self._writer.write(Setup(setup.of_files(files)))
