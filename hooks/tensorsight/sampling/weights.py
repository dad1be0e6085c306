"""What a sample learns only at its step's update: the whole gradients, and how far the weights moved."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from tensorsight.capture import measure
from tensorsight.capture.layers import Layers
from tensorsight.capture.readings import Reading, by_home, norms_of, state_of, total_norm
from tensorsight.capture.sampler import parameters_below
from tensorsight.capture.subsample import limit_for, subsample
from tensorsight.step.counter import parameters_of
from tensorsight.torch_private import Unobserved
from tensorsight.trace.metrics import UPDATE_RATIO, rounded
from tensorsight.trace.records import LayerSample

MAX_ELEMENTS = 1024  # of each weight. A norm needs fewer than a histogram does


class WeightChanges:
    """Copies a subsample of each weight that an optimizer is about to change.

    After the update, have what `measure` returns read, and then ask for `norms`.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        with Unobserved():
            # A subsample would miss the few rows that a sparse gradient changes.
            graded = [item for item in parameters_of(optimizer) if _has_dense_gradient(item)]
            self._parameters, floats = measure.floats_among(graded, graded)
            self._limit, self._layouts = min(limit_for(len(floats)), MAX_ELEMENTS), list(map(_layout, floats))
            parts = [subsample(values, self._limit) for values in floats]
            self._groups = list(by_home(parts).values())
            self._before = [torch.cat([parts[at] for at in group]) for group in self._groups]
        self.keys = set(map(id, self._parameters))
        self._read: list[tuple[list[int], list[float], Reading]] = []

    def measure(self) -> list[Reading]:
        """None if the update has left the weights in another form, as one that offloads them does."""
        parameters, earlier, self._parameters, self._before = self._parameters, self._before, [], []
        with Unobserved():
            _, floats = measure.floats_among(parameters, parameters)  # it may have replaced their `data`
            if list(map(_layout, floats)) != self._layouts:
                return []
            for group, before in zip(self._groups, earlier, strict=True):
                parts = [subsample(floats[at], self._limit) for at in group]
                sizes = list(map(Tensor.numel, parts))
                before = before.to(torch.promote_types(before.dtype, torch.float32))
                change = torch.cat(parts).to(before.dtype).sub_(before)
                scales = [math.sqrt(floats[at].numel() / size) for at, size in zip(group, sizes, strict=True)]
                norms = norms_of([*change.split_with_sizes(sizes), *before.split_with_sizes(sizes)])
                self._read.append(([id(parameters[at]) for at in group], scales, norms))
        return [reading for *_, reading in self._read]

    def norms(self) -> dict[int, tuple[float, float]]:
        """Estimates, by the id of the parameter: the norm of its change, and its own before that."""
        return {
            key: (scale * reading.values[at], scale * reading.values[at + len(keys)])
            for keys, scales, reading in self._read
            if reading.values
            for at, (key, scale) in enumerate(zip(keys, scales, strict=True))
        }


def _has_dense_gradient(parameter: Tensor) -> bool:
    return (gradient := parameter.grad) is not None and gradient.layout == torch.strided


def _layout(values: Tensor) -> object:
    return values.shape, values.stride(), values.dtype, values.device


def as_updated(rows: list[LayerSample], layers: Layers, norms: dict[int, float]) -> list[LayerSample]:
    """With the norms of the gradients that the update used, by the id of their parameter."""
    result = []
    for row, parameters in zip(rows, parameters_below(layers, [row.layer for row in rows]), strict=True):
        own = [norms[key] for key in parameters if key in norms]
        state = state_of(*own) if row.backward == "ok" else row.backward
        result.append(dataclasses.replace(row, grad_norm=total_norm(own) if own else None, backward=state))
    return result


@dataclasses.dataclass
class UpdatedRows:
    """A sample's rows, and what the updates that followed its backward did to their weights."""

    step: int
    rows: list[LayerSample]
    untrained: Collection[int]
    below: Sequence[Collection[int]]  # the ids of each row's parameters
    changes: list[WeightChanges] = dataclasses.field(default_factory=list)
    unread: list[Reading] = dataclasses.field(default_factory=list)
    is_written: bool = False

    def add(self, changes: WeightChanges) -> None:
        """Just after their update."""
        self.changes.append(changes)
        self.unread += changes.measure()
        self.is_written = False

    def with_ratios(self) -> list[LayerSample]:
        """Once the readings are read. Weights that were all 0, or that no update was for, have no ratio."""
        norms = {key: pair for changes in reversed(self.changes) for key, pair in changes.norms().items()}
        rows = []
        for row, keys in zip(self.rows, self.below, strict=True):
            if known := [norms[key] for key in keys if key in norms]:
                change, weight = map(total_norm, zip(*known, strict=True))
                if 0 < weight < math.inf:
                    row = dataclasses.replace(
                        row, metrics=row.metrics | {UPDATE_RATIO.name: rounded(change / weight)}
                    )
            rows.append(row)
        return rows
