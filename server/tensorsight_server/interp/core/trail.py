"""All mutable state, and the trail that lets a branch be taken back.

Variables, attributes and the contents of lists live in stores, and every write goes through the trail.
To explore both sides of an undecided branch, run one, note what it wrote, undo that, run the other and
merge. The cost is that of the writes, not of the whole heap.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

Store = dict[Any, Any]  # a key that is absent reads as None, so None is never stored
Change = tuple[Store, Any, Any]  # store, key, value
Changes = dict[tuple[int, Any], tuple[Store, Any, Any, Any]]  # ..., value before, value after
Merge = Callable[[Store, Any, list[Any]], Any]


class Trail:
    """An undo log of writes to stores. A mark is a position in it, to which `undo` goes back."""

    __slots__ = ("entries",)

    def __init__(self) -> None:
        self.entries: list[Change] = []

    def write(self, store: Store, key: Any, value: Any) -> None:
        """Writing None deletes the key."""
        self.entries.append((store, key, store.get(key)))
        if value is None:
            store.pop(key, None)
        else:
            store[key] = value

    def mark(self) -> int:
        return len(self.entries)

    def undo(self, mark: int) -> None:
        for store, key, before in reversed(self.entries[mark:]):
            if before is None:
                store.pop(key, None)
            else:
                store[key] = before
        del self.entries[mark:]

    def release(self, mark: int, store: Store) -> None:
        """Leaves a store that was made after `mark` as it is now: no earlier state of it can matter."""
        if len(self.entries) > mark:
            self.entries[mark:] = [entry for entry in self.entries[mark:] if entry[0] is not store]

    def restore(self) -> None:
        """Give back what was overwritten, but keep what is new: objects built on the way stay whole."""
        for store, key, before, _ in self.changes(0).values():
            if before is not None:
                store[key] = before
        self.entries.clear()

    def changes(self, mark: int) -> Changes:
        """In the order of first writing."""
        changes: Changes = {}
        for store, key, before in self.entries[mark:]:
            if (slot := (id(store), key)) not in changes:
                changes[slot] = store, key, before, store.get(key)
        return changes

    def history(self, mark: int) -> list[Changes]:
        """Paths that between them give each key every value that it has had since `mark`."""
        last = self.changes(mark)
        paths: list[Changes] = [{}, last]
        writes: Counter[tuple[int, Any]] = Counter()
        for store, key, value in self.entries[mark:]:
            slot = id(store), key
            writes[slot] += 1
            if writes[slot] == len(paths):
                paths.append({})
            if writes[slot] > 1:
                paths[writes[slot]][slot] = store, key, last[slot][2], value
        return paths

    def merge(self, mark: int, paths: list[Changes], merge: Merge) -> None:
        """Go back to `mark`, then apply what several paths from there have in common.

        A key that only some paths define keeps their value: on the others, using it would raise.
        """
        self.undo(mark)
        touched: Changes = {}
        for path in paths:
            touched.update(path)
        for slot, (store, key, before, _) in touched.items():
            values = [path[slot][3] if slot in path else before for path in paths]
            values = [value for value in values if value is not None]
            if values and any(value is not values[0] for value in values):
                values[0] = merge(store, key, values)
            self.write(store, key, values[0] if values else None)
