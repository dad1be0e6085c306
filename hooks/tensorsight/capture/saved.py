"""The memory that autograd keeps for a backward pass, and which layers made it do so.

It is read off the finished graph. Hooks on saved tensors would see more, but would switch off torch's version
checks, displace the user's own hooks, and fail under `torch.func`. Only sizes are read, never elements.
"""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.backward import nodes_below
from tensorsight.capture.layers import Layers
from tensorsight.capture.structures import tensors_in

Address = tuple[torch.device, int]

_HOST = torch.device("cpu")


class Allocation(NamedTuple):
    """A tensor's storage, which its views share."""

    address: Address
    size: int


def allocation_of(tensor: Tensor) -> Allocation | None:
    """Of a sharded or sparse tensor, that of its values on this rank."""
    values = tensor if measure.is_dense(tensor) else measure.floats_of(tensor)
    if values is None:
        return None
    storage = values.untyped_storage()
    return Allocation((values.device, storage.data_ptr()), storage.nbytes())


def saved_below(roots: Iterable[Tensor], weights: Iterable[Tensor] = ()) -> dict[Address, tuple[int, int]]:
    """The size of all that their graphs keep, and the first node that saved each.

    The parameters that the graphs train are left out, and so are `weights`.
    """
    found: dict[Address, tuple[int, int]] = {}
    left_out, hooks = {id(item): item for item in weights}, set[int]()
    for node in sorted(nodes_below(roots), key=torch_private.node_number):
        if isinstance(leaf := getattr(node, "variable", None), torch.nn.Parameter):
            left_out[id(leaf)] = leaf
            continue
        for tensor in _kept_by(node, hooks):
            if (allocation := allocation_of(tensor)) is not None and allocation.address not in found:
                found[allocation.address] = allocation.size, torch_private.node_number(node)
    for allocation in filter(None, map(allocation_of, left_out.values())):
        found.pop(allocation.address, None)
    return found


def _kept_by(node: Any, hooks: set[int]) -> Iterator[Tensor]:
    """`hooks` has the ids of the unpack hooks met so far."""
    slots = torch_private.saved_by(node)
    for saved in slots:
        if (hook := saved.unpack_hook) is None:
            if (tensor := saved.data) is not None:
                yield tensor
        elif torch_private.is_checkpoint_hook(hook):
            slots += torch_private.checkpoint_inputs(hook) if id(hook) not in hooks else []
            hooks.add(id(hook))
        else:
            yield from tensors_in(saved.data)  # what the user's hook has packed it into
    if isinstance(node, torch.autograd.function.FunctionCtx):  # `ctx.mask = mask`
        yield from tensors_in(vars(node))


class SavedMemory:
    """Tells the layer of an autograd node by its number, since autograd counts nodes as it makes them."""

    def __init__(self) -> None:
        self.total: int | None = None  # with what was saved outside any layer, as by the loss
        self.by_layer: Counter[int] = Counter()  # with the layers that each one called
        self.own: Counter[int] = Counter()  # without them
        self._numbers: list[int] = [0]
        self._callers: list[tuple[int, ...]] = [()]

    def mark(self, open_calls: Iterable[int]) -> None:
        """From now on, these are the layers whose calls are under way."""
        self._numbers.append(torch_private.next_node_number())
        self._callers.append(tuple(open_calls))

    def measure(self, roots: list[Tensor], layers: Layers) -> None:
        """Before the backward pass from `roots`. Call it inside `Unobserved`."""
        modules = (module for at in range(len(layers)) if (module := layers.module(at)) is not None)
        found = saved_below(roots, (tensor for module in modules for tensor in weights_of(module)))
        on_host = all(root.device == _HOST for root in roots)
        self.add_up(saved for (device, _), saved in found.items() if on_host == (device == _HOST))

    def add_up(self, saved: Iterable[tuple[int, int]]) -> None:
        """Takes sizes, each with the number of its node."""
        sizes: Counter[tuple[int, ...]] = Counter()
        for size, number in saved:
            sizes[self._callers[bisect.bisect_right(self._numbers, number) - 1]] += size
        self.total, self.by_layer, self.own = sum(sizes.values()), Counter(), Counter()
        for callers, size in sizes.items():
            for layer in set(callers):
                self.by_layer[layer] += size
            if callers:
                self.own[callers[-1]] += size


def weights_of(module: torch.nn.Module) -> list[Tensor]:
    """Its own parameters and buffers."""
    _, parameters, buffers = torch_private.own_members(module)
    return [item for item in (*parameters.values(), *buffers.values()) if item is not None]
