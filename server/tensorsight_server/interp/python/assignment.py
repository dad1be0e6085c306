"""Binding targets. A size takes the name of the variable that it is assigned to."""

import ast
from typing import cast

from ...dims import Dim, SizeOrigin, at_most, symbol
from ...rules.core.wording import describe_shape
from ...values import Int, Rest, Seq, Shape, Unknown, Value
from ..checks.mistakes import check_unpacking
from ..core.containers import ItemRun, Items
from ..core.joining import count_items, is_fixed, present, typical_item
from ..core.machine import Machine
from ..core.objects import Object
from ..core.path import Raised
from ..core.reporting import report_error
from ..core.sequences import item_at, some_items
from ..core.sites import locate
from .attributes import set_attribute
from .conditions import is_about_shapes, note_rank
from .subscripts import set_item


def assign(
    m: Machine, target: ast.expr, value: Value, source: ast.expr | None = None, named: bool = True
) -> None:
    """`source` is the expression that gave the value."""
    if isinstance(target, ast.Name):
        if type(value) is Int:
            note_rank(m, target.id, source)
            value = _named(m, value, target.id, target, source, m.frame.owner) if named else value
        m.record(target, value)
        bind(m, target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(m, target, value, source, named)
    elif isinstance(target, ast.Attribute):
        owner = m.evaluate(target.value)
        if named and type(value) is Int:
            value = _named(m, value, target.attr, target, source, owner)
        m.record(target, value)
        m.at(target, [target.value])
        set_attribute(m, owner, target.attr, value)
    elif isinstance(target, ast.Subscript):
        owner, index = m.evaluate(target.value), m.evaluate(target.slice)
        m.at(target, [target.value, target.slice, source])
        set_item(m, owner, index, value)


def bind(m: Machine, name: str, value: Value | None) -> None:
    scope = m.frame.scope
    if scope.declared and name in scope.declared:
        scope = scope.declared[name]
        if name not in scope.variables:
            m.imports.borrowed.append((scope.variables, name))
    m.path.trail.write(scope.variables, name, value)


def name_size(size: Dim, label: str, origin: SizeOrigin | None, owner: object) -> Dim:
    label = label.lstrip("_")
    if not label or (size.value is not None and size.value <= 0):
        return size
    dim = size.named(label, origin, owner)
    if isinstance(owner, Object):
        owner.names.append(dim)
    return dim


def _named(
    m: Machine, value: Int, label: str, target: ast.expr, source: ast.expr | None, owner: object
) -> Int:
    module = m.frame.scope.module
    is_read = source is not None and _reads_shape(source)
    note = f"from {m.quote(source)}" if is_read and source and m.frame.values is not None else ""
    dim = name_size(value.dim, label, SizeOrigin(locate(module, target), note), owner)
    if is_read and dim is not value.dim:
        m.frame.aliases.append(dim)
    return Int(dim)


def _reads_shape(node: ast.expr) -> bool:
    """Whether the expression is `x.shape`, `x.size(0)` or the like, and not a computation with it."""
    if isinstance(node, ast.Subscript):
        return _reads_shape(node.value)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Attribute) and node.func.attr == "size"
    if isinstance(node, ast.Starred):
        return _reads_shape(node.value)
    if isinstance(node, ast.Tuple):
        return is_about_shapes(node)
    return isinstance(node, ast.Attribute) and node.attr == "shape"


def _unpack(
    m: Machine, target: ast.Tuple | ast.List, value: Value, source: ast.expr | None, named: bool
) -> None:
    targets = target.elts
    star = next((index for index, item in enumerate(targets) if isinstance(item, ast.Starred)), None)
    value = present(value)
    m.at(source or target, [source])
    items = _with_learnt_axes(m, target, star, m.items(value))
    before, after = (len(targets), 0) if star is None else (star, len(targets) - star - 1)
    if is_fixed(items) and (len(items) < before + after or (star is None and len(items) > before)):
        items = _miscounted(m, target, value, items, source)
    sources: list[ast.expr | None] = [source] * len(targets)
    if isinstance(source, ast.Tuple) and len(source.elts) == len(targets) and star is None:
        sources = list(source.elts)
    for index, item in enumerate(targets):
        if isinstance(item, ast.Starred):
            middle = items[before : len(items) - after]
            if not is_fixed(items[:before] + items[len(items) - after :]):
                middle = some_items(typical_item(items))
            assign(m, item.value, m.new_list(middle))
        else:
            position = index if index < before else index - len(targets)
            found = _unpacked(items, position, len(targets) if star is None else None)
            assign(m, item, m.current(found), sources[index], named)


def _unpacked(items: Items, position: int, count: int | None) -> Value:
    stretches = [index for index, item in enumerate(items) if isinstance(item, ItemRun | Rest)]
    if stretches and count is not None and count - position < len(items) - stretches[-1]:
        position -= count
    found = item_at(items, position) or Unknown("it is past the end of a sequence")
    if stretches and isinstance(found, Int) and found.dim.is_anonymous and found not in items:
        return Int(symbol(None, low=0 if at_most(0, found.dim) else -float("inf")))  # each target has its own
    return found


def _with_learnt_axes(m: Machine, target: ast.Tuple | ast.List, star: int | None, items: Items) -> Items:
    """`B, T, C = x.shape` tells how many axes `x` has."""
    at = next((index for index, item in enumerate(items) if isinstance(item, Rest)), None)
    if at is None or not is_fixed(items[:at] + items[at + 1 :]):
        return items
    rest, tail, targets = cast(Rest, items[at]), len(items) - at - 1, target.elts
    if len(targets) - tail < at or (star is not None and not at <= star < len(targets) - tail):
        return items
    origin = SizeOrigin(locate(m.frame.scope.module, target))
    axes: Shape = tuple(
        Rest(rest.reason, free=rest.free)
        if isinstance(item, ast.Starred)
        else symbol(item.id.lstrip("_") or None if isinstance(item, ast.Name) else None, origin, free=True)
        for item in targets[at : len(targets) - tail]
    )
    if len(axes) == 1 and isinstance(axes[0], Rest):
        return items
    if rest.label is None:
        m.root.facts.learn_axes(rest, axes)
    return (*items[:at], *(axis if isinstance(axis, Rest) else Int(axis) for axis in axes), *items[at + 1 :])


def _miscounted(
    m: Machine, target: ast.Tuple | ast.List, value: Value, items: Items, source: ast.expr | None
) -> Items:
    if m.path.trying:
        raise Raised("ValueError")
    wanted = f"{len(target.elts)} names"
    if isinstance(value, Seq) and value.kind == "size" and source:
        dims = tuple(item.dim for item in items if isinstance(item, Int))
        message = f"{describe_shape(dims)} has {count_items(items)} axes, but is unpacked into {wanted}"
        report_error(m, "rank-mismatch", message, source, dims)
    check_unpacking(m, target, items)
    m.root.assumed = True
    reason = f"{len(items)} items are unpacked into {wanted}"
    if isinstance(value, Seq) and value.kind == "size":
        return tuple(Int(symbol(None, guessed=True)) for _ in target.elts)
    return some_items(Unknown(reason))
