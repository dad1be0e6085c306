"""Follows one frame from line to line, and reads its variables at the right moments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any

from tensorsight.capture.objects import stored_attribute
from tensorsight.observe.sites import UNWATCHED, Statement, VariableSite
from tensorsight.observe.tally import Call, Tally
from tensorsight.observe.values import look_at


class Follower:
    """Holds no frame and no value: either would keep the user's tensors alive."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.call: Call = {}
        self._running: Statement = UNWATCHED
        self._line = 0
        self._returning: VariableSite | None = None
        self.has_news = True  # whether a tensor was seen since this was last reset

    def begin(self, frame: FrameType) -> None:
        self._read(frame, self.tally.plan.parameters)

    def join(self, frame: FrameType, line: int) -> None:
        """For a frame that is already in the statement at `line`."""
        self._enter(self.tally.plan.statements.get(line, UNWATCHED))
        self._line = line
        self._read(frame, self.tally.plan.settled(self._running.first or line))

    def reached(self, frame: FrameType) -> None:
        line, came_from, finished = frame.f_lineno, self._line, self._running
        statement, self._line = self.tally.plan.statements.get(line, UNWATCHED), line
        if statement is finished:
            return
        self._enter(statement)
        if finished.body is None or line in finished.body:
            self._read(frame, finished.stores)
        if statement.body is None or came_from not in statement.body:
            self._read(frame, statement.loads)

    def raised(self) -> None:
        self._running = UNWATCHED

    def ended(self, frame: FrameType, result: object) -> None:
        if self._running.body is None:
            self._read(frame, self._running.stores)
        if self._returning and (look := look_at(result)):
            self.tally.add(self.call, self._returning, look)

    def _enter(self, statement: Statement) -> None:
        self._running = statement
        self._returning = statement.returned or self._returning  # a `with` or `finally` may come between

    def _read(self, frame: FrameType, sites: Iterable[VariableSite]) -> None:
        variables: Mapping[str, Any] | None = None
        for site in sites:
            variables = frame.f_locals if variables is None else variables
            name = site.names[0]
            value = variables[name] if name in variables else _global(frame, name)
            for attribute in site.names[1:]:
                value = None if value is None else stored_attribute(value, attribute)
            if look := look_at(value):
                self.tally.add(self.call, site, look)
                self.has_news = True


def _global(frame: FrameType, name: str) -> object:
    code = frame.f_code
    is_local = code.co_flags & CO_OPTIMIZED and name in (
        *code.co_varnames,
        *code.co_cellvars,
        *code.co_freevars,
    )
    return None if is_local else frame.f_globals.get(name)
