"""The text of the files that ran, as far as it can be trusted to be the text that is running."""

from __future__ import annotations

import linecache
import os
import sys
from types import CodeType, ModuleType

from tensorsight.capture.frames import all_code, is_installed
from tensorsight.capture.users_warnings import silenced
from tensorsight.observe.eligible import is_own
from tensorsight.observe.sites import Plan

MAX_LINES = 20_000
MAX_OWN_FILES = 100
MAX_OWN_LINES = 30_000


class Sources:
    def __init__(self) -> None:
        self._lines: dict[str, list[str]] = {}
        self._compiled: dict[str, list[CodeType]] = {}
        self._own: tuple[int, list[str]] = 0, []  # with the number of modules that were loaded then

    def lines(self, file: str) -> list[str]:
        if file not in self._lines:
            linecache.checkcache(file)
            lines = linecache.getlines(file)
            self._lines[file] = lines if len(lines) <= MAX_LINES else []
        return self._lines[file]

    def plan(self, code: CodeType) -> Plan | None:
        """None if the source is missing, or was edited after it was imported."""
        try:
            with silenced():  # Python has already given its own
                return Plan(code, self.lines(code.co_filename)) if self._is_running(code) else None
        except (SyntaxError, LookupError, ValueError, RecursionError, SystemError):
            return None

    def own_files(self) -> list[str]:
        """The project's modules that are loaded: an edit to any of them may change a shape."""
        if self._own[0] != len(sys.modules):
            self._own = len(sys.modules), self._find_own_files()
        return self._own[1]

    def _find_own_files(self) -> list[str]:
        modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
        files = [vars(module).get("__file__") for module in modules]
        own = [file for file in files if type(file) is str and file.endswith(".py") and is_own(file)]
        here, chosen, lines = os.getcwd(), [], 0
        own.sort(key=lambda file: (not file.startswith(here), file.count(os.sep)))
        for file in own[:MAX_OWN_FILES]:
            if (lines := lines + len(self.lines(file))) > MAX_OWN_LINES:
                break
            chosen.append(file)
        return chosen

    def _is_running(self, code: CodeType) -> bool:
        file = code.co_filename
        if not self.lines(file):
            return False
        if is_installed(file) or is_in_memory(file):
            return True
        if file not in self._compiled:
            self._compiled[file] = []
            self._compiled[file] += all_code(
                compile("".join(self.lines(file)), file, "exec", dont_inherit=True)
            )
        return code in self._compiled[file]


def is_in_memory(file: str) -> bool:
    """As a notebook's cell is, which has no time of modification."""
    entry = linecache.cache.get(file, ())
    return len(entry) > 1 and entry[1] is None
