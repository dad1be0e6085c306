"""Dicts and their kin. An instance of a subclass keeps its entries in the same place as a dict does."""

from ....values import NONE, Const, Int, Seq, Unknown, Value
from ...core.constants import as_key
from ...core.containers import ANY_KEYWORDS, CONTENT, FACTORY, NO_ENTRIES, Dict, Entries, Items, Keywords
from ...core.joining import count_items, is_fixed, join, present, typical_item
from ...core.machine import Machine
from ...core.natives import ALIASES, members, model_class, native
from ...core.objects import UNSUPPORTED, Object
from ...core.sequences import some_items
from ...python.attributes import user_member
from ...python.comparisons import comparison
from ...python.module_tree import as_parameter
from ...python.subscripts import entries_of, entry, keys_of, missing, store_entries, with_entry
from .builtins import iterator

MODULE_DICT = "torch.nn.ModuleDict"
_DICTS = f"dict {MODULE_DICT}"
_MAPPING = "collections.abc.Mapping"

model_class("dict")
model_class(_MAPPING)
ALIASES.update(
    dict.fromkeys(["collections.OrderedDict", "typing.OrderedDict", "weakref.WeakKeyDictionary"], "dict")
)
ALIASES.update(
    dict.fromkeys(["collections.abc.MutableMapping", "typing.Mapping", "typing.MutableMapping"], _MAPPING)
)

Owner = Dict | Object


def _merged(m: Machine, entries: Entries, source: Value | None, kwargs: Keywords) -> Entries:
    source = source and present(source)
    if (
        isinstance(source, Object)
        and m.find_attribute(source, "keys")
        and not isinstance(source.attributes.get(CONTENT), Entries)
    ):
        source = pairs(m, source, through_methods=True)
    if isinstance(source, Dict) or (
        isinstance(source, Object) and isinstance(source.attributes.get(CONTENT), Entries)
    ):
        added = entries_of(source)
        entries = with_entry(entries, UNSUPPORTED, added.others) if added.others else entries
        entries = Entries(entries.known | added.known, entries.others)
    elif source and source != NONE:
        for pair in m.items(source):
            items = m.items(typical_item((pair,)))
            key, value = items if len(items) == 2 and is_fixed(items) else (typical_item(items),) * 2
            entries = with_entry(entries, key if is_fixed((pair,)) else UNSUPPORTED, value)
    for name, value in kwargs.items():
        entries = with_entry(entries, UNSUPPORTED if name == ANY_KEYWORDS else Const(name), value)
    return entries


def _store(m: Machine, owner: Owner, entries: Entries) -> None:
    if isinstance(owner, Object) and owner.is_a(MODULE_DICT):
        known = {key: as_parameter(held) for key, held in entries.known.items()}
        entries = Entries(known, entries.others and as_parameter(entries.others))
    store_entries(m, owner, entries)


@native("dict")
def make_dict(m: Machine, source: Value | None = None, /, **kwargs: Value) -> Value:
    return m.new_dict(_merged(m, NO_ENTRIES, source, kwargs))


@native("collections.defaultdict")
def make_default_dict(m: Machine, factory: Value = NONE) -> Value:
    made = m.new_dict(NO_ENTRIES)
    made.attributes[FACTORY] = factory
    return made


@native(*members(_DICTS, "__init__ update"))
def update(m: Machine, owner: Owner, source: Value | None = None, /, **kwargs: Value) -> Value:
    if isinstance(owner, Object) and owner.is_a(MODULE_DICT):
        source, kwargs = source or kwargs.get("modules"), {}
    _store(m, owner, _merged(m, entries_of(owner), source, kwargs))
    return NONE


@native(*members(_DICTS, "__getitem__"))
def item(m: Machine, owner: Owner, key: Value) -> Value:
    return entry(m, entries_of(owner), key) or missing(m, "KeyError")


@native(*members(_DICTS, "__setitem__"))
def set_item(m: Machine, owner: Owner, key: Value, value: Value) -> Value:
    _store(m, owner, with_entry(entries_of(owner), key, value))
    return NONE


@native("dict.get")
def get(m: Machine, owner: Owner, key: Value, default: Value = NONE) -> Value:
    entries = entries_of(owner)
    found = entry(m, entries, key)
    return default if found is None else found if as_key(key) in entries.known else join(found, default)


@native(*members(_DICTS, "pop __delitem__"))
def pop(m: Machine, owner: Owner, key: Value, default: Value | None = None) -> Value:
    found = get(m, owner, key, default) if default else item(m, owner, key)
    entries, known = entries_of(owner), as_key(key)
    if known is None and entries.known:
        store_entries(m, owner, Entries({}, typical_item(values_of(entries))))
    elif known in entries.known:
        store_entries(
            m,
            owner,
            Entries({name: held for name, held in entries.known.items() if name != known}, entries.others),
        )
    return found


@native("dict.setdefault")
def set_default(m: Machine, owner: Owner, key: Value, default: Value = NONE) -> Value:
    value = get(m, owner, key, default)
    set_item(m, owner, key, value)
    return value


@native(*members(_DICTS, "__contains__"))
def contains(m: Machine, owner: Owner, key: Value) -> Value:
    return comparison(m, "in", key, Dict({CONTENT: entries_of(owner)}))


@native(*members(_DICTS, "__len__"))
def length(m: Machine, owner: Owner) -> Value:
    return Int(count_items(keys_of(entries_of(owner))))


@native(*members(_DICTS, "keys __iter__"))
def keys(m: Machine, owner: Owner) -> Value:
    return m.new_list(keys_of(entries_of(owner)))


def values_of(entries: Entries) -> Items:
    return (*entries.known.values(), *(some_items(entries.others) if entries.others else ()))


@native(*members(_DICTS, "values"))
def values(m: Machine, owner: Owner) -> Value:
    return m.new_list(values_of(entries_of(owner)))


@native(*members(_DICTS, "items"))
def pairs(m: Machine, owner: Owner, *, through_methods: bool = False) -> Value:
    if through_methods:
        names = m.items(m.call_method(owner, "keys"))
        if not is_fixed(names):
            return Unknown("its keys are not known")
        return m.new_list(tuple(Seq((key, m.call_method(owner, "__getitem__", key))) for key in names))
    entries = entries_of(owner)
    others = (
        some_items(Seq((Unknown("it is a key that is not known"), entries.others))) if entries.others else ()
    )
    return m.new_list((*map(Seq, entries.known.items()), *others))


@native("dict.copy")
def copied(m: Machine, owner: Owner) -> Value:
    return m.new_dict(entries_of(owner))


@native(*members(_DICTS, "clear"))
def clear(m: Machine, owner: Owner) -> Value:
    store_entries(m, owner, NO_ENTRIES)
    return NONE


@native(f"{_MAPPING}.keys")
def mapping_keys(m: Machine, owner: Object) -> Value:
    return iterator(m, m.items(owner)) if user_member(m, owner.ancestors, "__iter__") else UNSUPPORTED


@native(f"{_MAPPING}.items")
def mapping_items(m: Machine, owner: Object) -> Value:
    return pairs(m, owner, through_methods=True)


@native(f"{_MAPPING}.__contains__")
def mapping_contains(m: Machine, owner: Object, key: Value) -> Value:
    return comparison(m, "in", key, mapping_keys(m, owner))


@native(f"{_MAPPING}.get")
def mapping_get(m: Machine, owner: Object, key: Value, default: Value = NONE) -> Value:
    verdict = mapping_contains(m, owner, key)
    if isinstance(verdict, Const) and not verdict.value:
        return default
    found = m.call_method(owner, "__getitem__", key)
    return found if isinstance(verdict, Const) else join(found, default)
