"""Remembers which op made a tensor, through the ops that only move its elements about.

A note hangs on the tensor's `history`. So it survives copies of the value, and is lost where two branches
give different tensors. A tensor that is certain to need no gradient gets none: nothing is learnt from it.
"""

from ...dims import SizeOrigin
from ...rules.core.op import Op
from ...values import Tensor
from ..core.frames import Lineage
from ..core.machine import Machine

KEEP_AXES = frozenset(["contiguous", "clone", "to", "cpu", "cuda", "float", "double", "Identity"])
MOVERS = KEEP_AXES | {
    "[]", "view", "reshape", "view_as", "reshape_as", "flatten", "Flatten", "squeeze", "unsqueeze", "permute",
    "transpose", "t", "T", "rearrange",
}  # fmt: skip


def note(m: Machine, tensor: Tensor, kind: str, origin: SizeOrigin) -> None:
    if tensor.requires_grad is None and tensor.history is None:
        tensor.history = object()
    if tensor.requires_grad is not False and tensor.history is not None:
        m.log.lineages[id(tensor.history)] = Lineage(kind, origin, tensor.history)


def of(m: Machine, value: object) -> Lineage | None:
    return m.log.lineages.get(id(value.history)) if type(value) is Tensor else None


def forget(m: Machine, value: object) -> None:
    """For a tensor that may be changed in place. Its views change with it, and they have the same origin."""
    if found := of(m, value):
        m.log.lineages = {key: each for key, each in m.log.lineages.items() if each.origin != found.origin}


def follow(m: Machine, op: Op, value: object, movers: dict[str, frozenset[str]]) -> None:
    """`movers` are the ops that hand on each kind of note."""
    source = op.args[0] if op.args else None
    if op.updated is not None:
        forget(m, source)
    elif type(value) is Tensor and (found := of(m, source)) and op.short_name in movers[found.kind]:
        note(m, value, found.kind, found.origin)
