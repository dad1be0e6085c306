"""What a sample learns only at its step's update: the whole gradients, and how far the weights moved."""

from __future__ import annotations

import dataclasses

from torch import Tensor
from torch.optim import Optimizer

from tensorsight.capture import measure
from tensorsight.capture.layers import Layers
from tensorsight.capture.readings import Reading, metric_of, pooled, read, state_of, total_norm
from tensorsight.capture.sampler import parameters_below
from tensorsight.step.counter import parameters_of
from tensorsight.torch_private import Unobserved
from tensorsight.trace.metrics import METRICS, Metric
from tensorsight.trace.records import LayerSample

Measured = dict[Metric, dict[int, Reading]]  # by the id of the parameter


class WeightChanges:
    """Made before an update. Only if a metric is of the update does it copy the weights, until `measure`."""

    def __init__(self, optimizer: Optimizer | None) -> None:
        self._metrics = [metric for metric in METRICS if metric.of == "update"]
        self._weights: dict[int, tuple[Tensor, Tensor]] = {}
        for parameter in parameters_of(optimizer) if optimizer and self._metrics else ():
            with Unobserved():
                if parameter.grad is not None and (values := measure.floats_of(parameter)) is not None:
                    self._weights[id(parameter)] = values, values.clone()

    def measure(self) -> Measured:
        measured: Measured = {metric: {} for metric in self._metrics}
        with Unobserved():
            for key, (after, before) in self._weights.items():
                for metric, readings in measured.items():
                    readings[key] = metric_of(metric, after - before, before)
            read(reading for readings in measured.values() for reading in readings.values())
        return measured


def as_updated(
    rows: list[LayerSample], layers: Layers, norms: dict[int, float], measured: Measured
) -> list[LayerSample]:
    """With the norms of the gradients that the update used, by the id of their parameter, and its metrics."""
    result = []
    for row, parameters in zip(rows, parameters_below(layers, [row.layer for row in rows]), strict=True):
        values = {metric.name: pooled(metric, readings, parameters) for metric, readings in measured.items()}
        metrics = row.metrics | {name: value for name, value in values.items() if value is not None}
        own = [norms[key] for key in parameters if key in norms]
        state = state_of(*own) if row.backward == "ok" else row.backward
        norm = total_norm(own) if own else None
        result.append(dataclasses.replace(row, grad_norm=norm, backward=state, metrics=metrics))
    return result
