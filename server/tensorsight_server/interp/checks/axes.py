"""What the warnings know of an axis beyond its size: which axis it is, and whether it is longer than 1."""

from ...dims import Dim, Name, at_most, bounds
from ..core.machine import Machine
from ..core.path import Evidence


def _identity(dim: Dim) -> object:
    """The first name that a number was given, or else the axis that it was read from."""
    while dim.name and isinstance(name := dim.names()[0], Name):
        dim = name.definition
        if isinstance(dim.spelling, int) and dim.origin is None:
            return name
    return id(dim) if isinstance(dim.spelling, int) else dim.spelling


def first_name(dim: Dim) -> str | None:
    """What a number was called where it was written."""
    identity = _identity(dim)
    return identity.label if isinstance(identity, Name) else None


def same_axis(left: Dim, right: Dim) -> bool:
    """`n_queries` and `n_keys` are two axes even when both are 8."""
    return left.form == right.form and (left.value is None or _identity(left) == _identity(right))


def name_of(m: Machine, dim: Dim) -> str | None:
    """Its own name, one that this function read from a shape, or the argument of the layer that set it."""
    names = (alias.name for alias in (dim, *m.frame.aliases) if alias.name and same_axis(alias, dim))
    return next(names, dim.origin and dim.origin.argument)


def is_long(m: Machine, dim: Dim) -> bool:
    """Whether an axis is longer than 1, at least at times, as what an episode collects is.

    A size that is only a name counts in code that no script calls. Where one does, its sizes may all be 1,
    and losing sight of them must not bring a warning.
    """
    if dim.guessed or at_most(dim, 1):
        return False
    if at_most(2, dim) or all(root.counts for root in dim.symbols()):
        return True
    if not all(root.label for root in dim.symbols()):
        return False
    if m.root.evidence is Evidence.SCRIPT:
        return bounds(dim) is not None
    running = {frame.function.node for frame in m.frame.stack() if frame.function}
    return not any(
        frame.root.evidence is Evidence.SCRIPT and frame.function and frame.function.node in running
        for frame in m.log.frames
    )
