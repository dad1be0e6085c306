"""A loss that is put together wrongly: a softmax or a sigmoid applied twice, or operands that broadcast."""

from __future__ import annotations

import math

from tensorsight.capture import frames
from tensorsight.health.base import FirstGraphCheck
from tensorsight.health.graph import VIEWS, Graph, Node, below, kind, operand, past, sources
from tensorsight.step import outputs
from tensorsight.step.tape import Entry
from tensorsight.torch_private import node_number, node_setting, node_shape
from tensorsight.trace import text

_POINTWISE = frozenset(
    "Add Sub Rsub Mul Div Neg Pow Abs Sqrt Log Exp Where Minimum Maximum Clamp Expand ToCopy"  # noqa: SIM905
    " MseLoss SmoothL1Loss HuberLoss".split()
)
# What comes out of these is still probabilities, if that is what goes in.
_CARRIERS = VIEWS | frozenset(
    "Cat Stack Unbind Split Index IndexSelect Gather NativeDropout UpsampleNearest1D UpsampleNearest2D"  # noqa: SIM905
    " UpsampleNearest3D UpsampleLinear1D UpsampleBilinear2D UpsampleTrilinear3D".split()
)
_ARITHMETIC = ("sub", "add", "mul", "_loss", "Loss")
_ADDS_AXIS = frozenset({"unsqueeze", "__getitem__", "view", "reshape", "t", ".T", ".mT", "transpose"})


class Losses(FirstGraphCheck):
    listens = False

    def check(self, graph: Graph) -> None:
        for node in graph.of_kind("LogSoftmax", "Logsumexp"):  # the latter is `Categorical(logits=...)`
            self._check_softmax(graph, node)
        for node in graph.of_kind("BinaryCrossEntropyWithLogits"):
            self._check_sigmoid(graph, node)
        for node in graph.of_kind("BinaryCrossEntropy"):
            if (second := _made_by(node, "Sigmoid")) is not None:
                self._check_sigmoid(graph, second)
        for node in graph.roots:
            self._check_likelihood(graph, past(node, ("Div", "Mul")))
        self._check_broadcast(graph)

    def _check_softmax(self, graph: Graph, node: Node) -> None:
        earlier = _made_by(node, "Softmax")
        if earlier is None or (classes := _classes(node)) != _classes(earlier) or classes < 2:
            return
        self._add(
            graph,
            node,
            "softmax-before-cross-entropy",
            "A softmax is applied twice: the loss expects raw scores, and gets probabilities",
            "remove the first softmax, and apply one only where you need probabilities",
            f"with {classes:,} classes, a sample's cross-entropy cannot fall below"
            f" {math.log(classes - 1 + math.e) - 1:.3g}, and the gradients are small",
        )

    def _check_likelihood(self, graph: Graph, node: Node) -> None:
        """Only as the whole loss: as a part of one, it is a way to pick each label's probability."""
        if kind(node).startswith("NllLoss") and _made_by(node, "Softmax") is not None:
            self._add(
                graph,
                node,
                "softmax-before-cross-entropy",
                "nll_loss expects log-probabilities, and gets probabilities",
                "use log_softmax in place of the softmax",
                "the loss is negative, and a sample that is badly wrong gets almost no gradient",
            )

    def _check_sigmoid(self, graph: Graph, node: Node) -> None:
        if _made_by(node, "Sigmoid") is not None:
            self._add(
                graph,
                node,
                "sigmoid-before-bce-with-logits",
                "A sigmoid is applied twice: the loss expects raw scores, and gets probabilities",
                "remove the first sigmoid, and apply one only where you need probabilities",
                "the loss sees only probabilities between 0.5 and 0.73",
            )

    def _add(self, graph: Graph, node: Node, code: str, message: str, fix: str, effect: str) -> None:
        first, layer = sources(operand(node), _CARRIERS)[0], graph.layer_of(node)
        if not self.has_line(graph, first):
            return
        after = f"after {self.findings.name_of(layer)}" if layer is not None else ""
        line = graph.line_of(first)
        by = (
            ""
            if line is None
            else f"{'at' if graph.knows_line(first) else 'in the call at'} {text.place(line)}"
        )
        where = ", ".join(filter(None, [after, by]))
        self.findings.add(
            code, self.step, layer, message, fix, graph.line_of(node), first=where, effect=effect
        )

    def _check_broadcast(self, graph: Graph) -> None:
        """Every pair is meant if an axis was added for it, or if the result is reduced along one axis."""
        for entry in graph.entries:
            if entry.first_node is None or not (size := _crossed_size(entry)):
                continue
            for node in below(graph.roots, _keeps_pairs):
                is_square = kind(node) in _POINTWISE and _shape_of_terms(node) == (size, size)
                if is_square and node_number(node) >= entry.first_node and not _is_linear(node, graph):
                    shapes = " with ".join(text.shape(shape) for shape, _ in entry.operands[:2])
                    self.findings.add(
                        "loss-broadcasts",
                        self.step,
                        graph.layer_of(node),
                        f"The loss combines {shapes}, which broadcasts to {text.shape((size, size))}",
                        f"find where a [{size}] meets a [{size}, 1] in making the target"
                        if entry.operands[1][0] == (size, size)
                        else "give both the same shape, as with .squeeze(1) on the one with two axes",
                        frames.innermost(entry.stack),
                        effect="each sample is paired with every other one, so the"
                        " model learns only the mean",
                    )
                    return


def _made_by(node: Node, op: str) -> Node:
    """The op of this kind that made the node's first argument, if such ops made all of it."""
    found = sources(operand(node), _CARRIERS)
    return found[0] if {op} == set(map(kind, found)) else None


def _classes(softmax: Node) -> int:
    shape, axes = node_shape(*softmax.next_functions[0]), node_setting(softmax, "dim")
    axes = axes if isinstance(axes, tuple) else (axes,)
    return shape[axes[0]] if shape and len(axes) == 1 else 0


def _crossed_size(entry: Entry) -> int:
    """N, if the entry is arithmetic or a loss on an [N, 1] and an [N]. Else 0.

    The op that made an [N, N] target may have left the tape, so a loss with one for N predictions counts.
    """
    if entry.is_call and ((root := entry.models[0].root) is None or not outputs.is_loss(root)):
        return 0
    if len(entry.operands) < 2 or not (entry.is_call or entry.name.strip("_").endswith(_ARITHMETIC)):
        return 0
    is_loss = entry.is_call or entry.name.endswith("_loss")
    match [tuple(shape) for shape, _ in entry.operands[:2]]:
        case [(size,) | (size, 1), target] if is_loss and size > 1 and target == (size, size):
            return size
    (row, source), (column, maker) = sorted(entry.operands[:2], key=lambda pair: len(pair[0]))
    if source and maker and (source.parents == [maker] or maker.parents == [source]):
        return 0  # a tensor against itself: the differences of all pairs
    is_crossed = len(row) == 1 and tuple(column) == (row[0], 1) and row[0] > 1
    return row[0] if is_crossed and (is_loss or not (maker and maker.name in _ADDS_AXIS)) else 0


def _shape_of_terms(node: Node) -> tuple[int, ...]:
    """A loss that averages its terms shows their shape only in the prediction that it has expanded."""
    is_expanded = kind(node).endswith("Loss") and kind(operand(node)) == "Expand"
    return node_shape(operand(node) if is_expanded else node)


def _is_linear(node: Node, graph: Graph) -> bool:
    """The mean over all pairs of a sum is the sum of the two means, so nothing is lost yet."""
    if kind(node) not in ("Mul", "Div"):
        return kind(node) in ("Add", "Sub", "Rsub", "Neg", "Expand", "ToCopy")
    entry = graph.entry_of(node)
    return entry is not None and not entry.is_call and sum(bool(shape) for shape, _ in entry.operands) < 2


def _keeps_pairs(node: Node) -> bool:
    return kind(node) in _POINTWISE or (kind(node) in ("Mean", "Sum") and node_setting(node, "dim") is None)


def summed_terms(graph: Graph) -> int:
    """How many terms the loss adds up where it could have averaged them."""
    counts = [1]
    for node in below(graph.roots, lambda node: kind(node) in _POINTWISE | {"Mean", "Sum"}):
        if kind(node) == "Sum" or node_setting(node, "reduction") == 2:
            terms = node_shape(*node.next_functions[0])
            terms = terms[:1] + terms[2:] if kind(node).startswith("NllLoss") else terms
            counts.append(math.prod(terms) // max(math.prod(node_shape(node)), 1))
    return max(counts)
