"""One output that follows one run: a widget while it trains, and plain HTML whenever the kernel rests.

It reads the trace like any other viewer, on a thread of its own, so it never touches a tensor.
"""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorsight.console import say
from tensorsight.jupyter import markup, scripts
from tensorsight.jupyter.static_view import static_view
from tensorsight.trace.lines import TraceError
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from tensorsight.jupyter.widget import LayerView

MIN_PAUSE_SECONDS = 0.5
CPU_SHARE = 0.02  # the thread competes with training for the interpreter
MAX_FRAMES = 40
FRAMES_SECONDS = 10  # they cost more than all the rest, so they are renewed less often
FRAME_BYTES = 200_000  # for the steps that the scrubber can reach
WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"


class Panel:
    """Shows a run in a cell's output. In a terminal, where output cannot change, only once it has ended."""

    def __init__(self, shell: InteractiveShell, run_folder: Path, replaces: Panel | None) -> None:
        self._shell = shell
        self._summarizer = Summarizer(Run(run_folder))
        self._id: str = replaces._id if replaces else os.urandom(8).hex()
        self._is_placed: bool = replaces is not None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, name="tensorsight-view", daemon=True)
        self._widget: LayerView | None = None
        self._shown: object = None
        self._frames: tuple[object, list[Any]] = None, []
        self._is_resting = False
        if hasattr(shell, "kernel"):
            self._follow_once()
            self._thread.start()

    def rest(self) -> None:
        """Show what a saved notebook can keep. The widget comes back when the run has news."""
        with self._lock, self._guarded():
            if self._thread.is_alive() and (self._has_news() or not self._is_resting):
                self._show_at_rest()

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        with self._guarded():
            self._show_at_rest()

    def _follow(self) -> None:
        costs = deque([0.0], maxlen=5)  # their median ignores a garbage collection that fell to this thread
        while not self._closed.wait(max(MIN_PAUSE_SECONDS, statistics.median(costs) / CPU_SHARE)):
            began = time.thread_time()
            self._follow_once()
            costs.append(time.thread_time() - began)

    def _follow_once(self) -> None:
        with self._lock, self._guarded():
            if self._closed.is_set() or not self._has_news():
                return
            self._is_resting = False
            if self._widget is not None:
                self._widget.summary = self._summary()
                return
            bundle: dict[str, Any] = static_view(self._summarizer).bundle()
            if (kind := _widget_class()) is not None:
                self._widget = kind(summary=self._summary())
                bundle[WIDGET_TYPE] = {
                    "version_major": 2,
                    "version_minor": 0,
                    "model_id": self._widget.model_id,
                }
            self._publish(bundle)

    def _show_at_rest(self) -> None:
        self._is_resting = True
        page = static_view(self._summarizer)
        if self._summarizer.run.history().layers:
            page = page._replace(html=scripts.revivable(page.html, self._summary()))
        self._publish(page.bundle())

    def _publish(self, bundle: dict[str, Any]) -> None:
        self._shell.display_pub.publish(bundle, transient={"display_id": self._id}, update=self._is_placed)
        self._is_placed = True
        if self._widget is not None and WIDGET_TYPE not in bundle:
            widget, self._widget = self._widget, None
            widget.close()
            widget.layout.close()  # a widget of its own

    def _has_news(self) -> bool:
        shown, self._shown = self._shown, self._summarizer.run.progress()
        return shown != self._shown

    def _summary(self) -> str:
        run = self._summarizer.run
        history = run.history()
        occasion = time.monotonic() // FRAMES_SECONDS, len(history.steps()).bit_length(), run.nan_sources
        if self._is_resting or self._frames[0] != occasion:
            summary = self._summarizer.view(
                frames=max(1, min(MAX_FRAMES, FRAME_BYTES // history.table_size()))
            )
            self._frames = occasion, summary["frames"]
        else:
            summary = self._summarizer.view() | {"frames": self._frames[1]}
        summary["crash"] = None  # it is shown under its own traceback, and need not be the end of this run
        return json.dumps(summary, separators=(",", ":"), allow_nan=False)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except TraceError as error:  # as on a full disk; a deleted trace is begun again by its writer
            self._shown = None
            if not self._is_resting or self._closed.is_set():
                self._is_resting = True
                self._publish(markup.note(f"tensorsight cannot show this run: {error}").bundle())
        except Exception as fault:
            self._closed.set()
            say(f"the view stopped after an error of its own ({type(fault).__name__}: {fault}).")


def _widget_class() -> type[LayerView] | None:
    try:
        from tensorsight.jupyter.widget import LayerView
    except Exception:  # missing, or at odds with this IPython
        return None
    return LayerView
