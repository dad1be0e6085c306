"""`copy.copy` and `copy.deepcopy`."""

from ....values import Seq, Tensor, TorchLayer, Value
from ...core.containers import Dict, Entries, ItemRun, List
from ...core.machine import Machine
from ...core.natives import native
from ...core.objects import MODULE, Object


@native("copy.copy")
def shallow_copy(m: Machine, value: Value) -> Value:
    return _copy(m, value, {}, deep=False)


@native("copy.deepcopy")
def deep_copy(m: Machine, value: Value) -> Value:
    return _copy(m, value, {}, deep=True)


def _copy(m: Machine, value: Value, copies: dict[int, Value], deep: bool, top: bool = True) -> Value:
    if id(value) in copies or not (deep or top):
        return copies.get(id(value), value)
    m.budget.spend()

    def inner(held: Value) -> Value:
        return _copy(m, held, copies, deep, top=False)

    if isinstance(value, Object | List | Dict):
        made = (
            Object(value.cls, value.ancestors, made_at=value.made_at, names=list(value.names))
            if isinstance(value, Object)
            else List(value.kind) if isinstance(value, List) else Dict()
        )  # fmt: skip
        copies[id(value)] = made
        m.budget.layers_built += isinstance(value, Object) and value.is_a(MODULE)
        for name, held in list(value.attributes.items()):
            m.trail.write(made.attributes, name, inner(held))
        return made
    if isinstance(value, Seq):
        return Seq(tuple(map(inner, value.items)), value.kind, value.fields)
    if isinstance(value, ItemRun):
        return ItemRun(tuple(map(inner, value.items)), value.count, value.index)
    if isinstance(value, Entries):
        return Entries({key: inner(held) for key, held in value.known.items()}, value.others)
    if isinstance(value, TorchLayer):
        return TorchLayer(
            value.name, value.settings, {key: inner(held) for key, held in value.tensors.items()}
        )
    current = m.current(value)
    return current.copy() if isinstance(current, Tensor) else value
