"""Every rule and layer class. Importing a family's module is what registers it."""

from importlib import import_module
from pkgutil import iter_modules

from . import layers, ops
from .core.registry import RULES
from .layers.registry import LAYERS

for _package in (ops, layers):
    for _family in iter_modules(_package.__path__, f"{_package.__name__}."):
        import_module(_family.name)

__all__ = ["LAYERS", "RULES"]
