"""Devices, casts, and the other ops that keep a tensor's shape but change how it is held."""

from collections.abc import Mapping, Sequence

from ...values import NONE, Const, Int, Scalar, Unknown, Value
from ...values.dtypes import CPU, DTYPES, Device, DType
from ...values.tensor import CONTIGUOUS, Layout, Tensor
from ..core import extents, layouts
from ..core.arguments import Flag, as_flag, is_none
from ..core.op import Op, Unsure
from ..core.promotion import CAST_METHODS, is_exact, require_gradable
from ..core.registry import rule
from ..core.results import or_itself, tracked, tracks_grad

UNKNOWN_DEVICE, UNKNOWN_DTYPE = Unknown("the device is not known"), Unknown("the dtype is not known")
_CHANNELS_LAST = {"torch.channels_last": (0, 2, 3, 1), "torch.channels_last_3d": (0, 2, 3, 4, 1)}


def device_of(value: Value, default: Device | None) -> Device | None:
    """The device that a `device=` argument asks for."""
    if isinstance(value, Device):
        return value
    if isinstance(value, Const) and isinstance(value.value, str):
        kind, _, index = value.value.partition(":")
        return CPU if kind == "cpu" else Device(kind, int(index[:9]) if index.isdecimal() else None)
    return default if is_none(value) else None


@rule("t: device")
def make_device(op: Op, type: Value, index: Value = NONE) -> Value:
    device = device_of(type, None)
    if device is None:
        op.unsure(type, "which device is meant")
    if isinstance(index, Int) and device != CPU:
        return Device(device.kind, index.dim.value, device.or_cpu)
    return device


def placement(args: Sequence[Value], kwargs: Mapping[str, Value]) -> tuple[Value | None, Value | None]:
    """The device and the dtype that the arguments of `.to()` ask for; None for one that they leave alone."""
    device, dtype = kwargs.get("device"), kwargs.get("dtype")
    first = args[0] if args else kwargs.get("other", kwargs.get("tensor"))
    if isinstance(first, Tensor):
        return first.device or UNKNOWN_DEVICE, first.dtype or UNKNOWN_DTYPE
    if isinstance(first, DType):
        dtype = first
    elif first is not None:
        if len(args) > 1 and not isinstance(args[1], Const):
            device, dtype = first, args[1]
        elif isinstance(first, Device | Const | Int | Scalar) or first is UNKNOWN_DEVICE or dtype is not None:
            device = first
        else:
            device, dtype = device or first, first
    return None if device == NONE else device, None if dtype == NONE else dtype


def convert(op: Op, input: Tensor, device: Device | None, dtype: DType | None) -> Tensor:
    """The input itself if nothing changes, and otherwise a copy."""
    if device == input.device and dtype is input.dtype and device and dtype:
        return input
    changes = bool(dtype and input.dtype and dtype is not input.dtype) or bool(
        device
        and input.device
        and device.kind != input.device.kind
        and not (device.or_cpu or input.device.or_cpu)
    )
    grad = tracks_grad(op, dtype, [input])
    leaf = None if grad is None else not grad
    if dtype is None and grad:
        grad = leaf = None
    if not changes and not is_exact(dtype):
        grad, leaf = grad if grad == input.requires_grad else None, leaf if leaf == input.leaf else None
    layout = input.layout if input.layout is None or input.layout.strides is None else None
    if changes and input.layout and not input.layout.order:
        layout = CONTIGUOUS
    made = tracked(op, Tensor(input.shape, dtype, device, layout=layout), grad, (input,))
    made.leaf = leaf
    if input.history and grad is False and dtype is input.dtype:
        extents.carry(op, input, made)
    return made


def _formatted(input: Tensor, memory_format: Value, default: Layout | None) -> Layout | None:
    name = memory_format.value if isinstance(memory_format, Const) else ""
    if name is None or name == "torch.preserve_format":
        return default
    if isinstance(name, str) and name in _CHANNELS_LAST:
        return Layout(_CHANNELS_LAST[name]) if input.rank == len(_CHANNELS_LAST[name]) else None
    return CONTIGUOUS if name == "torch.contiguous_format" else None


@rule("Tensor.to")
def to(op: Op, input: Tensor, *args: Value, **kwargs: Value) -> Tensor:
    device, dtype = placement(args, kwargs)
    moved = convert(
        op,
        input,
        input.device if device is None else device_of(device, None),
        input.dtype if dtype is None else dtype if isinstance(dtype, DType) else None,
    )
    if "memory_format" in kwargs or "copy" in kwargs or any(as_flag(flag) for flag in args[2:]):
        moved = moved.copy()
        moved.layout = moved.leaf = moved.history = None
    return moved


@rule("m: " + " ".join(CAST_METHODS))
def cast(op: Op, input: Tensor, *, memory_format: Value = NONE) -> Tensor:
    converted = convert(op, input, input.device, DTYPES[CAST_METHODS[op.short_name]])
    if not is_none(memory_format):
        converted = converted.copy()
        converted.layout = converted.leaf = None
    return converted


@rule("Tensor.type")
def type_(op: Op, input: Tensor, dtype: Value = NONE, non_blocking: Value = NONE) -> Value:
    if is_none(dtype):
        return Scalar("str")
    return (
        convert(op, input, input.device, dtype)
        if isinstance(dtype, DType)
        else convert(op, input, None, None)
    )


@rule("Tensor.type_as")
def type_as(op: Op, input: Tensor, other: Value) -> Tensor:
    if isinstance(other, Tensor):
        return convert(op, input, other.device, other.dtype)
    return convert(op, input, None, None)


@rule("m: cpu cuda xpu")
def to_device(op: Op, input: Tensor, device: Value = NONE, *options: Value, **settings: Value) -> Tensor:
    index = device.dim.value if isinstance(device, Int) else None
    return convert(op, input, Device(op.short_name, index), input.dtype)


@rule("m: as_subclass pin_memory share_memory_ resolve_conj resolve_neg", "t: resolve_conj resolve_neg")
def unchanged(op: Op, input: Tensor, *options: Value) -> Tensor:
    return input


def _copy(op: Op, input: Tensor, layout: Layout | None) -> Tensor:
    made = Tensor(input.shape, input.dtype, input.device, layout=layout)
    return tracked(op, made, tracks_grad(op, input.dtype, [input]), (input,))


@rule("Tensor.contiguous")
def contiguous(op: Op, input: Tensor, memory_format: Value = NONE) -> Tensor:
    layout = _formatted(input, memory_format, CONTIGUOUS)
    if layout and layout == input.layout:
        return input
    made = _copy(op, input, layout)
    return or_itself(made, input)


@rule("tm: clone")
def clone(op: Op, input: Tensor, *, memory_format: Value = NONE) -> Tensor:
    return _copy(op, input, _formatted(input, memory_format, layouts.elementwise(input.shape, [input])))


@rule("tm: detach")
def detach(op: Op, input: Tensor) -> Tensor:
    made = Tensor(input.shape, input.dtype, input.device, False, True, input.layout)
    if is_exact(input.dtype):
        extents.carry(op, input, made)
    return made


@rule("torch.nn.Parameter")
def parameter(op: Op, data: Tensor | None = None, requires_grad: Flag = True) -> Tensor:
    if data is None:
        raise Unsure("the parameter is empty until data is put into it")
    if requires_grad:
        require_gradable(op, data)
    return Tensor(data.shape, data.dtype, data.device, requires_grad, True, data.layout, kind="parameter")


@rule("torch.nn.Buffer")
def buffer(op: Op, data: Tensor, *, persistent: Value = NONE) -> Tensor:
    return data


@rule("torch.autograd.Variable")
def variable(op: Op, data: Tensor, requires_grad: Flag = False, **options: Value) -> Tensor:
    return Tensor(data.shape, data.dtype, data.device, requires_grad, True, data.layout)
