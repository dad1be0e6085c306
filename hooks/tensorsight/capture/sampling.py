"""Runs a sampler on the passes that the budget admits, and writes what it saw."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from torch import nn

from tensorsight.capture.budget import Budget
from tensorsight.capture.layers import Layers
from tensorsight.capture.measure import Reading
from tensorsight.capture.observer import Observer
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.sampler import Sampler
from tensorsight.trace.records import LayerSample, Sample
from tensorsight.trace.writer import TraceWriter

WRITER_SECONDS_PER_LAYER = 5e-5  # encoding happens on another thread, but holds the same interpreter


class Sampling:
    """A pass is the model calls up to a backward, or one call without gradients."""

    def __init__(
        self, writer: TraceWriter, layers: Layers, guarded: Callable[..., Any], observers: list[Observer]
    ) -> None:
        self.every_pass = False
        self._observers = observers
        self.sampler: Sampler | None = None  # that of the pass under way, if it is sampled
        self._writer, self._layers, self._guarded = writer, layers, guarded
        self._budget = Budget()
        self._in_pass = False
        self._only: weakref.ref[nn.Module] | None = None
        self._step = -1
        self._rows: dict[int, LayerSample] = {}

    def restrict_to(self, model: nn.Module | None) -> None:
        self._only = None if model is None else weakref.ref(model)
        if model is not None:
            self._layers.identify(model)

    def new_sampler(self) -> Sampler:
        return Sampler(self._layers, self._guarded)

    def begin_pass(self, step: int) -> None:
        if not self._in_pass:
            self._in_pass = True
            self.sampler = self.new_sampler() if self._budget.admits(step) or self.every_pass else None

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        sampled = self.sampler.module_called(args, kwargs) if self.sampler else None
        if sampled is None or not self._observers:
            return sampled
        layer = self._layers.identify(args[0])
        observed = [observer.module_called(layer, args[0]) for observer in self._observers]

        def finish(result: Any, error: BaseException | None) -> None:
            for call in filter(None, [*observed, sampled]):
                call(result, error)

        return finish

    def close(self) -> None:
        if self.sampler is not None:
            self.sampler.close()
        self.sampler, self._in_pass = None, False

    def readings(self) -> Iterable[Reading]:
        return self.sampler.readings() if self.sampler else ()

    def end_pass(self, step: int, norms: dict[int, float], scale: float = 1.0) -> None:
        """Once `readings` have been read."""
        if not self._in_pass:
            return
        sampler, self.sampler, self._in_pass = self.sampler, None, False
        if sampler is not None:
            started = time.perf_counter()
            sampler.close()
            rows = sampler.rows(norms, scale)
            self.publish(step, rows)
            encoding = WRITER_SECONDS_PER_LAYER * len(rows)
            self._budget.spend(sampler.seconds + time.perf_counter() - started + encoding)
        for observer in self._observers:
            observer.pass_ended(step)

    def publish(self, step: int, rows: list[LayerSample], *, keep: bool = False) -> None:
        if step != self._step:
            self._step, self._rows = step, {}
        self._rows.update({row.layer: row for row in rows})
        shown = tuple(filter(self._is_shown, self._rows.values()))
        if shown:
            self._writer.sample(Sample(step, time.time(), shown), keep=keep)

    def rows_of(self, step: int) -> list[LayerSample]:
        return list(self._rows.values()) if step == self._step else []

    def _is_shown(self, row: LayerSample) -> bool:
        model = self._only() if self._only else None
        return model is None or self._layers.contains(self._layers.identify(model), row.layer)
