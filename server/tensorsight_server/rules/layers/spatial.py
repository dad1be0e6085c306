"""Convolution, pooling, padding and resizing layers."""

from ...dims import ZERO
from ...values import NONE, Const, Int, Seq, Tensor, Value
from ..core.arguments import is_none, per_axis, to_bool, to_sizes
from ..core.autograd import saves_a_copy
from ..core.axes import spatial
from ..core.op import Op
from ..core.wording import describe
from ..ops import convolution, resampling
from ..ops.convolution import spatial_rank
from .registry import LayerSettings, defer, layer, materialize

_CONV = (
    "kernel_size stride=1 padding=0 dilation=1 groups=1 bias=True padding_mode='zeros' device=None dtype=None"
)
_TRANSPOSED = (
    "kernel_size stride=1 padding=0 output_padding=0 groups=1 bias=True dilation=1 padding_mode='zeros' "
    "device=None dtype=None"
)
_PAD_MODES = {
    "Reflection": Const("reflect"),
    "Replication": Const("replicate"),
    "Circular": Const("circular"),
}


def _each(*stems: str) -> str:
    return " ".join(f"{stem}{count}d" for stem in stems for count in (1, 2, 3))


def _build_convolution(op: Op, s: LayerSettings) -> None:
    count = spatial_rank(op)
    for name in ("kernel_size", "stride", "padding", "dilation", "output_padding"):
        if isinstance(s[name], Int | Seq):
            s[name] = per_axis(op, s[name], count)
    if s["padding"] == Const("same"):
        convolution.require_unit_stride(op, s["stride"])
    inputs, outputs, groups = s.size("in_channels"), s.size("out_channels"), s.size("groups")
    for name, size in (("in_channels", inputs), ("out_channels", outputs)):
        if op.differ(size % groups, ZERO):
            message = f"`{name}` is {describe(size)}, which does not divide into {describe(groups)} groups"
            op.report("not-divisible", message, None, (size, groups))
    whole, grouped = (inputs, outputs) if "Transpose" in op.name else (outputs, inputs)
    s.add("weight", (whole, grouped.divided_exactly(groups), *per_axis(op, s["kernel_size"], count)))
    s.add("bias", (outputs,), s.flag("bias"))


@layer(_each("Conv"), "in_channels out_channels " + _CONV, _build_convolution)
def convolve(
    op: Op, s: LayerSettings, input: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    """With a weight, this is `_conv_forward`, which subclasses call."""
    settings = s["stride"], s["padding"], s["dilation"], s.size("groups")
    if weight is None:
        weight, bias = s.weight(), s.tensor("bias")
    made = convolution.convolve(op, input, weight, bias, *settings)
    if s["padding_mode"] == Const("zeros"):
        return made
    if input.dims and isinstance(s["padding"], Seq) and not op.problems:
        sides = to_sizes(op, s["padding"])
        amounts = tuple(side for side in reversed(sides) for _ in range(2))
        if len(sides) == spatial_rank(op):
            resampling.require_paddable(op, input, input.dims[-len(sides) :], amounts, s["padding_mode"])
    return saves_a_copy(made)


@layer(_each("ConvTranspose"), "in_channels out_channels " + _TRANSPOSED, _build_convolution)
def convolve_transposed(op: Op, s: LayerSettings, input: Tensor, output_size: Value = NONE) -> Tensor:
    settings = s["stride"], s["padding"], s["output_padding"], s.size("groups"), s["dilation"]
    made = convolution.convolve_transposed(op, input, s.weight(), s.tensor("bias"), *settings)
    if is_none(output_size):
        return made
    count = spatial_rank(op)
    return made.with_shape(made.shape[:-count] + convolution.last_sizes(op, output_size, count))


@layer(_each("LazyConv"), "out_channels " + _CONV, defer)
@layer(_each("LazyConvTranspose"), "out_channels " + _TRANSPOSED, defer)
def lazy_convolve(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    s = materialize(s, "in_channels", spatial(op, input, spatial_rank(op))[1])
    return convolve_transposed(op, s, input) if "Transpose" in op.name else convolve(op, s, input)


def _default_stride(op: Op, s: LayerSettings) -> None:
    if is_none(s["stride"]):
        s["stride"] = s["kernel_size"]


@layer(
    _each("MaxPool"),
    "kernel_size stride=None padding=0 dilation=1 return_indices=False ceil_mode=False",
    _default_stride,
)
def max_pool(op: Op, s: LayerSettings, input: Tensor) -> Value:
    flags = to_bool(op, s["ceil_mode"]), to_bool(op, s["return_indices"])
    return convolution.max_pool(op, input, s["kernel_size"], s["stride"], s["padding"], s["dilation"], *flags)


@layer(
    _each("AvgPool"),
    "kernel_size stride=None padding=0 ceil_mode=False count_include_pad=True divisor_override=None",
    _default_stride,
)
def average_pool(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return convolution.average_pool(
        op, input, s["kernel_size"], s["stride"], s["padding"], to_bool(op, s["ceil_mode"])
    )


@layer(_each("LPPool"), "norm_type kernel_size stride=None ceil_mode=False")
def power_pool(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return convolution.power_pool(op, input, NONE, s["kernel_size"], s["stride"], to_bool(op, s["ceil_mode"]))


@layer(_each("AdaptiveAvgPool", "AdaptiveMaxPool"), "output_size return_indices=False")
def adaptive_pool(op: Op, s: LayerSettings, input: Tensor) -> Value:
    return convolution.adaptive_pool(op, input, s["output_size"], to_bool(op, s["return_indices"]))


@layer(
    "FractionalMaxPool2d FractionalMaxPool3d",
    "kernel_size output_size=None output_ratio=None return_indices=False _random_samples=None",
)
def fractional_pool(op: Op, s: LayerSettings, input: Tensor) -> Value:
    indices = to_bool(op, s["return_indices"])
    return convolution.fractional_pool(
        op, input, s["kernel_size"], s["output_size"], s["output_ratio"], indices
    )


@layer(_each("MaxUnpool"), "kernel_size stride=None padding=0", _default_stride)
def unpool(op: Op, s: LayerSettings, input: Tensor, indices: Tensor, output_size: Value = NONE) -> Tensor:
    return convolution.unpool(op, input, indices, s["kernel_size"], s["stride"], s["padding"], output_size)


@layer("Unfold", "kernel_size dilation=1 padding=0 stride=1")
def unfold(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return convolution.unfold(op, input, s["kernel_size"], s["dilation"], s["padding"], s["stride"])


@layer("Fold", "output_size kernel_size dilation=1 padding=0 stride=1")
def fold(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return convolution.fold(
        op, input, s["output_size"], s["kernel_size"], s["dilation"], s["padding"], s["stride"]
    )


@layer(_each("ZeroPad", "ReflectionPad", "ReplicationPad", "CircularPad"), "padding")
@layer(_each("ConstantPad"), "padding value")
def pad(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    given = s["padding"]
    amounts = to_sizes(op, given) if isinstance(given, Seq) else per_axis(op, given, 2 * spatial_rank(op))
    return resampling.pad(op, input, amounts, _PAD_MODES.get(s.class_name[:-5], NONE))


@layer(
    "Upsample", "size=None scale_factor=None mode='nearest' align_corners=None recompute_scale_factor=None"
)
@layer("UpsamplingNearest2d UpsamplingBilinear2d", "size=None scale_factor=None")
def upsample(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return resampling.interpolate(op, input, s["size"], s["scale_factor"], s["mode"])


@layer("PixelShuffle", "upscale_factor")
def pixel_shuffle(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return resampling.pixel_shuffle(op, input, s.size("upscale_factor"))


@layer("PixelUnshuffle", "downscale_factor")
def pixel_unshuffle(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return resampling.pixel_unshuffle(op, input, s.size("downscale_factor"))


@layer("ChannelShuffle", "groups")
def channel_shuffle(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return resampling.channel_shuffle(op, input, NONE)
