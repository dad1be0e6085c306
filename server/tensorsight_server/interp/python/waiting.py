"""Guards that only wait for a count, as `if len(buffer) < batch_size: return` and `if step % 4 == 0:` do.

In a summarised loop such a test is undecided, yet training is sure to get past it. So a failure behind it is
reported, if the count is seen to change and the loops around it run often enough to reach the threshold.
"""

import ast
from math import inf

from ...dims import Dim, at_most
from ...syntax.mentions import mentions
from ...syntax.outline import dotted_name, once_per_node
from ...values import BOOL, Const, Int, Tensor, Unknown, Value
from ..core.machine import Machine
from ..core.path import Evidence
from .comparisons import truth_of
from .conditions import is_about_shapes, peek

Outcomes = frozenset[bool]
_NEITHER, _BOTH = frozenset[bool](), frozenset([True, False])
_BELOW, _ABOVE = (ast.Lt, ast.LtE), (ast.Gt, ast.GtE)
_SIGNS = (*_BELOW, *_ABOVE, ast.Eq, ast.NotEq)


def awaited_outcomes(m: Machine, guard: ast.If) -> Outcomes:
    """The outcomes that the condition is sure to have in some iteration of the loops around it."""
    if m.path.turns <= 1 or m.root.evidence is not Evidence.SCRIPT or not _may_wait(guard.test):
        return _NEITHER
    match guard:
        case ast.If(
            ast.Compare(count, [ast.Gt() | ast.GtE() | ast.Eq()], [limit]), [*_, ast.Break() | ast.Return()]
        ):
            if isinstance(last := peek(m, limit), Int):
                m.root.last_counts[frozenset(mentions(count).names)] = last.dim
    return _outcomes(m, guard.test)


@once_per_node
def _may_wait(condition: ast.expr) -> bool:
    """Whether it compares something, and can be evaluated again at no cost and with no effect."""
    nodes = list(ast.walk(condition))
    return (
        any(isinstance(node, ast.Compare) and isinstance(node.ops[0], _SIGNS) for node in nodes)
        and not any(isinstance(node, ast.Call) and dotted_name(node.func) != "len" for node in nodes)
        and not any(isinstance(node, ast.NamedExpr) for node in nodes)
    )


def _outcomes(m: Machine, node: ast.expr) -> Outcomes:
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return frozenset(not outcome for outcome in _outcomes(m, operand))
        case ast.BoolOp(operator, operands):
            goes_on, parts = isinstance(operator, ast.And), [_outcomes(m, each) for each in operands]
            ends = [not goes_on] * any((not goes_on) in part for part in parts)
            return frozenset(ends + [goes_on] * all(goes_on in part for part in parts))
        case ast.Compare(ast.BinOp(count, ast.Mod(), period), [ast.Eq() | ast.NotEq()], [_]):
            found = _periodic(m, count, peek(m, period))
        case ast.Compare(left, [sign], [right]) if isinstance(sign, _SIGNS):
            found = _threshold(m, left, right, sign) or _threshold(m, right, left, sign, is_flipped=True)
        case _:
            found = _NEITHER
    value = peek(m, node)
    verdict = BOOL if isinstance(value, Tensor) else truth_of(m, value)
    return frozenset([bool(verdict.value)]) if isinstance(verdict, Const) else found


def _periodic(m: Machine, count: ast.expr, period: Value) -> Outcomes:
    return _BOTH if _is_count(m, count) and _is_reached(m, count, period) else _NEITHER


def _threshold(
    m: Machine, count: ast.expr, limit: ast.expr, sign: ast.cmpop, is_flipped: bool = False
) -> Outcomes:
    if not _is_count(m, count):
        return _NEITHER
    is_below = isinstance(sign, _ABOVE if is_flipped else _BELOW)
    at_first, value = is_below or isinstance(sign, ast.NotEq), peek(m, limit)
    if _is_reached(m, count, value):
        return _BOTH
    first = m.root.tested[count]
    is_early = isinstance(value, Int | Unknown) and not (isinstance(value, Int) and at_most(value.dim, first))
    return frozenset([at_first] * is_early)


def _is_reached(m: Machine, count: ast.expr, limit: Value) -> bool:
    """Outside a summary, the variables are those of one iteration, which may come too soon."""
    number = limit.dim.value if isinstance(limit, Int) and not limit.dim.guessed else None
    last = m.root.last_counts.get(frozenset(mentions(count).names))
    if number is None or (last and not at_most(number, last)):
        return False
    return m.path.is_summarising and number < m.path.turns


def _is_count(m: Machine, node: ast.expr) -> bool:
    """Whether it is a loop's own count, or was a known number when first tested and has moved on since."""
    match node:
        case ast.Call(_, [held]) if isinstance(peek(m, held), Tensor):
            return False
    value = peek(m, node)
    if not isinstance(value, Int) or (is_about_shapes(node) and not _is_field(node)):
        return False
    first = m.root.tested.setdefault(node, value.dim)
    is_count = (
        _counts(value.dim) or _counts(first) or (first.value is not None and _has_grown(first, value.dim))
    )
    if is_count:
        _rely_on_later_iterations(m)
    return is_count


def _rely_on_later_iterations(m: Machine) -> None:
    """Code that waits for a count shows that its loops do not end after one iteration."""
    m.path.rely_on_later()
    for frame in m.frame.stack():
        for leave, _ in frame.loops:
            leave.excused = leave.earlier


def _is_field(node: ast.expr) -> bool:
    """As `buffer.size` is, where a tensor's would be called or indexed."""
    return isinstance(node, ast.Attribute) and node.attr == "size"


def _counts(size: Dim) -> bool:
    return size.value is None and all(root.counts for root in size.symbols())


def _has_grown(first: Dim, now: Dim) -> bool:
    return not at_most(now, first) and all(root.label is None and not root.free for root in now.symbols())


def most_turns(m: Machine, condition: ast.expr) -> float:
    """For `while step < total`, that total."""
    match condition:
        case ast.Compare(_, [ast.Lt() | ast.LtE()], [limit]) if _may_wait(condition):
            value = peek(m, limit)
            return (value.dim.value or inf) if isinstance(value, Int) else inf
    return inf
