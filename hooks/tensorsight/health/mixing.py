"""Information that goes from one sample of a batch to another."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator

from torch import nn

from tensorsight.health.base import FirstGraphCheck, Health
from tensorsight.health.graph import VIEWS, Graph, Node, kind, past
from tensorsight.torch_private import node_setting, node_shape
from tensorsight.trace import text
from tensorsight.trace.records import LayerSample

CODE = "samples-mix-across-batch"
MAX_FOLLOWED = 16  # ops after a softmax

Shape = tuple[int, ...]


class BatchMixing(FirstGraphCheck):
    """No axis says that it counts the samples. The size of a loader's batches does, or a model's output."""

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._met: set[int] = set()
        self._batch_first: set[int] = set()  # models that return a row for each of their input's first axis

    def layers_sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        if not trains or self._met.issuperset(row.layer for row in rows):
            return
        models = {row.layer: row for row in rows if self.layers.root_of(row.layer) == row.layer}
        self._batch_first.update(layer for layer, row in models.items() if _is_one_row_each(row))
        for row in (row for row in rows if row.layer not in self._met):
            module, model = self.layers.module(row.layer), models.get(self.layers.root_of(row.layer))
            is_recurrent = isinstance(module, nn.RNNBase | nn.MultiheadAttention)
            if is_recurrent and model and self._check_layer(step, row, model, vars(module)["batch_first"]):
                break
        self._met.update(row.layer for row in rows)

    def _loader_size(self) -> int | None:
        return next((len(batch.indices) for batch in self.lifecycle.tape.batches.latest), None)

    def _check_layer(self, step: int, row: LayerSample, model: LayerSample, batch_first: bool) -> bool:
        """Reports a layer if the axis that it takes for time counts the samples."""
        shapes = [item[0].shape for item in (row.inputs, model.inputs, model.outputs) if item]
        if len(shapes) < 3 or len(shapes[0]) != 3 or None in shapes[0]:
            return False
        given, result, size = shapes[1][:2], shapes[2], self._loader_size()
        steps, rows = shapes[0][batch_first] or 0, shapes[0][not batch_first] or 0
        is_given = given == (steps, rows) if batch_first else given[:1] == (steps,)
        if not is_given or min(steps, rows) < 2 or rows % steps == 0:
            return False
        if size == steps:
            why = f"the DataLoader's batches have {steps} samples"
        elif size is None and result[:1] == (steps,) and len(result) <= 2 and rows not in result:
            why = f"the model's output is {text.shape(result)}, one row for each of {steps} samples"
        else:
            return False
        self.findings.add(
            CODE,
            step,
            row.layer,
            f"{self.findings.name_of(row.layer)} runs across the samples of the batch, not across time",
            f"build it with batch_first={not batch_first}, or transpose its input and its output",
            input=f"{text.shape(shapes[0])}, which with batch_first={batch_first} means"
            f" {rows} sequences of {steps} steps",
            batch=why,
        )
        return True

    def check(self, graph: Graph) -> None:
        sizes = self._batch_sizes(graph)
        for node in graph.of_kind("View", "ReshapeAlias", "UnsafeView") if sizes else ():
            before, after = node_shape(*node.next_functions[0]), node_shape(node)
            if all(_moves(size, before, after) for size in sizes) and not _is_weight(node):
                self._report(
                    graph,
                    node,
                    f"Reshaping {text.shape(before)} to {text.shape(after)} deals out each sample's"
                    " values to other samples",
                    "move the axes with transpose() or permute(): a reshape moves no element",
                )
                return
        for node in graph.of_kind("Softmax", "LogSoftmax"):
            shape = node_shape(node)
            size = shape[node_setting(node, "dim")] if shape else 0
            is_inner = sizes == (size,) and shape.count(size) == 1 and _stays_apart(graph, node, size)
            if 1 < size < math.prod(shape) and (is_inner or _is_across_labels(graph, node)):
                self._report(
                    graph,
                    node,
                    f"The softmax of {text.shape(shape)} runs across the {size:,} samples",
                    "give it the dim of the classes or of the positions",
                )
                return

    def _batch_sizes(self, graph: Graph) -> Shape:
        """The batch's size, or both of an input's first sizes if either could be it."""
        for entry in graph.entries:
            model = entry.models[0].root if entry.is_call and entry.differentiable else None
            if model is not None and entry.operands and (shape := tuple(entry.operands[0][0][:2])):
                if (size := self._loader_size()) in shape:
                    return (size or 0,)
                return (
                    shape[:1] if self.layers.id_of(model) in self._batch_first else shape * (len(shape) - 1)
                )
        return ()

    def _report(self, graph: Graph, node: Node, message: str, fix: str) -> None:
        if self.has_line(graph, node):
            effect = "a sample's result depends on the others in its batch, and changes with the batch's size"
            self.findings.add(
                CODE, self.step, graph.layer_of(node), message, fix, graph.line_of(node), effect=effect
            )


def _is_one_row_each(model: LayerSample) -> bool:
    if not (model.inputs and model.outputs):
        return False
    given, result = model.inputs[0].shape, model.outputs[0].shape
    return 0 < len(result) <= 2 and given[:1] == result[:1] and set(given[1:2]).isdisjoint(result)


def _is_weight(node: Node) -> bool:
    return hasattr(past(node, VIEWS), "variable")


def _moves(size: int, before: Shape, after: Shape) -> bool:
    """Whether both have an axis of this size, and no such axis lies within one axis of the other shape."""
    if size < 2 or size not in before or size not in after or 0 in before:
        return False
    return not (_lies_within(size, before, after) or _lies_within(size, after, before))


def _lies_within(size: int, shape: Shape, other: Shape) -> bool:
    return any(
        outer % start == 0 and end % inner == 0
        for outer, inner in _spans(shape)
        if inner == outer * size
        for start, end in _spans(other)
    )


def _spans(shape: Shape) -> Iterator[tuple[int, int]]:
    """For each axis, the product of the sizes before it, and that times its own."""
    return itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1))


def _is_across_labels(graph: Graph, softmax: Node) -> bool:
    """Whether it goes straight into a classification loss, and runs along the axis of that loss's labels."""
    users = list(graph.users.get(softmax, ()))
    for user in users:  # a graph's loss takes only some of the rows
        if kind(user) in ("Log", "Index", "Slice") and node_shape(user)[1:] == node_shape(softmax)[1:]:
            users += graph.users.get(user, ())
    is_first_axis = len(node_shape(softmax)) == 2 and node_setting(softmax, "dim") in (0, -2)
    return is_first_axis and "NllLoss" in map(kind, users)


def _stays_apart(graph: Graph, softmax: Node, samples: int) -> bool:
    """Whether a model's softmax goes on as a value for each sample. One that pools the rows is meant.

    With two axes it must be the model's output: elsewhere the rows may be the nodes of one graph.
    """
    call, following = graph.entry_of(softmax), list(graph.users.get(softmax, ()))
    if call is None or not (call.is_call and call.models[0].parameters):
        return False
    if len(node_shape(softmax)) < 3 and any(graph.entry_of(user) is call for user in following):
        return False
    for node in itertools.islice(following, MAX_FOLLOWED):
        if (shape := node_shape(node)) and samples not in shape:
            return False
        following += graph.users.get(node, ())
    return True
