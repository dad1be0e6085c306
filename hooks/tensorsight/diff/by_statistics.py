"""Compares the loss curves, and the layers' statistics where both runs have sampled a step.

That is all there is after the first steps, and in a trace without checksums. It cannot see a layer's input or
own weights, so it does not say why the layer differs.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

from tensorsight.diff.parting import Parting
from tensorsight.diff.sides import LayerKey, Side
from tensorsight.diff.tolerance import Tolerance, gap
from tensorsight.trace.metrics import OUTPUT_MEAN, OUTPUT_STD, UPDATE_RATIO, WEIGHT_NORM
from tensorsight.trace.records import Layer, LayerSample, Phase, Point, Sample

ROUNDED = 2e-4  # a trace keeps five digits of a metric

_Rows = tuple[Layer, LayerSample, LayerSample]


def points_differ(a: Point, b: Point) -> Iterator[tuple[Phase, str, float]]:
    for phase, name, one, other in (
        ("forward", "the loss", a.loss, b.loss),
        ("backward", "the gradient norm", a.grad_norm, b.grad_norm),
    ):
        if one is not None and other is not None:
            yield phase, f"{name} is {one:.7g} against {other:.7g}", gap(one, other)  # type: ignore[misc]


def first_in_layers(
    sides: tuple[Side, Side], samples: tuple[Sample, Sample], tolerance: Tolerance, *, amplifies: bool
) -> Parting | None:
    rows, step = _matched(sides, samples), samples[0].step
    for phase, layer, what, difference in _differences(rows, tolerance):
        if (verdict := tolerance.judge(difference, amplifies=amplifies)) != "same":
            size = difference if math.isfinite(difference) else None
            found = Parting(
                step, layer.name, phase, "unknown", what, size, sides[0].label_of(layer), layer.called
            )
            return dataclasses.replace(found, cause="drift") if verdict == "drift" else found
    return None


def first_in_update(sides: tuple[Side, Side], samples: tuple[Sample, Sample]) -> Parting | None:
    """The first layer whose update differs in size, for a step in which all else was exactly the same."""
    for layer, a, b in _matched(sides, samples):
        one, other = a.value(UPDATE_RATIO.name), b.value(UPDATE_RATIO.name)
        if one is not None and other is not None and ROUNDED < (size := gap(one, other)) < math.inf:
            what, label = "the size of its update differs", sides[0].label_of(layer)
            return Parting(
                samples[0].step, layer.name, "optimizer", "computation", what, size, label, layer.called
            )
    return None


def _matched(sides: tuple[Side, Side], samples: tuple[Sample, Sample]) -> list[_Rows]:
    """The rows of the layers that both samples have, each container after its children."""

    def keyed(side: Side, sample: Sample) -> dict[LayerKey, LayerSample]:
        return {side.key_of(side.layers[row.layer]): row for row in sample.layers if row.layer in side.layers}

    mine, theirs = map(keyed, sides, samples)
    layers, ended, running = sides[0].layers, [], list[_Rows]()
    for key, row in mine.items():
        if key in theirs:
            while running and not _holds(running[-1][0], layers[row.layer], layers):
                ended.append(running.pop())
            running.append((layers[row.layer], row, theirs[key]))
    return ended + running[::-1]


def _holds(outer: Layer, layer: Layer, layers: dict[int, Layer]) -> bool:
    for _ in layers:  # a damaged trace may make a layer its own ancestor
        if layer.parent == outer.id or layer.parent not in layers:
            break
        layer = layers[layer.parent]
    return layer.parent == outer.id


def _differences(rows: list[_Rows], tolerance: Tolerance) -> Iterator[tuple[Phase, Layer, str, float]]:
    for layer, a, b in rows:
        for one, other in zip(a.outputs, b.outputs, strict=False):
            tolerance.meet(one.dtype, other.dtype)
            if one.shape != other.shape:
                yield "forward", layer, "the shape of its output differs", math.inf
            if None not in (bounds := (one.min, one.max, other.min, other.max)):
                low, high, their_low, their_high = map(float, bounds)  # type: ignore[arg-type]
                scale = max((abs(end) for end in (low, high) if math.isfinite(end)), default=0.0)
                size = max(gap(low, their_low, scale), gap(high, their_high, scale))
                yield "forward", layer, "the range of its output differs", size
        for metric in (OUTPUT_STD, OUTPUT_MEAN):
            if (size := _gap_in(metric.name, a, b, a.value(OUTPUT_STD.name) or 0.0)) > ROUNDED:
                yield "forward", layer, f"its {metric.title.lower()} differs", size
        if (size := _gap_in(WEIGHT_NORM.name, a, b)) > ROUNDED:
            yield "forward", layer, "the norm of its weights differs", size
    largest = max(
        (a.grad_norm for _, a, _ in rows if a.grad_norm and math.isfinite(a.grad_norm)), default=0.0
    )
    parents = {layer.parent for layer, _, _ in rows}
    for layer, a, b in reversed(rows):
        yield "backward", layer, "the gradient that reaches it differs", _gap_in("output_grad_norm", a, b)
        if layer.id not in parents:
            yield "backward", layer, "its gradient norm differs", _gap_in("grad_norm", a, b, largest / 1000)


def _gap_in(metric: str, a: LayerSample, b: LayerSample, floor: float = 0.0) -> float:
    one, other = a.value(metric), b.value(metric)
    return 0.0 if one is None or other is None else gap(one, other, floor)
