"""Importing this fills the tables of `registry`."""

from . import (
    builtins,
    containers,
    data,
    functional,
    layers,
    mappings,
    modes,
    numbers,
    records,
    texts,
    transforms,
    types,
)

__all__ = [
    "builtins", "containers", "data", "functional", "layers", "mappings", "modes", "numbers", "records", "texts",
    "transforms", "types",
]  # fmt: skip
