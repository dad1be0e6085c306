"""Datasets and loaders. A short last batch is an item of its own, so code that mishandles it fails."""

from collections.abc import Callable
from itertools import pairwise
from math import floor, inf

from ...dims import ONE, Dim, Origin, at_most, symbol, unknown_size
from ...rules.arguments import to_tensor
from ...rules.literals import number
from ...rules.op import Op, describe
from ...values import BOOL, CONTIGUOUS, CPU, FALSE, FLOAT, NONE, Const, Int, Seq, Tensor, Unknown, Value
from ..attributes import user_member
from ..classes import new_object
from ..comparisons import decide
from ..constants import TEXT, NotConstant, plain, text_of
from ..joining import count_items, is_fixed, options, typical_item
from ..machine import Machine, locate
from ..objects import ANY_KEYWORDS, OPAQUE, Dict, Entries, External, Items, List, Object, Ratio, Run
from ..ops import call_rule
from ..reporting import report, report_error
from ..subscripts import get_item, sample
from .builtins import as_size, iterator, length
from .collections import NAMED_TUPLE, typical_record
from .registry import ALIASES, members, model_class, native

_DATA = "torch.utils.data"
DATASET, _LOADER, _TENSORS, _SUBSET, _CONCAT, _STREAM = (
    f"{_DATA}.{name}"
    for name in ["Dataset", "DataLoader", "TensorDataset", "Subset", "ConcatDataset", "IterableDataset"]
)
_SAMPLERS = [f"{_DATA}.{kind}Sampler" for kind in ("Sequential", "Random", "SubsetRandom", "WeightedRandom")]
LENGTH = "<length>"
_CHOSEN = Unknown("its batches are chosen by arguments that are not followed")

for _name in (DATASET, _LOADER, *_SAMPLERS):
    model_class(_name)
for _name in (_TENSORS, _SUBSET, _CONCAT, _STREAM):
    model_class(_name, DATASET)
ALIASES.update(
    {f"{_DATA}.dataset.{name.rpartition('.')[2]}": name for name in (DATASET, _TENSORS, _SUBSET, _STREAM)}
)
ALIASES.update({name.replace(_DATA, f"{_DATA}.sampler"): name for name in _SAMPLERS})
ALIASES[f"{_DATA}.dataloader.DataLoader"] = _LOADER


def remember(m: Machine, owner: Object, fields: dict[str, Value]) -> Value:
    for name, value in {**fields, OPAQUE: NONE}.items():
        m.trail.write(owner.attributes, name, value)
    return NONE


@native(*(f"{name}.__len__" for name in (_TENSORS, _SUBSET, _CONCAT, *_SAMPLERS)))
def stored_length(m: Machine, dataset: Object) -> Value:
    return dataset.attributes.get(LENGTH) or Int(unknown_size())


@native(f"{_TENSORS}.__init__")
def tensor_dataset(m: Machine, dataset: Object, *tensors: Value) -> Value:
    op = Op(m.site, _TENSORS, tensors, {})
    known = [to_tensor(op, tensor) for tensor in tensors if isinstance(tensor, Tensor) and tensor.dims]
    for first, other in pairwise(known):
        op.require_equal((first.dims or ())[0], (other.dims or ())[0], "numbers of rows", first, other)
    for problem in op.problems:
        report(m, problem, m.site)
    return remember(m, dataset, {"tensors": Seq(tensors), LENGTH: length(m, tensors[0] if tensors else NONE)})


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
    return remember(m, part, {"dataset": dataset, LENGTH: length(m, indices)})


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
        {"dataset": Seq(items), LENGTH: Int(count_items(items) if is_fixed(parts) else unknown_size())},
    )


@native(f"{_CONCAT}.__getitem__")
def concatenated_item(m: Machine, whole: Object, index: Value) -> Value:
    return typical_item(m.items(m.attribute(whole, "dataset")))


@native(f"{_DATA}.random_split", f"{_DATA}.dataset.random_split")
def random_split(m: Machine, dataset: Value, lengths: Value, generator: Value = NONE) -> Value:
    node, given = m.site.node, m.items(lengths)
    if not given or not is_fixed(given):
        return Unknown("the number of parts is not known")
    total, wanted = as_size(length(m, dataset)), sum(map(as_size, given), Dim(0))
    if total.value and (wanted.value or 0) > 1 and total.value != wanted.value:
        message = f"the parts add up to {describe(wanted)}, but the dataset has {describe(total)} samples"
        report_error(m, "size-mismatch", message, node, (total, wanted))
    parts = tuple(new_object(m, External(_SUBSET)) for _ in given)
    for part, size in zip(parts, _shares(length(m, dataset), given) or map(as_size, given), strict=True):
        remember(m, part, {"dataset": dataset, LENGTH: Int(size)})
    return m.new_list(parts)


def _shares(total: Value, fractions: Items) -> list[Dim] | None:
    """Each fraction is rounded down, and what is left is dealt out from the first part on."""
    try:
        count, shares = plain(total), [plain(fraction) for fraction in fractions]
    except NotConstant:
        return None
    if not all(isinstance(share, float) and 0 <= share <= 1 for share in shares):
        return None
    sizes = [floor(count * share) for share in shares]
    rounds, extra = divmod(count - sum(sizes), len(sizes))
    guessed = as_size(total).guessed
    return [Dim(size + rounds + (at < extra), guessed=guessed) for at, size in enumerate(sizes)]


@native(*members(f"{_DATA}.SequentialSampler {_DATA}.RandomSampler", "__init__"))
def sampler_of_all(
    m: Machine,
    sampler: Object,
    data_source: Value,
    replacement: Value = NONE,
    num_samples: Value = NONE,
    generator: Value = NONE,
) -> Value:
    return remember(m, sampler, {LENGTH: length(m, data_source) if num_samples == NONE else num_samples})


@native(f"{_DATA}.SubsetRandomSampler.__init__")
def sampler_of_some(m: Machine, sampler: Object, indices: Value, generator: Value = NONE) -> Value:
    return remember(m, sampler, {LENGTH: length(m, indices)})


@native(f"{_DATA}.WeightedRandomSampler.__init__")
def weighted_sampler(
    m: Machine, sampler: Object, weights: Value, num_samples: Value, *flags: Value, **options: Value
) -> Value:
    return remember(m, sampler, {LENGTH: num_samples})


@native(f"{_LOADER}.__init__")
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
    size = _CHOSEN if batch_sampler != NONE else batch_size or (_CHOSEN if hidden else Int(ONE))
    if isinstance(size, Int) and size.dim.origin is None:
        size = Int(size.dim.at(Origin(m.site.locate("batch_size") or m.site.location, "is the batch size")))
    fields = {"dataset": dataset, "batch_size": size, "sampler": sampler, "collate_fn": collate_fn}
    return remember(m, made, fields | {"drop_last": drop_last or (BOOL if hidden else FALSE)})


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
    if (sampler := made.attributes["sampler"]) != NONE:
        total = as_size(length(m, sampler))
    if drops:
        return [(full, total // full if total.value is not None else symbol(None))]
    left = (total % full).value
    if left is None:
        origin = Origin(location, f"is the batch size, at most {Dim(full.form)},")
        return [(symbol("B", origin, high=full.value or inf), symbol(None))]
    last = Dim(left, None, Origin(location, "is the size of the last batch, which is short"), total.guessed)
    sizes = (full, total // full), (last, ONE if drops is False else symbol(None, low=0, high=1))
    return [(batch, count) for batch, count in sizes if count.value != 0 and batch.value != 0]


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
    typical, collate_fn = typical_record(m, samples), made.attributes["collate_fn"]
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
    return (
        collate(m, typical_record(m, items), count_items(items)) if items else Unknown("the batch is empty")
    )


def collate(m: Machine, item: Value, size: Dim) -> Value:
    if isinstance(item, Tensor):
        device = CPU if item.kind == "array" else item.device
        return Tensor(
            (size, *item.shape), item.dtype, device, item.requires_grad, None, CONTIGUOUS, item.guessed
        )
    if scalar := number(FLOAT if isinstance(item, Ratio) else item):
        return Tensor((size,), scalar.dtype, CPU, False, True, CONTIGUOUS)
    if item == TEXT or text_of(item) is not None:
        return m.new_list((Run((TEXT,), size),))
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


def _joiner(name: str) -> Callable[..., Value]:
    def model(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        """Joins each stretch of like batches first: one typical batch would lose the size of a short one."""
        site, items = m.site, args[0].items if args and isinstance(args[0], Seq | List) else ()
        runs = [item for item in items if isinstance(item, Run)]
        if runs and len(items) > 1 and all(at_most(1, run.count) for run in runs):
            parts = tuple(
                model(m, Seq((item,)), *args[1:], **kwargs) if isinstance(item, Run) else item
                for item in items
            )
            args = (Seq(parts), *args[1:])
        return call_rule(m, name, args, kwargs, site)

    return model


for _name in ("torch.cat", *members("torch numpy", "concat concatenate vstack hstack")):
    native(_name)(_joiner(_name))
