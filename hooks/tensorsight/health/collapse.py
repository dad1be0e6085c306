"""Embeddings that have become the same for all samples, which satisfies a loss that only pulls on them."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from tensorsight.capture.readings import Reading
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import Graph, Node, below, kind, operand, operands, saved, weight_of
from tensorsight.torch_private import node_setting
from tensorsight.trace.records import Location

MIN_SIZE, MAX_SAMPLES, MAX_EMBEDDINGS = 8, 256, 8
COLLAPSED, SHRUNK = 0.1, 5  # the spread, of a possible 1; and how many times more it has been
FIRST_STEP = 32  # some pass through a collapse at the start


class Collapse(HealthCheck):
    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._is_told = False
        self._places: dict[int, Location | None] = {}
        self._greatest: dict[int, float] = {}  # by the layer that makes the embedding
        self._collapsed: dict[int, tuple[int, float, Location | None]] = {}  # at the latest look

    def graph_seen(self, graph: Graph) -> None:
        readings: dict[int, tuple[Reading, Location | None]] = {}
        for node, embeddings in _compared(graph):
            layer = graph.layer_of(operand(node))
            if layer is not None and layer not in readings and len(readings) < MAX_EMBEDDINGS:
                if graph.knows_line(node) or layer not in self._places:  # the fast path keeps no lines
                    self._places[layer] = graph.line_of(node)
                readings[layer] = Reading([_spread(embeddings)]), self._places[layer]
        if readings:
            judge = functools.partial(self._judge, self.step, readings)
            self.when_read([reading for reading, _ in readings.values()], judge)

    def _judge(self, step: int, readings: dict[int, tuple[Reading, Location | None]]) -> None:
        for layer, (reading, place) in readings.items():
            spread = reading.values[0]
            greatest = self._greatest[layer] = max(self._greatest.get(layer, 0.0), spread)
            is_collapsed = spread < min(COLLAPSED, greatest / SHRUNK) and step >= FIRST_STEP
            is_again = self._collapsed.pop(layer, None) is not None
            if is_collapsed:
                self._collapsed[layer] = step, spread, place
            if is_collapsed and is_again:
                self.conclude(is_final=True)

    def conclude(self, *, is_final: bool) -> None:
        """One look is enough if the run ends before another."""
        for layer, (step, spread, place) in self._collapsed.items() if is_final and not self._is_told else ():
            self._is_told = True  # an encoder and its predictor collapse together
            self.findings.add(
                "representation-collapse",
                step,
                layer,
                f"The embeddings from {self.layers.label(layer)} have"
                " collapsed: all samples get nearly the same",
                "detach the branch that serves as the target, or add negative pairs or a variance term",
                place,
                spread=f"their directions spread by {spread:.2g} of a possible 1, down"
                f" from {self._greatest[layer]:.2g}",
            )
            return


def _compared(graph: Graph) -> Iterator[tuple[Node, Tensor]]:
    """The embeddings that the loss normalises, or compares with others that are trained too."""
    for node in below(graph.roots, lambda node: weight_of(node) is None):
        is_normalised = kind(node) in ("LinalgVectorNorm", "Norm") and node_setting(node, "keepdim")
        is_normalised = is_normalised or _is_square_of_norm(graph, node)
        if is_normalised or (kind(node) in ("MseLoss", "SmoothL1Loss") and len(operands(node)) == 2):
            values = saved(node, "self")
            if values is None or hasattr(operand(node), "variable") or 0 in values.stride():
                continue  # a weight, or a column that was broadcast
            if values.dim() == 2 and min(values.shape) >= MIN_SIZE:
                yield node, values[:MAX_SAMPLES]


def _is_square_of_norm(graph: Graph, node: Node) -> bool:
    """As `CosineEmbeddingLoss` takes it: `(x * x).sum(1)`, of a layer's own output."""
    if kind(node) != "Mul" or operand(node) is not operand(node, 1) or weight_of(operand(node)) is None:
        return False
    return any(kind(user) == "Sum" and node_setting(user, "dim") for user in graph.users[node])


def _spread(embeddings: Tensor) -> Tensor:
    """How far the samples' directions lie from their mean: 0 if they are one, and about 1 if at random."""
    directions = torch.nn.functional.normalize(embeddings.float(), dim=1)
    return (directions - directions.mean(0)).square().sum(1).mean().sqrt()
