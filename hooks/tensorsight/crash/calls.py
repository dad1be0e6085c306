"""The call that raised, with its arguments under the names that the user's line gives them.

A traceback shows the arguments of torch's Python functions, but not those of a function in C. There they are
read off the line, and one that the line computes, such as `k.transpose(1, 2)`, is UNSEEN until a replay.
"""

from __future__ import annotations

import ast
import dataclasses
import linecache
import types
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.expressions import expression_at, nodes_in
from tensorsight.capture.objects import is_module, is_tensor
from tensorsight.capture.variables import value_of
from tensorsight.crash.scene import Named, Scene
from tensorsight.trace.records import Crash

MAX_OPERANDS = 8
MAX_NAME = 60
UNSEEN = object()

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**"}
_SIZES = frozenset({"shape", "size", "dim", "ndim", "numel", "dtype", "device", "item"})
_NUMBER = object()  # computed, but no tensor


@dataclasses.dataclass(frozen=True)
class FailedCall:
    title: str | None  # as the user's line has it: `h.view`, `+`, `self.proj`
    function: str = ""  # torch's own name for what raised: `view`, `embedding`, `__getitem__`
    args: tuple[Any, ...] = ()  # a method's tensor comes first
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    operands: tuple[Named, ...] = ()
    made_from: tuple[Named, ...] = ()  # the variables in the unseen arguments
    is_whole: bool = True  # no argument is unseen
    nodes: tuple[ast.expr, ...] = ()  # the expressions of `args`, and then of `kwargs`

    def name_of(self, tensor: Tensor) -> str:
        return next((name for name, operand in self.operands if operand is tensor), "")

    def described(self, crash: Crash) -> Crash:
        """The crash, with this op and its operands."""
        return dataclasses.replace(
            crash,
            op=self.title,
            operands=tuple(measure.describe(tensor, name) for name, tensor in self.operands),
            made_from=tuple(measure.describe(tensor, name) for name, tensor in self.made_from),
        )

    def as_replayed(self, function: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> FailedCall:
        """The same call, with the arguments that a replay saw it get."""
        values = (*args, *(kwargs.get(name) for name in self.kwargs))
        values = values[::-1] if function.startswith("__r") and len(values) == 2 else values  # `1 - x`
        if len(values) != len(self.nodes):
            return self
        operands = [
            pair for node, value in zip(self.nodes, values, strict=True) for pair in _named(node, value)
        ]
        return FailedCall(self.title, function, args, kwargs, _distinct(operands))


def failed_call(scene: Scene) -> FailedCall:
    last = scene.users[-1]
    code, scope = last.tb_frame.f_code, scene.scope(last)
    node = expression_at(code, last.tb_lasti)
    written = _as_written(node, scope, code.co_filename) if node else FailedCall(None)
    return _as_torch_got_it(scene, written) or written


def _as_torch_got_it(scene: Scene, written: FailedCall) -> FailedCall | None:
    """The call as the innermost frame of `torch.nn` with tensors got it, with its layer's weights."""
    for entry in reversed(scene.inside_nn):
        code, variables = entry.tb_frame.f_code, scene.variables(entry)
        given: dict[str, Any] = {name: variables.get(name) for name in code.co_varnames[: code.co_argcount]}
        named = [(name, value) for name, value in given.items() if is_tensor(value)]
        if not named:
            continue
        if is_module(layer := given.get("self")):
            named += [pair for pair in torch_private.own_members(layer)[1].items() if pair[1] is not None]  # type: ignore[arg-type]
        operands = [(written.name_of(tensor) or name, tensor) for name, tensor in named]
        owners = (scene.variables(each).get("self") for each in scene.inside_nn)
        layers = list(filter(is_module, owners))
        is_in_container = bool(layers) and layers[-1] is not layers[0]  # so the line does not name it
        title = type(layers[-1]).__name__ if is_in_container else written.title
        return FailedCall(title, code.co_name, (), given, _distinct(operands))
    return None


def _as_written(node: ast.AST, scope: dict[str, Any], file: str) -> FailedCall:
    title, function, keywords = None, "", []
    if isinstance(node, ast.Call):
        function, nodes = _callee(node.func, scope)
        nodes += node.args
        keywords = node.keywords
        title = function if _is_method_of_result(node.func) else ast.unparse(node.func)
    elif isinstance(node, ast.BinOp):
        title, nodes = _OPERATORS.get(type(node.op)), [node.left, node.right]
    elif isinstance(node, ast.AugAssign):
        title, nodes = _OPERATORS.get(type(node.op)), [node.target, node.value]
    elif isinstance(node, ast.Compare) and len(node.ops) == 1:
        nodes = [node.left, *node.comparators]
    elif isinstance(node, ast.Subscript):
        stored = _assigned_to(node, file)
        title, function = "indexing", "__setitem__" if stored else "__getitem__"
        nodes = [node.value, node.slice, *stored]
    else:  # no op, but an assert or an unpacking
        read = node.value if isinstance(node, ast.Assign) else node
        return FailedCall(None, operands=_distinct(list(_variables_in(read, scope))))
    args = tuple(_evaluate(item, scope) for item in nodes)
    kwargs = {item.arg or "**": _evaluate(item.value, scope) for item in keywords}
    nodes += [item.value for item in keywords]
    pairs = list(zip(nodes, (*args, *kwargs.values()), strict=True))
    operands = _distinct([pair for item, value in pairs for pair in _named(item, value)])
    unseen = [item for item, value in pairs if _has_unseen(value)]
    behind = _distinct([*operands, *(pair for item in unseen for pair in _variables_in(item, scope))])
    return FailedCall(
        title, function, args, kwargs, operands, behind[len(operands) :], not unseen, tuple(nodes)
    )


def _callee(node: ast.expr, scope: dict[str, Any]) -> tuple[str, list[ast.expr]]:
    """The name of the function called, and the expression of the tensor that it may be a method of."""
    if isinstance(function := value_of(node, scope), types.BuiltinFunctionType):
        return function.__name__, []
    if not isinstance(node, ast.Attribute):
        return "", []
    owner = _evaluate(node.value, scope)
    return node.attr, [node.value] if owner is UNSEEN or is_tensor(owner) else []


def _is_method_of_result(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and any(isinstance(part, ast.Call) for part in ast.walk(node))


def _assigned_to(target: ast.Subscript, file: str) -> list[ast.expr]:
    statements = (
        node for node in nodes_in("".join(linecache.getlines(file))) if isinstance(node, ast.Assign)
    )
    return [statement.value for statement in statements if target in statement.targets]


def _evaluate(node: ast.expr, scope: dict[str, Any]) -> Any:
    """The value of an expression if that is stored somewhere, else UNSEEN or _NUMBER. No code runs."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, (ast.Tuple, ast.List)):
        items = [_evaluate(item, scope) for item in node.elts]
        return tuple(items) if isinstance(node, ast.Tuple) else items
    if isinstance(node, ast.Slice):
        return slice(None)
    if isinstance(node, ast.UnaryOp) and type(number := _evaluate(node.operand, scope)) is int:
        return -number if isinstance(node.op, ast.USub) else _NUMBER
    if (value := value_of(node, scope)) is not None and not isinstance(value, property):
        return value
    if isinstance(node, ast.Name) and node.id in scope:
        return None
    return _NUMBER if _is_size(node, scope) else UNSEEN


def _is_size(node: ast.expr, scope: dict[str, Any]) -> bool:
    if isinstance(node, ast.BinOp):
        values = _evaluate(node.left, scope), _evaluate(node.right, scope)
        return all(value is _NUMBER or type(value) in (int, float) for value in values)
    if isinstance(node, (ast.Subscript, ast.Starred)):
        return _is_size(node.value, scope)
    if isinstance(node, ast.Call):
        return _is_size(node.func, scope) or getattr(node.func, "id", "") in ("len", "int", "float")
    return isinstance(node, ast.Attribute) and node.attr in _SIZES


def _has_unseen(value: Any) -> bool:
    return value is UNSEEN or (type(value) in (list, tuple) and any(map(_has_unseen, value[:MAX_OPERANDS])))


def _named(node: ast.expr, value: Any) -> Iterator[Named]:
    """The tensors of one argument."""
    if is_tensor(value):
        words = ast.unparse(node)
        yield words if len(words) <= MAX_NAME else words[: MAX_NAME - 1] + "…", value
    elif type(value) in (list, tuple):
        is_spelled_out = isinstance(node, (ast.Tuple, ast.List)) and len(node.elts) == len(value)
        for at, item in enumerate(value[:MAX_OPERANDS]):
            part = node.elts[at] if is_spelled_out else ast.Subscript(node, ast.Constant(at), ast.Load())  # type: ignore[attr-defined]
            yield from _named(part, item)


def _variables_in(node: ast.AST, scope: dict[str, Any]) -> Iterator[Named]:
    if (value := value_of(node, scope)) is not None:
        yield from _named(node, value)  # type: ignore[arg-type]
    else:
        for child in ast.iter_child_nodes(node):
            yield from _variables_in(child, scope)


def _distinct(named: list[Named]) -> tuple[Named, ...]:
    first: dict[int, Named] = {}
    for name, tensor in named:
        first.setdefault(id(tensor), (name, tensor))
    return tuple(first.values())[:MAX_OPERANDS]
