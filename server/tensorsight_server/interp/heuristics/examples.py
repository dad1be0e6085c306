"""What a file itself passes for a parameter that has no default."""

import ast

from ...syntax.outline import once_per_node

_Key = str | tuple[str, int]
_LITERALS = (ast.Name, ast.Attribute, ast.Constant, ast.List, ast.Tuple)


@once_per_node
def _passed(tree: ast.Module) -> dict[_Key, list[ast.expr]]:
    """Arguments by their keyword, and by the callee's name with their position."""
    found: dict[_Key, list[ast.expr]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            callee = getattr(node.func, "id", "")
            pairs: list[tuple[_Key, ast.expr]] = [((callee, at), arg) for at, arg in enumerate(node.args)]
            pairs += [(keyword.arg or "", keyword.value) for keyword in node.keywords]
            for key, value in pairs:
                if isinstance(value, _LITERALS):
                    found.setdefault(key, []).append(value)
    return found


def example_arguments(tree: ast.Module, callee: str, position: int, keyword: str) -> list[ast.expr]:
    """A keyword counts in any call, since factories gather their arguments in dicts."""
    passed = _passed(tree)
    return [*passed.get((callee, position), ()), *passed.get(keyword, ())]
