"""Running the sides of an undecided choice one after another, and merging what they did.

A jump (`return`, `break`, `continue`) only names its exit in `pending`. Whoever is about to undo the
present state first hands it to that exit, so straight-line code never copies anything.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from ...dims import Dim, symbol
from ...values import Seq, Tensor, Value
from ..core.containers import CONTENT, ItemRun
from ..core.joining import count_items, is_fixed, join_all, typical_item
from ..core.machine import Machine
from ..core.objects import Either
from ..core.path import Exit, Raised
from ..core.trail import Changes, Store
from .scopes import force


def fork(m: Machine, branches: Iterable[Callable[[], bool]], awaited: Collection[int] = ()) -> bool:
    """Whether some branch reaches its end. Raises `Raised` if all of them raise.

    `awaited` are the positions of those, of two, that will be taken sooner or later.
    """
    mark = m.trail.mark()
    paths: list[Changes] = []
    all_raise = True
    for position, branch in enumerate(branches):
        try:
            with m.path.branch(position in awaited):
                if branch():
                    paths.append(m.trail.changes(mark))
            hand_over(m, only_delays=1 - position in awaited)
            all_raise = False
        except Raised:
            m.path.may_raise()
        m.trail.undo(mark)
    if all_raise:
        raise Raised
    merge(m, mark, paths)
    return bool(paths)


def fork_values(m: Machine, branches: Iterable[Callable[[], Value]]) -> Value:
    values: list[Value] = []

    def collect(branch: Callable[[], Value]) -> bool:
        values.append(branch())
        return True

    fork(m, [partial(collect, branch) for branch in branches])
    return join_all(values)


def for_each_option(m: Machine, either: Either, change: Callable[[Value], object]) -> None:
    """Make a change to a value that is one of several, on a branch for each."""

    def changed(option: Value) -> bool:
        change(option)
        return True

    fork(m, [partial(changed, option) for option in either.options])


def hand_over(m: Machine, only_delays: bool = False) -> None:
    if m.path.pending:
        m.path.pending.jumps += not only_delays
        m.path.pending.paths.append(m.trail.changes(m.path.pending.mark))
        m.path.pending = None


def close(m: Machine, exit: Exit, alive: bool) -> bool:
    """Merge the paths that jumped to `exit` with the present one. Returns whether there is any."""
    if m.path.pending is exit:
        m.path.pending, alive = None, True
    if not exit.paths:
        return alive
    hand_over(m)
    if alive:
        exit.paths.append(m.trail.changes(exit.mark))
    merge(m, exit.mark, exit.paths)
    exit.paths, exit.jumps = [], 0
    return True


def merge(m: Machine, mark: int, paths: list[Changes]) -> None:
    lengths: dict[object, Dim] = {}

    def merged(store: Store, key: Any, values: list[Value]) -> Value:
        if key == CONTENT and len(values) == len(paths) > 2 and (grown := _grown(values, lengths)):
            return grown
        if store is not m.aliasing.successors:
            return join_all(m.current(force(m, value)) for value in values)
        joined = join_all(values)
        # A tensor that is itself superseded would close the chain into a ring.
        return joined.copy() if isinstance(joined, Tensor) and id(joined) in store else joined

    m.trail.merge(mark, paths, merged)


def _grown(contents: list[Value], lengths: dict[object, Dim]) -> Seq | None:
    """A list that a loop was filling when one of many `break`s ended it. Lists filled in step stay so."""
    lists = [held.items for held in contents if isinstance(held, Seq) and not held.fields]
    first = min(lists, key=len, default=())
    counts = tuple(count_items(items).form for items in lists)
    if len(lists) < len(contents) or not is_fixed(first) or len(set(counts)) < 3:
        return None
    if not all(a is b for items in lists for a, b in zip(first, items, strict=False)):
        return None
    added = {id(item): item for items in lists for item in items[len(first) :]}
    length = lengths.setdefault((len(first), counts), symbol(None, low=0, counts=True))
    return Seq((*first, ItemRun((typical_item(tuple(added.values())),), length)), "list")
