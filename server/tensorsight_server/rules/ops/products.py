"""Matrix products and their relatives."""

from ...dims import ONE, Dim
from ...values import CONTIGUOUS, NONE, Seq, Shape, Tensor, Value
from ..core.arguments import is_none, real, to_int, to_ints, to_tensor
from ..core.axes import end_at, exactly, known_dims, locate, one_of, too_few_axes, trailing
from ..core.broadcasting import broadcast, broadcast_shapes, require_fit
from ..core.op import Op, Unsure
from ..core.promotion import chosen, floating, real_of, result_type, same_dtype
from ..core.registry import rule
from ..core.results import result
from .reductions import reduced_shape


def _inner(op: Op, left: Dim, right: Dim, first: Tensor, second: Tensor) -> None:
    op.require_equal(left, right, "inner sizes", first, second)


@rule("tmln: matmul")
def matmul(op: Op, input: Tensor, other: Tensor) -> Tensor:
    """A vector gains an axis that the result then loses. Axes before the last two broadcast."""
    for operand in (input, other):
        if operand.rank == 0:
            too_few_axes(op, operand, 1)
    dtype = same_dtype(op, input, other)
    if other.rank in (1, 2):
        lead, (inner,) = trailing(op, input, 1)
        dims = known_dims(op, other)
        _inner(op, inner, dims[0], input, other)
        return result(op, lead + dims[1:], dtype, CONTIGUOUS)
    op.positional = True
    # An operand of unknown rank is taken to be a matrix or a batch of them, not a vector.
    op.rank_is_guess |= any(operand.rank is None and len(operand.shape) < 3 for operand in (input, other))
    right_batch, (right_inner, columns) = trailing(op, other, 2)
    left_batch, left = trailing(op, input, 1 if input.rank == 1 else 2)
    _inner(op, left[-1], right_inner, input, other)
    batch = broadcast_shapes(op, left_batch, right_batch, input, other)
    op.rank_is_guess |= input.rank is None or other.rank is None
    return result(op, (*batch, *left[:-1], columns), dtype, CONTIGUOUS if (input.rank or 0) > 2 else None)


def _product(op: Op, first: Tensor, second: Tensor, ranks: tuple[int, int]) -> Shape:
    left, right = exactly(op, first, ranks[0]), exactly(op, second, ranks[1])
    if ranks[0] == 3:
        _inner(op, left[2], right[1], first, second)
        return op.require_equal(left[0], right[0], "batch sizes", first, second), left[1], right[2]
    _inner(op, left[-1], right[0], first, second)
    return left[:-1] + right[1:]


_RANKS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1), "vdot": (1, 1)}
_ADDED = {"addmm": (2, 2), "baddbmm": (3, 3), "addbmm": (3, 3), "addmv": (2, 1)}


@rule("tm: " + " ".join(_RANKS))
def fixed_rank_product(op: Op, input: Tensor, mat2: Tensor) -> Tensor:
    """Unlike matmul, these do not broadcast."""
    return result(
        op, _product(op, input, mat2, _RANKS[op.short_name]), same_dtype(op, input, mat2), CONTIGUOUS
    )


@rule("tm: " + " ".join(_ADDED))
def added_product(
    op: Op, input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Value = NONE, alpha: Value = NONE
) -> Tensor:
    name = op.short_name
    shape = _product(op, batch1, batch2, _ADDED[name])[name == "addbmm" :]
    if real(beta) != 0:
        require_fit(op, input, shape, "the product")
    return result(op, shape, same_dtype(op, batch1, batch2))


@rule("f: grouped_mm", "t: _grouped_mm")
def grouped_product(
    op: Op, mat_a: Tensor, mat_b: Tensor, offs: Value = NONE, bias: Value = NONE, out_dtype: Value = NONE
) -> Tensor:
    """A matrix is cut into groups at `offs`, and a batch has its groups on its first axis."""
    left, right = known_dims(op, mat_a), known_dims(op, mat_b)
    if not {len(left), len(right)} <= {2, 3}:
        raise Unsure("a grouped product needs matrices or batches of them")
    groups = () if len(left) != len(right) else left[:-2] or (to_tensor(op, offs).numel,)
    return result(op, (*groups, left[-2], right[-1]), chosen(out_dtype, mat_a.dtype), None, (mat_a, mat_b))


@rule("tm: outer ger", "n: outer")
def outer(op: Op, input: Tensor, vec2: Tensor) -> Tensor:
    shape = (input.numel, vec2.numel) if op.numpy else exactly(op, input, 1) + exactly(op, vec2, 1)
    return result(op, shape, result_type(op, (input, vec2)), CONTIGUOUS)


@rule("tm: addr")
def addr(
    op: Op, input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Value = NONE, alpha: Value = NONE
) -> Tensor:
    return result(op, outer(op, vec1, vec2).shape, result_type(op, op.inputs))


@rule("tm: inner")
def inner(op: Op, input: Tensor, other: Tensor) -> Tensor:
    left, right = known_dims(op, input), known_dims(op, other)
    if not left or not right:
        return result(op, left + right, result_type(op, op.inputs))
    _inner(op, left[-1], right[-1], input, other)
    return result(op, left[:-1] + right[:-1], same_dtype(op, input, other))


@rule("t: tensordot")
def tensordot(op: Op, a: Tensor, b: Tensor, dims: Value = NONE) -> Tensor:
    left, right = known_dims(op, a), known_dims(op, b)
    if isinstance(dims, Seq) and len(dims.items) == 2:
        first, second = (
            locate(op, a, *to_ints(op, dims.items[0]))[1],
            locate(op, b, *to_ints(op, dims.items[1]))[1],
        )
    else:
        count = min(2 if is_none(dims) else to_int(op, dims), len(left) + 1)
        first, second = list(range(len(left) - count, len(left))), list(range(count))
    if len(first) != len(second) or len(first) > min(len(left), len(right)):
        op.refuse("bad-axis", f"`tensordot` cannot contract those axes of {op.shown(a)} and {op.shown(b)}")
    for i, j in zip(first, second, strict=True):
        broadcast_shapes(op, left[i : i + 1], right[j : j + 1], a, b)
    kept = [dim for at, dim in enumerate(left) if at not in first] + [
        d for at, d in enumerate(right) if at not in second
    ]
    return result(op, kept, same_dtype(op, a, b))


@rule("tmn: kron")
def kron(op: Op, input: Tensor, other: Tensor) -> Tensor:
    left, right = known_dims(op, input), known_dims(op, other)
    left, right = (ONE,) * (len(right) - len(left)) + left, (ONE,) * (len(left) - len(right)) + right
    return result(op, [a * b for a, b in zip(left, right, strict=True)], result_type(op, op.inputs))


@rule("tml: cross")
def cross(op: Op, input: Tensor, other: Tensor, dim: Value = NONE) -> Tensor:
    return result(op, broadcast(op, (input, other)), same_dtype(op, input, other))


@rule("l: multi_dot")
def multi_dot(op: Op, tensors: list[Tensor]) -> Tensor:
    if len(tensors) < 2:
        raise Unsure("`multi_dot` needs two tensors")
    total = tensors[0]
    for tensor in tensors[1:]:
        total = matmul(op, total, tensor)
    return result(op, total.shape, total.dtype)


@rule("f: linear")
def linear(op: Op, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    *outputs, wanted = one_of(op, weight, (2, 1))
    end_at(op, input, wanted)
    lead, (features,) = trailing(op, input, 1)
    op.expect(input, features, wanted, "features")
    if bias and outputs and len(bias.shape) == 1 and bias.shape[0] is not outputs[0]:
        require_fit(op, bias, (*lead, *outputs), f"the result of {op.subject}")
    return result(op, (*lead, *outputs), same_dtype(op, input, weight), CONTIGUOUS)


@rule("tf: bilinear")
def bilinear(op: Op, input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs, *wanted = exactly(op, weight, 3)
    for tensor, size in zip((input1, input2), wanted, strict=True):
        op.expect(tensor, trailing(op, tensor, 1)[1][0], size, "features")
    if input1.dims and input2.dims:
        op.require_shape(input2, (*input1.dims[:-1], input2.dims[-1]), "a second input")
    return result(op, (*trailing(op, input1, 1)[0], outputs), same_dtype(op, input1, input2, weight))


@rule("t: cdist")
def cdist(op: Op, x1: Tensor, x2: Tensor, p: Value = NONE, compute_mode: Value = NONE) -> Tensor:
    (left_batch, (rows, left)), (right_batch, (columns, right)) = trailing(op, x1, 2), trailing(op, x2, 2)
    op.require_equal(left, right, "numbers of features", x1, x2)
    return result(op, (*broadcast_shapes(op, left_batch, right_batch, x1, x2), rows, columns), x1.dtype)


@rule("tf: pdist")
def pdist(op: Op, input: Tensor, p: Value = NONE) -> Tensor:
    rows, _ = exactly(op, input, 2)
    return result(op, (rows * (rows - 1) // 2,), input.dtype)


def _contracted(op: Op, first: Tensor, second: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    both = first.with_shape(broadcast(op, (first, second)))
    return result(
        op, reduced_shape(op, both, (dim,), keepdim), floating(op, result_type(op, (first, second)))
    )


@rule("tf: cosine_similarity")
def cosine_similarity(op: Op, x1: Tensor, x2: Tensor, dim: int = 1, eps: Value = NONE) -> Tensor:
    return _contracted(op, x1, x2, dim)


@rule("tf: pairwise_distance")
def pairwise_distance(
    op: Op, x1: Tensor, x2: Tensor, p: Value = NONE, eps: Value = NONE, keepdim: bool = False
) -> Tensor:
    distance = _contracted(op, x1, x2, -1, keepdim)
    distance.dtype = real_of(distance.dtype)
    return distance


@rule("l: vecdot")
def vecdot(op: Op, x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    return _contracted(op, x, y, dim)
