"""Finds the value of `self.blocks[0].fc.weight` or `batch["x"]` without running any of the user's code."""

from __future__ import annotations

import ast
from collections import namedtuple
from collections.abc import Mapping
from types import MemberDescriptorType
from typing import Any

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture.objects import is_tensor, stored_attribute

_FIELDS = MemberDescriptorType, type(namedtuple("Pair", "field").field)  # type: ignore[attr-defined]


def resolve(path: str, variables: Mapping[str, Any], indices: Mapping[str, Any] | None = None) -> Any:
    """None if there is no such value, or if only a call, a property or a `__getitem__` could give it.

    The path's first name is looked up in `variables`, and a name between brackets in `indices` if given.
    """
    try:
        tree = ast.parse(path.strip(), mode="eval")
    except (SyntaxError, ValueError):
        return None
    return _value(tree.body, variables, variables if indices is None else indices)


def _value(node: ast.expr, variables: Mapping[str, Any], indices: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return variables.get(node.id)
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = _value(node.operand, variables, indices)
        return -number if type(number) is int else None
    if isinstance(node, ast.Attribute):
        owner = _value(node.value, variables, indices)
        return None if owner is None else _attribute(owner, node.attr)
    if isinstance(node, ast.Subscript):
        key = _value(node.slice, indices, indices)
        return _item(_value(node.value, variables, indices), key) if type(key) in (int, str) else None
    return None


def _attribute(owner: Any, name: str) -> Any:
    if is_tensor(owner):
        return _gradient(owner) if name == "grad" else None
    found: Any = stored_attribute(owner, name)
    if type(found) not in _FIELDS:
        return found
    try:
        return found.__get__(owner)
    except (AttributeError, TypeError):  # an empty slot, or the class itself
        return None


def _gradient(tensor: Tensor) -> Any:
    def read(name: str) -> Any:
        return getattr(Tensor, name).__get__(tensor)  # a subclass may have a property of that name

    with torch_private.Unobserved():
        return read("grad") if read("is_leaf") or read("retains_grad") else None


def _item(owner: Any, key: Any) -> Any:
    getter = stored_attribute(type(owner), "__getitem__")
    if getter is dict.__getitem__:
        return dict.get(owner, key)  # indexing would add to a defaultdict
    if getter is nn.ModuleDict.__getitem__:
        return torch_private.own_members(owner)[0].get(key)
    if getter is nn.ModuleList.__getitem__ or getter is nn.Sequential.__getitem__:
        owner, getter = list(torch_private.own_members(owner)[0].values()), list.__getitem__
    if getter is list.__getitem__ or getter is tuple.__getitem__:
        try:
            return getter(owner, key)
        except (IndexError, TypeError):
            return None
    return None
