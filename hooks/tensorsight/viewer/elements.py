"""Reductions over a dense tensor of any dtype. They expect to run inside `Unobserved`.

Each goes piece by piece on the tensor's own device, so it needs little memory there, and only its few results
reach the host.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tensorsight.capture import measure

BINS = 64
_WIDER = {torch.bool: torch.uint8, torch.uint16: torch.int32, torch.uint32: torch.int64}


class Spread(NamedTuple):
    """The range is that of the finite elements."""

    low: float | None
    high: float | None
    nans: int
    infs: int


def numbers(piece: Tensor) -> Tensor:
    """In a dtype that every op takes. Of complex numbers, the magnitudes."""
    if piece.is_complex():
        return piece.abs()
    if piece.is_floating_point():
        return piece.float() if piece.dtype.itemsize < 4 else piece
    return piece.double() if piece.dtype is torch.uint64 else piece.to(_WIDER.get(piece.dtype, piece.dtype))


def distinct(tensor: Tensor) -> tuple[Tensor, int]:
    """Without what `expand` repeats, and how often that was."""
    once = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return once, tensor.numel() // max(once.numel(), 1)


def spread(tensor: Tensor) -> Spread:
    once, repeats = distinct(tensor)
    ends, nans, infs = list[float](), 0, 0
    for piece in map(numbers, measure.pieces(once)) if once.numel() else ():
        found = torch.stack(measure.extremes(piece)).tolist()
        if not all(map(math.isfinite, found)):
            nans, infs = nans + int(piece.isnan().sum()), infs + int(piece.isinf().sum())
            rest = piece[piece.isfinite()]
            found = torch.stack(measure.extremes(rest)).tolist() if rest.numel() else []
        ends += found
    return Spread(min(ends, default=None), max(ends, default=None), nans * repeats, infs * repeats)


def histogram(tensor: Tensor, low: float, high: float) -> list[int]:
    """Counts of the finite elements in equal bins from `low` to `high`. A few integers get a bin each."""
    once, repeats = distinct(tensor)
    is_whole = isinstance(low, int) and isinstance(high, int) and high - low < BINS
    bins = int(high - low) + 1 if is_whole or low == high else BINS
    scale = max(abs(low), abs(high)) or 1  # `high - low` may overflow
    counts = torch.zeros(bins, dtype=torch.int64, device=once.device)
    for piece in map(numbers, measure.pieces(once)):
        finite = piece[piece.isfinite()]
        if is_whole or low == high:
            places = finite.long() - low if is_whole else torch.zeros_like(finite)
        else:
            wide = finite.float() if once.is_mps else finite.double()
            places = (wide / scale - low / scale) * (bins / ((high / scale - low / scale) or 1))
        counts += torch.bincount(places.long().clamp(0, bins - 1), minlength=bins)
    return [count * repeats for count in counts.tolist()]


def first_spoiled(tensor: Tensor) -> list[int] | None:
    """The index of the first NaN, or if there is none, of the first Inf."""
    once, _ = distinct(tensor)
    for test in (torch.isnan, torch.isinf) if once.numel() else ():
        before = 0
        for piece in measure.pieces(once):
            if (found := test(numbers(piece)).flatten()).any():
                return _unravelled(before + int(found.byte().argmax()), once.shape)
            before += piece.numel()
    return None


def _unravelled(position: int, shape: torch.Size) -> list[int]:
    index = []
    for size in reversed(shape):
        position, within = divmod(position, size)
        index.append(within)
    return index[::-1]
