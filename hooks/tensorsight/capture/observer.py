"""What the parts that are not about NaN get to hear of a session. Imports no torch."""

from __future__ import annotations

import contextlib
from typing import Any


class Observer:
    """Ignores everything. Every call comes from the watched thread, and none from a replay."""

    def model_called(self, module: Any) -> None:
        """Before each outermost call of a module, sampled or not."""

    def backward_called(self, step: int) -> None:
        """Before each backward pass."""

    def came_to_rest(self) -> None:
        """At the end of a notebook's cell."""

    def resumed(self) -> None:
        """At the start of a later cell."""

    def paused(self) -> contextlib.AbstractContextManager[object]:
        """Entered while a replay runs the user's code a second time."""
        return contextlib.nullcontext()

    def close(self) -> None:
        """Before the trace is finished, and also when watching stops after a fault or in a forked child."""
