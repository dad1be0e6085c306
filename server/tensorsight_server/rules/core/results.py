"""Building an op's result: what it inherits from the inputs besides its shape and dtype."""

from collections.abc import Iterable, Sequence

from ...values import CPU, Axis, Device, DType, Layout, Seq, Tensor
from . import extents
from .autograd import Step, record
from .op import Op
from .promotion import is_exact

_NEVER_COPY = frozenset({"[]", "view", "t", "T", "transpose", "permute", "select", "narrow", "unsqueeze"})


def _clash(op: Op, left: Device, right: Device) -> bool:
    if left.kind != right.kind or (left.or_cpu != right.or_cpu and not op.site.modes.needs_gpu):
        return True
    return left.index is not None and right.index is not None and left.index != right.index


def common_device(op: Op, tensors: Sequence[Tensor]) -> Device | None:
    """A CPU tensor with no axes may meet tensors on any device."""
    placed: Tensor | None = None
    unsure = False
    for tensor in tensors:
        device = tensor.device
        if tensor.kind == "number" or (device == CPU and not tensor.shape):
            continue
        if device is None or (device == CPU and len(tensor.shape) == 1 and tensor.rank is None):
            unsure = unsure or len(tensors) > 1 or device is None
        elif placed is None:
            placed = tensor
        elif placed.device and device is not placed.device and _clash(op, placed.device, device):
            stray, settled = (placed, tensor) if placed.device == CPU else (tensor, placed)
            _report_devices(op, stray, settled)
            return None
    if placed is None or placed.device == CPU:
        return None if unsure else CPU
    return placed.device


def _report_devices(op: Op, stray: Tensor, settled: Tensor) -> None:
    assert stray.device and settled.device
    if stray.device.or_cpu and not settled.device.or_cpu:
        stray, settled = settled, stray
    fixed, chosen = stray.device, settled.device
    assert fixed and chosen
    place = str(chosen)
    if chosen.or_cpu:
        missing = fixed.kind == chosen.kind
        place = (
            f"{'cpu' if missing else chosen.kind} when {chosen.kind.upper()} is {'not ' * missing}available"
        )
    message = f"{op.label(stray)} is on {fixed}, but {op.label(settled)} is on {place}"
    text = op.text(settled)
    fix = op.method_fix(stray, f"to({text}.device)") if text and text.isidentifier() else None
    op.report("device-mismatch", message, stray, fix=fix, anchored=True)


def tracks_grad(op: Op, dtype: DType | None, sources: Iterable[Tensor]) -> bool | None:
    enabled = op.site.modes.grad_enabled
    if enabled is False or is_exact(dtype):
        return False
    answer: bool | None = False
    for source in sources:
        if source.requires_grad:
            return enabled
        if source.requires_grad is None and not is_exact(source.dtype):
            answer = None
    return answer


def may_pass_grad(op: Op, dtype: DType | None) -> bool:
    """Whether any argument may need a gradient, be it one that the rule does not look at."""
    given = (*op.inputs, *op.args, *op.kwargs.values())
    return tracks_grad(op, dtype, (value for value in given if type(value) is Tensor)) is not False


def tracked(op: Op, made: Tensor, grad: bool | None, sources: Sequence[Tensor]) -> Tensor:
    """Enters a tensor that nobody has seen yet into the autograd graph, if it requires grad."""
    made.requires_grad, made.leaf = grad, None if grad is None else not grad
    if grad:
        made.history = record(op, sources)
    return made


def result(
    op: Op,
    shape: Iterable[Axis],
    dtype: DType | None,
    layout: Layout | None = None,
    sources: Sequence[Tensor] | None = None,
    *,
    differentiable: bool = True,
) -> Tensor:
    """A new tensor computed from `sources`, which are all of the op's tensor arguments unless given."""
    if op.numpy:
        return Tensor(tuple(shape), dtype, CPU, False, kind="array")
    sources = op.inputs if sources is None else sources
    grad = differentiable and tracks_grad(op, dtype, sources)
    if grad is False and differentiable and may_pass_grad(op, dtype):
        grad = None
    if op.site.modes.autocast is not False and dtype and dtype.itemsize == 2 and not is_exact(dtype):
        dtype = None  # autocast runs many ops in float32, and which ones depends on the device
    return tracked(op, Tensor(tuple(shape), dtype, common_device(op, sources), layout=layout), grad, sources)


def view(op: Op, base: Tensor, shape: Iterable[Axis], layout: Layout | None) -> Tensor:
    """A tensor that may share the memory of `base`."""
    if base.kind == "array":
        return Tensor(tuple(shape), base.dtype, CPU, False, kind="array")
    # Under no_grad a view of a tensor that requires grad still says that it does, but a copy does not.
    grad = base.requires_grad and (op.site.modes.grad_enabled or None)
    made = Tensor(tuple(shape), base.dtype, base.device, layout=layout)
    if grad is False:
        extents.carry(op, base, made)
    tracked(op, made, grad, (base,))
    if base.leaf and isinstance(made.history, Step):
        made.history.views_leaf = op.short_name in _NEVER_COPY
    return made


def or_itself(made: Tensor, input: Tensor) -> Tensor:
    """For an op that may give back its very input, so that only what holds for both is claimed."""
    if input.requires_grad is not False and (input.leaf is not False or not made.requires_grad):
        made.requires_grad, made.leaf = made.requires_grad or None, None
    return made


def named(fields: str, *items: Tensor) -> Seq:
    return Seq(items, "tuple", tuple(fields.split()))
