"""Indexing and iterating over any value."""

from functools import partial

from ... import rules
from ...dims import Dim, symbol
from ...values import NONE, Const, Int, Rest, Seq, Slice, Tensor, Unknown, Value, size_of
from ..core.budget import MAX_ITEMS
from ..core.constants import TEXT, NotConstant, as_key, constant, plain, text_of
from ..core.containers import (
    CONTENT,
    FACTORY,
    MAYBE_MISSING,
    NO_ENTRIES,
    REGISTRY,
    VIEW_OF,
    Dict,
    Entries,
    ItemRun,
    Items,
    List,
    Range,
)
from ..core.joining import is_fixed, join, join_all, present, typical_item
from ..core.machine import Machine
from ..core.objects import ONE_OF_MANY, OPAQUE, UNSUPPORTED, Bound, Class, Either, External, Object
from ..core.path import Raised
from ..core.sequences import counter, item_at, known_int, range_items, slice_items, some_items
from ..heuristics.size_settings import is_open_config, is_untyped_setting
from .attributes import store_on_unknown
from .forking import for_each_option, fork_values
from .rule_bridge import call_tensor_method, finish, operand, tensor_unary
from .scopes import registered


def get_item(m: Machine, owner: Value, index: Value) -> Value:
    owner = present(owner)
    if isinstance(owner, Tensor):
        return finish(m, rules.get_item(m.site, owner, operand(m, index)), m.site)
    if isinstance(owner, Seq | List):
        return sequence_item(m, owner, index)
    if isinstance(owner, Dict):
        found = entry(m, owner.entries, index)
        if isinstance(found, Unknown) and REGISTRY in owner.attributes and (name := text_of(index)):
            found = registered(m, owner.attributes[REGISTRY], name) or found
        if FACTORY in owner.attributes and as_key(index) not in owner.entries.known:
            set_item(m, owner, index, found := found or m.call(owner.attributes[FACTORY]))
        return found or missing(m, "KeyError")
    if (name := text_of(index)) and (is_open_config(owner) or is_untyped_setting(m, owner)):
        return m.attribute(owner, name)
    if isinstance(owner, Object):
        return m.call_method(owner, "__getitem__", index)
    if isinstance(owner, Either):
        return fork_values(m, [partial(get_item, m, option, index) for option in owner.options])
    if isinstance(owner, Range):
        return sequence_item(m, Seq(range_items(owner)), index)
    if isinstance(owner, Const) and isinstance(owner.value, str):
        try:
            parts = (index.start, index.stop, index.step) if isinstance(index, Slice) else None
            return constant(owner.value[slice(*map(plain, parts)) if parts else plain(index)])
        except (NotConstant, LookupError, TypeError, ValueError):
            return TEXT
    if isinstance(owner, External) and rules.has_function(f"{owner.name}.__getitem__"):
        return m.call_method(owner, "__getitem__", index)
    m.path.may_raise()
    if isinstance(owner, External) and not owner.name.startswith(
        ("typing.", "collections.", "torch.utils.data")
    ):
        return owner if "." not in owner.name else Unknown(f"`{owner.name}` is not followed")
    return owner if isinstance(owner, Unknown | Class | External) or owner == TEXT else UNSUPPORTED


def missing(m: Machine, kind: str) -> Value:
    if m.path.trying:
        raise Raised(kind)
    return Unknown("the key is missing" if kind == "KeyError" else "the index is out of range")


def sequence_item(m: Machine, owner: Seq | List, index: Value) -> Value:
    m.note_read(owner)
    items = owner.items
    if any(type(item) is Rest for item in items):
        items = _exposed(m, items, index)
    if isinstance(index, Slice):
        cut = slice_items(items, index)
        return Seq(cut, owner.kind) if isinstance(owner, Seq) else m.new_list(cut)
    position = known_int(index)
    if position is None:
        m.path.may_raise()
        return typical_item(items) if not isinstance(index, Unknown) or len(items) > 0 else index
    found = item_at(items, position)
    if m.only_reports and isinstance(found, Object) and not is_fixed(items) and found not in items:
        m.trail.write(found.attributes, ONE_OF_MANY, NONE)
    return missing(m, "IndexError") if found is None else m.current(found)


def _exposed(m: Machine, items: Items, index: Value) -> Items:
    """Indexing a shape of unknown length shows that the axes up to there exist."""
    if not all(isinstance(item, Int | Rest) for item in items):
        return items
    ends = [known_int(index.start), known_int(index.stop)] if isinstance(index, Slice) else [known_int(index)]
    shape = tuple(
        item.dim if isinstance(item, Int) else item for item in items if isinstance(item, Int | Rest)
    )
    tensor = Tensor(shape)
    for end in ends:
        if end is not None and (end or not isinstance(index, Slice)):
            axis = end - (isinstance(index, Slice) and end > 0)
            call_tensor_method(m, tensor, "size", (Int(Dim(axis)),), {}, m.site)
    return size_of(m.root.facts.shape(shape)).items


def entries_of(owner: Dict | Object) -> Entries:
    entries = owner.attributes.get(CONTENT, NO_ENTRIES)
    return entries if isinstance(entries, Entries) else Entries({}, UNSUPPORTED)


def entry(m: Machine, entries: Entries, index: Value) -> Value | None:
    """None if the key is certain to be missing."""
    key = as_key(index)
    if key is not None and key in entries.known:
        return m.current(entries.known[key])
    m.path.may_raise()
    if key is not None:
        return entries.others
    candidates = [*entries.known.values(), *([entries.others] if entries.others else [])]
    return join_all(candidates) if candidates else None


def with_entry(entries: Entries, index: Value, value: Value) -> Entries:
    key = as_key(index)
    if key is not None and (len(entries.known) < MAX_ITEMS or key in entries.known):
        return Entries(entries.known | {key: value}, entries.others)
    known = entries.known if key else {name: join(held, value) for name, held in entries.known.items()}
    return Entries(known, join(entries.others, value) if entries.others else value)


def store_entries(m: Machine, owner: Dict | Object, entries: Entries) -> None:
    before = entries_of(owner)
    m.trail.write(owner.attributes, CONTENT, entries)
    if viewed := owner.attributes.get(VIEW_OF):
        for key, value in entries.known.items():
            if (name := text_of(key)) and value is not before.known.get(key):
                m.trail.write(viewed.attributes, name, value)
        if entries.others:
            m.trail.write(viewed.attributes, OPAQUE, NONE)


def set_item(m: Machine, owner: Value, index: Value, value: Value) -> None:
    owner = present(owner)
    if isinstance(owner, Tensor):
        finish(m, rules.set_item(m.site, owner, operand(m, index), operand(m, value)), m.site, owner)
    elif isinstance(owner, Dict):
        store_entries(m, owner, with_entry(owner.entries, index, value))
    elif isinstance(owner, List):
        m.set_items(owner, with_item(m, owner.items, index, value))
    elif isinstance(owner, Object):
        m.call_method(owner, "__setitem__", index, value)
    elif isinstance(owner, Either):
        for_each_option(m, owner, lambda option: set_item(m, option, index, value))
    else:
        store_on_unknown(m, owner, value)


def with_item(m: Machine, items: Items, index: Value, value: Value | None) -> Items:
    """With None for the value, the item is deleted."""
    position = known_int(index)
    if (
        position is not None
        and -len(items) <= position < len(items)
        and is_fixed(items[: position + 1] if position >= 0 else items[position:])
    ):
        position %= len(items)
        return (*items[:position], *([value] if value else []), *items[position + 1 :])
    if isinstance(index, Slice):
        added = m.items(value) if value else ()
        try:
            changed = list(items)
            changed[plain(index.start) : plain(index.stop)] = added
            if is_fixed(items) and index.step == NONE:
                return tuple(changed)
        except (NotConstant, TypeError):
            pass
        return some_items(typical_item(items + added))
    if value is None:
        return some_items(typical_item(items))
    return tuple(_maybe_replaced(item, value) for item in items)


def _maybe_replaced(item: Value, value: Value) -> Value:
    if isinstance(item, ItemRun):
        return ItemRun(tuple(_maybe_replaced(inner, value) for inner in item.items), item.count)
    return Rest("one of its sizes was replaced") if isinstance(item, Rest) else join(item, value)


def items_of(m: Machine, value: Value) -> Items:
    value = present(value)
    if isinstance(value, Seq | List):
        m.note_read(value)
        return value.items
    if isinstance(value, Range):
        return range_items(value)
    if isinstance(value, Dict):
        return keys_of(value.entries)
    if isinstance(value, Tensor):
        return items_of(m, tensor_unary(m, "iter", value))
    if isinstance(value, Const) and isinstance(value.value, str):
        count = len(value.value)
        return tuple(map(Const, value.value)) if count <= MAX_ITEMS else (ItemRun((TEXT,), Dim(count)),)
    if isinstance(value, Either):
        return items_of(m, fork_values(m, [partial(_listed, m, option) for option in value.options]))
    if isinstance(value, Object):
        return _object_items(m, value)
    m.path.may_raise()
    return some_items(
        value if isinstance(value, Unknown) else Unknown("it is an item of something not followed")
    )


def _listed(m: Machine, value: Value) -> Value:
    """Lists of different lengths have a join, which tuples have not."""
    return Seq(items_of(m, value), "list")


def keys_of(entries: Entries) -> Items:
    keys = [
        ItemRun((key,), symbol(None, low=0, high=1)) if held is MAYBE_MISSING else key
        for key, held in entries.known.items()
    ]
    return (*keys, *(some_items(Unknown("it is a key that is not known")) if entries.others else ()))


def _object_items(m: Machine, value: Object) -> Items:
    if isinstance(start := m.find_attribute(value, "__iter__"), Bound):
        iterator = m.call(start)
        return (
            some_items(m.call_method(iterator, "__next__"))
            if isinstance(iterator, Object)
            else items_of(m, iterator)
        )
    return sample(m, value)


def sample(m: Machine, dataset: Value) -> Items:
    """The items of something that has a length and can be indexed."""
    length = m.call(External("len"), (dataset,))
    if not isinstance(length, Int):
        return some_items(Unknown("its length is not known"))
    return (ItemRun((get_item(m, dataset, Int(counter(length.dim))),), length.dim),)
