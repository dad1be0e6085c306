"""Ops that pad, resize or rearrange an image."""

from ...dims import ZERO, Dim, less, unknown_size
from ...values import NONE, Const, Rest, Seq, Shape, Tensor, Value
from ..core import layouts
from ..core.arguments import Sizes, is_none, per_axis
from ..core.axes import SPATIAL_LABELS, Dims, exactly, known_dims, one_of, spatial, trailing
from ..core.op import Op, Unsure
from ..core.registry import rule
from ..core.results import result
from ..core.wording import counted, describe
from .convolution import scaled

_MODE_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def require_paddable(op: Op, input: Tensor, sizes: Dims, amounts: Sizes, mode: Value) -> None:
    """For the modes that copy the input's own values. `amounts` are in `F.pad`'s order."""
    name = mode.value if isinstance(mode, Const) else None
    if name not in ("reflect", "replicate", "circular"):
        return
    if input.rank not in (None, len(sizes) + 1, len(sizes) + 2):
        message = (
            f"{name} padding of {counted(len(sizes), 'axis', 'axes')} needs a tensor with "
            f"{len(sizes) + 1} or {len(sizes) + 2}, but {op.shown(input)} has {input.rank}"
        )
        op.report("rank-mismatch", message, input)
    for at, amount in enumerate(amounts if name != "replicate" else ()):
        size = sizes[-1 - at // 2]
        if less(size, amount + int(name == "reflect")):
            message = (
                f"{name} padding must be {'less than' if name == 'reflect' else 'at most'} the size, but "
                f"{op.shown(input)} has {describe(size)} on axis {-1 - at // 2} and gets {describe(amount)}"
            )
            op.report("size-mismatch", message, input, (size, amount))


@rule("f: pad", "t: constant_pad_nd")
def pad(op: Op, input: Tensor, pad: Sizes, mode: Value = NONE, value: Value = NONE) -> Tensor:
    if len(pad) % 2:
        op.refuse("bad-argument", f"{op.subject} needs two amounts for each axis, but has {len(pad)}")
    lead, sizes = trailing(op, input, len(pad) // 2)
    require_paddable(op, input, sizes, pad, mode)
    amounts = [before + after for before, after in zip(pad[::2], pad[1::2], strict=True)]
    grown = [
        op.stamp(size + amount, "is padded here") for size, amount in zip(sizes, amounts[::-1], strict=True)
    ]
    cropped = any((amount.form != 0 and amount.value is None) or (amount.value or 0) < 0 for amount in pad)
    return result(op, (*lead, *grown), input.dtype, None if cropped else layouts.if_contiguous(input))


@rule("f: interpolate upsample upsample_nearest upsample_bilinear")
def interpolate(
    op: Op,
    input: Tensor,
    size: Value = NONE,
    scale_factor: Value = NONE,
    mode: Value = NONE,
    *more: Value,
    **options: Value,
) -> Tensor:
    op.positional = True
    target = scale_factor if is_none(size) else size
    count = _MODE_RANKS.get(str(mode.value)) if isinstance(mode, Const) else None
    if count is None and isinstance(target, Seq) and Rest not in map(type, target.items):
        count = len(target.items)
    if count in (1, 2, 3):
        dims = exactly(op, input, count + 2, SPATIAL_LABELS[count])
    else:
        known_dims(op, input)
        dims = one_of(op, input, (4, 3, 5))
    if isinstance(size, Seq) and Rest not in map(type, size.items) and len(size.items) != len(dims) - 2:
        message = (
            f"{op.subject} needs {counted(len(dims) - 2, 'size')} for {op.shown(input)}, without the batch "
            f"and the channels, but has {len(size.items)}"
        )
        op.refuse("rank-mismatch", message, size)
    sizes = scaled(op, dims[2:], scale_factor) if is_none(size) else per_axis(op, size, len(dims) - 2)
    return result(op, dims[:2] + sizes, input.dtype, layouts.if_contiguous(input))


def _split_off(op: Op, input: Tensor, size: Dim, factor: Dim) -> Dim:
    if op.differ(size % factor, ZERO):
        message = (
            f"{op.subject} needs a multiple of {describe(factor)}, but {op.shown(input)} has {describe(size)}"
        )
        op.report("not-divisible", message, input, (size, factor))
        return unknown_size().as_guess()
    return size.divided_exactly(factor)


def _image(op: Op, input: Tensor) -> tuple[Shape, Dims]:
    if input.rank is None:
        batch, channels, sizes = spatial(op, input, 2)
        return batch, (channels, *sizes)
    return trailing(op, input, 3)


@rule("tf: pixel_shuffle")
def pixel_shuffle(op: Op, input: Tensor, upscale_factor: Dim) -> Tensor:
    lead, (channels, height, width) = _image(op, input)
    channels = _split_off(op, input, channels, upscale_factor * upscale_factor)
    shape = (*lead, channels, height * upscale_factor, width * upscale_factor)
    return result(op, shape, input.dtype, layouts.if_contiguous(input))


@rule("tf: pixel_unshuffle")
def pixel_unshuffle(op: Op, input: Tensor, downscale_factor: Dim) -> Tensor:
    lead, (channels, *sizes) = _image(op, input)
    shrunk = (_split_off(op, input, size, downscale_factor) for size in sizes)
    shape = (*lead, channels * downscale_factor * downscale_factor, *shrunk)
    return result(op, shape, input.dtype, layouts.if_contiguous(input))


@rule("tf: channel_shuffle")
def channel_shuffle(op: Op, input: Tensor, groups: Value) -> Tensor:
    return result(op, input.shape, input.dtype)


@rule("f: grid_sample", "t: grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(op: Op, input: Tensor, grid: Tensor, *more: Value, **options: Value) -> Tensor:
    op.positional = True
    dims = one_of(op, input, (5, 4) if grid.rank == 5 else (4, 5), "B _ H W" if grid.rank != 5 else "")
    batch, *sizes, coordinates = exactly(op, grid, len(dims))
    op.expect(grid, coordinates, Dim(len(sizes)), "coordinates")
    batch = op.require_equal(dims[0], batch, "batch sizes", input, grid)
    return result(op, (batch, dims[1], *sizes), input.dtype)


@rule("f: affine_grid")
def affine_grid(op: Op, theta: Tensor, size: Sizes, align_corners: Value = NONE) -> Tensor:
    if len(size) not in (4, 5):
        raise Unsure("`affine_grid` needs four or five sizes")
    return result(op, (size[0], *size[2:], Dim(len(size) - 2)), theta.dtype)
