"""Running the sides of an undecided choice one after another, and merging what they did.

A jump (`return`, `break`, `continue`) only names its exit in `pending`. Whoever is about to undo the
present state first hands it to that exit, so straight-line code never copies anything.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ...values import Tensor, Value
from ..core.joining import join_all
from ..core.machine import Exit, Machine, Raised
from ..core.trail import Changes, Store
from .scopes import force


def fork(m: Machine, branches: Iterable[Callable[[], bool]]) -> bool:
    """Whether some branch reaches its end. Raises `Raised` if all of them raise."""
    mark = m.trail.mark()
    paths: list[Changes] = []
    all_raise = True
    for branch in branches:
        m.doubt += 1
        m.catching += 1
        try:
            if branch():
                paths.append(m.trail.changes(mark))
            hand_over(m)
            all_raise = False
        except Raised:
            m.unsure += 1
        finally:
            m.doubt -= 1
            m.catching -= 1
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


def hand_over(m: Machine) -> None:
    if m.pending:
        m.pending.paths.append(m.trail.changes(m.pending.mark))
        m.pending = None


def close(m: Machine, exit: Exit, alive: bool) -> bool:
    """Merge the paths that jumped to `exit` with the present one. Returns whether there is any."""
    if m.pending is exit:
        m.pending, alive = None, True
    if not exit.paths:
        return alive
    hand_over(m)
    if alive:
        exit.paths.append(m.trail.changes(exit.mark))
    merge(m, exit.mark, exit.paths)
    exit.paths = []
    return True


def merge(m: Machine, mark: int, paths: list[Changes]) -> None:
    def merged(store: Store, key: Any, values: list[Value]) -> Value:
        if store is not m.successors:
            return join_all(m.current(force(m, value)) for value in values)
        joined = join_all(values)
        # A tensor that is itself superseded would close the chain into a ring.
        return joined.copy() if isinstance(joined, Tensor) and id(joined) in store else joined

    m.trail.merge(mark, paths, merged)
