"""The kernel's data as inference takes it: JSON, and statements for what JSON cannot say.

A module or another object is a dictionary of "class", "fields", "children", "tensors" and the names of its
"parameters". All else is as in a trace.
"""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

import torch
from torch import nn
from torch.utils import data

from tensorsight import torch_private
from tensorsight.capture.objects import is_module, is_tensor, stored_attribute
from tensorsight.jupyter.restated_source import RestatedSource, import_path
from tensorsight.observe.values import plain_fields, plain_items

MAX_OBJECTS = 5_000
UNKNOWN: dict[str, Any] = {}
_MODULE_MACHINERY = frozenset(vars(nn.Module()))


class Seeding:
    """Describes the kernel's values to inference: `variables`, and `statements` to run after them."""

    def __init__(self, restated: RestatedSource) -> None:
        self._restated = restated
        self.variables: dict[str, Any] = {}
        self.statements: list[str] = []
        self._objects: dict[int, dict[str, Any]] = {}

    def bind(self, name: str, value: Any) -> None:
        self.variables[name] = self._json(value)
        if expression := self._expression(value):
            self.statements.append(f"{name} = {expression}")

    def _json(self, value: Any) -> Any:
        if is_module(value) and "_modules" in vars(value):
            value = torch_private.uncompiled(value)
            return self._object(value) if _runs_as_its_class_says(value) else UNKNOWN
        plain = plain_items({"": value})[""]
        if not isinstance(plain, dict) or "object" not in plain:
            return plain
        # Fields are not all there is to a container, or to torch's own objects, such as loaders.
        is_opaque = issubclass(type(value), Collection) or plain["object"].startswith("torch.")
        return UNKNOWN if is_opaque else self._object(value)

    def _hidden(self, value: Any) -> str:
        name = f"_data_{len(self.variables)}"
        self.variables[name] = UNKNOWN  # takes the name before any other can
        self.variables[name] = self._json(value)
        return name

    def _object(self, owner: Any) -> dict[str, Any]:
        if id(owner) in self._objects:
            return self._objects[id(owner)]
        self._objects[id(owner)] = UNKNOWN  # meanwhile, for one that holds its parent
        name = self._class_name(type(owner))
        if name is None or len(self._objects) > MAX_OBJECTS:
            return UNKNOWN
        keys = list(plain_fields(owner))
        if is_module(owner) and not name.startswith("torch."):
            keys += [key for key in vars(owner) if key.startswith("_") and key not in _MODULE_MACHINERY]
        own = {key: stored_attribute(owner, key) for key in keys}
        members = torch_private.own_members(owner) if is_module(owner) else ()
        held = {key: item for each in members for key, item in each.items()}
        fields = {key: self._json(item) for key, item in own.items()}
        self._objects[id(owner)] = {
            "class": name,
            "fields": fields,
            "children": {key: self._json(item) for key, item in held.items() if is_module(item)},
            "tensors": {key: self._json(item) for key, item in held.items() if not is_module(item)},
            "parameters": [key for key, item in held.items() if issubclass(type(item), nn.Parameter)],
        }
        for key, field in fields.items():
            if field == UNKNOWN and key.isidentifier() and (expression := self._expression(own[key])):
                self.statements.append(f"{self._hidden(owner)}.{key} = {expression}")
        return self._objects[id(owner)]

    def _class_name(self, cls: type) -> str | None:
        if path := import_path(cls):
            return ".".join(path)
        alias = self._restated.alias(cls)
        return alias and f"__main__.{alias}"

    def _expression(self, value: Any) -> str | None:
        kind, alias = type(value), self._restated.alias
        numpy = sys.modules.get("numpy")
        if kind is torch.dtype:
            return f"{alias(torch)}.{str(value).removeprefix('torch.')}"
        if kind is torch.device:
            return f"{alias(torch)}.device({str(value)!r})"
        if numpy is not None and kind is numpy.ndarray and value.dtype.kind in "biufc":
            return f"{alias(numpy)}.empty({value.shape}, dtype={alias(numpy)}.{value.dtype.name})"
        if kind is data.TensorDataset:
            return f"{alias(kind)}({', '.join(map(self._hidden, value.tensors))})"
        if (
            kind is data.DataLoader
            and _batches_plainly(value)
            and (dataset := self._expression(value.dataset))
        ):
            return f"{alias(kind)}({dataset}, batch_size={value.batch_size}, drop_last={value.drop_last})"
        return alias(value)


def _runs_as_its_class_says(module: nn.Module) -> bool:
    """A hook can change what a module takes or returns, and a lazy layer has yet to learn its sizes."""
    if "forward" in vars(module):
        return False
    if stored_attribute(module, "_forward_hooks") or stored_attribute(module, "_forward_pre_hooks"):
        return False
    gaps = [name for each in torch_private.own_members(module) for name, item in each.items() if item is None]
    if any(name.isdigit() for name in (*gaps, *vars(module))):  # in a list, it would shift the items after it
        return False
    members = (item for each in torch_private.own_members(module) for item in each.values())
    return not any(is_tensor(item) and nn.parameter.is_lazy(item) for item in members)


def _batches_plainly(loader: data.DataLoader[Any]) -> bool:
    is_whole = type(loader.sampler) in (data.SequentialSampler, data.RandomSampler)
    is_whole = is_whole and stored_attribute(loader.sampler, "_num_samples") is None
    return is_whole and type(loader.batch_size) is int and loader.collate_fn is data.default_collate
