"""Keeps what goes wrong inside a call into an installed package from silencing the rest of the script.

If the call had to assume something, or ran out of steps, its result is unknown and whatever it was given may
have changed. The script then goes on as certain as it was. Hovers prefer the assumed result, and keep it.
"""

from collections.abc import Callable, Iterable

from tensorsight.trace.paths import installed_as

from ...values import Unknown, Value
from ..core.budget import OutOfBudget
from ..core.machine import Machine
from ..core.objects import Module
from ..core.path import Evidence
from .effects import doubt_layers, forget, forget_placement

_NOT_CERTAIN = Unknown("it comes from a call into a package that could not be followed with certainty")


def is_confined(m: Machine, home: Module) -> bool:
    """Whether a call from the running code into this file crosses into an installed package."""
    if not m.only_reports or m.root.assumed or m.root.evidence is not Evidence.SCRIPT:
        return False
    caller = m.frame.scope.module
    return (
        home.package not in ("", caller.package) and _is_installed(m, home) and not _is_installed(m, caller)
    )


def _is_installed(m: Machine, module: Module) -> bool:
    is_outside = not any(map(module.path.is_relative_to, m.imports.project.roots))
    return not m.owns(module) and (is_outside or bool(installed_as(module.path)))


def confined(m: Machine, given: Iterable[Value], run: Callable[[], Value]) -> Value:
    mark = m.trail.mark()
    try:
        with m.budget.reserving():
            result = run()
        if not m.root.assumed:
            return result
    except OutOfBudget:
        m.trail.undo(mark)
        m.path.pending = None
    m.root.assumed = False
    m.path.may_raise()
    for value in given:
        forget(m, value)
        forget_placement(m, value)
        doubt_layers(m, value)
    return _NOT_CERTAIN
