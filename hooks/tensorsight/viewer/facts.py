"""A live tensor in a few words: its sizes, its kind, its range and its count of NaNs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.trace import text
from tensorsight.viewer import elements

MAX_READ = 1 << 30  # elements: a data set that is mapped from disk must not be read by a hover
MAX_LISTED = 8


def plain(tensor: Tensor) -> Tensor:
    """Without its subclass, whose methods are the user's code, and without its history."""
    if torch_private.has_own_dispatch(tensor) or torch.nn.parameter.is_lazy(tensor):
        return tensor
    return tensor if torch_private.is_transformed() else Tensor.detach(tensor)


def is_viewable(tensor: Tensor) -> bool:
    return not torch_private.is_transformed() and measure.is_dense(tensor) and tensor.numel() > 0


def facts_of(original: Tensor, budget: int = MAX_READ) -> dict[str, Any]:
    """As JSON. `read` is the number of elements that were looked at, which stays within the budget."""
    with torch_private.Unobserved():
        tensor = plain(original)
        info, is_dense = measure.describe(tensor), is_viewable(tensor)
        traits = ["requires grad"] * Tensor.requires_grad.__get__(original)  # type: ignore[attr-defined]
        if is_dense:
            traits += ["not contiguous"] * (not tensor.is_contiguous()) + [text.byte_size(tensor.nbytes)]
        facts = {"shape": list(info.shape), "dtype": info.dtype, "device": info.device, "traits": traits}
        unread = {"values": "", "listed": "", "nans": None, "infs": None, "read": 0, "viewable": is_dense}
        try:
            return facts | unread | _contents(tensor, budget)
        except RuntimeError as error:  # a dtype that no op takes, or no memory left
            reason = str(error).partition("\n")[0][:120]
            return facts | unread | {"values": f"values not read: {reason}", "viewable": False}


def _contents(tensor: Tensor, budget: int) -> dict[str, Any]:
    stored, part = _stored(tensor)
    if stored is None:
        return {"values": part}
    if (count := elements.distinct(stored)[0].numel()) > budget:
        return {"values": "too large to read at a glance"}
    found = elements.spread(stored)
    words = part + spread_text(found, stored)
    listed = ""
    if stored is tensor and 0 < tensor.numel() <= MAX_LISTED:
        listed = _listed(tensor.tolist())
        words = _listed(tensor.flatten().tolist()[0]) if tensor.numel() == 1 else words
    return {"values": words, "listed": listed, "nans": found.nans, "infs": found.infs, "read": count}


def _stored(tensor: Tensor) -> tuple[Tensor | None, str]:
    """The dense elements that are at hand and what part of the tensor they are, or None and the reason."""
    if torch_private.is_transformed():
        return None, "values are not read inside a transform or a graph capture"
    if measure.is_dense(tensor):
        return tensor, ""
    if measure.has_data(tensor):
        return torch_private.sparse_values(tensor), "sparse, with stored values "
    local = torch_private.local_part(tensor) if torch_private.has_own_dispatch(tensor) else None
    if local is not None and measure.is_dense(local):
        return local, "on this rank "
    return None, "no values to read"


def spread_text(found: elements.Spread, tensor: Tensor) -> str:
    if not tensor.numel():
        return "empty"
    parts = []
    if found.low is not None and found.high is not None:
        ends = dict.fromkeys(map(_number, (found.low, found.high)))
        if tensor.dtype is torch.bool:
            ends = dict.fromkeys(str(bool(end)) for end in (found.low, found.high))
        parts.append(("magnitude " if tensor.is_complex() else "") + " to ".join(ends))
    if tensor.is_floating_point() or tensor.is_complex():
        parts.append(f"{found.nans:,} NaN" if found.nans else "no NaN")
        parts += [f"{found.infs:,} Inf"] * bool(found.infs)
    return ", ".join(parts)


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else text.number(value)


def _listed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_listed, value))}]"
    return str(value) if isinstance(value, int) else f"{value:.6g}"
