"""Weak references by identity: tensors and some modules redefine equality, or cannot be hashed.

No Python code may run as a callback. A Ctrl-C is raised in whichever frame runs next, and in a callback it
would be printed and then ignored.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Weak(weakref.ref[T]):
    """The only kind of weak reference that we make to a tensor, so that ours can be told from the user's."""

    __slots__ = ()


class _AsTorchSeesIt:
    """The `weakref` module for `swap_tensors`, which refuses a tensor that has a weak reference."""

    def __getattr__(self, name: str) -> Any:
        return getattr(weakref, name)

    def getweakrefs(self, target: object) -> list[Any]:
        return [item for item in weakref.getweakrefs(target) if type(item) is not Weak]


def hide_from(module: ModuleType) -> None:
    """For good: our references outlive a watch, until the next collection of garbage."""
    if vars(module).get("weakref") is weakref:
        vars(module)["weakref"] = _AsTorchSeesIt()


def weak_or_none(target: T | None) -> Callable[[], T | None]:
    return (lambda: None) if target is None else Weak(target)


def callback_for(*actions: Callable[[], None]) -> Callable[[object], object]:
    """It runs some builtin methods once, without a Python frame. The reference becomes `next`'s default."""
    return functools.partial(next, filter(None, map(operator.call, actions)))


class WeakIdMap(Generic[T]):
    """A value for each of some objects, forgotten when the object dies."""

    def __init__(self) -> None:
        self._items: dict[int, tuple[Weak[Any], T]] = {}

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: object) -> T | None:
        item = self._items.get(id(key))
        return item[1] if item is not None and item[0]() is key else None

    def set(self, key: object, value: T) -> None:
        self._items[id(key)] = Weak(key, functools.partial(self._items.pop, id(key))), value

    def items(self) -> list[tuple[Any, T]]:
        """In the order in which they were first set."""
        pairs = list(self._items.values())
        return [(key, value) for reference, value in pairs if (key := reference()) is not None]

    def remove(self, key: object) -> None:
        self._items.pop(id(key), None)
