"""Rebuilds objects that exist in a real process from their records, without running any constructor."""

from ...values import NONE, Const, Int, Mapping, Seq, Tensor, TorchLayer, Unknown, Value, truth
from ..core.containers import CONTENT, Entries, Keywords
from ..core.machine import Machine
from ..core.objects import BUFFERS, LAYER, MODULE, OPAQUE, Class, External, Module, Object
from ..core.results import LiveModule, LiveName
from ..library.pytorch.containers import MODULE_DICT, MODULE_LIST, SEQUENTIAL, set_children
from ..python.assignment import name_size
from ..python.attributes import ancestors_of
from ..python.classes import new_object
from ..python.scopes import import_module, module_attribute

# Constructor arguments that a built-in layer keeps only in its children.
_KEPT_BY_CHILDREN = {
    "d_model": "self_attn.embed_dim",
    "nhead": "self_attn.num_heads",
    "batch_first": "self_attn.batch_first",
    "dim_feedforward": "linear1.out_features",
    "encoder_layer": "layers.0",
    "decoder_layer": "layers.0",
    "norm": "norm",
}


class LiveObjects:
    """One record gives one object, however often it occurs."""

    def __init__(self, m: Machine, main: Module) -> None:
        self.m, self.main = m, main
        self._made: dict[LiveModule, Object] = {}

    def value(self, value: Value) -> Value:
        if isinstance(value, LiveModule):
            return self._made.get(value) or self._object(value)
        if isinstance(value, LiveName):
            return self.find(value.name)
        if isinstance(value, Mapping):
            return self.m.new_dict(Entries({key: self.value(held) for key, held in value.items}))
        if isinstance(value, Seq):
            items = tuple(map(self.value, value.items))
            return self.m.new_list(items) if value.kind == "list" else Seq(items, value.kind, value.fields)
        return value.copy() if isinstance(value, Tensor) else value

    def named(self, name: str, value: Value, owner: object) -> Value:
        return Int(name_size(value.dim, name, None, owner)) if isinstance(value, Int) else self.value(value)

    def find(self, qualified: str) -> Value:
        home, _, name = qualified.rpartition(".")
        if home in ("", "builtins"):
            return External(name)
        module = self.main if home == "__main__" else import_module(self.m, self.main, home)
        found = (
            module_attribute(self.m, module, name)
            if isinstance(module, Module)
            else self.m.find_attribute(module, name)
        )
        return found or Unknown(f"`{qualified}` was not found")

    def _object(self, live: LiveModule) -> Object:
        m, cls = self.m, self.find(live.class_name)
        if isinstance(cls, Class | External):
            ancestors = ancestors_of(cls)
        else:
            cls = External(live.class_name.rpartition(".")[2])
            ancestors = (cls, External(MODULE)) if live.children or live.tensors else (cls,)
        made = self._made[live] = new_object(m, cls, ancestors)
        made.made_at = None
        settings = {name: self.named(name, held, made) for name, held in live.settings.items()}
        children = {name: self.value(child) for name, child in live.children.items()}
        if made.is_a("<layer>"):
            self._build_layer(made, live, settings)
        else:
            buffers = [name for name, held in live.tensors.items() if getattr(held, "kind", "") == "tensor"]
            made.attributes[BUFFERS] = Seq(tuple(map(Const, buffers)), "list")
            made.attributes.update({name: self.value(held) for name, held in live.tensors.items()})
        made.attributes.update({**settings, OPAQUE: NONE})
        if not children and (made.is_a(MODULE_LIST) or made.is_a(MODULE_DICT)):  # of parameters
            children = {name: made.attributes[name] for name in live.tensors}
        if made.is_a(SEQUENTIAL) or made.is_a(MODULE_LIST):
            set_children(m, made, tuple(children.values()), tuple(children))
        elif made.is_a(MODULE_DICT):
            made.attributes[CONTENT] = Entries({Const(name): child for name, child in children.items()})
        elif not made.is_a("<layer>") or isinstance(cls, Class):
            made.attributes.update(children)
        return made

    def _build_layer(self, made: Object, live: LiveModule, settings: Keywords) -> None:
        arguments = {
            name: self.value(held) for name, path in _KEPT_BY_CHILDREN.items() if (held := _at(live, path))
        }
        if "bias" in live.tensors:
            arguments["bias"] = truth(live.tensors["bias"] != NONE)
        self.m.call(External("<layer>.__init__"), (made,), arguments | settings)
        if isinstance(layer := made.attributes.get(LAYER), TorchLayer):
            tensors = {name: self.value(_at(live, name) or held) for name, held in layer.tensors.items()}
            made.attributes[LAYER] = TorchLayer(layer.name, layer.settings, tensors)


def _at(live: LiveModule, path: str) -> Value | None:
    name, _, rest = path.partition(".")
    if rest:
        return _at(live.children[name], rest) if name in live.children else None
    return live.settings.get(name) or live.tensors.get(name) or live.children.get(name)
