"""Which cell is behind each file name that IPython makes up. Imports no torch."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import re
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tensorsight.capture.frames import traceback_entries
from tensorsight.trace.layout import notebook_path
from tensorsight.trace.records import Cell

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

T = TypeVar("T")

_TIMED_FILES = (
    "<timed exec>",
    "<timed eval>",
)  # the code of every `%time` and `%%time` has one of these names
_TIMER = re.compile(r"^(?:%%time\b.*\n\s*|[^#\n%]*%time )", re.MULTILINE)  # ends where the timed code starts
_DEFINES = re.compile(r"\b(?:def|class|lambda)\b")


class _Ran(NamedTuple):
    source: str  # the whole cell, of which a magic may have run only a part
    cell_id: str | None
    offset: int


class Cells:
    """Finds the cell behind a file name. One that ran before the first `note` has a label but no id."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        # This holds in a kernel, which names a cell after its text alone, by a slow hash.
        self._file_of = functools.cache(lambda code: shell.compile.get_code_name(code, code, 0))
        self._ran: dict[str, _Ran] = {}
        self._timed: dict[str, Cell] = {}
        self._stopped_at: dict[str, int] = {}  # the line that raised, by the text of its cell

    def note(self, code: str | None = None) -> None:
        """Called as `code` starts to run: a cell, or a part of one. Without it, the cell that is running."""
        request = self._request()
        source = request.get("content", {}).get("code", "")
        code = code or source
        if code.strip() and (start := source.rfind(code.strip())) >= 0:
            cell_id = request.get("metadata", {}).get("cellId")
            self._ran[self._file_of(code)] = _Ran(source, cell_id, source.count("\n", 0, start))

    def note_end(self, code: str, error: BaseException | None) -> None:
        """An interrupted cell counts as whole: its loop has been through every line."""
        key, file = code.rstrip("\n"), self._file_of(code)
        self._stopped_at.pop(key, None)
        if isinstance(error, Exception):
            lines = (
                at.tb_lineno for at in traceback_entries(error) if at.tb_frame.f_code.co_filename == file
            )
            if (line := next(lines, None)) is not None:
                self._stopped_at[key] = line + leading_blank_lines(code)

    def part_that_ran(self, source: str) -> str:
        line = self._stopped_at.get(source)
        return source if line is None else "\n".join(source.split("\n")[: line - 1])

    def find(self, file: str) -> Cell | None:
        if ran := self._ran.get(file):
            label = self._label(self._file_of(ran.source))
            return Cell(file, ran.source, ran.cell_id, notebook_path(), label, ran.offset)
        if not (label := self._label(file)):
            return self._timed.get(file)
        compiled, number = "".join(linecache.getlines(file)), int(label.strip("In[]"))
        for source in self._history()[: number + 1][-2:]:  # the count can run ahead of the history
            if self._shell.transform_cell(source).strip() == compiled.strip():
                return Cell(file, source, None, notebook_path(), label, leading_blank_lines(source))
        return Cell(file, compiled, None, notebook_path())  # some magic ran it

    def executed(self) -> list[Cell]:
        """The cells that have run, oldest first. Of a cell that has run several times, the last."""
        ids = {ran.source.rstrip("\n"): ran.cell_id for ran in self._ran.values()}
        latest: dict[str, Cell] = {}
        for number, source in enumerate(self._history()):
            cell_id = ids.get(source)
            latest.pop(cell_id or source, None)
            latest[cell_id or source] = Cell(
                "", source, cell_id, label=self._label(self._file_of(source)) or f"In[{number}]"
            )
        return [cell for cell in latest.values() if cell.source]

    def placed(self, record: T) -> tuple[T, list[Cell]]:
        """A record with its timed code moved to that code's cell, and all the cells that it then mentions."""
        files: set[str] = set()
        record = self._placed(record, files)
        return record, [cell for file in sorted(files) if (cell := self.find(file))]

    def _placed(self, part: Any, files: set[str]) -> Any:
        if type(part) is tuple and part and dataclasses.is_dataclass(part[0]):
            items = tuple(self._placed(item, files) for item in part)
            return part if all(new is old for new, old in zip(items, part, strict=True)) else items
        if not dataclasses.is_dataclass(part) or isinstance(part, type):
            return part
        fields = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        changes = {name: new for name, old in fields.items() if (new := self._placed(old, files)) is not old}
        if fields.get("file") in _TIMED_FILES and "code" in fields and (cell := self._timed_cell()):
            lines = cell.source.split("\n")[(fields["line"] or 1) + cell.offset - 1 :]
            changes |= {"file": cell.file, "code": lines[0].strip() if lines else ""}
        if file := changes.get("file", fields.get("file")):
            files.add(file)
        return dataclasses.replace(part, **changes) if changes else part

    def _timed_cell(self) -> Cell | None:
        """The cell whose timed code is running, unless that could be the code of more than one place."""
        history = self._history()
        definers = {
            code for code in history if (at := _TIMER.search(code)) and _DEFINES.search(code, at.end())
        }
        running = history[-1] if history else ""
        timed = definers | ({running} if _TIMER.search(running) else set())
        if len(timed) != 1 or len(timers := list(_TIMER.finditer(source := timed.pop()))) != 1:
            return None
        if (cell := next((each for each in self.executed() if each.source == source), None)) is None:
            return None
        file, offset = f"<timed {cell.label}>", source.count("\n", 0, timers[0].end())
        self._timed[file] = dataclasses.replace(cell, file=file, notebook=notebook_path(), offset=offset)
        return self._timed[file]

    def _history(self) -> list[str]:
        """The text of `In[n]` as it was typed."""
        manager = self._shell.history_manager
        return manager.input_hist_raw if manager else []

    def _request(self) -> dict[str, Any]:
        kernel = getattr(self._shell, "kernel", None)
        return kernel.get_parent() if hasattr(kernel, "get_parent") else {}  # type: ignore[union-attr]

    def _label(self, file: str) -> str:
        names = self._shell.compile.format_code_name(file)
        return names[1] if names else ""


def leading_blank_lines(code: str) -> int:
    """IPython drops these before it compiles a cell."""
    return code.count("\n", 0, len(code) - len(code.lstrip()))
