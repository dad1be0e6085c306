"""Actions that write an inferred shape as a comment, an assertion or a jaxtyping annotation."""

import ast
import re
from collections.abc import Iterator

from tensorsight_server.dims import Dim, Name, Symbol
from tensorsight_server.ide.common import wording
from tensorsight_server.ide.common.enclosing import (
    Enclosing,
    enclosing,
    entry_at,
    own_lines,
    parameters_in,
    targets,
)
from tensorsight_server.ide.common.records import Action, Edit
from tensorsight_server.ide.problems.shape_comments import shape_span, subject
from tensorsight_server.interp import Analysis, ShapeEntry
from tensorsight_server.syntax.comments import comments
from tensorsight_server.syntax.outline import Def, bound_names, dotted_name, own_statements
from tensorsight_server.syntax.parse import Parsed
from tensorsight_server.syntax.spans import FileSpan
from tensorsight_server.values import Category, Rest, Tensor, show_shape

_JAXTYPES = {Category.BOOL: "Bool", Category.FLOATING: "Float", Category.COMPLEX: "Complex"}


def shape_actions(analysis: Analysis, parsed: Parsed, line: int, column: int) -> list[Action]:
    """For the tensor at the cursor, or else the one that its statement assigns. A guess is never written."""
    place = enclosing(parsed, line)
    if place is None or not parsed.broken_lines.isdisjoint(own_lines(place.statement)):
        return []
    nodes = [*targets(place.statement), *parameters_in(place.statement)]
    pointed = [node for node in nodes if parsed.source.span(node).contains(line, column)]
    node = pointed[0] if pointed else nodes[0] if nodes and not isinstance(nodes[0], ast.arg) else None
    entry = entry_at(analysis, node) if node else subject(analysis, place.statement)
    tensor = entry and entry.value
    if not entry or not isinstance(tensor, Tensor) or entry.guess or not wording.says_something(tensor):
        return []
    writer = _Writer(parsed, place, entry, tensor)
    found = [writer.comment(), writer.assertion(node), writer.annotation(node)]
    return [action for action in found if action]


class _Writer:
    def __init__(self, parsed: Parsed, place: Enclosing, entry: ShapeEntry, tensor: Tensor) -> None:
        self._parsed, self._source, self._place = parsed, parsed.source, place
        self._entry, self._tensor = entry, tensor

    def comment(self) -> Action | None:
        statement, shape = self._place.statement, show_shape(self._tensor.shape)
        if hasattr(statement, "body"):
            return None
        line, path = own_lines(statement)[-1], self._source.path
        existing = comments(self._source).get(line)
        if len(list(targets(statement))) > 1:
            shape = f"{self._entry.label}: {shape}"
        if existing is None:
            edit = Edit.insertion(path, line, len(self._source.lines[line - 1].rstrip()), f"  # {shape}")
        elif shape in existing.text:
            return None
        elif span := shape_span(line, existing):
            edit = Edit(FileSpan(path, span), shape)
        elif existing.text.startswith("# type:"):  # it must stay first
            edit = Edit.insertion(path, line, existing.column + len(existing.text), f"  # {shape}")
        else:
            edit = Edit.insertion(path, line, existing.column, f"# {shape}  ")
        return Action(f"Write the shape as a comment: {shape}", (edit,))

    def assertion(self, node: ast.AST | None) -> Action | None:
        statement, name = self._place.statement, self._entry.label
        is_certain = not self._tensor.guessed and self._tensor.dims is not None
        if node is None or not is_certain:
            return None
        sizes = [self._expression(dim) for dim in self._tensor.dims or ()]
        if all(sizes):
            test = f"{name}.shape == ({', '.join(filter(None, sizes))}{',' * (len(sizes) == 1)})"
        else:
            known = [f"{name}.shape[{axis}] == {size}" for axis, size in enumerate(sizes) if size]
            test = " and ".join([f"{name}.ndim == {len(sizes)}", *known])
        block: list[ast.stmt] = getattr(statement, "body", [])
        neighbour = block[0] if block else statement
        indent = self._source.lines[neighbour.lineno - 1][: self._source.span(neighbour).column]
        if indent.strip() or getattr(neighbour, "decorator_list", None):
            return None
        if block and not (isinstance(statement, Def) and ast.get_docstring(statement) is not None):
            edit = Edit.insertion(self._source.path, neighbour.lineno, 0, f"{indent}assert {test}\n")
        else:
            line = own_lines(neighbour)[-1]
            edit = Edit.insertion(
                self._source.path, line, len(self._source.lines[line - 1]), f"\n{indent}assert {test}"
            )
        return Action(f"Write the shape as an assertion: {test}", (edit,))

    def _expression(self, dim: Dim) -> str | None:
        """The size as code that runs at this statement, if there is any."""
        if dim.guessed or dim.is_anonymous:
            return None
        spellings = {leaf.label: self._variable(leaf) for leaf in dim.names()}
        if not all(spellings.values()):
            return None
        return re.sub(r"[^\W\d]\w*", lambda word: spellings.get(word[0]) or word[0], str(dim))

    def _variable(self, leaf: Name | Symbol) -> str | None:
        """How to read a named size here: only from a variable or attribute that is assigned just once."""
        statement = self._place.statement
        scopes = (*self._place.scopes, *([statement] if isinstance(statement, Def) else []))
        origin = leaf.origin and leaf.origin.location
        for scope in reversed(scopes):
            if isinstance(scope, ast.ClassDef):
                name, is_parameter = f"self.{leaf.label}", False
                bindings = [each for each in ast.walk(scope) if name in map(dotted_name, _assigned(each))]
            else:
                name = leaf.label or ""
                is_parameter = name in (node.arg for node in parameters_in(scope))
                bindings = [each for each in own_statements(scope.body) if name in bound_names(each)]
            if is_parameter:
                return None if bindings else name
            if bindings:
                first = bindings[0]
                assert isinstance(first, ast.stmt)
                is_its_own = (
                    origin and origin.path == self._source.path and origin.span.line in own_lines(first)
                )
                in_time = scope is not scopes[-1] or first.lineno < statement.lineno
                has_self = not isinstance(scope, ast.ClassDef) or "self" in (
                    p.arg for p in parameters_in(scopes[-1])
                )
                return name if len(bindings) == 1 and is_its_own and in_time and has_self else None
        return None

    def annotation(self, node: ast.AST | None) -> Action | None:
        statement, tensor = self._place.statement, self._tensor
        array = self._array_type()
        if array is None or tensor.guessed:
            return None
        kind = "Shaped"
        if tensor.dtype:
            kind = _JAXTYPES.get(
                tensor.dtype.category, "UInt" if tensor.dtype.name.startswith("u") else "Int"
            )
        text = f'{kind}[{array}, "{" ".join(map(_jaxtyping_axis, tensor.shape))}"]'
        path, span = self._source.path, self._entry.span
        if isinstance(node, ast.arg) or (isinstance(statement, ast.AnnAssign) and node):
            old = node.annotation if isinstance(node, ast.arg) else getattr(statement, "annotation", None)
            if old and not (dotted_name(old) or "").endswith(("Tensor", "ndarray")):
                return None
            if old:
                edit = Edit(FileSpan(path, self._source.span(old)), text)
            else:
                edit = Edit.insertion(path, span.end_line, span.end_column, f": {text}")
        elif isinstance(statement, ast.Assign) and statement.targets == [node] and not self._is_declared():
            edit = Edit.insertion(path, span.end_line, span.end_column, f": {text}")
        else:
            return None
        return Action(f"Write the shape as an annotation: {text}", (*self._import(kind), edit))

    def _is_declared(self) -> bool:
        """Python refuses an annotation on a `global` or `nonlocal` name."""
        return any(
            isinstance(each, ast.Global | ast.Nonlocal) and self._entry.label in each.names
            for each in self._place.before()
        )

    def _imports(self) -> list[ast.Import | ast.ImportFrom]:
        line = self._place.statement.lineno
        return [
            s
            for s in self._parsed.tree.body
            if isinstance(s, ast.Import | ast.ImportFrom) and s.lineno < line
        ]

    def _array_type(self) -> str | None:
        """The tensor's class, by a name that the file has imported."""
        package, cls = ("numpy", "ndarray") if self._tensor.kind == "array" else ("torch", "Tensor")
        found = None
        for statement in self._imports():
            for alias in statement.names:
                if isinstance(statement, ast.ImportFrom):
                    if (statement.module, alias.name) == (package, cls):
                        return alias.asname or cls
                elif alias.name == package or (alias.name.startswith(f"{package}.") and not alias.asname):
                    found = f"{alias.asname or package}.{cls}"
        return found

    def _import(self, kind: str) -> Iterator[Edit]:
        imports = self._imports()
        if not any(kind in bound_names(statement) for statement in imports):
            line = own_lines(imports[-1])[-1]
            end = len(self._source.lines[line - 1])
            yield Edit.insertion(self._source.path, line, end, f"\nfrom jaxtyping import {kind}")


def _assigned(node: ast.AST) -> Iterator[ast.expr]:
    return targets(node) if isinstance(node, ast.stmt) else iter(())


def _jaxtyping_axis(axis: Dim | Rest) -> str:
    """A formula would need its names bound by other axes, so it is left open."""
    if isinstance(axis, Rest):
        return str(axis)
    text = str(axis)
    return text if not axis.guessed and (text.isidentifier() or text.isdecimal()) else "_"
