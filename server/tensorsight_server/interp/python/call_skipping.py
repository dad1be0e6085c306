"""Skipping calls into installed packages, which spend most of their code on logging, checks and loading.

What is skipped here costs knowledge and never adds any: a skipped call gives an unknown value, and whatever
it was given may have changed.
"""

import ast
from collections.abc import Callable
from math import inf

from ...syntax.outline import FunctionNode, once_per_node
from ...values import BOOL, NONE, Const, Int, Tensor, Unknown, Value
from ..core.budget import IDLE_FACTORY_STEPS, IDLE_STATEMENT_STEPS, IDLE_STEPS, TRIVIAL_STEPS, Idle
from ..core.containers import Keywords
from ..core.machine import Machine
from ..core.objects import MODULE, OPAQUE, Function, Object
from ..core.path import Evidence
from ..core.sites import CallSite
from .effects import doubt_layers, forget
from .module_tree import is_module

_RESHAPING = {"squeeze_", "unsqueeze_", "t_", "transpose_", "resize_", "resize_as_", "set_", "append"}


def run_in_package(
    m: Machine, function: Function, bound: Keywords, site: CallSite, run: Callable[[], Value]
) -> Value:
    """A call that told nothing, and put no op on its tensors, is not made again with arguments like those."""
    key = _likeness(bound)
    if key is not None and (known := function.fruitless.get(key)):
        m.path.may_raise()
        return known
    start, touched = m.budget.steps, (m.budget.progress, len(m.aliasing.superseded))
    result = run() if Tensor in map(type, bound.values()) else _unless_idle(m, function, bound, site, run)
    if result is None:
        return Unknown(f"`{function.name}` does too much to follow")
    if (
        key is not None
        and (result == BOOL or isinstance(result, Unknown))
        and touched == (m.budget.progress, len(m.aliasing.superseded))
        and m.budget.steps - start > TRIVIAL_STEPS
    ):
        function.fruitless[key] = result
    return result


def _likeness(bound: Keywords) -> tuple[object, ...] | None:
    """All that a call can see of its arguments without an op, if they are constants and tensors."""
    key: list[object] = []
    for value in bound.values():
        if isinstance(value, Tensor):
            key.append(value.kind)
        elif isinstance(value, Const):
            key.append(value)
        elif isinstance(value, Int) and value.dim.value is not None:
            key.append(value.dim.value)
        else:
            return None
    return tuple(key)


def _unless_idle(
    m: Machine, function: Function, bound: Keywords, site: CallSite, run: Callable[[], Value]
) -> Value | None:
    """Gives up on a call that goes on for long without making a layer or a tensor."""
    if _place(m, function, site) not in m.imports.idle_calls(m.module.path) and (
        result := _try(m, function, bound, site, run)
    ):
        return result
    m.path.may_raise()
    for position, value in enumerate(bound.values()):
        is_receiver = position == 0 and function.scope.owner is not None
        if isinstance(value, Object) and (
            value.is_a(MODULE) or (is_receiver and site.node is not m.frame.discarded)
        ):
            m.trail.write(value.attributes, OPAQUE, NONE)
            if m.only_reports and _enters_package(m, function) and value is not m.frame.owner:
                doubt_layers(m, value)  # as `resize_token_embeddings` would need
        elif site.node is m.frame.discarded:
            forget(m, value)
    return None


def _enters_package(m: Machine, function: Function) -> bool:
    return m.frame.scope.module.package != function.scope.module.package


def changes_only_values(m: Machine, function: Function, bound: Keywords) -> bool:
    """Whether a call that is run for its effect can neither teach, change nor report on any shape."""
    tensors = [value for value in bound.values() if isinstance(value, Tensor)]
    return (
        bool(tensors)
        and all(type(value) in (Tensor, Const, Int) for value in bound.values())
        and all(tensor.dims is not None for tensor in tensors)
        and m.root.evidence is not Evidence.SCRIPT
        and (bool(m.focus and m.focus.lines) or not m.is_certain())
        and not _may_reshape(function.node)
    )


@once_per_node
def _may_reshape(function: FunctionNode) -> bool:
    return any(
        isinstance(node, ast.Assert | ast.Global | ast.Nonlocal)
        or (isinstance(node, ast.Attribute) and (node.attr in _RESHAPING or isinstance(node.ctx, ast.Store)))
        for node in ast.walk(function)
    )


def _place(m: Machine, function: Function, site: CallSite) -> tuple[ast.AST, ast.AST | None]:
    """The analysed file's own calls count as one place, since an edit replaces their nodes."""
    return function.node, None if m.owns(site.module) else site.node


def _patience(m: Machine, function: Function, bound: Keywords, site: CallSite) -> int:
    """Most for a factory that was called from outside its package, until it starts on a module."""
    is_method = is_module(next(iter(bound.values()), NONE))
    if site.node is m.frame.discarded:
        return IDLE_STATEMENT_STEPS if is_method else IDLE_STEPS
    for frame in () if is_method else m.frame.stack():
        if frame.scope.module.package != function.scope.module.package:
            return IDLE_FACTORY_STEPS
        if is_module(frame.receiver or NONE):
            break
    return IDLE_STEPS


def _try(
    m: Machine, function: Function, bound: Keywords, site: CallSite, run: Callable[[], Value]
) -> Value | None:
    budget = m.budget
    outer, progress, mark = budget.deadline, budget.progress, m.trail.mark()
    budget.deadline = min(outer, budget.steps + _patience(m, function, bound, site))
    slack = outer - budget.deadline if outer < inf else inf
    try:
        return run()
    except Idle:
        if not slack:
            raise
        m.trail.undo(mark)
        m.path.pending = None
        m.imports.idle_calls(m.module.path).add(_place(m, function, site))
        return None
    finally:
        budget.deadline = budget.deadline + slack if budget.progress == progress else inf
