"""Collects garbage when nobody is waiting, in place of Python's own collector.

An analysis leaves many cycles behind, and a full collection walks every cached syntax tree, which takes as
long as several hovers. So the young objects go once the server is idle, and the old ones once it has stayed
so. A server that is never idle still collects, only later.
"""

import gc

YOUNG_WHEN_IDLE, YOUNG_WHEN_BUSY = 5_000, 600_000  # objects made since the last collection
OLD_WHEN_QUIET, OLD_WHEN_IDLE, OLD_WHEN_BUSY = 50_000, 500_000, 900_000  # survivors since the last full one
QUIET_SECONDS = 2.0


class Collector:
    def __init__(self) -> None:
        self._survivors = 0
        gc.disable()

    def tidy(self, idle_seconds: float) -> None:
        """`idle_seconds` is 0 while there is work."""
        made = gc.get_count()[0]
        if made > (YOUNG_WHEN_IDLE if idle_seconds else YOUNG_WHEN_BUSY):
            self._survivors += max(made - gc.collect(1), 0)
        limit = (
            OLD_WHEN_QUIET
            if idle_seconds > QUIET_SECONDS
            else OLD_WHEN_IDLE
            if idle_seconds
            else OLD_WHEN_BUSY
        )
        if self._survivors > limit:
            self._survivors = 0
            gc.collect()
