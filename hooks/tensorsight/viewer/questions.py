"""Answers the viewer's questions about one tensor, in a debugged program or a kernel."""

from __future__ import annotations

from typing import Any

from tensorsight import torch_private
from tensorsight.capture.objects import is_tensor
from tensorsight.viewer import elements
from tensorsight.viewer.errors import missing
from tensorsight.viewer.facts import facts_of, is_viewable, plain
from tensorsight.viewer.slices import Plane, slice_of


def answer(name: str, value: Any, question: dict[str, Any]) -> dict[str, Any]:
    """See `Question` in view/tensor_data.js. What cannot be answered gives `{"error": ...}`."""
    if not is_tensor(value):
        return missing(name)
    if question["ask"] == "facts":
        return facts_of(value)
    with torch_private.Unobserved():
        tensor = plain(value)
        if not is_viewable(tensor):
            return {"error": f"{name} has no dense elements to show."}
        if list(tensor.shape) != question["shape"]:
            return {"error": f"{name} has changed its shape to {list(tensor.shape)}. Refresh to see it."}
        try:
            if question["ask"] == "first":
                return {"index": elements.first_spoiled(tensor)}
            return slice_of(tensor, Plane(**question["plane"]))
        except (ValueError, RuntimeError) as error:
            return {"error": f"{name} cannot be shown: {error}"}
