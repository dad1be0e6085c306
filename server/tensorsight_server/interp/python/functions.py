"""Defining and calling the functions that are read from source."""

import ast
from functools import partial

from ...dims import SizeOrigin
from ...syntax.outline import FunctionNode, is_generator, parameters
from ...values import NONE, Const, Int, Seq, Tensor, Unknown, Value
from ..core.budget import MAX_CALL_DEPTH, MAX_NESTING, MAX_RECURSION, REPEATING_STEPS
from ..core.containers import ANY_KEYWORDS, MAYBE_MISSING, Entries, Items, Keywords
from ..core.frames import Frame
from ..core.joining import is_fixed, join_all, typical_item
from ..core.machine import Machine
from ..core.objects import Function, Object, Scope
from ..core.path import Evidence, Raised
from ..core.sites import CallSite
from ..heuristics.conventions import expects_failure
from ..heuristics.size_settings import size_setting
from .annotations import refine
from .assignment import name_size
from .call_skipping import changes_only_values, run_in_package
from .forking import close
from .model_outputs import with_repacked_output
from .scopes import in_isolation

CONSTRUCTORS = ("__init__", "__post_init__")


def define(m: Machine, node: FunctionNode) -> Function:
    scope = m.frame.scope
    function = Function(node, scope, hides_errors=expects_failure(node))
    if not scope.before:  # on demand, defaults are evaluated on demand too
        for default in (*node.args.defaults, *node.args.kw_defaults):
            if isinstance(default, ast.Name | ast.Attribute):
                function.defaults[default] = m.evaluate(default)
    if scope.module is m.module:
        m.log.defined.setdefault(node, (function, m.root))
    return function


def innermost(member: Value | None) -> Function | None:
    """The function behind any wrappers, whose parameters say what it takes."""
    for _ in range(8):
        inner = (
            member.attributes.get("__wrapped__")
            if isinstance(member, Function)
            else getattr(member, "wrapped", None)
        )
        if inner is None:
            break
        member = inner
    return member if isinstance(member, Function) else None


def default_of(m: Machine, function: Function, node: ast.expr) -> Value:
    if type(node) is ast.Constant:
        return m.evaluate(node)
    if node not in function.defaults:
        value = in_isolation(m, function.scope, lambda: m.evaluate(node))
        function.defaults[node] = value or Unknown("its default raises")
    return function.defaults[node]


def bind_arguments(m: Machine, function: Function, args: Items, kwargs: Keywords) -> Keywords | None:
    """None if the arguments do not fit."""
    signature = function.node.args
    count = len(signature.posonlyargs) + len(signature.args)
    fixed = (
        len(args)
        if is_fixed(args)
        else next(at for at in range(len(args)) if not is_fixed(args[at : at + 1]))
    )
    if fixed > count and not signature.vararg:
        return None
    bound: Keywords = {}
    left = dict(kwargs)
    for position, (parameter, default) in enumerate(parameters(function.node)):
        name = parameter.arg
        if position < min(fixed, count):
            bound[name] = args[position]
        elif name in left:
            bound[name] = left.pop(name)
            if bound[name] is MAYBE_MISSING and default and function.name == "__init__":
                bound[name] = _as_if_unbuilt(m, name, default_of(m, function, default))
        elif position < count and fixed < len(args):
            bound[name] = Unknown("it may come from `*args`") if default else typical_item(args[fixed:])
        elif ANY_KEYWORDS in left:
            bound[name] = Unknown("it may come from `**kwargs`")
        elif default:
            bound[name] = default_of(m, function, default)
        else:
            return None
    if signature.vararg:
        extra = args[count:] if fixed >= count or fixed == len(args) else args[fixed:]
        bound[signature.vararg.arg] = Seq(extra)
    others = left.pop(ANY_KEYWORDS, None)
    if signature.kwarg:
        bound[signature.kwarg.arg] = m.new_dict(
            Entries({Const(key): held for key, held in left.items()}, others)
        )
    elif any(value is not MAYBE_MISSING for value in left.values()):
        return None
    return bound


def _as_if_unbuilt(m: Machine, name: str, default: Value) -> Value:
    """A setting that a factory may override is treated as one of a class that nothing constructs."""
    m.root.assumed = True
    return size_setting(m, name, None, default.dim.value) if isinstance(default, Int) else default


def call_function(m: Machine, function: Function, args: Items, kwargs: Keywords, site: CallSite) -> Value:
    if function.repacks_output and args and m.root.evidence is Evidence.SCRIPT:
        return with_repacked_output(m, args[0], kwargs, partial(_call, m, function, args, site=site))
    return _call(m, function, args, kwargs, site)


def _call(m: Machine, function: Function, args: Items, kwargs: Keywords, site: CallSite) -> Value:
    m.budget.spend()
    name = function.name
    if len(m.running) >= MAX_CALL_DEPTH or (function.node in m.running and _is_recursing(m, function, args)):
        m.path.may_raise()
        return Unknown(f"`{name}` is nested too deeply to follow")
    bound = bind_arguments(m, function, args, kwargs)
    if bound is None:
        if m.path.trying:
            raise Raised("TypeError")
        return Unknown(f"the arguments do not fit `{name}`")
    module = function.scope.module
    if not m.owns(module):
        if site.node is m.frame.discarded and changes_only_values(m, function, bound):
            return NONE
        if module.package and not name.startswith("__"):
            return run_in_package(m, function, bound, site, partial(_run, m, function, bound, site))
    return _run(m, function, bound, site)


def _is_recursing(m: Machine, function: Function, args: Items) -> bool:
    """Calls on different objects may go deeper: one class may hold many of its own kind."""
    receiver = args[0] if args and isinstance(args[0], Object) else None
    same = [frame for frame in m.frame.stack() if frame.function and frame.function.node is function.node]
    if len(same) >= MAX_NESTING:
        return True
    same = [frame for frame in same if receiver is None or frame.receiver is receiver]
    if not same or m.path.doubt <= same[0].doubt:
        return len(same) >= MAX_RECURSION
    return len(same) >= 2 or Unknown in map(type, args)  # nothing known will end it, and it may branch


def _run(m: Machine, function: Function, bound: Keywords, site: CallSite) -> Value:
    node, outer = function.node, function.scope
    scope = Scope(outer.module, outer.closure)
    scope.owner = outer.owner
    frame = Frame(scope, m.root, m.trail.mark(), m.frame)
    frame.function, frame.site, frame.arguments = function, site, bound
    if function.name in CONSTRUCTORS and isinstance(receiver := frame.receiver, Object):
        frame.owner = receiver
    if m.owns(outer.module) and not m.path.is_isolated:
        frame.values = []
        m.log.frames.append(frame)
        if (
            m.root.is_foreign
            and not m.only_reports
            and function.name == "forward"
            and _is_new_call(m, node, bound)
        ):
            m.budget.allow(REPEATING_STEPS)

    def body() -> Value:
        _bind_parameters(m, function, bound, site)
        return m.evaluate(node.body) if isinstance(node, ast.Lambda) else _run_body(m, frame, node)

    if not (function.hides_modes or function.hides_errors):
        return m.run_in(frame, function, body)
    unknown = dict.fromkeys(("grad_enabled", "autocast") if function.hides_modes else ())
    with m.path.with_modes(**unknown), m.path.uncertain(function.hides_errors):
        return m.run_in(frame, function, body)


def _is_new_call(m: Machine, node: FunctionNode, bound: Keywords) -> bool:
    """Whether the function is given tensors of sizes that it has not had from this script."""
    shapes = [value.shape for value in bound.values() if isinstance(value, Tensor)]
    key = m.root, node, *(tuple(getattr(axis, "value", ...) for axis in shape) for shape in shapes)
    is_new = bool(shapes) and key not in m.log.calls
    m.log.calls.add(key)
    return is_new


def _bind_parameters(m: Machine, function: Function, bound: Keywords, site: CallSite) -> None:
    frame = m.frame
    variables = frame.scope.variables
    variables.update(bound)
    is_named = function.name not in ("<lambda>", "__setattr__")  # its `value` would name every field
    for parameter, _ in parameters(function.node):
        value = bound[parameter.arg]
        if type(value) is Int and is_named:
            value = Int(name_size(value.dim, parameter.arg, SizeOrigin(site.location), frame.owner))
        elif parameter.annotation and type(value) in (Tensor, Unknown):
            value = refine(m, parameter.annotation, value, parameter)
        variables[parameter.arg] = value
        m.record(parameter, value)


def _run_body(m: Machine, frame: Frame, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Value:
    if is_generator(node):
        frame.yielded = m.new_list((), "iterator")
    try:
        alive = m.run_block(node.body)
        if alive:
            frame.results.append(NONE)
    except Raised:
        alive = False
        if not frame.exit.paths and not frame.yielded:
            if m.path.survives_raise:
                raise
            m.root.assumed = True
            return Unknown(f"`{node.name}` raises")
    close(m, frame.exit, alive)
    result = frame.yielded or join_all(
        frame.results if len(frame.results) < 2 else map(m.current, frame.results)
    )
    if node.returns and type(result) in (Tensor, Unknown):
        return refine(m, node.returns, result, node.returns)
    return result
