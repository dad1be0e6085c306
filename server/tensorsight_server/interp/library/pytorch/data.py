"""torch's datasets and samplers."""

from itertools import pairwise
from math import floor

from ....dims import Dim, unknown_size
from ....rules.core.arguments import as_size, to_tensor
from ....rules.core.op import Op
from ....rules.core.wording import describe
from ....rules.ops.indexing import slice_length
from ....values import NONE, Int, Seq, Slice, Tensor, Unknown, Value
from ...core.constants import NotConstant, plain
from ...core.containers import ItemRun, Items, List
from ...core.joining import count_items, is_fixed, typical_item
from ...core.machine import Machine
from ...core.natives import ALIASES, members, model_class, native
from ...core.objects import External, Object
from ...core.reporting import report, report_error
from ...python.classes import new_object
from ...python.subscripts import get_item, sample
from ..stdlib.builtins import length
from ..stdlib.instances import remember

DATA = "torch.utils.data"
DATASET, _TENSORS, _SUBSET, _CONCAT, STREAM = (
    f"{DATA}.{name}" for name in ["Dataset", "TensorDataset", "Subset", "ConcatDataset", "IterableDataset"]
)
_SAMPLERS = [f"{DATA}.{kind}Sampler" for kind in ("Sequential", "Random", "SubsetRandom", "WeightedRandom")]
LENGTH = "<length>"

for _name in (DATASET, *_SAMPLERS):
    model_class(_name)
for _name in (_TENSORS, _SUBSET, _CONCAT, STREAM):
    model_class(_name, DATASET)
ALIASES.update(
    {f"{DATA}.dataset.{name.rpartition('.')[2]}": name for name in (DATASET, _TENSORS, _SUBSET, STREAM)}
)
ALIASES.update({name.replace(DATA, f"{DATA}.sampler"): name for name in _SAMPLERS})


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
    """For several indices the dataset is given a list of them."""
    dataset = m.attribute(part, "dataset")
    if isinstance(index, Slice | List):
        count = (
            slice_length(as_size(stored_length(m, part)), index)
            if isinstance(index, Slice)
            else count_items(index.items)
        )
        return get_item(m, dataset, m.new_list((ItemRun((Int(unknown_size()),), count),)))
    if isinstance(index, Tensor) and index.shape:
        return Unknown("it is indexed by several indices at once")
    return typical_item(sample(m, dataset))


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


@native(f"{DATA}.random_split", f"{DATA}.dataset.random_split")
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


@native(*members(f"{DATA}.SequentialSampler {DATA}.RandomSampler", "__init__"))
def sampler_of_all(
    m: Machine,
    sampler: Object,
    data_source: Value,
    replacement: Value = NONE,
    num_samples: Value = NONE,
    generator: Value = NONE,
) -> Value:
    return remember(m, sampler, {LENGTH: length(m, data_source) if num_samples == NONE else num_samples})


@native(f"{DATA}.SubsetRandomSampler.__init__")
def sampler_of_some(m: Machine, sampler: Object, indices: Value, generator: Value = NONE) -> Value:
    return remember(m, sampler, {LENGTH: length(m, indices)})


@native(f"{DATA}.WeightedRandomSampler.__init__")
def weighted_sampler(
    m: Machine, sampler: Object, weights: Value, num_samples: Value, *flags: Value, **options: Value
) -> Value:
    return remember(m, sampler, {LENGTH: num_samples})
