"""What a call depends on besides its arguments: grad and autocast modes, random state, the model's state."""

from __future__ import annotations

import contextlib
import copy
import functools
import random
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure

MAX_BUFFER_ELEMENTS = (
    1 << 16
)  # a larger buffer is a table or a cache, too dear to copy and check on each step


class Modes:
    __slots__ = ("autocast", "grad", "inference")

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self.grad, self.inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        self.autocast = {
            kind: torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
            for kind in {"cpu", *[device.type for device in devices]}
            if kind == "cpu" or torch.amp.is_autocast_available(kind)
        }

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            for kind, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(kind, dtype, dtype is not None, cache_enabled=False))
            yield


class Randomness:
    """The state of torch's generators, and with `python`, of `random` and NumPy's."""

    __slots__ = ("_cpu", "_devices", "_numpy", "_python")

    def __init__(self, devices: Iterable[torch.device], *, python: bool) -> None:
        self._cpu = torch.default_generator.get_state()
        self._devices = [
            (device, torch.get_device_module(device).get_rng_state(device))
            for device in devices
            if device.type not in ("cpu", "meta")
        ]
        self._python = random.getstate() if python else None
        numpy_random = sys.modules.get("numpy.random") if python else None
        self._numpy = numpy_random.get_state(legacy=False) if numpy_random else None

    def restore(self) -> None:
        torch.default_generator.set_state(self._cpu)
        for device, state in self._devices:
            torch.get_device_module(device).set_rng_state(state, device)
        if self._python is not None:
            random.setstate(self._python)
        if self._numpy is not None:
            sys.modules["numpy.random"].set_state(self._numpy)


def generator_types() -> tuple[type, ...]:
    numpy_random = sys.modules.get("numpy.random")
    of_numpy = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
    return torch.Generator, random.Random, *of_numpy


def copy_of_generator(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return torch.Generator(generator.device).set_state(generator.get_state())
    return copy.deepcopy(generator) if type(generator) in generator_types() else generator


class Part(NamedTuple):
    """One module as it was."""

    module: nn.Module | None  # None for the root, which is held weakly
    attributes: dict[str, Any]
    parameters: dict[str, Tensor | None]
    buffers: dict[str, Tensor | None]


class _Pin:
    def __init__(self, root: nn.Module | None) -> None:
        self.root = root


def _empty(parts: list[Part], parameters: list[Tensor], _: object) -> None:
    parts.clear()
    parameters.clear()


class ModelState:
    """A module and its descendants just before a call. Of their data, only small buffers are copied."""

    __slots__ = ("_on_graph", "_pinned", "_root", "copies", "parameters", "parts")

    def __init__(self, root: nn.Module, *, pinned: bool) -> None:
        self.parts: list[Part] = []
        self.parameters: list[Tensor] = []
        # Unless it is pinned, `del model` frees the weights at once, as it would unwatched.
        self._root = weakref.ref(root, functools.partial(_empty, self.parts, self.parameters))
        self._pinned = root if pinned else None
        self._on_graph: weakref.ref[_Pin] | None = None
        self.copies: dict[int, Any] = {}  # by the id of a buffer or a generator
        buffers: list[Tensor] = []
        modules, seen = [root], {id(root)}
        for module in modules:
            children, own_parameters, own_buffers = torch_private.own_members(module)
            part = Part(
                None if module is root else module,
                module.__dict__.copy(),
                dict(own_parameters.items()),
                dict(own_buffers.items()),
            )
            self.parts.append(part)
            self.parameters += [item for item in part.parameters.values() if item is not None]
            if part.buffers:
                buffers += [item for item in part.buffers.values() if item is not None]
            if not type(module).__module__.startswith("torch.nn."):
                self._copy_generators(part.attributes.values())
            for child in children.values():
                if child is not None and id(child) not in seen:
                    seen.add(id(child))
                    modules.append(child)
        if buffers:
            self._copy_buffers(buffers)

    @property
    def root(self) -> nn.Module | None:
        return self._root()

    def pin(self) -> None:
        self._pinned = self._root()

    def pin_to_graph(self, outputs: list[Tensor]) -> None:
        """Keep the root for as long as a backward can still come for these outputs."""
        pin = _Pin(self._root())
        self._on_graph = weakref.ref(pin)
        with torch_private.Unobserved():
            for output in outputs:
                if output.grad_fn is not None:
                    output.grad_fn.metadata["tensorsight"] = pin  # type: ignore[index]

    def release(self) -> None:
        self._pinned = None
        if self._on_graph is not None and (pin := self._on_graph()) is not None:
            pin.root = None

    def modules(self) -> Iterator[tuple[nn.Module, Part]]:
        for part in self.parts:
            if (module := self.root if part.module is None else part.module) is not None:
                yield module, part

    def _copy_generators(self, values: Iterable[Any]) -> None:
        kinds = generator_types()
        for value in values:
            if type(value) in kinds:
                self.copies[id(value)] = copy_of_generator(value)

    def _copy_buffers(self, buffers: list[Tensor]) -> None:
        groups = defaultdict(list)
        for buffer in buffers:
            if measure.is_dense(buffer) and buffer.numel() <= MAX_BUFFER_ELEMENTS:
                groups[buffer.device, buffer.dtype].append(buffer)
        for (_, dtype), group in groups.items():
            if dtype.itemsize > 1:
                copies = torch_private.foreach_mul(group, 1)  # one kernel for them all
            else:
                copies = [buffer.clone() for buffer in group]
            self.copies.update(zip(map(id, group), copies, strict=True))
