"""Datasets and loaders. A loader's short last batch is an item of its own, so code that mishandles it fails."""

from ...dims import ONE, Dim, Origin, symbol, unknown_size
from ...values import CONTIGUOUS, CPU, DTYPES, FALSE, NONE, Const, Int, Seq, Tensor, Unknown, Value
from ..attributes import user_member
from ..classes import new_object
from ..comparisons import decide
from ..joining import count_items, is_fixed, typical_item
from ..machine import Machine, locate
from ..objects import ANY_KEYWORDS, OPAQUE, Dict, Entries, External, Items, List, Object, Ratio, Run
from ..subscripts import get_item, sample
from .builtins import as_size, iterator, length
from .registry import ALIASES, members, model_class, native

_DATA = "torch.utils.data"
DATASET, _LOADER, _TENSORS, _SUBSET, _CONCAT, _STREAM = (
    f"{_DATA}.{name}"
    for name in ["Dataset", "DataLoader", "TensorDataset", "Subset", "ConcatDataset", "IterableDataset"]
)
_LENGTH = "<length>"

model_class(DATASET)
model_class(_LOADER)
for _name in (_TENSORS, _SUBSET, _CONCAT, _STREAM):
    model_class(_name, DATASET)
ALIASES.update(
    {f"{_DATA}.dataset.{name.rpartition('.')[2]}": name for name in (DATASET, _TENSORS, _SUBSET, _STREAM)}
)
ALIASES[f"{_DATA}.dataloader.DataLoader"] = _LOADER


def remember(m: Machine, owner: Object, fields: dict[str, Value]) -> Value:
    for name, value in {**fields, OPAQUE: NONE}.items():
        m.trail.write(owner.attributes, name, value)
    return NONE


@native(*members(f"{_TENSORS} {_SUBSET} {_CONCAT}", "__len__"))
def stored_length(m: Machine, dataset: Object) -> Value:
    return m.attribute(dataset, _LENGTH)


@native(f"{_TENSORS}.__init__")
def tensor_dataset(m: Machine, dataset: Object, *tensors: Value) -> Value:
    return remember(
        m, dataset, {"tensors": Seq(tensors), _LENGTH: length(m, tensors[0] if tensors else NONE)}
    )


@native(f"{_TENSORS}.__getitem__")
def tensor_rows(m: Machine, dataset: Object, index: Value) -> Value:
    tensors = m.items(m.attribute(dataset, "tensors"))
    return (
        Seq(tuple(get_item(m, tensor, index) for tensor in tensors))
        if is_fixed(tensors)
        else Unknown("its tensors are not known")
    )


@native(f"{_SUBSET}.__init__")
def subset(m: Machine, part: Object, dataset: Value, indices: Value) -> Value:
    return remember(m, part, {"dataset": dataset, _LENGTH: length(m, indices)})


@native(f"{_SUBSET}.__getitem__")
def subset_item(m: Machine, part: Object, index: Value) -> Value:
    return typical_item(sample(m, m.attribute(part, "dataset")))


@native(f"{_CONCAT}.__init__")
def concatenation(m: Machine, whole: Object, datasets: Value) -> Value:
    parts = m.items(datasets)
    items = tuple(item for part in parts for item in sample(m, part)) if is_fixed(parts) else parts
    return remember(
        m,
        whole,
        {"dataset": Seq(items), _LENGTH: Int(count_items(items) if is_fixed(parts) else unknown_size())},
    )


@native(f"{_CONCAT}.__getitem__")
def concatenated_item(m: Machine, whole: Object, index: Value) -> Value:
    return typical_item(m.items(m.attribute(whole, "dataset")))


@native(f"{_DATA}.random_split")
def random_split(m: Machine, dataset: Value, lengths: Value, generator: Value = NONE) -> Value:
    sizes, parts = m.items(lengths), []
    for size in sizes if is_fixed(sizes) else ():
        parts.append(part := new_object(m, External(_SUBSET)))
        remember(m, part, {"dataset": dataset, _LENGTH: Int(as_size(size))})
    return m.new_list(tuple(parts)) if parts else Unknown("the number of parts is not known")


@native(f"{_LOADER}.__init__")
def loader(
    m: Machine, made: Object, dataset: Value, batch_size: Value | None = None, shuffle: Value = NONE, sampler: Value = NONE,
    batch_sampler: Value = NONE, num_workers: Value = NONE, collate_fn: Value = NONE, pin_memory: Value = NONE,
    drop_last: Value = FALSE, **options: Value,
) -> Value:  # fmt: skip
    size = batch_size or Int(ONE)
    if isinstance(size, Int) and size.dim.origin is None:
        size = Int(size.dim.at(Origin(m.site.locate("batch_size") or m.site.location, "is the batch size")))
    if batch_sampler != NONE or ANY_KEYWORDS in options:
        size, sampler = Unknown("the batches are chosen by a sampler"), Unknown("")
    fields = {
        "dataset": dataset,
        "batch_size": size,
        "sampler": sampler,
        "collate_fn": collate_fn,
        "drop_last": drop_last,
    }
    return remember(m, made, fields)


def _samples(m: Machine, made: Object) -> Items:
    dataset = m.attribute(made, "dataset")
    is_stream = (
        isinstance(dataset, Object)
        and dataset.is_a(_STREAM)
        and user_member(m, dataset.ancestors, "__iter__")
    )
    return m.items(dataset) if is_stream or isinstance(dataset, Seq | List | Unknown) else sample(m, dataset)


def _batch_sizes(m: Machine, made: Object, total: Dim) -> list[tuple[Dim, Dim]]:
    """Each size that a batch has, with the number of such batches."""
    size, drops = made.attributes["batch_size"], decide(m, made.attributes["drop_last"])
    location = made.made_at and locate(*made.made_at)
    if not isinstance(size, Int):
        return [(symbol("B", Origin(location, "is the batch size")), unknown_size())]
    full = size.dim
    if made.attributes["sampler"] != NONE:
        total = unknown_size()
    if drops:
        return [(full, total // full if total.value is not None else symbol(None))]
    left = (total % full).value
    if left is None or drops is None:
        return [
            (
                symbol(
                    "B",
                    Origin(location, f"is the batch size, at most {Dim(full.form)},"),
                    high=full.value or float("inf"),
                ),
                symbol(None),
            )
        ]
    last = Dim(left, None, Origin(location, "is the size of the last batch, which is short"), total.guessed)
    return [
        (batch, count)
        for batch, count in ((full, total // full), (last, ONE))
        if count.value != 0 and batch.value != 0
    ]


@native(f"{_LOADER}.__len__")
def batch_count(m: Machine, made: Object) -> Value:
    total = length(m, m.attribute(made, "dataset"))
    return Int(sum((count for _, count in _batch_sizes(m, made, as_size(total))), Dim(0)))


@native(f"{_LOADER}.__iter__")
def batches(m: Machine, made: Object) -> Value:
    if "dataset" not in made.attributes:
        return Unknown("the loader's dataset is not known")
    samples = _samples(m, made)
    if made.attributes["batch_size"] == NONE or not samples:
        return iterator(m, samples)
    typical, collate_fn = typical_item(samples), made.attributes["collate_fn"]
    items: list[Value] = []
    for size, count in _batch_sizes(m, made, count_items(samples)):
        batch = (
            collate(m, typical, size)
            if collate_fn == NONE
            else m.call(collate_fn, (m.new_list((Run((typical,), size),)),))
        )
        items.append(batch if count.value == 1 else Run((batch,), count))
    return iterator(m, tuple(items))


@native(f"{_DATA}.default_collate", f"{_DATA}.dataloader.default_collate")
def default_collate(m: Machine, batch: Value) -> Value:
    items = m.items(batch)
    return collate(m, typical_item(items), count_items(items))


def collate(m: Machine, item: Value, size: Dim) -> Value:
    if isinstance(item, Tensor):
        device = CPU if item.kind == "array" else item.device
        return Tensor(
            (size, *item.shape), item.dtype, device, item.requires_grad, None, CONTIGUOUS, item.guessed
        )
    kind = (
        type(item.value).__name__
        if isinstance(item, Const)
        else "int"
        if isinstance(item, Int)
        else getattr(item, "kind", "float" if isinstance(item, Ratio) else "")
    )
    if dtype := {"int": "int64", "float": "float64", "bool": "bool"}.get(kind):
        return Tensor((size,), DTYPES[dtype], CPU, False, True, CONTIGUOUS)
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
