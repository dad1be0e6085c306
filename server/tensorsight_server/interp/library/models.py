"""Importing this fills the tables of `registry`."""

from . import (  # noqa: F401
    builtins,
    collections,
    containers,
    data,
    derivatives,
    functional,
    layers,
    loaders,
    mappings,
    modes,
    numbers,
    patterns,
    records,
    sklearn,
    texts,
    transforms,
    types,
)
