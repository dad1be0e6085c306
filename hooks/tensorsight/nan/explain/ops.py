"""One call of an ATen op: what it reads and writes, and what a user calls it."""

from __future__ import annotations

import ast
import inspect
import math
import re
from typing import Any

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.expressions import expression_at
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.structures import tensors_in
from tensorsight.trace.records import TensorInfo

MAX_OPERANDS = 4

_DECORATION = re.compile(
    r"^_+(foreach_|fused_|safe_|linalg_)?|^native_|^cudnn_|^linalg_|^special_|(_forward|_for_cpu|2d_forward)$"
)
_TITLES = {
    "mm": "matmul",
    "bmm": "matmul",
    "addmm": "linear",
    "to_copy": "to",
    "vector_norm": "norm",
    "rsub": "sub",
    "prelu_kernel": "prelu",
    "weight_norm_interface": "weight_norm",
    "transformer_encoder_layer_fwd": "TransformerEncoderLayer",
    "native_multi_head_attention": "MultiheadAttention",
    "mkldnn_rnn_layer": "lstm",
    "cross_entropy_loss": "cross_entropy",
    "lift_fresh": "tensor",
    "true_divide": "div",
    "scaled_dot_product_flash_attention": "scaled_dot_product_attention",
    "scaled_dot_product_efficient_attention": "scaled_dot_product_attention",
    "native_batch_norm_legit": "batch_norm",
}
_COPIES = frozenset({"copy", "to_copy", "to", "clone", "nan_to_num"})
_FILLS = re.compile(r"full|fill|where|scalar_tensor|scatter|pad|nan_to_num|threshold")
_OVERWRITERS = frozenset({"copy", "fill", "zero", "normal", "uniform", "bernoulli", "random", "exponential"})
_SHAPE_ONLY = re.compile(r"^new_|_like$")
_WITH_SCRATCH = re.compile(r"attention|rnn|(lstm|gru)_cell|ctc_loss|(batch|layer|group|rms)_norm")
_LINEAR_NAMES = {"self": "bias", "mat1": "input", "mat2": "weight"}
_UNDECLARED_WRITES = ("running_mean", "running_var")


def title_in_source(place: frames.Instruction) -> str | None:
    """The torch function that the user calls there. Many, such as `logdet`, run as several other ops."""
    node = expression_at(*place)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return "div"  # `1 / x` runs as `reciprocal`
    name = (
        getattr(node.func, "attr", None) or getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
    )
    spaces = (torch, Tensor, torch.linalg, torch.special, torch.fft)
    return (
        name
        if any(inspect.isroutine(inspect.getattr_static(space, name, None)) for space in spaces)
        else None
    )


def is_fill(title: str) -> bool:
    return bool(_FILLS.search(title))


class OpCall:
    def __init__(self, op: Any, args: Args, kwargs: Kwargs) -> None:
        self.op = op
        full_name = _DECORATION.sub("", op.overloadpacket.__name__)
        self.name, self._suffix = full_name.rstrip("_"), "_" if full_name.endswith("_") else ""
        schema = torch_private.op_arguments(op)
        self.arguments: dict[str, Any] = dict(zip((name for name, _ in schema), args, strict=False)) | kwargs
        written = [name for name, writes in schema if writes]
        if "_norm" in self.name and "backward" not in self.name and self.arguments.get("training", True):
            written += _UNDECLARED_WRITES
        self.written = tensors_in([self.arguments.get(name) for name in dict.fromkeys(written)])

    @property
    def title(self) -> str:
        if self.name == "convolution":
            transposed = "_transpose" if self.arguments.get("transposed") else ""
            return f"conv{transposed}{self.arguments['weight'].dim() - 2}d"
        return _TITLES.get(self.name, self.name) + self._suffix

    @property
    def is_elementwise(self) -> bool:
        if "_foreach_" in self.op.name():
            return self.name not in ("norm", "max")
        return torch.Tag.pointwise in self.op.tags or self.is_selection or self.name in _COPIES

    @property
    def is_selection(self) -> bool:
        return self.name in ("where", "masked_fill")

    @property
    def is_softmax(self) -> bool:
        return any(word in self.name for word in ("softmax", "attention", "logsumexp", "encoder_layer"))

    @property
    def is_uninitialised(self) -> bool:
        return "empty" in self.name

    @property
    def is_allocation(self) -> bool:
        return self.is_uninitialised or "zeros" in self.name

    @property
    def has_scratch_outputs(self) -> bool:
        """Whether those after the first are only for its backward. They may be padded with anything."""
        return bool(_WITH_SCRATCH.search(self.name)) and "backward" not in self.name

    def asks_for(self, *, is_nan: bool) -> bool:
        """Whether such an output is just what the call says: a constant, or memory yet to be written."""
        if self.is_uninitialised or self.name.startswith("lift_fresh"):
            return True
        if is_nan:
            return is_fill(self.name) and any(map(math.isnan, self.numbers()))
        is_bound = "clamp" in self.name or self.name.endswith("norm")
        return not is_bound and any(map(math.isinf, self.numbers()))

    def numbers(self) -> list[float]:
        return [value for value in self.arguments.values() if isinstance(value, float)]

    def inputs(self) -> list[Tensor]:
        """The tensors whose values the op reads."""
        if _SHAPE_ONLY.search(self.name):
            return []
        unread = ("self", "out") if self.name in _OVERWRITERS and self._suffix else ("out",)
        return tensors_in([value for name, value in self.arguments.items() if name not in unread])

    def keep_values(self) -> None:
        """Copy the arguments that the op is about to overwrite, so that it can be explained afterwards."""
        written = {id(tensor) for tensor in self.written if measure.floats_of(tensor) is not None}

        def kept(value: Any) -> Any:
            if isinstance(value, list):
                return [kept(item) for item in value]
            return value.clone() if id(value) in written else value

        self.arguments = {name: kept(value) for name, value in self.arguments.items()}

    def run_without(self, removed: list[tuple[int, Tensor]]) -> list[Tensor]:
        """The results if some elements of some inputs were 1. Nothing if the op cannot safely run again."""
        inputs = self.inputs()
        is_repeatable = torch.Tag.nondeterministic_seeded not in self.op.tags and self.op.namespace == "aten"
        if not is_repeatable or not all(measure.floats_of(item) is item for item in self.written):
            return []
        changed: dict[int, Tensor] = {}
        for operand, where in removed:
            tensor = inputs[operand]
            if measure.floats_of(tensor) is not tensor:
                return []
            changed[id(tensor)] = changed.get(id(tensor), tensor).masked_fill(where, 1)

        def replaced(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return [replaced(item) for item in value]
            if not isinstance(value, Tensor):
                return value
            return changed[id(value)] if id(value) in changed else value.clone() if self.written else value

        try:
            return tensors_in(self.op(**{name: replaced(value) for name, value in self.arguments.items()}))
        except RuntimeError:
            return []

    def narrow_to(self, index: int) -> OpCall:
        """The part of a `_foreach` op that concerns one tensor of its lists."""
        if "_foreach_" not in self.op.name():
            return self
        single = object.__new__(OpCall)
        vars(single).update(vars(self))
        single.arguments = {
            name: value[index] if isinstance(value, (list, tuple)) and index < len(value) else value
            for name, value in self.arguments.items()
        }
        return single

    def named_arguments(self) -> dict[str, Any]:
        names = _LINEAR_NAMES if self.name == "addmm" else {"self": "input", "mat2": "other"}
        return {names.get(name, name): value for name, value in self.arguments.items()}

    def operands(self) -> tuple[TensorInfo, ...]:
        named = [(name, item) for name, value in self.named_arguments().items() for item in tensors_in(value)]
        return tuple(measure.examine(tensor, name) for name, tensor in named[:MAX_OPERANDS])
