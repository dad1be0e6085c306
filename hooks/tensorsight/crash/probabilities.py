"""Finds the number that is no probability, among the arguments of the call that raised."""

from __future__ import annotations

import re
from typing import Any

from tensorsight.capture import measure
from tensorsight.capture.objects import is_tensor
from tensorsight.crash.calls import FailedCall
from tensorsight.crash.indices import BadValue, first_among

ABOUT_PROBABILITY = re.compile(r"all elements of (input|target) should be between 0 and 1")

_FIXES = {
    "input": "if these are raw scores, use BCEWithLogitsLoss; else clamp them",
    "target": "map the labels to 0 and 1, and leave out those that mark padding",
}


def bad_probability(call: FailedCall, message: str) -> BadValue | None:
    """Call it inside `Unobserved`. A NaN is left to its own report."""
    if (about := ABOUT_PROBABILITY.search(message)) is None:
        return None
    tensor: Any = call.kwargs.get(role := about[1])
    if not (is_tensor(tensor) and measure.is_dense(tensor)):
        return None
    values = tensor.cpu()
    limit = f"the {role} of a binary cross-entropy must be between 0 and 1"
    cause = first_among(values, (values < 0) | (values > 1), call.name_of(tensor) or role, limit)
    return BadValue(cause, _FIXES[role]) if cause else None
