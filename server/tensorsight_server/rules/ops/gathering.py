"""Ops that pick or place elements by index, mask or rank."""

from math import factorial
from typing import cast

from ...dims import ONE, Dim, at_most, less, product, unknown_size
from ...values import CONTIGUOUS, NONE, Int, Seq, Tensor, Value
from ..core import layouts
from ..core.arguments import Operand, Sizes, as_size
from ..core.axes import along, exactly, known_dims, locate, locate_one, one_of, wrong_rank
from ..core.broadcasting import broadcast
from ..core.extents import require_within
from ..core.op import Op, Unsure
from ..core.promotion import BOOLEAN, INT32, INT64, require_dtype
from ..core.registry import rule
from ..core.results import named, result, view
from ..core.wording import describe
from .reshaping import without_axes

_MOST_COMBINED = 8


def _counted(op: Op) -> Dim:
    return unknown_size(op.origin("depends on the tensor's values"))


def _require_index_fits(op: Op, input: Tensor, dim: int, index: Tensor) -> None:
    if index.rank is None or not at_most(1, index.numel):
        return  # torch checks nothing of an empty index
    require_dtype(op, index, (INT64, INT32), "indices")
    if input.dims is None or index.dims is None:
        return
    if max(len(input.dims), 1) != max(len(index.dims), 1):
        op.report("rank-mismatch", f"{op.shown(index)} must have as many axes as {op.shown(input)}", index)
        return
    _, (at,) = locate(op, input, dim)
    _require_no_larger(op, index, input, at)


def _require_no_larger(op: Op, index: Tensor, tensor: Tensor, free_axis: int | None = None) -> None:
    for axis, (size, wanted) in enumerate(zip(tensor.dims or (), index.dims or (), strict=False)):
        if axis != free_axis and less(size, wanted):
            message = f"{op.shown(index)} is larger than {op.shown(tensor)} on axis {axis}"
            op.report("size-mismatch", message, index, (wanted, size))


@rule("tm: gather")
def gather(op: Op, input: Tensor, dim: int, index: Tensor, *, sparse_grad: Value = NONE) -> Tensor:
    _require_index_fits(op, input, dim, index)
    shape = exactly(op, index, input.rank) if index.rank is None and input.rank else index.shape
    note = op.origin("comes from the index of this `gather`")
    return result(op, [a.at(note) if isinstance(a, Dim) and a.form == 1 else a for a in shape], input.dtype)


@rule("tm: scatter scatter_add scatter_reduce")
def scatter(
    op: Op, input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *more: Value, **options: Value
) -> Tensor:
    _require_index_fits(op, input, dim, index)
    if src and at_most(1, index.numel):
        _require_no_larger(op, index, src)
    if src and src.kind != "number" and input.dtype and op.site.modes.autocast is False:
        require_dtype(op, src, (input.dtype,), "values")
    return result(op, input.shape, input.dtype)


@rule(
    "tm: index_fill index_put put slice_scatter select_scatter diagonal_scatter as_strided_scatter",
    "tm: msort renorm",
)
def same_shape(op: Op, input: Tensor, *arguments: Value, **options: Value) -> Tensor:
    return result(op, input.shape, input.dtype)


@rule("tm: index_add index_copy index_reduce")
def write_slices(
    op: Op, input: Tensor, dim: Value, index: Tensor, source: Tensor, *more: Value, **options: Value
) -> Tensor:
    require_dtype(op, index, (INT64, INT32), "indices")
    at = along(op, input, dim)
    if at is not None and input.dims and source.dims:
        wanted = (*input.dims[:at], index.numel, *input.dims[at + 1 :])
        op.require_shape(source, wanted, "a source", ": one slice for each index")
    if index.rank and index.rank > 1:
        wrong_rank(op, index, "1")
    if input.dtype and op.site.modes.autocast is False:
        require_dtype(op, source, (input.dtype,), "values")
    made = result(op, input.shape, input.dtype)
    op.inputs[:] = [input]  # the result's axes are the input's, whatever was guessed of the others
    return made


@rule("tm: masked_scatter")
def masked_scatter(op: Op, input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    op.rank_is_guess |= mask.rank is None
    return result(op, input.shape if mask.rank is None else broadcast(op, (input, mask)), input.dtype)


@rule("tm: index_select")
def index_select(op: Op, input: Tensor, dim: int, index: Tensor) -> Tensor:
    require_dtype(op, index, (INT64, INT32), "indices")
    count = one_of(op, index, (1, 0)) or (ONE,)
    shape, (at,) = locate(op, input, dim)
    shape[at : at + 1] = count if shape else ()
    return result(op, shape, input.dtype, CONTIGUOUS, (input,))


@rule("tm: take")
def take(op: Op, input: Tensor, index: Tensor) -> Tensor:
    return result(op, index.shape, input.dtype)


@rule("tm: take_along_dim", "n: take_along_axis")
def take_along_dim(op: Op, input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return result(op, (indices.numel,), input.dtype)
    shape, at, _ = locate_one(op, input, dim)
    shape[at] = ONE
    return result(op, broadcast(op, (input.with_shape(tuple(shape)), indices)), input.dtype)


@rule("tm: masked_select")
def masked_select(op: Op, input: Tensor, mask: Tensor) -> Tensor:
    require_dtype(op, mask, (BOOLEAN,), "masks")
    broadcast(op, (input, mask))
    return result(op, (_counted(op),), input.dtype, CONTIGUOUS)


@rule("tm: select")
def select(op: Op, input: Tensor, dim: int, index: Value) -> Tensor:
    shape, at, _ = locate_one(op, input, dim)
    return without_axes(op, input, shape, [at], {})


@rule("tm: narrow narrow_copy")
def narrow(op: Op, input: Tensor, dim: int, start: Dim, length: Dim) -> Tensor:
    shape, at, size = locate_one(op, input, dim)
    op.require_at_least(
        size, length, f"{op.subject} takes {describe(length)} from an axis of {describe(size)}", input
    )
    shape[at] = length
    copied = op.short_name == "narrow_copy"
    return view(op, input, shape, None if copied else layouts.restrided(input, range(len(shape)), {}))


@rule("tm: nonzero argwhere", "n: argwhere")
def nonzero(op: Op, input: Tensor, *, as_tuple: bool = False) -> Value:
    count = _counted(op)
    if as_tuple:
        rank = max(len(known_dims(op, input)), 1)
        return Seq(tuple(result(op, (count,), INT64) for _ in range(rank)))
    return result(op, (count, unknown_size() if input.rank is None else Dim(input.rank)), INT64)


@rule("tm: nonzero_static")
def nonzero_static(op: Op, input: Tensor, *, size: Dim, fill_value: Value = NONE) -> Tensor:
    return result(op, (size, Dim(len(known_dims(op, input)))), INT64)


def _unique(op: Op, input: Tensor, inverse: bool, counts: bool, dim: int | None) -> Value:
    count = _counted(op)
    shape, at, size = ([count], 0, count) if dim is None else locate_one(op, input, dim)
    shape[at] = count
    found = [result(op, shape, input.dtype)]
    found[0].requires_grad = found[0].leaf = None
    found += [result(op, input.shape if dim is None else (size,), INT64)] * inverse
    found += [result(op, (count,), INT64)] * counts
    return Seq(tuple(found)) if len(found) > 1 else found[0]


@rule("tm: unique")
def unique(
    op: Op,
    input: Tensor,
    sorted: Value = NONE,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Value:
    return _unique(op, input, return_inverse, return_counts, dim)


@rule("tm: unique_consecutive")
def unique_consecutive(
    op: Op, input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Value:
    return _unique(op, input, return_inverse, return_counts, dim)


@rule("tm: topk")
def topk(op: Op, input: Tensor, k: Dim, dim: int = -1, largest: Value = NONE, sorted: Value = NONE) -> Value:
    shape, (at,) = locate(op, input, dim)
    if shape:
        size = cast(Dim, shape[at])
        op.require_at_least(size, k, f"`topk` takes {describe(k)} from an axis of {describe(size)}", input)
        shape[at] = k
    layout = layouts.if_contiguous(input)
    return named("values indices", result(op, shape, input.dtype, layout), result(op, shape, INT64, layout))


@rule("tm: sort cummax cummin")
def sort(op: Op, input: Tensor, *options: Value, **settings: Value) -> Value:
    return named("values indices", result(op, input.shape, input.dtype), result(op, input.shape, INT64))


@rule("tm: argsort")
def argsort(op: Op, input: Tensor, *options: Value, **settings: Value) -> Tensor:
    return result(op, input.shape, INT64)


@rule("t: searchsorted")
def searchsorted(
    op: Op, sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, **options: Value
) -> Tensor:
    return result(op, input.shape, INT32 if out_int32 else INT64)


@rule("t: bucketize")
def bucketize(
    op: Op, input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: Value = NONE
) -> Tensor:
    return result(op, input.shape, INT32 if out_int32 else INT64)


@rule("tn: isin")
def isin(op: Op, elements: Operand, test_elements: Value, **options: Value) -> Tensor:
    return result(op, elements.shape, BOOLEAN)


@rule("tm: multinomial")
def multinomial(op: Op, input: Tensor, num_samples: Dim, replacement: Value = NONE) -> Tensor:
    return result(op, (*one_of(op, input, (2, 1))[:-1], num_samples), INT64)


@rule("tm: bincount")
def bincount(op: Op, input: Tensor, weights: Tensor | None = None, minlength: Value = NONE) -> Tensor:
    return result(op, (_counted(op),), INT64 if weights is None else None, differentiable=False)


@rule("tm: histc")
def histc(op: Op, input: Tensor, bins: Dim = Dim(100), min: Value = NONE, max: Value = NONE) -> Tensor:  # noqa: B008
    return Tensor((bins,), input.dtype, input.device)


@rule("f: one_hot")
def one_hot(op: Op, input: Tensor, num_classes: Value = NONE) -> Tensor:
    require_dtype(op, input, (INT64,), "class indices")
    given = isinstance(num_classes, Int) and num_classes.dim.form != -1
    return result(op, (*input.shape, as_size(num_classes) if given else _counted(op)), INT64, CONTIGUOUS)


@rule("f: embedding")
def embedding(op: Op, input: Tensor, weight: Tensor, *options: Value, **settings: Value) -> Tensor:
    require_dtype(op, input, (INT64, INT32), "indices")
    rows, width = exactly(op, weight, 2)
    require_within(op, input, rows, f"{op.subject} has", "rows")
    return result(op, (*input.shape, width), weight.dtype, CONTIGUOUS)


@rule("f: embedding_bag")
def embedding_bag(
    op: Op,
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    *options: Value,
    include_last_offset: bool = False,
    **settings: Value,
) -> Tensor:
    require_dtype(op, input, (INT64, INT32), "indices")
    _, width = exactly(op, weight, 2)
    if offsets is None or input.rank == 2:
        return result(op, (exactly(op, input, 2)[0], width), weight.dtype)
    if len(options) > 6:
        raise Unsure("`include_last_offset` is given by position")
    return result(op, (exactly(op, offsets, 1)[0] - int(include_last_offset), width), weight.dtype)


@rule("t: unravel_index")
def unravel_index(op: Op, indices: Tensor, shape: Sizes) -> Value:
    return Seq(tuple(result(op, indices.shape, INT64) for _ in shape))


@rule("t: combinations")
def combinations(op: Op, input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    if not 0 < r <= _MOST_COMBINED:
        raise Unsure("the combinations are empty or very long")
    (size,) = exactly(op, input, 1)
    ways = product(size + step if with_replacement else size - step for step in range(r))
    return result(op, (ways // factorial(r), Dim(r)), input.dtype)
