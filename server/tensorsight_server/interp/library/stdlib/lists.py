"""The methods of lists, tuples and sets."""

from ....dims import Dim, unknown_size
from ....values import FALSE, NONE, Int, Seq, Slice, Value
from ...core.containers import List
from ...core.joining import is_fixed, typical_item
from ...core.machine import Machine
from ...core.natives import members, native
from ...core.objects import Object
from ...core.sequences import compact, known_int, reverse, slice_items
from ...python.comparisons import decide, equal
from ...python.loop_effects import are_alike
from ...python.subscripts import sequence_item, with_item
from .builtins import content, in_order, make_set, unordered


@native("random.shuffle", "collections.deque.rotate")
def shuffle(m: Machine, owner: Value, steps: Value = NONE) -> Value:
    if isinstance(owner, List | Object) and content(owner):
        m.set_items(owner, unordered(content(owner)))
    return NONE


@native("list.__init__", "tuple.__init__")
def fill(m: Machine, owner: Object, iterable: Value | None = None) -> Value:
    m.set_items(owner, m.items(iterable) if iterable else ())
    return NONE


@native(*members("list tuple", "__getitem__"))
def item(m: Machine, owner: Value, index: Value) -> Value:
    return sequence_item(m, Seq(content(owner)), index)


@native("list.append")
def append(m: Machine, owner: List, value: Value) -> Value:
    m.set_items(owner, compact((*content(owner), value)))
    return NONE


@native("list.extend")
def extend(m: Machine, owner: List, iterable: Value) -> Value:
    m.set_items(owner, compact(content(owner) + m.items(iterable)))
    return NONE


@native("list.insert")
def insert(m: Machine, owner: List | Object, index: Value, value: Value) -> Value:
    items, at = content(owner), known_int(index)
    if at == 0 and m.path.is_summarising and items and are_alike(typical_item(items), value):
        m.set_items(owner, (*items, value))  # the order shows nothing, and so the loop can count what it adds
    elif at is not None and is_fixed(items[:at] if at >= 0 else items[at:]):
        m.set_items(owner, (*items[:at], value, *items[at:]))
    else:
        m.set_items(owner, unordered((*items, value)))
    return NONE


@native("list.pop")
def pop(m: Machine, owner: List | Object, index: Value | None = None) -> Value:
    index = index or Int(Dim(-1))
    found = item(m, owner, index)
    if known_int(index) == -1:
        m.set_items(owner, slice_items(content(owner), Slice(NONE, index, NONE)))
    else:
        m.set_items(owner, with_item(m, content(owner), index, None) if content(owner) else ())
    return found


@native("list.remove", "set.remove", "set.discard")
def remove(m: Machine, owner: List, value: Value) -> Value:
    m.set_items(
        owner, with_item(m, content(owner), index_of(m, owner, value), None) if content(owner) else ()
    )
    return NONE


@native(*members("list tuple", "index"))
def index_of(m: Machine, owner: Value, value: Value) -> Value:
    for at, held in enumerate(content(owner)):
        answer = decide(m, equal(m, held, value)) if is_fixed((held,)) else None
        if answer is not False:
            return Int(Dim(at) if answer else unknown_size())
    return Int(unknown_size())


@native(*members("list set", "clear"))
def clear(m: Machine, owner: List) -> Value:
    m.set_items(owner, ())
    return NONE


@native(*members("list set", "copy"))
def copied(m: Machine, owner: List) -> Value:
    return m.new_list(content(owner), getattr(owner, "kind", "list"))


@native("list.reverse")
def reverse_in_place(m: Machine, owner: List) -> Value:
    m.set_items(owner, reverse(content(owner)))
    return NONE


@native("list.sort")
def sort_in_place(m: Machine, owner: List, *, key: Value = NONE, reverse: Value = FALSE) -> Value:
    m.set_items(owner, content(in_order(m, Seq(content(owner)), key=key, reverse=reverse)))
    return NONE


@native("set.add")
def add(m: Machine, owner: List, value: Value) -> Value:
    return update(m, owner, Seq((value,)))


@native("set.update")
def update(m: Machine, owner: List, iterable: Value) -> Value:
    m.set_items(owner, content(make_set(m, Seq(content(owner) + m.items(iterable)))))
    return NONE
