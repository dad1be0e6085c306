"""Numbers that pandas has parsed from a text, and that reach a float32 layer with no cast.

Only the file's header is read, so their dtype is not known. It is float64 or int64, though: never float32.
Such a tensor has PARSED for its history, which the ops that cannot change its dtype hand on.
"""

from ...rules.core.op import Op
from ...rules.core.promotion import FLOAT32, FLOAT64, INT64
from ...values import Const, Device, Int, Scalar, Tensor

PARSED = "parsed from a text"
_MOVERS = frozenset([
    "[]", "tensor", "as_tensor", "from_numpy", "view", "reshape", "unsqueeze", "squeeze", "flatten",
    "permute", "transpose", "T", "contiguous", "clone", "detach", "cpu", "cuda", "to", "stack", "cat",
])  # fmt: skip
_NUMPY_MOVERS = _MOVERS | {
    "array",
    "asarray",
    "copy",
    "expand_dims",
    "concatenate",
    "mean",
    "std",
    "min",
    "max",
}
_LAYERS = ("torch.nn.Linear", "torch.nn.Conv", "torch.nn.LSTM", "torch.nn.GRU", "torch.nn.RNN")


def is_parsed(value: object) -> bool:
    return isinstance(value, Tensor) and value.history is PARSED and value.dtype is None


def follow(op: Op, result: object) -> None:
    """For an op whose first tensor is parsed."""
    if op.name.startswith(_LAYERS):
        _check_layer(op, op.inputs[0])
    elif isinstance(result, Tensor) and result.dtype is None and _keeps_width(op):
        result.history = PARSED


def _keeps_width(op: Op) -> bool:
    name = op.short_name
    if op.numpy and name in ("+", "-", "*", "/"):
        return all(
            isinstance(side, Int | Const | Scalar)
            or is_parsed(side)
            or getattr(side, "dtype", None) in (FLOAT64, INT64)
            for side in op.args
        )
    if name not in (_NUMPY_MOVERS if op.numpy else _MOVERS) or "dtype" in op.kwargs:
        return False
    if name in ("to", "view", "array", "asarray", "as_tensor"):  # a further argument may be a dtype
        return all(
            isinstance(extra, Int | Device) or _is_device(extra)
            for extra in (*op.args[1:], *op.kwargs.values())
        )
    return name == "[]" or all(map(is_parsed, op.inputs))


def _is_device(value: object) -> bool:
    return isinstance(value, Const) and str(value.value).startswith(("cpu", "cuda", "mps"))


def _check_layer(op: Op, input: Tensor) -> None:
    weights = [tensor for tensor in op.inputs if tensor.kind == "parameter"]
    if weights and weights[0].dtype is FLOAT32 and op.site.modes.autocast is False:
        message = (
            f"{op.subject} has float32 weights, but {op.label(input)} comes from a table of float64 or int64"
        )
        op.report("dtype-mismatch", message, input, fix=op.method_fix(input, "float()"), anchored=True)
