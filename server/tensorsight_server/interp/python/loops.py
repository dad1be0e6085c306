"""Loops and comprehensions.

Known items are unrolled while that is cheap. The rest is summarised: the body runs on a typical item until
the variables that it carries from one iteration to the next stop changing, each time knowing less of them.
In a stack of identical layers that keep their input's shape, the first two and the last stand for all.
"""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import cast

from ...dims import at_most, bounds, symbol, unknown_size
from ...values import NONE, Const, Int, Rest, Scalar, Seq, Tensor, Unknown, Value
from ..core.budget import (
    LOOP_STEPS,
    MAX_PASSES,
    MAX_SUMMARY_DEPTH,
    MAX_UNROLL,
    MIN_STACK,
    REPEATED_LOOP_STEPS,
)
from ..core.containers import ItemRun, Items, Range
from ..core.joining import count_items, typical_item
from ..core.machine import Machine
from ..core.objects import Object, Scope
from ..core.path import Exit
from ..core.sequences import bounded, compact, range_items, range_length
from .assignment import assign
from .comparisons import settle
from .conditions import narrow, test
from .forking import close, fork, hand_over
from .induction import Induction
from .loop_effects import are_alike, changes_no_shape, effects_of_iteration, was_widened, widened
from .module_tree import is_module
from .waiting import most_turns

Body = Callable[[Value], bool]
Loop = ast.For | ast.AsyncFor | ast.While


def run_for(m: Machine, node: ast.For | ast.AsyncFor) -> bool:
    iterable = m.evaluate(node.iter)
    m.at(node.iter, [node.iter])

    def body(item: Value) -> bool:
        assign(m, node.target, item, named=False)
        return _iteration(m, node.body)

    return _loop(m, node, partial(each, m, iterable, body, _allowance(m, node)))


def run_while(m: Machine, node: ast.While) -> bool:
    def body(_: Value) -> bool:
        test(m, node.test)
        return _iteration(m, node.body)

    def iterations() -> bool:
        start, has_run, allowance = m.budget.steps, False, _allowance(m, node)
        for _ in range(MAX_UNROLL):
            answer = settle(m, test(m, node.test))
            if answer is False:
                return True
            if answer is None or m.budget.steps - start > allowance or m.frame.loops[-1][0].paths:
                break
            if not _iteration(m, node.body):
                return False
            has_run = True
        alive = _summarise(m, ItemRun((NONE,), symbol(None, low=0, counts=has_run)), body, is_later=has_run)
        leaves = m.frame.loops[-1][0].paths or m.frame.exit.paths
        return alive and not (isinstance(node.test, ast.Constant) and leaves)

    with m.path.looping(most_turns(m, node.test)):
        return _loop(m, node, iterations)


def _allowance(m: Machine, node: Loop) -> int:
    """How many steps a loop is unrolled for. One that a check keeps coming back to has shown what it can."""
    return 0 if m.only_reports and m.log.loop_steps.get(node, 0) > REPEATED_LOOP_STEPS else LOOP_STEPS


def _loop(m: Machine, node: Loop, iterations: Callable[[], bool]) -> bool:
    leave, loops, orelse = Exit(m.trail.mark()), m.frame.loops, node.orelse
    start, layers = m.budget.steps, m.budget.layers_built
    m.frame.looping_since = m.frame.looping_since if loops else m.budget.steps
    loops.append((leave, leave))
    try:
        alive = iterations()
    finally:
        loops.pop()
    if m.budget.layers_built == layers:
        m.log.loop_steps[node] = m.log.loop_steps.get(node, 0) + m.budget.steps - start
    if alive and orelse:
        with m.path.uncertain(leave.paths):
            alive = m.run_block(orelse)
    return close(m, leave, alive)


def _iteration(m: Machine, body: Sequence[ast.stmt]) -> bool:
    loops, skip = m.frame.loops, Exit(m.trail.mark())
    leave, path, relied_on = loops[-1][0], m.path, m.path.relied_on
    loops[-1], leave.earlier, leave.excused = (leave, skip), leave.jumps, 0
    try:
        return close(m, skip, m.run_block(body))
    finally:
        path.relied_on = relied_on


def each(m: Machine, iterable: Value, body: Body, allowance: int = LOOP_STEPS) -> bool:
    """Runs the body on every item. Returns whether some path gets to the end."""
    items = range_items(iterable, MAX_UNROLL) if isinstance(iterable, Range) else m.items(iterable)
    with m.path.looping(count_items(items).value or inf):
        return _each_item(m, iterable, items, body, allowance)


def _each_item(m: Machine, iterable: Value, items: Items, body: Body, allowance: int) -> bool:
    start, layers = m.budget.steps, m.budget.layers_built
    if len(m.frame.loops) > MAX_SUMMARY_DEPTH + 1:  # so that the work does not multiply with each level
        start = m.frame.looping_since
    settled: Value | None = None  # the last item, if it was a layer that left every shape as it was
    for position, item in enumerate(items):
        m.budget.spend()
        is_long = m.budget.steps - start > allowance and m.budget.layers_built == layers
        if is_long and len(items) - position > 2 and (rest := _remainder(iterable, items, position)):
            return _summarise(m, rest, body)
        if isinstance(item, Rest):
            item = ItemRun((Int(unknown_size()),), unknown_size())
        if settled and position < len(items) - 1 and are_alike(settled, item):
            continue
        mark = m.trail.mark()
        if not (_summarise(m, item, body) if isinstance(item, ItemRun) else body(item)):
            return False
        is_stack = len(items) >= MIN_STACK and 0 < position < len(items) - 2 and is_module(item)
        settled = item if is_stack and changes_no_shape(m, mark, cast(Object, item)) else None
    return True


def _remainder(iterable: Value, items: Items, position: int) -> ItemRun | None:
    """What is left as one run, unless a typical item would lose the layers among them."""
    if isinstance(iterable, Range):
        (run,) = range_items(
            Range(iterable.start + position * iterable.step, iterable.stop, iterable.step), 0
        )
        return run if isinstance(run, ItemRun) and range_length(iterable).value else None
    if any(_holds_objects(item) for item in items[position:]):
        return None
    return ItemRun((typical_item(items[position:]),), count_items(items[position:]))


def _holds_objects(value: Value) -> bool:
    if isinstance(value, Seq | ItemRun):
        return any(map(_holds_objects, value.items))
    return not isinstance(value, Tensor | Int | Unknown | Const | Scalar)


def _summarise(m: Machine, run: ItemRun, body: Body, is_later: bool = False) -> bool:
    """With `is_later`, these iterations follow one that has run."""

    def iteration() -> bool:
        frame.summaries += 1
        try:
            return all(
                _summarise(m, item, body) if isinstance(item, ItemRun) else body(item) for item in run.items
            )
        finally:
            frame.summaries -= 1

    frame = m.frame
    if bounds(run.count) == (0, 1):
        return fork(m, [iteration, lambda: True])
    # A loop of unknown length is taken to run at least once, but nothing in it is then certain.
    in_doubt = not is_later and not at_most(1, run.count)
    induction = Induction(run, ())
    for number in range(MAX_PASSES):
        mark, start, awaited = m.trail.mark(), m.budget.steps, len(m.log.awaited)
        with m.path.uncertain(in_doubt), m.path.later(is_later), m.path.looping(1, is_summarising=True):
            if not iteration():
                return (in_doubt or is_later) and not number and _skip(m, mark)
        grown, carried, covered = effects_of_iteration(m, mark, is_widened=number > 0)
        if number:
            carried = induction.unexplained(carried)
        else:
            induction = Induction(run, carried)
        if not number and run.count.value != 1:  # an iteration that reads a growing list is not like the next
            read = [growth for growth in grown if m.log.last_read.get(id(growth[0]), 0) > start]
            grown, carried = (
                [growth for growth in grown if not any(growth is r for r in read)],
                [*carried, *read],
            )
        if carried and run.count.value != 1:
            # Passes multiply with nesting, so one is enough deep down if it began with sizes that vary.
            is_final = frame.summaries >= MAX_SUMMARY_DEPTH and all(map(was_widened, carried))
            for store, key, before, after in carried:
                m.trail.write(store, key, widened(m, before, after, last=number >= MAX_PASSES - 2))
            if number < MAX_PASSES - 1 and not is_final:
                for store, key, before, _ in (*grown, *(covered if number else ())):
                    m.trail.write(store, key, before)
                induction.write(m, at_end=False)
                if number < MAX_PASSES - 2:  # by the time that they are reached, the variables are others
                    m.log.retract(awaited)
                is_later = True
                continue
        induction.write(m, at_end=True)
        for store, key, before, after in grown:
            added = ItemRun(after.items[len(before.items) :], run.count, run.index)
            m.trail.write(store, key, Seq((*before.items, added), after.kind))
        break
    return True


def _skip(m: Machine, mark: int) -> bool:
    """Every iteration leaves the loop, so only a loop of no iterations gets to the end."""
    hand_over(m)
    m.trail.undo(mark)
    return True


def comprehension(m: Machine, generators: list[ast.comprehension], element: Callable[[], Value]) -> Items:
    frame, outer = m.frame, m.frame.scope
    collected = m.new_list(())

    def clause(index: int, iterable: Value) -> bool:
        return each(m, iterable, partial(visit, index))

    def visit(index: int, item: Value) -> bool:
        assign(m, generators[index].target, item, named=False)
        return accept(index, generators[index].ifs)

    def accept(index: int, conditions: list[ast.expr]) -> bool:
        for position, condition in enumerate(conditions):
            answer = settle(m, test(m, condition))
            if answer is None:
                return fork(m, [partial(accept_if, index, conditions[position:]), lambda: True])
            if not answer:
                return True
        if index + 1 < len(generators):
            return clause(index + 1, m.evaluate(generators[index + 1].iter))
        value = element()
        m.set_items(collected, (*collected.items, value))
        return True

    def accept_if(index: int, conditions: list[ast.expr]) -> bool:
        narrow(m, conditions[0], True)
        return accept(index, conditions[1:])

    first = m.evaluate(generators[0].iter)
    m.at(generators[0].iter, [generators[0].iter])
    frame.scope = Scope(outer.module, outer)
    try:
        clause(0, first)
    finally:
        frame.scope = outer
    return bounded(compact(collected.items))
