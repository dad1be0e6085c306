"""What can be read off a tensor without computing anything: sizes, strides, dtype, device."""

from collections.abc import Callable

from ...dims import Dim, unknown_size
from ...values import NONE, Const, Int, Scalar, Seq, Unknown, Value, lift, size_of, truth, unknown_int
from ...values.dtypes import Category, Device, DType
from ...values.tensor import CONTIGUOUS, Tensor
from ..core.arguments import is_none, to_int
from ..core.axes import known_dims, locate_one
from ..core.op import Op, Unsure
from ..core.promotion import is_complex, promote
from ..core.registry import rule
from .complex_parts import part
from .permuting import matrix_transpose, reverse_axes
from .placement import UNKNOWN_DEVICE, UNKNOWN_DTYPE, detach


def _count(size: int | None) -> Int:
    return Int(unknown_size() if size is None else Dim(size))


def _sizes(op: Op, input: Tensor) -> Seq:
    op.positional = True
    return size_of(input.shape, "tuple" if input.kind == "array" else "size")


def _on(kind: str) -> Callable[[Op, Tensor], Value]:
    def test(op: Op, input: Tensor) -> Value:
        device = input.device
        return truth(None if device is None or device.or_cpu else device.kind == kind)

    return test


def _gradient(op: Op, input: Tensor) -> Value:
    return Tensor(input.shape, input.dtype, input.device)


@rule("m: dim ndimension")
def rank(op: Op, input: Tensor) -> Value:
    return _count(input.rank)


@rule("tm: numel", "m: nelement")
def numel(op: Op, input: Tensor) -> Value:
    return Int(input.numel)


@rule("m: element_size")
def element_size(op: Op, input: Tensor) -> Value:
    return _count(input.dtype.itemsize if input.dtype else None)


@rule("m: size")
def size(op: Op, input: Tensor, dim: Value = NONE) -> Value:
    return _sizes(op, input) if is_none(dim) else Int(locate_one(op, input, to_int(op, dim))[2])


@rule("m: stride")
def stride(op: Op, input: Tensor, dim: int | None = None) -> Value:
    dims = known_dims(op, input)
    strides = [
        step if step is not None and size.form not in (0, 1) else unknown_size()
        for size, step in zip(dims, input.strides or [None] * len(dims), strict=True)
    ]
    return lift(tuple(strides) if dim is None else strides[locate_one(op, input, dim)[1]])


@rule("m: is_contiguous")
def is_contiguous(op: Op, input: Tensor, memory_format: Value = NONE) -> Value:
    return truth(True if input.layout == CONTIGUOUS and is_none(memory_format) else None)


@rule("tm: is_floating_point is_complex")
def has_category(op: Op, input: Tensor) -> Value:
    wanted = Category.COMPLEX if op.short_name == "is_complex" else Category.FLOATING
    return truth(input.dtype.category is wanted if input.dtype else None)


@rule("m: data_ptr storage_offset get_device")
def address(op: Op, input: Tensor) -> Value:
    return unknown_int()


@rule("m: retain_grad record_stream")
def nothing(op: Op, input: Tensor, *options: Value) -> Value:
    return NONE


@rule("tn: finfo iinfo")
def limits(op: Op, type: Value = NONE) -> Value:
    fields = ("min", "max", "eps", "tiny", "smallest_normal", "resolution")
    if op.short_name == "iinfo":
        return Seq((unknown_int(), unknown_int()), fields=fields[:2])
    return Seq((Scalar("float"),) * len(fields), fields=fields)


@rule("t: get_default_dtype")
def default_dtype(op: Op) -> Value:
    return op.site.modes.default_dtype or Unknown("the default dtype is not known")


Getter = Callable[[Op, Tensor], Value]
_SHARED: dict[str, Getter] = {
    "shape": _sizes,
    "ndim": rank,
    "dtype": lambda op, input: input.dtype or UNKNOWN_DTYPE,
    "itemsize": element_size,
    "nbytes": lambda op, input: Int(input.numel * input.dtype.itemsize if input.dtype else unknown_size()),
    "T": reverse_axes,
    "mT": matrix_transpose,
    "real": part,
    "imag": part,
}
ARRAY_ATTRIBUTES: dict[str, Getter] = _SHARED | {"size": numel}
TENSOR_ATTRIBUTES: dict[str, Getter] = _SHARED | {
    "device": lambda op, input: input.device or UNKNOWN_DEVICE,
    "requires_grad": lambda op, input: truth(input.requires_grad),
    "is_leaf": lambda op, input: truth(input.leaf),
    "data": detach,
    "grad": _gradient,
    "H": reverse_axes,
    "mH": matrix_transpose,
    **{f"is_{kind}": _on(kind) for kind in ("cpu", "cuda", "meta", "mps", "xpu")},
    **dict.fromkeys(("is_sparse", "is_nested", "is_quantized"), lambda op, input: truth(None)),
}


def plain_attribute(owner: Value, name: str) -> Value | None:
    """An attribute of a dtype or a device."""
    if isinstance(owner, DType):
        floating = owner.category is Category.FLOATING
        known = {"is_floating_point": floating, "is_complex": is_complex(owner), "itemsize": owner.itemsize}
        return lift(known[name]) if name in known else None
    if isinstance(owner, Device) and name == "type":
        return Scalar("str") if owner.or_cpu else Const(owner.kind)
    return None


@rule("t: promote_types")
def promote_types(op: Op, type1: Value, type2: Value) -> Value:
    if not (isinstance(type1, DType) and isinstance(type2, DType)):
        raise Unsure("the dtypes are not known")
    return promote(type1, type2)
