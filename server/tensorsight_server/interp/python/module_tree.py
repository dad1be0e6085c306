"""Walking a module's children, parameters and buffers."""

from collections.abc import Callable, Iterator

from ... import rules
from ...dims import ONE, ZERO, Dim, product
from ...values import Const, Int, Seq, Tensor, TorchLayer, Unknown, Value
from ..checks import registration
from ..core.constants import text_of
from ..core.containers import CONTENT, Dict, Entries, ItemRun, Keywords, List
from ..core.joining import options
from ..core.machine import Machine
from ..core.objects import BUFFERS, BUILT, LAYER, MODULE, OPAQUE, Class, Object
from ..core.results import ModuleInfo
from .rule_bridge import call_layer, layer_of, operands

_MAIN_SETTINGS = 2


def is_module(value: Value) -> bool:
    return isinstance(value, Object) and value.is_a(MODULE)


def as_parameter(value: Value) -> Value:
    """What a `ParameterList` or a `ParameterDict` makes of the tensors that it is given."""
    if isinstance(value, ItemRun):
        return ItemRun(tuple(map(as_parameter, value.items)), value.count, value.index)
    if not isinstance(value, Tensor) or value.kind == "parameter":
        return value
    return Tensor(
        value.shape, value.dtype, value.device, None, True, value.layout, value.guessed, "parameter"
    )


def members_of(module: Object) -> Iterator[tuple[str, Value, Dim | None]]:
    """What a module holds, by name, each with how many there are of it; None where that is not known."""
    content = module.attributes.get(CONTENT)
    if isinstance(content, Seq):
        yield from _numbered(content.items, ONE, content.fields)
    elif isinstance(content, Entries):
        yield from ((text_of(key) or "", held, ONE) for key, held in content.known.items())
        yield from [("", content.others, None)] if content.others else ()
    for name, held in module.attributes.items():
        if not name.startswith("<"):
            choices = options(held)
            yield from ((name, choice, ONE if len(choices) == 1 else None) for choice in choices)


def _numbered(
    items: tuple[Value, ...], count: Dim | None, names: tuple[str, ...]
) -> Iterator[tuple[str, Value, Dim | None]]:
    for at, item in enumerate(items):
        if isinstance(item, ItemRun):
            yield from _numbered(item.items, count and count * item.count, ())
        else:
            choices = options(item)
            name = "".join(names[at : at + 1]) or str(at)
            yield from ((name, choice, count if len(choices) == 1 else None) for choice in choices)


def walk(module: Object) -> Iterator[tuple[str, Object, Dim | None]]:
    """The module and all below it, each once, with its dotted name and how many there are of it."""
    seen: set[Object] = set()
    waiting: list[tuple[str, Object, Dim | None]] = [("", module, ONE)]
    while waiting:
        path, current, count = waiting.pop()
        if current not in seen:
            seen.add(current)
            yield path, current, count
            children = [(key, held, more) for key, held, more in members_of(current) if is_module(held)]
            for key, held, more in reversed(children):
                assert isinstance(held, Object)
                waiting.append((f"{path}.{key}" if path else key, held, count and more and count * more))


def parameters_of(module: Object) -> Iterator[tuple[str, Value, Dim | None]]:
    """An `Unknown` stands for parameters that may be there."""
    seen: set[int] = set()
    for path, current, count in walk(module):
        layer = current.attributes.get(LAYER)
        own = (
            [(name, held, ONE) for name, held in rules.parameters(layer).items()]
            if isinstance(layer, TorchLayer)
            else []
        )
        own += [member for member in members_of(current) if _may_be_parameter(member[1])]  # type: ignore[misc]
        if (
            BUILT not in current.attributes
            or OPAQUE in current.attributes
            or (current.is_a("<layer>") and not isinstance(layer, TorchLayer))
        ):
            yield path, Unknown("some of its layers are not known"), None
        for name, held, more in own:
            if id(held) not in seen:
                seen.add(id(held))
                yield f"{path}.{name}" if path else name, held, count and more and count * more


def _may_be_parameter(value: Value) -> bool:
    return isinstance(value, Unknown) or (isinstance(value, Tensor) and value.kind == "parameter")


def check_registered(m: Machine, module: Object, arguments: tuple[Value, ...]) -> None:
    """For a module that has just been built. Layers are told apart by where they were made, as copies are."""
    plain = {
        name: found
        for name, held in module.attributes.items()
        if isinstance(held, List | Dict | Seq) and name[0] != "<"
        if (found := list(registration.held_modules(held)))
    }
    if not plain or OPAQUE in module.attributes:
        return
    roots = (module, *(given for value in arguments for given in registration.held_modules(value)))
    known = {each.made_at for root in roots for _, each, _ in walk(root)}
    for name, found in plain.items():
        hidden = next((each for each in found if each.made_at not in known and _trains(m, each)), None)
        for cls in module.ancestors if hidden else ():
            if isinstance(cls, Class) and hidden:
                registration.check(m, cls, module, name, hidden)


def _trains(m: Machine, module: Object) -> bool:
    weights = (m.current(held) for _, held, _ in parameters_of(module))
    return any(isinstance(held, Tensor) and held.requires_grad for held in weights)


def count_parameters(module: Object) -> Dim | None:
    total = ZERO
    for _, held, count in parameters_of(module):
        if not isinstance(held, Tensor) or held.dims is None or count is None:
            return None
        total += product(Dim(size.form) for size in (*held.dims, count))
    return total


def describe_module(module: Object, total: Dim | None, spell: Callable[[Dim], Dim]) -> ModuleInfo:
    layer = module.attributes.get(LAYER)
    settings = (
        list(layer.settings.items())
        if isinstance(layer, TorchLayer) and module.cls.name == layer.name
        else []
    )
    shown = [
        str(spell(value.dim)) if isinstance(value, Int) else repr(value.value)
        for _, value in settings[:_MAIN_SETTINGS]
        if isinstance(value, Int) or (isinstance(value, Const) and isinstance(value.value, str))
    ]
    return ModuleInfo(module.class_name, total and spell(total), ", ".join(shown))


def move(m: Machine, module: Object, method: str, args: tuple[Value, ...], kwargs: Keywords) -> None:
    """`to`, `cuda`, `half` and the like: they reach parameters and buffers, but no other tensor."""
    for _, current, _ in list(walk(module)):
        m.budget.spend()
        if layer_of(m, current):
            call_layer(m, current, method, args, kwargs, m.site)
        buffers = {text_of(name) for name in getattr(current.attributes.get(BUFFERS), "items", ())}
        held = {
            name: m.current(tensor)
            for name, tensor in current.attributes.items()
            if isinstance(tensor, Tensor) and (tensor.kind == "parameter" or name in buffers)
        }
        listed = [
            (str(at), m.current(item))
            for at, (_, item, _) in enumerate(members_of(current))
            if isinstance(item, Tensor)
        ]
        held |= dict(listed) if CONTENT in current.attributes else {}
        if held:
            moved = rules.call_method(
                m.site, TorchLayer("torch.nn.Identity", {}, held), method, *operands(m, args, kwargs)
            ).updated
            for name, tensor in moved.tensors.items() if isinstance(moved, TorchLayer) else ():
                before = held[name]
                if isinstance(before, Tensor) and before.kind == "parameter":
                    m.supersede(before, tensor)
                if name in current.attributes:
                    m.trail.write(current.attributes, name, tensor)
