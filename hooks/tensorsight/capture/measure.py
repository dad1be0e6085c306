"""What a tensor of any kind holds, as far as that can be read without harm.

The functions that take tensors expect to run inside `Unobserved`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.trace.records import TensorInfo

PIECE_ELEMENTS = 1 << 18
_FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
_INTEGERS = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
_DENSE_FLOATS = frozenset((dtype, torch.strided, False, False) for dtype in _FLOATS)
_DENSE = _DENSE_FLOATS | {(dtype, torch.strided, False, False) for dtype in _INTEGERS}
_PLAIN = frozenset({Tensor, torch.nn.Parameter})  # a parameter of a subclass has that class
_kind_of = operator.attrgetter("dtype", "layout", "is_meta", "is_nested")

T = TypeVar("T")


def has_data(tensor: Tensor) -> bool:
    """False where the elements cannot simply be read: in meta, nested, lazy, fake and sharded tensors."""
    if type(tensor) is not Tensor and (
        torch_private.has_own_dispatch(tensor) or torch.nn.parameter.is_lazy(tensor)
    ):
        return False
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_mkldnn or tensor.is_quantized
    return not is_special and (tensor.layout != torch.strided or _has_memory(tensor))


def _has_memory(tensor: Tensor) -> bool:
    """FSDP frees the memory of a weight and of its views between uses. Reading it would crash the process."""
    if torch_private.is_symbolic_zero(tensor):
        return False
    try:
        return tensor.untyped_storage().nbytes() > 0 or not tensor.numel()
    except RuntimeError:  # a wrapper that has escaped from a torch.func transform
        return False


def is_freed(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested or _has_memory(tensor))


def is_dense(tensor: Tensor) -> bool:
    if type(tensor) in _PLAIN and _kind_of(tensor) in _DENSE:
        return _has_memory(tensor)
    return tensor.layout == torch.strided and has_data(tensor)


def _are_plain(tensors: Sequence[Any], kinds: frozenset[Any]) -> bool:
    """Whether all are of these kinds and have elements in memory. It runs no Python for each of them."""
    if not (_PLAIN.issuperset(map(type, tensors)) and kinds.issuperset(map(_kind_of, tensors))):
        return False
    if any(map(torch_private.is_symbolic_zero, tensors)) or not all(map(Tensor.numel, tensors)):
        return False
    try:
        return all(map(torch.UntypedStorage.nbytes, map(Tensor.untyped_storage, tensors)))
    except RuntimeError:
        return False


def dense_among(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    return tensors if _are_plain(tensors, _DENSE) else list(filter(is_dense, tensors))


def floats_of(tensor: Tensor) -> Tensor | None:
    """The real numbers that a tensor stores on this rank, or None if it has none that could be NaN."""
    if type(tensor) in _PLAIN and _kind_of(tensor) in _DENSE_FLOATS and tensor.numel():
        return tensor if _has_memory(tensor) else None
    if not has_data(tensor):
        local = torch_private.local_part(tensor)
        return None if local is None else floats_of(local)
    if tensor.layout != torch.strided:
        tensor = torch_private.sparse_values(tensor)
    if tensor.dtype not in _FLOATS:
        if not tensor.is_complex():
            return None
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.numel() else None


def widened(tensor: Tensor) -> Tensor | None:
    """`floats_of`, but of a float8 tensor, which few ops take, a copy in float32."""
    is_float8 = tensor.is_floating_point() and tensor.dtype.itemsize == 1 and "float8" in str(tensor.dtype)
    return tensor.float() if is_float8 and is_dense(tensor) and tensor.numel() else floats_of(tensor)


def floats_of_gradients(
    owners: Sequence[T], gradients: Sequence[Any]
) -> tuple[Sequence[T], Sequence[Tensor]]:
    """`floats_among`, for what a backward has just written. That has memory, and is mostly plain."""
    if {Tensor}.issuperset(map(type, gradients)) and _DENSE_FLOATS.issuperset(map(_kind_of, gradients)):
        return owners, gradients
    return floats_among(owners, gradients)


def floats_among(owners: Sequence[T], tensors: Sequence[Any]) -> tuple[Sequence[T], Sequence[Tensor]]:
    """`floats_of` each of some tensors or Nones, with its owner. Those without floats are left out."""
    if _are_plain(tensors, _DENSE_FLOATS):
        return owners, tensors
    found = [None if tensor is None else floats_of(tensor) for tensor in tensors]
    kept = [index for index, values in enumerate(found) if values is not None]
    return [owners[index] for index in kept], [values for values in found if values is not None]


def copies_of(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Of dense tensors. On an accelerator, in one kernel if they share a dtype."""
    if tensors[0].is_cpu or tensors[0].dtype.itemsize == 1:
        return list(map(Tensor.clone, tensors))
    copies: Sequence[Tensor] = torch_private.foreach_mul(tensors, 1)
    return copies


def in_memory_order(values: Tensor) -> Tensor:
    """A view with its axes so ordered, and without what is expanded. It is contiguous unless it has gaps."""
    if values.is_contiguous():
        return values
    axes = sorted(range(values.dim()), key=values.stride, reverse=True)
    sizes = [values.size(axis) if values.stride(axis) else 1 for axis in axes]
    return values.as_strided(sizes, list(map(values.stride, axes)))


def extremes(values: Tensor) -> tuple[Tensor, Tensor]:
    """Both are NaN if any element is. Unlike a sum or a norm, neither can overflow."""
    low, high = torch.aminmax(in_memory_order(values))  # which would copy what is not contiguous
    return low, high


def is_finite(tensor: Tensor) -> bool:
    """Waits for the device, so it is for confirming an alarm and not for every step."""
    values = floats_of(tensor)
    return values is None or all(math.isfinite(extreme.item()) for extreme in extremes(values))


def describe(tensor: Tensor, name: str = "") -> TensorInfo:
    """All that is known without reading an element."""
    shape: tuple[int | None, ...]
    if tensor.is_nested:
        shape = (tensor.size(0), *[None] * (tensor.dim() - 1))
    elif type(tensor) is not Tensor and torch.nn.parameter.is_lazy(tensor):
        shape = (None,)
    else:
        shape = tuple([size if type(size) is int else None for size in tensor.shape])
    return _info(shape, tensor.dtype, tensor.device, name, tensor.requires_grad)


@functools.lru_cache(maxsize=1024)  # layers mostly pass on what they get, and steps repeat
def _info(
    shape: tuple[int | None, ...], dtype: torch.dtype, device: torch.device, name: str, requires_grad: bool
) -> TensorInfo:
    return TensorInfo(shape, dtype_name(dtype), str(device), name, requires_grad)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def examine(tensor: Tensor, name: str = "") -> TensorInfo:
    """With the range of its finite elements and a count of the others. Waits for the device."""
    info = describe(tensor, name)
    values = widened(tensor) if tensor.is_floating_point() else numbers_of(tensor)
    if values is None:
        return info
    bounds, nans, infs = [], 0, 0
    for piece in pieces(values.detach()):
        ends = [float(end) for end in extremes(piece)]
        if not all(map(math.isfinite, ends)):
            nans, infs = nans + int(piece.isnan().count_nonzero()), infs + int(piece.isinf().count_nonzero())
            ends = [float(end) for end in extremes(rest)] if (rest := piece[piece.isfinite()]).numel() else []
        bounds += ends
    low, high = min(bounds, default=None), max(bounds, default=None)
    return TensorInfo(info.shape, info.dtype, info.device, name, info.requires_grad, low, high, nans, infs)


def pieces(tensor: Tensor, elements: int | None = None) -> Iterator[Tensor]:
    """Views that cover it in order, each so small that no op on it needs much memory."""
    elements = elements or PIECE_ELEMENTS
    if tensor.numel() <= elements:
        yield tensor
    elif rows := elements // (tensor.numel() // len(tensor)):
        yield from tensor.split(rows)
    else:
        for row in tensor:
            yield from pieces(row, elements)


def selected(tensor: Tensor, where: Tensor) -> Tensor:
    """`tensor[where]` for a mask of its shape, without eight bytes of index for each axis of each element."""
    return torch.cat([piece[mask] for piece, mask in zip(pieces(tensor), pieces(where), strict=True)])


def numbers_of(tensor: Tensor) -> Tensor | None:
    if tensor.dtype in _INTEGERS:
        return tensor if is_dense(tensor) and tensor.numel() else None
    return floats_of(tensor)
