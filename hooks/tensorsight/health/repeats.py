"""One batch over and over, by accident. A batch that is made once and kept is meant to repeat."""

from __future__ import annotations

import contextlib
import dis
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from tensorsight.capture import frames, measure
from tensorsight.capture.batches import Batch
from tensorsight.capture.patches import Args, Kwargs, replaced
from tensorsight.capture.structures import tensors_among
from tensorsight.capture.weak import Weak
from tensorsight.health.base import Health, HealthCheck
from tensorsight.step.events import Leeway, RestPoint
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import Location

REPEATS, MAX_BATCHES = 8, 64
_SEEDERS = (
    *(("torch", "manual_seed"), ("torch.random", "manual_seed"), ("random", "seed")),
    *(("numpy.random", "seed"), ("numpy.random", "default_rng")),
)


@dataclass
class _Repeats:
    """The latest batches that were taken at one line, all with the same indices."""

    line: Location
    indices: list[int]
    sums: list[float] = field(default_factory=list)  # of the model's inputs
    repeats: int = 0


class SameBatch(HealthCheck):
    """A loader that is begun anew for each step, perhaps beside other loaders."""

    is_for_first_steps = True

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._batches = 0
        self._series: dict[Location, _Repeats] = {}
        self._taken: tuple[_Repeats, int] | None = None  # a repeat, and its data set's size

    def batch_taken(self, batch: Batch) -> None:
        self._batches += 1
        self.listen(self._batches <= MAX_BATCHES)
        stack, dataset = frames.user_stack(limit=1), batch.dataset and batch.dataset()
        indices = [item for item in batch.indices if type(item) is int]
        if not indices or (line := frames.innermost(stack)) is None:
            return
        if (series := self._series.get(line)) is None or series.indices != indices:
            self._series[line] = _Repeats(line, indices)
        elif _calls_next(stack[0]) and hasattr(type(dataset), "__len__"):
            self._taken = self._taken or (series, len(dataset))  # type: ignore[arg-type]
            self.lifecycle.end_routine()

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(self._taken is None)

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if self.step > self.began + MAX_BATCHES:
            self.listen(False)
        if self._taken is None or not (module.training and _is_trained(module)):
            return
        (series, samples), self._taken = self._taken, None
        sums = _sums(args, kwargs, size) if samples >= 2 * (size := len(series.indices)) else []
        series.repeats, series.sums = (series.repeats + 1 if sums and sums == series.sums else 1), sums
        if series.repeats == REPEATS:
            self.findings.add(
                "same-batch-every-step",
                self.step,
                None,
                f"Every step trains on the same {size:,} of the data set's {samples:,} samples",
                "loop over the loader, or make its iterator once, outside the loop",
                series.line,
                cause=f"the last {REPEATS} batches were each the first of a new iterator",
            )


def _is_trained(module: nn.Module) -> bool:
    """Unlike a data set's transforms and a frozen encoder, which may be called before the model."""
    return torch.is_grad_enabled() and any(item.requires_grad for item in module.parameters())


def _calls_next(site: frames.Instruction) -> bool:
    """A `for` loop that is left after one batch, or a trainer that limits its batches, means to."""
    code, offset = site
    return frames.is_own(code.co_filename) and dis.opname[code.co_code[offset]] != "FOR_ITER"


class SameSample(HealthCheck):
    """A data set that gives one sample for every index. It is cleared by the first batch that shows two."""

    is_for_first_steps = True

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._batches = 0

    def batch_taken(self, batch: Batch) -> None:
        size, dataset = len(batch.indices), batch.dataset and batch.dataset()
        is_varied = size > 1 and len({item for item in batch.indices if type(item) is int}) == size
        with Unobserved():
            tensors = [item for reference in batch.tensors if (item := reference()) is not None]
            is_same = is_varied and _are_all_alike(tensors, size)
        self._batches += 1
        self.listen(is_same and self._batches < REPEATS)
        if is_same and self._batches == REPEATS and self.lifecycle.counter.trains:
            self.findings.add(
                "same-batch-every-step",
                self.step,
                None,
                f"{type(dataset).__name__} has given the same sample for every index of {REPEATS} batches",
                "make its __getitem__ use the index that it is given",
                frames.innermost(frames.user_stack(limit=1)),
            )


def _are_all_alike(batch: list[torch.Tensor], size: int) -> bool:
    """A sample of only zeros or ones is a placeholder, as in a benchmark."""
    if not all(measure.is_dense(item) and item.is_cpu and item.shape[:1] == (size,) for item in batch):
        return False
    are_alike = all(torch.equal(item[1:], item[:-1]) for item in batch)
    return are_alike and any(bool((item[0] != item.flatten()[:1]).any()) for item in batch)


class Reseeding(HealthCheck):
    """A generator that is seeded anew for each step. Seeding is looked for only once new tensors repeat."""

    is_for_first_steps = True

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._first: tuple[int, Weak[torch.Tensor], list[float]] | None = None  # a step, its input, its sums
        self._repeats = 0
        self._seeded_at: frames.Stack = ()
        self._patches = contextlib.ExitStack()

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if self._first is None and self.step > self.began + MAX_BATCHES:  # every model is frozen
            self.listen(False)
            return
        is_called_again = self._first is not None and self._first[0] + self._repeats == self.step
        if is_called_again or not (_is_trained(module) and (inputs := tensors_among(args, kwargs))):
            return
        if self._first is None:
            self._first = self.step, Weak(inputs[0]), _sums(args, kwargs)
            return
        is_same = (
            self._first[1]() is not inputs[0] and self._first[2] and self._first[2] == _sums(args, kwargs)
        )
        stack, self._seeded_at = self._seeded_at, ()
        goes_on = bool(is_same and (stack or not self._repeats))
        self._repeats += 1
        if goes_on and self._repeats == 1:
            for name, attribute in _SEEDERS:
                if attribute in vars(owner := sys.modules.get(name, sys)):
                    self._patches.enter_context(
                        replaced(owner, attribute, self._noting(vars(owner)[attribute]))
                    )
        elif goes_on and self._repeats == REPEATS // 2:
            self.findings.add(
                "same-batch-every-step",
                self.step,
                None,
                "The random generator is seeded anew for each step, so every step draws the same batch",
                "seed it once, before the loop",
                frames.innermost(stack),
            )
        self.listen(goes_on and self._repeats < REPEATS // 2)

    def _noting(self, seed: Callable[..., Any]) -> Callable[..., Any]:
        def seed_and_note(*args: Any, **kwargs: Any) -> Any:
            self._seeded_at = frames.user_stack(limit=1)
            return seed(*args, **kwargs)

        return seed_and_note

    def came_to_rest(self, rest: RestPoint) -> None:
        self.listen(not self._repeats)

    def listen(self, listens: bool) -> None:
        if not (listens and self.health.is_on):
            self._patches.close()
        super().listen(listens)


def _sums(args: Args, kwargs: Kwargs, size: int | None = None) -> list[float]:
    """Of a call's inputs, or of those with a batch of this size. It waits for the device."""
    with Unobserved():
        inputs = [item for item in tensors_among(args, kwargs) if measure.numbers_of(item) is item]
        wanted = [item for item in inputs if size is None or size in item.shape[:2]]
        return [float(next(measure.pieces(item)).sum(dtype=torch.float32)) for item in wanted[:2]]
