"""Python's built-in functions over sequences."""

from ....dims import ONE, ZERO, Dim, unknown_size
from ....rules.core.arguments import as_size
from ....values import FALSE, NONE, Const, Int, Rest, Seq, Slice, Tensor, Unknown, Value, unknown_int
from ...core.constants import NotConstant, as_key, plain
from ...core.containers import CONTENT, Dict, ItemRun, Items, List, Range
from ...core.joining import count_items, is_fixed, join, join_all, present, typical_item
from ...core.machine import Machine
from ...core.natives import gives, members, model_class, native
from ...core.objects import Either, Object
from ...core.path import Raised
from ...core.sequences import (
    compact,
    item_at,
    known_int,
    number_items,
    range_length,
    reverse,
    some_items,
    zip_items,
)
from ...python.arithmetic import binary
from ...python.comparisons import all_of, any_of, decide, truth_of
from ...python.rule_bridge import tensor_unary
from ...python.subscripts import entries_of, keys_of, missing

for _name in ("object", "list", "tuple", "set", "frozenset"):
    model_class(_name)
gives(NONE, "print", "random.seed", "object.__init__", "object.__init_subclass__")


def content(owner: Value) -> Items:
    """The items of a sequence, or of an instance of a subclass of one."""
    held = owner.attributes.get(CONTENT) if isinstance(owner, List | Object) else owner
    return held.items if isinstance(held, Seq) else ()


def iterator(m: Machine, items: Items) -> List:
    return m.new_list(compact(items), "iterator")


def unordered(items: Items) -> Items:
    return (ItemRun((typical_item(items),), count_items(items)),) if items else ()


@native("random.choice")
def choice(m: Machine, iterable: Value) -> Value:
    return typical_item(m.items(iterable))


@native("exit", "quit", "sys.exit", "os._exit")
def leave(m: Machine, *args: Value) -> Value:
    raise Raised("SystemExit")


@native("len", *members("list tuple", "__len__"))
def length(m: Machine, value: Value) -> Value:
    value = present(value)
    if isinstance(value, Tensor):
        return tensor_unary(m, "len", value)
    if isinstance(value, Seq | List):
        return Int(count_items(m.items(value)))
    if isinstance(value, Range):
        return Int(range_length(value))
    if isinstance(value, Dict):
        return Int(count_items(keys_of(entries_of(value))))
    if isinstance(value, Either):
        return join_all(length(m, option) for option in value.options)
    if isinstance(value, Object):
        found = (
            Int(count_items(content(value)))
            if value.is_a("list") or value.is_a("tuple")
            else m.call_method(value, "__len__")
        )
        return found if isinstance(found, Int) else Int(unknown_size())
    return Int(
        Dim(len(value.value)) if isinstance(value, Const) and isinstance(value.value, str) else unknown_size()
    )


@native("range", "tqdm.trange", "tqdm.auto.trange")
def make_range(m: Machine, *bounds: Value, **options: Value) -> Value:
    step = known_int(bounds[2]) if len(bounds) == 3 else 1
    if not bounds or not is_fixed(bounds) or not step:
        return Seq(some_items(unknown_int()))
    return Range(
        *((ZERO, as_size(bounds[0])) if len(bounds) == 1 else (as_size(bounds[0]), as_size(bounds[1]))), step
    )


@native("slice")
def make_slice(m: Machine, first: Value, stop: Value | None = None, step: Value = NONE) -> Slice:
    return Slice(first, stop, step) if stop else Slice(NONE, first, NONE)


@native("list")
def make_list(m: Machine, iterable: Value | None = None) -> Value:
    return m.new_list(m.items(iterable) if iterable else ())


@native("tuple")
def make_tuple(m: Machine, iterable: Value | None = None) -> Value:
    return Seq(m.items(iterable) if iterable else ())


@native("torch.Size")
def make_size(m: Machine, sizes: Value) -> Value:
    items = m.items(sizes)
    return Seq(items if ItemRun not in map(type, items) else (Rest("its sizes are not known"),), "size")


@native("set", "frozenset")
def make_set(m: Machine, iterable: Value | None = None) -> Value:
    if isinstance(iterable, Const) and isinstance(iterable.value, str):
        iterable = Const("".join(dict.fromkeys(iterable.value)))
    items = m.items(iterable) if iterable else ()
    keys = [as_key(item) for item in items]
    if None in keys:
        return m.new_list(some_items(typical_item(items)), "set")
    distinct = tuple(filter(None, dict.fromkeys(keys)))
    numbers = {known_int(key): key for key in distinct}
    # Integers come out of a set in the same order in every run, and it is not the order they went in.
    return m.new_list(distinct if None in numbers else tuple(numbers[n] for n in set(iter(numbers))), "set")


@native("iter", *members("list tuple", "__iter__"))
def iterate(m: Machine, iterable: Value) -> Value:
    is_plain = isinstance(iterable, Object) and (iterable.is_a("list") or iterable.is_a("tuple"))
    return iterator(m, content(iterable) if is_plain else m.items(iterable))


@native("next")
def next_item(m: Machine, source: Value, default: Value | None = None) -> Value:
    if isinstance(source, Object):
        return m.call_method(source, "__next__")
    if not isinstance(source, List):
        return source if isinstance(source, Unknown) else Unknown("the iterator is not followed")
    items = source.items
    if not items:
        return default or missing(m, "StopIteration")
    if is_fixed(items[:1]):
        m.set_items(source, items[1:])
        return items[0]
    m.path.may_raise()
    found = item_at(items, 0) or typical_item(items)
    m.set_items(source, some_items(typical_item(items)))
    return join(found, default) if default else found


@native("enumerate")
def enumerated(m: Machine, iterable: Value, start: Value | None = None) -> Value:
    return iterator(m, number_items(m.items(iterable), as_size(start) if start else ZERO))


@native("zip")
def zipped(m: Machine, *iterables: Value, strict: Value = FALSE) -> Value:
    sources = [id(each) for each in iterables if isinstance(each, List) and each.kind == "iterator"]
    if len(set(sources)) < len(sources):  # `zip(it, it)` takes an iterator's items in turns
        return iterator(m, some_items(Seq(tuple(typical_item(m.items(each)) for each in iterables))))
    if is_fixed(iterables):
        return iterator(m, zip_items([m.items(iterable) for iterable in iterables]))
    count, row = count_items(iterables), m.items(typical_item(iterables))  # `zip(*rows)` transposes
    return iterator(
        m,
        tuple(Seq((ItemRun((item,), count),)) for item in row)
        if is_fixed(row)
        else some_items(typical_item(row)),
    )


@native("reversed")
def backwards(m: Machine, iterable: Value) -> Value:
    return iterator(m, reverse(m.items(iterable)))


def mapped(m: Machine, function: Value, rows: Items) -> Items:
    """Calls the function on each tuple of arguments."""
    return tuple(
        ItemRun(mapped(m, function, row.items), row.count, row.index)
        if isinstance(row, ItemRun)
        else m.call(function, m.items(row))
        for row in rows
    )


@native("map")
def map_items(m: Machine, function: Value, *iterables: Value) -> Value:
    return iterator(m, mapped(m, function, zip_items([m.items(iterable) for iterable in iterables])))


@native("filter")
def filtered(m: Machine, function: Value, iterable: Value) -> Value:
    kept: list[Value] = []
    for item in m.items(iterable):
        answer = (
            decide(m, item if function == NONE else m.call(function, (item,))) if is_fixed((item,)) else None
        )
        kept += some_items(typical_item((item,))) if answer is None else [item] * answer
    return iterator(m, tuple(kept))


@native("sorted")
def in_order(m: Machine, iterable: Value, *, key: Value = NONE, reverse: Value = FALSE) -> Value:
    items = m.items(iterable)
    try:
        keys = (
            [plain(item if key == NONE else m.call(key, (item,))) for item in items]
            if is_fixed(items)
            else None
        )
        order = sorted(range(len(items)), key=keys.__getitem__, reverse=plain(reverse)) if keys else None
    except (NotConstant, TypeError):
        order = None
    if order is None:
        return m.new_list(unordered(items))
    return m.new_list(tuple(items[at] for at in order))


def _verdicts(m: Machine, iterable: Value) -> list[Value]:
    return [truth_of(m, item if is_fixed((item,)) else Unknown("")) for item in m.items(iterable)]


@native("all")
def all_true(m: Machine, iterable: Value) -> Value:
    return all_of(_verdicts(m, iterable))


@native("any")
def any_true(m: Machine, iterable: Value) -> Value:
    return any_of(_verdicts(m, iterable))


@native("sum")
def total(m: Machine, iterable: Value, start: Value | None = None) -> Value:
    result = start or Int(ZERO)
    m.frame.current_site = m.site.with_operands(())
    for item in m.items(iterable):
        if not is_fixed((item,)):
            count, item = count_items((item,)), typical_item((item,))
            if isinstance(item, Int):
                item = Int(unknown_size() if item.dim.is_anonymous else item.dim * count)
            elif isinstance(item, Seq | List):
                item = Seq(some_items(typical_item(item.items)))
        result = binary(m, "+", result, item)
    return result


@native("math.prod", "tuple.numel")
def multiplied(m: Machine, iterable: Value) -> Value:
    result: Value = Int(ONE)
    for item in m.items(iterable):
        size = item.count if isinstance(item, Rest) else unknown_size() if isinstance(item, ItemRun) else None
        result = binary(m, "*", result, Int(size) if size else item)
    return result
