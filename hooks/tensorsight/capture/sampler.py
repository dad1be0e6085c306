"""Per-layer statistics of one pass, forward and backward. They stay on the device until they are read."""

from __future__ import annotations

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.checksums import PassChecksums
from tensorsight.capture.distribution import Distribution, Subsample, distributions, unsaturated_range
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.readings import Reading, metric_of, norms_of, pooled, range_of, state_of, total_norm
from tensorsight.capture.saved import SavedMemory
from tensorsight.capture.structures import tensors_among, tensors_in
from tensorsight.capture.subsample import FEWEST, TOTAL, limit_for, subsample
from tensorsight.capture.weak import Weak
from tensorsight.torch_private import Unobserved
from tensorsight.trace.metrics import GRAD_NORM, METRICS, SAVED_BYTES, WEIGHT_NORM, Subject, rounded
from tensorsight.trace.records import LayerSample, TensorInfo

MAX_TENSORS = 4  # of one call's inputs, and of its outputs
MAX_CALLS = 32  # measured for one layer in one pass; further calls are only counted
MAX_HOST_WEIGHTS = 1 << 24  # a larger table on the CPU could take longer to read than a step does


class _Output:
    """A tensor that one or more layers returned, and later its gradient."""

    __slots__ = ("gradient", "info", "range", "subsample")

    def __init__(self, tensor: Tensor) -> None:
        self.info, self.range = measure.describe(tensor), range_of(tensor)
        self.gradient: Reading | None = None  # its range
        self.subsample: Subsample | None = None  # if it is the first that a layer returned


@dataclasses.dataclass(slots=True)
class _Calls:
    inputs: tuple[TensorInfo, ...]
    calls: int = 0
    outputs: list[list[_Output]] = dataclasses.field(default_factory=list)  # for each measured call


class Sampler:
    """Measures the layers of one pass.

    Tell it of each module call. When the pass is over, `read` its `readings` and then take its `rows`.
    """

    def __init__(self, layers: Layers, guarded: Callable[..., Any], is_wanted: Callable[[int], bool]) -> None:
        self.seconds = 0.0  # spent here
        self.saved = SavedMemory()
        self.checksums: PassChecksums | None = None  # in the first steps
        self._layers, self._guarded, self._is_wanted = layers, guarded, is_wanted
        self._rows: dict[int, _Calls] = {}
        self._open: list[int] = []
        self._outputs: list[_Output] = []
        # Those that take a kernel for each tensor. The others are measured for all layers at once.
        self._metrics = [
            metric
            for metric in METRICS
            if metric not in (GRAD_NORM, WEIGHT_NORM) and metric.of not in ("distribution", "update", "graph")
        ]
        self._subjects = {metric.of for metric in self._metrics}
        # Each metric's readings, by the id of the _Output or the parameter that they were taken of.
        self._measured: dict[str, dict[int, Reading]] = {metric.name: {} for metric in METRICS}
        self._below: list[list[int]] = []  # the ids of each row's parameters, from `readings` on
        self._weights: list[tuple[int, float]] = []  # each one's id, and a factor for its norm
        self._weight_norms = Reading([])
        self._limit, self._taken = limit_for(len(layers)), 0  # of a subsample's elements
        self._hooks: list[Any] = []
        self._latest: tuple[Weak[Tensor], int, _Output] | None = None

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        started = time.perf_counter()
        if self._open and self._layers.is_stray(args[0]):
            return None
        layer = self._layers.identify(args[0], self._open[-1] if self._open else None)
        if self._open and self._open[-1] == layer:  # the module inside a wrapper
            return None
        self.saved.mark((*self._open, layer))
        if self.checksums is not None:
            self.checksums.entered(layer, self._open, (args[1:], kwargs))
        if not self._is_wanted(layer):
            self._open.append(layer)
            return functools.partial(self._returned, args[0], None)
        if (row := self._rows.get(layer)) is None:
            self._layers.announce(layer)
            with torch_private.without_function_modes():
                inputs = tuple(map(measure.describe, tensors_among(args[1:], kwargs)[:MAX_TENSORS]))
            row = self._rows[layer] = _Calls(inputs)
        row.calls += 1
        self._open.append(layer)
        self.seconds += time.perf_counter() - started
        return functools.partial(self._returned, args[0], row)

    def _returned(
        self, module: nn.Module, row: _Calls | None, result: Any, error: BaseException | None
    ) -> None:
        started = time.perf_counter()
        layer = self._open.pop()
        self.saved.mark(self._open)
        if self.checksums is not None:
            self.checksums.returned(layer, self._open, result)
        if row and len(row.outputs) < MAX_CALLS:
            with Unobserved():
                tensors = tensors_in(result)[:MAX_TENSORS]
                row.outputs.append(outputs := list(map(self._output, tensors)))
                if outputs and outputs[0].subsample is None:
                    outputs[0].subsample = self._subsample(module, tensors[0])
        self.seconds += time.perf_counter() - started

    def _subsample(self, module: nn.Module, tensor: Tensor) -> Subsample | None:
        if (
            tensor.layout != torch.strided
            or tensor.is_complex()
            or (values := measure.floats_of(tensor)) is None
        ):
            return None
        limit = self._limit if self._taken < 2 * TOTAL else FEWEST  # layers may be called many times
        taken = Subsample(values, limit, unsaturated_range(module, tensor))
        self._taken += taken.vector.numel()
        return taken

    def _output(self, tensor: Tensor) -> _Output:
        version = None if tensor.grad_fn is None else torch_private.version_in_graph(tensor)
        if self._latest and self._latest[0]() is tensor and self._latest[1] == version:
            return self._latest[2]  # a container returns what its last child did
        output = _Output(tensor)
        self._outputs.append(output)
        if "output" in self._subjects:
            self._measure("output", id(output), measure.floats_of(tensor))
        if version is not None:
            self._latest = Weak(tensor), version, output
            if output.range is not None:
                self._hook(tensor, output)
        return output

    def _hook(self, tensor: Tensor, output: _Output) -> None:
        # An in-place op on a view rewrites its history, and the view's own hook would never run.
        base = torch_private.view_base(tensor)
        if base is not None and base.grad_fn is not None and base.numel() == tensor.numel():
            tensor = base
        self._hooks.append(tensor.register_hook(_GradientHook(self, output)))

    def backward_began(self, losses: list[Tensor]) -> None:
        started = time.perf_counter()
        with Unobserved():
            self.saved.measure(losses, self._layers)
        if self.checksums is not None:
            self.checksums.backward_began(losses)
        self.seconds += time.perf_counter() - started

    def _gradient_arrived(self, output: _Output, gradient: Tensor | None) -> None:
        if torch_private.is_transformed():
            return
        started = time.perf_counter()
        if gradient is not None:
            with Unobserved():
                if (values := measure.floats_of(gradient)) is not None:
                    output.gradient = Reading(measure.extremes(values))
                    self._measure("output gradient", id(output), values)
        self.seconds += time.perf_counter() - started

    def _measure(self, subject: Subject, key: int, values: Tensor | None) -> None:
        for metric in self._metrics:
            if metric.of == subject and values is not None:
                self._measured[metric.name][key] = metric_of(metric, values)

    def readings(self) -> list[Reading]:
        """All that is to be read. The parameters are measured now, when they have their gradients."""
        below = parameters_below(self._layers, self._rows)
        self._below = list(map(list, below))
        parameters = {key: parameter for own in below for key, parameter in own.items()}
        with Unobserved():
            self._measure_weights(parameters)
            for key, parameter in (
                parameters.items() if self._subjects & {"parameter", "parameter gradient"} else ()
            ):
                self._measure("parameter", key, measure.floats_of(parameter))
                if parameter.grad is not None:
                    self._measure("parameter gradient", key, measure.floats_of(parameter.grad))
        own = [
            each
            for output in self._outputs
            for each in (output.range, output.gradient, output.subsample)
            if each
        ]
        return [
            *own,
            self._weight_norms,
            *(self.checksums.readings() if self.checksums else ()),
            *(each for measured in self._measured.values() for each in measured.values()),
        ]

    def _measure_weights(self, parameters: dict[int, Tensor]) -> None:
        keys, floats = measure.floats_among(list(parameters), list(parameters.values()))
        parts = [
            subsample(each, TOTAL) if each.numel() > MAX_HOST_WEIGHTS and each.is_cpu else each
            for each in floats
        ]
        self._weights = [
            (key, 1.0 if part is whole else math.sqrt(whole.numel() / part.numel()))
            for key, whole, part in zip(keys, floats, parts, strict=True)
        ]
        self._weight_norms = norms_of(parts)

    def close(self) -> None:
        if self.checksums is not None:
            self.checksums.close()
        while self._hooks:
            self._hooks.pop().remove()

    def rows(self, norms: dict[int, float], scale: float) -> list[LayerSample]:
        """Once the readings are read. `norms` are those of the gradients, by the id of their parameter."""
        below = self._below
        outputs = [[id(output) for call in row.outputs for output in call] for row in self._rows.values()]
        weights = {
            key: factor * norm
            for (key, factor), norm in zip(self._weights, self._weight_norms.values, strict=True)
        }
        values: list[dict[str, float]] = [{} for _ in below]
        for metric, known in ((GRAD_NORM, norms), (WEIGHT_NORM, weights)):
            for own, keys in zip(values, below, strict=True):
                if parts := [known[key] for key in keys if key in known]:
                    own[metric.name] = total_norm(parts)
        for own, layer in zip(values, self._rows, strict=True) if self.saved.by_layer else ():
            own[SAVED_BYTES.name] = self.saved.by_layer[layer]
        for metric in self._metrics:
            factor = scale if metric.is_proportional and metric.of.endswith("gradient") else 1.0
            for own, keys in zip(values, outputs if metric.of.startswith("output") else below, strict=True):
                if (value := pooled(metric, self._measured[metric.name], keys)) is not None:
                    own[metric.name] = value / factor
        calls = [
            tuple(filter(None, [call[0].subsample for call in row.outputs if call]))
            for row in self._rows.values()
        ]
        with Unobserved():
            found = distributions(calls)
        return [
            _summarise(*item, own, found.get(key), scale)
            for item, own, key in zip(self._rows.items(), values, calls, strict=True)
        ]


class _GradientHook:
    __torch_unserializable__ = True  # or torch.save of the tensor would warn about its hook

    def __init__(self, sampler: Sampler, output: _Output) -> None:
        self._sampler, self._output = Weak(sampler), output

    @torch_private.never_compiled
    def __call__(self, gradient: Tensor | None) -> None:
        if (sampler := self._sampler()) is not None:
            sampler._guarded(sampler._gradient_arrived, self._output, gradient)


def parameters_below(layers: Layers, ids: Iterable[int]) -> list[dict[int, Tensor]]:
    """For each layer its parameters and its descendants', by their ids."""
    known: dict[int, dict[int, Tensor]] = {}
    return [_parameters_below(layers.module(layer), known) for layer in ids]


def _parameters_below(module: nn.Module | None, known: dict[int, dict[int, Tensor]]) -> dict[int, Tensor]:
    """`known` has them by the id of the modules met so far."""
    if module is not None and id(module) not in known:
        children, parameters, _ = torch_private.own_members(module)
        found = known[id(module)] = {id(item): item for item in parameters.values() if item is not None}
        for child in children.values():
            found.update(_parameters_below(child, known))
    return known.get(id(module), {})


def _summarise(
    layer: int, row: _Calls, metrics: dict[str, float], distribution: Distribution | None, scale: float
) -> LayerSample:
    outputs = []
    for position, first in enumerate(row.outputs[0] if row.outputs else ()):
        ranges = [call[position].range for call in row.outputs if position < len(call)]
        outputs.append(_with_range(first.info, [value for item in ranges if item for value in item.values]))
    measured = [output for call in row.outputs for output in call]
    graded = [(output, output.gradient.values) for output in measured if output.gradient]
    bounds = [value / scale for _, values in graded for value in values]
    metrics |= distribution.metrics if distribution else {}
    return LayerSample(
        layer=layer,
        inputs=row.inputs,
        outputs=tuple(outputs),
        calls=row.calls,
        forward=state_of(*[value for output in measured if output.range for value in output.range.values]),
        backward=state_of(*bounds, metrics.get(GRAD_NORM.name, 0.0)),
        output_grad=_with_range(graded[0][0].info, bounds) if graded else None,
        output_grad_norm=metrics.pop("output_grad_norm", None),
        grad_norm=metrics.pop(GRAD_NORM.name, None),
        metrics={name: rounded(value) for name, value in metrics.items()},
        histogram=distribution.histogram if distribution else None,
    )


def _with_range(info: TensorInfo, values: list[float]) -> TensorInfo:
    if len(values) > 2:  # of several calls
        values = [math.nan] * 2 if any(map(math.isnan, values)) else [min(values), max(values)]
    low, high = values or (None, None)
    return TensorInfo(info.shape, info.dtype, info.device, info.name, info.requires_grad, low, high)
