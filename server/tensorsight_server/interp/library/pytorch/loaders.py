"""DataLoader. A short last batch is an item of its own, so code that mishandles it fails."""

from math import inf

from ....dims import ONE, Dim, OriginKind, SizeOrigin, symbol, unknown_size
from ....rules.core.arguments import as_size
from ....rules.core.literals import number
from ....rules.core.promotion import is_exact
from ....values import (
    BOOL,
    CONTIGUOUS,
    CPU,
    FALSE,
    FLOAT,
    NONE,
    Const,
    Device,
    Int,
    Seq,
    Tensor,
    Unknown,
    Value,
)
from ...checks.parsed import PARSED, is_parsed
from ...core.constants import TEXT, text_of
from ...core.containers import ANY_KEYWORDS, Dict, Entries, ItemRun, Items, List
from ...core.joining import count_items, is_fixed, options
from ...core.machine import Machine
from ...core.natives import ALIASES, model_class, native
from ...core.objects import Either, Object, Ratio
from ...core.sequences import known_int
from ...core.sites import locate
from ...python.attributes import user_member
from ...python.comparisons import decide
from ...python.subscripts import sample
from ..stdlib.builtins import iterator, length
from ..stdlib.collections import NAMED_TUPLE, typical_record
from ..stdlib.instances import remember
from .data import DATA, STREAM

LOADER = f"{DATA}.DataLoader"
MOVED = "<moved>"  # present in a loader whose batches are moved to some device
_CHOSEN = Unknown("its batches are chosen by arguments that are not followed")
model_class(LOADER)
ALIASES[f"{DATA}.dataloader.DataLoader"] = LOADER


@native(f"{LOADER}.__init__")
def loader(
    m: Machine,
    made: Object,
    dataset: Value,
    batch_size: Value | None = None,
    shuffle: Value = NONE,
    sampler: Value = NONE,
    batch_sampler: Value = NONE,
    num_workers: Value = NONE,
    collate_fn: Value = NONE,
    pin_memory: Value = NONE,
    drop_last: Value | None = None,
    **others: Value,
) -> Value:
    hidden = others.get(ANY_KEYWORDS)
    if hidden and not all(isinstance(option, Int | Const) or option == BOOL for option in options(hidden)):
        # Only numbers and flags, as in `{"num_workers": 1} if cuda else {}`, are sure not to be these.
        sampler = _CHOSEN if sampler == NONE else sampler
        collate_fn = Unknown("its `collate_fn` is not known") if collate_fn == NONE else collate_fn
    if _is_stream(m, dataset) and num_workers != NONE and known_int(num_workers) != 0:
        sampler = _CHOSEN  # each worker runs the whole stream, or a share of it
    size = _CHOSEN if batch_sampler != NONE else batch_size or (_CHOSEN if hidden else Int(ONE))
    if isinstance(size, Int) and size.dim.origin is None:
        size = Int(
            size.dim.at(SizeOrigin.of_kind(m.site.locate("batch_size") or m.site.location, OriginKind.BATCH))
        )
    fields = {"dataset": dataset, "batch_size": size, "sampler": sampler, "collate_fn": collate_fn}
    return remember(m, made, fields | {"drop_last": drop_last or (BOOL if hidden else FALSE)})


def _is_stream(m: Machine, dataset: Value) -> bool:
    return (
        isinstance(dataset, Object)
        and dataset.is_a(STREAM)
        and bool(user_member(m, dataset.ancestors, "__iter__"))
    )


def _samples(m: Machine, dataset: Value) -> Items:
    is_listed = _is_stream(m, dataset) or isinstance(dataset, Seq | List | Unknown)
    return m.items(dataset) if is_listed else sample(m, dataset)


def _batch_sizes(m: Machine, made: Object, total: Dim) -> list[tuple[Dim, Dim]]:
    """Each size that a batch has, with the number of such batches."""
    size, drops = made.attributes["batch_size"], decide(m, made.attributes["drop_last"])
    location = made.made_at and locate(*made.made_at)
    if not isinstance(size, Int):
        return [(symbol("B", SizeOrigin.of_kind(location, OriginKind.BATCH)), unknown_size())]
    full = size.dim
    if (sampler := made.attributes["sampler"]) != NONE:
        total = as_size(length(m, sampler))
    if drops:
        return [(full, total // full if total.value is not None else symbol(None))]
    left = (total % full).value
    if left is None:
        origin = SizeOrigin(location, f"is the batch size, at most {Dim(full.form)},", kind=OriginKind.BATCH)
        return [(symbol("B", origin, high=full.value or inf), symbol(None))]
    last = Dim(left, None, SizeOrigin.of_kind(location, OriginKind.LAST_BATCH), total.guessed)
    sizes = (full, total // full), (last, ONE if drops is False else symbol(None, low=0, high=1))
    return [(batch, count) for batch, count in sizes if count.value != 0 and batch.value != 0]


@native(f"{LOADER}.__len__")
def batch_count(m: Machine, made: Object) -> Value:
    if "drop_last" not in made.attributes:
        return _CHOSEN
    total = length(m, made.attributes["dataset"])
    return Int(sum((count for _, count in _batch_sizes(m, made, as_size(total))), Dim(0)))


@native(f"{LOADER}.__iter__")
def batches(m: Machine, made: Object) -> Value:
    if "drop_last" not in made.attributes:
        return _CHOSEN
    samples = _samples(m, made.attributes["dataset"])
    if made.attributes["batch_size"] == NONE or not samples:
        return iterator(m, samples)
    typical, collate_fn = typical_record(m, samples), made.attributes["collate_fn"]
    items: list[Value] = []
    for size, count in _batch_sizes(m, made, count_items(samples)):
        batch = (
            collate(m, typical, size)
            if collate_fn == NONE
            else m.call(collate_fn, (m.new_list((ItemRun((typical,), size),)),))
        )
        batch = placed(m, batch, None) if MOVED in made.attributes else batch
        items.append(batch if count.value == 1 else ItemRun((batch,), count))
    return iterator(m, tuple(items))


@native(f"{DATA}.default_collate", f"{DATA}.dataloader.default_collate")
def default_collate(m: Machine, batch: Value) -> Value:
    items = m.items(batch)
    return (
        collate(m, typical_record(m, items), count_items(items)) if items else Unknown("the batch is empty")
    )


def placed(m: Machine, batch: Value, device: Device | None, keeps_dtype: bool = True) -> Value:
    """The batch as a trainer hands it on, with each of its tensors on this device."""

    def inner(value: Value) -> Value:
        return placed(m, value, device, keeps_dtype)

    m.budget.spend()
    if isinstance(batch, Tensor) and batch.kind != "array":
        moved = batch.copy()
        moved.device = device
        if not keeps_dtype and not is_exact(moved.dtype):
            moved.dtype = moved.history = None
        return moved
    if isinstance(batch, ItemRun):
        return ItemRun(tuple(map(inner, batch.items)), batch.count, batch.index)
    if isinstance(batch, Seq):
        return Seq(tuple(map(inner, batch.items)), batch.kind, batch.fields)
    if isinstance(batch, List):
        return m.new_list(tuple(map(inner, batch.items)))
    if isinstance(batch, Dict):
        known, others = batch.entries.known, batch.entries.others
        return m.new_dict(
            Entries({key: inner(held) for key, held in known.items()}, others and inner(others))
        )
    if isinstance(batch, Object) and batch.is_a(NAMED_TUPLE):
        return m.call(batch.cls, tuple(map(inner, m.items(batch))))
    return Unknown("it is moved to a device by its own code") if isinstance(batch, Object | Either) else batch


def collate(m: Machine, item: Value, size: Dim) -> Value:
    if isinstance(item, Tensor):
        device = CPU if item.kind == "array" else item.device
        batch = Tensor(
            (size, *item.shape), item.dtype, device, item.requires_grad, None, CONTIGUOUS, item.guessed
        )
        batch.history = PARSED if is_parsed(item) else None
        return batch
    if scalar := number(FLOAT if isinstance(item, Ratio) else item):
        return Tensor((size,), scalar.dtype, CPU, False, True, CONTIGUOUS)
    if item == TEXT or text_of(item) is not None:
        return m.new_list((ItemRun((TEXT,), size),))
    if isinstance(item, Object) and item.is_a(NAMED_TUPLE):
        return m.call(item.cls, tuple(collate(m, inner, size) for inner in m.items(item)))
    if isinstance(item, Seq | List) and is_fixed(item.items):
        return m.new_list(tuple(collate(m, inner, size) for inner in item.items))
    if isinstance(item, Dict):
        return m.new_dict(
            Entries(
                {key: collate(m, held, size) for key, held in item.entries.known.items()},
                item.entries.others and Unknown("its key is not known"),
            )
        )
    return item if isinstance(item, Unknown) else Unknown("it is a batch of things that are not tensors")
