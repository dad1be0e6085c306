"""Between abstract values and the plain Python values that they stand for."""

from typing import Any

from ...dims import Dim
from ...values import Const, Device, DType, Int, Scalar, Seq, Unknown, Value, lift, unknown_int
from .budget import MAX_BITS, MAX_ITEMS, MAX_TEXT
from .containers import List
from .objects import ARRAY_LIKE, Class, External, Function, Module, Object, Ratio

TEXT = Scalar("str")


class NotConstant(Exception):
    pass


def plain(value: Value) -> Any:
    """Raises NotConstant."""
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Int) and value.dim.value is not None:
        return value.dim.value
    if isinstance(value, Ratio) and value.numerator.value is not None and value.denominator.value:
        return value.numerator.value / value.denominator.value
    if isinstance(value, Seq):
        return tuple(map(plain, value.items))
    if isinstance(value, List) and not any(
        isinstance(item, List) and len(item.items) > 64 for item in value.items
    ):
        if value in value.items:
            raise NotConstant
        return list(map(plain, value.items))
    raise NotConstant


def text_of(value: Value | None) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None


def constant(result: object) -> Value:
    """The value for a result that was computed here, within the limits."""
    if type(result) is int and result.bit_length() > MAX_BITS:
        return unknown_int()
    if isinstance(result, str | bytes) and len(result) > MAX_TEXT:
        return TEXT
    if isinstance(result, tuple | list) and len(result) > MAX_ITEMS:
        return Unknown("it is too long to follow")
    return lift(result)


def as_key(value: Value) -> Value | None:
    """The one value that stands for a dict's key; None unless the key is known for certain."""
    if isinstance(value, Int):
        return None if value.dim.value is None else Int(Dim(value.dim.form))
    if isinstance(value, Const):
        return value
    if isinstance(value, Object) and value.is_a(ARRAY_LIKE):
        return None
    if isinstance(value, Seq):
        keys = [as_key(item) for item in value.items]
        return None if None in keys else Seq(tuple(key for key in keys if key))
    return (
        value if isinstance(value, Class | External | Function | Module | Object | DType | Device) else None
    )
