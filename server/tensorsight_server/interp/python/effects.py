"""What code that is not followed may have done to the objects that it was given."""

from ...rules import as_guess
from ...values import NONE, Tensor, TorchLayer, Unknown, Value
from ..core.containers import CONTENT, Dict, Entries, List
from ..core.machine import Machine
from ..core.objects import LAYER, MODULE, OPAQUE, Object
from ..core.sequences import some_items
from .attributes import set_any_attribute
from .module_tree import is_module, move, walk
from .rule_bridge import layer_of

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


def doubt_layers(m: Machine, value: Value) -> None:
    """Any of a module's layers and weights may have been replaced, so their sizes become guesses."""
    for _, module, _ in list(walk(value)) if isinstance(value, Object) and value.is_a(MODULE) else ():
        if layer := layer_of(m, module):
            m.trail.write(module.attributes, LAYER, _guessed(layer))
        for name, held in list(module.attributes.items()):
            if isinstance(held, Tensor):
                m.trail.write(module.attributes, name, as_guess(m.current(held)))


def _guessed(layer: Value) -> Value:
    if not isinstance(layer, TorchLayer):
        return as_guess(layer)
    settings = {name: _guessed(held) for name, held in layer.settings.items()}
    return TorchLayer(layer.name, settings, {name: as_guess(held) for name, held in layer.tensors.items()})


def is_building(m: Machine) -> bool:
    """Whether a module's constructor is running. A layer that it stores under some name is a new one."""
    return any(is_module(frame.owner) for frame in m.frame.stack() if isinstance(frame.owner, Object))
