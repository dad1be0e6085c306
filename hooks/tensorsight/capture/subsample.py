"""Evenly spaced elements of a tensor, which stand in for it where reading all of it would cost too much.

They are a strided view: no index is made and no random number is drawn. A careless stride would meet the same
few channels again and again, so one is chosen that spreads over every axis. Call these inside `Unobserved`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator

from torch import Tensor

from tensorsight.capture.measure import in_memory_order

MOST, FEWEST = 2048, 256  # elements of one tensor
TOTAL = 1 << 18  # elements of all, as far as FEWEST allows
_CANDIDATES = 32
_GOOD_SPREAD = 0.25


def limit_for(tensors: int) -> int:
    """How many elements to take of each of so many tensors."""
    return max(FEWEST, min(MOST, TOTAL >> (tensors - 1).bit_length()))


def subsample(values: Tensor, limit: int) -> Tensor:
    """A vector of at most `limit` elements: all of them if it has no more. It may share their memory."""
    values = in_memory_order(values)
    stride = stride_for(values.shape, limit)
    if not values.is_contiguous():  # a slice with gaps, which is copied for a moment
        return values.reshape(-1)[::stride]
    return values.as_strided((-(-values.numel() // stride),), (stride,))


@functools.lru_cache(maxsize=1024)
def stride_for(sizes: tuple[int, ...], limit: int) -> int:
    count = math.prod(sizes)
    if count <= limit:
        return 1
    least = -(-count // limit)
    periods = list(itertools.accumulate(reversed(sizes), operator.mul))
    coprime = (stride for stride in itertools.count(least) if math.gcd(stride, count) == 1)
    best = 0.0, least
    for stride in itertools.islice(coprime, _CANDIDATES):
        if best[0] >= _GOOD_SPREAD or (best[0] and stride > 2 * least):
            break
        best = max(best, (min(_spread(stride, period, -(-count // stride)) for period in periods), stride))
    return best[1]


def _spread(stride: int, period: int, points: int) -> float:
    """Near 1 if so many multiples of a stride fall evenly over a period, and near 0 if they form clusters.

    The number of clusters is the last denominator in the continued fraction of stride/period that is reached.
    """
    earlier, clusters, above, below = 0, 1, period, stride % period
    while below and (following := above // below * clusters + earlier) <= points:
        earlier, clusters, above, below = clusters, following, below, above % below
    return clusters / min(period, points)
