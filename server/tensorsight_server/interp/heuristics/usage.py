"""How a function uses its parameters."""

import ast
from collections import defaultdict

from ...syntax.outline import FunctionNode, callee_name, dotted_name, once_per_node

CALLED, ITERATED, INDEXED, KEYED, TESTED, SIZE, AXIS, OPERAND, HANDED = (
    "()", "for", "[]", "['']", "if", "size", "axis", "operand", "to a builder",
)  # fmt: skip
_TAKES_SIZES = frozenset([
    "range", "view", "reshape", "expand", "repeat", "zeros", "ones", "empty", "randn", "rand", "arange",
    "eye",
])  # fmt: skip
_TAKES_AXES = frozenset([
    "chunk", "cat", "stack", "softmax", "log_softmax", "unsqueeze", "squeeze", "transpose", "mean", "sum",
    "size", "flatten",
])  # fmt: skip
MEASURED = "len"
_ITERATES = frozenset(["len", "enumerate", "zip", "sum", "reversed", "list", "tuple"])


@once_per_node
def handing_on(function: FunctionNode) -> ast.Call | None:
    """The call `super().__init__(..., **kwargs)`."""
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Attribute(ast.Call(ast.Name("super")), "__init__"), _, keywords):
                return node if any(keyword.arg is None for keyword in keywords) else None
    return None


def unpacking(function: FunctionNode, name: str) -> list[ast.Name]:
    """The targets of a statement such as `ids, lengths = batch` at the top level of the function."""
    for node in function.body if isinstance(function.body, list) else ():
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Name(source)) if source == name:
                names = [target for target in targets if isinstance(target, ast.Name)]
                return names if len(names) == len(targets) else []
    return []


@once_per_node
def uses(definition: ast.AST) -> dict[str, set[str]]:
    """For each name and each `self.name`, the ways it is used. Reading an attribute shows as `.name`."""
    found: dict[str, set[str]] = defaultdict(set)
    stored: list[tuple[str, str]] = []

    def note(node: ast.AST | None, use: str) -> None:
        if isinstance(node, ast.Name | ast.Attribute) and (name := dotted_name(node)):
            found[name].add(use)

    for node in ast.walk(definition):
        match node:
            case ast.Attribute(owner, attribute):
                note(owner, f".{attribute}")
            case ast.Subscript(owner, index):
                note(
                    owner,
                    KEYED if isinstance(index, ast.Constant) and isinstance(index.value, str) else INDEXED,
                )
                if isinstance(index, ast.Tuple):
                    note(owner, OPERAND)
            case ast.For(_, iterable) | ast.comprehension(_, iterable) | ast.Starred(iterable):
                note(iterable, ITERATED)
            case ast.If(condition) | ast.IfExp(condition) | ast.UnaryOp(ast.Not(), condition):
                note(condition, TESTED)
            case ast.BinOp(left, ast.MatMult(), right):
                note(left, OPERAND)
                note(right, OPERAND)
            case ast.Assign([ast.Tuple()], value):
                note(value, ITERATED)
            case ast.Assign([ast.Attribute() as target], ast.Name(name)):
                stored.append((name, dotted_name(target) or ""))
            case ast.Call(callee, args, keywords):
                note(callee, CALLED)
                for argument, use in _argument_uses(callee, args, keywords):
                    note(argument, use)
    for name, attribute in stored:
        found[name] |= found[attribute]
    return found


def _argument_uses(
    callee: ast.expr, args: list[ast.expr], keywords: list[ast.keyword]
) -> list[tuple[ast.expr, str]]:
    name = "" if isinstance(callee, ast.Call) else callee_name(callee)
    if (dotted_name(callee) or "") == f"self.{name}" and "make_" not in name:
        return []
    is_op = (dotted_name(callee) or "").startswith(("torch.", "F.", "rearrange", "einsum")) and name.islower()
    if name in _TAKES_SIZES:
        flat = [
            item for arg in args for item in (arg.elts if isinstance(arg, ast.Tuple | ast.List) else [arg])
        ]
        return [(item, SIZE) for item in flat]
    if "make_" in name or "build_" in name:
        return [(arg, HANDED) for arg in args]
    if name in _ITERATES and isinstance(callee, ast.Name):
        return [(arg, MEASURED if name == "len" else ITERATED) for arg in args]
    found = [(arg, ITERATED if name in ("cat", "stack") else OPERAND) for arg in args[:1] if is_op]
    if name in _TAKES_AXES or name in ("Softmax", "LogSoftmax", "GLU"):
        found += [(arg, AXIS) for arg in args[is_op + (name == "chunk") :]]
        found += [(keyword.value, AXIS) for keyword in keywords if keyword.arg in ("dim", "axis")]
    return found
