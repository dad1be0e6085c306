"""The run's curve of memory, from its sampled steps."""

from __future__ import annotations

import time

import torch

from tensorsight.capture import device_memory
from tensorsight.step.events import Pass, RestPoint, Subscriber
from tensorsight.step.step_check import BackwardCheck
from tensorsight.trace.records import LayerSample, Memory
from tensorsight.trace.writer import TraceWriter

SPACING = 1.05  # the steps of two points are so far apart, unless the memory is the most so far by...
GROWTH = 1.02  # ...so much. Both keep the number of points logarithmic


class MemoryCurve(Subscriber):
    """Subscribe it after `Sampling`."""

    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer
        self._saved: int | None = None
        self._unwritten: Memory | None = None
        self._due, self._most = 0.0, (0, 0)

    def pass_sampled(self, current: Pass, check: BackwardCheck | None) -> None:
        self._saved = current.sampler.saved.total if current.sampler else None

    def layers_sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        devices = (output.device for row in rows for output in row.outputs if output.device != "meta")
        if (device := next(devices, None)) is None or not (
            level := device_memory.level_of(torch.device(device))
        ):
            return
        self._unwritten = Memory(step, time.time(), device, level.used, level.peak, self._saved)
        sizes = level.used, level.peak or 0
        if step >= self._due or any(now > GROWTH * most for now, most in zip(sizes, self._most, strict=True)):
            self._due = max(step * SPACING, step + 1)
            self._most = max(sizes[0], self._most[0]), max(sizes[1], self._most[1])
            self._write()

    def came_to_rest(self, rest: RestPoint) -> None:
        self._write()

    def _write(self) -> None:
        if self._unwritten is not None:
            self._writer.write(self._unwritten)
            self._unwritten = None
