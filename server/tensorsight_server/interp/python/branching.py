"""`if`, `assert`, `match` and conditional expressions."""

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ...dims import Dim
from ...rules.core.wording import describe, describe_shape
from ...syntax.mentions import mentions
from ...syntax.outline import own_statements
from ...values import BOOL, FALSE, NONE, TRUE, Const, Int, Rest, Seq, Tensor, Unknown, Value
from ..core.containers import List
from ..core.frames import Frame
from ..core.joining import is_fixed
from ..core.machine import Machine
from ..core.objects import UNSUPPORTED, External, Object
from ..core.path import Evidence, Exit, Raised
from ..core.reporting import report_error
from ..heuristics.conventions import mentions_gpu
from .assignment import assign
from .comparisons import all_of, any_of, comparison, settle, truth_of
from .conditions import is_about_shapes, learn_ranks, learn_sizes, narrow, peek, test, tests_rank
from .forking import fork, fork_values
from .waiting import awaited_outcomes

T = TypeVar("T")
_JUMPS = (ast.Return, ast.Continue, ast.Break)
_WITHOUT_SHAPES = (ast.Import, ast.ImportFrom, ast.Pass, ast.Raise, ast.Continue, ast.Break)


def run_if(m: Machine, node: ast.If, block: Sequence[ast.stmt]) -> bool:
    """`block` is the one that holds the statement."""
    verdict = test(m, node.test)
    if type(node.body[-1]) is ast.Raise and _only_raises(node.body):
        return _guard(m, node, verdict, fails_if=True)
    if node.orelse and type(node.orelse[-1]) is ast.Raise and _only_raises(node.orelse):
        return _guard(m, node, verdict, fails_if=False)
    answer = settle(m, verdict)
    outcomes = awaited_outcomes(m, node)
    if answer is None:
        sides = ((True, node.body), (False, node.orelse))
        branches = [partial(_side, m, node.test, holds, partial(_enter, m, body)) for holds, body in sides]
        return fork(m, branches, [position for position, side in enumerate(sides) if side[0] in outcomes])
    taken, skipped = (node.body, node.orelse) if answer else (node.orelse, node.body)
    if m.frame.values is not None:
        if taken and isinstance(taken[-1], _JUMPS):
            skipped = [*skipped, *block[block.index(node) + 1 :]]
        if skipped and isinstance(m.frame.owner, Object):
            m.frame.owner.untaken.append((m.frame.scope, skipped))
        explore(m, skipped, node.test)
    return _enter(m, taken)


def choose(m: Machine, node: ast.IfExp) -> Value:
    answer = settle(m, test(m, node.test))
    if answer is not None:
        return m.evaluate(node.body if answer else node.orelse)
    sides = ((True, node.body), (False, node.orelse))
    return fork_values(
        m, [partial(_side, m, node.test, holds, partial(m.evaluate, side)) for holds, side in sides]
    )


def _enter(m: Machine, body: Sequence[ast.stmt]) -> bool:
    if body and m.frame.values is not None:
        m.log.entered[body[0]] = None
    return m.run_block(body)


def _side(m: Machine, condition: ast.expr, holds: bool, run: Callable[[], T]) -> T:
    narrow(m, condition, holds)
    if not tests_rank(m, condition):
        return run()
    # What this side learns of an input's rank does not hold on the other.
    root = m.root
    facts, root.facts = root.facts, root.variant(root.evidence).facts
    try:
        learn_ranks(m, condition, holds)
        return run()
    finally:
        root.facts = facts


def explore(m: Machine, body: Sequence[ast.stmt], condition: ast.expr | None = None) -> None:
    """Runs a branch that is not taken and takes it back, so that its variables have shapes all the same."""
    frame = m.frame
    if frame.values is None or not body or body[0] in m.log.entered or not _is_wanted(m, body):
        return
    m.log.entered[body[0]] = None
    if all(isinstance(statement, _WITHOUT_SHAPES) for statement in body) or (
        condition and (is_about_shapes(condition) or tests_rank(m, condition))
    ):
        return
    mark, root = m.trail.mark(), m.root.variant(Evidence.WHAT_IF)
    root.guess = root.guess or "this branch is not taken with the arguments that were found"
    aside = Frame(frame.scope, root, mark, frame.caller)
    aside.original, aside.values, aside.loops = frame.original or frame, [], [(Exit(mark), Exit(mark))]
    aside.function, aside.site = frame.function, frame.site
    aside.arguments, aside.owner = frame.arguments, frame.owner
    m.log.frames.append(aside)
    try:
        with suppress(Raised), m.diverted(m.path.aside(root), aside):
            if condition:
                _supply_inputs(m, condition)
                _flip_flag(m, condition)
            m.run_block(body)
    finally:
        m.trail.undo(mark)


def build_untaken(m: Machine, owner: Object, name: str) -> None:
    """In a branch that is not taken, run the constructor's branch that would have set this attribute."""
    is_unset = owner.attributes.get(name, NONE) == NONE and not m.path.is_isolated
    for scope, body in owner.untaken if is_unset else ():
        targets = (
            each for node in own_statements(body) if isinstance(node, ast.Assign) for each in node.targets
        )
        if any(isinstance(target, ast.Attribute) and target.attr == name for target in targets):
            frame = Frame(scope, m.root, m.trail.mark())
            frame.owner, untaken, owner.untaken = owner, owner.untaken, []  # it may read the attribute itself
            try:
                with suppress(Raised), m.diverted(m.path.aside(m.root), frame):
                    m.run_block(body)
            finally:
                owner.untaken = untaken
            return


def _is_wanted(m: Machine, body: Sequence[ast.stmt]) -> bool:
    """With a focus, only the branches that hold its line or may call its function matter."""
    lines = range(body[0].lineno, (body[-1].end_lineno or 0) + 1)
    if m.focus is None or m.focus.line in lines:
        return True
    if lines.start in m.focus.lines:
        m.log.unexplored.append(lines)
        return False
    return any(m.focus.name in mentions(statement).names for statement in body)


def _supply_inputs(m: Machine, condition: ast.expr) -> None:
    """Gives a value to the optional inputs that the condition found missing."""
    function, variables = m.frame.function, m.frame.scope.variables
    for node in ast.walk(condition):
        if function and isinstance(node, ast.Name) and variables.get(node.id) == NONE:
            m.trail.write(variables, node.id, m.optional_input(function, node.id))


def _flip_flag(m: Machine, condition: ast.expr) -> None:
    """Gives a variable that alone decides a branch the value with which the other side is taken."""
    match condition:
        case ast.Name(name) | ast.UnaryOp(ast.Not(), ast.Name(name)):
            if (flag := m.frame.scope.variables.get(name)) in (TRUE, FALSE):
                m.trail.write(m.frame.scope.variables, name, FALSE if flag == TRUE else TRUE)


def _only_raises(body: Sequence[ast.stmt]) -> bool:
    """For a block that ends in `raise`: whether the rest can only be preparing the message."""
    return all(isinstance(statement, ast.Expr | ast.Assign | ast.AugAssign) for statement in body[:-1])


def _guard(m: Machine, node: ast.If, verdict: Value, fails_if: bool) -> bool:
    failing, passing = (node.body, node.orelse) if fails_if else (node.orelse, node.body)
    if verdict == (TRUE if fails_if else FALSE):
        if m.path.survives_raise:
            return m.run_block(failing)
        _fails(m, node.test, failing[-1], "this check fails" if fails_if else "no branch fits")
    elif not isinstance(verdict, Const):
        _passes(m, node.test, not fails_if)
    return _enter(m, passing)


def run_assert(m: Machine, node: ast.Assert) -> bool:
    verdict = test(m, node.test)
    if verdict == FALSE:
        if m.path.survives_raise or isinstance(node.test, ast.Constant):
            raise Raised("AssertionError")
        _fails(m, node.test, node.test, "this assertion fails")
    elif verdict != TRUE:
        _passes(m, node.test, True)
    return True


def _passes(m: Machine, condition: ast.expr, holds: bool) -> None:
    m.path.may_raise()
    if mentions_gpu(condition):
        m.path.set_modes(needs_gpu=True)
    narrow(m, condition, holds)
    if not m.path.doubt:
        learn_sizes(m, condition, holds)


def _fails(m: Machine, condition: ast.expr, place: ast.AST, headline: str) -> None:
    """Reports a check of sizes that must fail. Past one that is not reported, nothing else is."""
    reported = len(m.log.reports)
    if m.is_certain() and (sides := _compared_sizes(m, condition)):
        facts = [f"{m.quote(node)} is {text}" for node, text, _ in sides]
        sizes = [size for _, _, dims in sides for size in dims]
        report_error(m, "failing-check", f"{headline}: {' and '.join(facts)}", place, sizes)
    m.root.assumed |= not m.only_reports or len(m.log.reports) == reported
    if m.root.evidence is not Evidence.SCRIPT:
        _supply_inputs(m, condition)


def _compared_sizes(m: Machine, condition: ast.expr) -> list[tuple[ast.expr, str, list[Dim]]]:
    """What the condition compares, if it is about tensors' sizes or about one size dividing another."""
    sides = []
    relevant = is_about_shapes(condition)
    for compare in (node for node in ast.walk(condition) if isinstance(node, ast.Compare)):
        for node in (compare.left, *compare.comparators):
            if isinstance(node, ast.Constant):
                continue
            value = peek(m, node)
            items = value.items if isinstance(value, Seq | List) else (value,)
            dims = [item.dim for item in items if isinstance(item, Int)]
            if isinstance(value, Int):
                sides.append(
                    (node, describe(Dim(value.dim.form) if value.dim.value is not None else value.dim), dims)
                )
            elif items and all(isinstance(item, Int | Rest) for item in items):
                shape = tuple(item.dim if isinstance(item, Int) else item for item in items)
                sides.append((node, describe_shape(shape), dims))  # type: ignore[arg-type]
            divides = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and isinstance(value, Int)
            relevant = relevant or divides or any(_was_read_from_shape(m, dim) for dim in dims)
    return sides if relevant else []


def _was_read_from_shape(m: Machine, dim: Dim) -> bool:
    return any(name in alias.names() for alias in m.frame.aliases for name in dim.names())


def run_match(m: Machine, node: ast.Match) -> bool:
    return _cases(m, m.evaluate(node.subject), node.cases)


def _cases(m: Machine, subject: Value, cases: Sequence[ast.match_case]) -> bool:
    for index, case in enumerate(cases):
        verdict = _matches(m, case.pattern, subject)
        if case.guard and verdict != FALSE:
            verdict = all_of([verdict, test(m, case.guard)])
        answer = settle(m, verdict)
        if answer is None:
            return fork(m, [partial(_enter, m, case.body), partial(_cases, m, subject, cases[index + 1 :])])
        if answer:
            return _enter(m, case.body)
    return True


def _matches(m: Machine, pattern: ast.pattern, subject: Value) -> Value:
    """Binds the pattern's names on the way."""
    match pattern:
        case ast.MatchValue(value):
            return truth_of(m, comparison(m, "==", subject, m.evaluate(value)))
        case ast.MatchSingleton(singleton):
            return comparison(m, "is", subject, Const(singleton))
        case ast.MatchOr(patterns):
            return any_of(_matches(m, option, subject) for option in patterns)
        case ast.MatchAs(inner, name):
            if name:
                assign(m, ast.copy_location(ast.Name(name), pattern), subject)
            return _matches(m, inner, subject) if inner else TRUE
        case ast.MatchClass(cls, [], [], []):
            return truth_of(m, m.call(External("isinstance"), (subject, m.evaluate(cls))))
        case ast.MatchSequence(patterns) if isinstance(subject, Seq | List) and is_fixed(subject.items):
            if not any(isinstance(inner, ast.MatchStar) for inner in patterns):
                if len(patterns) != len(subject.items):
                    return FALSE
                return all_of([_matches(m, *pair) for pair in zip(patterns, subject.items, strict=True)])
        case ast.MatchSequence() if isinstance(subject, Const | Int | Tensor):
            return FALSE
    for inner_pattern in ast.walk(pattern):
        if bound := getattr(inner_pattern, "name", None) or getattr(inner_pattern, "rest", None):
            m.trail.write(
                m.frame.scope.variables, bound, subject if isinstance(subject, Unknown) else UNSUPPORTED
            )
    return BOOL
