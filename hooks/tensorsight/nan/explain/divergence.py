"""An overflow that ends a long climb of the gradient norm is only a symptom."""

from __future__ import annotations

import dataclasses

from tensorsight.trace.records import NanSource

DIVERGENCE = 100.0  # how much the gradient norm must have grown to take the blame


def with_divergence(source: NanSource, norms: list[tuple[int, float]]) -> NanSource:
    """Blame the learning rate if the gradient norm has been climbing. `norms` are by step, oldest first."""
    start = len(norms) - 1
    while start > 0 and min(norm for _, norm in norms[max(start - 3, 0) : start]) < norms[start][1] / 1.2:
        start -= 1
    climb = norms[start:]
    if len(climb) < 3 or (steps := climb[-1][0] - climb[0][0]) < 2 or climb[-2][1] < 10 * climb[0][1]:
        return source
    growth = max(norm for _, norm in climb) / climb[0][1]
    if growth < DIVERGENCE:
        return source
    factor = f"{float(f'{growth:.2g}'):,.0f}" if growth < 1e9 else f"{growth:.0e}"
    cause = f"the gradient norm grew {factor}x over {steps} steps"
    fix = "lower the learning rate, or normalise the inputs and clip the gradients"
    return dataclasses.replace(
        source, cause=f"{cause}, until {source.cause}" if source.cause else cause, fix=fix
    )
