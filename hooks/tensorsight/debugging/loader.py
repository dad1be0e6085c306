"""Loads a private copy of our modules from their text, in a program that may not have them on its disk.

`expressions.py` sends this file's text along, so it imports nothing of ours. The copy has a package name of
its own: the program's `sys.path` stays as it is, and so does any tensorsight that it imports itself.
"""

from __future__ import annotations

import builtins
import sys
from types import ModuleType
from typing import Any


def install(package: str, sources: dict[str, str], entry: str) -> None:
    """`sources` are by module name. Afterwards `sys.modules[package]` is the entry module."""
    modules: dict[str, ModuleType] = {}

    def load(name: str) -> ModuleType:
        if name not in modules:
            module = modules[name] = ModuleType(f"{package}.{name}")
            sys.modules[module.__name__] = module  # dataclasses look there
            vars(module)["__builtins__"] = {**vars(builtins), "__import__": importing}
            code = compile(sources.get(name, ""), f"<{module.__name__}>", "exec", dont_inherit=True)
            exec(code, vars(module))
        return modules[name]

    def importing(name: str, own: Any = None, local: Any = None, members: Any = (), level: int = 0) -> Any:
        if name.partition(".")[0] != "tensorsight":
            return __import__(name, own, local, members, level)
        for member in members:
            if f"{name}.{member}" in sources:
                setattr(load(name), member, load(f"{name}.{member}"))
        return load(name)

    sys.modules[package] = load(entry)
