"""A file's classes and functions, and which of them mention which, read off the syntax tree."""

import ast
from collections.abc import Sequence

from ...syntax.mentions import mentions
from ...syntax.outline import Def, lines_of, once_per_node, own_statements
from ...syntax.parse import Parsed
from ..core.machine import Focus
from .conventions import OP_PREFIXES

Definition = ast.ClassDef | Def

_TENSOR_ATTRIBUTES = ("shape", "size", "view", "reshape", "permute", "transpose", "unsqueeze", "flatten")


def definitions(body: Sequence[ast.stmt]) -> list[Definition]:
    return [node for node in own_statements(body) if isinstance(node, Definition)]


@once_per_node
def methods(cls: ast.ClassDef) -> list[Def]:
    return [node for node in definitions(cls.body) if isinstance(node, Def)]


@once_per_node
def _words(node: ast.stmt) -> set[str]:
    return mentions(node).names | mentions(node).texts


def only_defines(tree: ast.Module) -> bool:
    """Whether the file's top level, bar its definitions and imports, never mentions what it defines."""
    names = frozenset(node.name for node in definitions(tree.body))
    return all(
        isinstance(node, Definition | ast.Import | ast.ImportFrom)
        or (isinstance(node, ast.Assign | ast.AnnAssign) and _is_text(node.value))
        or names.isdisjoint(_words(node))
        for node in tree.body
    )


def _is_text(node: ast.expr | None) -> bool:
    """As in `__all__`."""
    items = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    return all(isinstance(item, ast.Constant) for item in items)


def handles_tensors(node: Definition) -> bool:
    found = mentions(node)
    return (
        any(name.startswith(OP_PREFIXES) for name in found.calls)
        or any(word.endswith("Tensor") for word in _words(node))
        or not found.attributes.isdisjoint(_TENSOR_ATTRIBUTES)
        or not found.called.isdisjoint(["rearrange", "einsum"])
        or ast.MatMult in found.operators
    )


def holds(node: Definition, line: int) -> bool:
    return line in lines_of(node)


def focus_on(parsed: Parsed, line: int) -> Focus:
    body: Sequence[ast.stmt] = parsed.tree.body
    while node := next((node for node in definitions(body) if holds(node, line)), None):
        if not isinstance(node, ast.ClassDef):
            return Focus(lines_of(node), node.name, line)
        body = node.body
    return Focus(range(line, line + 1), "", line)


def users_first(parsed: Parsed, nodes: list[Definition], focus: Focus | None) -> list[Definition]:
    """Each comes before what it mentions. With a focus, only those from which it can be reached."""
    by_name = {node.name: node for node in nodes}
    for statement in parsed.tree.body:
        match statement:  # an alias, such as `relu = Relu.apply`
            case ast.Assign([ast.Name(alias)], ast.Name(name) | ast.Attribute(ast.Name(name))):
                if name in by_name:
                    by_name.setdefault(alias, by_name[name])
    users: dict[Definition, list[Definition]] = {node: [] for node in nodes}
    names = frozenset(by_name)
    for node in nodes:
        for word in _words(node) & names:
            users[by_name[word]].append(node)
    targets = [node for node in nodes if focus is None or holds(node, focus.lines.start)]
    ordered: list[Definition] = []
    seen: set[Definition] = set()
    for target in targets:
        stack = [] if target in seen else [(target, iter(users[target]))]
        seen.add(target)
        while stack:
            user = next((user for user in stack[-1][1] if user not in seen), None)
            if user:
                seen.add(user)
                stack.append((user, iter(users[user])))
            else:
                ordered.append(stack.pop()[0])
    return ordered
