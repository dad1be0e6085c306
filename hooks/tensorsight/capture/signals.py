"""The user's signal handlers run wherever the main thread happens to be, in our code too."""

from __future__ import annotations

import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from tensorsight.capture.frames import traceback_entries

MAX_DELAY_SECONDS = 1.0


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
    """Signals reach the user's handlers only after this ends. A plain Ctrl-C still interrupts at once.

    One that came some time into it comes as long after it, up to MAX_DELAY_SECONDS. The program has then got
    as far as it would have without us.
    """
    arrived: list[tuple[int, float]] = []
    began = time.monotonic()

    def note(number: int, frame: FrameType | None) -> None:
        arrived.append((number, min(time.monotonic() - began, MAX_DELAY_SECONDS)))

    handlers = _handlers() if threading.current_thread() is threading.main_thread() else {}
    handlers = {number: handler for number, handler in handlers.items() if _is_users(handler)}
    try:
        for number in handlers:
            signal.signal(number, note)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, delay in arrived:
            threading.Timer(delay, _send, [number]).start()


def _is_users(handler: Callable[..., Any]) -> bool:
    """Those of asyncio hear of a signal through a pipe, and run later anyway."""
    return handler is not signal.default_int_handler and "asyncio" not in str(
        getattr(handler, "__module__", "")
    )


def _send(number: int) -> None:
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:  # this also wakes a main thread that is blocked
        signal.pthread_kill(threading.main_thread().ident or 0, number)
