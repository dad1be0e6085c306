"""Built-ins that look at classes and attributes."""

import re

from ...dims import Dim
from ...rules import has_function
from ...rules.creation import LEGACY_TYPES
from ...values import (
    BOOL,
    FALSE,
    NONE,
    TRUE,
    Const,
    Device,
    DType,
    Int,
    Scalar,
    Seq,
    Slice,
    Tensor,
    Unknown,
    Value,
    truth,
)
from ..attributes import (
    ABSENT,
    ancestors_of,
    own_member,
    raw_attribute,
    set_any_attribute,
    set_attribute,
    store_attribute,
)
from ..comparisons import any_of
from ..constants import text_of
from ..joining import join_all, options
from ..machine import Machine, Raised
from ..objects import (
    FACTORY,
    FIELDS,
    OPAQUE,
    UNSUPPORTED,
    VIEW_OF,
    Assumed,
    Bound,
    Class,
    Descriptor,
    Dict,
    Either,
    Entries,
    External,
    Function,
    List,
    Module,
    Native,
    Object,
    Range,
    Ratio,
    Super,
)
from ..scopes import force, is_known_without_source
from .registry import BASES, model_class, native

_COLLECTION = ("Iterable", "Sized", "Collection", "Container")
_SEQUENCE = ("Sequence", "Reversible", *_COLLECTION)
_KINDS: dict[type, tuple[str, ...]] = {
    Int: ("int", "Integral", "Number", "Real"),
    Ratio: ("float", "Number", "Real"),
    Assumed: ("bool", "int"),
    Dict: ("dict", "Dict", "Mapping", "MutableMapping", *_COLLECTION),
    Range: ("range", *_SEQUENCE),
    Slice: ("slice",),
    DType: ("dtype",),
    Device: ("device",),
    Function: ("FunctionType", "Callable"),
    Bound: ("MethodType", "Callable"),
    Class: ("type", "Callable"),
    Module: ("ModuleType",),
}
_PLAIN_KINDS = {
    "bool": ("bool", "int", "Integral", "Number"),
    "float": _KINDS[Ratio],
    "str": ("str", *_SEQUENCE),
    "tuple": ("tuple", "Tuple", *_SEQUENCE),
    "size": ("Size", "tuple", "Tuple", *_SEQUENCE),
    "list": ("list", "List", "MutableSequence", *_SEQUENCE),
    "set": ("set", "Set", *_COLLECTION),
    "iterator": ("Iterator", "Generator", "Iterable"),
    "tensor": ("Tensor", "Variable", *_COLLECTION),
    "parameter": ("Parameter", "Tensor", "Variable", *_COLLECTION),
    "array": ("ndarray", *_COLLECTION),
}
_PROTOCOLS = {"Iterable": "__iter__", "Callable": "__call__", "Sized": "__len__"}
# These tell apart what is held alike here.
_UNDECIDED = frozenset(["Hashable", "frozenset", "AbstractSet", "MutableSet", "Complex", "Rational"])
_OF_SCALARS = frozenset(
    ["ndarray", "generic", "number", "floating", "integer", "float", "Number", "Real", "Integral"]
)
_CLASS_NAMES = {
    "Tensor": "torch.Tensor", "Size": "torch.Size", "Parameter": "torch.nn.Parameter", "dtype": "torch.dtype",
    "device": "torch.device", "ndarray": "numpy.ndarray",
}  # fmt: skip
# The layers that derive from a base class, besides the lazy form of each.
_FAMILIES = {
    "_BatchNorm": re.compile(r"(Sync)?BatchNorm"),
    "_ConvNd": re.compile("Conv"),
    "_InstanceNorm": re.compile("InstanceNorm"),
    "_DropoutNd": re.compile(r"\w*Dropout"),
    "RNNBase": re.compile("(RNN|GRU|LSTM)$"),
    "RNNCellBase": re.compile("(RNN|GRU|LSTM)Cell"),
    "Hardtanh": re.compile("ReLU6"),
    "Upsample": re.compile("Upsampling"),
}


def _kinds(value: Value) -> tuple[str, ...] | None:
    """The short names of a plain value's class and its ancestors."""
    if isinstance(value, Const):
        name = type(value.value).__name__
        return _PLAIN_KINDS.get(name, (name,))
    if isinstance(value, Scalar | Seq | List | Tensor):
        return _PLAIN_KINDS.get(value.kind, (value.kind,))
    return _KINDS.get(type(value))


def _derives(ancestors: tuple[Class | External, ...], cls: Value) -> Value:
    if cls in ancestors or cls == External("object"):
        return TRUE
    if isinstance(cls, External) and cls.name.startswith("torch.nn."):
        names = [each.name[len("torch.nn.") :] for each in ancestors if each.name.startswith("torch.nn.")]
        short = cls.name.rpartition(".")[2]
        if f"Lazy{short}" in names:
            return BOOL  # some become that class only when they are first called
        if family := _FAMILIES.get(short):
            return truth(any(family.match(name.removeprefix("Lazy")) for name in names))
    is_open = any(
        isinstance(ancestor, External)
        and ancestor.name not in BASES
        and not ancestor.name.startswith("torch.nn.")
        for ancestor in ancestors
    )
    is_private = isinstance(cls, External) and "._" in cls.name
    return BOOL if is_private or (is_open and not isinstance(cls, Class)) else FALSE


def _may_be(tensor: Tensor, short: str) -> bool:
    """Whether the class is one that its kind does not settle."""
    if tensor.kind != "array":
        return short in LEGACY_TYPES
    may_be_scalar = not any(isinstance(axis, Dim) for axis in tensor.shape)
    return (may_be_scalar and short in _OF_SCALARS) or (not tensor.device and short in ("ndarray", "Tensor"))


@native("isinstance")
def is_instance(m: Machine, value: Value, cls: Value) -> Value:
    if isinstance(cls, Seq):
        return any_of(is_instance(m, value, option) for option in cls.items)
    if isinstance(value, Either):
        return join_all(is_instance(m, option, cls) for option in value.options)
    if cls == NONE:
        return truth(value == NONE) if not isinstance(value, Unknown) else BOOL
    if isinstance(value, Unknown) or not isinstance(cls, Class | External):
        return BOOL
    short = cls.name.rpartition(".")[2]
    if isinstance(value, Object):
        if isinstance(cls, External) and short in _PROTOCOLS:
            return truth(m.find_attribute(value, _PROTOCOLS[short]) is not None)
        if FIELDS in value.attributes and value.cls == External("object"):
            return BOOL
        plain = (_KINDS[Dict],) * value.is_a("dict") + tuple(
            _PLAIN_KINDS[kind] for kind in ("list", "tuple") if value.is_a(kind)
        )
        return (
            TRUE
            if isinstance(cls, External) and any(short in kinds for kinds in plain)
            else _derives(value.ancestors, cls)
        )
    if isinstance(value, External):
        return (
            truth(value.name.rpartition(".")[2][0].isupper())
            if short == "type"
            else truth(short == "Callable")
        )
    if isinstance(value, Native):
        if "func" in value.attributes:
            return truth(short in ("partial", "Callable"))
        return BOOL if short in ("partial", "FunctionType") else truth(short == "Callable")
    kinds = _kinds(value)
    if kinds is None or (
        isinstance(value, Tensor)
        and short.endswith(("Tensor", "Parameter"))
        and short not in kinds
        and value.dtype is None
    ):
        return BOOL
    if short in _UNDECIDED or (isinstance(value, Tensor) and _may_be(value, short)):
        return BOOL
    if short == "defaultdict" and isinstance(value, Dict):
        return truth(FACTORY in value.attributes)
    return truth(isinstance(cls, External) and (short in kinds or short == "object"))


@native("issubclass")
def is_subclass(m: Machine, cls: Value, base: Value) -> Value:
    if isinstance(base, Seq):
        return any_of(is_subclass(m, cls, option) for option in base.items)
    known = isinstance(cls, Class | External) and isinstance(base, Class | External)
    return _derives(ancestors_of(cls), base) if known else BOOL


@native("torch.is_tensor")
def is_tensor(m: Machine, value: Value) -> Value:
    return is_instance(m, value, External("torch.Tensor"))


@native("inspect.isclass")
def is_class(m: Machine, value: Value) -> Value:
    return is_instance(m, value, External("type"))


@native("inspect.isfunction")
def is_function(m: Machine, value: Value) -> Value:
    return is_instance(m, value, External("types.FunctionType"))


@native("callable")
def is_callable(m: Machine, value: Value) -> Value:
    return is_instance(m, value, External("typing.Callable"))


@native("type")
def type_of(m: Machine, value: Value) -> Value:
    if isinstance(value, Object):
        return value.cls
    kinds = _kinds(value)
    if kinds is None or (isinstance(value, Tensor) and _may_be(value, "ndarray")):
        return Unknown("its class is not known")
    return External(_CLASS_NAMES.get(kinds[0], kinds[0]))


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
        m.unsure += 1
        return name if isinstance(name, Unknown) else Unknown("the attribute's name is not known")
    if default is None:
        return m.attribute(owner, text)
    if isinstance(owner, Object) and FIELDS in owner.attributes and raw_attribute(m, owner, text) is None:
        return default
    return join_all(_probe(m, option, text) or default for option in options(owner))


def _probe(m: Machine, owner: Value, name: str) -> Value | None:
    """The attribute, for code that is ready for it to be missing."""
    m.trying += 1
    try:
        found = m.find_attribute(owner, name)
    except Raised:
        return None
    finally:
        m.trying -= 1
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
        set_any_attribute(m, owner, value)
    return NONE


@native("delattr", "object.__delattr__")
def delete_named(m: Machine, owner: Value, name: Value) -> Value:
    if isinstance(owner, Object) and (text := text_of(name)):
        m.trail.write(owner.attributes, text, None)
    return NONE


@native("object.__setattr__")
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
    is_open = OPAQUE in owner.attributes or FIELDS in owner.attributes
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
    if not text or not importer.package or importer.path == m.path or is_known_without_source(text):
        return Unknown("it depends on what is installed")
    return Unknown("it is a module's description") if m.world.find(text, importer.path, 0) else NONE
