"""Finds and replaces the tensors inside arguments and results: containers, dataclasses and plain objects.

None of the user's code runs here, so no `__copy__`, `__iter__` or property can have an effect.
"""

from __future__ import annotations

import enum
import functools
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any

import torch

MAX_DEPTH = 6
MAX_ITEMS = 4096  # a longer container is data, such as a vocabulary, and is not searched

ATOMS = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device, torch.Size})
_SHARED = (type, types.ModuleType, enum.Enum, torch.nn.Module, torch.optim.Optimizer, BaseException)


@functools.lru_cache(maxsize=512)
def is_record(cls: type) -> bool:
    """Whether the objects of a class are wholly their `__dict__`, so that a copy of it is a copy of them."""
    if issubclass(cls, _SHARED) or hasattr(cls, "__del__") or not cls.__dictoffset__:
        return False
    if any(vars(base).get("__slots__") for base in cls.__mro__):
        return False
    try:
        _blank(cls)
    except TypeError:
        return False
    return True


def _blank(cls: type) -> Any:
    return (types.SimpleNamespace if issubclass(cls, types.SimpleNamespace) else object).__new__(cls)


def _attributes(value: object) -> dict[str, Any]:
    return object.__getattribute__(value, "__dict__")


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, (tuple, list, deque)):
        return value if len(value) <= MAX_ITEMS else ()
    if isinstance(value, dict):
        return dict.values(value) if dict.__len__(value) <= MAX_ITEMS else ()
    return _attributes(value).values() if is_record(value.__class__) else ()


def tensors_in(value: Any) -> list[torch.Tensor]:
    """In an order that depends only on the structure."""
    if isinstance(value, torch.Tensor):
        return [value]
    found: list[torch.Tensor] = []
    _collect(value, found, set(), MAX_DEPTH)
    return found


def tensors_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    if len(args) == 1 and not kwargs:
        return tensors_in(args[0])
    found: list[torch.Tensor] = []
    _collect((*args, *kwargs.values()) if kwargs else args, found, set(), MAX_DEPTH)
    return found


def _collect(value: Any, found: list[torch.Tensor], seen: set[int], depth: int) -> None:
    for part in _parts(value):
        if type(part) in ATOMS:
            continue
        if isinstance(part, torch.Tensor):
            found.append(part)
        elif depth and id(part) not in seen:
            seen.add(id(part))
            _collect(part, found, seen, depth - 1)


class Rebuilder:
    """Copies a structure with its leaves replaced. What appears twice in it is one object in the copy too."""

    def __init__(self, leaves: tuple[type, ...], replace: Callable[[Any], Any]) -> None:
        self._leaves, self._replace = leaves, replace
        self._copies: dict[int, Any] = {}

    def __call__(self, value: Any, depth: int = MAX_DEPTH) -> Any:
        cls = type(value)
        if cls in ATOMS:
            return value
        if isinstance(value, self._leaves):
            return self._replace(value)
        if depth < 0:
            return value
        if cls is tuple and len(value) <= MAX_ITEMS:
            return tuple([item if type(item) in ATOMS else self(item, depth - 1) for item in value])
        if cls is slice:
            return slice(self(value.start), self(value.stop), self(value.step))
        if id(value) not in self._copies:
            self._copies[id(value)] = value  # for a cycle that comes back to it
            self._copies[id(value)] = self._copy(value, depth - 1)
        return self._copies[id(value)]

    def arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple([item if type(item) in ATOMS else self(item) for item in args]), {
            name: item if type(item) in ATOMS else self(item) for name, item in kwargs.items()
        }

    def _copy(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if isinstance(value, (tuple, list, deque, dict)) and len(value) > MAX_ITEMS:
            depth = -1
        if isinstance(value, tuple):
            items = [self(item, depth) for item in value]
            return cls(items) if hasattr(cls, "n_fields") else tuple.__new__(cls, items)
        if cls is deque:
            return deque([self(item, depth) for item in value], value.maxlen)
        if cls is set:
            return set(value)
        copy: Any
        if isinstance(value, list):
            copy = list.__new__(cls)
            list.extend(copy, [self(item, depth) for item in value])
        elif isinstance(value, dict):
            copy = self._copy_dict(value, depth)
        elif is_record(value.__class__) and _attributes(value):
            copy = _blank(cls)
        else:
            return value
        if cls.__dictoffset__:
            self._copies[id(value)] = copy
            own = _attributes(value)
            attributes = copy if own is value else {name: self(item, depth) for name, item in own.items()}
            if isinstance(copy, types.SimpleNamespace):  # its `__dict__` cannot be replaced
                _attributes(copy).update(attributes)
            else:
                object.__setattr__(copy, "__dict__", attributes)
        return copy

    def _copy_dict(self, value: dict[Any, Any], depth: int) -> dict[Any, Any]:
        base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
        copy = base.__new__(type(value))
        if isinstance(value, defaultdict):
            copy.default_factory = value.default_factory
        for key, item in base.items(value):
            base.__setitem__(copy, self(key, -1), self(item, depth))
        return copy
