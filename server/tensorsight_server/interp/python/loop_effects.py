"""What one iteration of a summarised loop has changed, and whether another iteration would tell more."""

from collections.abc import Callable
from itertools import repeat
from operator import attrgetter
from typing import Any

from ...dims import Dim, at_most, less, symbol
from ...values import Int, Rest, Seq, Tensor, TorchLayer, Unknown, Value, substitute
from ..core.containers import Dict, Entries, ItemRun, Items, List
from ..core.joining import join
from ..core.letters import VARIES, lettered
from ..core.machine import Machine
from ..core.objects import Either, Object
from ..core.trail import Store
from .induction import Effect
from .module_tree import walk

_CHANGES = Unknown("it changes from one iteration of a loop to the next")

_MAX_DEPTH = 40  # an object may hold itself
_PARTS: dict[type, Callable[[Any], object]] = {
    Tensor: attrgetter("shape", "dtype", "device", "requires_grad", "layout", "kind"),
    TorchLayer: attrgetter("name", "settings", "tensors"),
    Object: attrgetter("cls", "made_at", "attributes"),
    Seq: attrgetter("items", "fields"),
    Entries: attrgetter("known", "others"),
    Int: attrgetter("dim"),
    **dict.fromkeys((List, Dict), attrgetter("attributes")),
}
Growth = tuple[Store, object, Seq, Seq]


def effects_of_iteration(
    m: Machine, mark: int, is_widened: bool
) -> tuple[list[Growth], list[Effect], list[Effect]]:
    """The sequences that one iteration extended, what it left different, and what it left no less general."""
    covered: list[Effect] = []
    grown: list[Growth] = []
    carried: list[Effect] = []
    facts = m.root.facts
    for store, key, before, after in m.trail.changes(mark).values():
        if before is None or after is None or before is after:
            continue
        if isinstance(before, Seq) and isinstance(after, Seq) and _extends(after.items, before.items):
            grown.append((store, key, before, after))
        elif not _covers(before, after, is_widened) and not (
            facts and _covers(substitute(before, facts), substitute(after, facts), is_widened)
        ):
            carried.append((store, key, before, after))
        else:
            covered.append((store, key, before, after))
    return grown, carried, covered


def was_widened(effect: Effect) -> bool:
    return _covers(effect[2], effect[3], is_widened=True)


def changes_no_shape(m: Machine, mark: int, layer: Object) -> bool:
    """Whether running a layer since `mark` has left it, and the shape of every variable, as they were."""
    own = {id(module.attributes) for _, module, _ in walk(layer)}
    return all(
        id(store) not in own and (before is None or are_alike(m.current(before), m.current(after)))
        for store, _, before, after in m.trail.changes(mark).values()
    )


def are_alike(left: object, right: object, room: int = _MAX_DEPTH) -> bool:
    """Whether two values differ at most in the numbers that their tensors hold."""
    if left is right or type(left) is not type(right) or not room:
        return left is right
    match left, right:
        case (Dim() as size, Dim() as other):
            return size.form == other.form or (size.is_unknown and other.is_unknown)
        case (Rest(), Rest()):
            return True
        case (dict(first), dict(second)):
            return first.keys() == second.keys() and are_alike((*first.values(),), (*second.values(),), room)
        case (tuple(firsts), tuple(seconds)):
            return len(firsts) == len(seconds) and all(map(are_alike, firsts, seconds, repeat(room - 1)))
    parts = _PARTS.get(type(left))
    return are_alike(parts(left), parts(right), room) if parts else left == right


def _extends(longer: Items, shorter: Items) -> bool:
    return len(longer) > len(shorter) and all(a is b for a, b in zip(longer, shorter, strict=False))


def _covers_size(before: Dim, after: Dim, is_widened: bool) -> bool:
    root = before.symbol
    is_open = root and not root.free and (not root.label or root.origin is VARIES)
    return before.form == after.form or bool(is_widened and is_open)


def _covers(before: Value, after: Value, is_widened: bool, depth: int = 0) -> bool:
    """Whether another iteration would tell nothing new about shapes."""
    if before is after or isinstance(before, Unknown) or depth > 3:
        return True
    if isinstance(before, Tensor) and isinstance(after, Tensor):
        if before.dtype not in (None, after.dtype) or before.device not in (None, after.device):
            return False
        if len(before.shape) != len(after.shape):
            return bool((rest := before.rest) and not rest.free and (is_widened or len(before.shape) == 1))
        return all(
            (isinstance(a, Rest) and isinstance(b, Rest) and (a is b or not a.free))
            or (isinstance(a, Dim) and isinstance(b, Dim) and _covers_size(a, b, is_widened))
            for a, b in zip(before.shape, after.shape, strict=True)
        )
    if isinstance(before, Int) and isinstance(after, Int):
        return _covers_size(before.dim, after.dim, is_widened)
    if isinstance(before, Seq | List | ItemRun) and isinstance(after, Seq | List | ItemRun):
        pairs = zip(before.items, after.items, strict=False)
        return len(before.items) == len(after.items) and all(
            _covers(a, b, is_widened, depth + 1) for a, b in pairs
        )
    if isinstance(before, Entries) and isinstance(after, Entries):
        same = before.known.keys() == after.known.keys() and bool(before.others) == bool(after.others)
        return same and all(
            _covers(value, after.known[key], is_widened, depth + 1) for key, value in before.known.items()
        )
    if isinstance(before, Object) and isinstance(after, Object):  # built anew in each iteration, not carried
        return before.made_at == after.made_at
    if isinstance(before, Either):
        return (
            any(_covers(option, after, is_widened, depth + 1) for option in before.options) or before == after
        )
    return before == after or (type(before) is type(after) and hasattr(before, "attributes"))


def widened(m: Machine, before: Value, after: Value, last: bool) -> Value:
    if (
        isinstance(before, Int)
        and isinstance(after, Int)
        and at_most(0, before.dim)
        and less(before.dim, after.dim)
    ):
        return Int(symbol(None, low=0, counts=True))
    if (
        isinstance(before, Seq)
        and isinstance(after, Seq)
        and after.kind == "list"
        and _extends(after.items, before.items)
    ):
        added = ItemRun(after.items[len(before.items) :], symbol(None, low=0, counts=True))
        return Seq((*before.items, added), "list")
    joined = join(substitute(before, m.root.facts), substitute(after, m.root.facts))
    if isinstance(joined, Tensor) and isinstance(before, Tensor) and isinstance(after, Tensor):
        return lettered(joined, before, after, numbers_too=True)
    return _CHANGES if last and isinstance(joined, Either) else joined
