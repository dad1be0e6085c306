"""Functions of numbers. Rounding a quotient of sizes gives a size again."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ....dims import ZERO, Dim, at_most, maximum, minimum, symbol, unknown_size
from ....values import (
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
    flavoured,
    unknown_int,
)
from ....values.tensor import Tensor
from ...core.constants import NotConstant, constant, plain
from ...core.containers import List
from ...core.joining import is_fixed, present, typical_item
from ...core.machine import Machine
from ...core.natives import NATIVES, gives, members, native
from ...core.objects import Ratio
from ...core.sequences import known_int
from ...python.arithmetic import as_ratio, binary
from ...python.comparisons import truth_of
from ...python.rule_bridge import call_rule, tensor_unary
from .builtins import multiplied


def _folded(function: Callable[..., Any], otherwise: Value, *args: Value) -> Value:
    try:
        result = constant(function(*map(plain, args)))
    except (NotConstant, ArithmeticError, TypeError, ValueError):
        return otherwise
    guessed = any(isinstance(arg, Int) and arg.dim.guessed for arg in args)
    return Int(result.dim.as_guess()) if guessed and isinstance(result, Int) else result


def _rounded(function: Callable[[float], int], m: Machine, value: Value) -> Value:
    value = present(value)
    if isinstance(value, Int):
        return value
    if isinstance(value, Tensor):
        return tensor_unary(m, "int", value)
    if isinstance(value, Ratio):
        top, bottom = value.numerator, value.denominator
        if at_most(1, bottom) and (function is math.floor or (function is int and at_most(0, top))):
            return Int(top // bottom)
        if at_most(1, bottom) and function is math.ceil:
            return Int((top + bottom - 1) // bottom)
        if (top % bottom).value == 0:
            return Int(top // bottom)
    if value == BOOL:
        return Int(symbol(None, low=0, high=1))
    return _folded(function, unknown_int(), value)


@native("int")
def to_int(m: Machine, value: Value | None = None) -> Value:
    return _rounded(int, m, value) if value else Int(ZERO)


@native("math.floor")
def floor(m: Machine, value: Value) -> Value:
    return _rounded(math.floor, m, value)


@native("math.ceil")
def ceiling(m: Machine, value: Value) -> Value:
    return _rounded(math.ceil, m, value)


@native("round")
def nearest(m: Machine, value: Value, digits: Value = NONE) -> Value:
    if digits == NONE:
        return _rounded(round, m, value)
    return _folded(round, unknown_int(), value, digits) if isinstance(value, Int) else FLOAT


@native("float")
def to_float(m: Machine, value: Value) -> Value:
    if isinstance(value, Tensor):
        return tensor_unary(m, "float", value)
    return (as_ratio(value) if isinstance(value, Int | Ratio) else None) or _folded(float, FLOAT, value)


@native("bool")
def to_bool(m: Machine, value: Value) -> Value:
    return truth_of(m, value)


@native("abs")
def absolute(m: Machine, value: Value) -> Value:
    if isinstance(value, Tensor):
        return tensor_unary(m, "abs", value)
    if isinstance(value, Int):
        return Int(maximum(value.dim, -value.dim))
    return value if isinstance(value, Unknown) else _folded(abs, FLOAT, value)


@native("pow")
def power(m: Machine, base: Value, exponent: Value) -> Value:
    return binary(m, "**", base, exponent)


@native("divmod")
def divided(m: Machine, left: Value, right: Value) -> Value:
    return Seq((binary(m, "//", left, right), binary(m, "%", left, right)))


def _extreme(
    function: Callable[..., Any],
    combine: Callable[[Dim, Dim], Dim],
    m: Machine,
    args: tuple[Value, ...],
    options: dict[str, Value],
) -> Value:
    items = m.items(args[0]) if len(args) == 1 else args
    if not items or not is_fixed(items) or "key" in options:
        return typical_item((*items, *options.values()) if "key" not in options else items)
    if all(isinstance(item, Int) for item in items):
        return Int(reduce(combine, [item.dim for item in items if isinstance(item, Int)]))
    is_number = all(isinstance(item, Int | Const | Scalar | Ratio) for item in items)
    some = flavoured(FLOAT, "either") if any(isinstance(item, Int) for item in items) else FLOAT
    return _folded(
        lambda *numbers: function(numbers),
        some if is_number else Unknown("it is the greater or lesser of unknown values"),
        *items,
    )


@native("min")
def least(m: Machine, *args: Value, **options: Value) -> Value:
    return _extreme(min, minimum, m, args, options)


@native("max")
def greatest(m: Machine, *args: Value, **options: Value) -> Value:
    return _extreme(max, maximum, m, args, options)


def _mathematical(function: Callable[..., Any], is_integer: bool) -> Callable[..., Value]:
    def model(m: Machine, *args: Value) -> Value:
        return _folded(function, Int(unknown_size()) if is_integer else FLOAT, *args)

    return model


for _name in ["sqrt", "log", "log2", "log10", "exp", "pow", "sin", "cos", "tan", "tanh", "fabs"]:
    NATIVES[f"math.{_name}"] = _mathematical(getattr(math, _name), False)
for _name in ("gcd", "lcm", "isqrt"):
    NATIVES[f"math.{_name}"] = _mathematical(getattr(math, _name), True)


def _numpy_function(name: str, of_number: Callable[[Machine, Value], Value]) -> None:
    """Scripts compute sizes with NumPy too, as in `int(np.ceil(n / 8))`."""

    def model(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        if len(args) == 1 and not kwargs and isinstance(args[0], Int | Const | Scalar | Ratio):
            return flavoured(of_number(m, args[0]), "numpy")
        return call_rule(m, name, args, kwargs, m.site)

    NATIVES[name] = model


def _whole_float(function: Callable[[float], int], m: Machine, value: Value) -> Value:
    return value if isinstance(value, Int) else to_float(m, _rounded(function, m, value))


for _name in ("sqrt", "log", "log2", "log10", "exp"):
    _numpy_function(f"numpy.{_name}", NATIVES[f"math.{_name}"])
for _name, _function in (("floor", math.floor), ("ceil", math.ceil), ("round", round)):
    _numpy_function(f"numpy.{_name}", partial(_whole_float, _function))


@native("numpy.prod")
def element_count(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
    if len(args) == 1 and not kwargs and isinstance(args[0], Int | Seq | List):
        sizes = (args[0],) if isinstance(args[0], Int) else args[0].items
        if sizes and all(isinstance(size, Int | Rest) for size in sizes):
            return multiplied(m, Seq(sizes))
    return call_rule(m, "numpy.prod", args, kwargs, m.site)


gives(FLOAT, *members("random", "random uniform gauss"), *members("time", "time perf_counter monotonic"))


@native("random.randint", "random.randrange")
def some_int(m: Machine, *bounds: Value) -> Value:
    low = known_int(bounds[0]) if len(bounds) == 2 else 0 if len(bounds) == 1 else None
    return unknown_int() if low is None else Int(symbol(None, low=low))
