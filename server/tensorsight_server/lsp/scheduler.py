"""Runs analyses one at a time off the event loop, so that the server always hears the client.

An edit stops the analysis under way. So does any job of a higher priority; the work that it interrupted
starts again afterwards.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import TypeVar

from tensorsight_server.ide.workspace import IsCancelled, Workspace
from tensorsight_server.interp import Cancelled

T = TypeVar("T")

BURST_SECONDS = 0.02
BACKGROUND_REST_SECONDS = 0.25  # before interrupted background work starts again: hovers come in runs


class Priority(IntEnum):
    BACKGROUND = 0  # closed callers
    NORMAL = 1  # hints, actions and diagnostics
    HOVER = 2


class Scheduler:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="analysis")
        self._jobs = [0] * len(Priority)  # how many wait or run, by priority
        self._finished = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        """0 while there is work, and for a moment afterwards: requests come in bursts."""
        return 0 if any(self._jobs) else max(time.monotonic() - self._finished - BURST_SECONDS, 0)

    async def run(self, job: Callable[[IsCancelled], T], priority: Priority = Priority.NORMAL) -> T:
        """The job's result, from a run that no edit overtook."""
        abandoned = threading.Event()
        self._jobs[priority] += 1
        try:
            while True:
                revision = self._workspace.revision

                def cancelled(revision: int = revision) -> bool:
                    overtaken = self._workspace.revision != revision or any(self._jobs[priority + 1 :])
                    return overtaken or abandoned.is_set()

                try:
                    result = await asyncio.wrap_future(self._thread.submit(job, cancelled))
                except Cancelled:
                    await asyncio.sleep(BACKGROUND_REST_SECONDS * (priority is Priority.BACKGROUND))
                    continue
                if self._workspace.revision == revision:
                    return result
        finally:
            abandoned.set()
            self._jobs[priority] -= 1
            self._finished = time.monotonic()
