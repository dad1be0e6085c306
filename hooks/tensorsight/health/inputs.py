"""Input that is far larger than a model's initial weights are made for."""

from __future__ import annotations

import math
from typing import NamedTuple

from torch import Tensor

from tensorsight.capture import measure
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import NORMS, RECURRENT, VIEWS, Graph, Node, kind, operand, saved, weight_of
from tensorsight.health.weights import fingerprint
from tensorsight.trace import text
from tensorsight.trace.records import Location

# Root mean squares: worth naming beside a symptom, the cause of one, and a fault even without one.
LARGE, HARMFUL, HUGE = 10.0, 30.0, 300.0
MIN_PIXEL_LEVELS, MIN_GAIN = 32, 0.02
MAX_FIRST_LAYERS = 8
# For each kind of layer's node, the name and the position of its input.
_INPUTS = {"Addmm": ("mat1", 1), "Mm": ("self", 0)} | dict.fromkeys(("Convolution", *RECURRENT), ("input", 0))


class _LargeInput(NamedTuple):
    layer: int
    size: float
    span: str
    place: Location | None
    is_pixels: bool


class InputScale(HealthCheck):
    """Reads what the first layers are given, so that a model may do its own scaling."""

    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._large: dict[int | None, _LargeInput] = {}  # by the model

    def remark(self, layer: int | None) -> str:
        """For a symptom in this layer's model: that its input is large, if it is."""
        return large.span if (large := self._of(layer)) else ""

    def take_blame(self, layer: int | None, step: int, symptom: str) -> bool:
        """Report the input of this layer's model in place of a symptom, if it is large enough."""
        if (large := self._of(layer)) is None or large.size < HARMFUL:
            return False
        self._report(large, step, symptom[0].lower() + symptom[1:])
        return True

    def _of(self, layer: int | None) -> _LargeInput | None:
        return None if layer is None else self._large.get(self.layers.root_of(layer))

    def graph_seen(self, graph: Graph) -> None:
        nodes = graph.of_kind(*_INPUTS) if graph.is_new else ()
        first = [node for node in nodes if operand(node, _INPUTS[kind(node)][1]) is None]
        for node in first[-MAX_FIRST_LAYERS:]:
            values, weight = saved(node, _INPUTS[kind(node)][0]), weight_of(node)
            if values is not None and weight is not None and not _is_normalised(graph, node):
                self._check(graph, node, next(measure.pieces(values)).float(), weight)

    def _check(self, graph: Graph, node: Node, values: Tensor, weight: Tensor) -> None:
        size, layer = float(values.square().mean().sqrt()), graph.layer_of(node)
        if not LARGE <= size < math.inf or layer is None or not measure.is_dense(weight):
            return
        # Weights that were trained on such values are small enough to undo their size.
        if sum(fingerprint([weight])) < MIN_GAIN * weight.shape[0] ** 0.5:
            return
        low, high = map(float, measure.extremes(values))
        span = f"{self.layers.label(layer)} gets values from {text.number(low)} to {text.number(high)}"
        is_bytes = low >= 0 and 127 < high <= 255 and bool((values == values.round()).all())
        is_pixels = is_bytes and (kind(node) == "Convolution" or values.shape[-1] >= MIN_PIXEL_LEVELS)
        large = _LargeInput(layer, size, span, graph.line_of(node), is_pixels)
        self._large[self.layers.root_of(layer)] = large
        if is_pixels or size >= HUGE:
            self._report(large, self.step, "")

    def _report(self, large: _LargeInput, step: int, symptom: str) -> None:
        self.findings.add(
            "unnormalised-input",
            step,
            large.layer,
            f"The input is not normalised: {large.span}",
            "divide the pixels by 255"
            if large.is_pixels
            else "subtract the data's mean, and divide by its spread",
            large.place,
            size=f"typically {large.size:,.0f}, and initial weights are made for about 1",
            effect=symptom,
        )


def _is_normalised(graph: Graph, node: Node) -> bool:
    """Whether its result goes into a normalisation, with at most an activation in between."""
    near, steps = [node], 0
    while near and steps < 2:
        near = [user for item in near for user in graph.users.get(item, ())][:MAX_FIRST_LAYERS]
        if any(NORMS.fullmatch(kind(item)) or kind(item) in ("Mean", "Var", "Pow") for item in near):
            return True
        near = [item for item in near if weight_of(item) is None or kind(item) == "Add"]
        steps += not all(kind(item) in VIEWS or kind(item) == "Add" for item in near)
    return False
