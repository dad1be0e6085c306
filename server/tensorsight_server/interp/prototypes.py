"""A configuration is built once, kept with its class, and copied for each class that takes it.

Building one from a library runs far more code than the layers that read it.
"""

from collections.abc import Callable
from dataclasses import replace

from ..values import Value
from .machine import Machine, Root
from .objects import Class, Object
from .state import Trail


def copy_of(m: Machine, cls: Class, build: Callable[[], Value]) -> Value:
    """The present entry point takes over the sizes of the copy, and whatever was assumed to build it."""
    if cls.prototype is None:
        saved = m.root, m.trail
        m.root, m.trail = (
            Root(m.root.evidence),
            Trail(),
        )  # so that the end of this entry point undoes none of it
        try:
            cls.prototype = build(), m.root
        finally:
            m.root, m.trail = saved
    made, root = cls.prototype
    m.root.facts.update(root.facts)
    m.root.settings.update(root.settings)
    m.root.symbols.update(root.symbols | m.root.symbols)
    m.root.assumed |= root.assumed
    return (
        replace(made, attributes=dict(made.attributes), names=list(made.names))
        if isinstance(made, Object)
        else made
    )
