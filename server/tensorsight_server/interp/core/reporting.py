"""Turns problems into reports. Every report passes through here, and only certain ones come out."""

import ast
from collections.abc import Iterable

from ...dims import Dim, OriginKind, SizeOrigin
from ...rules import Problem
from ...rules.core.wording import explain
from .machine import Machine
from .objects import Module
from .path import Evidence, Raised
from .results import Report
from .sites import CallSite


class StageSite(CallSite):
    """A layer that a Sequential runs. Messages quote the layer, and are shown on the call that fails."""

    __slots__ = ("call",)

    def __init__(self, module: Module, node: ast.AST, call: CallSite) -> None:
        super().__init__(module, node, call.modes, (), call.owner)
        self.callee = node
        self.call: CallSite = call.call if isinstance(call, StageSite) else call


def report(m: Machine, problem: Problem, site: CallSite) -> None:
    """Raises `Raised` for an error that the code is about to handle."""
    if problem.severity == "error" and m.path.trying and problem.only_for is None:
        raise Raised
    if m.is_certain():
        _record(m, problem, site)


def report_misuse(m: Machine, problem: Problem, site: CallSite) -> None:
    """For a warning that rests on no size, and so holds on every turn of a loop and inside a `try`."""
    root, path = m.root, m.path
    is_real = root.evidence not in (Evidence.RUN, Evidence.WHAT_IF) and not (root.guess or root.assumed)
    if is_real and not path.is_undecided:
        _record(m, problem, site)


def _record(m: Machine, problem: Problem, site: CallSite) -> None:
    location = (None if problem.argument is None else site.locate(problem.argument)) or site.location
    assert location
    notes = tuple(note for note in problem.notes if note.location)
    if isinstance(site, StageSite):
        notes = (SizeOrigin.of_kind(location, OriginKind.FAILING_LAYER), *notes)
        location = site.call.location or location
    same = [known for known in m.log.reports if known.location == location]
    if any(known.severity in ("error", problem.severity) for known in same):
        return
    m.log.reports[:] = [known for known in m.log.reports if known not in same]
    calls = tuple(frame.site.location for frame in m.frame.stack() if frame.site and frame.site.location)
    m.log.reports.append(
        Report(problem.code, problem.severity, problem.message, location, notes, calls[::-1], problem)
    )
    if m.is_awaited():
        m.log.awaited.append(m.log.reports[-1])


def report_error(m: Machine, code: str, message: str, node: ast.AST, sizes: Iterable[Dim] = ()) -> None:
    """For a failure of Python itself. `sizes` are those that it rests on."""
    sizes = tuple(sizes)
    if not any(size.guessed for size in sizes):
        notes = tuple(dict.fromkeys(note for size in sizes if (note := explain(size))))
        report(
            m,
            Problem(code, "error", message, None, notes),
            CallSite(m.frame.scope.module, node, m.path.modes),
        )
