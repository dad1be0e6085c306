"""One call of an ATen op: what it reads and writes, and what a user calls it."""

from __future__ import annotations

import math
import re
from typing import Any

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.patches import Args, Kwargs
from tensorsight.capture.structures import tensors_in
from tensorsight.trace.records import TensorInfo

MAX_OPERANDS = 4

_DECORATION = re.compile(
    r"^_+(foreach_|fused_|safe_)?|^native_|^cudnn_|^linalg_|(_forward|_for_cpu|2d_forward)$"
)
_TITLES = {
    "mm": "matmul",
    "bmm": "matmul",
    "addmm": "linear",
    "to_copy": "to",
    "vector_norm": "norm",
    "rsub": "sub",
    "lift_fresh": "tensor",
    "true_divide": "div",
    "scaled_dot_product_flash_attention": "scaled_dot_product_attention",
    "scaled_dot_product_efficient_attention": "scaled_dot_product_attention",
    "native_batch_norm_legit": "batch_norm",
}
_SELECTIONS = frozenset({"where", "masked_fill", "copy", "to_copy", "clone", "nan_to_num"})
_OVERWRITERS = frozenset({"copy", "fill", "zero", "normal", "uniform", "bernoulli", "random", "exponential"})
_SHAPE_ONLY = re.compile(r"^new_|_like$")
_UNDECLARED_WRITES = ("running_mean", "running_var")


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
        return torch.Tag.pointwise in self.op.tags or self.name in _SELECTIONS

    @property
    def is_softmax(self) -> bool:
        return any(word in self.name for word in ("softmax", "attention", "logsumexp", "encoder_layer"))

    @property
    def is_uninitialised(self) -> bool:
        return "empty" in self.name

    @property
    def makes_constants(self) -> bool:
        """Whether a non-finite output is simply what was asked for."""
        numbers = (value for value in self.arguments.values() if isinstance(value, float))
        is_literal = self.name.startswith("lift_fresh") or not all(map(math.isfinite, numbers))
        return self.is_uninitialised or (is_literal and "norm" not in self.name and "clamp" not in self.name)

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
        return {"input" if name == "self" else name: value for name, value in self.arguments.items()}

    def operands(self) -> tuple[TensorInfo, ...]:
        named = [(name, item) for name, value in self.named_arguments().items() for item in tensors_in(value)]
        return tuple(measure.examine(tensor, name) for name, tensor in named[:MAX_OPERANDS])
