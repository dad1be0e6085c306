"""Cutting corners in installed packages, which spend most of their code on logging, checks and loading.

What is skipped here costs knowledge and never adds any: a skipped call gives an unknown value, and whatever
it was given may have changed.
"""

import ast
from collections.abc import Callable
from math import inf

from ..syntax.outline import FunctionNode, once_per_node
from ..values import BOOL, NONE, Const, Int, Tensor, Unknown, Value
from .budget import IDLE_FACTORY_STEPS, IDLE_STATEMENT_STEPS, IDLE_STEPS, TRIVIAL_STEPS, Idle
from .effects import forget
from .library.module_tree import is_module
from .machine import CallSite, Evidence, Machine
from .objects import MODULE, OPAQUE, Function, Keywords, Object

_RESHAPING = {"squeeze_", "unsqueeze_", "t_", "transpose_", "resize_", "resize_as_", "set_", "append"}


def run_unless_idle(
    m: Machine, function: Function, bound: Keywords, site: CallSite, run: Callable[[], Value]
) -> Value:
    """For a call that is given no tensor. Gives up on one that goes on for long without making a layer."""
    constants = (
        tuple(bound.values()) if all(type(value) in (Const, Int) for value in bound.values()) else None
    )
    if constants is not None and (known := function.fruitless.get(constants)):
        m.unsure += 1
        return known
    if _place(m, function, site) not in m.idle:
        start, progress = m.budget.steps, m.budget.progress
        if result := _try(m, function, bound, site, run):
            is_fruitless = (result == BOOL or isinstance(result, Unknown)) and m.budget.progress == progress
            if constants is not None and is_fruitless and m.budget.steps - start > TRIVIAL_STEPS:
                function.fruitless[constants] = result
            return result
    m.unsure += 1
    for position, value in enumerate(bound.values()):
        is_receiver = position == 0 and function.scope.owner is not None
        if isinstance(value, Object) and (
            value.is_a(MODULE) or (is_receiver and site.node is not m.discarded)
        ):
            m.trail.write(value.attributes, OPAQUE, NONE)
        elif site.node is m.discarded:
            forget(m, value)
    return Unknown(f"`{function.name}` does too much to follow")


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
    return function.node, None if site.module.path == m.path else site.node


def _patience(m: Machine, function: Function, bound: Keywords, site: CallSite) -> int:
    """Most for a factory that was called from outside its package, until it starts on a module."""
    is_method = is_module(next(iter(bound.values()), NONE))
    if site.node is m.discarded:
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
        m.pending = None
        m.idle.add(_place(m, function, site))
        return None
    finally:
        budget.deadline = budget.deadline + slack if budget.progress == progress else inf
