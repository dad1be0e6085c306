"""The kernel's tensors and modules in a few words. None of the user's code runs, and no element is read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.objects import is_module, is_tensor, stored_attribute
from tensorsight.trace import text


def look_up(variables: Mapping[str, Any], path: str) -> Any:
    """The value of `model.head.weight` or `x.grad`. None if it has none, or only running code could tell."""
    name, *attributes = path.split(".")
    value = variables.get(name)
    for attribute in attributes:
        if value is not None:
            is_gradient = attribute == "grad" and is_tensor(value)
            value = gradient_of(value) if is_gradient else stored_attribute(value, attribute)
    return value


def gradient_of(tensor: Tensor) -> Tensor | None:
    with torch_private.Unobserved():
        return tensor.grad if tensor.is_leaf or tensor.retains_grad else None


def tensors_of(
    module: nn.Module, prefix: str = "", seen: set[int] | None = None
) -> Iterator[tuple[str, Tensor]]:
    """Its parameters and buffers and those of its layers, by their dotted names."""
    seen = set() if seen is None else seen
    if id(module) in seen or "_modules" not in vars(module):
        return
    seen.add(id(module))
    for members in torch_private.own_members(module):
        for name, member in members.items():
            if is_tensor(member):
                yield prefix + name, member
            elif is_module(member):
                yield from tensors_of(member, f"{prefix}{name}.", seen)


def parameter_count(module: nn.Module) -> int:
    found = {id(item): item for _, item in tensors_of(module) if issubclass(type(item), nn.Parameter)}
    with torch_private.Unobserved():
        return sum(item.numel() for item in found.values() if not nn.parameter.is_lazy(item))


def storages(tensors: Iterable[Tensor]) -> dict[tuple[str, int], int]:
    """The bytes of each block of memory that these keep alive, by its device and address."""
    blocks = {}
    with torch_private.Unobserved():
        for tensor in tensors:
            for part in _dense_parts(tensor):
                storage = part.untyped_storage()
                blocks[str(part.device), storage.data_ptr()] = storage.nbytes()
    return {key: size for key, size in blocks.items() if size}


def _dense_parts(tensor: Tensor) -> list[Tensor]:
    if torch_private.has_own_dispatch(tensor):  # a jagged, sharded or quantized one wraps plain ones
        return [part for item in vars(tensor).values() if is_tensor(item) for part in _dense_parts(item)]
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), torch_private.sparse_values(tensor)]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return [tensor] if measure.is_dense(tensor) or tensor.is_quantized else []


def facts(tensors: Iterable[Tensor]) -> tuple[str, str]:
    """Their dtypes and their devices."""
    with torch_private.Unobserved():
        infos = [measure.describe(tensor) for tensor in tensors]
    dtypes, devices = (dict.fromkeys(getattr(info, field) for info in infos) for field in ("dtype", "device"))
    return ", ".join(dtypes), ", ".join(devices)


def shape_of(tensor: Tensor) -> str:
    with torch_private.Unobserved():
        return "[...]" if nn.parameter.is_lazy(tensor) else text.shape(measure.describe(tensor).shape)


def describe(name: str, value: Any) -> list[str]:
    """The lines that Shift-Tab shows. There are none for anything but a tensor or a module."""
    if is_tensor(value):
        with torch_private.Unobserved():
            extras = ["requires grad"] * value.requires_grad
            if measure.is_dense(value):
                extras += ["not contiguous"] * (not value.is_contiguous()) + [text.byte_size(value.nbytes)]
        return [f"{name}: {shape_of(value)}", " · ".join([*facts([value]), *extras])]
    if not is_module(value):
        return []
    members = dict(tensors_of(value))
    count = f"{parameter_count(value):,} parameters"
    totals = [count, *facts(members.values()), text.byte_size(sum(storages(members.values()).values()))]
    own = [f"{part}: {shape_of(tensor)}" for part, tensor in members.items() if "." not in part]
    return [
        f"{name}: {type(value).__name__}",
        " · ".join(totals if members else [count]),
        *filter(None, [", ".join(own)]),
    ]


def has_graph(tensor: Tensor) -> bool:
    with torch_private.Unobserved():
        return tensor.grad_fn is not None
