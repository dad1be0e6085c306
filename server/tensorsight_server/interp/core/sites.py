"""Where in the source an op or a call is, for the messages and fixes that quote it."""

import ast
from collections.abc import Sequence
from typing import cast

from ...rules.core.records import CALLEE, Key, OpSite, TorchModes
from ...syntax.source import Positioned
from ...syntax.spans import FileSpan, Span
from .objects import Module

NOWHERE = ast.Pass(lineno=1, col_offset=0)  # the call of an entry point


class CallSite(OpSite):
    """`operands` are the argument expressions by position, as far as that is certain."""

    __slots__ = ("_owner", "callee", "module", "node", "operands")

    def __init__(
        self,
        module: Module,
        node: ast.AST,
        modes: TorchModes,
        operands: Sequence[ast.expr | None] = (),
        owner: object = None,
    ) -> None:
        self.modes = modes
        self.module = module
        self.node = node
        self.operands = operands
        self._owner = owner
        self.callee: ast.AST | None = None

    @property
    def location(self) -> FileSpan | None:  # type: ignore[override]
        """Few sites are ever asked."""
        return None if self.node is NOWHERE else locate(self.module, self.node)

    @property
    def owner(self) -> object:
        return self._owner

    def with_operands(self, operands: Sequence[ast.expr | None], callee: ast.AST | None = None) -> "CallSite":
        site = CallSite(self.module, self.node, self.modes, operands, self._owner)
        site.callee = callee
        return site

    def text(self, key: Key) -> str | None:
        location = self.locate(key)
        return self.module.parsed.source.excerpt(location.span) if location and self.module.parsed else None

    def item_text(self, key: Key, index: int) -> str | None:
        node = self._node(key)
        if isinstance(node, ast.List | ast.Tuple) and ast.Starred not in map(type, node.elts):
            return self.with_operands(node.elts).text(index)
        return None

    def locate(self, key: Key) -> FileSpan | None:
        return locate(self.module, node) if (node := self._node(key)) else None

    def is_primary(self, key: Key) -> bool:
        return isinstance(self._node(key), ast.Name | ast.Attribute | ast.Call | ast.Subscript)

    def method_name(self) -> FileSpan | None:
        if not isinstance(self.callee, ast.Attribute):
            return None
        path, span = locate(self.module, self.callee)
        return FileSpan(path, Span(span.end_line, span.end_column - len(self.callee.attr), *span[2:]))

    def _node(self, key: Key) -> ast.AST | None:
        if isinstance(key, int):
            return self.operands[key] if key < len(self.operands) else None
        if key != CALLEE and isinstance(self.node, ast.Call) and self.callee is self.node.func:
            return next((keyword.value for keyword in self.node.keywords if keyword.arg == key), None)
        return self.callee if key == CALLEE else None


def locate(module: Module, node: ast.AST) -> FileSpan:
    location = module.locations.get(node)
    if location is None:
        assert module.parsed
        span = module.parsed.source.span(cast(Positioned, node))
        location = module.locations[node] = FileSpan(module.path, span)
    return location
