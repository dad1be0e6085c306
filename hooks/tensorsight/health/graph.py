"""The autograd graph of a loss, read just before its backward. Use it inside `Unobserved`.

It shows every op that the loss rests on, inside modules too, and the tensors that they have saved, with no
hook on the forward pass. What runs compiled is one opaque node.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.layers import Layers
from tensorsight.step.tape import Entry
from tensorsight.trace.records import Location

Node = Any

MAX_NODES = 20_000
CASTS = frozenset({"ToCopy", "Clone", "Alias"})
RESHAPES = CASTS | {"View", "UnsafeView", "ReshapeAlias", "Reshape", "Squeeze", "Unsqueeze"}
VIEWS = RESHAPES | {"T", "Transpose", "Permute", "Slice", "Select", "Expand"}
NORMS = re.compile(r".*(Batch|Layer|Group|Rms)Norm")
RECURRENT = ("MkldnnRnnLayer", "CudnnRnn", "MiopenRnn")
_LAYERS = frozenset({"Addmm", "Mm", "Linear", "Convolution", "Add", *RECURRENT})


class NodeStack(list[str]):
    """The user's frames when a node was made. To autograd it is an empty traceback."""

    def __init__(self) -> None:
        self.stack = frames.user_stack(limit=1)


@functools.cache
def _kind_of(cls: type) -> str:
    return re.sub(r"Backward\d*$", "", cls.__name__)


def kind(node: Node) -> str:
    """`Relu` for a `ReluBackward0`."""
    return _kind_of(node.__class__)


def operand(node: Node, position: int = 0) -> Node:
    """The node that made an argument. None if that needs no gradient."""
    edges = node.next_functions if node is not None else ()
    return edges[position][0] if position < len(edges) else None


def operands(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def past(node: Node, kinds: Collection[str]) -> Node:
    """The first node, from this one down its first arguments, that is of none of these kinds."""
    while node is not None and kind(node) in kinds:
        node = operand(node)
    return node


def maker_of_input(node: Node) -> Node:
    """The op that made its first argument, with at most a reshape in between."""
    return past(operand(node), RESHAPES)


def below(nodes: Iterable[Node], enters: Callable[[Node], bool] = lambda node: True) -> Iterator[Node]:
    """These and all that they were computed from, each once, not going on past those that it `enters` not."""
    pending = list(dict.fromkeys(node for node in nodes if node is not None))
    seen = set(pending)
    for node in pending:
        yield node
        if len(pending) < MAX_NODES and enters(node):
            for child, _ in node.next_functions:
                if child is not None and child not in seen:
                    seen.add(child)
                    pending.append(child)


def sources(node: Node, kinds: Collection[str]) -> list[Node]:
    """Like `past`, down all the arguments: the first nodes that are of none of these kinds."""
    return [item for item in below([node], lambda item: kind(item) in kinds) if kind(item) not in kinds]


def saved(node: Node, name: str) -> Tensor | None:
    """A tensor that a node keeps for its backward, if it is there to be read."""
    tensor = torch_private.saved_tensor(node, name)
    return tensor if tensor is not None and measure.is_dense(tensor) and tensor.numel() else None


def weight_of(node: Node) -> Tensor | None:
    """The parameter that a linear, convolutional, recurrent or normalising layer applies in this node."""
    if node is None or not (kind(node) in _LAYERS or NORMS.fullmatch(kind(node))):
        return None
    leaves = (getattr(past(child, VIEWS), "variable", None) for child in reversed(operands(node)))
    return next((leaf for leaf in leaves if isinstance(leaf, nn.Parameter)), None)


def is_penalty(node: Node) -> bool:
    """Whether it takes the size of weights, as the L1 or L2 term of a loss does."""
    is_size = kind(node) in ("Pow", "Abs", "Norm", "LinalgVectorNorm")
    return is_size and all(hasattr(item, "variable") for item in sources(operand(node), VIEWS | {"Cat"}))


class Graph:
    """`is_new`: it is one of the first of a model, whose numbers may be read at once."""

    def __init__(self, losses: list[Tensor], entries: list[Entry], layers: Layers, *, is_new: bool) -> None:
        self.roots = [loss.grad_fn for loss in losses if loss.grad_fn is not None]
        self.nodes = list(below(self.roots))  # the nearest to the loss first
        self.entries, self.is_new = entries, is_new
        self._layers = layers
        self._by_kind: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            self._by_kind[_kind_of(node.__class__)].append(node)

    def of_kind(self, *kinds: str) -> list[Node]:
        return [node for name in kinds for node in self._by_kind.get(name, ())]

    def like(self, pattern: str) -> list[Node]:
        return self.of_kind(*(name for name in self._by_kind if re.fullmatch(pattern, name)))

    @functools.cached_property
    def users(self) -> dict[Node, list[Node]]:
        """For each node, those that take its result."""
        users = defaultdict(list)
        for node in self.nodes:
            for child in operands(node):
                users[child].append(node)
        return users

    @functools.cached_property
    def owners(self) -> dict[int, tuple[int, str]]:
        return self._layers.parameter_owners()

    def layer_of(self, node: Node) -> int | None:
        """The layer whose weights the node applies, or else the nearest such layer before it."""
        leaves = (getattr(item, "variable", None) for item in below([node]))
        weights = (weight_of(node),) if weight_of(node) is not None else leaves
        return next((self.owners[id(item)][0] for item in weights if id(item) in self.owners), None)

    def layer_before(self, node: Node) -> int | None:
        """The layer whose output the node takes, with at most a reshape in between."""
        owner = self.owners.get(id(weight_of(maker_of_input(node))))
        return None if owner is None else owner[0]

    def is_only_way(self, nodes: Collection[Node]) -> bool:
        """Whether the loss depends on what comes before these nodes through them alone, or by a penalty."""
        around = set(below(self.roots, lambda node: node not in nodes and not is_penalty(node)))
        return not any(hasattr(node, "variable") and node in around for node in below(nodes))

    def knows_line(self, node: Node) -> bool:
        entry = self.entry_of(node)
        return _stack_of(node) is not None or (entry is not None and not entry.is_call)

    def line_of(self, node: Node) -> Location | None:
        """That of its op if it is known, else that of the model's call around it, else the backward's."""
        entry = self.entry_of(node)
        return frames.innermost(_stack_of(node) or (entry and entry.stack) or frames.user_stack(limit=1))

    def entry_of(self, node: Node) -> Entry | None:
        """The call or op on the tape that made it."""
        number = torch_private.node_number(node)
        earlier = [item for item in self.entries if item.first_node is not None and item.first_node <= number]
        return earlier[-1] if earlier else None


def _stack_of(node: Node) -> frames.Stack | None:
    stored = node.metadata.get(torch_private.NODE_STACK[2])
    return stored.stack if isinstance(stored, NodeStack) else None
