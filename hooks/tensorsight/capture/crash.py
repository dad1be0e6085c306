"""The tensors behind the error that ended a run, and its line, from its traceback."""

from __future__ import annotations

import ast
import contextlib
import re
from collections import ChainMap
from collections.abc import Iterator
from types import TracebackType

from torch import Tensor, nn

from tensorsight.capture import frames, measure
from tensorsight.capture.expressions import expression_at
from tensorsight.capture.layers import Layers
from tensorsight.capture.structures import tensors_in
from tensorsight.capture.variables import value_of
from tensorsight.trace.records import Crash, Location, TensorInfo

MAX_OPERANDS = 8
MAX_MESSAGE = 2_000
_ABOUT_TENSORS = re.compile(
    r"shape|size|dimension|\bdims?\b|\d-?D\b|broadcast|channels|dtype|scalar ?type|device|subscript|stride"
    r"|input type|result type|weight type|not implemented for '|but (got|found)|values to unpack"
    r"|out of (range|bounds)|as indices|scalar outputs",
    re.IGNORECASE,
)
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**"}


def describe_crash(error: BaseException, step: int, layers: Layers) -> Crash | None:
    if not isinstance(error, (RuntimeError, ValueError, IndexError, TypeError, AssertionError)):
        return None
    if not _ABOUT_TENSORS.search(str(error)) or "out of memory" in str(error):
        return None
    entries = frames.traceback_entries(error)
    users = [entry for entry in entries if frames.is_users(entry.tb_frame.f_code.co_filename)]
    if not users:
        return None
    node = expression_at(users[-1].tb_frame.f_code, users[-1].tb_lasti)
    named = list(_named_tensors(node, users[-1])) if node else []
    inside_torch = entries[entries.index(users[-1]) + 1 :]
    inside_torch = [entry for entry in inside_torch if entry.tb_frame.f_code.co_name != "__torch_function__"]
    if inside_torch:
        named += _arguments(inside_torch[-1])
    distinct = {id(tensor): (name, tensor) for name, tensor in reversed(named)}
    operands: list[TensorInfo] = [
        measure.describe(tensor, name) for name, tensor in named if distinct.pop(id(tensor), None)
    ]
    if not operands:
        return None
    modules = [owner for entry in entries if isinstance(owner := _self_of(entry), nn.Module)]
    stack = tuple(frames.location(entry.tb_frame.f_code, entry.tb_lineno) for entry in users)
    module, label = layers.name_and_label(layers.label_of(modules[-1]) if modules else None)
    return Crash(
        step=step,
        error=type(error).__name__,
        message=str(error),
        location=stack[-1],
        op=_op_name(node),
        module=module,
        operands=tuple(operands[:MAX_OPERANDS]),
        stack=stack,
        label=label,
    )


def describe_ending(error: BaseException | None) -> tuple[str | None, str, Location | None]:
    """The `error`, `message` and `location` of the record that ends a log."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None, "", None
    if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
        error = error.__context__  # a trainer has shut down in good order
    name, message = type(error).__name__, ""
    with contextlib.suppress(Exception):
        message = str(error)[:MAX_MESSAGE]
    if isinstance(error, SystemExit):
        name, message = (f"exit {error.code}", "") if isinstance(error.code, int) else ("exit 1", message)
    sites = [(entry.tb_frame.f_code, entry.tb_lineno) for entry in frames.traceback_entries(error)]
    users = [site for site in sites if frames.is_users(site[0].co_filename)]
    own = [site for site in users if frames.is_own(site[0].co_filename)] or users
    return name, message, frames.location(*own[-1]) if own else None


def tensors_in_frames(error: BaseException) -> list[Tensor]:
    """What the code that raised could see: its innermost frames, out to the first that is the user's."""
    found: list[Tensor] = []
    for entry in reversed(frames.traceback_entries(error)):
        frame = entry.tb_frame
        if frames.is_ours(frame.f_code.co_filename):
            continue
        found += tensors_in(dict(frame.f_locals))
        if frames.is_users(frame.f_code.co_filename):
            break
    return found


def _self_of(entry: TracebackType) -> object:
    return entry.tb_frame.f_locals.get("self")


def _op_name(node: ast.AST | None) -> str | None:
    if isinstance(node, ast.Call):
        return node.func.attr if _is_method_of_result(node.func) else ast.unparse(node.func)  # type: ignore[attr-defined]
    if isinstance(node, (ast.BinOp, ast.AugAssign)):
        return _OPERATORS.get(type(node.op))
    return "indexing" if isinstance(node, ast.Subscript) else None


def _is_method_of_result(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) and any(isinstance(part, ast.Call) for part in ast.walk(node))


def _named_tensors(node: ast.AST, entry: TracebackType) -> Iterator[tuple[str, Tensor]]:
    value = value_of(node, ChainMap(entry.tb_frame.f_locals, entry.tb_frame.f_globals))
    if isinstance(value, Tensor):
        yield ast.unparse(node), value
    elif isinstance(value, (list, tuple)):
        items = enumerate(value[:MAX_OPERANDS])
        yield from ((f"{ast.unparse(node)}[{at}]", item) for at, item in items if isinstance(item, Tensor))
    elif value is None:
        for child in ast.iter_child_nodes(node):
            if not isinstance(getattr(child, "ctx", None), ast.Store) or not isinstance(node, ast.Assign):
                yield from _named_tensors(child, entry)
            elif isinstance(child, ast.Subscript):
                yield from _named_tensors(child.value, entry)


def _arguments(entry: TracebackType) -> list[tuple[str, Tensor]]:
    """What the torch function or layer that raised was working on."""
    code, values = entry.tb_frame.f_code, entry.tb_frame.f_locals
    named = [(name, values.get(name)) for name in code.co_varnames[: code.co_argcount]]
    if isinstance(layer := _self_of(entry), nn.Module):
        named += list(layer.named_parameters(recurse=False))
    return [(name, value) for name, value in named if isinstance(value, Tensor)]
