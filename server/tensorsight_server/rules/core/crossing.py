"""Where NumPy meets torch: whether the result is an array or a tensor, and what only one of them can do.

An array without a device may really be a tensor, since NumPy was given something that is not known.
"""

from ...values import CPU, Seq, Tensor, Value
from .op import Op
from .promotion import BOOLEAN

# These call a tensor's own method, or wrap their result as a tensor. So do most pointwise functions.
_KEEP_TENSORS = frozenset({
    "argmax", "argmin", "argsort", "argwhere", "array_split", "cholesky", "cumprod", "cumsum", "delete",
    "diff", "inv", "matmul", "moveaxis", "pinv", "repeat", "reshape", "split", "squeeze", "svd", "swapaxes",
    "take_along_axis", "transpose",
})  # fmt: skip
_POINTWISE_COPIES = frozenset({"copy", "isclose", "nan_to_num", "where"})
_ONLY_OF_TENSORS = frozenset(
    {"to", "cuda", "cpu", "float", "long", "unsqueeze", "permute", "detach", "numpy", "dim"}
)


def is_array(value: Value) -> bool:
    return isinstance(value, Tensor) and value.kind == "array"


def is_numpy_scalar(value: Value) -> bool:
    """Such as `a.sum()`. It never changes in place, and torch takes it for a Python number."""
    return isinstance(value, Tensor) and value.kind == "array" and not value.shape


def _follows_inputs(op: Op, is_pointwise: bool) -> bool:
    if not op.name.startswith("numpy."):
        return True
    name = op.short_name
    return name in _KEEP_TENSORS or (is_pointwise and name not in _POINTWISE_COPIES)


def as_returned(op: Op, value: Value, is_pointwise: bool) -> Value:
    """The result of one of NumPy's ops, as the kind of thing that it really gives for these arguments."""
    if isinstance(value, Seq):
        return Seq(
            tuple(as_returned(op, item, is_pointwise) for item in value.items), value.kind, value.fields
        )
    if not isinstance(value, Tensor):
        return value
    operands = op.inputs[:1] if op.name == "[]" else op.inputs
    foreign = [each for each in operands if each.kind != "array" or not each.device]
    if not foreign and value.device:
        return value
    follows = bool(foreign) and _follows_inputs(op, is_pointwise)
    tensors = [each for each in foreign if each.kind != "array" and op.key_of(each) is not None]
    if follows and any(each.dtype or each.device or "." not in op.name for each in tensors):
        # A bool comes back as uint8, and an array that may be a scalar does not promote like one that is not.
        exact = value.dtype is not BOOLEAN and all(each.rank is not None for each in operands)
        return Tensor(value.shape, value.dtype if exact else None, guessed=value.guessed)
    return Tensor(
        value.shape, value.dtype, None if follows else CPU, False, guessed=value.guessed, kind="array"
    )


def require_tensor(op: Op, array: Tensor, subject: str) -> None:
    if array.device:
        message = f"{subject} needs a tensor, but {op.label(array)} is a NumPy array"
        op.report("not-a-tensor", message, array, anchored=True)


def refuse_tensor_method(op: Op, array: Tensor) -> None:
    if op.short_name in _ONLY_OF_TENSORS:
        require_tensor(op, array, f"`.{op.short_name}`")
