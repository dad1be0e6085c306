"""What a call depends on besides its arguments: grad and autocast modes, random state, the model's state."""

from __future__ import annotations

import contextlib
import copy
import ctypes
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

MAX_BUFFER_ELEMENTS = 1 << 16  # a larger one is a table or a cache, too dear to copy and check on each step
_TWISTER_BYTES = 625 * 4
_STOCK = frozenset(item for item in vars(nn).values() if isinstance(item, type))  # they hold no generator
_CPU = torch.device("cpu")


@functools.lru_cache(maxsize=64)
def _autocast_kinds(devices: frozenset[torch.device]) -> tuple[str, ...]:
    return tuple(filter(torch.amp.is_autocast_available, {"cpu", *[device.type for device in devices]}))


class Modes:
    __slots__ = ("autocast", "grad", "inference")

    def __init__(self, devices: Iterable[torch.device], *, grad: bool) -> None:
        self.grad, self.inference = grad, torch.is_inference_mode_enabled()
        self.autocast = {
            kind: torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
            for kind in _autocast_kinds(frozenset(devices))
        }

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            for kind, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(kind, dtype, dtype is not None, cache_enabled=False))
            yield


class _NumpyStates:
    """NumPy takes 40 µs to copy its global state, and 1 µs to show that the last copy is still good."""

    def __init__(self) -> None:
        self._raw, self._state = b"", dict[str, Any]()

    def current(self, numpy_random: Any) -> dict[str, Any]:
        generator, raw = numpy_random.get_bit_generator(), b""
        if type(generator) is numpy_random.MT19937:
            raw = ctypes.string_at(generator.ctypes.state_address, _TWISTER_BYTES)
        if not raw or raw != self._raw or self._state["has_gauss"]:  # a spare normal goes without a draw
            self._raw, self._state = raw, numpy_random.get_state(legacy=False)
        return self._state


_numpy_states = _NumpyStates()


class Randomness:
    """The state of torch's generators, and with `python`, of `random` and NumPy's."""

    __slots__ = ("_cpu", "_devices", "_numpy", "_python")

    def __init__(self, devices: Iterable[torch.device], *, python: bool) -> None:
        self._cpu = torch.default_generator.get_state()
        self._devices = [
            (device, torch.get_device_module(device).get_rng_state(device))
            for device in devices
            if device != _CPU and device.type not in ("cpu", "meta")
        ]
        self._python = random.getstate() if python else None
        numpy_random = sys.modules.get("numpy.random") if python else None
        self._numpy = _numpy_states.current(numpy_random) if numpy_random else None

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

    attributes: dict[str, Any]
    parameters: dict[str, Tensor | None]
    buffers: dict[str, Tensor | None]


# The module, or None for the root, which is held weakly, and the fields of its Part.
_Row = tuple[nn.Module | None, dict[str, Any], dict[str, Any], dict[str, Any]]
_NOTHING: dict[str, Any] = {}


class _Pin:
    def __init__(self, root: nn.Module | None) -> None:
        self.root = root


def _empty(rows: list[_Row], parameters: list[Tensor], _: object) -> None:
    rows.clear()
    parameters.clear()


class ModelState:
    """A module and its descendants just before a call. Of their data, only small buffers are copied."""

    __slots__ = ("_on_graph", "_pinned", "_root", "_rows", "copies", "parameters")

    def __init__(self, root: nn.Module, *, pinned: bool) -> None:
        self._rows: list[_Row] = []
        self.parameters: list[Tensor] = []
        # Unless it is pinned, `del model` frees the weights at once, as it would unwatched.
        self._root = weakref.ref(root, functools.partial(_empty, self._rows, self.parameters))
        self._pinned = root if pinned else None
        self._on_graph: weakref.ref[_Pin] | None = None
        self.copies: dict[int, Any] = {}  # by the id of a buffer or a generator
        parameters: list[Any] = []
        buffers: list[Any] = []
        modules, seen, kinds = [root], {id(root), id(None)}, frozenset(generator_types())
        for module in modules:  # this runs for every module on every step
            attributes = module.__dict__.copy()
            children, own_parameters, own_buffers = torch_private.members_in(attributes)
            own_parameters = dict(own_parameters) if own_parameters else _NOTHING
            own_buffers = dict(own_buffers) if own_buffers else _NOTHING
            self._rows.append((None if module is root else module, attributes, own_parameters, own_buffers))
            parameters += own_parameters.values()
            buffers += own_buffers.values()
            if type(module) not in _STOCK and not kinds.isdisjoint(map(type, attributes.values())):
                generators = [value for value in attributes.values() if type(value) in kinds]
                self.copies.update({id(value): copy_of_generator(value) for value in generators})
            for child in children.values():
                if id(child) not in seen:
                    seen.add(id(child))
                    modules.append(child)
        self.parameters += [item for item in parameters if item is not None]
        if buffers:
            self._copy_buffers([item for item in buffers if item is not None])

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
        root = self.root
        for module, attributes, parameters, buffers in self._rows if root is not None else ():
            yield root if module is None else module, Part(attributes, parameters, buffers)

    def buffer_owners(self) -> list[tuple[nn.Module, dict[str, Tensor | None]]]:
        if (root := self.root) is None:
            return []
        return [(root if row[0] is None else row[0], row[3]) for row in self._rows if row[3]]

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
