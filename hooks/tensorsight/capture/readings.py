"""Statistics that stay on their device until one transfer reads them all.

The functions that take tensors expect to run inside `Unobserved`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture.measure import extremes, numbers_of
from tensorsight.trace.metrics import Metric
from tensorsight.trace.records import State

_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32}
PINNING = ("cuda", "xpu")
_WITHOUT_DOUBLES = ("mps", "xpu")  # some of the latter
_is_on_cpu = operator.attrgetter("is_cpu")
_home_of = operator.attrgetter("device", "dtype")


class Reading:
    """A few numbers on a device. `values` has them once they are read, before any that were `known`.

    The CPU's are read at once. A scalar that is kept may split a gap in the heap that a layer's output would
    have filled, so that the heap grows for that step, and its new pages cost more than the statistics do.
    """

    __slots__ = ("scalars", "values")

    def __init__(self, scalars: Sequence[Tensor], *known: float) -> None:
        self.scalars, self.values = scalars, [*known]
        if all(map(_is_on_cpu, scalars)):
            self.scalars, self.values[:0] = (), map(Tensor.item, scalars)


class VectorReading(Reading):
    """A vector on a device, too long for a list. Once it is read, `vector` is on the host."""

    __slots__ = ("vector",)

    def __init__(self, vector: Tensor) -> None:
        self.scalars, self.values, self.vector = () if vector.is_cpu else [vector], [], vector


def range_of(tensor: Tensor) -> Reading | None:
    """The least and the greatest element."""
    values = numbers_of(tensor)
    return None if values is None else Reading(extremes(values))


def norms_of(tensors: Sequence[Tensor]) -> Reading:
    """The 2-norm of each of some results of `floats_of`, in one kernel for each device and dtype."""
    groups = by_home(tensors)
    if len(groups) == 1:
        return Reading(_norms_of_alike(tensors))
    scalars = list(tensors)
    for indices in groups.values():
        for index, norm in zip(indices, _norms_of_alike([tensors[index] for index in indices]), strict=True):
            scalars[index] = norm
    return Reading(scalars)


def _norms_of_alike(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    norms: Sequence[Tensor] = torch_private.foreach_norm(tensors, 2, dtype=_WIDER.get(tensors[0].dtype))
    return norms


def metric_of(metric: Metric, values: Tensor) -> Reading:
    """What a result of `floats_of` contributes to a metric."""
    if metric.measure is None:
        return Reading([torch.linalg.vector_norm(values, dtype=_WIDER.get(values.dtype))])
    return Reading(metric.measure(values), values.numel())


def pooled(metric: Metric, readings: Mapping[int, Reading], keys: Iterable[int]) -> float | None:
    """The metric over those of some tensors that were measured, once they have been read."""
    parts = [readings[key].values for key in keys if key in readings]
    return (metric.pool or total_norm)(*zip(*parts, strict=True)) if parts else None


def by_home(tensors: Sequence[Tensor]) -> Mapping[tuple[torch.device, torch.dtype], Sequence[int]]:
    """The places of the tensors of each device and dtype."""
    homes = list(map(_home_of, tensors))
    if homes and homes.count(homes[0]) == len(homes):
        return {homes[0]: range(len(homes))}
    groups = defaultdict(list)
    for index, home in enumerate(homes):
        groups[home].append(index)
    return groups


def read(readings: Iterable[Reading]) -> None:
    """Fill in `values`, with one transfer for each device."""
    unread = [reading for reading in readings if reading.scalars]
    if any(isinstance(reading, VectorReading) for reading in unread):
        Transfer(unread, pinned=False).finish()
    else:
        _hand_out(read_scalars([scalar for reading in unread for scalar in reading.scalars]), _claim(unread))


def _claim(readings: list[Reading]) -> list[tuple[Reading, int]]:
    counted = [(reading, len(reading.scalars)) for reading in readings]
    for reading in readings:
        reading.scalars = ()
    return counted


def _hand_out(values: list[float], counted: list[tuple[Reading, int]]) -> None:
    start = 0
    for reading, count in counted:
        reading.values[:0], start = values[start : start + count], start + count


class Transfer:
    """A copy of readings to the host. If its memory is pinned, the host does not wait until `finish`."""

    def __init__(self, readings: list[Reading], *, pinned: bool = True) -> None:
        blocks: dict[torch.device, list[VectorReading]] = defaultdict(list)
        for block in sorted((each for each in readings if isinstance(each, VectorReading)), key=_dtype_name):
            blocks[block.vector.device].append(block)
            block.scalars = ()
        scalars = [scalar for reading in readings for scalar in reading.scalars]
        vectors = {
            vector.device: (order, vector) for order, vector in _one_vector_each(scalars, by_home(scalars))
        }
        self._parts = []
        for device in vectors | blocks:
            order, head = vectors.get(device, ([], None))
            own = blocks.get(device, [])
            vector = _joined([*([] if head is None else [head]), *(block.vector for block in own)])
            host = vector.to("cpu", non_blocking=pinned)
            self._parts.append(
                (order, own, host, _event_after(vector) if pinned and not vector.is_cpu else None)
            )
        self._count, self._readings = len(scalars), _claim(readings)

    @classmethod
    def begin(cls, readings: list[Reading]) -> Transfer | None:
        """None unless every device has pinned memory. Then the readings are left for `read`."""
        kinds = {scalar.device.type for reading in readings for scalar in reading.scalars[:1]}
        return cls(readings) if kinds - {"cpu"} and kinds <= {"cpu", *PINNING} else None

    def finish(self) -> None:
        values = [0.0] * self._count
        for order, blocks, host, event in self._parts:
            if event is not None:
                event.synchronize()
            head, *vectors = host.split_with_sizes([len(order), *(block.vector.numel() for block in blocks)])
            for index, value in zip(order, head.tolist(), strict=True):
                values[index] = value
            for block, vector in zip(blocks, vectors, strict=True):
                block.vector = vector
        _hand_out(values, self._readings)


def _dtype_name(block: VectorReading) -> str:
    return str(block.vector.dtype)


def _joined(vectors: list[Tensor]) -> Tensor:
    """Of one device. Each run of one dtype is joined first, or converting would take a kernel for each."""
    runs = [list(run) for _, run in itertools.groupby(vectors, _home_of)]
    parts = [torch.cat(run) if len(run) > 1 else run[0] for run in runs]
    if len(parts) == 1:
        return parts[0]
    widest = torch.float32 if parts[0].device.type in _WITHOUT_DOUBLES else torch.float64
    return torch.cat([part.to(widest) for part in parts])


def _event_after(tensor: Tensor) -> Any:
    """Of what has been queued so far on its device's present stream."""
    return torch.get_device_module(tensor.device).current_stream(tensor.device).record_event()


def read_scalars(scalars: list[Tensor]) -> list[float]:
    """With one transfer for each device."""
    if all(map(_is_on_cpu, scalars)):  # there is nothing to wait for, and a stack costs more than the norms
        return list(map(Tensor.item, scalars))
    groups = by_home(scalars)
    if len(groups) == 1:
        return torch.stack(scalars).tolist()
    values = [0.0] * len(scalars)
    for order, vector in _one_vector_each(scalars, groups):
        for index, value in zip(order, vector.tolist(), strict=True):
            values[index] = value
    return values


def _one_vector_each(
    scalars: list[Tensor], groups: Mapping[tuple[torch.device, torch.dtype], Sequence[int]]
) -> list[tuple[list[int], Tensor]]:
    """For each device, the places of its scalars and a vector of them, queued before any is awaited."""
    devices = defaultdict(list)
    for (device, _), indices in groups.items():
        devices[device].append(indices)
    vectors = []
    for parts in devices.values():
        stacks = [torch.stack([scalars[index] for index in indices]) for indices in parts]
        vectors.append(([index for indices in parts for index in indices], _joined(stacks)))
    return vectors


def state_of(*numbers: float) -> State:
    if math.isfinite(sum(numbers)):
        return "ok"
    if any(map(math.isnan, numbers)):
        return "nan"
    return "inf" if any(map(math.isinf, numbers)) else "ok"


def total_norm(norms: Sequence[float]) -> float:
    return math.nan if math.isnan(sum(norms)) else math.hypot(*norms)
