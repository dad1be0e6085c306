"""Gives deep recursion room on CPython's stack of frames.

CPython keeps frames in chunks of 16 KiB. It maps a new chunk for a call that does not fit, and unmaps it on
return. The interpreter recurses through many chunks and crosses their edges hundreds of times in one
analysis, at two system calls and a page fault each. A frame larger than a chunk gets one of the next power of
two, and the calls below it use what is left.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_SLOTS = 2**16  # 512 KiB that are never touched, which leaves as much again for the calls below


def with_room(action: Callable[[], T]) -> T:
    return action()


with_room.__code__ = with_room.__code__.replace(co_stacksize=_SLOTS)
