"""Weights that a module holds in a plain attribute, where `parameters()` does not find them."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from tensorsight.capture import frames
from tensorsight.health.base import Health
from tensorsight.health.graph import VIEWS, past
from tensorsight.trace import text
from tensorsight.trace.records import Location

MAX_ITEMS = 1024


class Attribute(NamedTuple):
    holder: nn.Module
    attribute: str


def weights(health: Health) -> Iterator[tuple[Attribute, Tensor]]:
    """Those that their model does not have in any other way."""
    layers = health.layers
    for layer in range(len(layers)):
        holder, model = layers.module(layer), layers.module(layers.root_of(layer))
        if holder is None or model is None:
            continue
        for name, value in vars(holder).items():
            found = [] if name[0] == "_" else list(_parameters_in(value, depth=2))
            if (leaf := _weight_behind(value, layer, health)) is not None and _assignment(type(holder), name):
                found.append(leaf)
            registered = set(map(id, model.parameters())) if found else set()
            yield from ((Attribute(holder, name), item) for item in found if id(item) not in registered)


def report(health: Health, place: Attribute, count: int, step: int) -> None:
    holder, attribute = place
    value, layer = vars(holder)[attribute], health.layers.identify(holder)
    if isinstance(value, Tensor):
        what = "requires a gradient but is no nn.Parameter, so it"
        fix = "wrap it in nn.Parameter last, after any to(), cuda() or view()"
    else:
        content = "Parameter" if any(isinstance(item, Tensor) for item in _items(value)) else "Module"
        what = f"is a plain {type(value).__name__}, so what it holds"
        fix = f"wrap it in nn.{content}{'Dict' if type(value) is dict else 'List'}"
    health.findings.add(
        "unregistered-submodules",
        step,
        layer,
        f"{type(holder).__name__}.{attribute} {what} is never trained",
        fix,
        _assignment(type(holder), attribute) or health.layers[layer].defined,
        effect=f"parameters(), state_dict() and to() miss {text.counted(count, 'weight')} with a gradient",
    )


def _weight_behind(value: Any, layer: int, health: Health) -> Tensor | None:
    """A plain tensor that requires a gradient, or the one that it is a cast or a view of.

    Data requires one too, where the loss takes derivatives with respect to it.
    """
    if type(value) is not Tensor or not value.requires_grad or health.layers[layer].called is None:
        return None
    leaf: Tensor | None = value if value.is_leaf else getattr(past(value.grad_fn, VIEWS), "variable", None)
    is_weight = isinstance(leaf, nn.Parameter) or not health.lifecycle.backwards.takes_derivatives
    return leaf if leaf is not None and is_weight and health.layers.owner_of(leaf) in (None, layer) else None


def _items(value: Any) -> list[Any]:
    if type(value) not in (list, tuple, dict) or len(value) > MAX_ITEMS:
        return []
    return list(value.values() if type(value) is dict else value)


def _parameters_in(container: Any, depth: int) -> Iterator[Tensor]:
    for item in _items(container):
        if issubclass(type(item), nn.Parameter):
            yield item
        elif issubclass(type(item), nn.Module):
            yield from item.parameters() if item.training else ()
        elif depth > 1:
            yield from _parameters_in(item, depth - 1)


def _assignment(cls: type, attribute: str) -> Location | None:
    """Where a constructor sets the attribute."""
    for code in (getattr(vars(base).get("__init__"), "__code__", None) for base in cls.__mro__):
        for instruction in dis.get_instructions(code) if code else ():
            if code and instruction.opname == "STORE_ATTR" and instruction.argval == attribute:
                return frames.locate((code, instruction.offset))
    return None
