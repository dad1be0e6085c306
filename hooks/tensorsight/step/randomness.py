"""The state of the random generators that a call may draw from."""

from __future__ import annotations

import copy
import ctypes
import random
import sys
from collections.abc import Set
from typing import Any, Literal

import torch

Source = Literal["cpu", "accelerators", "python", "numpy"]  # of random numbers, shared by all threads

_CPU = {torch.device("cpu")}
_TWISTER_BYTES = 625 * 4
_GLANCE_BYTES = 64  # around its position. A draw changes that, and a new seed or a full turn every word


class _Twister:
    """A global Mersenne Twister takes 10 to 40 µs to copy. A glance at its memory shows if it has moved."""

    def __init__(self, owner: object, address: int) -> None:
        self.owner = owner  # keeps the memory alive
        self.state: Any = None
        self._memory, self._seen = (ctypes.c_char * _GLANCE_BYTES).from_address(address), b""

    def has_moved(self) -> bool:
        if self._seen.startswith(self._memory):  # compares without a copy
            return False
        self._seen = self._memory.raw
        return True


class _Globals:
    """A normal draw leaves a spare one, which is later used up without moving the generator."""

    def __init__(self) -> None:
        self._python: _Twister | None = None
        self._numpy: _Twister | None = None
        owner, start = getattr(random.getstate, "__self__", None), object.__basicsize__
        is_inline = random.Random.__mro__[1].__basicsize__ >= start + _TWISTER_BYTES
        if sys.implementation.name == "cpython" and type(owner) is random.Random and is_inline:
            self._python = _Twister(owner, id(owner) + start)

    def of_python(self) -> Any:
        if (twister := self._python) is None:
            return random.getstate()
        if twister.has_moved() or twister.state[2] is not None:
            twister.state = random.getstate()
        return twister.state

    def of_numpy(self, numpy_random: Any) -> Any:
        generator, twister = numpy_random.get_bit_generator(), self._numpy
        if twister is None or twister.owner is not generator:
            if type(generator) is not numpy_random.MT19937:
                return numpy_random.get_state(legacy=False)
            end = (
                generator.ctypes.state_address + _TWISTER_BYTES
            )  # the position comes last, in Python's first
            twister = self._numpy = _Twister(generator, end - _GLANCE_BYTES)
        if twister.has_moved() or twister.state["has_gauss"]:
            twister.state = numpy_random.get_state(legacy=False)
        return twister.state


_globals = _Globals()


class Randomness:
    """The state of torch's generators, and with `python`, of `random` and NumPy's."""

    __slots__ = ("_cpu", "_devices", "_numpy", "_python")

    def __init__(self, devices: Set[torch.device], *, python: bool) -> None:
        self._cpu = torch.default_generator.get_state()
        self._devices = [] if devices <= _CPU else _states_of_accelerators(devices)
        self._python = _globals.of_python() if python else None
        numpy_random = sys.modules.get("numpy.random") if python else None
        self._numpy = _globals.of_numpy(numpy_random) if numpy_random else None

    def is_current(self) -> bool:
        """Whether nothing has been drawn since. An unmoved state of `random` or NumPy is the same object."""
        now = Randomness({device for device, _ in self._devices}, python=True)
        later = dict(now._devices)
        pairs = [(self._cpu, now._cpu), *((state, later[device]) for device, state in self._devices)]
        return (
            self._python is now._python
            and self._numpy is now._numpy
            and all(torch.equal(*pair) for pair in pairs)
        )

    def restore(self, sources: Set[Source]) -> None:
        if "cpu" in sources:
            torch.default_generator.set_state(self._cpu)
        for device, state in self._devices if "accelerators" in sources else ():
            torch.get_device_module(device).set_rng_state(state, device)
        if self._python is not None and "python" in sources:
            random.setstate(self._python)
        if self._numpy is not None and "numpy" in sources:
            sys.modules["numpy.random"].set_state(self._numpy)


def _states_of_accelerators(devices: Set[torch.device]) -> list[tuple[torch.device, torch.Tensor]]:
    own = (device for device in devices if device.type not in ("cpu", "meta"))
    return [(device, torch.get_device_module(device).get_rng_state(device)) for device in own]


def generator_types() -> tuple[type, ...]:
    numpy_random = sys.modules.get("numpy.random")
    of_numpy = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
    return torch.Generator, random.Random, *of_numpy


def copy_of_generator(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return torch.Generator(generator.device).set_state(generator.get_state())
    return copy.deepcopy(generator) if type(generator) in generator_types() else generator
