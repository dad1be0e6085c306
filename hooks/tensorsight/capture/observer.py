"""What the parts that are not about NaN get to hear of a session. Imports no torch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any


class Observer:
    """Ignores everything. Every call comes from the watched thread, and none from a replay."""

    def model_called(self, module: Any) -> None:
        """Before each outermost call of a module, sampled or not."""

    def backward_called(self, step: int) -> None:
        """Before each backward pass."""

    def came_to_rest(self) -> None:
        """At the end of a notebook's cell."""

    def module_called(self, layer: int, module: Any) -> Callable[[Any, BaseException | None], None] | None:
        """In sampled passes, which the first steps are. What it returns gets the result or the exception."""
        return None

    def pass_ended(self, step: int) -> None:
        """After a backward, or after a model call without one."""

    def paused(self) -> contextlib.AbstractContextManager[object]:
        """Entered while a replay runs the user's code a second time."""
        return contextlib.nullcontext()

    def close(self) -> None:
        """Before the trace is finished, and also when watching stops after a fault or in a forked child."""
