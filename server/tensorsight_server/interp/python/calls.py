"""Calling any value."""

import inspect
from collections.abc import Callable, Collection
from functools import partial

from ... import rules
from ...values import NONE, Category, DType, Int, Tensor, Unknown, Value
from ..checks import lineage
from ..core.containers import Items, Keywords
from ..core.joining import is_fixed, present
from ..core.machine import Machine
from ..core.natives import BASES, NATIVES
from ..core.objects import MODULE, OPAQUE, Bound, Class, Context, Either, External, Function, Native, Object
from ..core.sites import CallSite
from ..heuristics.conventions import DISTRIBUTIONS, OBSERVERS, OP_LIBRARIES, REBUILDERS, WEIGHT_LOADERS
from .attributes import ancestors_of, is_layer_class
from .classes import instantiate
from .confinement import confined, is_confined
from .effects import doubt_layers, forget, forget_placement
from .forking import fork_values
from .functions import CONSTRUCTORS, call_function
from .rule_bridge import call_rule, call_tensor_method
from .scopes import is_known_without_source, not_installed


def call(m: Machine, callee: Value, args: Items, kwargs: Keywords, site: CallSite) -> Value:
    if isinstance(callee, Bound):
        receiver, callee = callee.receiver, callee.function
        if isinstance(receiver, Tensor) and isinstance(callee, External):
            site = site.with_operands([getattr(site.callee, "value", None), *site.operands], site.callee)
            return call_tensor_method(m, receiver, callee.name, args, kwargs, site)
        if isinstance(receiver, Class) and _loads_weights(m, receiver, callee):
            build = partial(_pretrained, m, receiver, site)
            return confined(m, (), build) if is_confined(m, receiver.scope.module) else build()
        args = (receiver, *args)
    if isinstance(callee, Function):
        if callee.name not in CONSTRUCTORS and is_confined(m, callee.scope.module):
            return confined(
                m, (*args, *kwargs.values()), partial(call_function, m, callee, args, kwargs, site)
            )
        return call_function(m, callee, args, kwargs, site)
    if isinstance(callee, External):
        return _call_external(m, callee, args, kwargs, site)
    if isinstance(callee, Object):
        m.frame.current_site = site
        return call(m, m.attribute(callee, "__call__"), args, kwargs, site)
    if isinstance(callee, Class):
        if is_confined(m, callee.scope.module):
            return confined(m, (*args, *kwargs.values()), partial(instantiate, m, callee, args, kwargs, site))
        return instantiate(m, callee, args, kwargs, site)
    if isinstance(callee, Native):
        return _call_native(m, callee.function, args, kwargs, site)
    if isinstance(callee, Bound):
        return call(m, callee, args, kwargs, site)
    if isinstance(callee, Either):
        callee = present(callee)
        if isinstance(callee, Either):
            return fork_values(m, [partial(call, m, option, args, kwargs, site) for option in callee.options])
        return call(m, callee, args, kwargs, site)
    if isinstance(callee, DType) and len(args) == 1:  # `np.float32(x)`
        is_size = isinstance(args[0], Int) and callee.category is Category.INTEGER
        return args[0] if is_size else call_rule(m, "numpy.asarray", (args[0], callee), {}, site)
    if isinstance(callee, Context) and len(args) == 1:
        return call(m, External("<in context>"), (callee, *args), {}, site)
    _unfollowed(m, args, kwargs, site)
    return callee if isinstance(callee, Unknown) else Unknown("what is called here is not known")


def _loads_weights(m: Machine, cls: Class, method: Value) -> bool:
    is_foreign = isinstance(method, Function) and method.scope.module.package not in ("", m.module.package)
    return is_foreign and getattr(method, "name", "") in WEIGHT_LOADERS and cls.is_a(MODULE)


def _pretrained(m: Machine, cls: Class, site: CallSite) -> Value:
    """Its settings are in files that are not read, so its sizes are symbols. It may be on any device."""
    m.frame.current_site = site
    model = m.construct(cls)
    forget_placement(m, model)
    return model


def _call_external(m: Machine, callee: External, args: Items, kwargs: Keywords, site: CallSite) -> Value:
    name = callee.name
    if model := NATIVES.get(name):
        return _call_native(m, model, args, kwargs, site)
    if name in BASES or is_layer_class(name):
        return instantiate(m, callee, args, kwargs, site, ancestors_of(callee))
    if rules.has_function(name):
        return call_rule(m, name, args, kwargs, site)
    if name.partition(".")[0] in OBSERVERS and not name.startswith(REBUILDERS):
        m.path.may_raise()
    else:
        _unfollowed(m, args, kwargs, site)
    package = name.partition(".")[0]
    if (
        package in DISTRIBUTIONS
        and not is_known_without_source(name)
        and not m.imports.find(package, m.module.path, 0)
    ):
        return Unknown(not_installed(package))
    is_op = name.startswith(OP_LIBRARIES)
    return Unknown(f"`{name}` {'has no shape rule' if is_op else 'is not followed'}", of_op=is_op)


def _unfollowed(m: Machine, args: Items, kwargs: Keywords, site: CallSite) -> None:
    m.path.may_raise()
    values = (*args, *kwargs.values())
    computes = Tensor in map(type, values)
    for value in values:
        lineage.forget(m, value)
        if isinstance(value, Object) and value.is_a("argparse.ArgumentParser"):
            m.trail.write(value.attributes, OPAQUE, NONE)  # it may get more arguments
        if not computes:
            forget_placement(m, value)
            if m.only_reports and site.node is m.frame.discarded:
                doubt_layers(m, value)
        if site.node is m.frame.discarded and not isinstance(value, Object):
            forget(m, value)


def _takes(model: Callable[..., Value], count: int, keywords: Collection[str]) -> bool:
    """Whether Python would bind `count` positional arguments and these keywords."""
    code = model.__code__
    named, required = code.co_argcount, code.co_argcount - len(model.__defaults__ or ())
    if count > named and not code.co_flags & inspect.CO_VARARGS:
        return False
    if not keywords and not code.co_kwonlyargcount:
        return count >= required
    names, by_position = code.co_varnames[: named + code.co_kwonlyargcount], code.co_posonlyargcount
    needed = [*names[count:required], *(n for n in names[named:] if n not in (model.__kwdefaults__ or ()))]
    free, taken = names[max(min(count, named), by_position) :], names[by_position : min(count, named)]
    takes_any = code.co_flags & inspect.CO_VARKEYWORDS
    return all(name in keywords and name in free for name in needed) and all(
        name in free or (takes_any and name not in taken) for name in keywords
    )


def _call_native(
    m: Machine, model: Callable[..., Value], args: Items, kwargs: Keywords, site: CallSite
) -> Value:
    """A model sees unknown stretches of arguments only in `*args`, and unknown keywords in `**kwargs`."""
    m.frame.current_site = site
    code = model.__code__
    if is_fixed(args[: code.co_argcount - 1]) and _takes(model, 1 + len(args), kwargs):
        return model(m, *args, **kwargs)
    m.path.may_raise()
    for value in args[:1]:
        forget(m, value)
    return Unknown("the call has a form that is not followed")
