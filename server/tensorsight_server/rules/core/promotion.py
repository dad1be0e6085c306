"""torch's and NumPy's rules for the element type of a result."""

from collections.abc import Sequence
from functools import reduce

from ...dims import Dim
from ...values import DTYPES, Category, Const, DType, Tensor, Value
from .op import Op

BOOLEAN, UINT8, INT32, INT64 = DTYPES["bool"], DTYPES["uint8"], DTYPES["int32"], DTYPES["int64"]
FLOAT32, FLOAT64 = DTYPES["float32"], DTYPES["float64"]
ALIASES = {
    "half": "float16", "float": "float32", "double": "float64", "short": "int16", "int": "int32",
    "long": "int64", "chalf": "complex32", "cfloat": "complex64", "cdouble": "complex128",
}  # fmt: skip
CAST_METHODS = ALIASES | {"bool": "bool", "bfloat16": "bfloat16", "byte": "uint8", "char": "int8"}
_CASTS = {name: method for method, name in CAST_METHODS.items()}
_COMPLEX_OF = {
    "float16": "complex32",
    "bfloat16": "complex64",
    "float32": "complex64",
    "float64": "complex128",
}
_REAL_OF = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


def is_exact(dtype: DType | None) -> bool:
    """Whether it is known to be an integer or boolean type."""
    return dtype is not None and dtype.category <= Category.INTEGER


def is_complex(dtype: DType | None) -> bool:
    return dtype is not None and dtype.category is Category.COMPLEX


def real_of(dtype: DType | None) -> DType | None:
    return dtype and DTYPES[_REAL_OF.get(dtype.name, dtype.name)]


def complex_of(dtype: DType | None) -> DType | None:
    return dtype and DTYPES[_COMPLEX_OF.get(dtype.name, dtype.name)]


def default_float(op: Op) -> DType | None:
    return FLOAT64 if op.numpy else op.site.modes.default_dtype


def floating(op: Op, dtype: DType | None) -> DType | None:
    """The type in which an op such as `sin` or `/` gives its result."""
    if not is_exact(dtype):
        return dtype
    return None if op.numpy and dtype and dtype.itemsize < 4 else default_float(op)


def accumulated(dtype: DType | None) -> DType | None:
    return INT64 if is_exact(dtype) else dtype


def chosen(value: Value, default: DType | None) -> DType | None:
    """The type that a `dtype=` argument asks for."""
    if isinstance(value, DType):
        return value
    if isinstance(value, Const) and isinstance(value.value, str):
        return DTYPES.get(value.value)
    return default if isinstance(value, Const) and value.value is None else None


def promote(left: DType, right: DType) -> DType:
    if left is right:
        return left
    low, high = sorted((left, right), key=lambda dtype: (dtype.category, dtype.itemsize))
    if high.category is Category.COMPLEX and low.category is Category.FLOATING:
        return promote(DTYPES[_COMPLEX_OF.get(low.name, high.name)], high)
    if low.category is not high.category:
        return high
    if low.category is Category.FLOATING:
        return FLOAT32 if low.itemsize == high.itemsize else high
    if low.itemsize == high.itemsize or (high.name[0] == "u" and low.name[0] == "i"):
        return DTYPES.get(f"int{high.itemsize * 16}", FLOAT64)
    return high


def promote_arrays(left: DType, right: DType) -> DType:
    low, high = sorted((left, right), key=lambda dtype: dtype.category)
    if low.category is Category.INTEGER and high.category > Category.INTEGER:
        return promote(DTYPES[f"float{min(low.itemsize * 16, 64)}"], high)
    return promote(left, right)


def _is_inexact_tensor(operand: Tensor) -> bool:
    return operand.kind != "number" and operand.dtype is not None and not is_exact(operand.dtype)


def result_type(op: Op, operands: Sequence[Tensor]) -> DType | None:
    """Tensors with axes decide, then those without, then Python numbers; but a higher category wins."""
    first = operands[0].dtype
    if all(operand.dtype is first and operand.kind != "number" for operand in operands):
        return first
    tiers: tuple[list[DType], ...] = ([], [], [])
    for operand in operands:
        if operand.dtype is None:
            if operand.kind == "number" and not op.numpy and any(map(_is_inexact_tensor, operands)):
                continue  # an integer and a float would both adapt to it
            return None
        if operand.kind == "number":
            tiers[2].append(operand.dtype)
        elif op.numpy or any(isinstance(axis, Dim) for axis in operand.shape):
            tiers[0].append(operand.dtype)
        elif operand.shape and sum(other.kind != "number" for other in operands) > 1:
            return None
        else:
            tiers[1].append(operand.dtype)
    result: DType | None = None
    for tier in filter(None, tiers):
        dtype: DType | None = reduce(promote_arrays if op.numpy else promote, tier)
        assert dtype
        if result is None or dtype.category > result.category:
            if result and result.category is Category.FLOATING:
                dtype = complex_of(result)
            elif tier is tiers[2] and not is_exact(dtype):
                dtype = complex_of(default_float(op)) if is_complex(dtype) else default_float(op)
            if dtype is None:
                return None
            result = dtype
    return result


def cast_call(dtype: DType) -> str:
    return f"{_CASTS[dtype.name]}()" if dtype.name in _CASTS else f"to(torch.{dtype.name})"


def same_dtype(op: Op, first: Tensor, *others: Tensor | None) -> DType | None:
    """For ops that do not promote, and that autocast runs in low precision: matmul, linear, convolution."""
    present = [tensor for tensor in (first, *others) if tensor is not None]
    if op.numpy:
        return result_type(op, present)
    known = [tensor for tensor in present if tensor.dtype]
    if not known:
        return None
    autocast = op.site.modes.autocast
    castable = [
        t.dtype is not None and t.dtype.category is Category.FLOATING and t.dtype is not FLOAT64
        for t in known
    ]
    if autocast is not False and all(castable):
        return autocast if all(tensor.device and tensor.device.kind == "cuda" for tensor in known) else None
    reference = next((tensor for tensor in known if tensor.kind == "parameter"), known[-1])
    assert reference.dtype
    for tensor in known:
        if tensor.dtype is not reference.dtype:
            message = f"{op.subject} needs one dtype, but {op.label(tensor)} is {tensor.dtype}"
            message += f" and {op.label(reference)} is {reference.dtype}"
            if reference.kind == "parameter" and op.key_of(reference) is None:
                message = (
                    f"{op.subject} has {reference.dtype} weights, but {op.label(tensor)} is {tensor.dtype}"
                )
            op.report(
                "dtype-mismatch",
                message,
                tensor,
                fix=op.method_fix(tensor, cast_call(reference.dtype))
                if reference.kind == "parameter"
                else None,
                anchored=True,
            )
            return reference.dtype if reference.kind == "parameter" else None
    return reference.dtype


def require_dtype(op: Op, tensor: Tensor, allowed: Sequence[DType], role: str) -> None:
    if tensor.dtype and tensor.dtype not in allowed:
        names = " or ".join(dtype.name for dtype in allowed)
        message = f"{op.subject} needs {names} {role}, but {op.label(tensor)} is {tensor.dtype}"
        op.report(
            "dtype-mismatch", message, tensor, fix=op.method_fix(tensor, cast_call(allowed[0])), anchored=True
        )


def require_floating(op: Op, tensor: Tensor) -> DType | None:
    if not is_exact(tensor.dtype) or op.numpy:
        return floating(op, tensor.dtype)
    message = f"{op.subject} needs floating-point values, but {op.label(tensor)} is {tensor.dtype}"
    op.report("dtype-mismatch", message, tensor, fix=op.method_fix(tensor, "float()"), anchored=True)
    return None


def require_gradable(op: Op, tensor: Tensor) -> None:
    if is_exact(tensor.dtype):
        message = f"only floating-point tensors can require grad, but {op.label(tensor)} is {tensor.dtype}"
        op.report("dtype-mismatch", message, tensor, anchored=True)
