"""Which samples a DataLoader's latest batches were made of."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.weak import Weak, WeakIdMap

REMEMBERED = 4  # a trainer may fetch ahead, and take from several loaders
MAX_AHEAD = 1024
MAX_TENSORS = 8


class Batch(NamedTuple):
    dataset: Weak[Any] | None  # None for a list, which cannot be held weakly
    indices: list[Any]
    tensors: list[Weak[Tensor]]


class Batches:
    def __init__(self) -> None:
        self.latest: tuple[Batch, ...] = ()  # the newest first
        self._drawn: WeakIdMap[dict[int, Any]] = WeakIdMap()  # by a loader's iterator and the batch's number

    def drawn(self, iterator: Any, indices: Any) -> None:
        """The sampler has given the indices of a batch, which a worker may fetch much later."""
        ahead = self._drawn.get(iterator)
        if ahead is None or len(ahead) > MAX_AHEAD:
            self._drawn.set(iterator, ahead := {})
        ahead[torch_private.batch_numbers(iterator)[0]] = indices

    def taken(self, iterator: Any, batch: Any) -> Batch | None:
        indices = (self._drawn.get(iterator) or {}).pop(torch_private.batch_numbers(iterator)[1], None)
        if type(indices) is list and indices and indices[0] is not None:  # else it is an IterableDataset
            dataset = None
            with contextlib.suppress(TypeError):
                dataset = Weak(torch_private.dataset_of(iterator))
            tensors = list(map(Weak, tensors_in(batch)[:MAX_TENSORS]))
            self.latest = Batch(dataset, indices, tensors), *self.latest[: REMEMBERED - 1]
            return self.latest[0]
        return None
