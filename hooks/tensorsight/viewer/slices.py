"""One plane of a tensor, as the viewer draws it. Only the cells that it draws leave the device.

A region with more than `MAX_SIDE` rows or columns is cut into blocks. A block's cell is one real element,
with its index: a NaN if it has one, else the largest in magnitude. An average would hide both.
"""

from __future__ import annotations

import base64
import math
import struct
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tensorsight.viewer import elements
from tensorsight.viewer.facts import spread_text

MAX_SIDE = 256
TILE_ELEMENTS = 1 << 20
_CODES = {torch.float32: "f", torch.float64: "d", torch.int64: "q"}  # of `struct`; other integers are "i"


@dataclass(frozen=True)
class Plane:
    """Which axis runs down, across and through the colours, if any. `index` fixes the other axes."""

    index: list[int]
    rows: int | None = None
    columns: int | None = None
    channels: int | None = None
    region: list[int] | None = None  # top, left, bottom and right; the last two are excluded


def slice_of(tensor: Tensor, plane: Plane) -> dict[str, Any]:
    """As JSON; see `Slice` in view/tensor_data.js. Raises ValueError for a plane that is not the tensor's."""
    whole = _arranged(tensor, plane)
    top, left, bottom, right = plane.region or (0, 0, *whole.shape[1:])
    if not (0 <= top < bottom <= whole.shape[1] and 0 <= left < right <= whole.shape[2]):
        raise ValueError(f"the region {plane.region} is outside a plane of {list(whole.shape[1:])}")
    region = whole[:, top:bottom, left:right]
    block = math.ceil((bottom - top) / MAX_SIDE), math.ceil((right - left) / MAX_SIDE)
    cells, offsets = (region, None) if block == (1, 1) else _pooled(region, block)
    values, found = elements.numbers(cells).flatten(), elements.spread(region)
    has_range = found.low is not None and found.high is not None
    code = _CODES.get(values.dtype, "i")
    return {
        "region": [top, left, bottom, right],
        "block": block,
        "shape": list(cells.shape),
        "code": code,
        "cells": _packed(values, code),
        "offsets": None if offsets is None else _packed(offsets.flatten(), "i"),
        "low": found.low,
        "high": found.high,
        "values": spread_text(found, region),
        "histogram": elements.histogram(region, found.low, found.high) if has_range else [],  # type: ignore[arg-type]
    }


def _arranged(tensor: Tensor, plane: Plane) -> Tensor:
    """A view of the plane as [channels, rows, columns]."""
    roles = plane.channels, plane.rows, plane.columns
    shown = [axis for axis in roles if axis is not None]
    fits = len(plane.index) == tensor.dim() and all(
        0 <= at < size for at, size in zip(plane.index, tensor.shape, strict=True)
    )
    if not fits or len(set(shown) & set(range(tensor.dim()))) != len(shown):
        raise ValueError(f"that slice is not in a tensor of shape {list(tensor.shape)}")
    if plane.channels is not None and tensor.shape[plane.channels] != 3:
        raise ValueError(f"an image needs 3 channels, not {tensor.shape[plane.channels]}")
    view = tensor[tuple(slice(None) if axis in shown else at for axis, at in enumerate(plane.index))]
    view = view.permute([sorted(shown).index(axis) for axis in shown])
    return view[tuple(None if axis is None else slice(None) for axis in roles)]


def _pooled(region: Tensor, block: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """One element of each block, and its offset in the block, counted row by row."""
    height, width = block
    across = width * min(MAX_SIDE, max(TILE_ELEMENTS // (height * width), 1))
    down = height * max(TILE_ELEMENTS // (height * across), 1)
    bands = [[_pick(tile, block) for tile in band.split(across, 2)] for band in region.split(down, 1)]
    cells, offsets = (
        torch.cat([torch.cat([picked[part] for picked in band], -1) for band in bands], -2) for part in (0, 1)
    )
    return cells, offsets


def _pick(tile: Tensor, block: tuple[int, int]) -> tuple[Tensor, Tensor]:
    values = elements.numbers(tile)
    if len(values) > 1:  # an image would glare if its brightest pixels were taken
        scores = values.isfinite().all(0, keepdim=True).logical_not().float()
    else:
        scores = (values if values.is_floating_point() else values.float()).abs()
    padding = 0, -scores.shape[2] % block[1], 0, -scores.shape[1] % block[0]
    scores = functional.pad(scores, padding, value=-1)
    places = functional.max_pool2d_with_indices(scores, block)[1][0]  # a NaN wins
    rows, columns = places // scores.shape[2], places % scores.shape[2]
    return values[:, rows, columns], rows % block[0] * block[1] + columns % block[1]


def _packed(values: Tensor, code: str) -> str:
    return base64.b64encode(struct.pack(f"<{len(values)}{code}", *values.tolist())).decode()
