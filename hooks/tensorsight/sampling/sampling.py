"""Runs a sampler on the passes that the budget admits, and writes what it saw."""

from __future__ import annotations

import fnmatch
import time
import weakref
from collections.abc import Callable
from typing import Any

from torch import nn

from tensorsight.capture.layers import Layers
from tensorsight.capture.sampler import Sampler
from tensorsight.options import Options
from tensorsight.sampling.budget import Budget
from tensorsight.step.events import Pass, Subscriber
from tensorsight.step.step_check import BackwardCheck
from tensorsight.trace.records import Layer, LayerSample, Sample
from tensorsight.trace.writer import TraceWriter

WRITER_SECONDS_PER_LAYER = 5e-5  # encoding happens on another thread, but holds the same interpreter


def _matches(layer: Layer, pattern: str) -> bool:
    return fnmatch.fnmatchcase(layer.name, pattern) or fnmatch.fnmatchcase(layer.cls, pattern)


def rows_of(sampler: Sampler, check: BackwardCheck | None) -> list[LayerSample]:
    """Once its readings have been read."""
    return sampler.rows(check.norms, check.scale or 1.0) if check else sampler.rows({}, 1.0)


class Sampling(Subscriber):
    def __init__(
        self, writer: TraceWriter, layers: Layers, publish: Subscriber, guarded: Callable[..., Any]
    ) -> None:
        self._options = Options()
        self._chosen: dict[int, bool] = {}
        self._writer, self._layers, self._publish, self._guarded = writer, layers, publish, guarded
        self._budget = Budget()
        self._only: weakref.ref[nn.Module] | None = None
        self._step = -1
        self._rows: dict[int, LayerSample] = {}

    def configured(self, options: Options, model: nn.Module | None) -> None:
        self._options, self._chosen = options, {}
        self._budget.interval = options.sample_every or (None if options.replay else 1)
        self._only = None if model is None else weakref.ref(model)
        if model is not None:
            self._layers.identify(model)

    def hurry(self) -> None:
        """Sample the next pass, whatever the budget says."""
        self._budget.hurry()

    def new_sampler(self) -> Sampler:
        return Sampler(self._layers, self._guarded, self._is_chosen)

    def pass_began(self, current: Pass) -> None:
        if self._budget.admits(current.step):
            current.sampler = self.new_sampler()

    def pass_sampled(self, current: Pass, check: BackwardCheck | None) -> None:
        assert current.sampler is not None
        started = time.perf_counter()
        rows = rows_of(current.sampler, check)
        self.write(current.step, rows)
        self._publish.layers_sampled(current.step, rows, bool(check and check.graded))
        encoding = WRITER_SECONDS_PER_LAYER * len(rows)
        self._budget.spend(current.sampler.seconds + time.perf_counter() - started + encoding)

    def write(self, step: int, rows: list[LayerSample], *, keep: bool = False) -> None:
        if step != self._step:
            self._step, self._rows = step, {}
        self._rows.update({row.layer: row for row in rows})
        shown = tuple(filter(self._is_shown, self._rows.values()))
        if shown:
            self._writer.sample(Sample(step, time.time(), shown), keep=keep)

    def rows_at(self, step: int) -> list[LayerSample]:
        return list(self._rows.values()) if step == self._step else []

    def unmatched_patterns(self) -> list[str]:
        met = [self._layers[layer] for layer in self._chosen]
        return [
            item for item in self._options.layers if met and not any(_matches(layer, item) for layer in met)
        ]

    def _is_chosen(self, layer: int) -> bool:
        """A model's own row is always there, to hang the others on."""
        if not self._options.layers:
            return True
        if layer not in self._chosen:
            record = self._layers[layer]
            is_match = any(_matches(record, pattern) for pattern in self._options.layers)
            self._chosen[layer] = is_match or record.parent is None
        return self._chosen[layer]

    def _is_shown(self, row: LayerSample) -> bool:
        model = self._only() if self._only else None
        return model is None or self._layers.contains(self._layers.identify(model), row.layer)
