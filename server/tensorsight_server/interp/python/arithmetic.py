"""Python's binary and unary operators, except comparisons."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ...dims import ONE, Dim, at_most, product, symbol, unknown_size
from ...values import (
    BOOL,
    FLOAT,
    NONE,
    Const,
    Int,
    Rest,
    Scalar,
    Seq,
    Unknown,
    Value,
    flavour_of,
    flavoured,
    unknown_int,
)
from ...values.tensor import Tensor
from ..core.budget import MAX_BITS, MAX_TEXT
from ..core.constants import TEXT, NotConstant, as_key, constant, plain
from ..core.containers import CONTENT, Dict, Entries, List
from ..core.joining import present
from ..core.machine import Machine
from ..core.objects import UNSUPPORTED, Assumed, Class, Either, External, Object, Ratio
from ..core.sequences import bounded, compact, repeat, some_items
from .forking import fork_values
from .rule_bridge import tensor_binary, tensor_unary

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": operator.pow, "@": operator.matmul, "&": operator.and_, "|": operator.or_,
    "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
}  # fmt: skip
_UNARY: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
_MAX_POWER = 6  # of a symbolic size
_MAX_DENOMINATOR = 1024  # of a float that is kept as an exact fraction


def binary(m: Machine, sign: str, left: Value, right: Value, in_place: bool = False) -> Value:
    if type(left) is Int and type(right) is Int:
        if sign == "//" and (left.dim.form, right.dim.form) in m.root.multiples:
            return Int(left.dim.divided_exactly(right.dim))
        return _integers(sign, left.dim, right.dim)
    if sign == "|" and all(
        isinstance(side, Class | External | Seq) or side == NONE for side in (left, right)
    ):
        return Seq((left, right))  # a union of types, as `isinstance` takes it
    left, right = present(left), present(right)
    if isinstance(left, Either):
        return fork_values(m, [partial(binary, m, sign, option, right, in_place) for option in left.options])
    if isinstance(right, Either):
        return fork_values(m, [partial(binary, m, sign, left, option, in_place) for option in right.options])
    for owner, other, prefix in ((left, right, ""), (right, left, "r")):
        if isinstance(owner, Object):
            name = _FUNCTIONS[sign].__name__.rstrip("_")
            for method in [f"__i{name}__"] * (in_place and not prefix) + [f"__{prefix}{name}__"]:
                if found := m.find_attribute(owner, method):
                    return m.call(found, (other,))
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return tensor_binary(m, sign, left, right, in_place)
    if isinstance(left, Seq | List) or (isinstance(right, Seq | List) and sign in "+*"):
        return _sequences(m, sign, left, right, in_place)
    if isinstance(left, Dict) and isinstance(right, Dict) and sign == "|":
        merged = Entries(
            left.entries.known | right.entries.known, right.entries.others or left.entries.others
        )
        if in_place:
            m.trail.write(left.attributes, CONTENT, merged)
        return left if in_place else m.new_dict(merged)
    result, flavours = _scalars(sign, left, right), (flavour_of(left), flavour_of(right))
    if "numpy" in flavours:
        return flavoured(result, "numpy")
    return flavoured(result, "either") if "either" in flavours and sign != "/" else result


def _integers(sign: str, left: Dim, right: Dim) -> Value:
    if sign in ("+", "-", "*", "//", "%"):
        result: Dim = _FUNCTIONS[sign](left, right)
        return unknown_int() if (result.value or 0).bit_length() > MAX_BITS else Int(result)
    if sign == "/":
        return FLOAT if right.value == 0 else Ratio(left, right)
    if sign == "**" and left.value is None and right.value is not None:
        if right.value < 0:
            return FLOAT
        if right.value <= _MAX_POWER and len(left.symbols()) <= 2:
            return Int(product([left] * right.value))
    if left.value is None or right.value is None:
        return Int(symbol(None)) if sign == "**" and at_most(1, left) else unknown_int()
    if sign in ("**", "<<") and abs(right.value) * max(left.value.bit_length() - 1, sign == "<<") > MAX_BITS:
        return unknown_int() if right.value > 0 else FLOAT
    folded = _fold(sign, left.value, right.value)
    if isinstance(folded, Int) and sign == "**" and 0 < right.value <= 2:
        return Int(product([left] * right.value))
    return (
        Int(folded.dim.as_guess()) if isinstance(folded, Int) and (left.guessed or right.guessed) else folded
    )


def _fold(sign: str, left: object, right: object) -> Value:
    try:
        return constant(_FUNCTIONS[sign](left, right))
    except (ArithmeticError, TypeError, ValueError):
        return Unknown(f"`{sign}` raises here")


def _scalars(sign: str, left: Value, right: Value) -> Value:
    if _is_text(left) or _is_text(right):
        return _texts(sign, left, right)
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return left if isinstance(left, Unknown) else right
    if NONE in (left, right):  # such as the default of an argument that every caller gives
        return Unknown(f"`{sign}` raises here, on None")
    if _is_flag(left) and _is_flag(right) and sign in "&|^":
        return (
            _fold(sign, left.value, right.value)
            if isinstance(left, Const) and isinstance(right, Const)
            else BOOL
        )
    left, right = _as_number(left), _as_number(right)
    if isinstance(left, Int) and isinstance(right, Int):
        return _integers(sign, left.dim, right.dim)
    try:
        return _fold(sign, plain(left), plain(right))
    except NotConstant:
        pass
    first, second = as_ratio(left), as_ratio(right)
    if first and second and sign in "+-*/":
        (a, b), (c, d) = (first.numerator, first.denominator), (second.numerator, second.denominator)
        top = a * c if sign == "*" else a * d if sign == "/" else _FUNCTIONS[sign](a * d, c * b)
        bottom = b * c if sign == "/" else b * d
        if bottom.value != 0:
            return Ratio(top, bottom)
    return (
        FLOAT
        if all(isinstance(side, Int | Const | Scalar | Ratio) for side in (left, right))
        else UNSUPPORTED
    )


def _texts(sign: str, left: Value, right: Value) -> Value:
    try:
        first, second = plain(left), plain(right)
    except NotConstant:
        return TEXT if isinstance(left, Const | Scalar | Int) else Unknown("it is made from text")
    if sign == "*" and any(isinstance(side, int) and side > MAX_TEXT for side in (first, second)):
        return TEXT
    if sign == "%" and isinstance(first, str) and has_wide_field(first):
        return TEXT
    return _fold(sign, first, second)


def has_wide_field(template: str) -> bool:
    """Whether formatting with it might make a huge text."""
    return "*" in template or any(template[at : at + 4].isdigit() for at in range(len(template) - 3))


def _is_text(value: Value) -> bool:
    return value == TEXT or (isinstance(value, Const) and isinstance(value.value, str | bytes))


def _is_flag(value: Value) -> bool:
    return (
        value == BOOL
        or isinstance(value, Assumed)
        or (isinstance(value, Const) and type(value.value) is bool)
    )


def _as_number(value: Value) -> Value:
    if isinstance(value, Const) and isinstance(value.value, bool):
        return Int(Dim(int(value.value)))
    if isinstance(value, Assumed):
        return Int(Dim(int(value.answer), guessed=True))
    return Int(symbol(None, low=0, high=1)) if value == BOOL else value


def as_ratio(value: Value) -> Ratio | None:
    if isinstance(value, Int):
        return Ratio(value.dim, ONE)
    if isinstance(value, Const) and isinstance(value.value, float) and math.isfinite(value.value):
        top, bottom = value.value.as_integer_ratio()
        return Ratio(Dim(top), Dim(bottom)) if bottom <= _MAX_DENOMINATOR else None
    return value if isinstance(value, Ratio) else None


def _sequences(m: Machine, sign: str, left: Value, right: Value, in_place: bool) -> Value:
    model = left if isinstance(left, Seq | List) else right
    assert isinstance(model, Seq | List)
    if model.kind == "set":
        items = _sets(sign, model, m.items(right))
    elif sign == "+":
        items = compact((model.items if in_place and model is left else m.items(left)) + m.items(right))
    elif sign == "*":
        count = _as_number(right if model is left else left)
        items = repeat(model.items, count.dim if isinstance(count, Int) else unknown_size())
    else:
        return UNSUPPORTED
    items = bounded(items)
    if isinstance(model, Seq):
        is_size = (
            isinstance(right, Seq)
            and right.kind == "size"
            and all(isinstance(item, Int | Rest) for item in items)
        )
        return Seq(items, "size" if is_size else model.kind)
    if in_place and model is left:
        m.set_items(model, items)
        return model
    return m.new_list(items, model.kind)


def _sets(sign: str, left: Seq | List, right: tuple[Value, ...]) -> tuple[Value, ...]:
    first, second = [as_key(item) for item in left.items], [as_key(item) for item in right]
    if None in first or None in second or sign not in "|&-":
        return some_items(Unknown("it is an item of a set"))
    keys = first + second if sign == "|" else [key for key in first if (key in second) == (sign == "&")]
    return tuple(key for key in dict.fromkeys(keys) if key)


def unary(m: Machine, sign: str, value: Value) -> Value:
    value = _as_number(present(value))
    if isinstance(value, Tensor):
        return tensor_unary(m, sign, value)
    if isinstance(value, Int):
        return value if sign == "+" else Int(-value.dim - int(sign == "~"))
    if isinstance(value, Const) and isinstance(value.value, float | complex) and sign != "~":
        return Const(_UNARY[sign](value.value), value.flavour)
    if isinstance(value, Ratio):
        return value if sign == "+" else Ratio(-value.numerator, value.denominator)
    return value if isinstance(value, Unknown | Scalar) else UNSUPPORTED
