"""nn.Module itself, and the instances of built-in layer classes, whose rules are elsewhere."""

import ast
from collections.abc import Callable, Iterable

from .... import rules
from ....dims import Dim, unknown_size
from ....rules.catalog import LAYERS
from ....rules.layers.methods import with_attribute
from ....values import BOOL, FALSE, NONE, TRUE, Const, Seq, Tensor, TorchLayer, Unknown, Value
from ...checks.resizing import note_built
from ...core.constants import TEXT, text_of
from ...core.containers import ANY_KEYWORDS, Entries, ItemRun, Items, Keywords
from ...core.machine import Machine
from ...core.natives import NATIVES, gives, members, model_class, native, native_property
from ...core.objects import BUFFERS, LAYER, MODULE, OPAQUE, Bound, External, Function, Native, Object
from ...core.path import Evidence
from ...core.reporting import report
from ...python.attributes import is_layer_class, set_any_attribute, set_attribute
from ...python.effects import doubt_layers, is_building
from ...python.module_tree import is_module, members_of, move, parameters_of, walk
from ...python.rule_bridge import call_layer, layer_of, operands
from .hooks import HOOKS, call_with_hooks

_MOVES = (
    "to",
    "to_empty",
    "cpu",
    "cuda",
    "xpu",
    "float",
    "double",
    "half",
    "bfloat16",
    "type",
    "requires_grad_",
)
_CHANGING_METHODS = frozenset(["train", "eval", "add_module", *_MOVES])
_SETTINGS = frozenset(
    ["weight", "requires_grad", *(name for cls in LAYERS.values() for name in cls.defaults)]
)
_STACKS = ("torch.nn.TransformerEncoder", "torch.nn.TransformerDecoder")

model_class(MODULE)
model_class("<layer>", MODULE)
gives(
    NONE, *members(MODULE, "__init__ zero_grad"), *members("<layer>", "reset_parameters flatten_parameters")
)
gives(
    Unknown("a module's state and hooks are not followed"),
    *members(MODULE, "buffers named_buffers"),
    *members(MODULE, "register_full_backward_hook compile"),
    *members(MODULE, "_register_load_state_dict_pre_hook register_load_state_dict_pre_hook"),
)


@native(f"{MODULE}.state_dict")
def state(m: Machine, module: Value, /, *args: Value, **kwargs: Value) -> Value:
    """The parameters. Buffers and whatever else a module saves are among the keys that are not known."""
    known: dict[Value, Value] = {}
    for name, held, count in (
        parameters_of(module) if isinstance(module, Object) and not (args or kwargs) else ()
    ):
        if isinstance(held := m.current(held), Tensor) and count and count.value == 1:
            known[Const(name)] = Tensor(held.shape, held.dtype, held.device, False, True, held.layout)
    return m.new_dict(Entries(known, Unknown("it is not known to be a parameter")))


@native(f"{MODULE}.forward")
def missing_forward(m: Machine, module: Object, /, *args: Value, **kwargs: Value) -> Value:
    return Unknown(f"the `forward` of `{module.class_name}` is not known")


@native(f"{MODULE}.__call__")
def call_module(m: Machine, module: Value, /, *args: Value, **kwargs: Value) -> Value:
    site = m.site
    if isinstance(module, Object) and HOOKS in module.attributes:
        return call_with_hooks(m, module, args, kwargs, site)
    return m.call(m.attribute(module, "forward"), args, kwargs, site)


@native("<layer>.__init__")
def build(m: Machine, module: Object, /, *args: Value, **kwargs: Value) -> Value:
    name = next(
        cls.name for cls in module.ancestors if isinstance(cls, External) and is_layer_class(cls.name)
    )
    if rules.is_layer(name) and ANY_KEYWORDS not in kwargs and ItemRun not in map(type, args):
        site = m.site
        outcome = rules.call_function(site, name, *operands(m, args, kwargs))
        for problem in outcome.problems:
            report(m, problem, site)
        if isinstance(outcome.value, TorchLayer):
            m.trail.write(module.attributes, LAYER, outcome.value)
            note_built(m, module, site, args, kwargs)
            norm = (*args[2:3], kwargs.get("norm"))[0]
            if name in _STACKS and isinstance(norm, Object):
                m.trail.write(module.attributes, "norm", norm)
    return NONE


def _layer_method(name: str) -> Callable[..., Value]:
    def model(m: Machine, module: Value, /, *args: Value, **kwargs: Value) -> Value:
        if not isinstance(module, Object):
            return Unknown("the layer is not known")
        if "norm" in module.attributes and (layer := layer_of(m, module)) and layer.name in _STACKS:
            return _normalised(m, module, layer, args, kwargs)
        return call_layer(m, module, name, args, kwargs, m.site)

    return model


def _normalised(m: Machine, stack: Object, layer: TorchLayer, args: Items, kwargs: Keywords) -> Value:
    """A Transformer stack's last step may be any module, which no rule can call."""
    site, norm = m.site, stack.attributes["norm"]
    blocks = Object(stack.cls, stack.ancestors, {LAYER: with_attribute(layer, "norm", NONE)})
    output = call_layer(m, blocks, "forward", args, kwargs, site)
    return output if norm == NONE else m.call(norm, (output,), {}, site.with_operands(()))


def _mover(name: str) -> Callable[..., Value]:
    def model(m: Machine, module: Value, /, *args: Value, **kwargs: Value) -> Value:
        if isinstance(module, Object):
            hidden = kwargs.get(ANY_KEYWORDS)
            move(m, module, "to" if hidden else name, (hidden,) if hidden else args, {} if hidden else kwargs)
        return module

    return model


NATIVES.update({f"<layer>.{name}": _layer_method(name) for name in ("forward", "_conv_forward")})
NATIVES.update({f"{MODULE}.{name}": _mover(name) for name in _MOVES})


@native(f"{MODULE}.share_memory")
def unchanged(m: Machine, module: Value) -> Value:
    return module


@native(f"{MODULE}.apply")
def apply_to_each(m: Machine, module: Value, fn: Value) -> Value:
    """Most such functions only fill in weights. Those are not run, since no shape depends on them."""
    if isinstance(module, Object) and _changes_layers(fn):
        for _, current, _ in reversed(list(walk(module))):
            m.call(fn, (current,))
    return module


def _changes_layers(function: Value) -> bool:
    if isinstance(function, Bound):
        return _changes_layers(function.function)
    if isinstance(function, Native):
        return _changes_layers(function.wrapped or function.attributes.get("func", NONE))
    return isinstance(function, Function) and any(
        node.attr in (_SETTINGS if isinstance(node.ctx, ast.Store) else _CHANGING_METHODS)
        for node in ast.walk(function.node)
        if isinstance(node, ast.Attribute)
    )


@native(f"{MODULE}.train")
def train(m: Machine, module: Value, mode: Value = TRUE) -> Value:
    for _, current, _ in walk(module) if isinstance(module, Object) else ():
        m.trail.write(current.attributes, "training", mode)
    return module


@native(f"{MODULE}.eval")
def evaluate(m: Machine, module: Value) -> Value:
    return train(m, module, FALSE)


@native_property(f"{MODULE}.training")
def is_training(m: Machine, module: Object) -> Value:
    return TRUE if m.root.evidence is Evidence.SCRIPT and OPAQUE not in module.attributes else BOOL


@native(*members(MODULE, "add_module register_module register_parameter"))
def add_member(m: Machine, module: Value, name: Value, value: Value = NONE, **named: Value) -> Value:
    value = next(iter(named.values()), value)
    if (text := text_of(name)) is not None:
        set_attribute(m, module, text, value)
    elif isinstance(module, Object):
        if not is_building(m):
            doubt_layers(m, module)
        set_any_attribute(m, module, value)
        m.trail.write(module.attributes, f"member {len(module.attributes)}", value)
    return NONE


@native(f"{MODULE}.register_buffer")
def register_buffer(m: Machine, module: Value, name: Value, tensor: Value, persistent: Value = TRUE) -> Value:
    if isinstance(module, Object):
        known = module.attributes.get(BUFFERS, Seq(()))
        m.trail.write(module.attributes, BUFFERS, Seq((*known.items, name), "list"))
    return add_member(m, module, name, tensor)


def _listed(m: Machine, found: Iterable[tuple[str, Value, Dim | None]], named: bool) -> Value:
    items: Items = ()
    for name, value, count in found:
        is_one = count is not None and count.value == 1 and not isinstance(value, Unknown)
        item = Seq((Const(name) if is_one else TEXT, m.current(value))) if named else m.current(value)
        items += (item if is_one else ItemRun((item,), count or unknown_size()),)
        m.budget.spend()
    return m.new_list(items, "iterator")


def _lister(
    source: Callable[[Object], Iterable[tuple[str, Value, Dim | None]]], named: bool
) -> Callable[..., Value]:
    def model(m: Machine, module: Value, /, *args: Value, **kwargs: Value) -> Value:
        if not isinstance(module, Object) or args or kwargs:
            return Unknown("it is listed in a way that is not followed")
        return _listed(m, source(module), named)

    return model


def _children(module: Object) -> Iterable[tuple[str, Value, Dim | None]]:
    """A module that is held twice is listed once."""
    seen: set[int] = set()
    for name, held, count in members_of(module):
        if is_module(held) and id(held) not in seen:
            seen.add(id(held))
            yield name, held, count


for _name, _source in (("parameters", parameters_of), ("children", _children), ("modules", walk)):
    NATIVES[f"{MODULE}.{_name}"] = _lister(_source, named=False)
    NATIVES[f"{MODULE}.named_{_name}"] = _lister(_source, named=True)
