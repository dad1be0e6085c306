"""Per-layer statistics of one pass, forward and backward. They stay on the device until they are read."""

from __future__ import annotations

import dataclasses
import math
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.readings import Reading, range_and_norm_of, range_of, state_of, total_norm
from tensorsight.capture.structures import tensors_among, tensors_in
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import LayerSample, State, TensorInfo

MAX_TENSORS = 4  # of one call's inputs, and of its outputs
MAX_CALLS = 32  # measured for one layer in one pass; further calls are only counted


class _Output:
    """A tensor that one or more layers returned, and later its gradient."""

    __slots__ = ("gradient", "info", "range")

    def __init__(self, tensor: Tensor) -> None:
        self.info, self.range = measure.describe(tensor), range_of(tensor)
        self.gradient: Reading | None = None  # the least and greatest element, and the norm


@dataclasses.dataclass(slots=True)
class _Row:
    inputs: tuple[TensorInfo, ...]
    calls: int = 0
    outputs: list[list[_Output]] = dataclasses.field(default_factory=list)  # for each measured call


class Sampler:
    def __init__(self, layers: Layers, guarded: Callable[..., Any], is_wanted: Callable[[int], bool]) -> None:
        self.seconds = 0.0  # spent here
        self._layers, self._guarded, self._is_wanted = layers, guarded, is_wanted
        self._rows: dict[int, _Row] = {}
        self._open: list[int] = []
        self._outputs: list[_Output] = []
        self._hooks: list[Any] = []
        self._latest: tuple[weakref.ref[Tensor], int, _Output] | None = None

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        started = time.perf_counter()
        if self._open and self._layers.is_stray(args[0]):
            return None
        layer = self._layers.identify(args[0], self._open[-1] if self._open else None)
        if self._open and self._open[-1] == layer:  # the module inside a wrapper
            return None
        if not self._is_wanted(layer):
            self._open.append(layer)
            return lambda result, error: self._passed_over()
        if (row := self._rows.get(layer)) is None:
            self._layers.announce(layer)
            with torch_private.without_function_modes():
                inputs = tuple(map(measure.describe, tensors_among(args[1:], kwargs)[:MAX_TENSORS]))
            row = self._rows[layer] = _Row(inputs)
        row.calls += 1
        self._open.append(layer)
        self.seconds += time.perf_counter() - started
        return lambda result, error: self._returned(row, result)

    def _passed_over(self) -> None:
        self._open.pop()

    def _returned(self, row: _Row, result: Any) -> None:
        started = time.perf_counter()
        self._open.pop()
        if len(row.outputs) < MAX_CALLS:
            with Unobserved():
                row.outputs.append([self._output(tensor) for tensor in tensors_in(result)[:MAX_TENSORS]])
        self.seconds += time.perf_counter() - started

    def _output(self, tensor: Tensor) -> _Output:
        version = None if tensor.grad_fn is None else torch_private.version_in_graph(tensor)
        if self._latest and self._latest[0]() is tensor and self._latest[1] == version:
            return self._latest[2]  # a container returns what its last child did
        output = _Output(tensor)
        self._outputs.append(output)
        if version is not None:
            self._latest = weakref.ref(tensor), version, output
            if output.range is not None:
                self._hook(tensor, output)
        return output

    def _hook(self, tensor: Tensor, output: _Output) -> None:
        # An in-place op on a view rewrites its history, and the view's own hook would never run.
        base = torch_private.view_base(tensor)
        if base is not None and base.grad_fn is not None and base.numel() == tensor.numel():
            tensor = base
        self._hooks.append(tensor.register_hook(_GradientHook(self, output)))

    def _gradient_arrived(self, output: _Output, gradient: Tensor | None) -> None:
        if torch_private.is_transformed():
            return
        started = time.perf_counter()
        if gradient is not None:
            with Unobserved():
                output.gradient = range_and_norm_of(gradient)
        self.seconds += time.perf_counter() - started

    def readings(self) -> Iterator[Reading]:
        for output in self._outputs:
            yield from filter(None, (output.range, output.gradient))

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def rows(self, norms: dict[int, float], scale: float) -> list[LayerSample]:
        """Once the readings are read. `norms` are those of the gradients, by the id of their parameter."""
        rows, below = [], dict[int, dict[int, float]]()
        for layer, row in self._rows.items():
            module = self._layers.module(layer)
            own = _norms_below(module, norms, below) if module is not None and norms else {}
            rows.append(_summarise(layer, row, list(own.values()), scale))
        return rows


class _GradientHook:
    __torch_unserializable__ = True  # or torch.save of the tensor would warn about its hook

    def __init__(self, sampler: Sampler, output: _Output) -> None:
        self._sampler, self._output = weakref.ref(sampler), output

    @torch_private.never_compiled
    def __call__(self, gradient: Tensor | None) -> None:
        if (sampler := self._sampler()) is not None:
            sampler._guarded(sampler._gradient_arrived, self._output, gradient)


def _norms_below(
    module: nn.Module, norms: dict[int, float], known: dict[int, dict[int, float]]
) -> dict[int, float]:
    """Those of its parameters and its descendants'. `known` has them by the id of the modules met so far."""
    if (found := known.get(id(module))) is None:
        children, parameters, _ = torch_private.own_members(module)
        found = known[id(module)] = {key: norms[key] for key in map(id, parameters.values()) if key in norms}
        for child in children.values():
            if child is not None:
                found.update(_norms_below(child, norms, known))
    return found


def _summarise(layer: int, row: _Row, parameter_norms: list[float], scale: float) -> LayerSample:
    outputs = []
    for position, first in enumerate(row.outputs[0] if row.outputs else ()):
        ranges = [call[position].range for call in row.outputs if position < len(call)]
        outputs.append(_with_range(first.info, [value for item in ranges if item for value in item.values]))
    measured = [output for call in row.outputs for output in call]
    graded = [(output, output.gradient.values) for output in measured if output.gradient]
    bounds = [value / scale for _, values in graded for value in values[:2]]
    return LayerSample(
        layer=layer,
        inputs=row.inputs,
        outputs=tuple(outputs),
        calls=row.calls,
        forward=_state(output.range.values for output in measured if output.range),
        backward=_state([bounds, parameter_norms]),
        output_grad=_with_range(graded[0][0].info, bounds) if graded else None,
        output_grad_norm=total_norm([values[2] for _, values in graded]) / scale if graded else None,
        grad_norm=total_norm(parameter_norms) if parameter_norms else None,
    )


def _state(groups: Iterable[list[float]]) -> State:
    return state_of(*[value for group in groups for value in group])


def _with_range(info: TensorInfo, values: list[float]) -> TensorInfo:
    if not values:
        return info
    low, high = (math.nan, math.nan) if any(map(math.isnan, values)) else (min(values), max(values))
    return TensorInfo(info.shape, info.dtype, info.device, info.name, info.requires_grad, low, high)
