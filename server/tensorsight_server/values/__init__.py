"""Inert abstract values: they hold what is known and never call back into the analysis."""

from .base import (
    BOOL,
    FALSE,
    FLOAT,
    NONE,
    TRUE,
    Axis,
    Const,
    Int,
    Mapping,
    Repeated,
    Rest,
    Scalar,
    Seq,
    Shape,
    Slice,
    Unknown,
    Value,
    counts,
    flavour_of,
    flavoured,
    lift,
    size_of,
    truth,
    unknown_int,
)
from .dtypes import CPU, DTYPES, Category, Device, DType
from .merge import Facts, join, join_shapes, substitute
from .tensor import CONTIGUOUS, Layout, Tensor, TorchLayer, show_shape, unknown_tensor

__all__ = [
    "BOOL", "CONTIGUOUS", "CPU", "DTYPES", "FALSE", "FLOAT", "NONE", "TRUE", "Axis", "Category", "Const",
    "DType", "Device", "Facts", "Int", "Layout", "Mapping", "Repeated", "Rest", "Scalar", "Seq", "Shape",
    "Slice", "Tensor", "TorchLayer", "Unknown", "Value", "counts", "flavour_of", "flavoured", "join",
    "join_shapes", "lift", "show_shape", "size_of", "substitute", "truth", "unknown_int", "unknown_tensor",
]  # fmt: skip
