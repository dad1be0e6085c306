"""Takes the state of one Python object, and gives back the action that restores it. No user code runs."""

from __future__ import annotations

import array
import operator
import random
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from types import MemberDescriptorType, ModuleType
from typing import Any

import torch

from tensorsight.capture.objects import ABSENT, own_attributes
from tensorsight.step.randomness import Source

Restore = Callable[[], object]

_CONTAINERS = (OrderedDict, dict, list, deque, set, bytearray, array.array)


def container_type(value: object) -> Any:
    """The built-in mutable container that it is one of, if any."""
    return next((base for base in _CONTAINERS if issubclass(type(value), base)), None)


def items_of(value: Any, base: Any) -> tuple[Any, ...]:
    """Of a dict, its keys and values in turn."""
    if issubclass(base, dict):
        return tuple(part for pair in list(base.items(value)) for part in pair)
    return tuple(base.__iter__(value))


def of_container(value: Any, base: Any, items: tuple[Any, ...]) -> Restore:
    def restore() -> None:
        now = items_of(value, base)
        if len(now) == len(items) and all(map(operator.is_, now, items)):
            return
        base.__delitem__(value, slice(None)) if base is array.array else base.clear(value)
        if issubclass(base, dict):
            for key, item in zip(items[::2], items[1::2], strict=True):
                base.__setitem__(value, key, item)
        else:
            base.update(value, items) if base is set else base.extend(value, items)

    return restore


def of_array(value: Any) -> Restore:
    """Of NumPy's."""
    copyto, earlier = sys.modules["numpy"].copyto, value.copy()
    return lambda: value.tobytes() != earlier.tobytes() and copyto(value, earlier)


def global_source(value: object) -> Source | None:
    """Which of the process's own generators this is, if any."""
    numpy_random = sys.modules.get("numpy.random")
    if value is torch.default_generator:
        return "cpu"
    if value is getattr(random.getstate, "__self__", ABSENT):
        return "python"
    return "numpy" if numpy_random and value is numpy_random.get_state.__self__ else None


def of_generator(value: Any) -> Restore | None:
    """None unless it is a generator of random numbers."""
    cls, numpy_random = type(value), sys.modules.get("numpy.random")
    if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
        return _setting(value.setstate, value.getstate())
    if cls is torch.Generator:
        return _setting(value.set_state, value.get_state())
    if numpy_random and issubclass(cls, numpy_random.RandomState):
        return _setting(value.set_state, value.get_state(legacy=False))
    if numpy_random and issubclass(cls, numpy_random.Generator):
        return _setting(lambda state: setattr(value.bit_generator, "state", state), value.bit_generator.state)
    return None


def _setting(setter: Callable[[Any], object], state: Any) -> Restore:
    return lambda: setter(state)


class Attributes:
    """The named members of a class, a module, a dict of globals, or an object with a `__dict__` or slots."""

    def __init__(self, owner: Any, *, is_globals: bool = False) -> None:
        cls = type(owner)
        self.owner, self._is_class = owner, issubclass(cls, type)
        if is_globals or self._is_class or issubclass(cls, threading.local):
            self.table: Any = owner if is_globals else vars(owner)
        else:
            self.table = own_attributes(owner)
        slots = (
            vars(base).items() for base in cls.__mro__ if "__slots__" in vars(base) and not self._is_class
        )
        self._slots = {
            name: item for pairs in slots for name, item in pairs if type(item) is MemberDescriptorType
        }
        # A module's `__dict__` is replaced for the replay, whereas a class gives a new proxy each time.
        self.key = id(self.table if cls.__dictoffset__ and not self._is_class else owner)

    def read(self) -> dict[str, Any]:
        found = dict(self.table)
        for name, slot in self._slots.items():
            try:
                found[name] = slot.__get__(self.owner)
            except AttributeError:
                continue
        return found

    def write(self, name: str, value: Any) -> None:
        """ABSENT deletes it."""
        if name in self._slots:
            slot = self._slots[name]
            slot.__delete__(self.owner) if value is ABSENT else slot.__set__(self.owner, value)
        elif self._is_class:
            type.__delattr__(self.owner, name) if value is ABSENT else type.__setattr__(
                self.owner, name, value
            )
        elif value is ABSENT:
            del self.table[name]
        else:
            self.table[name] = value

    def restore(self, earlier: dict[str, Any], names: Iterable[str] | None) -> None:
        """Only these names, or all. A module that has been imported meanwhile stays."""
        now = self.read()
        for name in (now | earlier).keys() & (now | earlier if names is None else names):
            before, after = earlier.get(name, ABSENT), now.get(name, ABSENT)
            if before is not after and not (before is ABSENT and type(after) is ModuleType):
                self.write(name, before)
