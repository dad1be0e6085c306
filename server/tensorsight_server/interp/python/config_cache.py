"""A configuration is built once, kept with its class, and copied for each class that takes or makes one.

Building one from a library runs far more code than the layers that read it.
"""

from collections.abc import Callable
from dataclasses import replace

from ...values import Const, Int, Scalar, Unknown, Value
from ..core.machine import Machine
from ..core.objects import MODULE, Class, Object
from ..core.path import Evidence, Root
from ..core.trail import Trail


def fill_blank(m: Machine, cls: Class, instance: Object, initialise: Callable[[], None]) -> None:
    """For an instance that is given no arguments. A script builds each anew: it may have changed a global."""
    home = cls.scope.module
    is_shared = home.package and not m.owns(home) and m.root.evidence > Evidence.RUN
    if not is_shared or instance.is_a(MODULE):
        initialise()
    elif cls.blank is None:
        initialise()
        if all(map(_is_constant, instance.attributes.values())):
            cls.blank = dict(instance.attributes)
    else:
        m.path.may_raise()
        for name, value in cls.blank.items():
            m.trail.write(instance.attributes, name, value)


def _is_constant(value: Value) -> bool:
    return value.dim.value is not None if isinstance(value, Int) else type(value) in (Const, Scalar, Unknown)


def copy_of(m: Machine, cls: Class, build: Callable[[], Value]) -> Value:
    """The present entry point takes over the sizes of the copy, and whatever was assumed to build it."""
    if cls.made_up is None:
        # With a trail of its own, the end of this entry point undoes none of it.
        path = replace(m.path, root=Root(m.root.evidence), trail=Trail(), is_isolated=True)
        with m.diverted(path, m.frame):
            cls.made_up = build(), m.root
    made, root = cls.made_up
    m.root.facts.update(root.facts)
    m.root.settings.update(root.settings)
    m.root.symbols.update(root.symbols | m.root.symbols)
    m.root.assumed |= root.assumed
    m.root.takes_defaults |= root.takes_defaults
    return (
        replace(made, attributes=dict(made.attributes), names=list(made.names))
        if isinstance(made, Object)
        else made
    )
