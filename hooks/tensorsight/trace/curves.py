"""The loss curves of a run, and how they are thinned without losing a spike."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorsight.trace.labels import numbered
from tensorsight.trace.records import Point, Validation

MAX_SPIKES = 4  # kept on each side of a stretch of points
SPIKE_RATIO = 5  # a spike is this many times further from the median than the other side's extreme

AnyPoint = Point | Validation


class LossCurve(NamedTuple):
    """The points of one optimizer, or of one kind of validation, in the order of their steps."""

    is_validation: bool
    name: str
    instance: int
    points: list[AnyPoint]

    @property
    def family(self) -> str:
        """What it shares with the curves of the same code run again, as in a sweep."""
        return (
            (f"validation/{self.name}" if self.name else "validation")
            if self.is_validation
            else self.name or "loss"
        )

    @property
    def label(self) -> str:
        return numbered(self.family, self.instance)


def curves_of(points: Iterable[AnyPoint]) -> list[LossCurve]:
    """In the order of their first points."""
    groups: dict[tuple[bool, str, int], list[AnyPoint]] = defaultdict(list)
    for point in points:
        if isinstance(point, Point):
            groups[False, point.optimizer or "", point.instance].append(point)
        else:
            groups[True, point.name, point.instance].append(point)
    return [LossCurve(*key, members) for key, members in groups.items()]


def extremes(points: Sequence[AnyPoint]) -> list[AnyPoint]:
    """Of a stretch of one curve: the least and greatest loss, further spikes, and the first NaN or Inf."""
    losses = [(point.loss, at) for at, point in enumerate(points) if point.loss is not None]
    finite = sorted([pair for pair in losses if math.isfinite(pair[0])])
    kept = [at for loss, at in losses if not math.isfinite(loss)][:1] if len(finite) < len(losses) else []
    if finite:
        low, median, high = finite[0][0], finite[len(finite) // 2][0], finite[-1][0]
        below, above = median - SPIKE_RATIO * (high - median), median + SPIKE_RATIO * (median - low)
        kept += [finite[0][1], finite[-1][1]]
        kept += [at for loss, at in finite[:MAX_SPIKES] + finite[-MAX_SPIKES:] if not below <= loss <= above]
    return [points[at] for at in sorted(set(kept))]


def stretches(points: Sequence[AnyPoint], limit: int) -> list[Sequence[AnyPoint]]:
    """At most `limit` consecutive parts, as alike in length as can be."""
    count = min(limit, len(points))
    return [points[at * len(points) // count : (at + 1) * len(points) // count] for at in range(count)]


def thinned(curve: LossCurve, limit: int) -> list[AnyPoint]:
    """About `limit` points with a loss: the first, the last, and the extremes of each stretch."""
    points = [point for point in curve.points if point.loss is not None]
    if len(points) <= limit:
        return points
    middle = [point for part in stretches(points[1:-1], limit // 3) for point in extremes(part)]
    return [points[0], *middle, points[-1]]


def worth_logging(points: Sequence[AnyPoint]) -> list[AnyPoint]:
    """Of each curve among these: its extremes, its greatest gradient norm, its very first and its last."""
    if len(points) < 2:  # as at the start of a run, where this would cost more than writing the point
        return list(points)
    kept: list[AnyPoint] = []
    for curve in curves_of(points):
        graded = [point for point in curve.points if isinstance(point, Point) and point.grad_norm]
        kept += [point for point in curve.points[:1] if getattr(point, "update", None) == 0]
        kept += [*extremes(curve.points), max(graded, key=_norm, default=curve.points[-1]), curve.points[-1]]
    return sorted({id(point): point for point in kept}.values(), key=lambda point: point.step)


def _norm(point: Point) -> float:
    return point.grad_norm if point.grad_norm and math.isfinite(point.grad_norm) else math.inf
