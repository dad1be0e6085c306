"""Arithmetic on the items of a sequence, some of which may stand for any number of items."""

from math import inf

from ...dims import ZERO, Dim, at_most, bounds, maximum, minimum, substitute_symbols, symbol, unknown_size
from ...rules.ops import creation
from ...values import NONE, Const, Facts, Int, Rest, Seq, Slice, Unknown, Value, substitute
from .budget import MAX_ITEMS, MAX_NESTED_ITEMS
from .containers import ItemRun, Items, List, Range
from .joining import STRETCHES, count_items, is_fixed, one_of_many, typical_item

_NESTING = frozenset([Seq, List, ItemRun])


def some_items(typical: Value) -> Items:
    """Any number of items like this one."""
    return (ItemRun((typical,), unknown_size()),)


def known_int(value: Value) -> int | None:
    if isinstance(value, Int):
        return value.dim.value
    return int(value.value) if isinstance(value, Const) and isinstance(value.value, bool) else None


def counter(count: Dim) -> Dim:
    """Any position below `count`. It stands for several numbers at once, so no report may rest on it."""
    limits = bounds(count)
    index = symbol(None, low=0, high=max(limits[1] - 1, 0) if limits else inf, guessed=True, counts=True)
    if count.value and index.symbol:
        index.symbol.values = range(count.value)
    return index


def range_length(numbers: Range) -> Dim:
    return maximum(creation.range_length(numbers.start, numbers.stop, Dim(numbers.step)), ZERO)


def range_items(numbers: Range, limit: int = MAX_ITEMS) -> Items:
    count = range_length(numbers)
    if count.value is not None and count.value <= limit:
        start = numbers.start if numbers.start.value is None else Dim(numbers.start.form)
        return tuple(Int(start + step * numbers.step) for step in range(count.value))
    index = counter(count)
    return (ItemRun((Int(numbers.start + index * numbers.step),), count, index),)


def compact(items: Items) -> Items:
    return items if len(items) <= MAX_ITEMS else (ItemRun((typical_item(items),), count_items(items)),)


def bounded(items: Items) -> Items:
    """Containers that share their items can stand for far more of them than anyone could visit."""
    if not _is_huge(items):
        return items
    typical = typical_item(items)
    return (
        ItemRun((Unknown("it holds too much") if _is_huge((typical,)) else typical,), count_items(items)),
    )


def _is_huge(items: Items) -> bool:
    if _NESTING.isdisjoint(map(type, items)):
        return len(items) >= MAX_NESTED_ITEMS
    waiting, count = [items], 0
    while waiting and count <= MAX_NESTED_ITEMS:
        held = waiting.pop()
        count += len(held) + 1
        waiting += [item.items for item in held if isinstance(item, Seq | List | ItemRun)]
    return count > MAX_NESTED_ITEMS


def repeat(items: Items, count: Dim) -> Items:
    if not items:
        return items
    if count.value is not None and count.value * len(items) <= MAX_ITEMS:
        return items * count.value
    return (ItemRun(items, maximum(count, ZERO)),)


def item_at(items: Items, index: int) -> Value | None:
    """None if the index is certain to be out of range."""
    if is_fixed(items):
        return items[index] if -len(items) <= index < len(items) else None
    ordered, distance = (items, index) if index >= 0 else (items[::-1], -index - 1)
    for position, item in enumerate(ordered):
        if (
            isinstance(item, ItemRun)
            and is_fixed(item.items)
            and at_most(distance - position + 1, count_items((item,)))
        ):
            repeat_index, offset = divmod(distance - position, len(item.items))
            found = item.items[offset if index >= 0 else -offset - 1]
            return _in_repeat(
                found, item, Dim(repeat_index) if index >= 0 else item.count - (repeat_index + 1)
            )
        if type(item) in STRETCHES:
            return typical_item(ordered[position:])
        if position == distance:
            return item
    return None


def _in_repeat(value: Value, run: ItemRun, repeat_index: Dim) -> Value:
    root = run.index and run.index.symbol
    if root and isinstance(value, Int):
        return one_of_many(Int(substitute_symbols(value.dim, {root: repeat_index})))
    return one_of_many(substitute(value, Facts(sizes={root: repeat_index})) if root else value)


def slice_items(items: Items, cut: Slice) -> Items:
    parts = (cut.start, cut.stop, cut.step)
    start, stop, step = map(known_int, parts)
    if step == 0 or any(
        number is None and part != NONE for number, part in zip((start, stop, step), parts, strict=True)
    ):
        return _slice_by_symbol(items, cut)
    if is_fixed(items):
        return items[start:stop:step]
    if step == -1 and start is None and stop is None:
        return reverse(items)
    stretches = [position for position, item in enumerate(items) if type(item) in STRETCHES]
    head, tail = stretches[0], len(items) - 1 - stretches[-1]
    start = start or 0
    if step in (None, 1):
        fits = all(end is None or -tail <= end <= head for end in (start, stop))
        if fits and not (start < 0 and stop is not None and stop > 0):
            return items[start:stop]
        if (
            len(items) == 1
            and isinstance(run := items[0], ItemRun)
            and start >= 0
            and (stop is None or stop < 0)
        ):
            dropped = start - (stop or 0)
            return (ItemRun((typical_item(items),), maximum(count_items((run,)) - dropped, ZERO)),)
    return _some_of(items)


def _slice_by_symbol(items: Items, cut: Slice) -> Items:
    if items and cut.start == NONE == cut.step and isinstance(cut.stop, Int) and at_most(0, cut.stop.dim):
        return (ItemRun((typical_item(items),), minimum(cut.stop.dim, count_items(items))),)
    return _some_of(items)


def _some_of(items: Items) -> Items:
    if any(type(item) is Rest for item in items):
        return (Rest("it is cut from a shape of unknown length"),)
    return some_items(typical_item(items)) if items else ()


def reverse(items: Items) -> Items:
    return tuple(
        ItemRun(reverse(item.items), item.count)
        if isinstance(item, ItemRun)
        else Rest("it reverses a shape of unknown length")
        if isinstance(item, Rest)
        else item
        for item in items[::-1]
    )


def zip_items(columns: list[Items]) -> Items:
    rows: list[Value] = []
    while columns and all(len(column) > len(rows) for column in columns):
        row = tuple(column[len(rows)] for column in columns)
        if not is_fixed(row):
            break
        rows.append(Seq(row))
    rests = [column[len(rows) :] for column in columns]
    if not rests or not all(rests):
        return tuple(rows)
    if fixed := [len(rest) for rest in rests if is_fixed(rest)]:  # the others are taken to be long enough
        unknown = Unknown("it is past the end of a sequence")
        return (
            *rows,
            *(Seq(tuple(item_at(rest, at) or unknown for rest in rests)) for at in range(min(fixed))),
        )
    count = count_items(rests[0])
    for rest in rests[1:]:
        count = minimum(count, count_items(rest))
    return (*rows, ItemRun((Seq(tuple(map(typical_item, rests))),), count))


def number_items(items: Items, start: Dim) -> Items:
    """As `enumerate` does."""
    numbered: list[Value] = []
    for item in items:
        if type(item) in STRETCHES:
            count = count_items((item,))
            index = counter(count)
            numbered.append(ItemRun((Seq((Int(start + index), typical_item((item,)))),), count, index))
            start = start + count
        else:
            numbered.append(Seq((Int(start), item)))
            start = start + 1
    return tuple(numbered)
