"""Runs a sampler on the passes that the schedule admits, and writes what it saw.

A step has up to two samples: one of the passes that ended in a backward, and one of inference. The first is
written after the update, when it is known which models were trained and what their whole gradients were.
"""

from __future__ import annotations

import fnmatch
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from torch import nn
from torch.optim import Optimizer

from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.sampler import Sampler, parameters_below
from tensorsight.capture.weak import WeakIdMap
from tensorsight.options import Options
from tensorsight.sampling.budget import FIRST_STEPS
from tensorsight.sampling.schedule import Schedule
from tensorsight.sampling.weights import UpdatedRows, WeightChanges, as_updated
from tensorsight.step.counter import parameters_of
from tensorsight.step.events import Leeway, Pass, RestPoint, Subscriber, Update
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck
from tensorsight.torch_private import without_function_modes
from tensorsight.trace.records import Layer, LayerSample, Sample
from tensorsight.trace.writer import TraceWriter

WRITER_SECONDS_PER_LAYER = 1e-4  # encoding happens on another thread, but holds the same interpreter
MAX_DELAY_SECONDS = 1.0  # for which a sample waits for its update
MAX_WAITING_STEPS = 3  # for which a model's rows wait for an update of its own


def _matches(layer: Layer, pattern: str) -> bool:
    return fnmatch.fnmatchcase(layer.name, pattern) or fnmatch.fnmatchcase(layer.cls, pattern)


def rows_of(sampler: Sampler, check: BackwardCheck | None) -> list[LayerSample]:
    """Once its readings have been read."""
    return sampler.rows(check.norms, check.scale or 1.0) if check else sampler.rows({}, 1.0)


class Sampling(Subscriber):
    def __init__(
        self, writer: TraceWriter, layers: Layers, lifecycle: Lifecycle, guarded: Callable[..., Any]
    ) -> None:
        self._options = Options()
        self._chosen: dict[int, bool] = {}
        self._writer, self._layers, self._guarded = writer, layers, guarded
        self._publish, self._counter = lifecycle.publish, lifecycle.counter
        self._readback, self._updates = lifecycle.readback, lifecycle.updates
        self._schedule = Schedule()
        self._only: weakref.ref[nn.Module] | None = None
        self._step = -1  # the latest that was sampled
        self._training: dict[int, LayerSample] = {}
        self._inference: dict[int, LayerSample] = {}
        self._unwritten_since: float | None = None
        self._norms: dict[int, float] = {}  # of the gradients after the latest backward
        self._sampled_norms = self._norms  # after the latest sampled one
        # The rows of models that ran in another's step and not since, as a GAN's generator does.
        self._waiting: dict[int, list[LayerSample]] = {}
        self._models_of: WeakIdMap[tuple[int, set[int]]] = WeakIdMap()
        # Modules without parameters that run on their own, as a data set's do, must not use up samples.
        self._transforms: set[int] = set()
        self._called: int | None = None
        self._written_models: set[int] = set()
        self._changes: WeightChanges | None = None
        self._updated: UpdatedRows | None = None  # until the next pass, as another optimizer may still step
        self._is_shared = False  # several optimizers have been seen to update a model from one backward

    def configured(self, options: Options, model: nn.Module | None) -> None:
        self._options, self._chosen = options, {}
        self._schedule.budget.interval = options.sample_every or (None if options.replay else 1)
        self._only = None if model is None else weakref.ref(model)
        if model is not None:
            self._layers.identify(model)

    def hurry(self) -> None:
        """Sample the next pass, whatever the budget says."""
        self._schedule.budget.hurry()

    def new_sampler(self) -> Sampler:
        return Sampler(self._layers, self._guarded, self._is_chosen)

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if (layer := self._layers.id_of(module)) is None:
            known = len(self._layers)
            with without_function_modes():
                self._layers.identify(module)
            if len(self._layers) > known:
                self.hurry()
        elif self._waiting:
            self._waiting.pop(self._layers.root_of(layer), None)
        self._called = layer
        if self._counter.current < FIRST_STEPS:
            self._schedule.early_call(self._counter.current)

    def pass_began(self, current: Pass) -> None:
        if self._updated is not None:
            self._write_updated(is_final=True)
        if self._called in self._transforms and self._layers.has_model:
            current.is_undecided = True
        elif self._schedule.admits(current.step):
            current.sampler = self.new_sampler()
        else:  # a later call may come from a new place
            current.is_undecided = current.step < FIRST_STEPS

    def pass_sampled(self, current: Pass, check: BackwardCheck | None) -> None:
        step, sampler = current.step, current.sampler
        assert sampler is not None
        self._sampled_norms = check.norms if check else self._sampled_norms
        started, rows = time.perf_counter(), rows_of(sampler, check)
        self._add(step, rows, trains=check is not None)
        if check is None and not any(
            self._layers[self._layers.root_of(row.layer)].parameters for row in rows
        ):
            self._transforms.update(row.layer for row in rows)
        self._publish.layers_sampled(step, rows, bool(check and check.graded))
        seconds = sampler.seconds + time.perf_counter() - started + WRITER_SECONDS_PER_LAYER * len(rows)
        self._schedule.pass_sampled(step, seconds, trains=check is not None)
        if not self._counter.has_optimizer and (check is not None or not self._counter.trains):
            self._schedule.step_sampled(step)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if step == self._step or self._waiting:
            self._norms = check.norms
            update = self._updates.current
            if update and update.optimizer and update.backwards == 1:  # of its closure
                self._changes = WeightChanges(update.optimizer)

    def update_began(self, update: Update) -> None:
        is_wanted = update.step == self._step or self._waiting or self._updated
        if is_wanted and update.optimizer and not update.has_closure:
            self._changes = WeightChanges(update.optimizer)

    def update_ended(self, update: Update) -> None:
        is_sampled, is_seen = update.step == self._step, False
        if self._updated and self._changes and not (is_sampled or update.is_skipped):
            self._add_changes(self._updated, self._changes)
        if is_sampled or self._waiting:
            is_seen = self._write_update(update)
        self._changes = None
        self._schedule.updated(id(update.optimizer), update.step, is_sampled=is_sampled, is_seen=is_seen)

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(not (self._waiting or self._updated))
        self._schedule.limit(leeway, self._counter.current)

    def routine_ended(self, passes: int, calls: list[nn.Module]) -> None:
        self._schedule.passed(passes, self._counter.current - 1)

    def came_to_rest(self, rest: RestPoint) -> None:
        self._changes = None
        self._write_updated(is_final=True)
        self._flush()

    def write(self, step: int, rows: list[LayerSample], *, keep: bool = False) -> None:
        """Write all that is known of a failing step as one sample."""
        self._begin(step)
        trains = self._counter.trains
        merged = {row.layer: row for row in (*self.rows_at(step), *rows)}
        (self._training if trains else self._inference).update(merged)
        if trains:
            self._unwritten_since = None
        self._write(step, merged.values(), inference=not trains, keep=keep)

    def rows_at(self, step: int) -> list[LayerSample]:
        return list((self._inference | self._training).values()) if step == self._step else []

    def unmatched_patterns(self) -> list[str]:
        met = [self._layers[layer] for layer in self._chosen]
        return [
            item for item in self._options.layers if met and not any(_matches(layer, item) for layer in met)
        ]

    def _begin(self, step: int) -> None:
        if step != self._step:
            self._flush()
            self._step, self._training, self._inference = step, {}, {}

    def _add(self, step: int, rows: list[LayerSample], *, trains: bool) -> None:
        self._begin(step)
        (self._training if trains else self._inference).update({row.layer: row for row in rows})
        if not trains:
            self._write(step, self._inference.values(), inference=True)
            return
        since = self._unwritten_since = self._unwritten_since or time.perf_counter()
        if not self._counter.has_optimizer or time.perf_counter() - since > MAX_DELAY_SECONDS:
            self._flush()

    def _flush(self) -> None:
        if self._unwritten_since is not None:
            self._unwritten_since = None
            self._write(self._step, self._training.values())

    def _write_update(self, update: Update) -> bool:
        """Returns whether the sample shows what this update trained."""
        models = defaultdict(list)
        for row in self._training.values() if update.step == self._step else ():
            models[self._layers.root_of(row.layer)].append(row)
        # An optimizer may be out of sight in compiled code, or hold copies of the weights.
        trained = self._trained_by(update.optimizer) if update.optimizer else set()
        trained = trained or {model for model, rows in models.items() if _awaits_gradients(rows)}
        if update.step - self._step > MAX_WAITING_STEPS:
            self._waiting = {}
        carried = {model: self._waiting.pop(model) for model in trained & self._waiting.keys()}
        for model, rows in (carried | models).items():
            if model in trained and (self._norms is not self._sampled_norms or model not in models):
                models[model] = as_updated(rows, self._layers, self._norms)
        # A NaN is shown in whichever step it appears.
        others = {model: rows for model, rows in models.items() if model not in trained and _is_finite(rows)}
        self._waiting |= {model: rows for model, rows in others.items() if _awaits_gradients(rows)}
        if models:
            self._begin(update.step)
            rows = [row for rows in models.values() for row in rows]
            below = list(map(list, parameters_below(self._layers, [row.layer for row in rows])))
            self._write_updated(is_final=True)
            self._updated, self._unwritten_since = UpdatedRows(update.step, rows, others, below), None
            if self._changes and not update.is_skipped:
                self._updated.add(self._changes)
            if not self._is_shared:
                self._write_updated(is_final=False)
        return not trained or not trained.isdisjoint(models)

    def _add_changes(self, updated: UpdatedRows, changes: WeightChanges) -> None:
        """Of a further optimizer, which may hold the rest of a model's weights, as Adam does beside Muon."""
        trained = (
            keys
            for row, keys in zip(updated.rows, updated.below, strict=True)
            if self._layers.root_of(row.layer) not in updated.untrained
        )
        if any(not changes.keys.isdisjoint(keys) for keys in trained):
            self._is_shared = True
            updated.add(changes)

    def _write_updated(self, *, is_final: bool) -> None:
        """On an accelerator the changes come with the next step's check, and the sample waits for them."""
        updated, self._updated = self._updated, None if is_final else self._updated
        if updated is None or updated.is_written:
            return
        unread, updated.unread, updated.is_written = updated.unread, [], True
        self._readback.when_read(
            unread,
            lambda: self._write(updated.step, updated.with_ratios(), untrained=updated.untrained),
            None,
        )

    def _trained_by(self, optimizer: Optimizer) -> set[int]:
        known = self._models_of.get(optimizer)
        if known is None or known[0] != len(self._layers):
            owners = self._layers.parameter_owners()
            layers = {owners[key][0] for key in map(id, parameters_of(optimizer)) if key in owners}
            known = len(self._layers), set(map(self._layers.root_of, layers))
            self._models_of.set(optimizer, known)
        return known[1]

    def _write(
        self,
        step: int,
        rows: Iterable[LayerSample],
        *,
        untrained: Collection[int] = (),
        inference: bool = False,
        keep: bool = False,
    ) -> None:
        if shown := tuple(filter(self._is_shown, rows)):
            models = tuple(sorted({self._layers.root_of(row.layer) for row in shown}))
            others = tuple(model for model in models if model in untrained)
            keep |= not self._written_models.issuperset(models)  # else a short-lived model could go unseen
            keep |= self._step < FIRST_STEPS and not inference  # for a comparison with another run
            self._written_models.update(models)
            self._writer.sample(Sample(step, time.time(), shown, models, others, inference), keep=keep)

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


def _is_finite(rows: list[LayerSample]) -> bool:
    return all(row.forward != "nan" and row.backward == "ok" for row in rows)


def _awaits_gradients(rows: list[LayerSample]) -> bool:
    return any(output.requires_grad for row in rows for output in row.outputs)
