"""Restates, for inference, the kernel's imports, classes and functions that a cell uses.

Everything is found from the live objects, so a model that was built before its class was redefined keeps its
old class. What cannot be restated faithfully is left unknown.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tensorsight.jupyter.cells import Cells, leading_blank_lines

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from tensorsight_server.ide.kernel import Piece

Definition = ast.FunctionDef | ast.ClassDef

_NAME = re.compile(r"[^\W\d]\w*")
_UNKNOWN = "get_ipython()"
_LIBRARIES = ("torch.nn", "torch.nn.functional", "torch", "torch.utils.data")


class RestatedSource:
    """Source that defines classes, functions and imports. `wanted` collects the global names that it uses."""

    def __init__(self, shell: InteractiveShell, cells: Cells) -> None:
        self._shell, self._cells = shell, cells
        self.pieces: list[Piece] = []
        self.wanted: deque[str] = deque()
        self._aliases: dict[int, str | None] = {}

    def want(self, source: str) -> None:
        self.wanted.extend(dict.fromkeys(_NAME.findall(source)))

    def bind(self, name: str, value: Any) -> None:
        """Does nothing for a value that is not code, or cannot be restated."""
        if alias := self.alias(value):
            self._add(f"{name} = {alias}")

    def alias(self, value: Any) -> str | None:
        """A global name for a module, class or function, which is defined here if need be."""
        if id(value) not in self._aliases:
            self._aliases[id(value)] = None  # meanwhile, in case that its definition leads back to it
            alias = f"_live_{len(self._aliases)}"
            if self._import(alias, value) or self._define(alias, value):
                self._aliases[id(value)] = alias
        return self._aliases[id(value)]

    def _add(self, source: str) -> None:
        self.pieces.append(("", 1, source))

    def _import(self, alias: str, value: Any) -> bool:
        if issubclass(type(value), types.ModuleType):
            self._add(f"import {value.__name__} as {alias}")
        elif path := import_path(value):
            self._add("from {} import {} as ".format(*path) + alias)
        else:
            return False
        return True

    def _define(self, alias: str, value: Any) -> bool:
        is_class = issubclass(type(value), type)
        if not is_class and type(value) is not types.FunctionType:
            return False
        found = self._class_source(value) if is_class else self._function_source(value)
        if found is None:
            return False
        node, piece = found
        for name in _names_needed_to_define(node):
            self.bind(name, self._shell.user_ns.get(name))
        self._restore_surroundings(node, value)
        self.pieces.append(piece)
        self._add(f"{alias} = {node.name}")
        self.want(piece[2])
        if is_class:
            self._apply_later_changes(alias, value)
        return True

    def _restore_surroundings(self, node: Definition, value: Any) -> None:
        """Its bases and its defaults are what those names meant at the time."""
        functions = [(node, value)]
        if isinstance(node, ast.ClassDef):
            for base in value.__bases__:
                if base.__module__ == value.__module__:
                    self.bind(base.__name__, base)
            functions = [
                (part, vars(value).get(part.name)) for part in node.body if isinstance(part, Definition)
            ]
        for part, function in functions:
            if isinstance(part, ast.FunctionDef) and type(function) is types.FunctionType:
                defaults = inspect.unwrap(function).__defaults__ or ()
                for written, default in zip(part.args.defaults, defaults, strict=False):
                    if isinstance(written, ast.Name) and _is_literal(default):
                        self._add(f"{written.id} = {default!r}")

    def _apply_later_changes(self, alias: str, cls: type) -> None:
        """Notebooks add methods to a class, and set its attributes, in later cells."""
        for name, member in vars(cls).items():
            if name.startswith("__") or not name.isidentifier():
                continue
            is_function = type(member) is types.FunctionType
            if _is_literal(member):
                self._add(f"{alias}.{name} = {member!r}")
            elif is_function and not member.__qualname__.startswith(f"{cls.__name__}."):
                self._add(f"{alias}.{name} = {self.alias(member) or _UNKNOWN}")

    def _function_source(self, function: types.FunctionType) -> tuple[Definition, Piece] | None:
        inner = inspect.unwrap(function)
        found = self._around(inner) if type(inner) is types.FunctionType else None
        if found is None or found[0].name != inner.__qualname__:
            return None
        # `g = vmap(f)` wraps `f` just as a decorator would, but is not what the source of `f` says.
        is_as_written = inner is function or self._shell.user_ns.get(found[0].name) is function
        return found if is_as_written and (inner is function or found[0].decorator_list) else None

    def _class_source(self, cls: type) -> tuple[Definition, Piece] | None:
        for _, method in _methods(cls):
            inner = inspect.unwrap(method)
            found = self._around(inner) if type(inner) is types.FunctionType else None
            if found and isinstance(found[0], ast.ClassDef) and found[0].name == cls.__qualname__:
                return found
        if self._shell.user_ns.get(cls.__qualname__) is not cls:
            return None
        for cell in reversed(self._cells.executed()):  # it has no code of its own to say where it is from
            if re.search(rf"^class {cls.__name__}\b", cell.source, re.MULTILINE):
                offset = leading_blank_lines(cell.source)
                defined = list(_definitions(self._shell.transform_cell(cell.source), cell.label, offset))
                return next((each for each in reversed(defined) if each[0].name == cls.__name__), None)
        return None

    def _around(self, function: types.FunctionType) -> tuple[Definition, Piece] | None:
        """The top-level statement of a cell that holds a function's code."""
        code = function.__code__
        if (cell := self._cells.find(code.co_filename)) is None:
            return None
        for node, piece in _definitions("".join(linecache.getlines(cell.file)), cell.label, cell.offset):
            if piece[1] - cell.offset <= code.co_firstlineno <= (node.end_lineno or 0):
                return node, piece
        return None


def import_path(value: Any) -> tuple[str, str] | None:
    """The best known module that has this class or function, and its name there."""
    if not issubclass(type(value), (type, types.FunctionType, types.BuiltinFunctionType)):
        return None
    parts = str(value.__module__).split(".")
    if parts[0] == "__main__":
        return None
    name: str = value.__name__
    packages = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    for home in (*_LIBRARIES, *packages):
        members = getattr(sys.modules.get(home), "__dict__", {})
        if members.get(name) is value:
            return home, name
    return None


def _is_literal(value: object) -> bool:
    return type(value) in (bool, int, str) or (type(value) is tuple and all(map(_is_literal, value)))


def _methods(cls: type) -> list[tuple[str, types.FunctionType]]:
    return [(name, member) for name, member in vars(cls).items() if type(member) is types.FunctionType]


def _definitions(source: str, label: str, offset: int) -> Iterator[tuple[Definition, Piece]]:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return
    lines = source.split("\n")
    for node in statements:
        if isinstance(node, Definition):
            first = min(part.lineno for part in (node, *node.decorator_list))
            yield node, (label, first + offset, "\n".join(lines[first - 1 : node.end_lineno]))


def _names_needed_to_define(node: ast.AST) -> Iterable[str]:
    """Those in bases, decorators, defaults and class bodies, and not those that only a call looks up."""
    if isinstance(node, ast.Name):
        return [node.id]
    later = node.body if isinstance(node, ast.FunctionDef) else []
    children = [child for child in ast.iter_child_nodes(node) if child not in later]
    return dict.fromkeys(name for child in children for name in _names_needed_to_define(child))
