"""Evaluating a condition, and what is known on each side of it."""

import ast
from collections.abc import Iterator
from itertools import pairwise

from ...dims import SizeOrigin, symbol
from ...syntax.outline import dotted_name, once_per_node
from ...values import FALSE, NONE, TRUE, Const, Int, Rest, Seq, Tensor, Value
from ..core.joining import is_fixed, join_all
from ..core.machine import Machine
from ..core.objects import Assumed, Either, Object
from ..core.sequences import known_int
from ..core.sites import locate
from .comparisons import all_of, any_of, negate, truth_of

_RANK_WORDS = frozenset(["ndim", "dim", "ndimension"])
_SHAPE_WORDS = _RANK_WORDS | {"shape", "size", "numel"}


def test(m: Machine, node: ast.expr) -> Value:
    """The verdict on a condition."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return negate(test(m, node.operand))
    if isinstance(node, ast.BoolOp):
        return (
            all_of(_verdicts(m, node, True))
            if isinstance(node.op, ast.And)
            else any_of(_verdicts(m, node, False))
        )
    value = m.evaluate(node)
    if type(value) in (Tensor, Object, Either):
        m.at(node, [node])
    return truth_of(m, value)


def _verdicts(m: Machine, node: ast.BoolOp, goes_on: bool) -> Iterator[Value]:
    in_doubt = False
    for operand in node.values:
        with m.path.uncertain(in_doubt):
            verdict = test(m, operand)
        yield verdict
        if isinstance(verdict, Assumed) and verdict.answer != goes_on:
            return
        in_doubt = in_doubt or not isinstance(verdict, Const)


@once_per_node
def is_about_shapes(node: ast.expr) -> bool:
    return any(
        isinstance(inner, ast.Attribute) and inner.attr in _SHAPE_WORDS and not _is_setting(inner)
        for inner in ast.walk(node)
    )


def _is_setting(node: ast.Attribute) -> bool:
    return isinstance(node.value, ast.Name) and node.value.id == "self"


def _parts(node: ast.expr, holds: bool) -> Iterator[tuple[ast.expr, bool]]:
    """The simple conditions that follow from this one, each with its outcome."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from _parts(node.operand, not holds)
    elif isinstance(node, ast.BoolOp):
        if isinstance(node.op, ast.And) == holds:
            for operand in node.values:
                yield from _parts(operand, holds)
    else:
        yield node, holds


def narrow(m: Machine, node: ast.expr, holds: bool) -> None:
    """Drops the alternatives of a variable that the condition's outcome rules out."""
    for part, outcome in _parts(node, holds):
        match part:
            case ast.Name(name) | ast.Compare(ast.Name(name)) | ast.Call(ast.Name(), [ast.Name(name), *_]):
                _narrow_variable(m, name, part, outcome)


def _narrow_variable(m: Machine, name: str, condition: ast.expr, outcome: bool) -> None:
    variables = m.frame.scope.variables
    value = variables.get(name)
    if not isinstance(value, Either):
        return
    kept = []
    for option in value.options:
        mark = m.trail.mark()
        m.trail.write(variables, name, option)
        if truth_of(m, peek(m, condition)) != (FALSE if outcome else TRUE):
            kept.append(option)
        m.trail.undo(mark)
    if kept and len(kept) < len(value.options):
        m.trail.write(variables, name, join_all(kept))


def peek(m: Machine, node: ast.expr) -> Value:
    """Evaluates an expression once more, without recording or reporting."""
    frame = m.frame
    values, frame.values = frame.values, None
    try:
        with m.path.uncertain():
            return m.evaluate(node)
    finally:
        frame.values = values


def equalities(node: ast.expr, holds: bool) -> Iterator[tuple[ast.expr, ast.expr]]:
    for part, outcome in _parts(node, holds):
        if isinstance(part, ast.Compare) and all(
            isinstance(op, ast.Eq if outcome else ast.NotEq) for op in part.ops
        ):
            sides = [part.left, *part.comparators]
            yield from pairwise(sides) if outcome or len(sides) == 2 else ()


def ranked(node: ast.expr) -> ast.expr | None:
    """The `x` of `x.ndim`, `x.dim()` or `len(x.shape)`."""
    match node:
        case ast.Attribute(owner, "ndim") | ast.Call(ast.Attribute(owner, "dim" | "ndimension"), []):
            return owner
        case ast.Call(
            ast.Name("len"), [ast.Attribute(owner, "shape") | ast.Call(ast.Attribute(owner, "size"), [])]
        ):
            return owner
    return None


def note_rank(m: Machine, name: str, source: ast.expr | None) -> None:
    """After `rank = x.ndim`, a test of `rank` is one of `x`."""
    m.frame.ranks.pop(name, None)
    if source and ranked(source):
        m.frame.ranks[name] = _counted(m, source)


def _counted(m: Machine, node: ast.expr) -> Value:
    """The tensor whose axes the expression counts, if it does."""
    if isinstance(node, ast.Name):
        return m.current(m.frame.ranks.get(node.id, NONE))
    owner = ranked(node)
    return peek(m, owner) if owner and dotted_name(owner) else NONE


def tests_rank(m: Machine, node: ast.expr) -> bool:
    names = (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return _counts_axes(node) or (bool(m.frame.ranks) and not m.frame.ranks.keys().isdisjoint(names))


@once_per_node
def _counts_axes(node: ast.expr) -> bool:
    return any(isinstance(inner, ast.expr) and ranked(inner) for inner in ast.walk(node))


def learn_ranks(m: Machine, node: ast.expr, holds: bool) -> None:
    for left, right in equalities(node, holds):
        tensor = _counted(m, left)
        if isinstance(tensor, Tensor) and (rest := tensor.rest) and not rest.label:
            missing = (known_int(peek(m, right)) or -1) - len(tensor.shape) + 1
            origin = SizeOrigin(locate(m.frame.scope.module, node), "is counted here")
            if 0 <= missing <= 16:
                m.root.facts.learn_axes(
                    rest, tuple(symbol(None, origin, free=rest.free) for _ in range(missing))
                )


def learn_sizes(m: Machine, node: ast.expr, holds: bool) -> None:
    """Takes in what an assertion says of the inputs' shapes."""
    learn_ranks(m, node, holds)
    for left, right in equalities(node, holds):
        match left, right:
            case ast.BinOp(size, ast.Mod(), divisor), ast.Constant(int(remainder)):
                top, bottom = peek(m, size), peek(m, divisor)
                if isinstance(top, Int) and isinstance(bottom, Int):
                    m.root.multiples.add(((top.dim - remainder).form, bottom.dim.form))
        if not any(
            isinstance(inner, ast.Call) and not is_about_shapes(inner.func) for inner in (left, right)
        ):
            first, second = peek(m, left), peek(m, right)
            _equate(m, first, second)
            _equate(m, m.current(second), m.current(first))


def _equate(m: Machine, unknown: Value, known: Value) -> None:
    if isinstance(unknown, Int) and isinstance(known, Int):
        root = unknown.dim.symbol
        if root and root.free and not known.dim.is_anonymous:
            m.root.facts.learn_size(root, known.dim)
    elif isinstance(unknown, Seq) and isinstance(known, Seq) and is_fixed(known.items):
        items, sizes = unknown.items, known.items
        at = next((index for index, item in enumerate(items) if isinstance(item, Rest)), None)
        if at is not None and len(sizes) >= len(items) - 1:
            end = len(sizes) - (len(items) - at - 1)
            rest, middle = items[at], [size.dim for size in sizes[at:end] if isinstance(size, Int)]
            if isinstance(rest, Rest) and not rest.label and len(middle) == end - at:
                m.root.facts.learn_axes(rest, tuple(middle))
            items, sizes = items[:at] + items[at + 1 :], sizes[:at] + sizes[end:]
        for item, size in zip(items, sizes, strict=True) if len(items) == len(sizes) else ():
            _equate(m, item, size)
