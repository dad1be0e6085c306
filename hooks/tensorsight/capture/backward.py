"""What a call of `torch.autograd.backward` or `torch.autograd.grad` asks for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import Tensor, nn

from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.structures import tensors_in
from tensorsight.torch_private import Unobserved


class Backward(NamedTuple):
    losses: list[Tensor]
    weights: Any  # the gradients that the losses start with
    keeps_graph: bool
    inputs: list[Tensor]  # those whose gradients `grad` returns; none for `backward`

    @classmethod
    def of_backward(cls, args: Args, kwargs: Kwargs) -> Backward:
        if len(args) == 4 and isinstance(args[0], Tensor):  # as `Tensor.backward` calls it
            return cls([args[0]], args[1], bool(args[2] or args[3]), [])
        given = _bind(("tensors", "grad_tensors", "retain_graph", "create_graph"), args, kwargs)
        return cls(tensors_in(given.get("tensors")), given.get("grad_tensors"), _keeps_graph(given), [])

    @classmethod
    def of_grad(
        cls, args: Args, kwargs: Kwargs, is_trained: Callable[[Tensor, Tensor], bool]
    ) -> Backward | None:
        """None unless it ends a training step. Otherwise it is one more op on the way to a loss.

        `is_trained` is asked about a single plain tensor, which may as well be a model's input, and its loss.
        """
        given = _bind(("outputs", "inputs", "grad_outputs", "retain_graph", "create_graph"), args, kwargs)
        inputs = given.get("inputs")
        if (
            _keeps_graph(given)
            or given.get("is_grads_batched")
            or not isinstance(inputs, (Tensor, list, tuple))
        ):
            return None
        inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
        with Unobserved():
            if not inputs or not all(isinstance(item, Tensor) and item.is_leaf for item in inputs):
                return None
        losses = tensors_in(given.get("outputs"))
        is_lone = len(inputs) == 1 and not isinstance(inputs[0], nn.Parameter)
        if is_lone and not (losses and is_trained(inputs[0], losses[0])):
            return None
        return cls(losses, given.get("grad_outputs"), False, inputs)


def nodes_below(tensors: Iterable[Tensor]) -> list[Any]:
    """The nodes of their autograd graphs, each once."""
    nodes: list[Any] = list({tensor.grad_fn: None for tensor in tensors if tensor.grad_fn is not None})
    seen = {None, *nodes}
    for node in nodes:
        for child, _ in node.next_functions:
            if child not in seen:
                seen.add(child)
                nodes.append(child)
    return nodes


def leaves_below(losses: list[Tensor]) -> list[Tensor]:
    leaves = (getattr(node, "variable", None) for node in nodes_below(losses))
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _bind(names: tuple[str, ...], args: Args, kwargs: Kwargs) -> Kwargs:
    return dict(zip(names, args, strict=False)) | kwargs


def _keeps_graph(given: Kwargs) -> bool:
    return bool(given.get("retain_graph") or given.get("create_graph"))
