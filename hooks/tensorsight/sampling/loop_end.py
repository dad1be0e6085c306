"""Foresees the last step of a run, so that it can be sampled: nothing can be measured once it is over.

The `for ... in range(...)` loops around the step say how many turns are left, and the turns so far how many
steps there are to a turn. A wrong guess costs a sample too many or too few, and never a wrong number.
"""

from __future__ import annotations

import ast
import functools
import linecache
import operator
from collections import ChainMap
from collections.abc import Mapping
from time import perf_counter
from types import CodeType
from typing import Any, NamedTuple

from tensorsight.capture.expressions import nodes_in
from tensorsight.capture.variables import own_frames, value_of, variables_of

SHORT_SECONDS = 0.25  # a loop whose length cannot be told has every step sampled for so long
FREE_SAMPLES, FREE_SECONDS = 32, 0.5  # guessing stops once it has cost more than both
SHARE = 0.002  # of the time that it may cost once loops have started over, and so were not the whole run
LAST_STEPS = 8  # of the last turn are sampled, since several optimizers may share it
NEVER = 1 << 62

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


class _Position(NamedTuple):
    """Where a step stands in the nest of the loops whose ranges are known, counted as one loop."""

    step: int
    turn: int
    turns: int
    batch: int | None  # the index of an `enumerate` inside them


class _Course:
    """What has been seen of one nest of loops."""

    def __init__(self, first: _Position) -> None:
        self.first = self.latest = first
        self._earlier_rate = self._rate = self._steps_per_batch = 0.0

    def steps_left(self, now: _Position) -> int:
        steps, done = now.step - self.first.step + 1, now.turn - self.first.turn + 1
        if now.turn != self.latest.turn:
            self._earlier_rate = self._rate
        # Part of the turn may be still to come, as the rest of an epoch is, so each rate is a lower bound.
        self.latest, self._rate = now, steps / done
        rate = max(self._rate, self._earlier_rate)
        if now.batch is not None and self.first.batch is not None and now.batch >= self.first.batch:
            batches = now.batch - self.first.batch + 1
            if done == 1:
                self._steps_per_batch = steps / batches
            else:
                rate = max(self._rate, (steps - batches * self._steps_per_batch) / (done - 1))
        return round(rate * (now.turns - self.first.turn) - steps - min(rate - 1, LAST_STEPS))


class LoopEnd:
    def __init__(self) -> None:
        self.step = NEVER  # the next that may be the last
        self._began: float | None = None
        self._samples, self._seconds, self._started_over = 0, 0.0, False
        self._courses: dict[tuple[ast.Call, ...], _Course] = {}

    def step_ended(self, step: int, seconds: float) -> None:
        """At the end of a sampled step, from inside the user's loop. `seconds` is what sampling it cost."""
        if step >= self.step:
            self._samples, self._seconds = self._samples + 1, self._seconds + seconds
        self.step, self._began = NEVER, self._began or perf_counter() - seconds
        if self._samples > FREE_SAMPLES and self._seconds > FREE_SECONDS:
            return
        (loops, now), age = _position(step), perf_counter() - self._began
        if now.turns == 1:
            self.step = step + 1 if age < SHORT_SECONDS else NEVER
            return
        if loops not in self._courses or now.turn < self._courses[loops].latest.turn:
            self._started_over |= loops in self._courses
            self._courses[loops] = _Course(now)
        if self._started_over and age > SHORT_SECONDS and self._seconds > SHARE * age:
            return
        left = self._courses[loops].steps_left(now)
        self.step = step + max(left - left // 8, 1)  # short of it, to guess again from there


def _position(step: int) -> tuple[tuple[ast.Call, ...], _Position]:
    known, turn, turns, batch = [], 0, 1, None
    for frame in own_frames():
        loops = _loops_around(frame.f_code, frame.f_lineno)
        scope = ChainMap(variables_of(frame), frame.f_globals) if loops else {}
        for variable, call in loops:
            if type(current := scope.get(variable)) is not int:
                continue
            if _name_called(call) == "enumerate":
                batch = current
            elif current in (values := _range_of(call, scope)):
                count = (values[-1] - values[0]) // values.step + 1  # `len` has a limit
                known.append(call)
                turn, turns, batch = turn * count + values.index(current), turns * count, None
    return tuple(known), _Position(step, turn, min(turns, NEVER), batch)


@functools.lru_cache(maxsize=64)
def _loops_around(code: CodeType, line: int) -> list[tuple[str, ast.Call]]:
    """Those over a `range` or an `enumerate`, each with the variable that counts; the outermost first."""
    found = []
    for node in nodes_in("".join(linecache.getlines(code.co_filename))):
        if isinstance(node, ast.For) and code.co_firstlineno <= node.lineno <= line <= (node.end_lineno or 0):
            call: Any = node.iter
            call = call.args[0] if _name_called(call) == "tqdm" else call
            counter = (
                node.target.elts[0]
                if isinstance(node.target, ast.Tuple) and node.target.elts
                else node.target
            )
            if isinstance(counter, ast.Name) and _name_called(call) in ("range", "trange", "enumerate"):
                found.append((counter.id, call))
    return found


def _name_called(node: ast.expr) -> str:
    if isinstance(node, ast.Call) and 1 <= len(node.args) <= 3:
        return ast.unparse(node.func).rpartition(".")[2]
    return ""


def _range_of(call: ast.Call, scope: Mapping[str, Any]) -> range:
    """Empty if code would have to run to tell."""
    bounds = [_number(node, scope) for node in call.args]
    return range(*bounds) if all(type(each) is int for each in bounds) and 0 not in bounds[2:] else range(0)


def _number(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left, right = _number(node.left, scope), _number(node.right, scope)
        return _OPERATORS[type(node.op)](left, right) if type(left) is type(right) is int else None
    if isinstance(node, ast.Call) and _name_called(node) == "int":
        value = _number(node.args[0], scope)
        return int(value) if type(value) in (int, float) and abs(value) < NEVER else None
    return node.value if isinstance(node, ast.Constant) else value_of(node, scope)
