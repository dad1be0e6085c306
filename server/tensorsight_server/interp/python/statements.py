"""Running simple statements. Each returns whether the next one is reached."""

import ast
from collections.abc import Callable
from typing import Any

from ...values import NONE, Seq, Tensor, Unknown, Value
from ..core.containers import Dict, List
from ..core.machine import Machine
from ..core.objects import Deferred, Object, Scope
from ..core.path import Raised
from .annotations import refine
from .arithmetic import binary
from .assignment import assign, bind
from .attributes import delete_attribute, set_attribute
from .branching import run_assert, run_match
from .classes import define_class
from .conditions import peek
from .decorators import decorate
from .expressions import SIGNS
from .functions import define
from .loops import run_for, run_while
from .scopes import STARS
from .subscripts import get_item, set_item, with_item
from .try_with import run_try, run_with


def _expression(m: Machine, node: ast.Expr) -> bool:
    if not isinstance(node.value, ast.Constant):
        m.frame.discarded = node.value
        m.evaluate(node.value)
    return True


def _assign(m: Machine, node: ast.Assign) -> bool:
    value = m.evaluate(node.value)
    for target in node.targets:
        assign(m, target, value, node.value)
    return True


def _annotated(m: Machine, node: ast.AnnAssign) -> bool:
    if node.value:
        value = m.evaluate(node.value)
        if isinstance(value, Tensor | Unknown):
            value = refine(m, node.annotation, value, node.value)
        assign(m, node.target, value, node.value)
    return True


def _augmented(m: Machine, node: ast.AugAssign) -> bool:
    target = node.target

    def updated(old: Value) -> Value:
        value = m.evaluate(node.value)
        m.at(node, (target, node.value))
        return binary(m, SIGNS[type(node.op)], m.current(old), value, in_place=True)

    if isinstance(target, ast.Subscript):
        owner, index = m.evaluate(target.value), m.evaluate(target.slice)
        m.at(target, (target.value, target.slice))
        value = updated(get_item(m, owner, index))
        m.at(target, (target.value, target.slice, node.value))
        set_item(m, m.current(owner), index, value)
    elif isinstance(target, ast.Attribute):
        owner = m.evaluate(target.value)
        m.record(target, value := updated(m.attribute(owner, target.attr)))
        set_attribute(m, owner, target.attr, value)
    else:
        assign(m, target, updated(peek(m, target)), named=False)
    return True


def _return(m: Machine, node: ast.Return) -> bool:
    value = m.evaluate(node.value) if node.value else NONE
    m.record(node, value)
    m.frame.results.append(value)
    m.path.pending = m.frame.exit
    return False


def _jump(m: Machine, node: ast.Break | ast.Continue) -> bool:
    if not m.frame.loops:
        return True
    m.path.pending = m.frame.loops[-1][isinstance(node, ast.Continue)]
    return False


def _raise(m: Machine, node: ast.Raise) -> bool:
    raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    raise Raised(raised.id if isinstance(raised, ast.Name) else "")


def _import(m: Machine, node: ast.Import | ast.ImportFrom) -> bool:
    scope = m.frame.scope
    for alias in node.names:
        deferred = Deferred(node, alias, scope)
        if alias.name == STARS:
            stars = scope.variables.get(STARS)
            scope.variables[STARS] = Seq((*(stars.items if stars else ()), deferred))
        else:
            bind(m, alias.asname or alias.name.partition(".")[0], deferred)
    return True


def _function(m: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    bind(m, node.name, decorate(m, define(m, node), node.decorator_list))
    return True


def _class(m: Machine, node: ast.ClassDef) -> bool:
    bind(m, node.name, decorate(m, define_class(m, node), node.decorator_list))
    return True


def _delete(m: Machine, node: ast.Delete) -> bool:
    for target in node.targets:
        if isinstance(target, ast.Attribute) and isinstance(owner := m.evaluate(target.value), Object):
            delete_attribute(m, owner, target.attr)
        elif isinstance(target, ast.Subscript):
            owner, index = m.evaluate(target.value), m.evaluate(target.slice)
            if isinstance(owner, List):
                m.set_items(owner, with_item(m, owner.items, index, None))
            elif isinstance(owner, Dict | Object):
                m.call_method(owner, "__delitem__", index)
    return True


def _declare(m: Machine, node: ast.Global | ast.Nonlocal) -> bool:
    scope = m.frame.scope
    scope.declared = scope.declared or {}
    for name in node.names:
        home: Scope | None = scope.parent if isinstance(node, ast.Nonlocal) else None
        while home and name not in home.variables:
            home = home.parent
        scope.declared[name] = home or scope.module.scope
    return True


RUNNERS: dict[type, Callable[[Machine, Any], bool]] = {
    ast.Expr: _expression,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.Break: _jump,
    ast.Continue: _jump,
    ast.Raise: _raise,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.FunctionDef: _function,
    ast.AsyncFunctionDef: _function,
    ast.ClassDef: _class,
    ast.Delete: _delete,
    ast.Global: _declare,
    ast.Nonlocal: _declare,
    ast.Assert: run_assert,
    ast.Match: run_match,
    ast.For: run_for,
    ast.AsyncFor: run_for,
    ast.While: run_while,
    ast.Try: run_try,
    ast.TryStar: run_try,
    ast.With: run_with,
    ast.AsyncWith: run_with,
}
