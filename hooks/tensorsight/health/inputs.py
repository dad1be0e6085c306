"""What the model is fed: values that are far too large, and one batch over and over."""

from __future__ import annotations

import dis
import math

import torch
from torch import Tensor, nn

from tensorsight.capture import frames, measure
from tensorsight.capture.batches import Batch
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.structures import tensors_among
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import NORMS, VIEWS, Graph, Node, kind, operand, saved, weight_of
from tensorsight.health.weights import fingerprint
from tensorsight.torch_private import Unobserved
from tensorsight.trace import text

LARGE, HUGE = 10.0, 300.0  # root mean squares: worth naming beside a symptom, and a fault in itself
MIN_PIXEL_LEVELS, MIN_GAIN = 32, 0.02
MAX_FIRST_LAYERS = 8
REPEATS, MAX_BATCHES = 8, 64
_INPUTS = {"Addmm": ("mat1", 1), "Mm": ("self", 0), "Convolution": ("input", 0)}


class InputScale(HealthCheck):
    """Reads what the first layers are given, so that a model may do its own scaling."""

    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._large: dict[int, str] = {}  # by the model

    def remark(self, layer: int | None) -> str:
        """For a symptom in this layer's model: that its input is large, if it is."""
        return "" if layer is None else self._large.get(self.layers.root_of(layer), "")

    def graph_seen(self, graph: Graph) -> None:
        nodes = graph.of_kind(*_INPUTS) if graph.is_new else ()
        first = [node for node in nodes if operand(node, _INPUTS[kind(node)][1]) is None]
        for node in first[-MAX_FIRST_LAYERS:]:
            values, weight = saved(node, _INPUTS[kind(node)][0]), weight_of(node)
            if values is not None and weight is not None and not _is_normalised(graph, node):
                self._check(graph, node, next(measure.pieces(values)).float(), weight)

    def _check(self, graph: Graph, node: Node, values: Tensor, weight: Tensor) -> None:
        size, layer = float(values.square().mean().sqrt()), graph.layer_of(node)
        if not LARGE <= size < math.inf or layer is None or measure.floats_of(weight) is not weight:
            return
        # Weights that were trained on such values are small enough to undo their size.
        if fingerprint([weight])[0] < MIN_GAIN * len(weight) ** 0.5:
            return
        low, high = map(float, measure.extremes(values))
        span = f"{self.layers.label(layer)} gets values from {text.number(low)} to {text.number(high)}"
        self._large[self.layers.root_of(layer)] = span
        is_bytes = low >= 0 and 127 < high <= 255 and bool((values == values.round()).all())
        is_pixels = is_bytes and (kind(node) == "Convolution" or values.shape[-1] >= MIN_PIXEL_LEVELS)
        if is_pixels or size >= HUGE:
            self.findings.add(
                "unnormalised-input",
                self.step,
                layer,
                f"The input is not normalised: {span}",
                "divide the pixels by 255"
                if is_pixels
                else "subtract the data's mean, and divide by its spread",
                graph.line_of(node),
                effect=f"their typical size is {size:,.0f}, and initial weights are made for about 1",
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


class SameBatch(HealthCheck):
    """A loader that is begun anew for each step. A batch that is made once and kept is meant to repeat."""

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._batches = self._repeats = 0
        self._indices: list[int] = []
        self._taken: tuple[frames.Stack, int] | None = None  # where a repeat was, and its data set's size
        self._sums: list[float] = []  # of the model's inputs

    def batch_taken(self, batch: Batch) -> None:
        self._batches, self._taken = self._batches + 1, None
        earlier, self._indices = self._indices, [item for item in batch.indices if type(item) is int]
        if self._indices and self._indices == earlier:
            stack, dataset = frames.user_stack(limit=1), batch.dataset and batch.dataset()
            if stack and _calls_next(stack[0]) and hasattr(type(dataset), "__len__"):
                self._taken = stack, len(dataset)  # type: ignore[arg-type]
        else:
            self._repeats = 0

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if max(self._batches, self.step) > MAX_BATCHES:
            self.listen(False)
        if self._taken is None or not (torch.is_grad_enabled() and module.training):
            return
        (stack, samples), self._taken, size = self._taken, None, len(self._indices)
        with Unobserved():
            inputs = [item for item in tensors_among(args, kwargs) if measure.is_dense(item)]
            inputs = [item for item in inputs if size in item.shape[:2] and not item.is_complex()]
            sums = [float(item.sum(dtype=torch.float32)) for item in inputs if samples >= 2 * size]
        self._repeats, self._sums = (self._repeats + 1 if sums and sums == self._sums else 1), sums
        if self._repeats == REPEATS:
            self.findings.add(
                "same-batch-every-step",
                self.step,
                None,
                f"Every step trains on the same {size:,} of the data set's {samples:,} samples",
                "loop over the loader, or make its iterator once, outside the loop",
                frames.innermost(stack),
                cause=f"the last {REPEATS} batches were each the first of a new iterator",
            )


def _calls_next(site: frames.Instruction) -> bool:
    """A `for` loop that is left after one batch, or a trainer that limits its batches, means to."""
    code, offset = site
    return frames.is_own(code.co_filename) and dis.opname[code.co_code[offset]] != "FOR_ITER"
