"""What the trace keeps of the user's values. None of their code runs, and no tensor's data is touched."""

from __future__ import annotations

import enum
import math
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorsight import torch_private
from tensorsight.capture.measure import dtype_name
from tensorsight.capture.objects import is_module, is_tensor, own_attributes
from tensorsight.trace.secrets import may_be_secret

MAX_DEPTH = 3
MAX_ITEMS = 64
MAX_FIELDS = 200
MAX_TEXT = 80

_LAZY = (nn.UninitializedParameter, nn.UninitializedBuffer)


class Look(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    contiguous: bool | None


def look_at(value: Any) -> Look | None:
    """None for anything but a tensor with plain sizes."""
    if not is_tensor(value) or issubclass(type(value), _LAZY):
        return None
    with torch_private.without_function_modes():
        if value.is_nested:
            return None
        shape = tuple(value.shape)
        if not all(type(size) is int for size in shape):
            return None
        contiguous = value.is_contiguous() if value.layout is torch.strided else None
        return Look(shape, value.dtype, value.device, value.requires_grad, contiguous)


def plain_fields(owner: object, depth: int = 1) -> dict[str, Any]:
    """An object's own attributes as JSON."""
    fields = own_attributes(owner)
    if is_module(owner):
        fields = {name: value for name, value in fields.items() if not name.startswith("_")}
    return plain_items(fields, depth)


def plain_items(items: Mapping[Any, Any], depth: int = 1) -> dict[str, Any]:
    pairs = [(name, value) for name, value in items.items() if type(name) is str]
    pairs = [(name, value) for name, value in pairs if not may_be_secret(name, value)]
    return {name: _plain(value, depth) for name, value in pairs[:MAX_FIELDS]}


def _plain(value: Any, depth: int) -> Any:
    """JSON as docs/trace-format.md describes it. `{}` stands for a value that was not kept."""
    kind = type(value)
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return value
    if kind is str:
        return value if len(value) <= MAX_TEXT else {}
    if look := look_at(value):
        return {"tensor": list(look.shape), "dtype": dtype_name(look.dtype), "device": str(look.device)}
    if depth > MAX_DEPTH or is_tensor(value) or is_module(value):
        return {}
    if kind in (tuple, list, torch.Size) and len(value) <= MAX_ITEMS:
        return {"list" if kind is list else "tuple": [_plain(item, depth + 1) for item in value]}
    if kind is dict and len(value) <= MAX_ITEMS and all(type(key) is str for key in value):
        return {"dict": plain_items(value, depth + 1)}
    if kind is torch.dtype:
        return {"name": str(value)}
    if kind in (type, types.FunctionType):
        return {"name": f"{value.__module__}.{value.__qualname__}"}
    if issubclass(kind, (type, types.ModuleType, enum.Enum)) or not own_attributes(value):
        return {}
    return {"object": f"{kind.__module__}.{kind.__qualname__}", "fields": plain_fields(value, depth + 1)}
