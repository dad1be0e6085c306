"""Keeps our outputs under their cell, in a loop that calls `clear_output`.

With `wait=True` the cell is erased only when its next output comes. One of ours at that time would erase the
user's plot, and an update of an erased one would overwrite whatever has taken its place. So this follows the
kernel's messages, and shows what was erased anew, and only while no clearing waits.
"""

from __future__ import annotations

import contextlib
import math
import os
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

Bundle = dict[str, Any]

BRIEF_SECONDS = 1.0  # a cell that is cleared more often gets a table in place of the view
RESTORE_SECONDS = 0.01  # after an erasure, so that the user's own output comes first
_OUTPUTS = ("stream", "display_data", "execute_result", "error")


class Display:
    """One output."""

    def __init__(self) -> None:
        self.id = ""  # until it is placed
        self.bundle: Bundle = {}
        self.brief: Bundle | None = None  # a small form of it
        self.is_brief = False
        self.erasures = 0  # how many there had been when it was placed


class Displays:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell, self._lock = shell, threading.RLock()
        self._session = getattr(getattr(shell, "kernel", None), "session", None)
        self._current: list[Display] = []  # those of the running cell
        self._erasures, self._is_waiting, self._cleared_at = 0, False, -math.inf
        self._interval = math.inf  # between the last two clearings
        self._restorer: threading.Timer | None = None
        self._undo = contextlib.ExitStack()

    @property
    def is_cleared_often(self) -> bool:
        return max(self._interval, time.monotonic() - self._cleared_at) < BRIEF_SECONDS

    def follow(self) -> None:
        if (session := self._session) is None:
            return
        send, had_own = session.send, "send" in vars(session)

        def followed(stream: Any, msg_or_type: Any, *args: Any, **kwargs: Any) -> Any:
            with contextlib.ExitStack() as until_sent:
                with contextlib.suppress(Exception):  # the kernel's message goes out whatever becomes of ours
                    self._sending(msg_or_type, until_sent)
                return send(stream, msg_or_type, *args, **kwargs)

        def undo() -> None:
            if session.send is followed:  # else somebody has wrapped ours since
                del session.send
                if had_own:
                    session.send = send

        session.send = followed
        self._undo.callback(undo)

    def unfollow(self) -> None:
        self._undo.close()

    def show(self, display: Display, bundle: Bundle, brief: Bundle | None = None) -> None:
        """Place it, or update it. One that has been erased waits for `restore`."""
        with self._lock:
            self._flush()
            display.bundle, display.brief = bundle, brief
            if not display.id:
                self._current.append(display)
                self._publish(display, is_new=True)
            elif not self._is_erased(display):
                self._publish(display, is_new=False)

    def restore(self, *, brief: bool = False) -> None:
        """Show again what has been erased. From any thread."""
        with self._lock:
            for display in self._current:
                is_erased = self._is_erased(display)
                if is_erased and not (self._is_waiting or _is_captured()):
                    self._publish(display, is_new=True, brief=brief)
                elif display.is_brief and not (is_erased or brief):
                    self._publish(display, is_new=False)

    def cell_began(self) -> None:
        self._is_waiting, self._cleared_at = False, -math.inf

    def cell_ended(self) -> None:
        with self._lock:
            self._flush()
            self.restore()
            self._current.clear()

    def _flush(self) -> None:
        """Text that is still in a buffer would set off the clearing just before our own message."""
        if self._is_waiting:
            sys.stdout.flush()
            sys.stderr.flush()

    def _is_erased(self, display: Display) -> bool:
        return display.erasures != self._erasures and display in self._current

    def _publish(self, display: Display, *, is_new: bool, brief: bool = False) -> None:
        display.id = os.urandom(8).hex() if is_new else display.id
        display.is_brief = brief and display.brief is not None
        bundle = display.brief if display.is_brief else display.bundle
        self._shell.display_pub.publish(bundle, transient={"display_id": display.id}, update=not is_new)
        if is_new:
            display.erasures = self._erasures

    def _sending(self, message: Any, until_sent: contextlib.ExitStack) -> None:
        """Text is sent from the kernel's own thread, which a flush waits for, so that case takes no lock."""
        kind = message if isinstance(message, str) else message["header"]["msg_type"]
        if kind in _OUTPUTS and self._is_waiting:
            until_sent.callback(self._erased)
        elif kind == "clear_output" and self._current and not _is_captured():
            until_sent.enter_context(self._lock)
            now = time.monotonic()
            self._interval, self._cleared_at = now - self._cleared_at, now
            if message["content"].get("wait"):
                self.restore(brief=self.is_cleared_often)  # it stays until the next output
                self._is_waiting = True
            else:
                self._erased()

    def _erased(self) -> None:
        self._erasures, self._is_waiting = self._erasures + 1, False
        if self._restorer is None:
            self._restorer = threading.Timer(RESTORE_SECONDS, self._restore_soon)
            self._restorer.daemon = True
            with contextlib.suppress(RuntimeError):  # no thread is to be had
                self._restorer.start()

    def _restore_soon(self) -> None:
        self._restorer = None
        with contextlib.suppress(Exception):  # the end of the cell tries again, and tells of a fault
            self.restore(brief=self.is_cleared_often)


def _is_captured() -> bool:
    """Whether an `Output` of ipywidgets is taking the cell's outputs, and so its clearing too."""
    widgets = getattr(sys.modules.get("ipywidgets.widgets.widget"), "_instances", {})
    kind = getattr(sys.modules.get("ipywidgets"), "Output", ())
    return any(widget.msg_id for widget in list(widgets.values()) if isinstance(widget, kind))
