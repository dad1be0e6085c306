"""The lines of a hover that follow a tensor's shape. Each says only what holds for every tensor given."""

from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path
from typing import TypeVar

from tensorsight.trace.text import byte_size
from tensorsight_server.dims import Dim, SizeOrigin, bounds
from tensorsight_server.syntax.spans import FileSpan
from tensorsight_server.values import DType, Rest, Tensor

T = TypeVar("T")
Where = Callable[[FileSpan], str]  # names a line for the reader, as in "line 3 of train.py"
Range = tuple[int, int]

MAX_FORMULA = 40
MAX_ORIGINS = 4

_PLURALS = {"is": "are", "differs": "differ"}


def size_ranges(tensors: Sequence[Tensor]) -> list[Range] | None:
    """The least and greatest size of each axis, if every size of every tensor is known."""
    shapes = [tensor.dims for tensor in tensors]
    if not shapes or any(dims is None or len(dims) != len(shapes[0] or ()) for dims in shapes):
        return None
    ranges = []
    for axis in zip(*filter(None, shapes), strict=True):
        limits = [limit for dim in axis if _is_concrete(dim) and (limit := bounds(dim))]
        if len(limits) < len(axis):
            return None
        ranges.append((min(low for low, _ in limits), max(high for _, high in limits)))
    return ranges


def show_ranges(ranges: Sequence[Range]) -> str:
    return f"[{', '.join(str(low) if low == high else f'{low}..{high}' for low, high in ranges)}]"


def properties(tensors: Sequence[Tensor], ranges: Sequence[Range] | None) -> list[str]:
    """bfloat16 · cuda:0 · requires grad · not contiguous · 12 MiB"""
    dtype, is_array = _common(tensors, lambda t: t.dtype), tensors[0].kind == "array"
    device = None if is_array else _common(tensors, lambda t: t.device)
    contiguous = _common(tensors, lambda t: t.contiguous) if tensors[0].shape else None
    facts = ["NumPy array" if is_array else "", str(dtype or ""), str(device or "")]
    return [
        *filter(None, facts),
        *traits(_common(tensors, lambda t: t.requires_grad), contiguous, dtype, ranges),
    ]


def traits(
    requires_grad: bool | None, contiguous: bool | None, dtype: DType | None, ranges: Sequence[Range] | None
) -> list[str]:
    facts = ["requires grad"] if requires_grad else []
    if contiguous is not None:
        facts.append("contiguous" if contiguous else "not contiguous")
    if ranges and dtype:
        facts.append(_over(ranges, lambda count: byte_size(count * dtype.itemsize)))
    return facts


def storage(tensor: Tensor, ranges: Sequence[Range] | None) -> list[str]:
    """6,291,456 elements · strides (T*C, C//n_head, C, 1)"""
    facts = []
    if ranges:
        facts.append(_over(ranges, "{:,}".format) + (" element" if set(ranges) == {(1, 1)} else " elements"))
    elif (tensor.rank or 0) > 1 and _is_readable([tensor.numel]):
        facts.append(f"`{tensor.numel}` elements")
    if tensor.strides and tensor.kind != "array" and _is_readable(tensor.strides):
        facts.append(f"strides `({', '.join(map(str, tensor.strides))})`")
    return facts


def origins(tensor: Tensor, where: Where) -> list[str]:
    """B, T, C from `x.size()` on line 53"""
    labels: dict[str, list[str]] = {}
    for dim in tensor.shape:
        for name in () if isinstance(dim, Rest) else dim.names():
            if name.label and name.origin and (words := _origin_words(name.origin, where)):
                labels.setdefault(words, []).append(name.label)
    return [_said_of(list(dict.fromkeys(names)), words) for words, names in labels.items()][:MAX_ORIGINS]


def _said_of(names: list[str], words: str) -> str:
    verb, _, rest = words.partition(" ")
    return f"{', '.join(names)} {_PLURALS.get(verb, verb) if names[1:] else verb} {rest}"


def line_in(path: Path, location: FileSpan) -> str:
    line = location.span.line
    return f"line {line}" if location.path == path else f"line {line} of {location.path.name}"


def _origin_words(origin: SizeOrigin, where: Where) -> str:
    if origin.location is None:
        return origin.note
    return f"{origin.note} on {where(origin.location)}" if origin.note else f"from {where(origin.location)}"


def _is_concrete(dim: Dim) -> bool:
    """A size that is only known to lie within limits is not one that takes them."""
    return all(symbol.values for symbol in dim.symbols())


def _is_readable(sizes: Sequence[Dim]) -> bool:
    return not any(size.is_unknown for size in sizes) and len(", ".join(map(str, sizes))) <= MAX_FORMULA


def _over(ranges: Sequence[Range], show: Callable[[int], str]) -> str:
    low, high = prod(low for low, _ in ranges), prod(high for _, high in ranges)
    return show(high) if low == high else f"up to {show(high)}"


def _common(tensors: Sequence[Tensor], field: Callable[[Tensor], T]) -> T | None:
    first = field(tensors[0])
    return first if all(field(tensor) == first for tensor in tensors) else None
