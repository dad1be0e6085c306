"""Applying decorators. One that cannot be followed is taken to leave its function as it is."""

import ast
import re
from collections.abc import Sequence

from ...syntax.outline import FunctionNode, once_per_node
from ...syntax.parse import Parsed
from ...values import NONE, Unknown, Value
from ..core.machine import Machine
from ..core.objects import Either, Function
from ..heuristics.definitions import code_of

# A wrapper that never mentions one of these passes its tensors through, so it is not worth running.
_RESHAPES = re.compile(
    r"\.(view|reshape|(un)?squeeze|(un)?flatten|permute|transpose|movedim|expand|repeat|mean|sum|chunk)\(\s*[-\d(\[*a-z)]"
    r"|torch\.(cat|stack|vmap|tensor|from_numpy|as_tensor)\b|\b(rearrange|(un)?pack|property|classmethod|staticmethod|dataclass)\(|\[\s*None\b"
)


_SETS_MODES = re.compile(r"grad\b|grad_enabled|inference_mode|autocast")


def decorate(m: Machine, value: Value, decorators: Sequence[ast.expr]) -> Value:
    for node in reversed(decorators):
        named = m.evaluate(node.func if isinstance(node, ast.Call) else node)
        if _passes_through(m, named):
            _note_skipped(value, named)
            if isinstance(value, Function) and isinstance(named, Unknown):
                value.hides_errors = True
            continue
        decorator = m.evaluate(node)
        m.doubt += 1
        try:
            decorated = m.call(decorator, (value,), {}, m.at(node))
        finally:
            m.doubt -= 1
        if not isinstance(decorated, Unknown) and decorated != NONE:
            value = decorated
        else:
            _note_skipped(value, decorated)
    return value


def _note_skipped(value: Value, decorator: Value) -> None:
    if isinstance(value, Function):
        if isinstance(decorator, Function) and (parsed := decorator.scope.module.parsed):
            value.hides_modes |= _sets_modes(decorator.node, parsed)
        else:
            value.hides_modes = True


@once_per_node
def _sets_modes(decorator: FunctionNode, parsed: Parsed) -> bool:
    return bool(_SETS_MODES.search(code_of(parsed, decorator)))


@once_per_node
def _reshapes(decorator: FunctionNode, parsed: Parsed) -> bool:
    return bool(_RESHAPES.search(code_of(parsed, decorator)))


def _passes_through(m: Machine, decorator: Value) -> bool:
    if isinstance(decorator, Either):
        return any(_passes_through(m, option) for option in decorator.options)
    if not isinstance(decorator, Function):
        return isinstance(decorator, Unknown)
    module, node = decorator.scope.module, decorator.node
    if not module.package or not module.parsed or module is m.frame.scope.module:
        return False
    return not _reshapes(node, module.parsed)
