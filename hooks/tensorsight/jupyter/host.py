"""Follows the cells of one shell, and shows in them what the watches find.

It is hooked into the shell only while the extension is loaded or a watch is open.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tensorsight import console
from tensorsight.jupyter import markup
from tensorsight.jupyter.cells import Cells
from tensorsight.jupyter.displays import Display, Displays
from tensorsight.jupyter.panel import Panel
from tensorsight.jupyter.reports import report
from tensorsight.step.events import Subscriber
from tensorsight.trace.records import Cell, Crash, Finding, NanSource, Record

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

    from tensorsight.session import Session
    from tensorsight.watching import Watch

_hosts: dict[InteractiveShell, Host] = {}


def host_of(shell: InteractiveShell) -> Host:
    if shell not in _hosts:
        _hosts[shell] = Host(shell)
    return _hosts[shell]


class _Link(Subscriber):
    """Between a session and its panel. It writes each cell into the trace before the first mention of it."""

    def __init__(self, session: Session, cells: Cells) -> None:
        self.session: Session | None = session
        self._cells, self._written = cells, dict[str, Cell]()
        session.publish.set(self)
        session.writer.prepare = self._prepare

    def stopped(self) -> None:
        self.session = None

    def _prepare(self, record: Record) -> list[Record]:
        cells: list[Cell] = []
        with _guarded("name a cell"):
            record, cells = self._cells.placed(record)
        new = [cell for cell in cells if self._written.get(cell.file) != cell]
        self._written.update({cell.file: cell for cell in new})
        return [*new, record]


class Host:
    """Connects one IPython shell to the watches: it follows cells, and shows panels and reports in them."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.shell, self.cells = shell, Cells(shell)
        self._displays = Displays(shell)
        self._is_loaded = self._is_hooked = False
        self._running: list[object] = []  # a cell, and the parts of it that magics run
        self._link: _Link | None = None
        self._panel: Panel | None = None
        self._panel_is_in_this_cell = False
        self._cell_watches: list[Watch] = []
        self._crash: Crash | None = None

    def load(self) -> None:
        self._is_loaded = True
        self._hook()

    def unload(self) -> None:
        """An open watch goes on, and is still shown."""
        self._is_loaded = False
        if not self._running:
            self._unhook_if_idle()

    def attach(self, session: Session) -> None:
        try:
            with _guarded("show this run"):
                self._attach(session)
        except KeyboardInterrupt as interrupt:  # loading the widget takes a moment
            session.close(interrupt)  # no watch has it yet, so nobody else could
            raise

    def _attach(self, session: Session) -> None:
        self._hook()
        earlier, self._panel = self._panel, None
        if earlier is not None:
            earlier.close()
        self._link = _Link(session, self.cells)
        # A loop that opens a watch on each turn gets one view, and not a page of them.
        replaces = earlier if self._panel_is_in_this_cell else None
        self._panel = Panel(self.shell, self._displays, session.writer.run_folder, replaces)
        self._panel_is_in_this_cell = True

    def watch_this_cell(self, watch: Watch) -> None:
        self._cell_watches.append(watch.__enter__())

    def _hook(self) -> None:
        if not self._is_hooked:
            self._is_hooked = True
            self.shell.events.register("pre_run_cell", self._cell_began)
            self.shell.events.register("post_run_cell", self._cell_ended)
            console.presenters.append(self._present)
            self._displays.follow()
            self.cells.note()
            if (result := self.shell.displayhook.exec_result) is not None:
                self.cells.note(result.info.raw_cell)
                self._running = [result.info]

    def _unhook_if_idle(self) -> None:
        if self._is_hooked and not self._is_loaded and self._link is None:
            self._is_hooked = False
            self.shell.events.unregister("pre_run_cell", self._cell_began)
            self.shell.events.unregister("post_run_cell", self._cell_ended)
            console.presenters.remove(self._present)
            self._displays.unfollow()

    def _cell_began(self, info: ExecutionInfo) -> None:
        if not self._running:
            self._displays.cell_began()
        self._running.append(info)
        with _guarded("follow this cell"):
            self.cells.note(info.raw_cell)
            if self._link and self._link.session:
                self._link.session.resume()

    def _cell_ended(self, result: ExecutionResult | None) -> None:
        info = result.info if result else None
        if info is not None and not (info.raw_cell or "").strip():
            return  # it never began
        del self._running[self._running.index(info) if info in self._running else 0 :]
        error = result.error_in_exec if result else None
        if info is not None:
            self.cells.note_end(info.raw_cell or "", error)
        if self._running:
            self._explain(error)
            return
        try:
            self._settle(error)
            self._explain(error)
        finally:
            self._rest()
            with _guarded("show the view again"):
                self._displays.cell_ended()

    def _settle(self, error: BaseException | None) -> None:
        while self._cell_watches:
            self._cell_watches.pop().__exit__(type(error) if error else None, error, None)
        if self._link and (session := self._link.session):
            session.settle(error)
            session.writer.flush()

    def _rest(self) -> None:
        self._panel_is_in_this_cell = False
        if self._link and self._link.session:
            if self._panel is not None:
                self._panel.rest()
            return
        panel, self._panel, self._link = self._panel, None, None
        self._unhook_if_idle()
        if panel is not None:
            panel.close()

    def _explain(self, error: BaseException | None) -> None:
        crash, self._crash = self._crash, None
        with _guarded("describe this error"):
            if crash is None and error is not None and self._is_loaded and "torch" in sys.modules:
                from tensorsight.jupyter.errors import describe_error

                crash = describe_error(error)
            if crash is not None:
                self.show(report(*self.cells.placed(crash)))

    def _present(self, record: NanSource | Crash | Finding) -> bool:
        if isinstance(record, Crash):
            self._crash = record  # it goes under the traceback, which may be still to come
            return True
        with _guarded("show a report"):
            self._displays.show(Display(), report(*self.cells.placed(record)).bundle())
            return True
        return False

    def show(self, output: markup.Output) -> None:
        self.shell.display_pub.publish(output.bundle())


@contextlib.contextmanager
def _guarded(task: str) -> Iterator[None]:
    try:
        yield
    except Exception as fault:
        console.say(f"could not {task} ({type(fault).__name__}: {fault}).")
