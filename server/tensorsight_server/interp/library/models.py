"""Importing this loads every model in this package, which fills the tables of `natives`."""

from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

for _model in walk_packages([str(Path(__file__).parent)], f"{__package__}."):
    import_module(_model.name)
