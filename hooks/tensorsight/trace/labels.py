"""What layers are called in front of the user: after the variable of their model, not after its class."""

from __future__ import annotations

from collections.abc import Mapping

from tensorsight.trace.records import Layer


def numbered(name: str, instance: int) -> str:
    """`net`, and then `net#2` for the one that is rebuilt under that name."""
    return f"{name}#{instance + 1}" if instance else name


def root_of(layer: Layer, layers: Mapping[int, Layer]) -> Layer:
    for _ in layers:  # a damaged trace may make a layer its own ancestor
        if layer.parent is None or layer.parent not in layers:
            break
        layer = layers[layer.parent]
    return layer


def label(layer: Layer, root: Layer, *, is_one_of_many: bool) -> str:
    """`q1` for a root and `q1.fc` for its layer; just `fc` if the run has no other model."""
    model = numbered(root.variable, root.instance) if root.variable else root.name
    path = layer.name.removeprefix(f"{root.name}.")
    if layer.id == root.id:
        return model
    return f"{model}.{path}" if is_one_of_many or path != layer.name else path


def has_many_models(layers: Mapping[int, Layer]) -> bool:
    """A root without parameters, such as a loss, is no model."""
    return sum(layer.parent is None and layer.parameters > 0 for layer in layers.values()) > 1


def labels(layers: Mapping[int, Layer]) -> dict[int, str]:
    many = has_many_models(layers)
    return {at: label(layer, root_of(layer, layers), is_one_of_many=many) for at, layer in layers.items()}
