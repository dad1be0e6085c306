"""Ops whose result is finite where their derivative is not."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tensorsight.nan.explain.ops import OpCall
from tensorsight.nan.explain.phrases import Explanation, count, number, small_enough

_AT_ZERO = frozenset({"sqrt", "rsqrt", "pow", "log", "log2", "log10", "reciprocal", "xlogy"})
_AT_ONE = frozenset({"acos", "asin", "acosh", "atanh"})
_AT_ORIGIN = frozenset({"atan2", "hypot", "angle"})
_SPECTRAL = frozenset({"svd", "eigh", "eig"})
_LOG_SUMS = frozenset({"logsumexp", "logaddexp", "logcumsumexp"})
_ALL = _AT_ZERO | _AT_ONE | _AT_ORIGIN | _SPECTRAL | _LOG_SUMS | {"div", "std", "vector_norm", "norm"}

_TINY = 1e-15  # its square, or the reciprocal of that, no longer fits float32


def can_fail(name: str) -> bool:
    return name in _ALL


class Hazard(NamedTuple):
    """Why the derivative of a call will fail, if backward comes to it."""

    cause: str
    fix: str
    resists_masking: bool = False


def explain(hazard: Hazard, gradient: Tensor) -> Explanation:
    masking = "; masking its result does not help, as 0 times infinity is NaN"
    return Explanation(
        hazard.cause, hazard.fix + masking * (hazard.resists_masking and bool(gradient.isnan().any()))
    )


def hazard_of(forward: OpCall, title: str) -> Hazard | None:
    values = list(forward.arguments.values())
    first = forward.inputs()[0]
    eps = small_enough(first.dtype)
    if forward.name in _AT_ZERO and (zeros := (values[1] if forward.name == "xlogy" else first) == 0).any():
        cause = f"{title} got {count(zeros, 'zero')}, where its derivative is infinite"
        return Hazard(cause, f"keep its input above zero, as in x + {eps} or x.clamp(min={eps})", True)
    if forward.name == "pow" and isinstance(values[1], Tensor) and (first < 0).any():
        cause = (
            f"{title} got {count(first < 0, 'negative base')}, and the exponent's derivative takes their log"
        )
        return Hazard(cause, f"clamp the base, as in x.clamp(min={eps})")
    if forward.name in _AT_ONE and (edge := first.abs() == 1).any():
        cause = f"{title} got exactly 1 or -1 in {count(edge, 'place')}, where its derivative is infinite"
        return Hazard(cause, "clamp the input a little inside the domain, by 1e-6 or so")
    if forward.name in _AT_ORIGIN:
        radius = sum(item.abs().double() for item in forward.inputs())
        assert isinstance(radius, Tensor)
        if (near := radius < _TINY).any():
            cause = f"{title} got {count(near, 'point')} within {number(radius[near].max())} of the origin"
            return Hazard(
                f"{cause}, and its derivative divides by x² + y²", f"add {eps} to x near the origin"
            )
    if forward.name == "div" and (zeros := torch.as_tensor(values[1]) == 0).any():
        cause = f"{title} got {count(zeros, 'zero divisor')}, and its derivative divides by zero too"
        return Hazard(cause, "replace or clamp the divisor before dividing", True)
    if forward.name == "div" and isinstance(values[1], Tensor) and (near := values[1].abs() < _TINY).any():
        cause = f"{title} got {count(near, 'divisor')} of {number(values[1].abs().min())} or so"
        return Hazard(f"{cause}, and its derivative divides by the square", f"clamp the divisor to {eps}")
    if forward.name in _LOG_SUMS and first.isneginf().any():
        return Hazard(f"{title} got a row of nothing but -inf", "mask with a large finite number")
    if forward.name in _SPECTRAL:
        cause = (
            f"the derivative of {title} divides by the gaps between its values, and some are equal or zero"
        )
        return Hazard(cause, "add a little noise to the diagonal, or use only svdvals or eigvalsh")
    return None
