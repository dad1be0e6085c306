"""Which variables each line of a function reads and binds, from its source. Imports no torch."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SUSPENSIONS = (ast.Yield, ast.YieldFrom, ast.Await)


class VariableSite(NamedTuple):
    """A name, or a chain of attributes, at one place. Lines count from 1, and columns are code points."""

    line: int
    column: int
    end_column: int
    role: str
    names: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Statement:
    """A simple statement, or the head of a compound one."""

    loads: list[VariableSite] = field(default_factory=list)  # to be read before it runs
    stores: list[VariableSite] = field(default_factory=list)  # to be read after it has run
    body: range | None = None  # of a `for` or `with`, which binds its targets only on the way in there
    returned: VariableSite | None = None
    first: int = 0  # its first line


UNWATCHED = Statement()


class Plan:
    """Raises SyntaxError or LookupError if the code is not in these lines of its file."""

    def __init__(self, code: CodeType, lines: list[str]) -> None:
        self._lines = lines
        self._shift = 0
        self.statements: dict[int, Statement] = {}
        self.parameters: list[VariableSite] = []
        self._bindings: Counter[str] = Counter()
        self._stores: list[VariableSite] = []
        self._loads: list[VariableSite] = []
        node = self._parse(code)
        self.body, self.keywords = range(1, 1), ""  # the name of `**kwargs`
        if isinstance(node, _FUNCTIONS):
            self.keywords = node.args.kwarg.arg if node.args.kwarg else ""
            self.body = self._line_range(node.body)
            arguments = (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)
            self.parameters = [self._site(item, "parameter", (item.arg,)) for item in arguments]
            self._bindings.update(item.arg for item in arguments)
        self._add_all(node.body)

    def is_bound_once(self, site: VariableSite) -> bool:
        return len(site.names) == 1 and self._bindings[site.names[0]] == 1

    def settled(self, line: int) -> list[VariableSite]:
        """The sites up to a line that can still be read afterwards, since nothing else binds their names."""
        earlier = [*self.parameters, *(site for site in self._stores if site.line < line)]
        bound = {site.names: site for site in earlier if self.is_bound_once(site)}
        loads = [site for site in self._loads if site.names in bound and bound[site.names].line < site.line]
        return [*bound.values(), *(site for site in loads if site.line <= line)]

    def _parse(self, code: CodeType) -> ast.Module | ast.FunctionDef | ast.AsyncFunctionDef:
        if code.co_name == "<module>":
            return ast.parse("".join(self._lines))
        # Only the function's own lines: its file may have thousands.
        first = code.co_firstlineno
        last = max(end for _, end, _, _ in code.co_positions() if end)
        indent = _indent(self._lines[first - 1])
        while last < len(self._lines) and _continues(self._lines[last], indent):
            last += 1
        opening = ["if 1:\n"] if indent else []
        self._shift = first - 1 - len(opening)
        node = ast.parse("".join(opening + self._lines[first - 1 : last])).body[0]
        node = node.body[0] if isinstance(node, ast.If) else node
        if not isinstance(node, _FUNCTIONS) or node.name != code.co_name:
            raise LookupError(f"the source of {code.co_name} has moved")
        return node

    def _add_all(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            if isinstance(node, _DEFINITIONS):
                self._bindings[node.name] += 1
                for inner in ast.walk(node):
                    self._count_outer(inner)
                continue
            children = list(ast.iter_child_nodes(node))
            blocks = [
                item for item in children if isinstance(item, ast.stmt | ast.ExceptHandler | ast.match_case)
            ]
            if isinstance(node, ast.stmt):
                self._add(node, [item for item in children if item not in blocks], is_compound=bool(blocks))
            self._add_all(blocks)

    def _add(self, node: ast.stmt, parts: list[ast.AST], *, is_compound: bool) -> None:
        statement, everything = Statement(), [inner for part in parts for inner in ast.walk(part)]
        self._count_outer(node)
        self._bindings.update(filter(None, map(_bound_name, everything)))
        walrus = {item.target.id for item in everything if isinstance(item, ast.NamedExpr)}
        for site in self._sites(parts, walrus):
            (statement.stores if site.role == "target" else statement.loads).append(site)
        if any(isinstance(item, _SUSPENSIONS) for item in everything) or _only_declares(node):
            statement.stores = []
        if isinstance(node, ast.For | ast.AsyncFor | ast.With | ast.AsyncWith):
            statement.body = self._line_range(node.body)
        if isinstance(node, ast.Return):
            statement.returned = self._site(node, "return", ("return",))
        self._stores += statement.stores
        self._loads += statement.loads
        ends = [getattr(item, "end_lineno", 0) for item in (everything if is_compound else [node])]
        lines = range(node.lineno + self._shift, max([node.lineno, *ends]) + self._shift + 1)
        shared = [self.statements[line] for line in lines if line in self.statements]
        for other in shared:  # a line event cannot tell apart two statements on one line
            other.loads, other.stores, other.returned = [], [], None
        statement.first = lines.start
        self.statements.update(dict.fromkeys(lines, UNWATCHED if shared else statement))

    def _sites(self, nodes: Iterable[ast.AST], hidden: set[str]) -> Iterator[VariableSite]:
        for node in nodes:
            if isinstance(node, ast.Lambda):
                continue
            children: Iterable[ast.AST] = ast.iter_child_nodes(node)
            inner = hidden
            if isinstance(node, _COMPREHENSIONS):
                targets = [item for loop in node.generators for item in ast.walk(loop.target)]
                inner = hidden | {item.id for item in targets if isinstance(item, ast.Name)}
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                children = [node.func.value, *node.args, *node.keywords]
            elif isinstance(node, ast.Name | ast.Attribute) and node.lineno == node.end_lineno:
                names = _chain(node)
                if names and names[0] not in hidden:
                    yield self._site(node, "target" if isinstance(node.ctx, ast.Store) else "use", names)
            yield from self._sites(children, inner)

    def _site(self, node: ast.expr | ast.arg | ast.stmt, role: str, names: tuple[str, ...]) -> VariableSite:
        line = node.lineno + self._shift
        text = self._lines[line - 1].lstrip("\ufeff").encode(errors="replace")
        column = len(text[: node.col_offset].decode(errors="ignore"))
        if isinstance(node, ast.Attribute):
            return VariableSite(
                line, column, len(text[: node.end_col_offset].decode(errors="ignore")), role, names
            )
        return VariableSite(line, column, column + len(names[0]), role, names)

    def _count_outer(self, node: ast.AST) -> None:
        if isinstance(node, ast.Global | ast.Nonlocal):
            self._bindings.update(2 * node.names)

    def _line_range(self, body: list[ast.stmt]) -> range:
        return range(body[0].lineno + self._shift, (body[-1].end_lineno or 0) + self._shift + 1)


def _chain(node: ast.expr) -> tuple[str, ...]:
    if isinstance(node, ast.Attribute) and (owner := _chain(node.value)):
        return (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else ()


def _bound_name(node: ast.AST) -> str | None:
    """`x.unsqueeze_(0)` and `x.data = y` count too: they can change a shape."""
    match node:
        case (
            ast.Name(name, ast.Store())
            | ast.MatchAs(name=name)
            | ast.Attribute(ast.Name(name), _, ast.Store())
        ):
            return name
        case ast.Attribute(ast.Name(name), method) if method.endswith("_"):
            return name
    return None


def _only_declares(node: ast.stmt) -> bool:
    return isinstance(node, ast.AnnAssign) and node.value is None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _continues(line: str, indent: int) -> bool:
    """Whether a line after a function's last instruction may still be part of it."""
    return not line.strip() or _indent(line) > indent or line.lstrip().startswith("#")
