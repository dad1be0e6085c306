"""Instances of modelled classes, of which only some attributes are known."""

from ....values import NONE, Value
from ...core.containers import Keywords
from ...core.machine import Machine
from ...core.natives import model_class, native
from ...core.objects import OPAQUE, External, Object
from ...python.attributes import ancestors_of


def remember(m: Machine, owner: Object, fields: dict[str, Value]) -> Value:
    for name, value in {**fields, OPAQUE: NONE}.items():
        m.trail.write(owner.attributes, name, value)
    return NONE


def instance_of(cls: External, fields: Keywords) -> Object:
    return Object(cls, ancestors_of(cls), dict(fields))


def opaque_class(name: str) -> None:
    """Models a class whose constructor's arguments do not matter."""
    model_class(name)
    native(f"{name}.__init__")(lambda m, made, /, *args, **kwargs: remember(m, made, {}))
