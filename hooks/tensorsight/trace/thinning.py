"""Which samples and points enter the log, so that its size is bounded however long a run lasts."""

from __future__ import annotations

from collections import deque


class Thinner:
    """Admits `steady + burst / (age + 10)` bytes a second: nearly all at first, later a trickle.

    The last lines that it turned away are held back, because the steps just before a failure matter most.
    """

    def __init__(self, *, steady: float, burst: float, held: int) -> None:
        self._steady, self._burst = steady, burst
        self._held: deque[bytes] = deque(maxlen=held)
        self._next_age = 0.0

    def admit(self, line: bytes, age: float, *, force: bool = False) -> bytes:
        """The line if it is due, `age` seconds into the run, and else nothing."""
        if age < self._next_age and not force:
            self._held.append(line)
            return b""
        self._next_age = age + len(line) / (self._steady + self._burst / (max(age, 0) + 10))
        return line

    def release(self) -> bytes:
        lines = b"".join(self._held)
        self._held.clear()
        return lines


def for_samples() -> Thinner:
    """About 70 MB on the first day, and 53 MB on each later one."""
    return Thinner(steady=600, burst=2e6, held=8)


def for_points() -> Thinner:
    """About 10 MB a day."""
    return Thinner(steady=100, burst=2e5, held=200)
