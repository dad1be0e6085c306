"""Compares the checksums of the first steps, tensor by tensor."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tensorsight.diff.parting import Cause, Parting
from tensorsight.diff.sides import LayerKey, Side
from tensorsight.diff.tolerance import FLOAT32, Tolerance
from tensorsight.trace import text
from tensorsight.trace.records import Checksum, Checksums, Phase

_Key = tuple[str, LayerKey | None, str, int]
_Placed = tuple[LayerKey, Checksum]


class Pair(NamedTuple):
    """One tensor in both runs."""

    step: int
    layer: LayerKey
    a: Checksum
    b: Checksum
    difference: float
    # As a share of its layer's largest tensor of that kind. A gradient that should be zero, as that of a bias
    # before a norm, is all noise, and Adam makes a full-sized update of it.
    in_layer: float
    occurrence: int  # from 1: a layer that is called again has another tensor of this name


def pairs_of(a: Side, b: Side) -> dict[int, list[Pair]]:
    """The tensors of both runs by step, in the order in which run A computed them."""
    theirs = {(each.step, each.call): each for each in b.history.records(Checksums)}
    steps: dict[int, list[Pair]] = defaultdict(list)
    for mine in a.history.records(Checksums):
        if (other := theirs.get((mine.step, mine.call))) is not None:
            steps[mine.step] += _paired(mine.step, dict(_keyed(a, mine)), dict(_keyed(b, other)))
    return steps


def _paired(step: int, mine: dict[_Key, _Placed], theirs: dict[_Key, _Placed]) -> Iterator[Pair]:
    scales: dict[tuple[str, LayerKey], float] = defaultdict(float)
    for layer, item in mine.values():
        if item.kind in ("weight", "weight gradient") and math.isfinite(item.values[0]):
            scales[item.kind, layer] = max(scales[item.kind, layer], item.values[0])
    for key, (layer, item) in mine.items():
        if key in theirs:
            their_layer, other = theirs[key]
            differences = _distance(item, other, 0.0), _distance(item, other, scales[item.kind, layer])
            if their_layer != layer and _likelihood(other) > _likelihood(item):
                layer, item = their_layer, dataclasses.replace(item, module=other.module)
            yield Pair(step, layer, item, other, *differences, key[3])


def _likelihood(gradient: Checksum) -> tuple[int, int]:
    """Ranks the layers that two runs hold responsible for one tensor's gradient, where they disagree.

    One run has then put an op of a surrounding layer in between. The likeliest is the closest layer around
    the one that returned the tensor, or else the outer of the two.
    """
    holds_maker = gradient.name.partition(" of ")[2].startswith(f"{gradient.module}.")
    return len(gradient.module) * holds_maker, -len(gradient.module)


def _keyed(side: Side, record: Checksums) -> Iterator[tuple[_Key, _Placed]]:
    counts: Counter[tuple[str, LayerKey | None, str]] = Counter()
    for item in record.items:
        if item.same_as is not None and 0 <= item.same_as < len(record.items):
            same = record.items[item.same_as]
            item = dataclasses.replace(item, shape=same.shape, dtype=same.dtype, values=same.values)
        if len(item.values) == 5:
            layer = side.key(item.model, item.module)
            key = item.kind, None if item.kind == "gradient" else layer, side.aliased(item.name)
            counts[key] += 1
            yield (*key, counts[key]), (layer, item)


def _distance(a: Checksum, b: Checksum, floor: float) -> float:
    """An estimate of the norm of their difference, as a share of their own."""
    if a.shape != b.shape:
        return math.inf
    are_finite = [math.isfinite(sum(item.values)) for item in (a, b)]
    if not all(are_finite):  # as with a mask of -inf
        return math.inf if any(are_finite) else 0.0
    norm, mean, *others = (abs(one - other) for one, other in zip(a.values, b.values, strict=True))
    size = max(norm, mean, math.hypot(*others) / math.sqrt(len(others)))
    return size and size / max(a.values[0], b.values[0], floor, size / 2)


def _is_inside(layer: LayerKey, outer: LayerKey) -> bool:
    return layer[0] == outer[0] and (not outer[1] or f"{layer[1]}.".startswith(f"{outer[1]}."))


class ChecksumWalk:
    """Goes through the pairs of one step after another."""

    def __init__(self, side: Side, tolerance: Tolerance, changed: Collection[LayerKey]) -> None:
        """`changed` has the layers whose settings differ."""
        self.onset: Pair | None = None  # the first that differed at all
        self._side, self._tolerance, self._changed = side, tolerance, changed
        self._weighed: set[tuple[LayerKey, str]] = set()
        self._odd_buffers: dict[tuple[LayerKey, str], Pair] = {}

    def first_among(self, pairs: list[Pair]) -> Parting | None:
        for at, pair in enumerate(pairs):
            kind, member = pair.a.kind, (pair.layer, pair.a.name)
            is_initial = kind in ("weight", "buffer") and member not in self._weighed
            self._weighed.add(member)
            # A buffer may begin as unwritten memory. It counts only once an output differs.
            if kind == "buffer" and (
                member in self._odd_buffers or (is_initial and pair.difference > FLOAT32)
            ):
                self._odd_buffers.setdefault(member, pair)
                continue
            if not is_initial and kind != "data":
                self._tolerance.meet(pair.a.dtype, pair.b.dtype)
            is_first = self.onset is None and pair.difference > 0
            size = pair.in_layer if self._tolerance.noise and not is_initial else pair.difference
            verdict = self._tolerance.judge(size, amplifies=kind == "weight" and not is_initial)
            is_changed = kind != "data" and not is_initial and pair.layer in self._changed
            if verdict != "same" or (is_first and (is_changed or pair.a.dtype != pair.b.dtype)):
                found = self._parting(self._nearer(pairs, at) if kind == "gradient" else pair, is_initial)
                is_drift = verdict == "drift" and kind != "data"
                return dataclasses.replace(found, cause="drift") if is_drift else found
            self.onset = pair if is_first else self.onset
        return None

    def _nearer(self, pairs: list[Pair], at: int) -> Pair:
        """The pair to report for a tensor whose gradient differs, to which several layers may have added.

        A layer that got the same gradient in both runs, but made others for its weights, is the cause.
        """
        spared = {pair.a.name for pair in pairs[:at] if pair.a.kind == "gradient"}
        for pair in itertools.takewhile(lambda pair: "gradient" in pair.a.kind, pairs[at:]):
            got_the_same = pair.a.kind == "weight gradient" and f"output 0 of {pair.a.module}" in spared
            if (
                got_the_same
                and _is_inside(pair.layer, pairs[at].layer)
                and self._tolerance.is_jump(pair.in_layer)
            ):
                return pair
        return pairs[at]

    def _parting(self, pair: Pair, is_initial: bool) -> Parting:
        item, step = pair.a, pair.step
        buffer = next((each for (layer, _), each in self._odd_buffers.items() if layer == pair.layer), None)
        if buffer is not None and item.kind in ("input", "output"):
            return self._parting(buffer, is_initial=True)
        name = re.sub(r"^(input|output) 0 of", r"the \1 of", item.name)
        phase: Phase = "backward" if "gradient" in item.kind else "forward"
        cause: Cause = "computation"
        if item.kind == "data":
            phase, cause, what = "input", "data", f"{name} differs"
        elif is_initial:
            cause, what = "weights", f"{item.name} differs from the start"
        elif item.kind == "weight":
            step, phase, what = max(step - 1, 0), "optimizer", f"{item.name} differs after the update"
        elif item.kind == "buffer":
            step, what = max(step - 1, 0), f"{item.name} differs after this step"
        elif item.kind == "input":
            owner = "its" if item.module else "the loop's"
            what = f"{owner} own code computes {name} differently"
        elif item.kind == "output":
            what = f"its {name.removesuffix(' 0')} differs"
        else:
            what = f"the gradient of {name} differs"
        if pair.a.shape != pair.b.shape:
            what += f" in shape, {text.shape(pair.a.shape)} against {text.shape(pair.b.shape)}"
        elif pair.a.dtype != pair.b.dtype:
            what += f", and is {pair.a.dtype} against {pair.b.dtype}"
        difference = pair.difference if math.isfinite(pair.difference) else None
        layer = self._side.by_key().get(pair.layer) if item.module else None
        location = ((layer.defined if item.kind == "input" else None) or layer.called) if layer else None
        if pair.occurrence > 1 and item.kind == "output":  # the line is that of its first call
            what, location = (
                f"in call {pair.occurrence} of this pass, {what}",
                layer.defined if layer else None,
            )
        label = self._side.label(item.model, item.module)
        return Parting(step, item.module or None, phase, cause, what, difference, label, location)
