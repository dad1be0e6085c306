"""What a block of statements binds, found without evaluating any of it."""

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from tensorsight_server.syntax.source import Positioned

Def = ast.FunctionDef | ast.AsyncFunctionDef
FunctionNode = Def | ast.Lambda

_MUTATORS = frozenset(["append", "extend", "insert", "update", "setdefault", "add", "pop", "remove", "clear"])


N = TypeVar("N", bound=ast.AST)
T = TypeVar("T")
P = ParamSpec("P")


def once_per_node(function: Callable[Concatenate[N, P], T]) -> Callable[Concatenate[N, P], T]:
    """Keeps the answer on the node itself, so that it goes when the node does.

    It may depend on nothing but the node and its own lines of text: an edit elsewhere keeps the node.
    """
    key = f"_{function.__name__}"

    @wraps(function)
    def cached(node: N, /, *args: P.args, **kwargs: P.kwargs) -> T:
        notes = node.__dict__
        if key not in notes:
            notes[key] = function(node, *args, **kwargs)
        return notes[key]

    return cached


def lines_of(node: Positioned) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def is_target(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


@once_per_node
def parameters(function: FunctionNode) -> tuple[tuple[ast.arg, ast.expr | None], ...]:
    """Each named parameter with its default."""
    args = function.args
    positional = [*args.posonlyargs, *args.args]
    defaults: list[ast.expr | None] = [None] * (len(positional) - len(args.defaults))
    defaults += [*args.defaults, *args.kw_defaults]
    return tuple(zip([*positional, *args.kwonlyargs], defaults, strict=True))


def own_statements(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements that run in this block's scope: those of nested blocks, not of nested definitions."""
    for statement in body:
        yield statement
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        for block in blocks_of(statement):
            yield from own_statements(block)


def blocks_of(statement: ast.stmt) -> Sequence[list[ast.stmt]]:
    """The blocks directly inside a statement."""
    if not hasattr(statement, "body") and not hasattr(statement, "cases"):
        return ()
    clauses = getattr(statement, "handlers", None) or getattr(statement, "cases", ())
    own = [block for field in ("body", "orelse", "finalbody") if (block := getattr(statement, field, None))]
    return own + [clause.body for clause in clauses]


def all_statements(node: ast.Module | ast.ClassDef | Def) -> Iterator[ast.stmt]:
    """Those of nested definitions too."""
    for statement in own_statements(node.body):
        yield statement
        if isinstance(statement, ast.ClassDef | Def):
            yield from all_statements(statement)


def bound_names(statement: ast.stmt) -> list[str]:
    """The names that the statement itself binds or changes in place; `*` for a star import."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [statement.name]
        case ast.Import() | ast.ImportFrom():
            return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
        case ast.Assign():
            return [name for target in statement.targets for name in _target_names(target)]
        case ast.AnnAssign(value=None):
            return []
        case ast.AnnAssign() | ast.AugAssign() | ast.For():
            return _target_names(statement.target)
        case ast.With():
            return [name for item in statement.items for name in _target_names(item.optional_vars)]
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))) if method in _MUTATORS:
            return [name]
    return []


def _target_names(target: ast.expr | None) -> list[str]:
    match target:
        case ast.Name(name):
            return [name]
        case ast.Tuple(items) | ast.List(items):
            return [name for item in items for name in _target_names(item)]
        case ast.Starred(inner) | ast.Subscript(inner) | ast.Attribute(inner):
            return _target_names(inner)
    return []


def binding_statements(body: Sequence[ast.stmt]) -> dict[str, list[ast.stmt]]:
    """For each name, the statements of `body` that bind it, themselves or in a nested block."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in body:
        for name in _names_within(statement):
            found.setdefault(name, []).append(statement)
    return found


@once_per_node
def _names_within(statement: ast.stmt) -> tuple[str, ...]:
    return tuple({name: None for inner in own_statements([statement]) for name in bound_names(inner)})


@once_per_node
def is_generator(function: FunctionNode) -> bool:
    if isinstance(function, ast.Lambda):
        return False
    return any(
        isinstance(getattr(statement, "value", None), ast.Yield | ast.YieldFrom)
        for statement in own_statements(function.body)
    )


def dotted_name(node: ast.expr) -> str | None:
    """`a.b.c` as text; None for any other kind of expression."""
    if isinstance(node, ast.Attribute):
        base = dotted_name(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def callee_name(node: ast.expr) -> str:
    """The last name of a call or a decorator: `c` for `a.b.c(x)` and for `a.b.c`."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", "")
