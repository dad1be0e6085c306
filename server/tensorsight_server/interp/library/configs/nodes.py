"""OmegaConf's `DictConfig` and `ListConfig`: trees whose texts may refer to each other, as `${model.width}`.

A reference is resolved when it is read, so it follows later changes. Resolvers such as `${oc.env:NAME}` are
never run. A node's items are read only through `read`.
"""

import re

from ....syntax.mentions import mentions
from ....values import BOOL, FALSE, NONE, TRUE, Const, Int, Seq, Unknown, Value, truth
from ...core.constants import TEXT, as_key, constant, text_of
from ...core.containers import MAYBE_MISSING, Dict, Entries, ItemRun, Items, List
from ...core.joining import count_items, join
from ...core.machine import Machine
from ...core.natives import ALIASES, CONSTANTS, NATIVES, gives, members, model_class, native
from ...core.objects import OPAQUE, Class, Either, External, Object
from ...core.sequences import item_at, some_items
from ...python.attributes import ABSENT
from ...python.classes import new_object
from ...python.expressions import mapping_entries
from ...python.subscripts import entry, keys_of, missing, sequence_item, with_entry, with_item
from ..stdlib import lists  # noqa: F401  (its methods serve `ListConfig` too)
from ..stdlib.builtins import content, iterator
from ..stdlib.numbers import to_float
from ..stdlib.records import record_fields
from ..stdlib.texts import to_text

DICT, LIST = "omegaconf.DictConfig", "omegaconf.ListConfig"
MISSING = Const("???")
_ENTRIES, _PARENT = "<entries>", "<parent>"
_FLOATS = "<floats>"  # the fields that a dataclass declares as floats, to which integers are converted
_REFERENCE = re.compile(r"\$\{ *([\w.\[\]-]+) *\}")
_MAX_DEPTH = 24  # of nesting, and of references to references
_TOO_DEEP = Unknown("it is nested too deeply, or refers to itself")
CHANGED = Unknown("the config was changed in a way that is not followed")

model_class("collections.abc.Sequence")
model_class(DICT, "collections.abc.Mapping")
model_class(LIST, "collections.abc.Sequence")
ALIASES.update({"omegaconf.dictconfig.DictConfig": DICT, "omegaconf.listconfig.ListConfig": LIST})
CONSTANTS["omegaconf.MISSING"] = MISSING.value


def is_dict(value: Value | None) -> bool:
    return isinstance(value, Object) and value.is_a(DICT)


def is_node(value: Value | None) -> bool:
    return isinstance(value, Object) and (value.is_a(DICT) or value.is_a(LIST))


def is_structured(value: Value) -> bool:
    """Whether any part of the tree was made from a dataclass."""
    if not isinstance(value, Object) or not is_node(value):
        return False
    return _FLOATS in value.attributes or any(
        map(is_structured, (*stored(value).known.values(), *content(value)))
    )


def stored(node: Value) -> Entries:
    """With references as they are written."""
    held = (
        node.attributes.get(_ENTRIES) if isinstance(node, Object) and OPAQUE not in node.attributes else None
    )
    return held if isinstance(held, Entries) else Entries({}, node if isinstance(node, Unknown) else CHANGED)


def store(m: Machine, node: Object, entries: Entries) -> None:
    m.trail.write(node.attributes, _ENTRIES, entries)


def _new(m: Machine, kind: str, parent: Value | None) -> Object:
    made = new_object(m, External(kind))
    m.trail.write(made.attributes, _PARENT, parent)
    return made


def parent_of(node: Value) -> Value | None:
    return node.attributes.get(_PARENT) if isinstance(node, Object) else None


def _dataclass(value: Value) -> Class | None:
    cls = value.cls if isinstance(value, Object) else value
    return cls if isinstance(cls, Class) and cls.record == "dataclass" else None


def as_node(m: Machine, value: Value, parent: Value | None = None, depth: int = 0) -> Value:
    """A container, a dataclass or a node becomes a new tree. Anything else stays as it is."""
    if depth > _MAX_DEPTH:
        return _TOO_DEEP
    if isinstance(value, ItemRun):
        return ItemRun(tuple(as_node(m, item, parent, depth + 1) for item in value.items), value.count)
    if isinstance(value, Seq | List) or (isinstance(value, Object) and value.is_a(LIST)):
        made = _new(m, LIST, parent)
        m.set_items(made, tuple(as_node(m, item, made, depth + 1) for item in content(value)))
        return made
    floats: Value | None
    if cls := _dataclass(value):
        entries, floats = _fields(m, cls, value)
    elif isinstance(value, Dict):
        entries, floats = value.entries, None
    elif isinstance(value, Object) and value.is_a(DICT):
        entries, floats = stored(value), value.attributes.get(_FLOATS)
    else:
        return value
    m.budget.spend()
    made = _new(m, DICT, parent)
    m.trail.write(made.attributes, _FLOATS, floats)
    known = {
        key: _typed(m, made, key, as_node(m, held, made, depth + 1)) for key, held in entries.known.items()
    }
    store(m, made, Entries(known, entries.others and CHANGED))
    return made


def _fields(m: Machine, cls: Class, value: Value) -> tuple[Entries, Seq]:
    known: dict[Value, Value] = {}
    floats: list[Value] = []
    for field in record_fields(m, cls):
        given = m.find_attribute(value, field.name) if isinstance(value, Object) else field.default
        known[Const(field.name)] = given or (field.factory and m.call(field.factory)) or MISSING
        if field.node and "float" in mentions(field.node.annotation).names:
            floats.append(Const(field.name))
    return Entries(known), Seq(tuple(floats))


def _typed(m: Machine, node: Object, key: Value, value: Value) -> Value:
    if key not in content(node.attributes.get(_FLOATS, NONE)):
        return value
    if isinstance(value, Object) and value.is_a(LIST):
        m.set_items(value, tuple(_typed(m, node, key, item) for item in content(value)))
    return to_float(m, value) if isinstance(value, Int) else value


def read(m: Machine, node: Value, held: Value, depth: int = 0) -> Value:
    """What a value of this node stands for."""
    if isinstance(held, ItemRun):
        return ItemRun(tuple(read(m, node, item, depth) for item in held.items), held.count)
    if isinstance(held, Object) and held.is_a(LIST) and any(map(_is_indirect, content(held))):
        resolved = _new(m, LIST, node)  # rules read a list's items directly
        m.set_items(resolved, tuple(read(m, held, item, depth + 1) for item in content(held)))
        return resolved
    if held == TEXT:
        return Unknown("it is a text that may refer to any value")
    if held == MISSING:
        m.root.assumed = True
        return Unknown("it must be given on the command line, which may change other values too")
    text = text_of(held)
    if text is None or "${" not in text:
        return held
    m.budget.spend()
    if depth > _MAX_DEPTH:
        return _TOO_DEEP
    if whole := _REFERENCE.fullmatch(text):
        return select(m, node, whole[1], depth + 1) or Unknown(f"`{text}` refers to nothing")
    parts = _REFERENCE.split(text)
    if "${" in "".join(parts[::2]) or "\\" in text:
        return Unknown("it comes from a resolver, which is never run")
    texts = [
        text_of(to_text(m, select(m, node, part, depth + 1) or TEXT)) if at % 2 else part
        for at, part in enumerate(parts)
    ]
    return TEXT if None in texts else constant("".join(filter(None, texts)))


def _is_indirect(held: Value) -> bool:
    if isinstance(held, Object) and held.is_a(LIST):
        return any(map(_is_indirect, content(held)))
    return held == MISSING or "${" in (text_of(held) or "")


def split_key(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path)


def select(m: Machine, node: Value, path: str, depth: int = 0) -> Value | None:
    """From the root. After a leading dot, from this node, and one level up for each further dot."""
    dots = len(path) - len(path.lstrip("."))
    while dots != 1 and (parent := parent_of(node)):
        node, dots = parent, dots - 1
    found: Value | None = node
    for key in split_key(path):
        if not isinstance(found, Object) or not is_node(found):
            return found if isinstance(found, Unknown) else None
        if is_dict(found):
            held = entry(m, stored(found), Const(key))
        else:
            held = item_at(content(found), int(key[:9])) if key.isdecimal() else None
        found = held and read(m, found, held, depth)
    return found


def merge_into(m: Machine, node: Object, other: Value) -> None:
    """Dicts are merged key by key. Anything else takes the place of what was there."""
    other = other if is_dict(other) else as_node(m, other)
    added = stored(other)
    if added.others:
        store(m, node, Entries({}, added.others))
    for key, value in added.known.items():
        before = stored(node).known.get(key)
        if before and is_dict(value) and "${" in (text_of(before) or ""):
            put(m, node, key, read(m, node, before))
            before = stored(node).known[key]
        if isinstance(before, Object) and is_dict(before) and is_dict(value):
            merge_into(m, before, value)
        elif is_dict(value) and isinstance(unknown := before or stored(node).others, Unknown | Either):
            put(m, node, key, m.new_dict(Entries(stored(value).known, unknown)))
        elif value != MISSING or before is None:
            put(m, node, key, value)


def as_plain(m: Machine, node: Value, resolve: bool, depth: int = 0) -> Value:
    def convert(held: Value) -> Value:
        return as_plain(m, read(m, node, held) if resolve and held != MISSING else held, resolve, depth + 1)

    if isinstance(node, ItemRun):
        return ItemRun(tuple(as_plain(m, item, resolve, depth + 1) for item in node.items), node.count)
    if not is_node(node):
        return node
    m.budget.spend()
    if depth > _MAX_DEPTH:
        return _TOO_DEEP
    if not is_dict(node):
        return m.new_list(tuple(map(convert, content(node))))
    entries = stored(node)
    return m.new_dict(Entries({key: convert(held) for key, held in entries.known.items()}, entries.others))


@native(DICT, LIST)
def construct(m: Machine, content: Value) -> Value:
    return as_node(m, content)


@native(*members(DICT, "__setattr__ __setitem__"))
def put(m: Machine, node: Object, key: Value, value: Value) -> Value:
    store(m, node, with_entry(stored(node), key, _typed(m, node, key, as_node(m, value, node))))
    return NONE


@native(f"{DICT}.__getattr__")
def attribute(m: Machine, node: Object, name: Value) -> Value:
    held = entry(m, stored(node), name)
    return read(m, node, held) if held else ABSENT


@native(f"{DICT}.__getitem__")
def item(m: Machine, node: Object, key: Value) -> Value:
    found = attribute(m, node, key)
    return missing(m, "KeyError") if found is ABSENT else found


@native(f"{DICT}.get")
def get(m: Machine, node: Object, key: Value, default_value: Value = NONE) -> Value:
    verdict = contains(m, node, key)
    if verdict == FALSE:
        return default_value
    return item(m, node, key) if verdict == TRUE else join(item(m, node, key), default_value)


@native(f"{DICT}.__contains__")
def contains(m: Machine, node: Object, key: Value) -> Value:
    entries, known = stored(node), as_key(key)
    held = entries.known.get(known) if known else None
    is_open = held is MAYBE_MISSING or (held is None and (entries.others or not known))
    return BOOL if is_open else truth(held is not None and held != MISSING)


@native(*members(DICT, "pop __delitem__"))
def pop(m: Machine, node: Object, key: Value, default: Value = NONE) -> Value:
    found, entries, known = get(m, node, key, default), stored(node), as_key(key)
    kept = {name: held for name, held in entries.known.items() if name != known}
    store(m, node, Entries(kept, entries.others) if known else Entries({}, CHANGED))
    return found


@native(f"{DICT}.setdefault")
def set_default(m: Machine, node: Object, key: Value, default: Value = NONE) -> Value:
    put(m, node, key, get(m, node, key, default))
    return item(m, node, key)


@native(f"{DICT}.update")
def update(m: Machine, node: Object, source: Value = NONE, /, **kwargs: Value) -> Value:
    added = mapping_entries(m, m.call(External("dict"), (source,), kwargs))
    if added.others:
        store(m, node, Entries({}, added.others))
    for key, value in added.known.items():
        put(m, node, key, value)
    return NONE


@native(*members(DICT, "keys __iter__"))
def keys(m: Machine, node: Object) -> Value:
    return m.new_list(keys_of(stored(node)))


@native(f"{DICT}.values")
def values(m: Machine, node: Object) -> Value:
    entries = stored(node)
    others = some_items(entries.others) if entries.others else ()
    return m.new_list((*(read(m, node, held) for held in entries.known.values()), *others))


@native(f"{DICT}.__len__", f"{LIST}.__len__")
def length(m: Machine, node: Object) -> Value:
    return Int(count_items(keys_of(stored(node)) if is_dict(node) else content(node)))


@native(f"{DICT}.copy", f"{LIST}.copy")
def copied(m: Machine, node: Object) -> Value:
    return as_node(m, node, parent_of(node))


def _items(m: Machine, node: Object) -> Items:
    return tuple(read(m, node, held) for held in content(node))


@native(f"{LIST}.__iter__")
def iterate(m: Machine, node: Object) -> Value:
    return iterator(m, _items(m, node))


@native(f"{LIST}.__getitem__")
def list_item(m: Machine, node: Object, index: Value) -> Value:
    return sequence_item(m, m.new_list(_items(m, node)), index)


@native(f"{LIST}.__setitem__", f"{LIST}.__delitem__")
def set_list_item(m: Machine, node: Object, index: Value, value: Value | None = None) -> Value:
    m.set_items(node, with_item(m, content(node), index, value and as_node(m, value, node)))
    return NONE


@native(f"{LIST}.__add__")
def added(m: Machine, node: Object, other: Value) -> Value:
    return as_node(m, Seq(_items(m, node) + m.items(other)))


@native(f"{LIST}.__radd__")
def added_to(m: Machine, node: Object, other: Value) -> Value:
    return as_node(m, Seq(m.items(other) + _items(m, node)))


for _name in ("append", "extend", "insert", "pop", "remove", "reverse", "sort", "clear", "index"):
    NATIVES[f"{LIST}.{_name}"] = NATIVES[f"list.{_name}"]
gives(BOOL, f"{DICT}.__eq__", f"{LIST}.__eq__")
