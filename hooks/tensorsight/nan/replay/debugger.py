"""Stops in the user's debugger, on the line of the op, with its operands and the variables around it."""

from __future__ import annotations

import bdb
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

from tensorsight.capture import frames
from tensorsight.console import say
from tensorsight.nan.explain.ops import OpCall
from tensorsight.nan.replay.sandbox import Sandbox
from tensorsight.trace.records import NanSource


class Debugger:
    def __init__(self, source: NanSource) -> None:
        self._source = source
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

    def finish(self) -> bool:
        """Stop now if the op never came. False if the user quit."""
        if not self._has_stopped:
            say("stopped after the step, as there is no op to stop at")
            self._stop({})
        return not self._was_quit

    def _stop(self, extras: dict[str, Any]) -> None:
        self._has_stopped = True
        users = [
            frame for frame in frames.outward(sys._getframe()) if frames.is_users(frame.f_code.co_filename)
        ]
        names = {**users[0].f_globals, **users[0].f_locals, **extras} if users else extras
        # A debugger shows the line that calls `breakpoint`, so this code claims to be the op's line.
        code = "\n" * ((self._source.line or 1) - 1) + "breakpoint()"
        try:
            exec(compile(code, self._source.file or "<tensorsight>", "exec"), names)
        except bdb.BdbQuit:
            self._was_quit = True
