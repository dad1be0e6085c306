"""Information that goes where it must not: from one sample to another, or back from a later token."""

from __future__ import annotations

from torch import Tensor, nn

from tensorsight.capture import measure
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import VIEWS, Graph, Node, below, kind, operand, past, saved
from tensorsight.torch_private import node_setting, node_shape
from tensorsight.trace import text
from tensorsight.trace.records import LayerSample

MIN_LABELS = 16
NEARLY_ALL = 0.9
MASKED = -1e3


class BatchMixing(HealthCheck):
    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._met: set[int] = set()

    def layers_sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        if not trains or self._met.issuperset(row.layer for row in rows):
            return
        by_layer = {row.layer: row for row in rows}
        for row in (row for row in rows if row.layer not in self._met):
            module, model = self.layers.module(row.layer), by_layer.get(self.layers.root_of(row.layer))
            is_recurrent = isinstance(module, nn.RNNBase | nn.MultiheadAttention)
            if (
                is_recurrent
                and model
                and not vars(module)["batch_first"]
                and (why := self._batch_first(row, model))
            ):
                self._report(step, row, why)
                break
        self._met.update(by_layer)

    def _batch_first(self, row: LayerSample, model: LayerSample) -> str:
        """The evidence that the first axis of a layer's input counts the samples, if there is any."""
        shapes = [item[0].shape for item in (row.inputs, model.inputs, model.outputs) if item]
        if len(shapes) < 3 or len(shapes[0]) != 3 or None in shapes[0] or shapes[1][:1] != shapes[0][:1]:
            return ""
        first, second, result = shapes[0][0] or 0, shapes[0][1] or 0, shapes[2]
        if min(first, second) < 2 or second % first == 0:
            return ""
        sizes = {len(batch.indices) for batch in self.lifecycle.tape.batches.latest[:1]}
        if sizes == {first}:
            return f"the DataLoader's batches have {first} samples"
        if not sizes and result[:1] == (first,) and len(result) <= 2 and second not in result:
            return f"the model's output is {text.shape(result)}, one row for each of {first} samples"
        return ""

    def _report(self, step: int, row: LayerSample, why: str) -> None:
        shape = row.inputs[0].shape
        self.findings.add(
            "samples-mix-across-batch",
            step,
            row.layer,
            f"{self.findings.name_of(row.layer)} runs across the samples of the batch, not across time",
            "build it with batch_first=True, or transpose its input and its output",
            input=f"{text.shape(shape)}, which with batch_first=False means"
            f" {shape[1]} sequences of {shape[0]} steps",
            batch=why,
        )

    def graph_seen(self, graph: Graph) -> None:
        for loss in graph.of_kind("NllLoss") if graph.is_new else ():
            node = operand(loss)
            node = operand(node) if kind(node) == "Log" else node
            shape = node_shape(node) if kind(node) in ("LogSoftmax", "Softmax") else ()
            if len(shape) == 2 and shape[0] > 1 and node_setting(node, "dim") in (0, -2):
                self.findings.add(
                    "samples-mix-across-batch",
                    self.step,
                    graph.layer_of(node),
                    f"The softmax before the loss runs across the {shape[0]}"
                    f" samples, not the {shape[1]} classes",
                    "give it dim=1",
                    graph.line_of(node),
                )


class FutureTokens(HealthCheck):
    """Compares a loss's labels with the tokens that were embedded, and reads the attention between them."""

    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._awaits_line = False

    def graph_seen(self, graph: Graph) -> None:
        is_last_try, self._awaits_line = self._awaits_line, False
        if (graph.is_new or is_last_try) and graph.of_kind("Embedding"):
            for loss in graph.of_kind("NllLoss", "NllLoss2D"):
                self._check(graph, loss, is_last_try)

    def _check(self, graph: Graph, loss: Node, is_last_try: bool) -> None:
        nodes = list(below([loss]))
        attentions = [node for node in nodes if _values_of(node) is not None]
        if not attentions or (labels := saved(loss, "target")) is None:
            return
        embeddings = [node for node in nodes if kind(node) == "Embedding"]
        ignored = node_setting(loss, "ignore_index")
        found = [(node, match) for node in embeddings if (match := _next_tokens(node, labels, ignored))]
        if (
            not found
            and len(copied := [node for node in embeddings if _next_tokens(node, labels, ignored, 0)]) == 1
        ):
            self._check_unshifted(graph, loss, copied[0], attentions)
        if len(found) != 1:  # an autoencoder embeds the same tokens for its encoder
            return
        ((embedding, (length, positions)),) = found
        for node in reversed(attentions):
            if _sees_next(node, length, positions) and embedding in below([_values_of(node)]):
                if not (is_last_try or graph.knows_line(node)):
                    self._awaits_line = True
                    self.health.look_again(with_lines=True)
                    return
                self.findings.add(
                    "future-tokens-leak",
                    self.step,
                    graph.layer_of(embedding),
                    "Attention lets each position read the next token, which is its label",
                    "mask the later positions before the softmax and use the result, or pass is_causal=True",
                    graph.line_of(node if kind(node) != "Bmm" else _weights_of(node)),
                    labels=f"they are the model's {length} input tokens, shifted by one",
                    effect="the loss will fall far lower than it should, and generated text will be noise",
                )
                return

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
