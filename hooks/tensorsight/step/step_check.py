"""The check of every step: the loss, the gradients and the buffers, read in one transfer for each device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.readings import Reading, norms_of, read, total_norm
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.step.model_snapshot import ModelSnapshot, checked_buffers
from tensorsight.step.tape import Entry, Tape
from tensorsight.torch_private import Unobserved

MAX_SHARES = 4096

T = TypeVar("T")


class Pending(NamedTuple, Generic[T]):
    """A check whose numbers are still on the device."""

    readings: list[Reading]
    conclude: Callable[[], T]  # once they have been read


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
    tape: Tape | None = None  # as it was then, if there is an entry
    references: Sequence[Weak[Tensor]] = ()  # to all the parameters that it could reach
    beside: Sequence[Entry] = ()  # what is on the tape but had no part in this backward
    is_outdated: bool = False  # a routine has held it back, and the gradients have changed since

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
    ) -> Pending[BackwardCheck]:
        """Call it inside `Unobserved`."""
        graded, gradients = measure.floats_of_gradients(parameters, gradients)
        ranges = [reading for loss in losses if (reading := probe(loss)) is not None]
        norms, buffers = norms_of(gradients), self.of_buffers(models)
        scales = Reading([] if scale is None else [scale.reshape(()).clone()])  # a scaler changes its own
        shares, self.shares = self.shares, []
        count, dtype = len(losses), losses[0].dtype if losses else None

        def conclude() -> BackwardCheck:
            factor = scales.values[0] if scales.values and 0 < scales.values[0] < math.inf else 1.0
            unscaled = norms.values if factor == 1.0 else [norm / factor for norm in norms.values]
            values = [value for reading in ranges for value in reading.values]
            shared = [value for reading in shares for value in reading.values]
            return BackwardCheck(
                loss=sum(values) if 0 < len(values) == count == len(ranges) else None,
                loss_is_spoiled=not all(map(math.isfinite, values)),
                gradient_norms=unscaled,
                total_norm=total_norm(unscaled),
                scale=factor if scales.values else None,
                graded=list(graded),
                spoiled_parameters=[graded[index] for index in _confirmed(gradients, norms)],
                spoiled_buffers=buffers.conclude(),
                loss_dtype=dtype,
                share_is_spoiled=not all(map(math.isfinite, shared)) if shares else None,
            )

        return Pending([*ranges, norms, scales, *shares, *buffers.readings], conclude)

    def excuse(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            self.excused.set(buffer.tensor, True)

    def of_buffers(self, models: Sequence[ModelSnapshot]) -> Pending[list[Buffer]]:
        """Those that have turned non-finite. Call it inside `Unobserved`."""
        buffers: dict[int, Buffer] = {}
        for state in models:
            for module, earlier_buffers in state.buffer_owners() if state.copies else ():
                current = torch_private.own_members(module)[2]
                for name, earlier in earlier_buffers.items():
                    now = current[name] if name in current else None  # noqa: SIM401 - scripted: no `get`
                    if now is not None and id(now) not in buffers and not self.excused.get(now):
                        buffers[id(now)] = Buffer(module, name, now, state.copies.get(id(earlier)))
        tensors = checked_buffers(buffer.tensor for buffer in buffers.values())
        listed, norms = [buffers[id(tensor)] for tensor in tensors], norms_of(tensors)

        def conclude() -> list[Buffer]:
            spoiled = [listed[index] for index in _confirmed(tensors, norms)]
            with Unobserved():
                self.excuse(
                    item for item in spoiled if item.before is None or not measure.is_finite(item.before)
                )
            return [buffer for buffer in spoiled if not self.excused.get(buffer.tensor)]

        return Pending([norms], conclude if listed else list)


def probe(tensor: Tensor) -> Reading | None:
    """The one value of a scalar, and else the range. Call it inside `Unobserved`."""
    values = measure.floats_of(tensor)
    if values is None:
        return None
    if values.dim() == 0:
        return Reading([values.detach()])
    return Reading([values.detach().reshape(())] if values.numel() == 1 else measure.extremes(values))


def check_of(tensors: list[Tensor]) -> Pending[list[Tensor]]:
    """Those that are not finite. It keeps none of them alive."""
    with Unobserved():
        owners, floats = measure.floats_among(tensors, tensors)
        norms, references = norms_of(floats), list(map(Weak, owners))

    def conclude() -> list[Tensor]:
        alive = [reference() for reference in references]
        return [tensor for index in _confirmed(alive, norms) if (tensor := alive[index]) is not None]

    return Pending([norms], conclude)


def spoiled_among(tensors: list[Tensor]) -> list[Tensor]:
    """Waits for the device."""
    check = check_of(tensors)
    with Unobserved():
        read(check.readings)
    return check.conclude()


def _confirmed(tensors: Sequence[Tensor | None], norms: Reading) -> list[int]:
    """A norm can overflow though every element is finite."""
    if math.isfinite(sum(norms.values)):
        return []
    with Unobserved():
        return [
            index
            for index, (norm, tensor) in enumerate(zip(norms.values, tensors, strict=True))
            if math.isnan(norm) or (math.isinf(norm) and tensor is not None and not measure.is_finite(tensor))
        ]
