"""Progress of long work on stderr: one changing line on a terminal, and a line now and then in a log."""

import sys
import time

from tensorsight.trace.text import printable

TERMINAL_SECONDS = 0.5
LOG_SECONDS = 10.0


class Progress:
    def __init__(self, total: int, what: str) -> None:
        self._total, self._what, self._done = total, what, 0
        self._is_terminal = sys.stderr.isatty()
        self._shown_at, self._width = time.monotonic(), 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def advance(self) -> None:
        self._done += 1
        if time.monotonic() - self._shown_at >= (TERMINAL_SECONDS if self._is_terminal else LOG_SECONDS):
            self._erase()
            text = f"{self._done:,} of {self._total:,} {self._what}"
            print(text, end="" if self._is_terminal else "\n", file=sys.stderr, flush=True)
            self._shown_at, self._width = time.monotonic(), len(text) * self._is_terminal

    def say(self, message: str) -> None:
        self._erase()
        print(printable(message), file=sys.stderr)

    def _erase(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
            self._width = 0
