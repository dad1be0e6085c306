"""The tensors that the tape keeps for a replay, because no entry of it made them."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.weak import Weak, WeakIdMap

MAX_COPY_BYTES = 64 << 20
MAX_COPIES = 4  # of one borrowed tensor. If it comes again after that, it is a data set and will stay

_LOST = torch.empty(0, device="meta")
_copies_made: WeakIdMap[int] = WeakIdMap()


def is_parameter(tensor: Tensor) -> bool:
    """Most tensors are plain, and `isinstance` runs Python code for this class."""
    return type(tensor) is not Tensor and isinstance(tensor, nn.Parameter)


def is_borrowed(tensor: Tensor) -> bool:
    """Whether a dense tensor lies in somebody else's memory, as those of `from_numpy` and `frombuffer` do.

    Its owner may close that memory after the step, which fails while anybody holds on to it.
    """
    storage = tensor.untyped_storage()
    return not storage.resizable() and tensor.is_cpu and not (tensor.requires_grad or storage.is_shared())


def buffer_types() -> tuple[type, ...]:
    return (memoryview, numpy.ndarray) if (numpy := sys.modules.get("numpy")) else (memoryview,)


def owned(array: Any) -> Any:
    """A NumPy array or a memoryview, or a copy of it if it pins memory that its owner may close."""
    base = array
    while isinstance(base, buffer_types()[1:]):
        base = base.base  # type: ignore[attr-defined]
    if base is None or isinstance(base, Tensor):
        return array
    if array.nbytes > MAX_COPY_BYTES:
        return None
    return memoryview(array.tobytes()).cast(array.format, array.shape) if base is array else array.copy()


class Held:
    """A tensor from outside the tape, and its value at the time if that was likely to be overwritten."""

    __slots__ = ("_original", "_tensor", "batch_bytes", "copy", "is_dense", "version")

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self.version = tensor, torch_private.version(tensor)
        self._original: Weak[Tensor] | None = None
        self.copy: Tensor | None = None
        self.is_dense = measure.is_dense(tensor)
        self.batch_bytes = tensor.nbytes if self.is_dense and not is_parameter(tensor) else 0
        if self.batch_bytes and is_borrowed(tensor):
            self._tensor, self._original = _LOST, Weak(tensor)
            if (made := _copies_made.get(tensor) or 0) < MAX_COPIES and self.batch_bytes <= MAX_COPY_BYTES:
                _copies_made.set(tensor, made + 1)
                with torch_private.Unobserved():
                    self._tensor = self.copy = tensor.clone()

    @property
    def tensor(self) -> Tensor:
        """The tensor itself. Of a borrowed one that the user's code has let go of, its copy if it has one."""
        original = None if self._original is None else self._original()
        return self._tensor if original is None else original

    @property
    def value(self) -> Tensor:
        return self.tensor if self.copy is None else self.copy

    def is_outdated(self) -> bool:
        if self._original is not None and self._original() is None:
            return False
        with torch_private.without_function_modes():  # a subclass would see the question
            return torch_private.version(self.tensor) != self.version
