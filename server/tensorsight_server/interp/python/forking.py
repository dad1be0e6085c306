"""Running the sides of an undecided choice one after another, and merging what they did.

A jump (`return`, `break`, `continue`) only names its exit in `pending`. Whoever is about to undo the
present state first hands it to that exit, so straight-line code never copies anything.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from ...values import Tensor, Value
from ..core.joining import join_all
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
    def merged(store: Store, key: Any, values: list[Value]) -> Value:
        if store is not m.aliasing.successors:
            return join_all(m.current(force(m, value)) for value in values)
        joined = join_all(values)
        # A tensor that is itself superseded would close the chain into a ring.
        return joined.copy() if isinstance(joined, Tensor) and id(joined) in store else joined

    m.trail.merge(mark, paths, merged)
