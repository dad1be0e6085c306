"""A file's classes and functions, and which of them mention which, read off the text."""

import ast
import re
from collections.abc import Sequence

from ..syntax.outline import own_statements
from ..syntax.parse import Parsed
from .machine import Focus

Definition = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
Method = ast.FunctionDef | ast.AsyncFunctionDef

_PROSE = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|#[^\n]*', re.DOTALL)
_WORD = re.compile(r"[^\W\d]\w*")
_TENSOR_CODE = re.compile(
    r"\b(torch|F|nn|np|numpy|einops)\.[\w.]+\(|Tensor\b|\w\s*@\s*\w|\b(rearrange|einsum)\("
    r"|\.(shape|size|view|reshape|permute|transpose|unsqueeze|flatten)\b"
)


def definitions(body: Sequence[ast.stmt]) -> list[Definition]:
    return [node for node in own_statements(body) if isinstance(node, Definition)]


def methods(cls: ast.ClassDef) -> list[Method]:
    return [node for node in definitions(cls.body) if isinstance(node, Method)]


def code_of(parsed: Parsed, node: ast.stmt | ast.expr) -> str:
    return _PROSE.sub("", "\n".join(parsed.source.lines[node.lineno - 1 : node.end_lineno]))


def handles_tensors(parsed: Parsed, node: Definition) -> bool:
    return bool(_TENSOR_CODE.search(code_of(parsed, node)))


def holds(node: Definition, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def focus_on(parsed: Parsed, line: int) -> Focus:
    body: Sequence[ast.stmt] = parsed.tree.body
    while node := next((node for node in definitions(body) if holds(node, line)), None):
        if not isinstance(node, ast.ClassDef):
            return Focus(range(node.lineno, (node.end_lineno or line) + 1), node.name, line)
        body = node.body
    return Focus(range(line, line + 1), "\n", line)


def users_first(parsed: Parsed, nodes: list[Definition], focus: Focus | None) -> list[Definition]:
    """Each comes before what it mentions. With a focus, only those from which it can be reached."""
    by_name = {node.name: node for node in nodes}
    for statement in parsed.tree.body:
        match statement:  # an alias, such as `relu = Relu.apply`
            case ast.Assign([ast.Name(alias)], ast.Name(name) | ast.Attribute(ast.Name(name))):
                if name in by_name:
                    by_name.setdefault(alias, by_name[name])
    users: dict[Definition, list[Definition]] = {node: [] for node in nodes}
    for node in nodes:
        for word in by_name.keys() & _WORD.findall(code_of(parsed, node)):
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
