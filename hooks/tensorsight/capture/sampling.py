"""Runs a sampler on the passes that the budget admits, and writes what it saw."""

from __future__ import annotations

import fnmatch
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from torch import nn

from tensorsight.capture.budget import Budget
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.readings import Reading
from tensorsight.capture.sampler import Sampler
from tensorsight.options import Options
from tensorsight.trace.records import Layer, LayerSample, Sample
from tensorsight.trace.writer import TraceWriter

WRITER_SECONDS_PER_LAYER = 5e-5  # encoding happens on another thread, but holds the same interpreter


def _matches(layer: Layer, pattern: str) -> bool:
    return fnmatch.fnmatchcase(layer.name, pattern) or fnmatch.fnmatchcase(layer.cls, pattern)


class Sampling:
    """A pass is the model calls up to a backward, or one call without gradients."""

    def __init__(self, writer: TraceWriter, layers: Layers, guarded: Callable[..., Any]) -> None:
        self.on_sample: Callable[[int, list[LayerSample], bool], None] = lambda step, rows, trains: None
        self._options = Options()
        self._chosen: dict[int, bool] = {}
        self.sampler: Sampler | None = None  # that of the pass under way, if it is sampled
        self._writer, self._layers, self._guarded = writer, layers, guarded
        self._budget = Budget()
        self._in_pass = False
        self._only: weakref.ref[nn.Module] | None = None
        self._step = -1
        self._rows: dict[int, LayerSample] = {}

    def configure(self, options: Options, model: nn.Module | None) -> None:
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

    def begin_pass(self, step: int) -> None:
        if not self._in_pass:
            self._in_pass = True
            self.sampler = self.new_sampler() if self._budget.admits(step) else None

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self.sampler.module_called(args, kwargs) if self.sampler else None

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
            self.on_sample(step, rows, bool(norms))
            encoding = WRITER_SECONDS_PER_LAYER * len(rows)
            self._budget.spend(sampler.seconds + time.perf_counter() - started + encoding)

    def publish(self, step: int, rows: list[LayerSample], *, keep: bool = False) -> None:
        if step != self._step:
            self._step, self._rows = step, {}
        self._rows.update({row.layer: row for row in rows})
        shown = tuple(filter(self._is_shown, self._rows.values()))
        if shown:
            self._writer.sample(Sample(step, time.time(), shown), keep=keep)

    def rows_of(self, step: int) -> list[LayerSample]:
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
