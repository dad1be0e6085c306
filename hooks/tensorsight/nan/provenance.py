"""Follows non-finite values from op to op, by storage.

Each storage has at most one taint for each kind of value: NaN, +inf and -inf. An op's output inherits a taint from
the input that explains it best, and gets a new origin only if none does. A constant such as a -inf mask is
*deliberate*: the op that turns it into something worse becomes the origin.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from tensorsight.capture import measure
from tensorsight.capture.frames import Stack
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan.ops import OpCall
from tensorsight.nan.phrases import Explanation
from tensorsight.nan.tape import Entry
from tensorsight.trace.records import Phase, TensorInfo

Kind = Literal["nan", "+inf", "-inf"]
StorageKey = int  # a serial number: addresses are used again

_keys: WeakIdMap[StorageKey] = WeakIdMap()
_serials = itertools.count(1)


@dataclass(slots=True)
class Site:
    """Where an op ran. For a backward op, that is where its forward op ran."""

    op: str
    phase: Phase
    stack: Stack
    module: str | None
    entry: Entry
    forward: OpCall | None = None  # the forward op, kept if its derivative is one that can fail
    inside: Stack = ()  # the user's frames in a custom backward or a hook


@dataclass(slots=True)
class Origin:
    order: int
    site: Site
    how: Literal["made", "deliberate", "external"]
    result: TensorInfo
    first_index: tuple[int, ...] | None
    operands: tuple[TensorInfo, ...] = ()
    explanation: Explanation = field(default_factory=Explanation)
    storage: StorageKey | None = None  # of an external tensor
    is_like_mask: bool = False  # an external -inf, which may be a bias or masked logits


class Taint(NamedTuple):
    origin: Origin
    site: Site
    previous: Taint | None

    def rank(self) -> tuple[bool, bool, int]:
        return self.origin.how == "deliberate", self.origin.is_like_mask, self.origin.order

    def path(self) -> list[Site]:
        sites = []
        taint: Taint | None = self
        while taint is not None:
            sites.append(taint.site)
            taint = taint.previous
        return sites[::-1]


@dataclass(slots=True)
class Suspect:
    """The non-finite elements of one kind in one input."""

    kind: Kind
    where: Tensor = field(repr=False)
    taint: Taint


def storage_key(tensor: Tensor) -> StorageKey | None:
    values = tensor if measure.is_dense(tensor) else measure.floats_of(tensor)
    if values is None:
        return None
    storage = values.untyped_storage()
    if _keys.get(storage) is None:
        _keys.set(storage, next(_serials))
    return _keys.get(storage)


def non_finite(tensor: Tensor) -> Iterator[tuple[Kind, Tensor]]:
    values = measure.floats_of(tensor)
    if values is None or measure.is_finite(values):
        return
    for kind, where in (("nan", values.isnan()), ("+inf", values == math.inf), ("-inf", values == -math.inf)):
        if where.any():
            yield kind, where  # type: ignore[misc]


def first_index(where: Tensor) -> tuple[int, ...]:
    position, index = int(where.flatten().to(torch.uint8).argmax()), []
    for size in reversed(where.shape):
        position, within = divmod(position, size)
        index.append(within)
    return tuple(reversed(index))


class Provenance:
    def __init__(self) -> None:
        self.made_here: set[StorageKey] = set()
        self._taints: dict[StorageKey, dict[Kind, Taint]] = {}

    def suspects(self, tensor: Tensor, order: int, site: Callable[[], Site]) -> list[Suspect]:
        key = storage_key(tensor)
        if key is None or (key in self.made_here and key not in self._taints):
            return []
        taints, found = self._taints.get(key, {}), list(non_finite(tensor))
        suspects = []
        for kind, where in found:
            taint = taints.get(kind)
            if taint is None:
                info = measure.examine(tensor)
                origin = Origin(order, site(), "external", info, first_index(where), storage=key)
                origin.is_like_mask = kind == "-inf" and len(found) == 1
                if origin.is_like_mask and not info.min and not info.max:
                    origin.how = "deliberate"
                taint = Taint(origin, origin.site, None)
            suspects.append(Suspect(kind, where, taint))
        return suspects

    def record(self, tensor: Tensor, taints: dict[Kind, Taint], *, is_new: bool) -> None:
        key = storage_key(tensor)
        if key is None:
            return
        if is_new:
            self.made_here.add(key)
        elif measure.is_dense(tensor) and tensor.nbytes < tensor.untyped_storage().nbytes():
            for kind, earlier in self._taints.get(key, {}).items():  # the rest of the storage is as it was
                taints[kind] = min(taints.get(kind, earlier), earlier, key=Taint.rank)
        if taints:
            self._taints[key] = taints
        else:
            self._taints.pop(key, None)


def inherited(call: OpCall, kind: Kind, where: Tensor, suspects: list[Suspect]) -> Taint | None:
    """The taint that accounts for an output's elements of one kind, or None if the op itself made them."""
    if kind != "nan":
        suspects = [suspect for suspect in suspects if suspect.kind != "nan"]
    is_explained = True
    if call.is_elementwise and all(_broadcasts(suspect.where, where) for suspect in suspects):
        suspects = [suspect for suspect in suspects if (suspect.where.to(where.device) & where).any()]
        rest = where
        for suspect in suspects:
            rest = rest & ~suspect.where.to(where.device)
        is_explained = not rest.any()

    def preference(suspect: Suspect) -> tuple[bool, bool, bool, bool, int]:
        deliberate, like_mask, order = suspect.taint.rank()
        return deliberate, like_mask, suspect.kind != kind, call.is_softmax and suspect.kind == "-inf", order

    best = min(suspects, key=preference, default=None)
    if best is None:
        return None
    origin = best.taint.origin
    if origin.how == "deliberate":
        gets_worse = best.kind != kind or (kind != "nan" and where.dim() == 0 and best.where.dim() > 0)
        return best.taint if is_explained and not gets_worse else None
    return None if origin.is_like_mask and call.is_softmax and kind == "nan" else best.taint


def _broadcasts(small: Tensor, large: Tensor) -> bool:
    sizes = zip(reversed(small.shape), reversed(large.shape), strict=False)
    return small.dim() <= large.dim() and all(size in (1, other) for size, other in sizes)
