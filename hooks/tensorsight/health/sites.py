"""The lines of the user's own code that run a backward. A GAN's loop has several, and so has a notebook."""

from __future__ import annotations

from dataclasses import dataclass

from tensorsight.capture import frames

MAX_SITES = 64


@dataclass(eq=False)
class Site:
    """When its graphs are looked at: see `looks.py`."""

    stack: frames.Stack = ()  # keeps the ids of its code from being reused
    is_met: bool = False
    new: int = 0  # the graphs that are yet to count as its first
    began: int = 0
    due: int = 0  # the step from which a sampled pass will do
    overdue: int = 0
    wants_lines: bool = False


class Sites:
    def __init__(self) -> None:
        self._known: dict[tuple[int, int] | None, Site] = {}
        self._stack: frames.Stack = ()
        self._latest = self._known[None] = Site()  # also for all beyond MAX_SITES

    def at(self, stack: frames.Stack) -> Site:
        if stack is not self._stack:
            own = ((id(code), offset) for code, offset in stack if frames.is_own(code.co_filename))
            self._stack, key = stack, next(own, None)
            if key not in self._known and len(self._known) < MAX_SITES:
                self._known[key] = Site(stack)
            self._latest = self._known.get(key) or self._known[None]
        return self._latest
