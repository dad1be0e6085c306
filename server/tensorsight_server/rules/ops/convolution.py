"""Ops that slide a window: convolution, pooling, fold and unfold."""

from typing import cast

from ...dims import ONE, ZERO, Dim, less, minimum, product, unknown_size
from ...values import CONTIGUOUS, NONE, Const, Int, Seq, Tensor, Value
from ..core import layouts
from ..core.arguments import as_size, is_none, items_of, per_axis
from ..core.autograd import saves_a_copy
from ..core.axes import Dims, exactly, one_of, spatial, trailing
from ..core.op import Op
from ..core.promotion import INT64, same_dtype
from ..core.registry import rule
from ..core.results import result
from ..core.wording import describe

NO_PADDING, UNIT = Int(ZERO), Int(ONE)


def spatial_rank(op: Op) -> int:
    """The 2 of `conv2d` or `MaxPool2d`."""
    return int(op.name.removesuffix("_with_indices")[-2])


def _plain(dim: Dim) -> Dim:
    """Settings such as `stride` would clutter a formula, so known ones are written as numbers."""
    return dim if dim.value is None else Dim(dim.form, guessed=dim.guessed)


def _windows(size: Dim, kernel: Dim, stride: Dim, padding: Dim, dilation: Dim, ceil_mode: bool) -> Dim:
    if kernel.form == stride.form != 1 and padding.form == 0 and dilation.form == 1 and not ceil_mode:
        count = size // kernel
        return count.as_guess() if stride.guessed or padding.guessed or dilation.guessed else count
    kernel, stride, padding, dilation = map(_plain, (kernel, stride, padding, dilation))
    room = size + (2 * padding - dilation * (kernel - 1) - 1)
    count = (room + stride - 1 if ceil_mode else room) // stride + 1
    if ceil_mode:  # the last window must start inside the input or its left padding
        count = minimum(count, (size + padding + stride - 1) // stride)
    if count.form == size.form:
        return size.as_guess() if count.guessed else size
    return count


def slide(
    op: Op,
    input: Tensor,
    sizes: Dims,
    kernel: Dims,
    stride: Value,
    padding: Value,
    dilation: Value,
    ceil_mode: bool = False,
) -> Dims:
    """How many places a window takes along each axis."""
    settings = (per_axis(op, value, len(sizes)) for value in (stride, padding, dilation))
    counts = []
    for size, window, step, pad, gap in zip(sizes, kernel, *settings, strict=True):
        count = _windows(size, window, step, pad, gap, ceil_mode)
        if less(count, 1):
            message = (
                f"{op.shown(input)} is too small for {op.subject}: "
                f"a window of {describe(window)} does not fit into {describe(size)}"
            )
            op.report("size-mismatch", message, input, (size, window, *[count] * count.guessed))
            count = unknown_size().as_guess()
        counts.append(
            count if count is size else count.at(op.origin(f"is what {op.subject} leaves of {size}"))
        )
    return tuple(counts)


def require_unit_stride(op: Op, stride: Value) -> None:
    for step in stride.items if isinstance(stride, Seq) else (stride,):
        if isinstance(step, Int) and less(1, step.dim):
            message = f'`padding="same"` needs a stride of 1, but {op.subject} has {describe(step.dim)}'
            op.report("bad-argument", message, None, (step.dim,), anchored=True)


@rule("tf: conv1d conv2d conv3d")
def convolve(
    op: Op,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Value = UNIT,
    padding: Value = NO_PADDING,
    dilation: Value = UNIT,
    groups: Dim = ONE,
) -> Tensor:
    count = spatial_rank(op)
    outputs, per_group, *kernel = exactly(op, weight, count + 2)
    batch, channels, sizes = spatial(op, input, count)
    hint = "" if batch else f": with {count + 1} axes it is read as one sample, channels first"
    op.expect(input, channels, per_group * groups, "channels", hint=hint)
    if bias and bias.shape != (outputs,):
        op.require_shape(bias, (outputs,), "a bias")
    if padding == Const("same"):
        if ".functional." in op.name:  # a layer is checked when it is built
            require_unit_stride(op, stride)
    else:
        padding = NO_PADDING if padding == Const("valid") else padding
        sizes = slide(op, input, sizes, tuple(kernel), stride, padding, dilation)
    dtype = same_dtype(op, input, weight)
    made = result(op, (*batch, outputs, *sizes), dtype, layouts.if_contiguous(input, weight))
    return made if isinstance(padding, Int | Seq) else saves_a_copy(made)


@rule("tf: conv_transpose1d conv_transpose2d conv_transpose3d")
def convolve_transposed(
    op: Op,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Value = UNIT,
    padding: Value = NO_PADDING,
    output_padding: Value = NO_PADDING,
    groups: Dim = ONE,
    dilation: Value = UNIT,
) -> Tensor:
    count = spatial_rank(op)
    inputs, per_group, *kernel = exactly(op, weight, count + 2)
    batch, channels, sizes = spatial(op, input, count)
    op.expect(input, channels, inputs, "channels")
    settings = (
        map(_plain, per_axis(op, value, count)) for value in (stride, padding, output_padding, dilation)
    )
    grown = [
        size * step + (gap * (_plain(window) - 1) + extra + 1 - 2 * pad - step)
        for size, window, step, pad, extra, gap in zip(sizes, kernel, *settings, strict=True)
    ]
    shape = (*batch, per_group * groups, *(op.stamp(size, f"is made by {op.subject}") for size in grown))
    return result(op, shape, same_dtype(op, input, weight), layouts.if_contiguous(input, weight))


def _require_half_padding(op: Op, kernel: Dims, padding: Dims) -> None:
    for window, pad in zip(kernel, padding, strict=True):
        if pad.value and less(window, 2 * pad):
            message = (
                f"{op.subject} may pad by half its window of {describe(window)}, but not by {describe(pad)}"
            )
            op.report("bad-argument", message, None, (window, pad), anchored=True)


def _pooled(op: Op, input: Tensor, shape: Dims, with_indices: bool) -> Value:
    values = result(op, shape, input.dtype, layouts.if_contiguous(input))
    if with_indices or op.name.endswith("_with_indices"):
        return Seq((values, result(op, shape, INT64)))
    return values


@rule(
    "tf: max_pool1d max_pool2d max_pool3d",
    "f: max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices",
)
def max_pool(
    op: Op,
    input: Tensor,
    kernel_size: Value,
    stride: Value = NONE,
    padding: Value = NO_PADDING,
    dilation: Value = UNIT,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    count = spatial_rank(op)
    batch, channels, sizes = spatial(op, input, count)
    if is_none(stride) or (isinstance(stride, Seq) and not stride.items):
        stride = kernel_size
    kernel = per_axis(op, kernel_size, count)
    if padding != NO_PADDING and dilation == UNIT:
        _require_half_padding(op, kernel, per_axis(op, padding, count))
    sizes = slide(op, input, sizes, kernel, stride, padding, dilation, ceil_mode)
    return _pooled(op, input, (*batch, channels, *sizes), return_indices)


@rule("f: avg_pool1d avg_pool2d avg_pool3d", "t: avg_pool1d")
def average_pool(
    op: Op,
    input: Tensor,
    kernel_size: Value,
    stride: Value = NONE,
    padding: Value = NO_PADDING,
    ceil_mode: bool = False,
    count_include_pad: Value = NONE,
    divisor_override: Value = NONE,
) -> Tensor:
    return cast(Tensor, max_pool(op, input, kernel_size, stride, padding, UNIT, ceil_mode))


@rule("f: lp_pool1d lp_pool2d lp_pool3d")
def power_pool(
    op: Op, input: Tensor, norm_type: Value, kernel_size: Value, stride: Value = NONE, ceil_mode: bool = False
) -> Tensor:
    return average_pool(op, input, kernel_size, stride, NO_PADDING, ceil_mode)


@rule(
    "f: adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d",
    "f: adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
    "f: adaptive_max_pool1d_with_indices adaptive_max_pool2d_with_indices adaptive_max_pool3d_with_indices",
    "t: adaptive_avg_pool1d",
)
def adaptive_pool(op: Op, input: Tensor, output_size: Value, return_indices: bool = False) -> Value:
    count = spatial_rank(op)
    # With a target of 1 these pools are a mean, which takes any rank.
    if input.rank is not None and input.rank >= count:
        lead, sizes = cast("tuple[Dims, Dims]", trailing(op, input, count))
    else:
        batch, channels, sizes = spatial(op, input, count)
        lead = (*batch, channels)
    wanted = per_axis(op, output_size, count)
    given = output_size.items if isinstance(output_size, Seq) and len(output_size.items) == count else ()
    sizes = tuple(
        size if given and is_none(given[at]) else op.stamp(target, "is set here")
        for at, (size, target) in enumerate(zip(sizes, wanted, strict=True))
    )
    return _pooled(op, input, lead + sizes, return_indices)


@rule(
    "f: fractional_max_pool2d fractional_max_pool3d",
    "f: fractional_max_pool2d_with_indices fractional_max_pool3d_with_indices",
)
def fractional_pool(
    op: Op,
    input: Tensor,
    kernel_size: Value,
    output_size: Value = NONE,
    output_ratio: Value = NONE,
    return_indices: bool = False,
    _random_samples: Value = NONE,
) -> Value:
    count = spatial_rank(op)
    batch, channels, sizes = spatial(op, input, count)
    sizes = scaled(op, sizes, output_ratio) if is_none(output_size) else per_axis(op, output_size, count)
    return _pooled(op, input, (*batch, channels, *sizes), return_indices)


def scaled(op: Op, sizes: Dims, factors: Value) -> Dims:
    """Each size times its factor, rounded down as torch does it: in floating point."""
    given = items_of(op, factors) if isinstance(factors, Seq) else (factors,) * len(sizes)
    if len(given) != len(sizes):
        op.refuse("rank-mismatch", f"{op.subject} needs {len(sizes)} factors, but has {len(given)}", factors)
    grown = []
    for size, factor in zip(sizes, given, strict=True):
        if isinstance(factor, Const) and isinstance(factor.value, float) and 0 < factor.value < 1e6:
            top, bottom = factor.value.as_integer_ratio()
            if bottom <= 64:
                grown.append(size * top // bottom)
            elif size.value is None:
                grown.append(unknown_size())
            else:
                grown.append(Dim(int(size.value * factor.value), guessed=size.guessed))
        else:
            grown.append(size * as_size(factor))
    return tuple(op.stamp(size, f"is made by {op.subject}") for size in grown)


@rule("f: max_unpool1d max_unpool2d max_unpool3d")
def unpool(
    op: Op,
    input: Tensor,
    indices: Tensor,
    kernel_size: Value,
    stride: Value = NONE,
    padding: Value = NO_PADDING,
    output_size: Value = NONE,
) -> Tensor:
    count = spatial_rank(op)
    batch, channels, sizes = spatial(op, input, count)
    if input.dims:
        op.require_shape(indices, input.dims, "indices")
    if not is_none(output_size):
        return result(op, (*batch, channels, *last_sizes(op, output_size, count)), input.dtype)
    settings = (
        per_axis(op, v, count) for v in (kernel_size, kernel_size if is_none(stride) else stride, padding)
    )
    grown = [
        (size - 1) * step + window - 2 * pad for size, window, step, pad in zip(sizes, *settings, strict=True)
    ]
    return result(op, (*batch, channels, *grown), input.dtype)


def last_sizes(op: Op, output_size: Value, count: int) -> Dims:
    """An `output_size` may list the batch and the channels too."""
    if isinstance(output_size, Seq):
        output_size = Seq(output_size.items[-count:])
    return per_axis(op, output_size, count)


@rule("f: unfold")
def unfold(
    op: Op,
    input: Tensor,
    kernel_size: Value,
    dilation: Value = UNIT,
    padding: Value = NO_PADDING,
    stride: Value = UNIT,
) -> Tensor:
    batch, channels, sizes = spatial(op, input, 2)
    kernel = per_axis(op, kernel_size, 2)
    places = product(slide(op, input, sizes, kernel, stride, padding, dilation))
    return result(op, (*batch, channels * product(kernel), places), input.dtype, CONTIGUOUS)


@rule("f: fold")
def fold(
    op: Op,
    input: Tensor,
    output_size: Value,
    kernel_size: Value,
    dilation: Value = UNIT,
    padding: Value = NO_PADDING,
    stride: Value = UNIT,
) -> Tensor:
    op.positional = True
    *batch, stacked, blocks = one_of(op, input, (3, 2), "B _ L")
    sizes, kernel = per_axis(op, output_size, 2), per_axis(op, kernel_size, 2)
    places = product(slide(op, input, sizes, kernel, stride, padding, dilation))
    if op.differ(blocks, places):
        op.expect(input, blocks, places, "blocks")
    return result(op, (*batch, stacked.divided_exactly(product(kernel)), *sizes), input.dtype, CONTIGUOUS)
