"""Weak references by identity: tensors and some modules redefine equality, or cannot be hashed."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


def weak_or_none(target: T | None) -> Callable[[], T | None]:
    return (lambda: None) if target is None else weakref.ref(target)


class WeakIdMap(Generic[T]):
    """A value for each of some objects, forgotten when the object dies."""

    def __init__(self) -> None:
        self._items: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, key: object) -> T | None:
        item = self._items.get(id(key))
        return item[1] if item is not None and item[0]() is key else None

    def set(self, key: object, value: T) -> None:
        items, number = self._items, id(key)
        items[number] = weakref.ref(key, lambda _: items.pop(number, None)), value

    def remove(self, key: object) -> None:
        self._items.pop(id(key), None)
