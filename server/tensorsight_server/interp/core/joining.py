"""What is known after one of several paths ran, for every kind of value."""

from collections.abc import Iterable
from functools import reduce
from itertools import islice
from math import inf

from ...dims import ONE, Dim, at_most, symbol, unknown_size
from ...values import BOOL, FLOAT, NONE, Const, Int, Mapping, Repeated, Rest, Seq, Unknown, Value
from ...values import join as join_inert
from ...values.dtypes import Device
from ...values.tensor import Tensor
from .budget import MAX_ALTERNATIVES, MAX_SHOWN_ENTRIES
from .containers import CONTENT, MAYBE_MISSING, Dict, Entries, ItemRun, Items, List
from .letters import lettered
from .objects import MODULE, Assumed, Either, Object, Ratio

DIFFERS = Unknown("it differs between branches")
STRETCHES = frozenset([ItemRun, Rest])  # among items, each stands for any number of them
_MAX_FREEZE_DEPTH = 6  # a list may hold itself


def join(left: Value, right: Value) -> Value:
    if left is right:
        return left
    if type(left) in (Const, Device) and (device := _device_choice(left, right)):
        return device
    if type(left) is Seq and type(right) is Seq and (has_run(left.items) or has_run(right.items)):
        return Seq(_join_items(left.items, right.items), left.kind)
    joined = join_inert(left, right, _join_objects)
    if (
        type(joined) is Tensor
        and type(left) is Tensor
        and type(right) is Tensor
        and left.shape != right.shape
    ):
        return lettered(joined, left, right, numbers_too=False)
    return joined


def join_all(values: Iterable[Value], default: Value = DIFFERS) -> Value:
    listed = list(values)
    return reduce(join, listed) if listed else default


def _device_choice(left: Value, right: Value) -> Device | None:
    kinds = {_device_kind(left), _device_kind(right)}
    return Device("cuda", or_cpu=True) if kinds == {"cuda", "cpu"} else None


def _device_kind(value: Value) -> str | None:
    if isinstance(value, Const) and isinstance(value.value, str):
        return value.value.removesuffix(":0")
    return value.kind if isinstance(value, Device) and not value.index else None


def _join_objects(left: Value, right: Value) -> Value:
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return left if isinstance(left, Unknown) else right
    if isinstance(left, Assumed) or isinstance(right, Assumed):
        return join(
            BOOL if isinstance(left, Assumed) else left, BOOL if isinstance(right, Assumed) else right
        )
    if isinstance(left, Entries) and isinstance(right, Entries):
        return _join_entries(left, right)
    if isinstance(left, Seq) and isinstance(right, Seq) and "list" in (left.kind, right.kind):
        return Seq(_join_items(left.items, right.items), left.kind)
    merged = list(options(left))
    for option in options(right):
        for i, known in enumerate(merged):
            if known == option or (type(known) is type(option) and type(option) in (Tensor, Int)):
                merged[i] = join(known, option)
                break
        else:
            merged.append(option)
    if len(merged) > MAX_ALTERNATIVES or any(isinstance(option, Unknown) for option in merged):
        return DIFFERS
    return merged[0] if len(merged) == 1 else Either(tuple(merged))


def _join_items(left: Items, right: Items) -> Items:
    common: list[Value] = []
    for a, b in zip(left, right, strict=False):
        if a is not b and (isinstance(a, ItemRun | Rest) or isinstance(b, ItemRun | Rest)):
            break
        common.append(join(a, b))
    left, right = left[len(common) :], right[len(common) :]
    if not left and not right:
        return tuple(common)
    if not (left and right) and not has_run(left + right):
        return (*common, ItemRun(left + right, symbol(None, low=0, high=1)))
    return (*common, ItemRun((typical_item(left + right),), unknown_size()))


def _join_entries(left: Entries, right: Entries) -> Entries:
    known = {
        key: MAYBE_MISSING if right.known[key] is MAYBE_MISSING else join(value, right.known[key])
        for key, value in left.known.items()
        if key in right.known
    }
    one_sided = {
        key: value for side in (left, right) for key, value in side.known.items() if key not in known
    }
    known |= {key: MAYBE_MISSING for key, value in one_sided.items() if isinstance(value, Unknown)}
    others = [value for key, value in one_sided.items() if key not in known]
    others += [side.others for side in (left, right) if side.others is not None]
    return Entries(known, join_all(others) if others else None)


def options(value: Value) -> tuple[Value, ...]:
    return value.options if type(value) is Either else (value,)


def present(value: Value) -> Value:
    """The value given that it is used in a way that None would not survive."""
    if type(value) is not Either or NONE not in value.options:
        return value
    return join_all(option for option in value.options if option != NONE)


def has_run(items: Items) -> bool:
    return ItemRun in map(type, items)


def is_fixed(items: Items) -> bool:
    """Whether each entry is one item."""
    return STRETCHES.isdisjoint(map(type, items))


def typical_item(items: Items) -> Value:
    """A value that covers every item."""
    return join_all(
        one_of_many(typical_item(item.items))
        if type(item) is ItemRun
        else Int(unknown_size())
        if type(item) is Rest
        else item
        for item in items
    )


def one_of_many(item: Value) -> Value:
    """An integer that is not known may be another in each repeat, so no two that are taken out are equal."""
    if type(item) is Seq:
        return Seq(tuple(map(one_of_many, item.items)), item.kind, item.fields)
    if type(item) is not Int or all(root.label or root.free for root in item.dim.symbols()):
        return item
    low = next((low for low in (1, 0) if at_most(low, item.dim)), -inf)
    roots = item.dim.symbols()
    is_untyped, counts = any(root.may_be_tuple for root in roots), all(root.counts for root in roots)
    return Int(symbol(None, low=low, guessed=item.dim.guessed, may_be_tuple=is_untyped, counts=counts))


def count_items(items: Items) -> Dim:
    if is_fixed(items):
        return Dim(len(items))
    total = Dim(0)
    for item in items:
        if isinstance(item, ItemRun):
            total += item.count * count_items(item.items)
        else:
            total += unknown_size() if isinstance(item, Rest) else ONE
    return total


def snapshot(value: Value) -> Value:
    """Frozen for showing, which takes only the start of a long dict."""
    if type(value) is Dict and len(value.entries.known) > MAX_SHOWN_ENTRIES:
        pairs = islice(value.entries.known.items(), MAX_SHOWN_ENTRIES)
        return Mapping(tuple((key, freeze(item, 1)) for key, item in pairs))
    return freeze(value)


def freeze(value: Value, depth: int = 0) -> Value:
    """A container's present contents as an inert value. Anything else is returned as it is."""
    kind = type(value)
    if kind not in _CONTAINERS or (type(value) is Object and CONTENT not in value.attributes):
        return value
    if isinstance(value, Ratio):
        top, bottom = value.numerator, value.denominator
        is_known = top.value is not None and not (top.guessed or bottom.guessed)
        return Const((top.value or 0) / bottom.value) if is_known and bottom.value else FLOAT
    if kind is Assumed:
        return BOOL
    if depth > _MAX_FREEZE_DEPTH:
        return Unknown("it is nested too deeply")
    if isinstance(value, Either):
        if not any(type(option) in (Tensor, Seq, List) for option in value.options):
            return present(value)
        return reduce(join_inert, (freeze(option, depth + 1) for option in options(present(value))))
    if isinstance(value, Dict):
        pairs = value.entries.known.items()
        return Mapping(tuple((key, freeze(item, depth + 1)) for key, item in pairs))
    if isinstance(value, List):
        value = Seq(value.items, "list")
    elif isinstance(value, Object):
        content = value.attributes.get(CONTENT)
        if not isinstance(content, Seq) or value.is_a(MODULE):
            return value
        value = content
    assert isinstance(value, Seq)
    if has_run(value.items):
        if sizes := _as_sizes(value.items):
            return Seq(sizes, value.kind)
        return Repeated(_frozen_item(value.items, depth + 1), count_items(value.items))
    if _CONTAINERS.isdisjoint(map(type, value.items)):
        return value
    return Seq(tuple(freeze(item, depth + 1) for item in value.items), value.kind, value.fields)


def _frozen_item(items: Items, depth: int) -> Value:
    """Like `typical_item`, but lists are joined by what they hold."""
    return join_all(
        _frozen_item(item.items, depth) if type(item) is ItemRun else freeze(typical_item((item,)), depth)
        for item in items
    )


def _as_sizes(items: Items) -> Items | None:
    """Sizes around one stretch of unknown length, such as `(*leading, 3)`."""
    runs = [item for item in items if isinstance(item, ItemRun)]
    if len(runs) > 1 or len(items) == 1 or not runs[0].count.is_anonymous:
        return None
    if not all(isinstance(item, Int | ItemRun) for item in items):
        return None
    return tuple(Rest("some of its sizes are not known") if item is runs[0] else item for item in items)


_CONTAINERS = frozenset([Seq, List, Dict, Either, Object, Ratio, Assumed])
