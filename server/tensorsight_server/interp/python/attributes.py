"""Reading and writing attributes, as Python's data model does."""

from functools import lru_cache

from ... import rules
from ...dims import SizeOrigin
from ...values import NONE, Const, Device, DType, Int, Scalar, Seq, Slice, Tensor, Unknown, Value, lift
from ..core.constants import TEXT, text_of
from ..core.containers import CONTENT, Dict, Entries, List, Range
from ..core.joining import join, join_all, present
from ..core.machine import Machine
from ..core.natives import BASES, CLASS_METHODS, NATIVES, PROPERTIES
from ..core.objects import (
    FIELDS,
    LAYER,
    LISTED,
    MODULE,
    ONE_OF_MANY,
    OPAQUE,
    PART_OF_MODULE,
    Bound,
    Class,
    Context,
    Descriptor,
    Either,
    External,
    Function,
    Module,
    Native,
    Object,
    Super,
)
from ..core.sequences import item_at
from ..heuristics.size_settings import field_setting, is_untyped_setting, setting_by_name
from .forking import for_each_option
from .rule_bridge import call_layer, finish, layer_of, operand, thaw
from .scopes import external, module_attribute, own_value

Ancestors = tuple[Class | External, ...]
_TYPE_NAMES: dict[type, str] = {List: "list", Dict: "dict", Seq: "tuple", Int: "int", Range: "range"}
_TYPES = {cls.__name__: cls for cls in (str, list, dict, tuple, int, range, set)}
ABSENT = Unknown("the attribute is not set")  # what the built-in lookups give where Python would raise
_CONTAINERS = ("torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ModuleDict")
_OWN_DICT = "<own dict>"  # present in a dict after `self.__dict__ = self`
_COPY = "<copy>"  # present in a child of a built-in layer
_UNIVERSAL = frozenset(["__dict__", "__class__"])
_KNOWN_TO_RULES = (Tensor, DType, Device)


def find_attribute(m: Machine, value: Value, name: str) -> Value | None:
    if isinstance(value, Object):
        return _object_attribute(m, value, name)
    if isinstance(value, External):
        if name in ("__name__", "__qualname__"):
            return Const(value.name.rpartition(".")[2])
        is_class = value.name in BASES or is_layer_class(value.name)
        return (is_class and _from_ancestors(m, ancestors_of(value), name, None, value)) or external(
            f"{value.name}.{name}"
        )
    if isinstance(value, _KNOWN_TO_RULES):
        outcome = rules.get_attribute(m.site, value, name)
        if outcome:
            return finish(m, outcome, m.site)
        return (
            Bound(External(name), value)
            if isinstance(value, Tensor)
            else Unknown(f"`{name}` is not followed")
        )
    if isinstance(value, Unknown):
        return value
    if isinstance(value, Module):
        return module_attribute(m, value, name) or Unknown(f"`{name}` was not found in {value.path.name}")
    if isinstance(value, Class):
        return _class_attribute(m, value, name)
    if isinstance(value, Super):
        receiver = value.receiver
        instance, cls = (receiver, receiver.cls) if isinstance(receiver, Object) else (None, receiver)
        found = _from_ancestors(m, value.ancestors, name, instance, cls)
        return (
            found
            or _from_ancestors(m, (External("object"),), name, instance, cls)
            or _unseen(value.ancestors, name)
        )
    if isinstance(value, Either):
        value = present(value)
        if not isinstance(value, Either):
            return find_attribute(m, value, name)
        candidates = [find_attribute(m, option, name) for option in value.options]
        return join_all(filter(None, candidates)) if any(candidates) else None
    if is_untyped_setting(m, value) and not hasattr(int, name):  # it is a section, as in `config.model.width`
        return setting_by_name(m, name, SizeOrigin(m.site.location))
    return _plain_attribute(m, value, name)


def _plain_attribute(m: Machine, value: Value, name: str) -> Value | None:
    if isinstance(value, Seq) and name in value.fields:
        return value.items[value.fields.index(name)]
    if isinstance(value, Slice | Range) and name in ("start", "stop", "step"):
        return lift(getattr(value, name))
    if isinstance(value, Function):
        return value.attributes.get(name) or (
            Const(value.name) if name == "__name__" else Unknown(f"`{name}` is not set")
        )
    if isinstance(value, Native) and name in value.attributes:
        return value.attributes[name]
    if isinstance(value, Descriptor) and name == "setter":
        return Native(lambda m, setter: Descriptor("property", value.function, setter))
    if value == NONE:
        return None
    kind = "str" if value == TEXT or text_of(value) is not None else _TYPE_NAMES.get(type(value))
    if isinstance(value, List) and value.kind == "set":
        kind = "set"
    if kind and (method := f"{kind}.{name}") in NATIVES:
        return Bound(External(method), value)
    if name == "value" and isinstance(value, Const | Int):  # an enum's member stands for its value
        return value
    if isinstance(value, Bound | Native | Context | Scalar) or not kind or hasattr(_TYPES[kind], name):
        return Unknown(f"`{name}` is not followed")
    return None


def ancestors_of(cls: Value) -> Ancestors:
    if isinstance(cls, Class):
        return cls.ancestors
    if not isinstance(cls, External):
        return (External("<unknown>"),)
    bases = BASES.get(cls.name) or (("<layer>", "torch.nn.Module") if is_layer_class(cls.name) else ())
    return (cls, *map(External, bases))


@lru_cache(maxsize=4096)
def is_layer_class(name: str) -> bool:
    space, _, last = name.rpartition(".")
    return rules.is_layer(name) or (
        space == "torch.nn"
        and name not in BASES
        and last.lstrip("_")[:1].isupper()
        and not rules.has_function(name)
    )


def own_member(m: Machine, cls: Class, name: str) -> Value | None:
    scope = cls.scope
    return (
        own_value(m, scope, name)
        if name in scope.variables or (scope.bindings and name in scope.bindings)
        else None
    )


def user_member(m: Machine, ancestors: Ancestors, name: str) -> Value | None:
    """What the classes that were read from source define under this name."""
    for ancestor in ancestors:
        if type(ancestor) is Class and (found := own_member(m, ancestor, name)):
            return found
    return None


def _from_ancestors(
    m: Machine, ancestors: Ancestors, name: str, instance: Object | None, cls: Value
) -> Value | None:
    for ancestor in ancestors:
        if isinstance(ancestor, Class):
            if found := own_member(m, ancestor, name):
                return _bound(m, found, instance, cls)
        elif (qualified := f"{ancestor.name}.{name}") in NATIVES:
            receiver = cls if qualified in CLASS_METHODS else instance
            return Bound(External(qualified), receiver) if receiver else External(qualified)
        elif instance and qualified in PROPERTIES:
            return PROPERTIES[qualified](m, instance)
    return None


def _bound(m: Machine, member: Value, instance: Object | None, cls: Value) -> Value:
    if isinstance(member, Function) or (isinstance(member, Native) and member.wrapped):
        return Bound(member, instance) if instance else member
    if isinstance(member, Descriptor):
        if member.kind == "property":
            return m.call(member.function, (instance,)) if instance else member
        return Bound(member.function, cls) if member.kind == "classmethod" else member.function
    if isinstance(member, Object) and (getter := user_member(m, member.ancestors, "__get__")):
        return m.call(getter, (member, instance or NONE, cls))
    if isinstance(member, Either):
        return join_all(_bound(m, option, instance, cls) for option in member.options)
    return member


def _unseen(ancestors: Ancestors, name: str) -> Value | None:
    """An attribute that a base class might have, if its source is not read and it has no model."""
    for ancestor in ancestors:
        if (
            isinstance(ancestor, External)
            and ancestor.name not in BASES
            and not is_layer_class(ancestor.name)
        ):
            return Unknown(f"`{name}` may come from a base class that is not followed")
    return None


def _class_attribute(m: Machine, cls: Class, name: str) -> Value | None:
    if name in ("__name__", "__qualname__"):
        return Const(cls.name)
    if name == "__dict__":
        return m.call(External("vars"), (cls,))
    found = _from_ancestors(m, cls.ancestors, name, None, cls)
    if not found and name == "__init__" and any(isinstance(c, Class) and c.record for c in cls.ancestors):
        return External("<record>.__init__")
    return found or (
        Unknown(f"`{name}` is not followed") if name.startswith("__") else _unseen(cls.ancestors, name)
    )


def _object_attribute(m: Machine, instance: Object, name: str) -> Value | None:
    is_special = name.startswith("__")
    hook = None if is_special else _hook(m, instance, "__getattribute__")
    found = _through_hook(m, instance, hook, name) if hook else raw_attribute(m, instance, name)
    if found is not None:
        return found
    if not is_special:
        if hook := _hook(m, instance, "__getattr__"):
            found = m.call(hook, (instance, Const(name)))
            return None if found is ABSENT else found
        if FIELDS in instance.attributes:
            return field_setting(m, instance, name, SizeOrigin(m.site.location))
        if OPAQUE in instance.attributes:
            return Unknown(f"`{name}` may be set by code that is not followed")
    return _unseen(instance.ancestors, name)


def _hook(m: Machine, instance: Object, name: str) -> Value | None:
    cls = instance.cls
    if not isinstance(cls, Class):
        return _modelled_hook(cls, name)
    if name not in cls.hooks:
        modelled = (_modelled_hook(each, name) for each in cls.ancestors if type(each) is External)
        cls.hooks[name] = user_member(m, cls.ancestors, name) or next(filter(None, modelled), None)
    return cls.hooks[name]


@lru_cache(maxsize=4096)
def _modelled_hook(cls: External, name: str) -> External | None:
    """Those of `object` and of torch's modules are what happens without any."""
    hooks = (f"{each.name}.{name}" for each in ancestors_of(cls) if each.name not in ("object", MODULE))
    return next((External(hook) for hook in hooks if hook in NATIVES), None)


def _through_hook(m: Machine, instance: Object, hook: Value, name: str) -> Value | None:
    if stored := _unhooked(instance, "__getattribute__", name):
        found = raw_attribute(m, instance, stored)
        if found is not None or stored == name:
            return found
    found = m.call(hook, (instance, Const(name)))
    if found is ABSENT:
        return None
    plain = raw_attribute(m, instance, name)
    if found is plain or (isinstance(found, Bound) and found == plain):
        _let_through(m, instance, hook, "__getattribute__", name, name)
    elif plain is None and isinstance(found, Int) and found.dim.value is None:
        holders = [key for key, held in instance.attributes.items() if held is found]
        if len(holders) == 1:
            _let_through(m, instance, hook, "__getattribute__", name, holders[0])
    return found


def _unhooked(instance: Object, kind: str, name: str) -> str | None:
    return instance.cls.unhooked.get((kind, name)) if isinstance(instance.cls, Class) else None


def _let_through(m: Machine, instance: Object, hook: Value, kind: str, name: str, stored: str) -> None:
    """A package's hook runs on every access. One that only led to a stored name is taken to do so again."""
    home = hook.scope.module if isinstance(hook, Function) else None
    if home and home.package and not m.owns(home) and isinstance(instance.cls, Class):
        instance.cls.unhooked[kind, name] = stored


def raw_attribute(m: Machine, instance: Object, name: str) -> Value | None:
    """As `object.__getattribute__` finds it."""
    if (stored := instance.attributes.get(name)) is not None:
        return m.current(stored)
    if name in _UNIVERSAL:
        return instance.cls if name == "__class__" else m.call(External("vars"), (instance,))
    content = instance.attributes.get(CONTENT)
    if isinstance(content, Seq) and name in content.fields:
        return content.items[content.fields.index(name)]
    if isinstance(content, Seq) and name.isdecimal() and instance.is_a(MODULE):
        return (not content.fields and item_at(content.items, int(name[:9]))) or PART_OF_MODULE
    if isinstance(content, Entries) and (instance.is_a(MODULE) or _OWN_DICT in instance.attributes):
        if Const(name) in content.known:
            return content.known[Const(name)]
        if content.others and not instance.is_a(MODULE) and not hasattr(dict, name):
            return content.others
    found = _from_ancestors(m, instance.ancestors, name, instance, instance.cls)
    if LAYER in instance.attributes and not isinstance(found, Bound) and (layer := layer_of(m, instance)):
        outcome = rules.get_attribute(m.site, layer, name)
        if found is None and outcome is None and not name.startswith("__"):
            # What is not a module is a random generator or a distribution.
            if not instance.is_a(MODULE) or rules.has_function(f"{layer.name}.{name}"):
                return Native(lambda m, *args, **kwargs: call_layer(m, instance, name, args, kwargs, m.site))
            return Unknown(f"`{name}` of `{instance.class_name}` is not followed")
        if outcome:
            found = thaw(m, outcome.value)
            for child in found.items if isinstance(found, List) else (found,):
                if isinstance(child, Object) and LAYER in child.attributes:
                    child.attributes[_COPY] = NONE
    return found


def set_attribute(m: Machine, owner: Value, name: str, value: Value) -> None:
    owner = present(owner)
    if isinstance(owner, Object):
        if (hook := _hook(m, owner, "__setattr__")) and not _unhooked(owner, "__setattr__", name):
            m.call(hook, (owner, Const(name), value))
            if owner.attributes.get(name) is value and CONTENT not in owner.attributes:
                _let_through(m, owner, hook, "__setattr__", name, name)
        else:
            store_attribute(m, owner, name, value)
    elif isinstance(owner, Tensor):
        finish(m, rules.set_attribute(m.site, owner, name, operand(m, value)), m.site, owner)
    elif isinstance(owner, Class | Module | Function):
        store = owner.attributes if isinstance(owner, Function) else owner.scope.variables
        if name not in store and not m.path.is_isolated:
            m.imports.borrowed.append((store, name))
        m.trail.write(store, name, value)
    elif isinstance(owner, Either):
        for_each_option(m, owner, lambda option: set_attribute(m, option, name, value))
    else:
        store_on_unknown(m, owner, value)


def store_on_unknown(m: Machine, owner: Value, value: Value) -> None:
    """Nothing is certain once some unknown part of a model has been replaced."""
    if owner is PART_OF_MODULE and isinstance(value, Object | Tensor | Unknown):
        m.root.assumed = True


def store_attribute(m: Machine, instance: Object, name: str, value: Value) -> None:
    """As `object.__setattr__` does."""
    # Neither change would be seen: a built-in layer hands out copies of its children.
    if name == "__class__" or (_COPY in instance.attributes and isinstance(value, Tensor | Object)):
        m.root.assumed = True
    if name == "__dict__" and value is instance:
        name = _OWN_DICT
    elif name == "__dict__":
        m.call_method(m.call(External("vars"), (instance,)), "update", value)
        return
    elif _OWN_DICT in instance.attributes:
        m.call(External("dict.__setitem__"), (instance, Const(name), value))
        return
    if name not in instance.attributes:
        member = user_member(m, instance.ancestors, name)
        if isinstance(member, Descriptor) and member.setter:
            m.call(member.setter, (instance, value))
            return
        for container in _CONTAINERS if isinstance(value, Object) and value.is_a(MODULE) else ():
            if instance.is_a(container):
                m.call(External(f"{container}.add_module"), (instance, Const(name), value))
                return
        layer = layer_of(m, instance)
        if layer and (name in layer.tensors or name in layer.settings):
            finish(m, rules.set_attribute(m.site, layer, name, operand(m, value)), m.site, instance)
            return
    elif ONE_OF_MANY in instance.attributes:  # the others keep what they had
        value = Unknown("it is set in one of many objects that are not told apart")
    m.trail.write(instance.attributes, name, value)


def delete_attribute(m: Machine, instance: Object, name: str) -> None:
    held = instance.attributes.get(CONTENT)
    if name not in instance.attributes and instance.is_a(MODULE):
        if isinstance(held, Seq) and name in held.fields:
            at = held.fields.index(name)
            rest = Seq(
                held.items[:at] + held.items[at + 1 :], "list", held.fields[:at] + held.fields[at + 1 :]
            )
            m.trail.write(instance.attributes, CONTENT, rest)
        elif isinstance(held, Entries) and Const(name) in held.known:
            m.call_method(instance, "__delitem__", Const(name))
    m.trail.write(instance.attributes, name, None)


def set_any_attribute(m: Machine, instance: Object, value: Value) -> None:
    """Some attribute is set, and it is not known which."""
    m.trail.write(instance.attributes, LISTED, None)
    m.trail.write(instance.attributes, OPAQUE, NONE)
    for name, held in list(instance.attributes.items()):
        if (
            not name.startswith("<")
            and isinstance(held, Int | Const | Seq | List)
            and not isinstance(value, Object | Tensor)
        ):
            m.trail.write(instance.attributes, name, join(held, value))
