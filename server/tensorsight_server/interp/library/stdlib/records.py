"""Objects that are nothing but fields: dataclasses, named tuples and namespaces."""

import ast
from typing import NamedTuple

from ....dims import SizeOrigin, symbol
from ....values import FALSE, NONE, TRUE, Const, Int, Seq, Tensor, Unknown, Value, truth
from ...core.constants import text_of
from ...core.containers import ANY_KEYWORDS, CONTENT, MAYBE_MISSING, Entries, Keywords
from ...core.joining import is_fixed
from ...core.machine import Machine
from ...core.natives import model_class, native
from ...core.objects import OPAQUE, Class, External, Function, Native, Object, Scope
from ...core.sequences import item_at
from ...heuristics.conventions import OUTPUT_CLASS
from ...python.assignment import name_size
from ...python.attributes import set_attribute, user_member
from .builtins import content
from .collections import NAMED_TUPLE
from .instances import instance_of

_FIELD, _MISSING = External("dataclasses.Field"), External("dataclasses.MISSING")
_BY_KEYWORD, _DEFAULTS = "<kw_only>", "<defaults>"  # kept among a class's hooks

for _name in (_FIELD.name, _MISSING.name, "argparse.Namespace", "types.SimpleNamespace"):
    model_class(_name)
model_class(NAMED_TUPLE, "tuple")


class Field(NamedTuple):
    name: str
    node: ast.AnnAssign | None
    scope: Scope
    default: Value | None
    factory: Value | None = None
    is_argument: bool = True
    is_positional: bool = True


def record_fields(m: Machine, cls: Class) -> list[Field]:
    found: dict[str, Field] = {}
    for ancestor in reversed(cls.ancestors):
        if isinstance(ancestor, Class) and ancestor.record:
            defaults = content(ancestor.hooks.get(_DEFAULTS) or NONE)
            for at, name in enumerate(ancestor.tuple_fields, -len(ancestor.tuple_fields)):
                found[name] = Field(name, None, ancestor.scope, item_at(defaults, at))
            by_keyword = ancestor.hooks.get(_BY_KEYWORD) or FALSE
            for node in ancestor.node.body if ancestor.node else ():
                if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                    name, marker = node.target.id, _marker(node)
                    if marker == "KW_ONLY":
                        by_keyword = TRUE
                    elif marker != "ClassVar":
                        default = user_member(m, ancestor.ancestors, name)
                        found[name] = _field(name, node, ancestor.scope, default, by_keyword)
    return list(found.values())


def _marker(node: ast.AnnAssign) -> str | None:
    """The `ClassVar` of `typing.ClassVar[int]`."""
    head = node.annotation.value if isinstance(node.annotation, ast.Subscript) else node.annotation
    return getattr(head, "id", None) or getattr(head, "attr", None)


def _field(name: str, node: ast.AnnAssign, scope: Scope, default: Value | None, by_keyword: Value) -> Field:
    if not (isinstance(default, Object) and default.cls == _FIELD):
        return Field(name, node, scope, default, is_positional=by_keyword != TRUE)
    option = default.attributes.get
    flags = option("init") != FALSE, option("kw_only", by_keyword) != TRUE
    return Field(name, node, scope, option("default"), option("default_factory"), *flags)


@native("dataclasses.dataclass", "attr.define", "attrs.define")
def dataclass(m: Machine, cls: Value | None = None, **options: Value) -> Value:
    if cls is None:
        return Native(lambda m, cls: dataclass(m, cls, **options))
    if isinstance(cls, Class):
        cls.record, cls.hooks[_BY_KEYWORD] = "dataclass", options.get("kw_only")
    return cls


@native("dataclasses.field")
def field(m: Machine, **options: Value) -> Value:
    return instance_of(_FIELD, options)


def _class_of(value: Value) -> Class | None:
    cls = value.cls if isinstance(value, Object) else value
    return cls if isinstance(cls, Class) else None


@native("dataclasses.fields")
def fields(m: Machine, value: Value) -> Value:
    cls = _class_of(value)
    if cls is None:
        return Unknown("its class is not known")
    if "<fields>" not in cls.hooks:
        described = (
            {
                "name": Const(one.name),
                "default": one.default or _MISSING,
                "default_factory": one.factory or _MISSING,
            }
            for one in record_fields(m, cls)
        )
        cls.hooks["<fields>"] = Seq(tuple(instance_of(_FIELD, options) for options in described))
    return cls.hooks["<fields>"] or NONE


@native("dataclasses.is_dataclass")
def is_dataclass(m: Machine, value: Value) -> Value:
    cls = _class_of(value)
    known = cls is not None and any(
        isinstance(one, Class) and one.record == "dataclass" for one in cls.ancestors
    )
    return truth(None if isinstance(value, Unknown) else known)


@native("dataclasses.asdict", f"{NAMED_TUPLE}._asdict")
def as_dict(m: Machine, value: Value) -> Value:
    cls = _class_of(value)
    if cls is None:
        return Unknown("its class is not known")
    return m.new_dict(
        Entries({Const(one.name): m.attribute(value, one.name) for one in record_fields(m, cls)})
    )


@native("dataclasses.replace", f"{NAMED_TUPLE}._replace")
def replaced(m: Machine, value: Value, /, **changes: Value) -> Value:
    cls = _class_of(value)
    if cls is None:
        return Unknown("its class is not known")
    kept = {one.name: m.attribute(value, one.name) for one in record_fields(m, cls) if one.is_argument}
    return m.call(cls, (), ({} if ANY_KEYWORDS in changes else kept) | changes)


def as_field(m: Machine, owner: Object, name: str, value: Value) -> Value:
    return (
        Int(name_size(value.dim, name, SizeOrigin(m.site.location), owner))
        if isinstance(value, Int)
        else value
    )


@native("<record>.__init__")
def initialise(m: Machine, instance: Object, /, *args: Value, **kwargs: Value) -> Value:
    assert isinstance(instance.cls, Class)
    listed = record_fields(m, instance.cls)
    names = [one.name for one in listed if one.is_argument and one.is_positional]
    given = dict(zip(names, args, strict=False)) if is_fixed(args) else {ANY_KEYWORDS: NONE}
    given |= kwargs
    if _fill_output(m, instance, {one.name: given.get(one.name, one.default) for one in listed}, given):
        return NONE
    values, passed_on = [], []
    for one in listed:
        value = given.get(one.name)
        if value is None and ANY_KEYWORDS in given:
            value = Unknown("it may come from arguments that are not known")
        if isinstance(value, Unknown) and one.node and _marker(one.node) == "int" and not m.only_reports:
            value = Int(symbol(one.name, SizeOrigin(m.site.location), guessed=True))  # it keeps its name
        value = value or one.default or (one.factory and m.call(one.factory))
        if value and one.node and _marker(one.node) == "InitVar":
            passed_on.append(value)
        elif value:
            values.append(value := as_field(m, instance, one.name, value))
            set_attribute(m, instance, one.name, value)
    if instance.is_a(NAMED_TUPLE):
        m.trail.write(instance.attributes, CONTENT, Seq(tuple(values), "tuple", tuple(names[: len(values)])))
    elif finish := user_member(m, instance.ancestors, "__post_init__"):
        m.call(finish, (instance, *passed_on))
    return NONE


def _fill_output(m: Machine, instance: Object, fields: dict[str, Value | None], given: Keywords) -> bool:
    """Fills a model's output directly, in the usual case. Its own hooks take more steps than most layers."""
    finish = user_member(m, instance.ancestors, "__post_init__")
    home = finish.scope.owner if isinstance(finish, Function) else None
    if (
        not home
        or (home.scope.module.package, home.name) != OUTPUT_CLASS
        or not given.keys() <= fields.keys()
    ):
        return False
    if m.owns(home.scope.module):  # its lines are the ones that want shapes
        return False
    kinds = {type(value) for value in fields.values() if value != NONE}
    if Tensor not in kinds or not kinds <= {Tensor, Seq, Object, Unknown}:
        return False
    for name, value in fields.items():
        m.trail.write(instance.attributes, name, value)
    known: dict[Value, Value] = {
        Const(name): MAYBE_MISSING if isinstance(value, Unknown) else value
        for name, value in fields.items()
        if value and value != NONE
    }
    m.trail.write(instance.attributes, CONTENT, Entries(known))
    return True


@native("collections.namedtuple")
def named_tuple(m: Machine, name: Value, names: Value, **options: Value) -> Value:
    text = text_of(names)
    listed = text.replace(",", " ").split() if text else [text_of(item) for item in m.items(names)]
    if None in listed:
        return Unknown("its fields are not known")
    cls = Class(text_of(name) or "tuple", Scope(m.frame.scope.module, None), None, record="tuple")
    cls.ancestors, cls.tuple_fields = (
        (cls, External(NAMED_TUPLE), External("tuple")),
        tuple(filter(None, listed)),
    )
    defaults = options.get("defaults", NONE)
    cls.hooks[_DEFAULTS] = Seq(() if defaults == NONE else m.items(defaults))
    return cls


@native("types.SimpleNamespace.__init__", "argparse.Namespace.__init__")
def namespace(m: Machine, instance: Object, /, **kwargs: Value) -> Value:
    for name, value in kwargs.items():
        m.trail.write(
            instance.attributes, OPAQUE if name == ANY_KEYWORDS else name, as_field(m, instance, name, value)
        )
    return NONE
