"""Remembers, for each storage of a replay, where its non-finite elements came from.

Going by storage covers views and in-place ops. Mostly all the NaNs of a storage have one origin. Where they
have several, as when missing data meets a real fault, a mask says which elements have which.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from tensorsight.capture import measure
from tensorsight.capture.frames import Stack
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan.explain.derivatives import Hazard
from tensorsight.nan.explain.phrases import Explanation
from tensorsight.step.tape import Entry
from tensorsight.trace.records import Phase, TensorInfo

Kind = Literal["nan", "+inf", "-inf"]
StorageKey = int  # a serial number: addresses are used again

KL = "distributions/kl.py"  # which writes an infinite divergence as a constant
MAX_MARKS = 8  # of one kind on one storage; later origins are put down to the last of them

_TESTS: list[tuple[Kind, Callable[[Tensor], Tensor]]] = [
    ("nan", Tensor.isnan),
    ("+inf", Tensor.isposinf),
    ("-inf", Tensor.isneginf),
]
_keys: WeakIdMap[StorageKey] = WeakIdMap()
_serials = itertools.count(1)


class Forward(NamedTuple):
    """What a backward op may need of its forward op. The operands themselves would undo checkpointing."""

    order: int
    operands: tuple[TensorInfo, ...]
    hazard: Hazard | None


@dataclass(slots=True)
class TracedOp:
    """Where an op ran. For a backward op, that is where its forward op ran."""

    op: str
    phase: Phase
    stack: Stack
    module: str | None
    entry: Entry
    forward: Forward | None = None  # of an op whose derivative can fail
    inside: Stack = ()  # the user's frames in a custom backward
    is_hook: bool = False  # the op is the user's own, in a gradient hook
    home: str = ""  # the file of the torch optimizer or distribution that it ran in, such as `optim/adam.py`
    is_direct: bool = False  # the innermost frame called a tensor function, not a layer or an optimizer


@dataclass(slots=True, eq=False)
class Origin:
    order: int
    site: TracedOp
    how: Literal["made", "deliberate", "external"]
    result: TensorInfo
    first_index: tuple[int, ...] | None
    operands: tuple[TensorInfo, ...] = ()
    explanation: Explanation = field(default_factory=Explanation)
    storage: StorageKey | None = None  # of an external tensor
    is_like_mask: bool = False  # an external -inf, which may be a bias or masked logits
    mask: Origin | None = None  # of the deliberate constant that the op made worse


class Taint(NamedTuple):
    origin: Origin
    site: TracedOp
    previous: Taint | None

    def rank(self) -> tuple[bool, bool, int]:
        return self.origin.how == "deliberate", self.origin.is_like_mask, self.origin.order

    def path(self) -> list[TracedOp]:
        sites = []
        taint: Taint | None = self
        while taint is not None:
            sites.append(taint.site)
            taint = taint.previous
        return sites[::-1]


@dataclass(slots=True, eq=False)
class Suspect:
    """The elements of one input that have one kind and one origin."""

    operand: int  # its place among the op's inputs
    kind: Kind
    where: Tensor = field(repr=False)
    taint: Taint


class Share(NamedTuple):
    kind: Kind
    taint: Taint
    where: Tensor


@dataclass(slots=True)
class _Mark:
    kind: Kind
    taint: Taint
    elements: Tensor | None  # a mask over the whole storage; None for all of this kind


def storage_key(tensor: Tensor) -> StorageKey | None:
    values = tensor if measure.is_dense(tensor) else measure.floats_of(tensor)
    if values is None:
        return None
    storage = values.untyped_storage()
    if _keys.get(storage) is None:
        _keys.set(storage, next(_serials))
    return _keys.get(storage)


def non_finite(tensor: Tensor) -> Iterator[tuple[Kind, Tensor]]:
    values = measure.widened(tensor)
    if values is None or measure.is_finite(values):
        return
    for kind, test in _TESTS:
        if (where := test(values)).any():
            yield kind, where


def first_index(where: Tensor) -> tuple[int, ...]:
    position, index = int(where.flatten().view(torch.uint8).argmax()), []
    for size in reversed(where.shape):
        position, within = divmod(position, size)
        index.append(within)
    return tuple(reversed(index))


class Provenance:
    def __init__(self, unseen: Callable[[Tensor, Tensor, int, TracedOp], Taint]) -> None:
        """`unseen` accounts for elements of a storage of the replay's that no op was seen to write."""
        self._unseen = unseen
        self.ignored: set[StorageKey | None] = set()
        self.made_here: set[StorageKey | None] = set()
        self._marks: WeakIdMap[list[_Mark]] = WeakIdMap()

    def suspects(
        self, tensor: Tensor, operand: int, order: int, site: Callable[[], TracedOp]
    ) -> list[Suspect]:
        values = measure.widened(tensor)
        if values is None or (key := storage_key(tensor)) in self.ignored:
            return []
        storage = _storage_of(tensor, values)
        marks = self._marks.get(storage) or []
        suspects, found = [], list(non_finite(values))
        for kind, rest in found:
            for mark in marks:
                if mark.kind == kind and (where := rest & _seen_by(values, mark.elements)).any():
                    suspects.append(Suspect(operand, kind, where, mark.taint))
                    rest = rest & ~where
            if key in self.made_here and rest.any():
                marks = [*marks, _Mark(kind, self._unseen(tensor, rest, order, site()), None)]
                self._marks.set(storage, marks)
                suspects.append(Suspect(operand, kind, rest, marks[-1].taint))
            elif rest.any():
                info = measure.examine(tensor)
                origin = Origin(order, site(), "external", info, first_index(rest), storage=key)
                origin.is_like_mask = kind == "-inf" and len(found) == 1
                is_bias = kind != "nan" and len(found) == 1 and info.min == info.max == 0
                if is_bias or (origin.is_like_mask and info.min is None):
                    origin.how = "deliberate"
                suspects.append(Suspect(operand, kind, rest, Taint(origin, origin.site, None)))
        return suspects

    def forget(self, tensor: Tensor) -> None:
        """The next op that reads it will take it for a tensor from outside."""
        if (values := measure.floats_of(tensor)) is not None:
            self._marks.remove(values.untyped_storage())
            self.made_here.discard(storage_key(values))

    def record(self, tensor: Tensor, shares: list[Share], *, is_new: bool) -> None:
        if is_new:
            self.made_here.add(storage_key(tensor))
        if (values := measure.widened(tensor)) is None:
            return
        storage = _storage_of(tensor, values)
        is_whole = is_new or values.nbytes >= storage.nbytes()
        is_copy = storage is not values.untyped_storage()
        if is_copy or (is_whole and len({share.kind for share in shares}) == len(shares)):
            marks = [_Mark(share.kind, share.taint, None) for share in shares]
        else:
            marks = [] if is_whole else self._marks.get(storage) or []
            for mark in marks:  # the rest of the storage is as it was
                if mark.elements is None or len(mark.elements) != _size_of_storage(values):
                    mark.elements = ~_blank(values)
                _seen_by(values, mark.elements).fill_(False)
            marks = [mark for mark in marks if mark.elements is not None and mark.elements.any()]
            for share in shares:
                _seen_by(values, _mark_for(share, marks, values).elements).logical_or_(share.where)
        if marks:
            self._marks.set(storage, marks)
        else:
            self._marks.remove(storage)


def _storage_of(tensor: Tensor, values: Tensor) -> torch.UntypedStorage:
    """`values` are what `widened` has made of the tensor."""
    return (tensor if measure.is_dense(tensor) else values).untyped_storage()


def _mark_for(share: Share, marks: list[_Mark], values: Tensor) -> _Mark:
    alike = [mark for mark in marks if mark.kind == share.kind]
    for mark in alike:
        if mark.taint.origin is share.taint.origin:
            return mark
    if len(alike) >= MAX_MARKS and alike[-1].taint.rank() <= share.taint.rank():
        return alike[-1]
    marks.append(_Mark(share.kind, share.taint, _blank(values)))
    return marks[-1]


def _size_of_storage(values: Tensor) -> int:
    return values.untyped_storage().nbytes() // values.element_size()


def _blank(values: Tensor) -> Tensor:
    return torch.zeros(_size_of_storage(values), dtype=torch.bool, device=values.device)


def _seen_by(values: Tensor, elements: Tensor | None) -> Tensor:
    """The part of a mask over a storage that one view of the storage covers."""
    if elements is None or len(elements) != _size_of_storage(values):
        return torch.ones((), dtype=torch.bool, device=values.device)
    return elements.as_strided(values.shape, values.stride(), values.storage_offset())
