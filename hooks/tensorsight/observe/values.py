"""Looks at the user's objects without running any of their code, and without touching a tensor's data."""

from __future__ import annotations

import enum
import inspect
import math
import re
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorsight import torch_private
from tensorsight.capture.measure import dtype_name

MAX_DEPTH = 3
MAX_ITEMS = 64
MAX_FIELDS = 200
MAX_TEXT = 80

_SECRET = re.compile(r"token$|key$|secret|passw|credential|auth|url$|uri$", re.IGNORECASE)
_LAZY = (nn.UninitializedParameter, nn.UninitializedBuffer)


class Look(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    contiguous: bool | None


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)  # `isinstance` would ask a proxy for its `__class__`


def is_module(value: object) -> bool:
    return issubclass(type(value), nn.Module)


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


def stored_attribute(owner: Any, name: str) -> object:
    """An attribute that is simply stored. A property comes back as itself, and a missing one as None."""
    if is_tensor(owner):
        return None
    found = inspect.getattr_static(owner, name, None)
    if found is None and is_module(owner) and "_modules" in _attributes(owner):
        return next((each[name] for each in torch_private.own_members(owner) if name in each), None)
    return found


def plain_fields(owner: object, depth: int = 1) -> dict[str, Any]:
    """An object's own attributes as JSON."""
    fields = _attributes(owner)
    if is_module(owner):
        fields = {name: value for name, value in fields.items() if not name.startswith("_")}
    return plain_items(fields, depth)


def plain_items(items: Mapping[Any, Any], depth: int = 1) -> dict[str, Any]:
    """Without text that may be a credential: a trace gets passed around, and a config often holds one."""
    pairs = [(name, value) for name, value in items.items() if type(name) is str]
    pairs = [(name, value) for name, value in pairs if not (type(value) is str and _SECRET.search(name))]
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
    if issubclass(kind, (type, types.ModuleType, enum.Enum)) or not _attributes(value):
        return {}
    return {"object": f"{kind.__module__}.{kind.__qualname__}", "fields": plain_fields(value, depth + 1)}


def _attributes(owner: object) -> dict[str, Any]:
    slot = inspect.getattr_static(type(owner), "__dict__", None)
    if issubclass(type(slot), property):
        return {}
    try:
        found = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}
