"""Stands between a replay and what cannot be undone: streams, queues and iterators."""

from __future__ import annotations

import contextlib
import copy
import io
import threading
from typing import Any

from tensorsight.capture.users_warnings import silenced
from tensorsight.nan.replay.errors import Abandoned

_WRITES = frozenset({"write", "writelines", "put", "put_nowait"})
_READS = frozenset({"read", "readline", "readlines", "readinto", "get", "get_nowait", "send", "throw"})
_QUEUES = ("queue", "_queue", "multiprocessing.queues")


def is_outlet(value: object) -> bool:
    """A class of the user's own is not: its methods are frames, whose changes can be undone."""
    cls = type(value)
    if issubclass(cls, io.IOBase) or (cls.__module__ in _QUEUES and hasattr(cls, "put")):
        return True
    return hasattr(cls, "__next__") and str(cls.__module__).startswith(("builtins", "itertools", "torch."))


class Outlet:
    """For the thread that made it, drops what is written and takes nothing out. Others get the real thing."""

    def __init__(self, real: Any) -> None:
        self._real, self._thread = real, threading.get_ident()
        self._twin: Any = None
        if type(real).__name__ in ("count", "list_iterator", "range_iterator", "tuple_iterator"):
            with contextlib.suppress(TypeError), silenced():
                self._twin = copy.copy(real)

    def __getattr__(self, name: str) -> Any:
        if threading.get_ident() == self._thread and name in _WRITES:
            return lambda *args, **kwargs: len(args[0]) if name == "write" else None
        if threading.get_ident() == self._thread and name in _READS:
            return self._refuse
        return getattr(self._real, name)

    def __iter__(self) -> Outlet:
        return self

    def __next__(self) -> Any:
        if threading.get_ident() != self._thread:
            return next(self._real)
        return self._refuse() if self._twin is None else next(self._twin)

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise Abandoned(f"the step takes from a {type(self._real).__name__}, which a replay could not undo")
