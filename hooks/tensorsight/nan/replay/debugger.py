"""Stops in the user's debugger, on the line of the op, with its operands and the variables around it."""

from __future__ import annotations

import bdb
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor

from tensorsight.capture import frames
from tensorsight.console import say
from tensorsight.debugging import debugpy_session
from tensorsight.nan.explain.ops import OpCall
from tensorsight.nan.replay.sandbox import Sandbox
from tensorsight.trace.records import NanSource


class Debugger:
    def __init__(self, source: NanSource, title: str = "first NaN") -> None:
        self._source, self._title = source, title
        self._has_stopped = self._was_quit = False

    def stop_at(self, order: int, sandbox: Sandbox) -> Callable[[int, OpCall, Tensor], None]:
        def on_origin(number: int, call: OpCall, result: Tensor) -> None:
            if number == order and not self._has_stopped:
                with sandbox.aloud():
                    say(
                        "stopped in a replay of the op: see `operands` and `result`. Changes here are undone."
                    )
                    self._stop({"operands": call.named_arguments(), "result": result})

        return on_origin

    def finish(self, when: str = "after the step, as there is no op to stop at") -> bool:
        """Stop now if the op never came. False if the user quit."""
        if not self._has_stopped:
            say(f"stopped {when}")
            self._stop({})
        return not self._was_quit

    def _stop(self, extras: dict[str, Any]) -> None:
        self._has_stopped = True
        users = [
            frame for frame in frames.outward(sys._getframe()) if frames.is_users(frame.f_code.co_filename)
        ]
        if debugpy_session.is_attached():
            self._pause(users, extras)
            return
        names = {**users[0].f_globals, **users[0].f_locals, **extras} if users else extras
        # A debugger shows the line that calls `breakpoint`, so this code claims to be the op's line.
        code = "\n" * ((self._source.line or 1) - 1) + "breakpoint()"
        try:
            exec(compile(code, self._source.file or "<tensorsight>", "exec"), names)
        except bdb.BdbQuit:
            self._was_quit = True

    def _pause(self, users: list[FrameType], extras: dict[str, Any]) -> None:
        """On the innermost line of the user's own: by default debugpy does not stop in a library."""
        source = self._source
        places = [*source.stack, *filter(None, [source.location])]
        places += [] if places else [frames.location(each.f_code, each.f_lineno) for each in reversed(users)]
        if not places:
            return
        place = next((each for each in reversed(places) if frames.is_own(each.file)), places[-1])
        # In backward, or for a loss op, no frame is on that line any more. Another's variables would mislead.
        in_file = [each for each in users if frames.absolute(each.f_code.co_filename) == place.file]
        shared = in_file[0].f_globals if in_file else {}
        on_line = [each.f_locals for each in in_file if each.f_lineno == place.line]
        own = dict(on_line[0]) if on_line else {}
        if extras:
            own = debugpy_session.with_op(own, shared, extras["operands"], extras["result"])
        title = f"{self._title}: {source.op}" if source.op else self._title
        debugpy_session.pause(place.file, place.line, title, shared, own, in_replay=bool(extras))
