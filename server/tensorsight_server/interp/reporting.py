"""Turns problems into reports. Every report passes through here, and only certain ones come out."""

import ast
from collections.abc import Iterable

from ..dims import Dim
from ..rules import Problem
from ..rules.op import explain
from .machine import CallSite, Machine, Raised
from .results import Report


def report(m: Machine, problem: Problem, site: CallSite) -> None:
    """Raises `Raised` for an error that the code is about to handle."""
    if problem.severity == "error" and m.trying and problem.only_for is None:
        raise Raised
    if not m.is_certain():
        return
    location = (None if problem.argument is None else site.locate(problem.argument)) or site.location
    assert location
    if any(known.location == location for known in m.reports):
        return
    calls = tuple(frame.site.location for frame in m.frame.stack() if frame.site and frame.site.location)
    notes = tuple((note.location, note.note) for note in problem.notes if note.location)
    m.reports.append(
        Report(problem.code, problem.severity, problem.message, location, notes, calls[::-1], problem)
    )


def report_error(m: Machine, code: str, message: str, node: ast.AST, sizes: Iterable[Dim] = ()) -> None:
    """For a failure of Python itself. `sizes` are those that it rests on."""
    sizes = tuple(sizes)
    if not any(size.guessed for size in sizes):
        notes = tuple(dict.fromkeys(note for size in sizes if (note := explain(size))))
        report(m, Problem(code, "error", message, None, notes), CallSite(m.frame.scope.module, node, m.modes))
