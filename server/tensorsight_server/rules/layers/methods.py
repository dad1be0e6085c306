"""What code does with a built-in layer besides calling it."""

from ...values import DTYPES, NONE, Category, Device, DType, Int, Seq, Tensor, TorchLayer, Unknown, Value
from ..core.arguments import as_flag
from ..core.op import Op, Unsure
from ..core.promotion import CAST_METHODS, is_exact
from ..ops.placement import device_of, placement
from .registry import adopt


def attribute(layer: TorchLayer, name: str) -> Value | None:
    if name in ("device", "dtype"):
        return None
    found = layer.tensors.get(name) or layer.settings.get(name)
    if isinstance(found, TorchLayer):
        return TorchLayer(
            found.name,
            found.settings,
            {key: layer.tensors.get(f"{name}.{key}", held) for key, held in found.tensors.items()},
        )
    if found is None and f"{name}.0" in layer.settings:
        members = (attribute(layer, key) for key in layer.settings if key.startswith(f"{name}."))
        return Seq(tuple(filter(None, members)), "list")
    return found


def with_attribute(layer: TorchLayer, name: str, value: Value) -> TorchLayer:
    if isinstance(layer.settings.get(name), TorchLayer):
        kept = {key: held for key, held in layer.tensors.items() if not key.startswith(f"{name}.")}
        changed = TorchLayer(layer.name, dict(layer.settings), kept)
        adopt(changed, name, value)
        return changed
    if name in layer.tensors or isinstance(value, Tensor):
        return TorchLayer(layer.name, layer.settings, layer.tensors | {name: value})
    return TorchLayer(layer.name, layer.settings | {name: value}, layer.tensors)


def _moved(tensor: Tensor, device: Value | None, dtype: Value | None) -> None:
    if device is not None:
        tensor.device = device_of(device, None)
    if dtype is not None and not is_exact(tensor.dtype):
        tensor.dtype = dtype if isinstance(dtype, DType) and dtype.category >= Category.FLOATING else None


def call(op: Op, layer: TorchLayer, name: str) -> Value:
    if name in ("train", "eval"):
        return layer
    if name in ("reset_parameters", "flatten_parameters", "zero_grad", "reset_running_stats"):
        return NONE
    if name in ("parameters", "buffers"):
        if any(isinstance(tensor, Unknown) for tensor in layer.tensors.values()):
            raise Unsure("it is not known which parameters the layer has")
        kind = "parameter" if name == "parameters" else "tensor"
        return Seq(tuple(t for t in layer.tensors.values() if isinstance(t, Tensor) and t.kind == kind))
    tensors = {key: held.copy() if isinstance(held, Tensor) else held for key, held in layer.tensors.items()}
    copies = [tensor for tensor in tensors.values() if isinstance(tensor, Tensor)]
    device: Value | None = None
    dtype: Value | None = None
    if name in ("to", "to_empty"):
        device, dtype = placement(op.args, op.kwargs)
    elif name in ("cpu", "cuda", "xpu"):
        device = Device(name, op.args[0].dim.value if op.args and isinstance(op.args[0], Int) else None)
    elif name in ("float", "double", "half", "bfloat16"):
        dtype = DTYPES[CAST_METHODS[name]]
    elif name == "type":
        dtype = op.args[0] if op.args else Unknown("the type is not known")
        device = None if isinstance(dtype, DType) else dtype
    elif name == "requires_grad_":
        flags = [*op.args, *op.kwargs.values()]
        for tensor in copies:
            if tensor.kind == "parameter":
                tensor.requires_grad = as_flag(flags[0]) if flags else True
    else:
        raise Unsure(f"`{op.short_name}.{name}` has no shape rule")
    for tensor in copies:
        _moved(tensor, device, dtype)
        if "memory_format" in op.kwargs:
            tensor.layout = None
    op.updated = TorchLayer(layer.name, layer.settings, tensors)
    return op.updated
