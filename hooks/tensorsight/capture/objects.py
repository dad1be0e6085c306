"""Looks at the user's objects without running any of their code."""

from __future__ import annotations

import inspect
from types import CellType
from typing import Any

import torch
from torch import nn

from tensorsight import torch_private

ABSENT = object()


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)  # `isinstance` would ask a proxy for its `__class__`


def is_module(value: object) -> bool:
    return issubclass(type(value), nn.Module)


def stored_attribute(owner: Any, name: str) -> object:
    """An attribute that is simply stored. A property comes back as itself, and a missing one as None."""
    if is_tensor(owner):
        return None
    found = inspect.getattr_static(owner, name, None)
    if found is None and is_module(owner) and "_modules" in own_attributes(owner):
        return next((each[name] for each in torch_private.own_members(owner) if name in each), None)
    return found


def own_attributes(owner: object) -> dict[str, Any]:
    slot = inspect.getattr_static(type(owner), "__dict__", None)
    if issubclass(type(slot), property):
        return {}
    try:
        found = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def content_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT
