"""The mean, deviation, zeros, saturation and histogram of layers' outputs.

The device only copies a subsample of each output, in one kernel. Those come to the host with the step's
check, where all layers are worked out together: on a GPU, histogram kernels wait for the device or are not
deterministic. Every statistic is of the finite elements. Call all of this inside `Unobserved`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tensorsight.capture.readings import VectorReading
from tensorsight.capture.subsample import subsample
from tensorsight.trace.metrics import OUTPUT_MEAN, OUTPUT_STD, SATURATED_SHARE, ZERO_SHARE, rounded
from tensorsight.trace.records import Histogram

BINS = 16
MARGIN = 0.01  # of its range. So near a bound, a tanh or a sigmoid has 4% of its greatest slope
_ROWS_AT_ONCE = 64  # which fit in a processor's cache

Bounds = tuple[float, float]

_LAYER_BOUNDS = {nn.Tanh: (-1, 1), nn.Softsign: (-1, 1), nn.Sigmoid: (0, 1), nn.Hardsigmoid: (0, 1)}
_NODE_BOUNDS = {"TanhBackward0": (-1, 1), "SigmoidBackward0": (0, 1), "HardsigmoidBackward0": (0, 1)}


def unsaturated_range(module: nn.Module, output: Tensor) -> Bounds | None:
    """None unless the output is known to be bounded."""
    bounds: Bounds | None = _LAYER_BOUNDS.get(type(module)) or _NODE_BOUNDS.get(type(output.grad_fn).__name__)
    if isinstance(module, nn.Hardtanh) and type(module) in (nn.Hardtanh, nn.ReLU6):
        bounds = module.min_val, module.max_val
    if bounds is None or not math.isfinite(margin := MARGIN * (bounds[1] - bounds[0])):
        return None
    return -math.inf if type(module) is nn.ReLU6 else bounds[0] + margin, bounds[1] - margin


class Subsample(VectorReading):
    """Of one output. `values` are its floats on this rank."""

    __slots__ = ("elements", "unsaturated")

    def __init__(self, values: Tensor, limit: int, unsaturated: Bounds | None) -> None:
        super().__init__(subsample(values, limit).clone())
        self.elements, self.unsaturated = values.numel(), unsaturated


class Distribution(NamedTuple):
    metrics: dict[str, float]
    histogram: Histogram


class _Moments(NamedTuple):
    """Of the finite elements of one subsample."""

    finite: float
    mean: float
    deviation: float  # the norm of their differences from the mean
    zeros: float
    saturated: float
    low: float
    high: float


def distributions(layers: Sequence[tuple[Subsample, ...]]) -> dict[tuple[Subsample, ...], Distribution]:
    """For each layer's calls, once they have been read. A layer without a finite element is left out."""
    found: dict[tuple[Subsample, ...], Distribution] = {}
    batch: list[tuple[Subsample, ...]] = []
    rows, distinct = 0, [calls for calls in dict.fromkeys(layers) if calls]
    for calls in distinct:
        batch.append(calls)
        rows += len(calls)
        if rows >= _ROWS_AT_ONCE or calls is distinct[-1]:
            found |= _of_batch(batch)
            batch, rows = [], 0
    return found


def _of_batch(layers: list[tuple[Subsample, ...]]) -> dict[tuple[Subsample, ...], Distribution]:
    parts = [part for calls in layers for part in calls]
    vectors = [part.vector for part in parts]
    if len({vector.dtype for vector in vectors}) > 1:
        vectors = [vector.double() for vector in vectors]
    matrix = nn.utils.rnn.pad_sequence(vectors, batch_first=True, padding_value=math.nan).double()
    finite = (matrix * 0).add_(1).nan_to_num_(0.0)  # as floats: on the CPU, masks are ten times slower
    matrix.nan_to_num_(0.0, 0.0, 0.0)
    each = iter(_moments(matrix, finite, [part.unsaturated for part in parts]))
    moments = [[next(each) for _ in calls] for calls in layers]
    ranges = list(map(_range, moments))
    tallies = iter(
        _tallies(matrix, finite, [at for at, own in zip(ranges, moments, strict=True) for _ in own])
    )
    pooled = (
        (calls, _pool(calls, own, [next(tallies) for _ in calls], bounds))
        for calls, own, bounds in zip(layers, moments, ranges, strict=True)
    )
    return {calls: distribution for calls, distribution in pooled if distribution}


def _moments(matrix: Tensor, finite: Tensor, unsaturated: list[Bounds | None]) -> list[_Moments]:
    """Of each row. Where `finite` is 0, so is the matrix."""
    counts = finite.sum(1)
    means = matrix.sum(1).div_(counts).nan_to_num_(0.0)
    work = (matrix - means[:, None]).mul_(finite)
    deviations = torch.linalg.vector_norm(work, dim=1)
    torch.lerp(means[:, None], matrix, finite, out=work)  # the mean is a harmless filling
    lows, highs = work.amin(1), work.amax(1)
    zeros = counts - torch.sign(matrix, out=work).abs_().sum(1)
    saturated = zeros
    if any(unsaturated):
        limits = matrix.new_tensor([bounds or (0, 0) for bounds in unsaturated])
        torch.clamp(matrix, limits[:, :1], limits[:, 1:], out=work)
        saturated = work.sub_(matrix).sign_().abs_().mul_(finite).sum(1)
    table = torch.stack([counts, means, deviations, zeros, saturated, lows, highs], 1)
    return [_Moments(*row) for row in table.tolist()]


def _range(calls: list[_Moments]) -> Bounds:
    known = [each for each in calls if each.finite] or calls
    return min([each.low for each in known]), max([each.high for each in known])


def _tallies(matrix: Tensor, finite: Tensor, ranges: list[Bounds]) -> list[list[float]]:
    """For each row, its counts in equal bins over a range. The matrix is used up."""
    terms = matrix.new_tensor([(low, high - low or 1, at * BINS) for at, (low, high) in enumerate(ranges)])
    matrix.sub_(terms[:, :1]).mul_(BINS / terms[:, 1:2]).nan_to_num_(0.0).clamp_(0, BINS - 0.5)
    bins = matrix.add_(terms[:, 2:]).view(-1).int()
    return bins.bincount(finite.view(-1), len(ranges) * BINS).view(-1, BINS).tolist()


def _pool(
    calls: tuple[Subsample, ...], moments: list[_Moments], tallies: list[list[float]], bounds: Bounds
) -> Distribution | None:
    """Each call weighs as much as its whole output."""
    weights = [part.elements / part.vector.numel() for part in calls]
    weighted = list(zip(weights, moments, strict=True))
    if not (total := sum([weight * each.finite for weight, each in weighted])):
        return None
    mean = squares = zeros = saturated = 0.0
    for weight, each in weighted:
        mean += weight * each.finite / total * each.mean
    for weight, each in weighted:
        shift = each.mean - mean
        squares += weight * (each.deviation * each.deviation + each.finite * shift * shift)
        zeros, saturated = zeros + weight * each.zeros, saturated + weight * each.saturated
    std = math.sqrt(squares / total) if bounds[0] < bounds[1] else 0.0
    metrics = {OUTPUT_MEAN.name: mean, OUTPUT_STD.name: std, ZERO_SHARE.name: zeros / total}
    if all(part.unsaturated for part in calls):
        metrics[SATURATED_SHARE.name] = saturated / total
    counts, lightest = tallies[0], min(weights)
    if len(calls) > 1:
        counts = [
            sum(map(float.__mul__, weights, column)) / lightest for column in zip(*tallies, strict=True)
        ]
    histogram = Histogram(
        rounded(bounds[0]), rounded(bounds[1]), tuple(map(round, counts)), exact=max(weights) == 1
    )
    return Distribution(metrics, histogram)
