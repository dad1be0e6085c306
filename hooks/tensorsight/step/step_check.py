"""The check of every step: the loss, the gradients and the buffers, read in one transfer for each device."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.readings import Reading, norms_of, read, total_norm
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step.model_snapshot import ModelSnapshot, is_checked_buffer
from tensorsight.step.tape import Entry
from tensorsight.torch_private import Unobserved

MAX_SHARES = 4096


class Buffer(NamedTuple):
    module: nn.Module
    name: str
    tensor: Tensor
    before: Tensor | None  # its value before the step's first call


@dataclass
class BackwardCheck:
    """What was read when a backward ended, with a GradScaler's scale divided out."""

    loss: float | None
    loss_is_spoiled: bool
    gradient_norms: list[float]  # in the order of `graded`
    total_norm: float
    scale: float | None  # a GradScaler's
    graded: list[Tensor]  # the parameters that have a gradient
    spoiled_parameters: list[Tensor]  # those with a non-finite gradient
    spoiled_buffers: list[Buffer]
    loss_dtype: torch.dtype | None
    share_is_spoiled: bool | None = None  # what this rank put into FSDP's sums, if there were any
    entry: Entry | None = None  # the backward's. A step in which all is finite may have none
    beside: Sequence[Entry] = ()  # what is on the tape but had no part in this backward

    @functools.cached_property
    def norms(self) -> dict[int, float]:
        """Of the gradients, by the id of their parameter."""
        return dict(zip(map(id, self.graded), self.gradient_norms, strict=True))


class StepCheck:
    """Reads what a backward or a call has left, and says which of it is no longer finite."""

    def __init__(self) -> None:
        # Buffers that are non-finite at first or on purpose, and models that return NaN on purpose.
        self.excused: WeakIdMap[bool] = WeakIdMap()
        self.shares: list[Reading] = []  # of this rank's gradients, as they went into this backward's sums

    def probe_share(self, share: object) -> None:
        """After FSDP's reduce-scatter, the rank that made a NaN may hold none of it."""
        if isinstance(share, Tensor) and len(self.shares) < MAX_SHARES:
            with Unobserved():
                if (values := measure.floats_of(share)) is not None:
                    self.shares.append(Reading(measure.extremes(values)))

    def after_backward(
        self,
        losses: list[Tensor],
        parameters: Sequence[Tensor],
        gradients: Sequence[Any],
        models: list[ModelSnapshot],
        scale: Tensor | None,
        others: Iterable[Reading],
    ) -> BackwardCheck:
        """Call it inside `Unobserved`. `others` are read in the same transfer."""
        graded, gradients = measure.floats_of_gradients(parameters, gradients)
        ranges = [reading for loss in losses if (reading := probe(loss)) is not None]
        norms = norms_of(gradients)
        scales = Reading([] if scale is None else [scale.reshape(())])
        shares, self.shares = self.shares, []
        spoiled_buffers = self._read_with_buffers(models, [*ranges, norms, scales, *shares, *others])
        factor = scales.values[0] if scales.values and 0 < scales.values[0] < math.inf else 1.0
        unscaled = norms.values if factor == 1.0 else [norm / factor for norm in norms.values]
        values_read = [value for reading in ranges for value in reading.values]
        shared = [value for reading in shares for value in reading.values]
        return BackwardCheck(
            loss=sum(values_read) if 0 < len(values_read) == len(losses) == len(ranges) else None,
            loss_is_spoiled=not all(map(math.isfinite, values_read)),
            gradient_norms=unscaled,
            total_norm=total_norm(unscaled),
            scale=None if scale is None else factor,
            graded=list(graded),
            spoiled_parameters=[graded[index] for index in _confirmed(gradients, norms)],
            spoiled_buffers=spoiled_buffers,
            loss_dtype=losses[0].dtype if losses else None,
            share_is_spoiled=not all(map(math.isfinite, shared)) if shares else None,
        )

    def without_backward(self, models: list[ModelSnapshot], others: Iterable[Reading]) -> list[Buffer]:
        with Unobserved():
            return self._read_with_buffers(models, list(others))

    def excuse(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.excused.set(buffer.tensor, True)

    def _read_with_buffers(self, models: list[ModelSnapshot], readings: list[Reading]) -> list[Buffer]:
        buffers: dict[int, Buffer] = {}
        for state in models:
            for module, earlier_buffers in state.buffer_owners() if state.copies else ():
                current = torch_private.own_members(module)[2]
                for name, earlier in earlier_buffers.items():
                    now = current[name] if name in current else None  # noqa: SIM401 - scripted: no `get`
                    if now is not None and id(now) not in buffers and self._is_watched(now):
                        buffers[id(now)] = Buffer(module, name, now, state.copies.get(id(earlier)))
        if not buffers:
            read(readings)
            return []
        listed = list(buffers.values())
        tensors = [buffer.tensor for buffer in listed]
        norms = norms_of(tensors)
        read([*readings, norms])
        spoiled = [listed[index] for index in _confirmed(tensors, norms)]
        self.excuse(item for item in spoiled if item.before is None or not measure.is_finite(item.before))
        return [buffer for buffer in spoiled if not self.excused.get(buffer.tensor)]

    def _is_watched(self, tensor: Tensor) -> bool:
        return is_checked_buffer(tensor) and not self.excused.get(tensor)


def probe(tensor: Tensor) -> Reading | None:
    """The one value of a scalar, and else the range. Call it inside `Unobserved`."""
    values = measure.floats_of(tensor)
    if values is None:
        return None
    if values.dim() == 0:
        return Reading([values.detach()])
    return Reading([values.detach().reshape(())] if values.numel() == 1 else measure.extremes(values))


def spoiled_among(tensors: list[Tensor]) -> list[Tensor]:
    with Unobserved():
        owners, floats = measure.floats_among(tensors, tensors)
        norms = norms_of(floats)
        read([norms])
        return [owners[index] for index in _confirmed(floats, norms)]


def _confirmed(tensors: Sequence[Tensor], norms: Reading) -> list[int]:
    """A norm can overflow though every element is finite."""
    if math.isfinite(sum(norms.values)):
        return []
    return [
        index
        for index, norm in enumerate(norms.values)
        if math.isnan(norm) or (math.isinf(norm) and not measure.is_finite(tensors[index]))
    ]
