"""Loss functions."""

from collections.abc import Iterable

from ...dims import EQUAL, compare
from ...values import CONTIGUOUS, NONE, Axis, Const, DType, Rest, Shape, Tensor, Value
from ..core.arguments import is_none, real, require_one_each, to_bool, to_str, to_tensor
from ..core.axes import exactly, one_of, trailing, wrong_rank
from ..core.broadcasting import broadcast, require_fit
from ..core.extents import require_within
from ..core.op import Op, Unsure
from ..core.promotion import (
    INT64,
    UINT8,
    floating,
    is_complex,
    is_exact,
    real_of,
    require_dtype,
    require_floating,
    result_type,
)
from ..core.registry import rule
from ..core.results import result
from ..core.wording import describe_shape

MEAN = Const("mean")


def _reduces(op: Op, reduction: Value, size_average: Value = NONE, reduce: Value = NONE) -> bool:
    if is_none(size_average) and is_none(reduce):
        return to_str(op, reduction) != "none"
    return is_none(reduce) or to_bool(op, reduce)


def _loss(op: Op, shape: Iterable[Axis], dtype: DType | None, reduces: bool) -> Tensor:
    made = result(op, () if reduces else shape, dtype, CONTIGUOUS if reduces else None)
    if reduces:
        op.settle_rank()
    return made


def _float_type(op: Op, *operands: Tensor) -> DType | None:
    return floating(op, result_type(op, operands))


@rule("f: mse_loss l1_loss smooth_l1_loss soft_margin_loss kl_div")
def elementwise_loss(
    op: Op,
    input: Tensor,
    target: Tensor,
    size_average: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
    *more: Value,
    **options: Value,
) -> Tensor:
    dtype = input.dtype if input.dtype is target.dtype and not is_exact(input.dtype) else None
    dtype = dtype if not is_complex(dtype) else real_of(dtype)
    return _loss(op, broadcast(op, (input, target)), dtype, _reduces(op, reduction, size_average, reduce))


@rule("f: huber_loss")
def huber_loss(
    op: Op, input: Tensor, target: Tensor, reduction: Value = MEAN, delta: Value = NONE, weight: Value = NONE
) -> Tensor:
    return elementwise_loss(op, input, target, reduction=reduction)


@rule("f: hinge_embedding_loss")
def hinge_loss(
    op: Op,
    input: Tensor,
    target: Tensor,
    margin: Value = NONE,
    size_average: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
) -> Tensor:
    return _loss(
        op, broadcast(op, (input, target)), input.dtype, _reduces(op, reduction, size_average, reduce)
    )


@rule("f: poisson_nll_loss")
def poisson_loss(
    op: Op,
    input: Tensor,
    target: Tensor,
    log_input: Value = NONE,
    full: Value = NONE,
    size_average: Value = NONE,
    eps: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
) -> Tensor:
    return elementwise_loss(op, input, target, size_average, reduce, reduction)


@rule("f: gaussian_nll_loss")
def gaussian_loss(
    op: Op,
    input: Tensor,
    target: Tensor,
    var: Value,
    full: Value = NONE,
    eps: Value = NONE,
    reduction: Value = MEAN,
) -> Tensor:
    if not isinstance(var, Const):
        to_tensor(op, var)
    return elementwise_loss(op, input, target, reduction=reduction)


def _same_shape(op: Op, input: Tensor, target: Tensor) -> Shape:
    if input.dims is None or target.dims is None:
        return target.shape if input.dims is None else input.shape
    if len(input.dims) != len(target.dims):
        column = input.dims[:-1] == target.dims or len(input.dims) == len(target.dims) + 1
        fix = op.method_fix(target, "unsqueeze(-1)") if column and input.dims[-1].form == 1 else None
        message = f"{op.subject} needs equal shapes, but has {op.shown(input)} and {op.shown(target)}"
        op.report("size-mismatch", message, target, input.dims[-1:], fix=fix)
        op.rank_is_guess = True
        return input.shape
    return tuple(
        op.require_equal(a, b, "shapes", input, target) for a, b in zip(input.dims, target.dims, strict=True)
    )


@rule("f: binary_cross_entropy binary_cross_entropy_with_logits")
def binary_cross_entropy(
    op: Op,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
    pos_weight: Tensor | None = None,
) -> Tensor:
    shape = _same_shape(op, input, target)
    require_floating(op, input)
    require_floating(op, target)
    for factor in filter(None, (weight, pos_weight)):
        require_fit(op, factor, shape, op.shown(input))
    if input.dtype and "logits" not in op.name.lower() and op.site.modes.autocast is False:
        require_dtype(op, target, (input.dtype,), "targets")
    dtype = input.dtype if input.dtype is target.dtype and not is_exact(input.dtype) else None
    return _loss(op, shape, dtype, _reduces(op, reduction, size_average, reduce))


def _class_targets(op: Op, input: Tensor, target: Tensor, probabilities: bool) -> Shape:
    """Checks the targets against scores with the classes on axis 1, and gives the shape of the losses."""
    scores, labels = input.dims, target.dims
    if scores is None:
        op.rank_is_guess = True  # one sample's scores may come with a target of shape [1]
        return target.shape if is_exact(target.dtype) else (Rest("the scores' number of axes is not known"),)
    wanted = scores[:1] + scores[2:] if len(scores) > 1 else ()
    if labels is None:
        if wanted and (is_exact(target.dtype) or not probabilities):
            exactly(op, target, len(wanted))
        return wanted
    if probabilities and len(labels) == len(scores) and not any(map(op.differ, scores, labels)):
        if len(scores) > 1 and all(compare(a, b) is EQUAL for a, b in zip(scores, labels, strict=True)):
            require_floating(op, target)
        return wanted
    if len(scores) == 1 and len(labels) <= 1:
        return ()
    culprits = op.clashes(wanted, labels)
    if culprits or len(labels) != len(wanted):
        message = (
            f"{op.subject} takes the classes from axis 1 of {op.shown(input)}, so it needs targets of shape "
            f"{describe_shape(wanted)}, but has {op.shown(target)}"
        )
        sizes = culprits or [size for size in scores + labels if size.guessed]
        op.report("size-mismatch", message, target, sizes)
    require_dtype(op, target, (INT64, UINT8), "class indices")
    return wanted


@rule("f: cross_entropy nll_loss")
def cross_entropy(
    op: Op,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Value = NONE,
    ignore_index: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
    label_smoothing: Value = NONE,
) -> Tensor:
    op.positional = True
    shape = _class_targets(op, input, target, "nll" not in op.short_name.lower())
    if input.dims and (is_none(ignore_index) or (real(ignore_index) or 0) < 0):
        require_within(op, target, input.dims[len(input.dims) > 1], f"{op.shown(input)} has", "classes")
    if weight is not None and weight.rank == 1 and input.dims:
        op.expect(input, input.dims[len(input.dims) > 1], weight.numel, "classes")
    dtype = require_floating(op, input)
    if weight and dtype and is_exact(target.dtype) and op.site.modes.autocast is False:
        require_dtype(op, weight, (dtype,), "class weights")
    if not is_exact(target.dtype) and target.dtype is not dtype:
        dtype = dtype if target.dtype is None else None
    if weight and weight.dtype is not dtype and not is_exact(target.dtype):
        dtype = None
    return _loss(op, shape, dtype, _reduces(op, reduction, size_average, reduce))


def _per_row(op: Op, input: Tensor, reduces: bool) -> Tensor:
    return _loss(
        op, () if reduces else trailing(op, input, min(len(input.shape), 1))[0], input.dtype, reduces
    )


@rule("f: multilabel_margin_loss")
def multilabel_margin_loss(
    op: Op,
    input: Tensor,
    target: Tensor,
    size_average: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
) -> Tensor:
    return _per_row(op, input, _reduces(op, reduction, size_average, reduce))


@rule("f: multilabel_soft_margin_loss")
def multilabel_soft_margin_loss(
    op: Op,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
) -> Tensor:
    both = input.with_shape(broadcast(op, op.inputs))
    return _per_row(op, both, _reduces(op, reduction, size_average, reduce))


@rule("f: multi_margin_loss")
def multi_margin_loss(
    op: Op,
    input: Tensor,
    target: Tensor,
    p: Value = NONE,
    margin: Value = NONE,
    weight: Tensor | None = None,
    size_average: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
) -> Tensor:
    reduces = _reduces(op, reduction, size_average, reduce)
    if not reduces and input.rank != 2:
        raise Unsure("the losses of one sample have no fixed shape")
    return _per_row(op, input, reduces)


@rule("f: cosine_embedding_loss margin_ranking_loss")
def pair_loss(
    op: Op,
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: Value = NONE,
    size_average: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
) -> Tensor:
    both = input1.with_shape(broadcast(op, (input1, input2)))
    if "cosine" in op.short_name.lower():
        if (target.rank or 0) > 1:
            wrong_rank(op, target, "0 or 1")
        both = both.with_shape(trailing(op, both, 1)[0])
    dtype = input1.dtype if input1.dtype is input2.dtype and not is_exact(input1.dtype) else None
    return _loss(op, broadcast(op, (both, target)), dtype, _reduces(op, reduction, size_average, reduce))


@rule("f: triplet_margin_loss triplet_margin_with_distance_loss")
def triplet_loss(
    op: Op,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: Value = NONE,
    p: Value = NONE,
    eps: Value = NONE,
    swap: Value = NONE,
    size_average: Value = NONE,
    reduce: Value = NONE,
    reduction: Value = MEAN,
    distance_function: Value = NONE,
) -> Tensor:
    reduces = _reduces(op, reduction, size_average, reduce)
    if is_none(distance_function):
        together = anchor.with_shape(broadcast(op, (anchor, positive, negative)))
        together.dtype = real_of(_float_type(op, anchor, positive, negative))
        return _per_row(op, together, reduces)
    if not reduces:
        raise Unsure("the distance function decides the shape")
    return _loss(op, (), None, True)


@rule("f: ctc_loss")
def ctc_loss(
    op: Op,
    log_probs: Tensor,
    targets: Value,
    input_lengths: Value,
    target_lengths: Value,
    blank: Value = NONE,
    reduction: Value = MEAN,
    zero_infinity: Value = NONE,
) -> Tensor:
    op.positional = True
    batch = one_of(op, log_probs, (3, 2), "T B _")[1:-1]
    for size in batch:
        require_one_each(op, input_lengths, size, "input lengths", ": it reads its scores as [T, B, C]")
    return _loss(op, batch, log_probs.dtype, _reduces(op, reduction))
