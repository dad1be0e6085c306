"""Which samples and points are kept, so that a log and a view are bounded however long a run lasts."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Thinner:
    """Admits `steady + burst / (age + 10)` bytes a second: nearly all at first, later a trickle.

    The last lines that it turned away are held back, because the steps just before a failure matter most.
    """

    def __init__(self, encode: Callable[[Any], bytes], *, steady: float, burst: float, held: int) -> None:
        self._encode, self._steady, self._burst = encode, steady, burst
        self._held: deque[object] = deque(maxlen=held)
        self._next_age = 0.0

    def admit(self, record: object, age: float, *, force: bool = False) -> bytes:
        """Its line if one is due, `age` seconds into the run. Most records are never encoded."""
        if age < self._next_age and not force:
            self._held.append(record)
            return b""
        line = self._encode(record)
        self._next_age = age + len(line) / (self._steady + self._burst / (max(age, 0) + 10))
        return line

    def release(self) -> bytes:
        lines = b"".join(map(self._encode, self._held))
        self._held.clear()
        return lines


def for_samples(encode: Callable[[Any], bytes] = bytes) -> Thinner:
    """About 70 MB on the first day, and 53 MB on each later one."""
    return Thinner(encode, steady=600, burst=2e6, held=8)


def for_points(encode: Callable[[Any], bytes] = bytes) -> Thinner:
    """About 10 MB a day."""
    return Thinner(encode, steady=100, burst=2e5, held=200)


def spread(items: Sequence[T], limit: int) -> list[T]:
    """About `limit` items at most, the last among them. The stride only doubles, so the choice is stable."""
    stride = 1
    while len(items) > stride * max(limit, 1):
        stride *= 2
    return [*items[:-1:stride], *items[-1:]]
