"""What code that is not followed may have done to the objects that it was given."""

from ...values import NONE, Unknown, Value
from ..core.containers import CONTENT, Dict, Entries, List
from ..core.machine import Machine
from ..core.objects import MODULE, OPAQUE, Object
from ..core.sequences import some_items
from .attributes import set_any_attribute
from .module_tree import move

_CHANGED = Unknown("code that is not followed may have changed it")


def forget(m: Machine, value: Value) -> None:
    if isinstance(value, List):
        m.set_items(value, some_items(_CHANGED))
    elif isinstance(value, Dict):
        m.trail.write(value.attributes, CONTENT, Entries({}, _CHANGED))
    elif isinstance(value, Object) and not value.is_a(MODULE):
        set_any_attribute(m, value, _CHANGED)


def forget_placement(m: Machine, value: Value) -> None:
    """A module may have been moved to another device or dtype."""
    if isinstance(value, Object) and value.is_a(MODULE):
        m.trail.write(value.attributes, OPAQUE, NONE)
        move(m, value, "to", (_CHANGED,), {})
