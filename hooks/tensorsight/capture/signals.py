"""The user's signal handlers run wherever the main thread happens to be, in our code too."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from tensorsight.capture.frames import traceback_entries


def _handlers() -> dict[int, Callable[..., Any]]:
    found = {number: signal.getsignal(number) for number in signal.valid_signals()}
    return {number: handler for number, handler in found.items() if callable(handler)}


def raised_by_handler(error: BaseException) -> bool:
    """Such an error, a timeout for instance, is the program's own and must reach it."""
    codes = set()
    for handler in _handlers().values():
        while isinstance(handler, functools.partial):
            handler = handler.func
        codes.add(getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None))
    return any(entry.tb_frame.f_code in codes for entry in traceback_entries(error))


@contextlib.contextmanager
def held() -> Iterator[None]:
    """The user's handlers run only when this ends. A plain Ctrl-C still interrupts at once."""
    arrived: list[tuple[int, FrameType | None]] = []

    def note(number: int, frame: FrameType | None) -> None:
        arrived.append((number, frame))

    handlers = _handlers() if threading.current_thread() is threading.main_thread() else {}
    handlers = {number: item for number, item in handlers.items() if item is not signal.default_int_handler}
    try:
        for number in handlers:
            signal.signal(number, note)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in arrived:
            handlers[number](number, frame)
