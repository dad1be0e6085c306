"""Applying decorators. One that cannot be followed is taken to leave its function as it is."""

import ast
from collections.abc import Sequence

from ...rules import has_function
from ...syntax.mentions import mentions
from ...syntax.outline import FunctionNode, dotted_name, once_per_node, parameters
from ...values import NONE, Unknown, Value
from ..core.machine import Machine
from ..core.objects import Either, Function
from ..heuristics.conventions import KEEP_SHAPES, REPACK_OUTPUTS

_MODE_SWITCHES = ("no_grad", "enable_grad", "set_grad_enabled", "inference_mode", "autocast")
_MAKE_OBJECTS = ("property", "classmethod", "staticmethod", "dataclass")
_CONTAINER_METHODS = frozenset(name for cls in (str, list, dict, set) for name in dir(cls))


def decorate(m: Machine, value: Value, decorators: Sequence[ast.expr]) -> Value:
    for node in reversed(decorators):
        named = m.evaluate(node.func if isinstance(node, ast.Call) else node)
        if _passes_through(m, named):
            _note_skipped(value, named)
            if isinstance(value, Function) and isinstance(named, Unknown):
                value.hides_errors = True
            continue
        decorator = m.evaluate(node)
        with m.path.uncertain():
            decorated = m.call(decorator, (value,), {}, m.at(node))
        if not isinstance(decorated, Unknown) and decorated != NONE:
            value = decorated
        else:
            _note_skipped(value, decorated)
    return value


def _note_skipped(value: Value, decorator: Value) -> None:
    if isinstance(value, Function):
        value.repacks_output |= isinstance(decorator, Function) and decorator.name in REPACK_OUTPUTS
        names = mentions(decorator.node).names if isinstance(decorator, Function) else _MODE_SWITCHES
        value.hides_modes |= any(name.endswith(_MODE_SWITCHES) for name in names)


def _passes_through(m: Machine, decorator: Value) -> bool:
    if isinstance(decorator, Either):
        return any(_passes_through(m, option) for option in decorator.options)
    if not isinstance(decorator, Function):
        return isinstance(decorator, Unknown)
    module, node = decorator.scope.module, decorator.node
    is_foreign = bool(module.package) and module is not m.frame.scope.module
    return is_foreign and (decorator.name in KEEP_SHAPES or not _may_change_values(node))


@once_per_node
def _may_change_values(decorator: FunctionNode) -> bool:
    """Whether a wrapper may hand on other tensors than it got. Most in packages only log, check or document.

    It may if it calls an op, or computes with an argument or with the result of the function that it wraps.
    """
    found, nodes = mentions(decorator), list(ast.walk(decorator))
    ops = {f"Tensor.{name}" for name in found.called & found.attributes - _CONTAINER_METHODS}
    ops |= {name.replace("F.", "torch.nn.functional.").replace("np.", "numpy.") for name in found.calls}
    if any(map(has_function, ops)) or not found.called.isdisjoint(_MAKE_OBJECTS):
        return True
    functions = [node for node in nodes if isinstance(node, FunctionNode)]
    given = {parameter.arg for function in functions for parameter, _ in parameters(function)}
    calls = [node for node in nodes if isinstance(node, ast.Call) and dotted_name(node.func) in given]
    handed = [each for call in calls for each in (*call.args, *(key.value for key in call.keywords))]
    assigned = [(dotted_name(node.targets[0]), node.value) for node in nodes if isinstance(node, ast.Assign)]
    held = {name for name, value in assigned if value in calls}
    returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
    returned += [node.body for node in nodes if isinstance(node, ast.Lambda)]
    returned += [value for name, value in assigned if name in map(dotted_name, returned)]
    handed += [value for name, value in assigned if name and name in map(dotted_name, handed)]
    changed = [value for value in returned if value not in calls and not isinstance(value, ast.Name)]
    return any(
        not held.isdisjoint(mentions(value).names) or any(node in calls for node in ast.walk(value))
        for value in changed
    ) or any(isinstance(value, ast.Subscript | ast.BinOp | ast.Call) for value in handed)
