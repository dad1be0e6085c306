"""Finds the op at which a vanishing gradient stops, by measuring one backward pass on both sides of it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from tensorsight.capture import measure
from tensorsight.capture.readings import Reading, norms_of, read
from tensorsight.health.graph import Graph, Node, kind
from tensorsight.torch_private import Unobserved, never_compiled
from tensorsight.trace.records import Location

MAX_OPS = 64  # the nearest to the loss
BLOCKED = 1e-4  # of the gradient that reaches it

_STEPS = frozenset({"Round", "Floor", "Ceil", "Trunc", "Sign"})
_PARTLY_FLAT = frozenset(
    "Relu Threshold Clamp ClampMin ClampMax Hardtanh Hardsigmoid Hardswish Hardshrink Softshrink"  # noqa: SIM905
    " Sigmoid Tanh Softmax Softplus Elu Gelu Silu Exp".split()
)


@dataclass
class Blocker:
    """An op that is flat for some inputs, or for all."""

    kind: str
    place: Location | None
    layer: int | None  # the one just before it
    norms: list[Reading] = field(default_factory=list)  # of the gradient that it gets, and that it passes on

    @property
    def name(self) -> str:
        return "ReLU" if self.kind == "Relu" else self.kind.lower()

    def cause(self, name_of: Callable[[int], str]) -> str:
        given, passed = self.norms[0].values
        where = "here" if self.layer is None else f"after {name_of(self.layer)}"
        return f"the {self.name} {where} gets a gradient of norm {given:.3g}, and passes on {passed:.3g}"

    @property
    def fix(self) -> str:
        if self.kind in _STEPS:
            return f"{self.name} has no slope: use a smooth function, or pass the gradient straight through"
        return f"the {self.name} is flat at its inputs: shift or scale them, or use one with a slope there"


def watch_blockers(graph: Graph, layers: Collection[int], guarded: Callable[..., Any]) -> list[Blocker]:
    """The ops between the loss and these layers that could be one. The coming backward measures them."""
    leaves = graph.of_kind("AccumulateGrad")
    above = [leaf for leaf in leaves if graph.owners.get(id(leaf.variable), (None,))[0] in layers]
    seen = set(above)
    for node in above:
        above += (users := set(graph.users.get(node, ())) - seen)
        seen |= users
    kinds = _STEPS | _PARTLY_FLAT
    nodes = [node for node in graph.nodes if node in seen and kind(node) in kinds][:MAX_OPS]
    return [_watched(graph, node, guarded) for node in nodes]


def _watched(graph: Graph, node: Node, guarded: Callable[..., Any]) -> Blocker:
    blocker = Blocker(kind(node), graph.line_of(node), graph.layer_before(node))
    node.register_hook(never_compiled(lambda passed, given: guarded(_measure, blocker, given[0], passed[0])))
    return blocker


def _measure(blocker: Blocker, *gradients: Tensor | None) -> None:
    with Unobserved():
        floats = measure.floats_among(gradients, gradients)[1]
        if len(floats) == len(gradients) and not blocker.norms:  # a graph that is kept may be used again
            blocker.norms.append(norms_of(floats))


def worst_of(blockers: Sequence[Blocker], least: float) -> Blocker | None:
    """The one that stops the greatest gradient, of at least this norm. It waits for the device."""
    measured = [item for item in blockers if item.norms]
    with Unobserved():
        read(item.norms[0] for item in measured)
    worst = None
    for item in measured:
        given, passed = item.norms[0].values
        if given > least and passed < BLOCKED * given:
            worst, least = item, given
    return worst
