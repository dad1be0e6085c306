"""A language model that can read its own labels: by attention, a convolution or a recurrent layer."""

from __future__ import annotations

from collections.abc import Iterator

from torch import Tensor, nn

from tensorsight.capture import measure
from tensorsight.health.base import FirstGraphCheck
from tensorsight.health.graph import (
    VIEWS,
    Graph,
    Node,
    below,
    is_penalty,
    kind,
    operand,
    past,
    saved,
    weight_of,
)
from tensorsight.torch_private import node_setting, node_shape

MIN_LABELS = 16
NEARLY_ALL = 0.9
MASKED = -1e3

_PADS = ("ConstantPadNd", "ReplicationPad1D", "ReflectionPad1D")
_EFFECT = "the loss will fall far lower than it should, and generated text will be noise"


class FutureTokens(FirstGraphCheck):
    """Compares a loss's labels with the tokens that were embedded, and reads what lies between them."""

    listens = False

    def check(self, graph: Graph) -> None:
        for loss in graph.of_kind("NllLoss", "NllLoss2D") if graph.of_kind("Embedding") else ():
            if (labels := saved(loss, "target")) is not None:
                self._check_loss(graph, loss, labels)

    def _check_loss(self, graph: Graph, loss: Node, labels: Tensor) -> None:
        nodes, ignored = list(below([loss])), node_setting(loss, "ignore_index")
        embeddings = [node for node in nodes if kind(node) == "Embedding"]
        found = [(node, match) for node in embeddings if (match := _next_tokens(node, labels, ignored))]
        if not found and (attentions := [node for node in nodes if _values_of(node) is not None]):
            copied = [node for node in embeddings if _next_tokens(node, labels, ignored, 0)]
            if len(copied) == 1:
                self._check_unshifted(graph, loss, copied[0], attentions)
        if len(found) != 1:  # an autoencoder embeds the same tokens for its encoder
            return
        ((embedding, (length, positions)),) = found
        for node, source, subject, fix in self._leaks(graph, nodes, length, positions):
            if embedding in below([source]):
                if self.has_line(graph, node):
                    self.findings.add(
                        "future-tokens-leak",
                        self.step,
                        graph.layer_of(embedding),
                        f"{subject} lets each position read the next token, which is its label",
                        fix,
                        graph.line_of(node),
                        labels=f"they are the model's {length} input tokens, shifted by one",
                        effect=_EFFECT,
                    )
                return

    def _leaks(
        self, graph: Graph, nodes: list[Node], length: int, positions: Tensor
    ) -> Iterator[tuple[Node, Node, str, str]]:
        """Each op that looks ahead, with the node whose result it reads, what to call it, and a fix."""
        for node in reversed(nodes):
            if (values := _values_of(node)) is not None and _sees_next(node, length, positions):
                fix = "mask the later positions before the softmax and use the result, or pass is_causal=True"
                yield _weights_of(node) if kind(node) == "Bmm" else node, values, "Attention", fix
            elif kind(node) == "Convolution" and _reaches_ahead(node, length):
                yield node, operand(node), "A centred convolution", "put all of its padding on the left"
        if (node := self._backward_direction(graph, nodes)) is not None:
            yield node, node, "A bidirectional layer", "build it with bidirectional=False"

    def _backward_direction(self, graph: Graph, nodes: list[Node]) -> Node:
        """An op of a bidirectional layer that no other recurrent layer follows, as a decoder would."""
        owned = (node for node in nodes if id(getattr(node, "variable", None)) in graph.owners)
        layers = {node: self.layers.module(graph.owners[id(node.variable)][0]) for node in owned}
        recurrent = [layer for layer in layers.values() if isinstance(layer, nn.RNNBase | nn.RNNCellBase)]
        if not recurrent or not all(vars(layer).get("bidirectional") for layer in recurrent):
            return None
        # Two language models may share the layer, and each read one half of its output.
        widths = {weight.shape[-1] for node in nodes if (weight := weight_of(node)) is not None}
        if 2 * recurrent[0].hidden_size not in widths:
            return None
        reverse = (node for node in layers if graph.owners[id(node.variable)][1].endswith("ih_l0_reverse"))
        node = next(reverse, None)
        while node is not None and (kind(node) in VIEWS or hasattr(node, "variable")):
            node = next((user for user in graph.users[node] if not is_penalty(user)), None)
        return node

    def _check_unshifted(self, graph: Graph, loss: Node, embedding: Node, attentions: list[Node]) -> None:
        """An autoencoder may well copy its input, but not under a causal mask."""
        if all(map(_is_causal, attentions)):
            self.findings.add(
                "future-tokens-leak",
                self.step,
                graph.layer_of(embedding),
                "The labels are the input tokens, not shifted, so each position reads its own label",
                "compare the scores of position t with token t + 1",
                graph.line_of(loss),
                effect="the model learns to copy, and its loss will fall to 0",
            )


def _reaches_ahead(convolution: Node, length: int) -> bool:
    """Whether it keeps the length of a sequence by padding it on the right too. Its weights may be masked."""
    weight, shape = saved(convolution, "weight"), node_shape(convolution)
    if weight is None or weight.dim() != 3 or shape[-1:] != (length,) or shape.count(length) > 1:
        return False
    (left,), (dilation,) = node_setting(convolution, "padding"), node_setting(convolution, "dilation")
    edge = convolution.next_functions[0]
    if kind(edge[0]) in _PADS:
        left += (node_setting(edge[0], "pad") or node_setting(edge[0], "padding"))[0]
        edge = edge[0].next_functions[0]
    tap, is_between = divmod(left + 1, dilation)  # the one that falls on the next position
    if node_shape(*edge)[-1:] != (length,) or is_between or node_setting(convolution, "transposed"):
        return False
    return bool(weight[..., tap : tap + 1].any())


def _is_causal(node: Node) -> bool:
    if kind(node) != "Bmm":
        return node_setting(node, "is_causal") is True
    scores = saved(_weights_of(node), "result")
    is_square = scores is not None and scores.dim() > 1 and scores.shape[-1] == scores.shape[-2] > 2
    return scores is not None and is_square and not scores.diagonal(1, -2, -1).any()


def _weights_of(product: Node) -> Node:
    return past(operand(product), VIEWS | {"NativeDropout", "Mul"})


def _values_of(node: Node) -> Node:
    """What made the values of an attention, if the node is its fused kernel or its second product."""
    if kind(node).startswith("ScaledDotProduct"):
        return operand(node, 2)
    is_attention = kind(node) == "Bmm" and kind(_weights_of(node)) in ("Softmax", "SafeSoftmax")
    return operand(node, 1) if is_attention else None


def _next_tokens(embedding: Node, labels: Tensor, ignored: int, shift: int = 1) -> tuple[int, Tensor] | None:
    """If the labels are the next tokens: their length, and the positions that always have a label."""
    tokens = saved(embedding, "indices")
    if tokens is None or tokens.dim() != 2 or tokens.device != labels.device:
        return None
    for rows, is_time_major in ((tokens, False), (tokens.T, True)):
        count, length = rows.shape
        if labels.numel() not in (count * length, count * (length - 1)) or length < 3:
            continue
        wanted = labels.reshape(-1, count).T if is_time_major else labels.reshape(count, -1)
        wanted = wanted[:, : length - 1]
        has_label = wanted != ignored
        # Padding repeats, and so proves nothing.
        tells = int((has_label & (rows[:, 1:] != rows[:, :-1])).sum())
        if tells >= MIN_LABELS and bool((~has_label | (wanted == rows[:, shift : length - 1 + shift])).all()):
            return length, has_label.all(0)
    return None


def _sees_next(node: Node, length: int, positions: Tensor) -> bool:
    if kind(node) == "Bmm":
        scores, least = saved(_weights_of(node), "result"), 0.0
    else:
        query, key = saved(node, "query"), saved(node, "key")
        if query is None or key is None or node_setting(node, "is_causal") is not False:
            return False
        if (query.shape[-2], key.shape[-2]) != (length, length):
            return False
        scores, least = saved(node, "attn_mask"), MASKED
        if (scores := saved(node, "attn_bias") if scores is None else scores) is None:
            return bool(positions.any())
        scores = scores.expand(*scores.shape[:-2], length, length)
    if scores is None or scores.shape[-2:] != (length, length) or measure.floats_of(scores) is not scores:
        return False
    is_open = (scores.diagonal(1, -2, -1) > least).reshape(-1, length - 1).float().mean(0)
    return float((is_open * positions).sum()) > NEARLY_ALL * int(positions.sum())
