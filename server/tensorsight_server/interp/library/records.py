"""Objects that are nothing but fields: dataclasses, named tuples, namespaces and parsed arguments."""

import ast
from typing import NamedTuple

from ...dims import Origin
from ...values import FALSE, NONE, TRUE, Const, Int, Seq, Unknown, Value, truth
from ..assignment import name_size
from ..attributes import set_attribute, user_member
from ..classes import new_object
from ..constants import text_of
from ..joining import is_fixed, join
from ..machine import Machine
from ..objects import (
    ANY_KEYWORDS,
    CONTENT,
    FIELDS,
    OPAQUE,
    Class,
    Entries,
    External,
    Keywords,
    Native,
    Object,
    Scope,
)
from ..sequences import item_at
from ..settings import setting_by_name
from .builtins import content
from .collections import NAMED_TUPLE
from .registry import gives, members, model_class, native

_FIELD, _MISSING = External("dataclasses.Field"), External("dataclasses.MISSING")
_PARSER, _TUPLE = "argparse.ArgumentParser", NAMED_TUPLE
_BY_KEYWORD, _DEFAULTS = "<kw_only>", "<defaults>"  # kept among a class's hooks

for _name in (_FIELD.name, _MISSING.name, _PARSER, "argparse.Namespace", "types.SimpleNamespace"):
    model_class(_name)
model_class(_TUPLE, "tuple")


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


def _with_fields(cls: External, fields: Keywords) -> Object:
    return Object(cls, (cls,), dict(fields))


@native("dataclasses.dataclass", "attr.define", "attrs.define")
def dataclass(m: Machine, cls: Value | None = None, **options: Value) -> Value:
    if cls is None:
        return Native(lambda m, cls: dataclass(m, cls, **options))
    if isinstance(cls, Class):
        cls.record, cls.hooks[_BY_KEYWORD] = "dataclass", options.get("kw_only")
    return cls


@native("dataclasses.field")
def field(m: Machine, **options: Value) -> Value:
    return _with_fields(_FIELD, options)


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
        cls.hooks["<fields>"] = Seq(tuple(_with_fields(_FIELD, options) for options in described))
    return cls.hooks["<fields>"] or NONE


@native("dataclasses.is_dataclass")
def is_dataclass(m: Machine, value: Value) -> Value:
    cls = _class_of(value)
    known = cls is not None and any(
        isinstance(one, Class) and one.record == "dataclass" for one in cls.ancestors
    )
    return truth(None if isinstance(value, Unknown) else known)


@native("dataclasses.asdict", f"{_TUPLE}._asdict")
def as_dict(m: Machine, value: Value) -> Value:
    cls = _class_of(value)
    if cls is None:
        return Unknown("its class is not known")
    return m.new_dict(
        Entries({Const(one.name): m.attribute(value, one.name) for one in record_fields(m, cls)})
    )


@native("dataclasses.replace", f"{_TUPLE}._replace")
def replaced(m: Machine, value: Value, /, **changes: Value) -> Value:
    cls = _class_of(value)
    if cls is None:
        return Unknown("its class is not known")
    kept = {one.name: m.attribute(value, one.name) for one in record_fields(m, cls) if one.is_argument}
    return m.call(cls, (), ({} if ANY_KEYWORDS in changes else kept) | changes)


def _named(m: Machine, owner: Object, name: str, value: Value) -> Value:
    return (
        Int(name_size(value.dim, name, Origin(m.site.location), owner)) if isinstance(value, Int) else value
    )


@native("<record>.__init__")
def initialise(m: Machine, instance: Object, /, *args: Value, **kwargs: Value) -> Value:
    assert isinstance(instance.cls, Class)
    listed = record_fields(m, instance.cls)
    names = [one.name for one in listed if one.is_argument and one.is_positional]
    given = dict(zip(names, args, strict=False)) if is_fixed(args) else {ANY_KEYWORDS: NONE}
    given |= kwargs
    values, passed_on = [], []
    for one in listed:
        value = given.get(one.name)
        if value is None and ANY_KEYWORDS in given:
            value = Unknown("it may come from arguments that are not known")
        value = value or one.default or (one.factory and m.call(one.factory))
        if value and one.node and _marker(one.node) == "InitVar":
            passed_on.append(value)
        elif value:
            values.append(value := _named(m, instance, one.name, value))
            set_attribute(m, instance, one.name, value)
    if instance.is_a(_TUPLE):
        m.trail.write(instance.attributes, CONTENT, Seq(tuple(values), "tuple", tuple(names[: len(values)])))
    elif finish := user_member(m, instance.ancestors, "__post_init__"):
        m.call(finish, (instance, *passed_on))
    return NONE


@native("collections.namedtuple")
def named_tuple(m: Machine, name: Value, names: Value, **options: Value) -> Value:
    text = text_of(names)
    listed = text.replace(",", " ").split() if text else [text_of(item) for item in m.items(names)]
    if None in listed:
        return Unknown("its fields are not known")
    cls = Class(text_of(name) or "tuple", Scope(m.frame.scope.module, None), None, record="tuple")
    cls.ancestors, cls.tuple_fields = (cls, External(_TUPLE), External("tuple")), tuple(filter(None, listed))
    defaults = options.get("defaults", NONE)
    cls.hooks[_DEFAULTS] = Seq(() if defaults == NONE else m.items(defaults))
    return cls


@native("types.SimpleNamespace.__init__", "argparse.Namespace.__init__")
def namespace(m: Machine, instance: Object, /, **kwargs: Value) -> Value:
    for name, value in kwargs.items():
        m.trail.write(
            instance.attributes, OPAQUE if name == ANY_KEYWORDS else name, _named(m, instance, name, value)
        )
    return NONE


gives(NONE, *members(_PARSER, "__init__ print_help error"))


@native(*members(_PARSER, "add_argument_group add_mutually_exclusive_group add_subparsers add_parser"))
def same_parser(m: Machine, parser: Object, *args: Value, **kwargs: Value) -> Value:
    return parser


@native(f"{_PARSER}.add_argument")
def add_argument(m: Machine, parser: Object, *flags: Value, **options: Value) -> Value:
    texts = [text_of(flag) or "" for flag in flags]
    name = text_of(options.get("dest")) or next(
        (text for text in texts if text.startswith("--")), texts[0] if texts else ""
    )
    name = name.lstrip("-").replace("-", "_")
    action, kind = text_of(options.get("action")), options.get("type")
    value = options.get("default") or {"store_true": FALSE, "store_false": TRUE}.get(action or "")
    if isinstance(value, Const) and isinstance(value.value, str) and kind:
        value = m.call(kind, (value,))
    if value is None and (
        options.get("required", FALSE) != FALSE or not any(text.startswith("-") for text in texts)
    ):
        is_size = kind == External("int") and "nargs" not in options
        value = (
            setting_by_name(m, name, Origin(m.site.location))
            if is_size
            else Unknown(f"`{name}` has no default")
        )
    value = _named(m, parser, name, value or NONE)
    if earlier := parser.attributes.get(name):
        # The first default counts, unless it came from `set_defaults` or belongs to another subcommand.
        value = join(earlier, value) if "default" in options else earlier
    m.trail.write(parser.attributes, name or OPAQUE, value)
    return NONE


@native(f"{_PARSER}.set_defaults")
def set_defaults(m: Machine, parser: Object, /, **defaults: Value) -> Value:
    return namespace(m, parser, **defaults)


@native(f"{_PARSER}.parse_args")
def parse_args(m: Machine, parser: Object, args: Value = NONE, namespace: Value = NONE) -> Value:
    """The defaults. An attribute without one may have been added by code that is not followed."""
    parsed = new_object(m, External("argparse.Namespace"))
    if args != NONE and m.items(args):
        parsed.attributes[FIELDS] = TRUE
        return parsed
    for name, value in {**parser.attributes, OPAQUE: NONE}.items():
        m.trail.write(parsed.attributes, name, value)
    return parsed


@native(f"{_PARSER}.parse_known_args")
def parse_known_args(m: Machine, parser: Object, args: Value = NONE) -> Value:
    return Seq((parse_args(m, parser, args), Unknown("they are the arguments left over")))
