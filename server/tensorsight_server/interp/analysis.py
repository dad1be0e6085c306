"""The entry point of the interpreter: analyse a file, and ask what its expressions are."""

import gc
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import cast

from ..project import Project
from ..syntax.outline import lines_of
from ..syntax.source import Positioned, SourceError
from ..syntax.spans import Span
from .checking import CheckingInterpreter, UncalledChecks
from .core.budget import PYTHON_DEPTH, StepBudget
from .core.machine import Machine
from .core.module_cache import module_cache_of, modules_read
from .core.results import Role, Seeds, ShapeEntry
from .core.stack import with_room
from .display.entries import Calls
from .drivers.roots import run_script
from .drivers.seeding import bind_variables, run_observed
from .drivers.uncalled import Uncalled
from .heuristics.definitions import focus_on
from .interpreter import Interpreter
from .python.module_tree import count_parameters

_NO_SEEDS = Seeds()


class Analysis:
    """The result of `analyze`: its reports, and the shape of each expression, named when first asked for."""

    def __init__(self, m: Machine, stamps: dict[Path, object]) -> None:
        assert m.module.parsed
        self.source = m.module.parsed.source
        self.reports = tuple(m.log.reports)
        self.steps, self.exhausted = m.budget.steps, m.budget.exhausted
        self.stamps = stamps  # of the files that it read
        self._focus, self._unexplored = m.focus, m.log.unexplored
        self._calls: dict[object, Calls] = {}
        count = cache(count_parameters)
        for frame in m.log.frames:
            node = frame.function.node if frame.function else None
            self._calls.setdefault(node, Calls(self.source, node, count)).frames.append(frame)
        for stage in m.log.stages:
            function = stage[1].function
            self._calls.setdefault(
                (function and function.node,), Calls(self.source, None, count)
            ).stages.append(stage)

    def covers(self, line: int) -> bool:
        """An analysis with a focus is good for only some lines."""
        if self._focus is None:
            return True
        return line in self._focus.lines and not any(line in lines for lines in self._unexplored)

    def at(self, line: int, column: int) -> ShapeEntry | None:
        """The innermost expression at a position that is, or may be, a tensor, a module or holds some."""
        found = [
            (span, calls, node)
            for calls in self._calls.values()
            if calls.function is None or line in lines_of(calls.function)
            for node in calls.seen
            if line in lines_of(cast(Positioned, node)) and (span := calls.span(node)).contains(line, column)
        ]
        if not found:
            return None
        _, calls, node = min(found, key=lambda item: (_extent(item[0]), bool(item[1].stages)))
        return calls.entry(node)

    def entries(self, roles: Collection[Role] | None = None, lines: range | None = None) -> list[ShapeEntry]:
        """In source order. `lines` are where they end."""
        found: dict[tuple[Span, Role], ShapeEntry] = {}
        for calls in self._calls.values():
            for node in calls.seen:
                role = calls.role(node)
                if roles is not None and role not in roles:
                    continue
                span = calls.span(node)
                if (lines is None or span.end_line in lines) and (span, role) not in found:
                    found[span, role] = calls.entry(node)
        return sorted(found.values(), key=lambda entry: entry.span)


def _extent(span: Span) -> tuple[int, int]:
    return span.end_line - span.line, span.end_column - span.column


@contextmanager
def _without_collection() -> Iterator[None]:
    """Walking the cached syntax trees for garbage would take half of the time. The budget bounds memory."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def analyze(
    project: Project,
    path: Path,
    callers: Iterable[Path] = (),
    seeds: Seeds = _NO_SEEDS,
    focus: int | None = None,
    cancelled: Callable[[], bool] = lambda: False,
    *,
    strict: bool = False,
    only_reports: bool = False,
) -> Analysis:
    """Infer the shapes in a file and find its certain failures. Raises SourceError and Cancelled.

    `callers` are scripts that may call into the file. With `focus`, only what that line needs is run. With
    `strict`, a fault in the interpreter is raised instead of costing one statement. With `only_reports`,
    code in which nothing can be reported is left out, and has no entries.
    """
    sys.setrecursionlimit(max(sys.getrecursionlimit(), PYTHON_DEPTH))
    with project.analysing, _without_collection():
        imports = module_cache_of(project)
        imports.refresh()
        module = imports.load(path)
        parsed = module.parsed
        assert parsed
        imports.align(module)
        budget = StepBudget(len(parsed.source.lines), cancelled)
        if only_reports:
            m: Machine = CheckingInterpreter(imports, module, budget, strict)
        else:
            m = Interpreter(
                imports, module, budget, None if focus is None else focus_on(parsed, focus), strict
            )
        scripts, stamps = [module], dict[Path, object]()

        def run() -> None:
            run_script(m, module, partial(bind_variables, m, module, seeds.variables), seeds.line)
            with budget.for_callers():
                for caller in callers:
                    stamps[caller] = project.stamp(caller)
                    with suppress(SourceError):
                        scripts.append(imports.load(caller))
                        run_script(m, scripts[-1])
                for script in scripts[1:] if not only_reports and focus is None else ():
                    Uncalled(m).run_parents(script)
            (UncalledChecks if only_reports else Uncalled)(m).run()
            run_observed(m, seeds.modules)

        try:
            with_room(run)
        finally:
            imports.give_back()
        return Analysis(m, stamps | {read.path: read.stamp for read in modules_read(scripts)})
