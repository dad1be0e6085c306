"""Keeps Python's warnings as they are unwatched: at the same lines, and shown as often."""

from __future__ import annotations

import contextlib
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from tensorsight.capture import frames

SHOW = "_showwarnmsg"  # which `warnings` calls for all that its filters let through, however they are shown
_PASSING = ("__torch_function__", "watched")  # our functions that only pass the user's call on

Show = Callable[[warnings.WarningMessage], None]


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Unlike `catch_warnings`, it does not make Python forget which warnings it has already shown."""
    filters: Any = warnings.filters
    filters.insert(0, ignoring := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters[:] = [item for item in filters if item is not ignoring]


def at_callers_line(show: Show) -> Show:
    """A warning that names its caller would name our frame in between, and be filtered as ours."""

    def show_or_reissue(warning: warnings.WarningMessage) -> None:
        callers = frames.outward(sys._getframe(1)) if frames.is_ours(warning.filename) else ()
        named = next((frame for frame in callers if frame.f_code.co_filename == warning.filename), None)
        if named is None or named.f_code.co_name not in _PASSING or (caller := _caller_of(named)) is None:
            show(warning)
            return
        named.f_globals.get("__warningregistry__", {}).clear()  # the same may yet come from another line
        warnings.warn_explicit(
            warning.message,
            warning.category,
            caller.f_code.co_filename,
            caller.f_lineno,
            caller.f_globals.get("__name__", "<string>"),
            caller.f_globals.setdefault("__warningregistry__", {}),
        )

    return show_or_reissue


def _caller_of(frame: FrameType) -> FrameType | None:
    """A function mode makes torch's Python functions call themselves again, by way of a helper."""
    callers = itertools.dropwhile(lambda item: frames.is_ours(item.f_code.co_filename), frames.outward(frame))
    caller = next(callers, None)
    if caller is not None and caller.f_code.co_name == "handle_torch_function":
        return next(itertools.islice(callers, 1, None), None)
    return caller
