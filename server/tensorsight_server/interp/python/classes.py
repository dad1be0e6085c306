"""Defining classes and making instances. A class's body is evaluated name by name, on demand."""

import ast

from ...syntax.outline import binding_statements
from ...values import NONE, TRUE, Unknown, Value
from ..core.budget import Restart
from ..core.containers import Items, Keywords
from ..core.joining import options
from ..core.machine import Machine
from ..core.natives import NATIVES
from ..core.objects import BUILT, MODULE, OPAQUE, Bound, Class, Descriptor, External, Object, Scope
from ..core.sites import CallSite
from .attributes import Ancestors, ancestors_of, own_member, user_member
from .config_cache import fill_blank
from .module_tree import check_registered

_WITHOUT_EFFECT = ("object", "abc.ABC", "typing.Generic", "typing.Protocol")


def define_class(m: Machine, node: ast.ClassDef) -> Class:
    outer = m.frame.scope
    bases = [options(m.evaluate(base))[0] for base in node.bases]
    scope = Scope(outer.module, outer.closure)
    scope.closure, scope.bindings = outer.closure, binding_statements(node.body)
    cls = scope.owner = Class(node.name, scope, node)
    lines = [
        ancestors_of(base)
        for base in bases
        if not (isinstance(base, External) and base.name in _WITHOUT_EFFECT)
    ]
    cls.ancestors = (cls, *_linearised(lines))
    if outer.module is m.module:
        m.log.defined.setdefault(node, (cls, m.root))
    if cls.is_a("typing.NamedTuple"):
        cls.record = "tuple"
    if hook := user_member(m, cls.ancestors[1:], "__init_subclass__"):
        keywords = {
            key.arg: m.evaluate(key.value) for key in node.keywords if key.arg and key.arg != "metaclass"
        }
        with m.path.uncertain():
            m.call(hook.function if isinstance(hook, Descriptor) else hook, (cls,), keywords, m.at(node))
    return cls


def _linearised(lines: list[Ancestors]) -> Ancestors:
    """Python's C3 order. Where there is none, the order of first mention."""
    if len(lines) == 1:
        return lines[0]
    waiting = [list(line) for line in lines] + [[line[0] for line in lines]]
    order: list[Class | External] = []
    while waiting := [line for line in waiting if line]:
        heads = (line[0] for line in waiting if not any(line[0] in other[1:] for other in waiting))
        order.append(head := next(heads, waiting[0][0]))
        waiting = [[cls for cls in line if cls != head] for line in waiting]
    return tuple(order)


def new_object(m: Machine, cls: Class | External, ancestors: Ancestors | None = None) -> Object:
    instance = Object(cls, ancestors or ancestors_of(cls), made_at=(m.site.module, m.site.node))
    if instance.is_a(MODULE):
        m.trail.write(instance.attributes, BUILT, TRUE)
        m.budget.layers_built += 1
        m.budget.note_progress()
    return instance


def instantiate(
    m: Machine,
    cls: Class | External,
    args: Items,
    kwargs: Keywords,
    site: CallSite,
    ancestors: Ancestors | None = None,
) -> Value:
    m.frame.current_site = site
    if isinstance(cls, Class) and cls.is_a("enum.Enum"):
        return args[0] if args else Unknown("it is a member of an enum")
    if isinstance(cls, Class) and m.owns(cls.scope.module) and not m.path.is_isolated:
        m.log.constructions.setdefault(cls.node, (args, kwargs))
        if m.path.should_restart and m.path.should_restart():
            raise Restart
    instance = new_object(m, cls, ancestors)
    if user_member(m, instance.ancestors, "__new__"):
        m.trail.write(instance.attributes, OPAQUE, NONE)
    for ancestor in instance.ancestors:
        if isinstance(ancestor, Class) and ancestor.node and m.owns(ancestor.scope.module):
            m.log.instances.setdefault(ancestor.node, (instance, m.root))

    def initialise() -> None:
        initialiser = find_initialiser(m, instance.ancestors)
        if initialiser and isinstance(m.call(Bound(initialiser, instance), args, kwargs, site), Unknown):
            m.trail.write(instance.attributes, OPAQUE, NONE)

    if isinstance(cls, Class) and not args and not kwargs:
        fill_blank(m, cls, instance, initialise)
    else:
        initialise()
    if isinstance(cls, Class) and m.shows_reports and instance.is_a(MODULE):
        check_registered(m, instance, (*args, *kwargs.values()))
    return instance


def find_initialiser(m: Machine, ancestors: Ancestors) -> Value | None:
    for ancestor in ancestors:
        if isinstance(ancestor, Class):
            if found := own_member(m, ancestor, "__init__"):
                return found
            if ancestor.record:
                return External("<record>.__init__")
        elif f"{ancestor.name}.__init__" in NATIVES:
            return External(f"{ancestor.name}.__init__")
    return None
