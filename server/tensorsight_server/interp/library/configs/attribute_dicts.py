"""Dicts whose keys are also attributes: Lightning's `hparams`, and EasyDict."""

from ....values import NONE, Value
from ...core.containers import CONTENT, Dict, Entries, List
from ...core.machine import Machine
from ...core.natives import members, model_class, native
from ...core.objects import External, Object
from ...python.attributes import ABSENT
from ...python.classes import new_object
from ...python.subscripts import entries_of, entry
from ..stdlib import mappings
from .loading import each_dict

ATTRIBUTE_DICT, _EASY = "lightning.AttributeDict", "easydict.EasyDict"

model_class(ATTRIBUTE_DICT, "dict")
model_class(_EASY, "dict")
native(f"{ATTRIBUTE_DICT}.__setattr__")(mappings.set_item)


def attribute_dict(m: Machine, entries: Entries, kind: str = ATTRIBUTE_DICT) -> Object:
    made = new_object(m, External(kind))
    m.trail.write(made.attributes, CONTENT, entries)
    return made


@native(f"{ATTRIBUTE_DICT}.__getattr__", f"{_EASY}.__getattr__")
def attribute(m: Machine, owner: Object, name: Value) -> Value:
    return entry(m, entries_of(owner), name) or ABSENT


def _nested(m: Machine, value: Value) -> Value:
    def converted(held: Value) -> Value:
        return attribute_dict(m, held.entries, _EASY) if isinstance(held, Dict) else held

    return each_dict(m, value, converted) if isinstance(value, Dict | List) else value


@native(*members(_EASY, "__init__ update"))
def fill(m: Machine, owner: Object, source: Value = NONE, /, **kwargs: Value) -> Value:
    return mappings.update(m, owner, _nested(m, mappings.make_dict(m, source, **kwargs)))


@native(*members(_EASY, "__setattr__ __setitem__"))
def store(m: Machine, owner: Object, name: Value, value: Value) -> Value:
    return mappings.set_item(m, owner, name, _nested(m, value))
