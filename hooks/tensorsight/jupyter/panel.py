"""One output that follows one run: a widget while it trains, and plain HTML whenever the kernel rests.

It reads the trace like any other viewer, on a thread of its own, so it never touches a tensor.

Jupyter's own frontends would save a displayed widget, and show an error for it later. There the output is
always HTML, renewed now and then, and the widget only carries the news to it.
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
from tensorsight.jupyter.displays import Bundle, Display, Displays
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
HISTORY_BYTES = 2_000_000  # of the samples behind the charts, which take a tenth of that
RENEW_SECONDS = 60  # for the HTML of a busy cell. Replacing it interrupts a drag
WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"


class Panel:
    """Shows a run in a cell's output. In a terminal, where output cannot change, only once it has ended."""

    def __init__(
        self, shell: InteractiveShell, displays: Displays, run_folder: Path, replaces: Panel | None
    ) -> None:
        self._displays = displays
        self._summarizer = Summarizer(Run(run_folder))
        self._display: Display = replaces._display if replaces else Display()
        self._shows_widget = "JPY_SESSION_NAME" not in os.environ
        self._began = time.monotonic()
        self._renewed: object = None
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
            with self._guarded():
                self._displays.restore(brief=self._displays.is_cleared_often)
            costs.append(time.thread_time() - began)

    def _follow_once(self) -> None:
        with self._lock, self._guarded():
            if self._closed.is_set() or not self._has_news():
                return
            self._is_resting, is_first = False, self._widget is None
            if (kind := _widget_class()) is None:
                self._displays.show(self._display, static_view(self._summarizer).bundle())
                return
            is_due = self._is_due()  # first: news that came after the summary would count as shown
            summary = self._summary()
            self._widget = self._widget or kind(summary=summary)
            self._widget.summary = summary
            if is_due or is_first:
                self._show_busy(summary, self._widget)
            elif self._displays.is_cleared_often:
                self._display.brief = static_view(self._summarizer).bundle()

    def _is_due(self) -> bool:
        """Whether the output lacks what it should have, were the notebook saved now."""
        run = self._summarizer.run
        news = (
            bool(run.history().steps()),
            len(run.nan_sources),
            (time.monotonic() - self._began) // RENEW_SECONDS,
        )
        renewed, self._renewed = self._renewed, news
        return renewed != news and not self._shows_widget

    def _show_busy(self, summary: str, widget: LayerView) -> None:
        page = static_view(self._summarizer)
        bundle: Bundle = page.bundle()
        if self._shows_widget:
            bundle[WIDGET_TYPE] = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
        else:
            bundle = page._replace(html=scripts.revivable(page.html, summary)).bundle()
        self._displays.show(self._display, bundle, page.bundle())

    def _show_at_rest(self) -> None:
        self._is_resting = True
        page = brief = static_view(self._summarizer)
        if self._summarizer.run.history().layers:
            page = page._replace(html=scripts.revivable(page.html, self._summary()))
        self._show_without_widget(page.bundle(), brief.bundle())

    def _show_without_widget(self, bundle: Bundle, brief: Bundle | None = None) -> None:
        self._displays.show(self._display, bundle, brief)
        if self._widget is not None:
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
                frames=max(1, min(MAX_FRAMES, FRAME_BYTES // history.table_size())),
                history_bytes=HISTORY_BYTES,
            )
            self._frames = occasion, summary["frames"]
        else:
            summary = self._summarizer.view(history_bytes=HISTORY_BYTES) | {"frames": self._frames[1]}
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
                self._show_without_widget(markup.note(f"tensorsight cannot show this run: {error}").bundle())
        except Exception as fault:
            self._closed.set()
            say(f"the view stopped after an error of its own ({type(fault).__name__}: {fault}).")


def _widget_class() -> type[LayerView] | None:
    try:
        from tensorsight.jupyter.widget import LayerView
    except Exception:  # missing, or at odds with this IPython
        return None
    return LayerView
