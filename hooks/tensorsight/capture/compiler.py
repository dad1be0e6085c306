"""Hears when a function that `torch.compile` has wrapped begins and ends, whenever it was wrapped.

The wrapper switches the compiler on and off through one function of its module. That is the place to listen:
the compiler is off at both moments, so it never sees our code, and the wrapper itself stays as it is.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from tensorsight import torch_private
from tensorsight.capture.imports import after_import
from tensorsight.capture.patches import Finish, Patches, replaced


def _pass_off_as_torchs(call: Any, undo: contextlib.ExitStack) -> None:
    """The compiler goes straight to `forward` past a `__call__` that it knows, and keeps no guard on it."""
    module, name = torch_private.KNOWN_MODULE_CALL

    def introduce() -> None:
        if hasattr(sys.modules[module], name):
            setattr(sys.modules[module], name, call)
            undo.callback(setattr, sys.modules[module], name, call.__wrapped__)

    undo.callback(after_import(module, introduce))


class CompilerHook:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._open: dict[FrameType, Finish | None] = {}

    def install(self, undo: contextlib.ExitStack) -> None:
        module, name = torch_private.COMPILER_SWITCH

        def patch() -> None:
            if (switch := getattr(sys.modules[module], name, None)) is not None:
                undo.enter_context(replaced(sys.modules[module], name, self._wrap(switch)))

        undo.callback(after_import(module, patch))
        _pass_off_as_torchs(torch.nn.Module.__call__, undo)

    def _wrap(self, switch: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @torch_private.never_compiled
        def watched_switch(callback: Any) -> Any:
            try:
                if torch_private.is_compiled_call(frame := sys._getframe(1)):
                    self._patches.guarded(self._passed, frame)
            finally:
                earlier = switch(callback)
            return earlier

        return watched_switch

    def _passed(self, frame: FrameType) -> None:
        self._patches.meets_compiler = True
        if frame not in self._open:
            if torch_private.compiled_call_began(frame):
                self._open[frame] = self._patches.listener.compiled_called(
                    *torch_private.compiled_call(frame)
                )
        elif (finish := self._open.pop(frame)) is not None:
            result, error = torch_private.compiled_result(frame), sys.exception()
            raised_here = error is not None and getattr(error.__traceback__, "tb_frame", None) is frame
            finish(result, error if raised_here else None)
