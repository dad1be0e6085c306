"""The trace function: on only while there is something to see, and never in the place of somebody else's.

Before Python 3.13, reading `f_locals` leaves a copy of the variables in the frame, and Python writes that
copy back when the frame's trace function returns. So a copy is refreshed last thing before returning, and is
emptied, lest it keep tensors alive, only from outside its own frame's event.

It is off below the wrapper that `torch.compile` returns, where the compiler would compile it too.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any

from tensorsight import torch_private
from tensorsight.capture import signals
from tensorsight.capture.frames import outward
from tensorsight.observe.visits import Visit, Visits
from tensorsight.torch_private import is_compiled_call

# Effort is counted in events: a call that is passed over is 1, and a line that is followed costs more.
LINE_EFFORT = 10
MAX_IDLE_EFFORT = 60_000  # without a tensor or a module in sight, as during an import
MAX_EFFORT = 600_000  # for the construction, and again for each pass


class LineTracer:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self.visits, self._on_fault = Visits(self._heard), on_fault
        self._function = self._called  # one bound method, so that identity tells it
        self._gettrace = sys.gettrace
        self._effort = self._idle_since = 0
        self._copies: list[FrameType] = []  # frames to let go of, such as a generator that has yielded
        self._is_paused = self._is_stopping = False
        self.is_on = False

    def renew(self) -> None:
        self._effort = self._idle_since = 0

    def start(self) -> None:
        """Also takes up the frames that are already running."""
        self._idle_since = self._effort
        if self.is_on or self._is_paused or self._effort > MAX_EFFORT or sys.gettrace() is not None:
            return
        frames = list(outward(sys._getframe(1)))
        if torch_private.is_transformed() or any(map(is_compiled_call, frames)):
            return
        for frame in reversed(frames):
            if frame.f_trace is None:
                frame.f_trace = self.visits.begin(frame, is_running=True)
        self.is_on, self._is_stopping, self._gettrace = True, False, sys.gettrace
        sys.gettrace = self._hidden  # programs ask it whether they are being debugged
        sys.settrace(self._function)

    def stop(self, current: FrameType | None = None) -> None:
        """`current` is the frame whose event is being handled, if any."""
        if not self.is_on:
            return
        self.is_on = False
        if self._gettrace() is self._function:
            sys.settrace(None)
        if sys.gettrace == self._hidden:
            sys.gettrace = self._gettrace
        for frame in outward(sys._getframe(1)):
            if isinstance(frame.f_trace, Visit) or self.visits.has_read(frame):
                self._copies.append(frame)
        self.visits.leave_all()
        self._release(current)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_on = self.is_on
        self.stop()
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            if was_on:
                self.start()

    def _hidden(self) -> Any:
        function = self._gettrace()
        return None if function is self._function else function

    def _called(self, frame: FrameType, event: str, argument: Any) -> Visit | None:
        self._effort += 1
        visit = None
        try:
            if not self.is_on:  # stopped from another thread, or put back by somebody who had saved it
                sys.settrace(None)
            elif self._is_stopping or self._is_spent() or is_compiled_call(frame):
                self.stop(frame)
            else:
                self._release(frame)
                visit = self.visits.begin(frame)
        except Exception as fault:
            self._fail(fault)
        if self.visits.has_read(frame):
            frame.f_locals  # noqa: B018
        return visit

    def _heard(self, visit: Visit, frame: FrameType, event: str, argument: Any) -> None:
        try:
            if self.is_on and not self._is_stopping:
                self._effort += LINE_EFFORT
                self.visits.advance(visit, frame, event, argument)
                if visit.follower and visit.follower.has_news:
                    self._idle_since, visit.follower.has_news = self._effort, False
                self._is_stopping = self._is_spent()
            if event == "return" and visit.can_resume:
                self._copies.append(frame)
        except Exception as fault:
            self._fail(fault)
        # Stopping is left to the next call, from where this frame's copy can be emptied.
        frame.f_trace_lines = not self._is_stopping
        frame.f_locals  # noqa: B018

    def _is_spent(self) -> bool:
        return self._effort > MAX_EFFORT or self._effort - self._idle_since > MAX_IDLE_EFFORT

    def _fail(self, fault: Exception) -> None:
        self._is_stopping = True
        if signals.raised_by_handler(fault):
            raise fault
        if not isinstance(fault, RecursionError):
            self._on_fault(fault)

    def _release(self, current: FrameType | None) -> None:
        while self._copies:
            frame = self._copies.pop()
            if isinstance(frame.f_trace, Visit):
                frame.f_trace, frame.f_trace_lines = None, True
            is_copy = frame.f_code.co_flags & CO_OPTIMIZED and frame is not current and frame.f_trace is None
            if is_copy and type(variables := frame.f_locals) is dict:
                variables.clear()
