"""`deque` and `Counter`, and drawing from a sequence at random."""

from math import inf

from ....dims import ONE, Dim, symbol, unknown_size
from ....rules.core.arguments import as_size
from ....values import NONE, Int, Seq, Value
from ...core.constants import as_key
from ...core.containers import Dict, Entries, ItemRun, Items, List
from ...core.joining import count_items, is_fixed, typical_item
from ...core.machine import Machine
from ...core.natives import model_class, native
from ...core.objects import Object
from ...core.sequences import compact, known_int, reverse
from ...python.subscripts import entries_of, store_entries, with_entry
from . import lists, mappings
from .builtins import content

NAMED_TUPLE = "typing.NamedTuple"
_DEQUE, _COUNTER = "collections.deque", "collections.Counter"
model_class(_DEQUE, "list")
model_class(_COUNTER, "dict")


def _each_once(items: Items) -> Items:
    return tuple(
        one for item in items for one in (_each_once(item.items) if isinstance(item, ItemRun) else (item,))
    )


def typical_record(m: Machine, items: Items) -> Value:
    """For items that are only read, so that many dicts, lists or named tuples can be merged into one."""
    first, *others = records = _each_once(items) or (typical_item(()),)
    if others and all(type(one) is type(first) for one in others):
        if isinstance(first, Dict):
            entries = typical_item(tuple(one.entries for one in records if isinstance(one, Dict)))
            if not isinstance(entries, Entries):
                return entries
            dicts = [one.entries.known for one in records if isinstance(one, Dict)]
            listed = {
                key: typical_record(m, tuple(known[key] for known in dicts))
                for key in entries.known
                if all(isinstance(known.get(key), List) for known in dicts)
            }
            return m.new_dict(Entries(entries.known | listed, entries.others))
        if isinstance(first, List) or all(
            isinstance(one, Object) and one.is_a(NAMED_TUPLE) for one in records
        ):
            fields = m.items(typical_item(tuple(Seq(m.items(one)) for one in records)))
            return m.call(first.cls, fields) if isinstance(first, Object) else m.new_list(fields)
    return typical_item(records)


def _hold(m: Machine, queue: Object, items: Items, at_front: bool = False) -> Value:
    """A summarised loop leaves an unknown length, so that it cannot add past the bound."""
    bound = queue.attributes.get("maxlen", NONE)
    if bound != NONE and items:
        limit = known_int(bound)
        is_full = limit and is_fixed(items) and len(items) >= limit
        if limit and is_full:
            items = items[:limit] if at_front else items[-limit:]
        elif not limit or not is_fixed(items) or m.path.is_summarising:
            items = (ItemRun((typical_record(m, items),), symbol(None, high=limit or inf, counts=True)),)
    m.set_items(queue, compact(items))
    return NONE


@native(f"{_DEQUE}.__init__")
def make_queue(m: Machine, queue: Object, iterable: Value | None = None, maxlen: Value = NONE) -> Value:
    m.trail.write(queue.attributes, "maxlen", maxlen)
    return _hold(m, queue, m.items(iterable) if iterable else ())


@native(f"{_DEQUE}.append")
def append(m: Machine, queue: Object, value: Value) -> Value:
    return _hold(m, queue, (*content(queue), value))


@native(f"{_DEQUE}.appendleft")
def append_left(m: Machine, queue: Object, value: Value) -> Value:
    return _hold(m, queue, (value, *content(queue)), at_front=True)


@native(f"{_DEQUE}.extend")
def extend(m: Machine, queue: Object, iterable: Value) -> Value:
    return _hold(m, queue, content(queue) + m.items(iterable))


@native(f"{_DEQUE}.extendleft")
def extend_left(m: Machine, queue: Object, iterable: Value) -> Value:
    return _hold(m, queue, reverse(m.items(iterable)) + content(queue), at_front=True)


@native(f"{_DEQUE}.popleft")
def pop_left(m: Machine, queue: Object) -> Value:
    return lists.pop(m, queue, Int(Dim(0)))


@native(f"{_COUNTER}.__init__", f"{_COUNTER}.update")
def count(m: Machine, counter: Object, iterable: Value | None = None) -> Value:
    """The keys are followed, and the counts are not."""
    entries = entries_of(counter)
    for item in m.items(iterable) if iterable else ():
        key = as_key(item)
        if key is None:
            entries = Entries(entries.known, Int(unknown_size()))
        elif key not in entries.known:
            entries = with_entry(entries, key, Int(unknown_size()))
    store_entries(m, counter, entries)
    return NONE


@native(f"{_COUNTER}.__getitem__")
def frequency(m: Machine, counter: Object, key: Value) -> Value:
    return Int(unknown_size())


@native(f"{_COUNTER}.__setitem__")
def set_frequency(m: Machine, counter: Object, key: Value, value: Value) -> Value:
    return count(m, counter, Seq((key,)))


@native(f"{_COUNTER}.most_common")
def most_common(m: Machine, counter: Object, n: Value = NONE) -> Value:
    pairs = m.items(mappings.pairs(m, counter))
    if not pairs:
        return m.new_list(())
    return m.new_list((ItemRun((typical_item(pairs),), count_items(pairs) if n == NONE else unknown_size()),))


@native("random.sample")
def drawn(m: Machine, population: Value, k: Value) -> Value:
    return m.new_list((ItemRun((typical_record(m, m.items(population)),), as_size(k)),))


@native("random.choices")
def drawn_again(m: Machine, population: Value, weights: Value = NONE, *, k: Value | None = None) -> Value:
    return drawn(m, population, k or Int(ONE))
