"""The words that explanations are made of."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tensorsight.trace import text
from tensorsight.trace.records import TensorInfo


class Explanation(NamedTuple):
    cause: str = ""
    fix: str = ""
    is_overflow: bool = False  # the exact result exists, but the dtype cannot hold it


def count(number: int | Tensor, noun: str) -> str:
    """`3 zeros`. Of a mask, it counts the true elements."""
    return text.counted(int(number.count_nonzero()) if isinstance(number, Tensor) else number, noun)


def number(value: float | Tensor) -> str:
    return text.number(float(value))


def small_enough(dtype: torch.dtype) -> str:
    """An epsilon that the dtype does not round to zero."""
    return "1e-4" if dtype == torch.float16 else "1e-8"


def bad_values(info: TensorInfo) -> str:
    return " and ".join(text.bad_counts(info)) or "non-finite values"


def sample_of(info: TensorInfo, index: tuple[int, ...] | None) -> str:
    return f", the first in row {index[0]} of {info.shape[0]}" if index else ""
