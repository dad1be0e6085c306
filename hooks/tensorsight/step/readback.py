"""Brings readings to the host, and then does what was waiting for them, always in the order of asking.

On the CPU that is at once. A read from an accelerator drains its queue of launches, so there the readings
wait for `flush`, which the lifecycle calls just before an update. Only so many checks, and so much of their
batches, may wait.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tensorsight.capture.readings import Reading, Transfer, read
from tensorsight.step.tape import Entry, Tape
from tensorsight.torch_private import Unobserved

MAX_CHECKS = 32
MAX_BYTES = 128 << 20


class _Request(NamedTuple):
    readings: list[Reading]
    transfer: Transfer | None
    action: Callable[[], object]
    tape: Tape | None


class Readback:
    def __init__(self) -> None:
        self.may_wait = False  # whether a verdict may come later than the call that it is about
        self.pending: deque[_Request] = deque()
        self._checks = self._bytes = 0

    def would_wait(self, readings: Iterable[Reading]) -> bool:
        return self.may_wait and any(item.scalars for item in readings)

    def when_read(
        self,
        readings: Iterable[Reading],
        action: Callable[[], object],
        tape: Tape | None,
        *,
        now: bool = False,
    ) -> None:
        """`tape` is a fork with the calls that the action may need to replay."""
        unread = [reading for reading in readings if reading.scalars]
        now = now or not (self.would_wait(unread) or (self.pending and self.may_wait))
        with Unobserved():
            self.pending.append(_Request(unread, None if now else Transfer.begin(unread), action, tape))
        self._checks += bool(unread)
        self._bytes += sum(entry.batch_bytes for entry in tape.entries) if tape and not now else 0
        if now or self._checks >= MAX_CHECKS or len(self.pending) > 4 * MAX_CHECKS or self._bytes > MAX_BYTES:
            self.flush()

    def flush(self) -> None:
        """Wait for the device, once."""
        with Unobserved():
            for request in reversed(self.pending):
                if request.transfer is not None:
                    request.transfer.finish()
            read({id(item): item for request in self.pending for item in request.readings}.values())
        self._checks = self._bytes = 0
        while self.pending:
            self.pending.popleft().action()

    def unchecked(self) -> list[Entry]:
        return [entry for request in self.pending if request.tape for entry in request.tape.entries]
