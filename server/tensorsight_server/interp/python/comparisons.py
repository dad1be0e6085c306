"""Truth and comparisons. A verdict is TRUE, FALSE, BOOL for "cannot tell", or `Assumed`."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from ...dims import DIFFERENT, EQUAL, ZERO, Dim, at_most, compare, less, substitute_symbols
from ...values import BOOL, FALSE, NONE, TRUE, Const, Int, Rest, Scalar, Seq, Unknown, Value, truth
from ...values.dtypes import Device, DType
from ...values.tensor import Tensor
from ..core.constants import TEXT, NotConstant, as_key, plain, text_of
from ..core.containers import MAYBE_MISSING, Dict, List, Range
from ..core.joining import count_items, is_fixed, join_all, options
from ..core.machine import Machine
from ..core.objects import (
    ARRAY_LIKE,
    MASK,
    UNKNOWN_BASE,
    Assumed,
    Bound,
    Class,
    Either,
    External,
    Function,
    Module,
    Native,
    Object,
    Ratio,
)
from ..core.sequences import range_length
from .arithmetic import as_ratio
from .rule_bridge import tensor_binary, tensor_unary

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq,
}  # fmt: skip
_BY_IDENTITY = (Class, Function, Module, Native, DType)


def negate(verdict: Value) -> Value:
    if isinstance(verdict, Const):
        return FALSE if verdict.value else TRUE
    return Assumed(not verdict.answer) if isinstance(verdict, Assumed) else verdict


def all_of(verdicts: Iterable[Value]) -> Value:
    result: Value = TRUE
    for verdict in verdicts:
        if isinstance(verdict, Const):
            if not verdict.value:
                return FALSE
        elif result != Assumed(False) and (result != BOOL or verdict == Assumed(False)):
            result = verdict
    return result


def any_of(verdicts: Iterable[Value]) -> Value:
    return negate(all_of(map(negate, verdicts)))


def settle(m: Machine, verdict: Value) -> bool | None:
    """The answer to act on. Acting on an assumed one ends all reports from this entry point."""
    if isinstance(verdict, Assumed):
        m.root.assumed = True
        return verdict.answer
    return bool(verdict.value) if isinstance(verdict, Const) else None


def decide(m: Machine, value: Value) -> bool | None:
    return settle(m, truth_of(m, value))


def truth_of(m: Machine, value: Value) -> Value:
    if isinstance(value, Const):
        return TRUE if value.value else FALSE
    if isinstance(value, Assumed):
        return value
    if isinstance(value, Int):
        if (root := value.dim.symbol) and root in m.root.settings:  # it may really be a flag, or None
            return BOOL if root.may_be_tuple else Assumed(m.root.settings[root] != 0)
        return negate(_sizes(m, "==", value.dim, ZERO))
    if isinstance(value, Ratio):
        return truth_of(m, Int(value.numerator))
    if isinstance(value, Seq | List):
        return TRUE if value.kind == "iterator" else truth_of(m, Int(count_items(value.items)))
    if isinstance(value, Dict):
        held = value.entries.known.values()
        is_filled = any(item is not MAYBE_MISSING for item in held)
        return TRUE if is_filled else BOOL if held or value.entries.others else FALSE
    if isinstance(value, Either):
        return join_all(truth_of(m, option) for option in value.options)
    if isinstance(value, Tensor):
        tensor_unary(m, "bool", value)
        return BOOL
    if isinstance(value, Range):
        return truth_of(m, Int(range_length(value)))
    if isinstance(value, Object):
        method = m.find_attribute(value, "__bool__") or m.find_attribute(value, "__len__")
        if isinstance(method, Bound):
            return truth_of(m, m.call(method))
        return BOOL if UNKNOWN_BASE in value.ancestors and not value.is_a("torch.nn.Module") else TRUE
    return BOOL if isinstance(value, Unknown | Scalar) or _is_foreign_data(value) else TRUE


def _is_foreign_data(value: Value) -> bool:
    """A name in an unread library may be a class or function, but also a flag such as `cudnn.enabled`."""
    if not isinstance(value, External) or "." not in value.name:
        return False
    space, _, name = value.name.rpartition(".")
    is_class = name[0].isupper() and not name.isupper()
    return not is_class and space not in ("torch", "torch.nn", "torch.nn.functional", "torch.nn.init", "math")


def comparison(m: Machine, sign: str, left: Value, right: Value) -> Value:
    """A verdict, a tensor or an `Unknown`."""
    if sign in ("is not", "not in"):
        return negate(comparison(m, "is" if sign == "is not" else "in", left, right))
    if sign == "is":
        if type(left) is not Either and type(right) is not Either:
            return _identical(left, right)
        return join_all(_identical(a, b) for a in options(left) for b in options(right))
    if sign == "in":
        return join_all(_contains(m, b, a) for a in options(left) for b in options(right))
    if (type(left) is Object and left.is_a(ARRAY_LIKE)) or (type(right) is Object and right.is_a(ARRAY_LIKE)):
        return MASK
    if any(isinstance(side, Tensor) for side in (left, right)) and NONE not in (left, right):
        return tensor_binary(m, sign, left, right)
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return left if isinstance(left, Unknown) else right  # it may be a tensor
    if sign in ("==", "!="):
        verdict = equal(m, left, right)
        return verdict if sign == "==" else negate(verdict)
    return _ordered(m, sign, left, right)


def _identical(left: Value, right: Value) -> Value:
    if isinstance(left, Unknown) or isinstance(right, Unknown):
        return BOOL
    if right is NONE and type(left) is not External:
        return truth(left == NONE)
    if isinstance(left, External) and isinstance(right, External) and left == right:
        return TRUE
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Scalar | Assumed):
            return FALSE if other == NONE or not isinstance(other, Const | Scalar | Assumed) else BOOL
        if _is_foreign_data(one):
            return BOOL
    if type(left) is not type(right):
        return FALSE
    if isinstance(left, Const | External):
        return truth(left == right)
    if isinstance(
        left, Tensor | Int | Seq | Device | Bound
    ):  # equal abstract values may stand for two objects
        return TRUE if left is right and isinstance(left, Tensor) else BOOL
    return truth(left is right)


def equal(m: Machine, left: Value, right: Value) -> Value:
    if isinstance(left, Int) and isinstance(right, Int):
        return _sizes(m, "==", left.dim, right.dim)
    if isinstance(left, Const) and isinstance(right, Const):
        return truth(left.value == right.value)
    if isinstance(left, Either) or isinstance(right, Either):
        return join_all(equal(m, a, b) for a in options(left) for b in options(right))
    if isinstance(left, Seq | List) and isinstance(right, Seq | List):
        return _equal_sequences(m, left, right)
    if any(isinstance(side, Unknown | Tensor | Rest) or _is_foreign_data(side) for side in (left, right)):
        return TRUE if isinstance(left, External) and left == right else BOOL
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Object):
            custom = m.find_attribute(one, "__eq__") or (isinstance(one.cls, Class) and one.cls.record)
            return BOOL if custom and other != NONE else truth(one is other)
        if other == NONE:
            return FALSE
        if (one == TEXT or text_of(one) is not None) and not isinstance(other, Device):
            return BOOL if other == TEXT or text_of(other) is not None else FALSE
    if isinstance(left, (*_BY_IDENTITY, External)) or isinstance(right, (*_BY_IDENTITY, External)):
        return truth(left == right)
    if isinstance(left, Device) and isinstance(right, Device) and not left.or_cpu and not right.or_cpu:
        return FALSE if left.kind != right.kind else TRUE if left.kind == "cpu" else BOOL
    return _ordered(m, "==", left, right)


def _equal_sequences(m: Machine, left: Seq | List, right: Seq | List) -> Value:
    if isinstance(left, List) != isinstance(right, List) or "set" in (left.kind, right.kind):
        return BOOL
    first, second = left.items, right.items
    if is_fixed(first) and is_fixed(second) and len(first) != len(second):
        return Assumed(False) if any(isinstance(i, Int) and i.dim.guessed for i in first + second) else FALSE
    if len(first) != len(second) or any(isinstance(item, List) for item in first):
        return BOOL
    pairs = list(zip(first, second, strict=True))
    if any(a is not b and not is_fixed((a, b)) for a, b in pairs):
        return BOOL
    return all_of(TRUE if a is b else equal(m, a, b) for a, b in pairs)


def _ordered(m: Machine, sign: str, left: Value, right: Value) -> Value:
    if isinstance(left, Int) and isinstance(right, Int):
        return _sizes(m, sign, left.dim, right.dim)
    try:
        return truth(_ORDERINGS[sign](plain(left), plain(right)))
    except (NotConstant, TypeError):
        pass
    first, second = as_ratio(left), as_ratio(right)
    if first and second and at_most(1, first.denominator) and at_most(1, second.denominator):
        return _sizes(m, sign, first.numerator * second.denominator, second.numerator * first.denominator)
    return BOOL


def _sizes(m: Machine, sign: str, left: Dim, right: Dim) -> Value:
    if sign == "==":
        verdict = compare(left, right)
        answer = True if verdict is EQUAL else False if verdict is DIFFERENT else None
    else:
        low, high = (left, right) if sign in ("<", "<=") else (right, left)
        answer = at_most(low, high) if sign.endswith("=") else less(low, high)
    if answer is None:
        return _usual_answer(m, sign, left, right)
    return Assumed(answer) if _is_guess(left) or _is_guess(right) else truth(answer)


def _is_guess(size: Dim) -> bool:
    """What the bounds of a loop's index decide holds in every iteration."""
    return size.guessed and not (size.symbols() and all(root.counts for root in size.symbols()))


def _usual_answer(m: Machine, sign: str, left: Dim, right: Dim) -> Value:
    """Between a constructor's sizes: what holds for their defaults. Without any, two rarely coincide."""
    settings = m.root.settings
    roots = left.symbols() + right.symbols()
    if not settings or not all(root in settings for root in roots):
        return BOOL
    m.root.takes_defaults |= sign == "==" and (left.value or right.value or 0) > 0  # it may choose a variant
    defaults = {root: Dim(default) for root in roots if (default := settings[root]) is not None}
    first, second = (substitute_symbols(side, defaults) for side in (left, right))
    if first.value is not None and second.value is not None:
        return Assumed(_ORDERINGS[sign](first.value, second.value))
    return Assumed(False) if sign == "==" and 0 not in (first.value, second.value) else BOOL


def _contains(m: Machine, container: Value, item: Value) -> Value:
    if isinstance(container, Dict):
        key, entries = as_key(item), container.entries
        if key is not None and key in entries.known:
            return BOOL if entries.known[key] is MAYBE_MISSING else TRUE
        return BOOL if entries.others or (key is None and entries.known) else FALSE
    if isinstance(container, Const):
        part, whole = text_of(item), text_of(container)
        return BOOL if part is None or whole is None else truth(part in whole)
    if isinstance(container, Object) and (method := m.find_attribute(container, "__contains__")):
        return truth_of(m, m.call(method, (item,)))
    if not isinstance(container, Seq | List | Range | Object):
        return BOOL
    return any_of(equal(m, item, other) if is_fixed((other,)) else BOOL for other in m.items(container))
