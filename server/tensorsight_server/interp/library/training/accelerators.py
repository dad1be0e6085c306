"""Accelerate and Lightning Fabric: they move a model and its batches to some device, and wrap `backward`."""

from ....values import NONE, Seq, Unknown, Value
from ...core.machine import Machine
from ...core.natives import ALIASES, REPLACED, gives, members, native
from ...core.objects import Context, Object
from ...python.module_tree import is_module, move
from ..pytorch.loaders import LOADER, MOVED
from ..stdlib.copies import shallow_copy
from ..stdlib.instances import opaque_class
from .hyperparameters import manual_backward

_ACCELERATOR, _FABRIC = "accelerate.Accelerator", "lightning.Fabric"
_CHOSEN = Unknown("it is chosen when the script is launched")

REPLACED.add(_ACCELERATOR)
opaque_class(_ACCELERATOR)
opaque_class(_FABRIC)
ALIASES.update(dict.fromkeys(members("lightning.fabric lightning.fabric.fabric", "Fabric"), _FABRIC))
gives(
    NONE,
    *members(
        f"{_ACCELERATOR} {_FABRIC}", "print log clip_gradients clip_grad_value_ barrier wait_for_everyone"
    ),
)
gives(
    Context(), *members(_ACCELERATOR, "accumulate no_sync main_process_first"), f"{_FABRIC}.no_backward_sync"
)
gives(Context({"autocast": None}), *members(f"{_ACCELERATOR} {_FABRIC}", "autocast"))
native(*members(f"{_ACCELERATOR} {_FABRIC}", "backward"))(manual_backward)


def _prepared(m: Machine, value: Value) -> Value:
    if isinstance(value, Object) and is_module(value):
        move(m, value, "to", (_CHOSEN,), {})
    elif isinstance(value, Object) and value.is_a(LOADER):
        value = shallow_copy(m, value)
        m.trail.write(getattr(value, "attributes", {}), MOVED, NONE)
    return value


@native(
    *members(_ACCELERATOR, "prepare prepare_model prepare_data_loader"),
    *members(_FABRIC, "setup setup_module setup_dataloaders"),
)
def prepare(m: Machine, owner: Value, first: Value, /, *others: Value, **options: Value) -> Value:
    prepared = tuple(_prepared(m, value) for value in (first, *others))
    return Seq(prepared) if others else prepared[0]


@native(f"{_ACCELERATOR}.unwrap_model")
def unwrap(m: Machine, owner: Value, model: Value, **options: Value) -> Value:
    return model
