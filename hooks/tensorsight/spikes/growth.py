"""Which layer's output grew first, by the samples from before and during a rise of the loss."""

from __future__ import annotations

import math
from typing import NamedTuple

from tensorsight.capture.layers import Layers
from tensorsight.trace import text
from tensorsight.trace.records import LayerSample

MOVED = 5  # times the size that it had
MIN_SIZE = 10.0  # a layer that starts near 0 is meant to grow many times over


class Peaks(NamedTuple):
    """The greatest magnitude in each layer's output, in the order of the calls."""

    step: int
    rows: list[LayerSample]
    rate: float | None = None  # the learning rate

    def by_layer(self) -> dict[int, float]:
        peaks = {}
        for row in self.rows:
            floats = [item for item in row.outputs if "float" in item.dtype and item.shape]
            ends = [abs(end) for item in floats for end in (item.min, item.max) if end and math.isfinite(end)]
            peaks[row.layer] = max(ends, default=0.0)
        return peaks


class Growth(NamedTuple):
    layer: int
    step: int
    before: float
    after: float


def onset(calm: list[Peaks]) -> int:
    """Of the samples from before the loss rose, the last from before the outputs began to multiply."""
    largest = [max(peaks.by_layer().values(), default=0.0) for peaks in calm]
    return max(at for at, peak in enumerate(largest) if peak <= max(2 * MOVED * min(largest), MIN_SIZE))


def first_to_grow(before: Peaks, later: list[Peaks], layers: Layers) -> Growth | None:
    """In the earliest of the later samples in which any has."""
    old = before.by_layer()
    for peaks in later:
        new = peaks.by_layer()
        grown = [layer for layer, size in new.items() if size > MOVED * (old.get(layer) or math.inf)]
        if (
            any(new[layer] > MIN_SIZE for layer in grown)
            and (layer := layers.first_to_end(grown)) is not None
        ):
            return Growth(layer, peaks.step, old[layer], new[layer])
    return None


def describe(before: Peaks, later: list[Peaks], layers: Layers) -> dict[str, str]:
    if not later:
        return {}
    if (first := first_to_grow(before, later, layers)) is None:
        return {"layers": f"no layer's output is {MOVED} times its size at step {before.step:,}"}
    old, new = before.by_layer(), later[-1].by_layer()
    layer = layers.first_to_end(layer for layer, size in new.items() if size == max(new.values()))
    words = {
        "first": f"{layers.label(first.layer)} ({layers[first.layer].cls}) is"
        " the first layer whose output grew:"
        f" from {size(first.before)} at step {before.step:,} to {size(first.after)} at step {first.step:,}"
    }
    if layer is not None and layer in old and new[layer] > MOVED * first.after:
        words["largest"] = f"{layers.label(layer)} has gone from {size(old[layer])} to {size(new[layer])}"
    return words


def size(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if 1000 <= abs(value) < 1e9 else text.number(float(f"{value:.3g}"))
