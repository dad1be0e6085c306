"""Finds the class of a parameter that takes an object, most often a configuration."""

import ast
import re

from ..core.machine import Machine
from ..core.objects import Class, Scope
from ..heuristics.known_names import CONFIG
from ..heuristics.signatures import Parameter
from ..python.scopes import in_isolation


def declared_class(m: Machine, parameter: Parameter) -> Class | None:
    candidates = [(parameter.annotation, parameter.scope)]
    if CONFIG.fullmatch(parameter.name) and (cls := parameter.owner.cls):
        candidates += _class_annotations(cls, parameter.name) + _file_annotations(parameter)
    for annotation, scope in candidates:
        for node in _alternatives(annotation):
            found = in_isolation(m, scope, lambda node=node: m.evaluate(node))  # type: ignore[misc]
            if isinstance(found, Class):
                return found
    return None


def _alternatives(annotation: ast.expr | None) -> list[ast.expr]:
    match annotation:
        case ast.Name() | ast.Attribute():
            return [annotation]
        case ast.BinOp(left, _, right):
            return _alternatives(left) + _alternatives(right)
        case ast.Subscript(ast.Name("Optional"), inner):
            return _alternatives(inner)
    return []


def _class_annotations(cls: Class, name: str) -> list[tuple[ast.expr | None, Scope]]:
    found: list[tuple[ast.expr | None, Scope]] = []
    for ancestor in cls.ancestors:
        if isinstance(ancestor, Class) and ancestor.node:
            for node in ancestor.node.body:
                match node:
                    case ast.AnnAssign(ast.Name(field), annotation, None) if field == name:
                        found.append((annotation, ancestor.scope.closure))
                    case ast.Assign([ast.Name(field)], value) if field == f"{name}_class":
                        found.append((value, ancestor.scope.closure))
    return found


def _file_annotations(parameter: Parameter) -> list[tuple[ast.expr | None, Scope]]:
    """The file's one class that is named like a configuration, if it defines or imports just one."""
    module = parameter.scope.module
    names = [name for name in module.scope.bindings or () if re.fullmatch(r"\w*(Config|Args)", name)]
    return [(ast.Name(names[0], lineno=1, col_offset=0), module.scope)] if len(names) == 1 else []
