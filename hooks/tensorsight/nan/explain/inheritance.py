"""Decides which input accounts for each non-finite element of an op's output.

An elementwise op passes a value on in place. Any other op with values of several origins is run again with
those of one origin at a time, which shows where each of them ends up. What no input accounts for, the op
made.

A constant such as a -inf mask is *deliberate*. It stays so while it is only moved or scaled; the op that
turns it into something worse becomes an origin.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tensorsight.capture import measure
from tensorsight.nan.explain.ops import OpCall
from tensorsight.nan.explain.provenance import Kind, Origin, Suspect, Taint

MAX_TRIALS = 4


class Inheritance:
    """For one output of one call. `position` is its place among the results, if it is one of them."""

    def __init__(self, call: OpCall, suspects: list[Suspect], position: int | None) -> None:
        self._call, self._suspects, self._position = call, suspects, position
        self._reach: dict[Origin, Tensor | None] = {}

    def shares(self, kind: Kind, where: Tensor) -> Iterator[tuple[Taint | None, Tensor]]:
        """Splits the elements of one kind among the taints that they inherit. None is for those made here."""
        suspects = [item for item in self._suspects if kind == "nan" or item.kind != "nan"]
        suspects.sort(key=functools.partial(self._preference, kind))
        reach = self._reach_for(suspects, where)
        heirs = [item for item in suspects if not self._gets_worse(item, kind, where)]
        rest, worsened = where, torch.zeros_like(where)
        for suspect in suspects:
            reached = reach(suspect)
            if reached is None:
                break
            if suspect not in heirs:
                worsened |= reached
            elif (share := rest & reached).any():
                yield suspect.taint, share
                if not (rest := rest & ~share).any():
                    return
        else:
            if self._call.is_elementwise:
                heirs = []
        if heirs and (jointly := rest & ~worsened).any():
            yield heirs[0].taint, jointly
            rest = rest & worsened
        if rest.any():
            yield None, rest

    def _preference(self, kind: Kind, suspect: Suspect) -> tuple[int, ...]:
        deliberate, like_mask, order = suspect.taint.rank()
        is_harmless = self._call.is_softmax and suspect.kind == "-inf"
        return deliberate, like_mask, suspect.kind != kind, is_harmless, order

    def _gets_worse(self, suspect: Suspect, kind: Kind, where: Tensor) -> bool:
        origin = suspect.taint.origin
        if origin.how != "deliberate":
            is_only_low = all(item.kind == "-inf" for item in self._suspects if item.taint.origin is origin)
            return origin.is_like_mask and is_only_low and self._call.is_softmax and kind == "nan"
        if kind == "nan" or self._call.is_elementwise:
            return kind == "nan" and suspect.kind != "nan"
        return suspect.kind != kind or (where.dim() == 0 and suspect.where.dim() > 0)

    def _reach_for(self, suspects: list[Suspect], where: Tensor) -> Callable[[Suspect], Tensor | None]:
        has_rivals = len({item.taint.origin for item in self._suspects}) > 1
        is_in_place = self._call.is_elementwise and all(_broadcasts(item.where, where) for item in suspects)
        if is_in_place and not (has_rivals and self._call.is_selection):
            return lambda suspect: suspect.where.to(where.device)
        return self._trial if has_rivals else lambda suspect: None

    def _trial(self, suspect: Suspect) -> Tensor | None:
        """What is non-finite in the output if only this suspect's origin is in the inputs."""
        origin = suspect.taint.origin
        if origin not in self._reach and self._position is not None and len(self._reach) < MAX_TRIALS:
            others = [
                (item.operand, item.where) for item in self._suspects if item.taint.origin is not origin
            ]
            results = self._call.run_without(others)
            values = measure.floats_of(results[self._position]) if results else None
            self._reach[origin] = None if values is None else ~values.isfinite()
        return self._reach.get(origin)


def _broadcasts(small: Tensor, large: Tensor) -> bool:
    sizes = zip(reversed(small.shape), reversed(large.shape), strict=False)
    return small.dim() <= large.dim() and all(size in (1, other) for size, other in sizes)
