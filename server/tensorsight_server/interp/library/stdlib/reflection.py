"""Built-ins with which code looks at itself: attributes, variables, descriptors and installed packages."""

from ....rules import has_function
from ....values import BOOL, FALSE, NONE, TRUE, Const, Tensor, Unknown, Value
from ...core.constants import text_of
from ...core.containers import VIEW_OF, Entries
from ...core.joining import join_all, options
from ...core.machine import Machine
from ...core.natives import model_class, native
from ...core.objects import (
    FIELDS,
    LISTED,
    OPAQUE,
    PART_OF_MODULE,
    UNSUPPORTED,
    Assumed,
    Bound,
    Class,
    Descriptor,
    External,
    Object,
    Super,
)
from ...core.path import Raised
from ...python.attributes import (
    ABSENT,
    delete_attribute,
    own_member,
    raw_attribute,
    set_any_attribute,
    set_attribute,
    store_attribute,
    store_on_unknown,
)
from ...python.effects import doubt_layers, is_building
from ...python.module_tree import is_module
from ...python.scopes import force, import_module, is_known_without_source


@native("super")
def make_super(m: Machine, cls: Value | None = None, receiver: Value | None = None) -> Value:
    cls = cls or m.frame.scope.owner
    receiver = receiver or m.frame.receiver
    ancestors = receiver.ancestors if isinstance(receiver, Object | Class) else ()
    if receiver is None or not isinstance(cls, Class) or cls not in ancestors:
        return Unknown("what `super()` stands for is not known")
    return Super(receiver, ancestors[ancestors.index(cls) + 1 :])


@native("getattr")
def get_attribute(m: Machine, owner: Value, name: Value, default: Value | None = None) -> Value:
    text = text_of(name)
    if text is None:
        m.path.may_raise()
        if owner is PART_OF_MODULE or is_module(owner):
            return PART_OF_MODULE
        return name if isinstance(name, Unknown) else Unknown("the attribute's name is not known")
    if default is None:
        return m.attribute(owner, text)
    if isinstance(owner, Object) and FIELDS in owner.attributes and raw_attribute(m, owner, text) is None:
        return default
    return join_all(_probe(m, option, text) or default for option in options(owner))


def _probe(m: Machine, owner: Value, name: str) -> Value | None:
    """The attribute, for code that is ready for it to be missing."""
    try:
        with m.path.guarded():
            found = m.find_attribute(owner, name)
    except Raised:
        return None
    is_any_name = isinstance(owner, External) or (isinstance(owner, Tensor) and isinstance(found, Bound))
    if is_any_name and isinstance(found, External | Bound) and not _is_modelled(owner, name):
        return Unknown(f"`{name}` may be missing")
    return found


def _is_modelled(owner: Value, name: str) -> bool:
    return has_function(f"{owner.name if isinstance(owner, External) else 'Tensor'}.{name}")


@native("hasattr")
def has_attribute(m: Machine, owner: Value, name: Value) -> Value:
    text = text_of(name)
    if text is None or (
        isinstance(owner, Object) and FIELDS in owner.attributes and raw_attribute(m, owner, text) is None
    ):
        return BOOL if text is None else Assumed(False)
    found = [_probe(m, option, text) for option in options(owner)]
    stored = isinstance(owner, Object) and text in owner.attributes
    return join_all(
        FALSE if one is None else BOOL if isinstance(one, Unknown) and not stored else TRUE for one in found
    )


@native("setattr")
def set_named(m: Machine, owner: Value, name: Value, value: Value) -> Value:
    if (text := text_of(name)) is not None:
        set_attribute(m, owner, text, value)
    elif isinstance(owner, Object):
        if is_module(value) and not is_building(m):
            doubt_layers(m, owner)
        set_any_attribute(m, owner, value)
    else:
        store_on_unknown(m, owner, value)
    return NONE


@native("delattr", "object.__delattr__")
def delete_named(m: Machine, owner: Value, name: Value) -> Value:
    if isinstance(owner, Object) and (text := text_of(name)):
        delete_attribute(m, owner, text)
    return NONE


@native("object.__setattr__", "torch.nn.Module.__setattr__")
def store(m: Machine, owner: Value, name: Value, value: Value) -> Value:
    if not isinstance(owner, Object) or (text := text_of(name)) is None:
        return set_named(m, owner, name, value)
    store_attribute(m, owner, text, value)
    return NONE


@native("object.__getattribute__", "object.__getattr__")
def load(m: Machine, owner: Value, name: Value) -> Value:
    text = text_of(name)
    return raw_attribute(m, owner, text) or ABSENT if isinstance(owner, Object) and text else UNSUPPORTED


@native("vars")
def variables(m: Machine, owner: Value) -> Value:
    if isinstance(owner, Class):
        names = [*(owner.scope.bindings or ()), *owner.scope.variables]
        return m.new_dict(Entries({Const(name): _lazy_member(m, owner, name) for name in names}))
    if not isinstance(owner, Object):
        return Unknown("its attributes are not known")
    known: dict[Value, Value] = {
        Const(name): held for name, held in owner.attributes.items() if name[0] != "<"
    }
    is_open = (OPAQUE in owner.attributes and LISTED not in owner.attributes) or FIELDS in owner.attributes
    view = m.new_dict(
        Entries(known, Unknown("it may be set by code that is not followed") if is_open else None)
    )
    view.attributes[VIEW_OF] = owner
    return view


@native("locals")
def local_variables(m: Machine) -> Value:
    if m.frame.function is None:
        return Unknown("a file's globals are not listed")
    held = m.frame.scope.variables
    return m.new_dict(Entries({Const(name): force(m, value) for name, value in list(held.items())}))


def _lazy_member(m: Machine, cls: Class, name: str) -> Value:
    statements = (cls.scope.bindings or {}).get(name, ())
    is_method = any(hasattr(statement, "decorator_list") for statement in statements)
    return UNSUPPORTED if is_method else own_member(m, cls, name) or UNSUPPORTED


@native("property", "functools.cached_property")
def make_property(m: Machine, getter: Value, setter: Value | None = None) -> Value:
    return Descriptor("property", getter, setter)


@native("staticmethod")
def make_static(m: Machine, function: Value) -> Value:
    return Descriptor("staticmethod", function)


@native("classmethod")
def make_class_method(m: Machine, function: Value) -> Value:
    return Descriptor("classmethod", function)


model_class("property")


@native("property.__init__")
def make_custom_property(m: Machine, instance: Object, getter: Value, *others: Value) -> Value:
    m.trail.write(instance.attributes, "fget", getter)
    return NONE


@native("importlib.util.find_spec")
def find_spec(m: Machine, name: Value) -> Value:
    """A package's fallback for a missing library is the branch that has source to read."""
    importer, text = m.frame.scope.module, text_of(name)
    if not text or not importer.package or importer.path == m.module.path or is_known_without_source(text):
        return Unknown("it depends on what is installed")
    return Unknown("it is a module's description") if m.imports.find(text, importer.path, 0) else NONE


@native("importlib.import_module")
def import_named(m: Machine, name: Value, package: Value = NONE) -> Value:
    text = text_of(name)
    if not text or not all(map(str.isidentifier, text.split("."))):
        m.path.may_raise()
        return Unknown("the module's name is not known")
    return import_module(m, m.frame.scope.module, text)
