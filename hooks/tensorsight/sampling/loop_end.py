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
from typing import Any

from tensorsight.capture.expressions import nodes_in
from tensorsight.capture.variables import own_frames, value_of, variables_of

SHORT_SECONDS = 0.25  # a loop whose length cannot be told has every step sampled for so long
FREE_SAMPLES, FREE_SECONDS = 16, 0.5  # guessing stops once it has cost more than both
LAST_STEPS = 8
NEVER = 1 << 62

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}

_Loop = tuple[str, ast.Call]  # its variable and its range


class LoopEnd:
    def __init__(self) -> None:
        self.step = NEVER  # the next that may be the last
        self._began: float | None = None
        self._samples, self._seconds = 0, 0.0
        self._first: dict[tuple[_Loop, ...], tuple[int, int]] = {}  # a step and its turn, for a nest of loops

    def step_ended(self, step: int, seconds: float) -> None:
        """At the end of a sampled step, from inside the user's loop. `seconds` is what sampling it cost."""
        if step >= self.step:
            self._samples, self._seconds = self._samples + 1, self._seconds + seconds
        self.step, self._began = NEVER, self._began or perf_counter()
        if self._samples > FREE_SAMPLES and self._seconds > FREE_SECONDS:
            return
        loops, turn, turns = _position()
        if not loops:
            self.step = step + 1 if perf_counter() - self._began < SHORT_SECONDS else NEVER
            return
        if loops not in self._first or turn < self._first[loops][1]:
            self._first[loops] = step, turn
        first_step, first_turn = self._first[loops]
        steps, done = step - first_step + 1, turn - first_turn + 1
        # Up to the start of the last turn, where a few optimizers share it.
        left = (turns - 1 - turn) * steps // done - min((steps - 1) // done, LAST_STEPS)
        self.step = step + max(left - left // 8, 1)  # short of it, to guess again from there


def _position() -> tuple[tuple[_Loop, ...], int, int]:
    """The running loops whose ranges are known, the turn that they are at together, and their turns."""
    known, turn, turns = [], 0, 1
    for frame in own_frames():
        loops = _loops_around(frame.f_code, frame.f_lineno)
        scope = ChainMap(variables_of(frame), frame.f_globals) if loops else {}
        for variable, call in loops:
            current: Any = scope.get(variable)
            bounds = [_number(node, scope) for node in call.args]
            if all(type(each) is int for each in (current, *bounds)) and 0 not in bounds[2:]:
                values = range(*bounds)
                if current in values:
                    count = (values[-1] - values[0]) // values.step + 1  # `len` has a limit
                    known.append((variable, call))
                    turn, turns = turn * count + values.index(current), turns * count
    return tuple(known), turn, turns


@functools.lru_cache(maxsize=64)
def _loops_around(code: CodeType, line: int) -> list[_Loop]:
    found = []
    for node in nodes_in("".join(linecache.getlines(code.co_filename))):
        if isinstance(node, ast.For) and code.co_firstlineno <= node.lineno <= line <= (node.end_lineno or 0):
            call = node.iter.args[0] if _name_called(node.iter) == "tqdm" else node.iter  # type: ignore[attr-defined]
            if isinstance(node.target, ast.Name) and isinstance(call, ast.Call):
                found += [(node.target.id, call)] * (_name_called(call) in ("range", "trange"))
    return found


def _name_called(node: ast.expr) -> str:
    is_call = isinstance(node, ast.Call) and 1 <= len(node.args) <= 3
    return ast.unparse(node.func).rpartition(".")[2] if is_call else ""  # type: ignore[attr-defined]


def _number(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left, right = _number(node.left, scope), _number(node.right, scope)
        return _OPERATORS[type(node.op)](left, right) if type(left) is type(right) is int else None
    if isinstance(node, ast.Call) and _name_called(node) == "int":
        value = _number(node.args[0], scope)
        return int(value) if type(value) in (int, float) and abs(value) < NEVER else None
    return node.value if isinstance(node, ast.Constant) else value_of(node, scope)
