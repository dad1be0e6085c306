"""Which samples and points are kept, so that a log and a view are bounded however long a run lasts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorsight.trace.curves import worth_logging
from tensorsight.trace.records import Sample

T = TypeVar("T")

MAX_KINDS = 8  # of samples, each of which has its latest kept


class Policy(NamedTuple):
    """A log takes `steady + burst / (age + 10)` bytes a second: nearly all at first, later a trickle."""

    steady: float
    burst: float
    saved_seconds: float  # of that allowance can be saved up
    held: int  # of the last records that were turned away: the steps just before a failure matter most
    max_waiting: int
    choose: Callable[[list[Any]], list[Any]]  # of the records since the last write, those to write
    key: Callable[[Any], Hashable]  # equal for records of which the later replaces the earlier


def _latest_of_each_kind(samples: list[Sample]) -> list[Sample]:
    """So that a GAN's two sides, and inference, do not crowd each other out."""
    kinds = {(sample.inference, sample.models, sample.untrained): at for at, sample in enumerate(samples)}
    return [samples[at] for at in sorted(kinds.values())[-MAX_KINDS:]]


# About 70 MB on the first day and 53 MB on each later one; and about 10 MB a day.
SAMPLES = Policy(600, 2e6, 0, 8, MAX_KINDS, _latest_of_each_kind, lambda each: (each.step, each.inference))
POINTS = Policy(100, 2e5, 5, 200, 10_000, worth_logging, id)


class Thinner:
    """Collects records until the policy allows another write, and then encodes those that it chooses."""

    def __init__(self, policy: Policy, encode: Callable[[Any], bytes]) -> None:
        self._policy, self._encode = policy, encode
        self._waiting: list[Any] = []
        self._held: dict[Hashable, Any] = {}
        self._latest: bytes | None = b""  # None while it is out of date
        self._next_age = -policy.saved_seconds

    def admit(self, record: object, age: float, *, force: bool = False) -> bytes:
        """The lines that are due, `age` seconds into the run. Most records are never encoded."""
        policy = self._policy
        self._waiting.append(record)
        self._held[policy.key(record)], self._latest = record, None
        if max(age, 0) < self._next_age and not force:
            if len(self._held) > policy.held:
                del self._held[next(iter(self._held))]
            if len(self._waiting) > policy.max_waiting:
                self._waiting = policy.choose(self._waiting)
            return b""
        lines = self._take()
        seconds = len(lines) / (policy.steady + policy.burst / (max(age, 0) + 10))
        self._next_age = max(min(self._next_age, age), age - policy.saved_seconds) + seconds
        return lines

    def latest(self) -> bytes:
        """For the snapshot: the lines that would be written now, or else the last that were."""
        if self._latest is None:
            self._latest = b"".join(map(self._encode, self._policy.choose(self._waiting)))
        return self._latest

    def release(self) -> bytes:
        """All that is waiting or was held back."""
        chosen = self._take() if self._waiting else b""
        held, self._held = self._held, {}
        return b"".join(map(self._encode, held.values())) + chosen

    def _take(self) -> bytes:
        chosen, self._waiting = self._policy.choose(self._waiting), []
        for record in chosen:
            self._held.pop(self._policy.key(record), None)
        self._latest = b"".join(map(self._encode, chosen))
        return self._latest


def spread(items: Sequence[T], limit: int) -> list[T]:
    """About `limit` items at most, the last among them. The stride only doubles, so the choice is stable."""
    stride = 1
    while len(items) > stride * max(limit, 1):
        stride *= 2
    return [*items[:-1:stride], *items[-1:]]
