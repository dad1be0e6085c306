"""`itertools`."""

from itertools import product

from ....dims import ZERO, Dim, at_most, symbol, unknown_size
from ....rules.core.arguments import as_size
from ....values import NONE, Int, Seq, Slice, Unknown, Value
from ...core.budget import MAX_ITEMS
from ...core.containers import ItemRun, Items, List
from ...core.joining import count_items, is_fixed, typical_item
from ...core.machine import Machine
from ...core.natives import native
from ...core.sequences import known_int, repeat, slice_items, some_items, zip_items
from ...python.arithmetic import binary
from .builtins import iterator, make_slice

_MOST_REPEATS = 16


@native("itertools.chain")
def chained(m: Machine, *iterables: Value) -> Value:
    return iterator(m, _flattened(m, iterables))


@native("itertools.chain.from_iterable")
def flattened(m: Machine, iterables: Value) -> Value:
    return iterator(m, _flattened(m, m.items(iterables)))


def _flattened(m: Machine, groups: Items) -> Items:
    items: Items = ()
    for group in groups:
        items += (
            (ItemRun(_flattened(m, group.items), group.count),)
            if isinstance(group, ItemRun)
            else m.items(group)
        )
    return items


@native("itertools.repeat")
def repeated(m: Machine, value: Value, times: Value = NONE) -> Value:
    return iterator(m, repeat((value,), as_size(times)))


@native("itertools.cycle")
def cycled(m: Machine, iterable: Value) -> Value:
    items = m.items(iterable)
    return iterator(m, (ItemRun(items, Dim(MAX_ITEMS) + unknown_size()),) if items else ())


@native("itertools.count")
def counted(m: Machine, *args: Value) -> Value:
    rises = all(isinstance(arg, Int) and at_most(0, arg.dim) for arg in args)
    item = Int(symbol(None, low=0, counts=True)) if rises else Unknown("it is a running count")
    return iterator(m, (ItemRun((item,), Dim(MAX_ITEMS) + unknown_size()),))


@native("itertools.islice")
def sliced(m: Machine, iterable: Value, first: Value, stop: Value | None = None, step: Value = NONE) -> Value:
    items = m.items(iterable)
    if isinstance(iterable, List) and iterable.kind == "iterator" and items:
        m.set_items(iterable, some_items(typical_item(items)))
    return iterator(m, slice_items(items, make_slice(m, first, stop, step)))


@native("itertools.pairwise")
def pairwise(m: Machine, iterable: Value) -> Value:
    items = m.items(iterable)
    return iterator(m, zip_items([items, slice_items(items, Slice(Int(Dim(1)), NONE, NONE))]))


@native("itertools.product")
def combined(m: Machine, *iterables: Value, repeat: Value | None = None) -> Value:
    times = known_int(repeat) if repeat else 1
    if times is None or times > _MOST_REPEATS:
        return Unknown("it is not known how long its tuples are")
    columns = [m.items(iterable) for iterable in iterables] * times
    count = Dim(1)
    for column in columns:
        count = count * count_items(column)
    if count.value is not None and count.value <= MAX_ITEMS and all(map(is_fixed, columns)):
        return iterator(m, tuple(map(Seq, product(*columns))))
    return iterator(m, (ItemRun((Seq(tuple(map(typical_item, columns))),), count),))


@native("itertools.accumulate")
def accumulated(m: Machine, iterable: Value) -> Value:
    items, totals = m.items(iterable), list[Value]()
    if not is_fixed(items):
        return iterator(m, some_items(Unknown("it is a running total")))
    for item in items:
        totals.append(binary(m, "+", totals[-1] if totals else Int(ZERO), item))
    return iterator(m, tuple(totals))
