"""Importing this fills the tables of `registry`."""

from . import sklearn  # noqa: F401
from .pytorch import containers, data, derivatives, joins, layers, loaders, modes, wrappers  # noqa: F401
from .stdlib import (  # noqa: F401
    builtins,
    collections,
    copies,
    functional,
    iterators,
    lists,
    mappings,
    numbers,
    parsers,
    patterns,
    records,
    reflection,
    texts,
    types,
)
from .vision import image_datasets, images, transforms  # noqa: F401
