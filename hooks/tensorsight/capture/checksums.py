"""A few numbers for each tensor of a pass, from which `diff` tells whether two runs had the same tensor.

Unlike a hash they also tell how far apart two tensors are: they are its norm and its projections on four
fixed directions. Unlike a mean or a range they change when elements only trade places. They are listed in the
order in which the tensors were computed, so the first pair that differs is where two runs part.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.layers import Layers
from tensorsight.capture.objects import own_attributes
from tensorsight.capture.readings import Reading
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import Checksum, ChecksumKind

WIDTH = 1021  # a prime, so that it is no layer's size
PIECE_ELEMENTS = 1 << 22  # converting or reordering a tensor takes memory for so many at a time
MAX_ELEMENTS = 1 << 26  # of one tensor: the first so many
MAX_TENSORS = 4  # of one call's inputs, and of its outputs
MAX_DATA = 16  # of the inputs of a model
MAX_ACTIVATIONS = 4_000  # of one pass


@functools.cache
def _signs(seed: int) -> list[float]:
    """As many of each sign, in an order that is the same everywhere and takes no random numbers."""
    order = sorted(range(WIDTH), key=lambda at: zlib.crc32(f"{seed} {at * at}".encode()))
    return [float(1 if rank % 2 else -1 if rank else 0) for rank in order]


class Summer:
    """Takes checksums. Call it inside `Unobserved`."""

    def __init__(self) -> None:
        self._directions: dict[torch.device, Tensor] = {}

    def __call__(self, tensor: Tensor) -> Reading | None:
        """None for a tensor whose elements are not simply there, as in a sharded or a sparse one."""
        is_plain = tensor.dtype is torch.bool or measure.numbers_of(tensor) is tensor
        if not (is_plain and measure.is_dense(tensor) and tensor.numel()):
            return None
        if tensor.device not in self._directions:
            rows = [[1.0] * WIDTH, *map(_signs, range(3))]
            self._directions[tensor.device] = torch.tensor(rows, dtype=torch.float32, device=tensor.device)
        directions, count = self._directions[tensor.device], 0
        norms, sums = [], []
        for piece in measure.pieces(tensor.detach(), PIECE_ELEMENTS):
            flat = piece.reshape(-1).float()
            whole = flat.numel() - flat.numel() % WIDTH
            for block in (flat[:whole].view(-1, WIDTH), flat[None, whole:]):
                if block.numel():
                    norms.append(torch.linalg.vector_norm(block, dim=1))
                    sums.append((directions[:, : block.size(1)] * block.sum(0)).sum(1))
            if (count := count + flat.numel()) >= MAX_ELEMENTS:
                break
        norm = torch.linalg.vector_norm(torch.cat(norms))
        return Reading([norm, *torch.stack(sums).sum(0).unbind()], count)


class _Activation:
    """A tensor on its way between layers."""

    def __init__(self, index: int, version: int | None, home: int | None) -> None:
        self.index, self.version = index, version
        self.home = home  # the layer in whose own code it is, or None for the loop's
        self.takers: list[int] = []  # the layers that were called on it


class PassChecksums:
    """Tell it of each module call of one pass, and of the backward. Read `readings`, then take `items`."""

    def __init__(self, layers: Layers, summer: Summer, guarded: Callable[..., Any], call: int) -> None:
        self.call = call
        self._is_whole = True
        self._layers, self._summer, self.guarded = layers, summer, guarded
        self._taken: list[tuple[Checksum, Reading | None]] = []
        self._seen: WeakIdMap[_Activation] = WeakIdMap()
        self._trained: list[tuple[int, str, Weak[Tensor]]] = []
        self._models: set[int] = set()
        self._hooks: list[Any] = []
        self._activations, self._has_backward = 0, False

    def add_model(self, key: int, model: nn.Module, *, with_values: bool) -> None:
        """Before each call of it. `key` is its id among the layers."""
        if key in self._models:
            return
        self._models.add(key)
        seen = set()
        for module in model.modules():
            _, parameters, buffers = torch_private.own_members(module)
            for name, tensor in (*parameters.items(), *buffers.items()):
                if tensor is None or id(tensor) in seen or (layer := self._layers.id_of(module)) is None:
                    continue
                seen.add(id(tensor))
                with Unobserved():
                    if with_values:
                        self._add("weight" if name in parameters else "buffer", layer, name, tensor)
                    if tensor.requires_grad and tensor.is_leaf:
                        self._trained.append((layer, name, Weak(tensor)))

    def entered(self, layer: int, callers: Sequence[int], arguments: Any) -> None:
        """An input that no layer returned was made by the caller's own code, or else it is data."""
        caller = callers[-1] if callers else None
        with Unobserved():
            for at, tensor in enumerate(_passed(arguments) if callers else tensors_in(arguments)[:MAX_DATA]):
                is_data = caller is None and tensor.grad_fn is None
                name = f"input {at} of {self._layers[layer].name}"
                if known := self._note("data" if is_data else "input", caller, name, tensor, caller):
                    known.takers.append(layer)

    def returned(self, layer: int, callers: Sequence[int], result: Any) -> None:
        caller = callers[-1] if callers else None
        with Unobserved():
            for at, tensor in enumerate(_passed(result)):
                if known := self._note("output", layer, f"output {at}", tensor, caller):
                    known.home = caller
                    known.takers = [one for one in known.takers if one != layer]  # it only passed it on

    def add_data(self, name: str, tensor: Tensor) -> None:
        """A tensor that the loop's own code brought into the loss, such as the labels."""
        with Unobserved():
            if tensor.grad_fn is None and not tensor.requires_grad and tensor.dim():
                self._note("data", None, name, tensor, None)

    def backward_began(self, losses: list[Tensor]) -> None:
        self._has_backward = True
        with Unobserved():
            for loss in losses[:MAX_TENSORS]:
                self._note("input", None, "the loss", loss, None)

    def gradient_arrived(self, activation: _Activation, name: str, gradient: Tensor) -> None:
        if self._is_whole and not torch_private.is_transformed():
            with Unobserved():
                self._add("gradient", self._sender(activation), name, gradient)

    def readings(self) -> list[Reading]:
        with Unobserved():
            for layer, name, reference in (
                reversed(self._trained) if self._has_backward and self._is_whole else ()
            ):
                if (parameter := reference()) is not None and parameter.grad is not None:
                    self._add("weight gradient", layer, name, parameter.grad)
        self._trained.clear()
        return [reading for _, reading in self._taken if reading]

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def items(self) -> tuple[Checksum, ...]:
        return tuple(_with_values(item, reading) if reading else item for item, reading in self._taken)

    def _note(
        self, kind: ChecksumKind, layer: int | None, name: str, tensor: Tensor, home: int | None
    ) -> _Activation | None:
        """Takes its checksum, unless it has not changed since that was taken."""
        version, known = torch_private.version(tensor), self._seen.get(tensor)
        self._activations += 1
        self._is_whole = self._activations <= MAX_ACTIVATIONS
        if not self._is_whole:
            return None
        if known is not None and version is not None and known.version == version:
            # It is listed all the same: in the other run, something may have happened to it on the way.
            self._taken.append((Checksum(kind, name, *self._owner(layer), same_as=known.index), None))
            return known
        if not self._add(kind, layer, name, tensor):
            return None
        self._seen.set(tensor, known := _Activation(len(self._taken) - 1, version, home))
        if tensor.grad_fn is not None:
            name = f"{name} of {self._layers[layer].name}" if kind == "output" and layer is not None else name
            self._hooks.append(tensor.register_hook(_ChecksumHook(self, known, name)))
        return known

    def _add(self, kind: ChecksumKind, layer: int | None, name: str, tensor: Tensor) -> bool:
        if (reading := self._summer(tensor)) is not None:
            info = measure.describe(tensor)
            self._taken.append((Checksum(kind, name, *self._owner(layer), info.shape, info.dtype), reading))
        return reading is not None

    def _owner(self, layer: int | None) -> tuple[int | None, str]:
        return (None, "") if layer is None else (self._layers.root_of(layer), self._layers[layer].name)

    def _sender(self, activation: _Activation) -> int | None:
        """The innermost layer that holds all those whose backward adds to a tensor's gradient."""
        contains, takers = self._layers.contains, set(activation.takers)
        inner = [one for one in takers if not any(contains(one, other) for other in takers - {one})]
        layer = inner[0] if inner else activation.home
        while layer is not None and not all(contains(layer, other) for other in inner):
            layer = self._layers[layer].parent
        return layer


def _passed(value: Any, depth: int = 3) -> list[Tensor]:
    """Without those inside other objects, such as a cache, which a layer is handed but need not use."""
    if isinstance(value, Tensor):
        return [value]
    if dataclasses.is_dataclass(type(value)) and not isinstance(value, dict):
        value = own_attributes(value)
    parts = (
        dict.values(value) if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else ()
    )
    found = (
        tensor for part in itertools.islice(parts, MAX_DATA) if depth for tensor in _passed(part, depth - 1)
    )
    return list(itertools.islice(found, MAX_TENSORS))


def _with_values(item: Checksum, reading: Reading) -> Checksum:
    norm, total, *others, count = reading.values
    values = (norm, total / math.sqrt(count), *others)
    return dataclasses.replace(item, values=tuple(float(f"{value:.9g}") for value in values))


class _ChecksumHook:
    __torch_unserializable__ = True  # or torch.save of the tensor would warn about its hook

    def __init__(self, checksums: PassChecksums, activation: _Activation, name: str) -> None:
        self._checksums, self._activation, self._name = Weak(checksums), activation, name

    @torch_private.never_compiled
    def __call__(self, gradient: Tensor | None) -> None:
        if gradient is not None and (checksums := self._checksums()) is not None:
            checksums.guarded(checksums.gradient_arrived, self._activation, self._name, gradient)
