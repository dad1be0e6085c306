"""Accounts for values that no op was seen to write, as a Triton kernel writes through a pointer.

Such a kernel fills a tensor that was allocated for it, or one that its custom Function was given. So for each
of those we note the place, and what was already not finite there. A value that later turns up in one comes
from that if there was any, and was else made by the kernel.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

from torch import Tensor

from tensorsight.capture import frames, measure
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.variables import variables_of
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan.explain.phrases import Explanation, count
from tensorsight.nan.explain.provenance import Origin, Taint, TracedOp, first_index

_FIX = "look in the kernel for a division, a log, an exp that overflows, or a load past the end of its input"


class _Launch(NamedTuple):
    site: TracedOp
    given: Taint | None


class Kernels:
    """Call its methods where ops are not traced."""

    def __init__(self, taint_of: Callable[[Tensor], Taint | None]) -> None:
        self._functions: list[_Launch] = []  # the custom Functions whose `forward` is running
        self._taint_of = taint_of
        self._launches: WeakIdMap[_Launch] = WeakIdMap()  # by the storage that they may write to

    def function_began(self, site: TracedOp, inputs: list[Tensor]) -> None:
        self._functions.append(launch := _Launch(site, self._earliest(inputs)))
        for tensor in filter(measure.is_dense, inputs):
            self._launches.set(tensor.untyped_storage(), launch)

    def function_ended(self) -> None:
        self._functions.pop()

    def allocated(self, tensor: Tensor, site: TracedOp) -> None:
        """By `empty` or `zeros`. The variables of the code that asks for it stand for a kernel's inputs."""
        caller = next(
            item for item in frames.outward(sys._getframe()) if frames.is_users(item.f_code.co_filename)
        )
        given = self._earliest(
            item for item in tensors_in(list(variables_of(caller).values())) if item is not tensor
        )
        if self._functions:
            site, given = self._functions[-1].site, given or self._functions[-1].given
        elif not site.inside:  # else it is in a Function's `backward`, and named after that
            site = dataclasses.replace(site, op="a custom kernel")
        self._launches.set(tensor.untyped_storage(), _Launch(site, given))

    def explain(self, tensor: Tensor, where: Tensor, order: int, reader: TracedOp) -> Taint:
        launch = self._launches.get(tensor.untyped_storage())
        if launch is not None and launch.given is not None:
            return Taint(launch.given.origin, launch.site, launch.given)
        wrote = f"wrote {count(where, 'non-finite value')}"
        if launch is None:
            site = dataclasses.replace(reader, op="code outside torch")
            explanation = Explanation(f"code that torch cannot see {wrote} before {reader.op} read them here")
        else:
            site = launch.site
            explanation = Explanation(
                f"{site.op} {wrote} from finite inputs, in code that torch cannot see", _FIX
            )
        origin = Origin(
            order, site, "made", measure.examine(tensor), first_index(where), explanation=explanation
        )
        return Taint(origin, site, None)

    def _earliest(self, tensors: Iterable[Tensor]) -> Taint | None:
        """A mask does not count: a kernel that makes it worse is the source."""
        taints = (taint for tensor in tensors if (taint := self._taint_of(tensor)) is not None)
        return min((taint for taint in taints if not any(taint.rank()[:2])), key=Taint.rank, default=None)
