"""Normalisation layers."""

from ...dims import ZERO, Dim
from ...values import Shape, Tensor, size_of
from ..core.arguments import to_shape
from ..core.axes import SPATIAL_LABELS, exactly, leading, one_of, spatial
from ..core.op import Op
from ..core.promotion import INT64
from ..core.wording import describe
from ..ops import normalization
from ..ops.convolution import spatial_rank
from .registry import LayerSettings, defer, layer, materialize

_BATCH = "eps=1e-5 momentum=0.1 affine=True track_running_stats=True device=None dtype=None bias=True"
_INSTANCE = _BATCH.replace("affine=True track_running_stats=True", "affine=False track_running_stats=False")


def _add_affine(s: LayerSettings, shape: Shape, affine: bool | None) -> None:
    s.add("weight", shape, affine)
    s.add("bias", shape, s.flag("bias") if affine else affine)


def _build_statistics(op: Op, s: LayerSettings) -> None:
    shape, tracked = (s.size("num_features"),), s.flag("track_running_stats")
    _add_affine(s, shape, s.flag("affine"))
    s.add("running_mean", shape, tracked, buffer=True)
    s.add("running_var", shape, tracked, buffer=True)
    s.add("num_batches_tracked", (), tracked, buffer=True)
    if isinstance(count := s.layer.tensors["num_batches_tracked"], Tensor):
        count.dtype = INT64


def _batch_shape(op: Op, input: Tensor) -> Shape:
    op.positional = True
    if op.name.endswith(("2d", "3d")):
        return exactly(op, input, spatial_rank(op) + 2, SPATIAL_LABELS[spatial_rank(op)])
    if input.rank is not None and op.name.endswith("1d"):
        return one_of(op, input, (2, 3))
    front, others = leading(op, input, 2)
    return front + others


@layer("BatchNorm1d BatchNorm2d BatchNorm3d", "num_features " + _BATCH, _build_statistics)
@layer(
    "SyncBatchNorm",
    "num_features " + _BATCH.replace("device", "process_group=None device"),
    _build_statistics,
)
def batch_norm(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    statistics = s.tensor("weight"), s.tensor("running_mean"), s.tensor("bias")
    shape = _batch_shape(op, input)
    others = Tensor(shape[:1] + shape[2:]).numel
    # Code that is not followed may have moved the layer, and then it may also have called `eval`.
    is_followed = any(tensor and tensor.device for tensor in statistics)
    if op.site.modes.training and is_followed and others.form == 1 and "Sync" not in op.name:
        message = f"in training {op.subject} needs more than one value per channel, but has {op.shown(input)}"
        op.report(
            "size-mismatch", message, input, [size for size in shape[:1] if isinstance(size, Dim)] + [others]
        )
    return normalization.per_channel(op, input, shape, 1, *statistics)


@layer("InstanceNorm1d InstanceNorm2d InstanceNorm3d", "num_features " + _INSTANCE, _build_statistics)
def instance_norm(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    batch, channels, sizes = spatial(op, input, spatial_rank(op))
    statistics = s.tensor("weight"), s.tensor("running_mean")
    return normalization.per_channel(op, input, (*batch, channels, *sizes), len(batch), *statistics)


@layer("LazyBatchNorm1d LazyBatchNorm2d LazyBatchNorm3d", _BATCH, defer)
def lazy_batch_norm(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return batch_norm(op, materialize(s, "num_features", leading(op, input, 2)[0][1]), input)


@layer("LazyInstanceNorm1d LazyInstanceNorm2d LazyInstanceNorm3d", _BATCH, defer)
def lazy_instance_norm(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return instance_norm(op, materialize(s, "num_features", spatial(op, input, spatial_rank(op))[1]), input)


def _build_groups(op: Op, s: LayerSettings) -> None:
    channels, groups = s.size("num_channels"), s.size("num_groups")
    if op.differ(channels % groups, ZERO):
        message = f"{describe(channels)} channels do not divide into {describe(groups)} groups"
        op.report("not-divisible", message, None, (channels, groups))
    _add_affine(s, (channels,), s.flag("affine"))


@layer(
    "GroupNorm",
    "num_groups num_channels eps=1e-5 affine=True device=None dtype=None bias=True",
    _build_groups,
)
def group_norm(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return normalization.group_norm(op, input, s.size("num_groups"), s.tensor("weight"))


def _build_last_axes(op: Op, s: LayerSettings) -> None:
    shape = to_shape(op, s["normalized_shape"])
    s["normalized_shape"] = size_of(shape, "tuple")
    s.add("weight", shape, s.flag("elementwise_affine"))
    if s.class_name == "LayerNorm":
        _add_affine(s, shape, s.flag("elementwise_affine"))


@layer(
    "LayerNorm",
    "normalized_shape eps=1e-5 elementwise_affine=True bias=True device=None dtype=None",
    _build_last_axes,
)
def layer_norm(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return normalization.layer_norm(op, input, to_shape(op, s["normalized_shape"]), s.tensor("weight"))


@layer(
    "RMSNorm", "normalized_shape eps=None elementwise_affine=True device=None dtype=None", _build_last_axes
)
def rms_norm(op: Op, s: LayerSettings, x: Tensor) -> Tensor:
    return normalization.rms_norm(op, x, to_shape(op, s["normalized_shape"]), s.tensor("weight"))


@layer("LocalResponseNorm CrossMapLRN2d", "size alpha=1e-4 beta=0.75 k=1.0")
def response_norm(op: Op, s: LayerSettings, input: Tensor) -> Tensor:
    return normalization.normalize(op, input)
