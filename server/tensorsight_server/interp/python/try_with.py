"""`try` and `with`. Code whose errors may be caught is never certain to fail."""

import ast
import builtins
from collections.abc import Sequence
from functools import partial

from ...values import NONE, Device, Unknown, Value
from ..core.joining import options
from ..core.machine import Machine
from ..core.objects import Bound, Context, External, Function, Object
from ..core.path import Raised
from .assignment import assign
from .branching import explore
from .forking import fork, hand_over
from .forking import merge as merge_paths
from .scopes import force

_CAUGHT = Unknown("it is a caught exception")
_UNKNOWN_CONTEXT = Context({"grad_enabled": None, "autocast": None}, catches=True)


def run_try(m: Machine, node: ast.Try | ast.TryStar) -> bool:
    try:
        alive = _try_with_handlers(m, node) if node.handlers else m.run_block(node.body)
    except Raised:
        m.run_block(node.finalbody)
        raise
    if not node.finalbody or not (alive or m.path.pending):
        return alive
    pending, m.path.pending = m.path.pending, None
    if not m.run_block(node.finalbody):
        return False
    m.path.pending = pending
    return alive


def _try_with_handlers(m: Machine, node: ast.Try | ast.TryStar) -> bool:
    mark, risks, results = m.trail.mark(), m.path.risks, len(m.frame.results)
    try:
        with m.path.guarded():
            alive = m.run_block(node.body)
        if _misses_import(m, node.body):
            m.path.may_raise()
            if m.path.is_isolated and not _raises(node.handlers[0]):
                raise Raised("ModuleNotFoundError")  # a library's fallback is the branch that has source
    except Raised as raised:
        alive, kind = None, raised.kind
    may_raise = m.path.risks != risks
    midway = m.trail.history(mark) if may_raise else []
    if alive is None:
        if may_raise and not m.path.is_isolated:
            merge_paths(m, mark, midway)
        handlers = [handler for handler in node.handlers if _may_catch(handler, kind)]
        if not handlers:
            raise Raised(kind)
        return fork(m, [partial(_handle, m, handler) for handler in handlers])
    if not may_raise:
        for handler in node.handlers:
            explore(m, handler.body)
    alive = alive and m.run_block(node.orelse)
    if not may_raise:
        return alive
    paths = [m.trail.changes(mark)] if alive else []
    hand_over(m)
    merge_paths(m, mark, midway)  # the handlers may start from any point of the body
    try:
        if fork(m, [partial(_handle, m, handler) for handler in node.handlers]):
            paths.append(m.trail.changes(mark))
    except Raised:
        if not paths and len(m.frame.results) == results and not m.frame.loops:
            raise
    merge_paths(m, mark, paths)
    return bool(paths)


def _misses_import(m: Machine, body: Sequence[ast.stmt]) -> bool:
    aliases = [statement.names[0] for statement in body if isinstance(statement, ast.Import | ast.ImportFrom)]
    names = [alias.asname or alias.name.partition(".")[0] for alias in aliases]
    return any(isinstance(force(m, m.frame.scope.variables.get(name, NONE)), Unknown) for name in names)


def _raises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise)


def _may_catch(handler: ast.ExceptHandler, kind: str) -> bool:
    raised = getattr(builtins, kind, None)
    if handler.type is None or not isinstance(raised, type):
        return True
    names = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    caught = [getattr(builtins, name.id, None) if isinstance(name, ast.Name) else None for name in names]
    return any(not isinstance(cls, type) or issubclass(raised, cls) for cls in caught)


def _handle(m: Machine, handler: ast.ExceptHandler) -> bool:
    if handler.name:
        m.trail.write(m.frame.scope.variables, handler.name, _CAUGHT)
    return m.run_block(handler.body)


def run_with(m: Machine, node: ast.With | ast.AsyncWith) -> bool:
    contexts = []
    for item in node.items:
        manager = m.evaluate(item.context_expr)
        m.at(item.context_expr)
        contexts.append(_context(m, manager))
        entered = m.call_method(manager, "__enter__") if isinstance(manager, Object) else None
        if item.optional_vars:
            assign(m, item.optional_vars, entered or Unknown("it comes from a context manager"))
    changes = {name: value for context in contexts for name, value in context.modes.items()}
    catches = any(context.catches for context in contexts)
    try:
        with m.path.with_modes(**changes), m.path.uncertain(catches):
            return m.run_block(node.body)
    except Raised:
        if not catches:
            raise
        return True


def _context(m: Machine, manager: Value) -> Context:
    contexts = [_lone_context(m, option) for option in options(manager)]
    modes: dict[str, object] = {}
    for name in {name for context in contexts for name in context.modes}:
        values = [context.modes.get(name, getattr(m.path.modes, name)) for context in contexts]
        modes[name] = values[0] if all(value == values[0] for value in values) else None
    return Context(modes, any(context.catches for context in contexts))


def _lone_context(m: Machine, manager: Value) -> Context:
    if isinstance(manager, Context):
        return manager
    if isinstance(manager, Device):
        return Context({"default_device": manager})
    leave = m.find_attribute(manager, "__exit__") if isinstance(manager, Object) else None
    if isinstance(leave, Bound) and isinstance(leave.function, External):
        return Context()
    if isinstance(leave, Bound) and isinstance(leave.function, Function):
        returns = any(isinstance(node, ast.Return) and node.value for node in ast.walk(leave.function.node))
        return Context(_UNKNOWN_CONTEXT.modes, returns)
    return _UNKNOWN_CONTEXT
