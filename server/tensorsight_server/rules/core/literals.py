"""Python numbers and nested lists, read as tensors."""

from dataclasses import replace

from ...dims import ZERO, Dim, at_most, unknown_size
from ...values import Const, Int, Repeated, Rest, Scalar, Seq, Shape, Unknown, Value, flavour_of, join_shapes
from ...values.dtypes import DTYPES, Category, DType
from ...values.tensor import CONTIGUOUS, Tensor
from .op import Op
from .promotion import INT64, complex_of, default_float, is_complex, is_exact, promote, promote_arrays

_NUMBERS = {
    kind: Tensor((), DTYPES[name], None, False, True, CONTIGUOUS, kind="number")
    for kind, name in (("bool", "bool"), ("int", "int64"), ("float", "float64"), ("complex", "complex128"))
}
_ANY_NUMBER = replace(_NUMBERS["float"], dtype=None)


def number(value: Value) -> Tensor | None:
    if isinstance(value, Int):
        is_untyped = value.dim.value is None and any(root.may_be_tuple for root in value.dim.symbols())
        return _ANY_NUMBER if is_untyped else _NUMBERS["int"]
    if flavour_of(value) == "either":
        return _ANY_NUMBER
    if isinstance(value, Const):
        return _NUMBERS.get(type(value.value).__name__)
    return _NUMBERS.get(value.kind) if isinstance(value, Scalar) else None


def scalar_number(dtype: DType | None) -> Tensor:
    """The Python number that torch takes a NumPy scalar for."""
    kind = {Category.INTEGER: "int", Category.FLOATING: "float"}.get(dtype.category) if dtype else None
    return _NUMBERS[kind] if kind else _ANY_NUMBER


def literal_type(op: Op, value: Value) -> DType | None:
    """The dtype that a Python number asks for. A setting that is taken for a size may really be a float."""
    if isinstance(value, Int) and any(
        root.may_be_tuple or (root.label and not root.free) for root in value.dim.symbols()
    ):
        return None
    scalar = number(value)
    if scalar is None or is_exact(scalar.dtype) or flavour_of(value) != "python":
        return scalar.dtype if scalar else None
    return complex_of(default_float(op)) if is_complex(scalar.dtype) else default_float(op)


def require_readable(op: Op, tensor: Tensor) -> None:
    """For a tensor that becomes a NumPy array."""
    if tensor.requires_grad and op.site.modes.grad_enabled:
        message = f"{op.label(tensor)} requires grad, so it has no NumPy view: call `.detach()` first"
        op.report("numpy-needs-detach", message, tensor, fix=op.method_fix(tensor, "detach()"), anchored=True)
    if tensor.device and tensor.device.kind != "cpu":
        place = tensor.device.kind + " when that is available" * tensor.device.or_cpu
        message = f"{op.label(tensor)} is on {place}, where NumPy cannot read it: call `.cpu()` first"
        op.report("device-mismatch", message, tensor, fix=op.method_fix(tensor, "cpu()"), anchored=True)
    if tensor.dtype is DTYPES["bfloat16"]:
        message = f"{op.label(tensor)} is bfloat16, which NumPy does not have: call `.float()` first"
        op.report("dtype-mismatch", message, tensor, fix=op.method_fix(tensor, "float()"), anchored=True)


def doubt_if_tuple(op: Op, lone: Value) -> None:
    """For one number in the place of a sequence."""
    if isinstance(lone, Int) and (root := lone.dim.symbol) and root.may_be_tuple:
        op.rank_is_guess = True


def measure(op: Op, data: Value) -> tuple[Shape, DType | None]:
    """The shape and dtype of nested Python data."""
    if isinstance(data, Tensor):
        if data.kind != "array" and op.name.startswith("numpy.") and op.short_name != "__getitem__":
            require_readable(op, data)
        op.inputs.append(data)
        return data.shape, data.dtype
    if number(data):
        doubt_if_tuple(op, data)
        return (), literal_type(op, data)
    if isinstance(data, Repeated):
        inner, dtype = _measure_item(op, data.item)
        return (data.count, *inner), dtype
    if not isinstance(data, Seq):
        return (Rest(data.reason if isinstance(data, Unknown) else "the data is not known"),), None
    if Rest in map(type, data.items):
        return (unknown_size(),), INT64
    if not data.items:
        return (ZERO,), default_float(op)
    parts = [_measure_item(op, item) for item in {id(item): item for item in data.items}.values()]
    known = [shape for shape, _ in parts if Rest not in map(type, shape)] or [parts[0][0]]
    inner = known[0]
    for shape in known[1:]:
        if (
            shape
            and inner
            and isinstance(shape[0], Dim)
            and isinstance(inner[0], Dim)
            and op.differ(inner[0], shape[0])
        ):
            message = f"the rows of {op.label(data)} differ in length: {inner[0]} and {shape[0]}"
            if not op.numpy:
                op.report("size-mismatch", message, data, (inner[0], shape[0]))
        inner = inner if shape == inner else join_shapes(inner, shape)
    dtype = parts[0][1]
    for _, other in parts:
        dtype = dtype and other and (promote_arrays if op.numpy else promote)(dtype, other)
    return (Dim(len(data.items)), *inner), dtype


def _measure_item(op: Op, item: Value) -> tuple[Shape, DType | None]:
    """torch reads a tensor inside a list as one number; NumPy reads it as a row."""
    if number(item):
        return (), literal_type(op, item)
    shape, dtype = measure(op, item)
    if not isinstance(item, Tensor) or item.kind == "array" or op.numpy:
        return shape, dtype
    sizes = [axis for axis in shape if isinstance(axis, Dim)]
    if op.short_name == "tensor" and any(at_most(2, size) for size in sizes):
        message = (
            f"`tensor` reads each tensor in a list as one number, but has {op.shown(item)}: use `torch.stack`"
        )
        op.report("not-a-scalar", message, None, sizes)
    return (), dtype
