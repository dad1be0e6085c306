"""The variables of the function that is paused, and which assignments can have given them their values.

A *path* is a name with any attributes and plain subscripts: `self.blocks[0].scale`, `batch["x"]`.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tensorsight_server.ide.common.enclosing import Scope, enclosing, parameters_in
from tensorsight_server.syntax.outline import Def, own_statements
from tensorsight_server.syntax.parse import Parsed
from tensorsight_server.syntax.spans import Span

Home = Literal["local", "global"]
Blocks = tuple[
    tuple[ast.stmt, object], ...
]  # from the outside in: a compound statement, and which part of it

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_BINDS_FOR_ITS_BODY = (ast.For, ast.AsyncFor, ast.With, ast.AsyncWith)


class Occurrence(NamedTuple):
    path: str
    root: str
    span: Span
    node: ast.expr | ast.arg
    statement: ast.stmt | None  # None for a parameter
    blocks: Blocks

    @property
    def binds(self) -> bool:
        return not isinstance(getattr(self.node, "ctx", None), ast.Load)


class ScopeAt:
    """The function, class body or module that holds a line."""

    def __init__(self, parsed: Parsed, line: int) -> None:
        found = enclosing(parsed, line)
        self._parsed, self.line = parsed, line
        self._scopes: tuple[Scope, ...] = found.scopes if found else (parsed.tree,)
        self._statement = found.statement if found else None
        self._blocks: Blocks = ()
        self.node = self._scopes[-1]
        if isinstance(self._statement, Def) and line < self._statement.body[0].lineno:
            self.node, self._scopes = self._statement, (*self._scopes, self._statement)  # on its parameters
        self.occurrences = [*self._parameters(), *self._in_block(self.node.body, ())]
        self._locals = {name for scope in self._scopes[1:] for name in _bound_in(scope, self.node)}

    def home(self, root: str) -> Home:
        return "local" if root in self._locals else "global"

    def at(self, line: int, column: int) -> Occurrence | None:
        """The shortest path that ends at or after a position, as a debugger's hover takes it."""
        holding = [each for each in self.occurrences if each.span.contains(line, column)]
        return min(holding, key=lambda each: len(each.path), default=None)

    def on_the_line(self) -> list[Occurrence]:
        """What the paused statement is about to read."""
        own = [each for each in self.occurrences if each.statement is self._statement]
        return [each for each in own if not each.binds or isinstance(each.statement, ast.AugAssign)]

    def sources(self, path: str) -> list[Occurrence]:
        """The occurrences whose inferred shape may be that of the path's value now.

        The text under the pointer is not one of them just for that: `x` may have been assigned again since.
        """
        own = [each for each in self.occurrences if each.path == path]
        read = [each for each in self.on_the_line() if each.path == path and not each.binds]
        if read and not isinstance(self._statement, _BINDS_FOR_ITS_BODY):  # those headers are come back to
            return read[:1]
        return self.assignments(path) if any(each.binds for each in own) else own

    def assignments(self, path: str) -> list[Occurrence]:
        """The last one that must have run, and those that may have since, in a loop's last turn too."""
        bindings = [each for each in self.occurrences if each.path == path and each.binds]
        earlier = [each for each in bindings if self._precedes(each)]
        certain = [at for at, each in enumerate(earlier) if self._blocks[: len(each.blocks)] == each.blocks]
        around = [*self._blocks, (self._statement, "body")]
        loops = around[len(earlier[certain[-1]].blocks) :] if certain else around
        again = [
            each
            for each in bindings
            if each not in earlier and any(isinstance(one[0], _LOOPS) and one in each.blocks for one in loops)
        ]
        return earlier[certain[-1] if certain else 0 :] + again

    def _precedes(self, each: Occurrence) -> bool:
        return each.statement is None or (
            each.statement is not self._statement and each.span.line < self.line
        )

    def _parameters(self) -> Iterator[Occurrence]:
        for node in _all_parameters(self.node):
            line, column = self._parsed.source.span(node)[:2]
            yield Occurrence(
                node.arg, node.arg, Span(line, column, line, column + len(node.arg)), node, None, ()
            )

    def _in_block(self, body: Sequence[ast.stmt], blocks: Blocks) -> Iterator[Occurrence]:
        for statement in body:
            if statement is self._statement:
                self._blocks = blocks
            if isinstance(statement, Def | ast.ClassDef):
                continue
            for node, root in _paths_in(statement, frozenset()):
                is_bound = isinstance(getattr(node, "ctx", None), ast.Store)
                inside = (*blocks, (statement, "body"))
                where = inside if is_bound and isinstance(statement, _BINDS_FOR_ITS_BODY) else blocks
                yield Occurrence(
                    ast.unparse(node), root, self._parsed.source.span(node), node, statement, where
                )
            clauses = getattr(statement, "handlers", None) or getattr(statement, "cases", ())
            parts = [("body", getattr(statement, "body", ())), *((each, each.body) for each in clauses)]
            for part, block in [
                *parts,
                *((name, getattr(statement, name, ())) for name in ("orelse", "finalbody")),
            ]:
                yield from self._in_block(block, (*blocks, (statement, part)))


def _paths_in(node: ast.AST, hidden: frozenset[str]) -> Iterator[tuple[ast.expr, str]]:
    """Those of one statement or its header, but not of a lambda's or a comprehension's own variables."""
    if isinstance(node, ast.Lambda):
        hidden |= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
    for generator in getattr(node, "generators", ()):
        hidden |= {each.id for each in ast.walk(generator.target) if isinstance(each, ast.Name)}
    if isinstance(node, ast.expr) and (root := _root(node)) and root not in hidden:
        yield node, root
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _paths_in(child, hidden)


def _root(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner) | ast.Subscript(owner, ast.Constant() | ast.Name()):
            return _root(owner)
        case ast.Subscript(owner, ast.UnaryOp(ast.USub(), ast.Constant())):
            return _root(owner)
    return None


def _all_parameters(scope: Scope) -> list[ast.arg]:
    starred = (scope.args.vararg, scope.args.kwarg) if isinstance(scope, Def) else ()
    return [*parameters_in(scope), *filter(None, starred)]


def _bound_in(scope: Scope, innermost: Scope) -> set[str]:
    if isinstance(scope, ast.ClassDef) and scope is not innermost:
        return set()  # its names are not its methods'
    statements = list(own_statements(scope.body))
    stored = {
        root
        for statement in statements
        for node, root in _paths_in(statement, frozenset())
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }
    declared = {name for each in statements if isinstance(each, ast.Global) for name in each.names}
    return (stored | {node.arg for node in _all_parameters(scope)}) - declared
