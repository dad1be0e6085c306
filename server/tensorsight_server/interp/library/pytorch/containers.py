"""torch's containers of modules."""

import ast
from itertools import zip_longest

from ....values import NONE, Const, Int, Seq, Slice, Unknown, Value
from ...core.constants import text_of
from ...core.containers import CONTENT, Dict, Entries, Items
from ...core.joining import count_items, is_fixed, typical_item
from ...core.machine import Machine
from ...core.natives import ALIASES, members, model_class, native, native_property
from ...core.objects import MODULE, OPAQUE, External, Object
from ...core.reporting import StageSite
from ...core.sequences import slice_items
from ...python.attributes import ancestors_of
from ...python.classes import new_object
from ...python.effects import doubt_layers, is_building
from ...python.expressions import mapping_entries
from ...python.loops import each
from ...python.module_tree import as_parameter, is_module, members_of
from ...python.subscripts import sequence_item, with_item
from ..stdlib import lists, mappings
from ..stdlib.builtins import content, iterator
from ..stdlib.mappings import MODULE_DICT
from . import layers  # noqa: F401  (nn.Module must be modelled first)

SEQUENTIAL, MODULE_LIST = "torch.nn.Sequential", "torch.nn.ModuleList"
_LISTS = f"{SEQUENTIAL} {MODULE_LIST}"
_CHILDREN = "<children>"

for _name in (SEQUENTIAL, MODULE_LIST, MODULE_DICT):
    model_class(_name, MODULE)
model_class(_CHILDREN, "dict")
ALIASES.update({"torch.nn.ParameterList": MODULE_LIST, "torch.nn.ParameterDict": MODULE_DICT})


def _names(container: Object) -> tuple[str, ...]:
    held = container.attributes.get(CONTENT)
    return held.fields if isinstance(held, Seq) else ()


def _all_names(container: Object) -> tuple[str, ...]:
    """For a known number of children. Those that were given no name go by their position."""
    return tuple(
        name or str(at) for at, (_, name) in enumerate(zip_longest(content(container), _names(container)))
    )


def set_children(m: Machine, container: Object, items: Items, names: tuple[str, ...] = ()) -> None:
    m.trail.write(container.attributes, CONTENT, Seq(items, "list", names))


def _given(m: Machine, modules: Value) -> Items:
    return tuple(map(as_parameter, m.items(modules)))


@native(f"{SEQUENTIAL}.__init__")
def sequential(m: Machine, container: Object, *modules: Value) -> Value:
    if len(modules) == 1 and isinstance(modules[0], Dict):
        entries = modules[0].entries
        names = tuple(text_of(key) or "" for key in entries.known)
        set_children(m, container, mappings.values_of(entries), names)
    else:
        set_children(m, container, modules)
    return NONE


@native(f"{MODULE_LIST}.__init__")
def module_list(m: Machine, container: Object, modules: Value = NONE) -> Value:
    set_children(m, container, () if modules == NONE else _given(m, modules))
    return NONE


@native(*members(_LISTS, "append"))
def append(m: Machine, container: Object, module: Value) -> Value:
    set_children(m, container, (*content(container), as_parameter(module)), _names(container))
    return container


@native(*members(_LISTS, "extend __iadd__"))
def extend(m: Machine, container: Object, modules: Value) -> Value:
    set_children(m, container, content(container) + _given(m, modules), _names(container))
    return container


@native(*members(_LISTS, "add_module"))
def add_module(m: Machine, container: Object, name: Value, module: Value) -> Value:
    items, names, text = content(container), _names(container), text_of(name)
    if text is None and not is_building(m):  # the name may be taken
        doubt_layers(m, container)
    if text and text.isdecimal() and is_fixed(items):
        names = _all_names(container)
    if text in names:
        at = names.index(text)
        set_children(m, container, (*items[:at], module, *items[at + 1 :]), names)
    else:
        named = (*names, *[""] * (len(items) - len(names)), text) if text and is_fixed(items) else names
        set_children(m, container, (*items, module), named)
    return NONE


@native(f"{MODULE_DICT}.add_module")
def add_entry(m: Machine, container: Object, name: Value, module: Value) -> Value:
    return mappings.set_item(m, container, name, module)


@native(*members(_LISTS, "insert"))
def insert(m: Machine, container: Object, index: Value, module: Value) -> Value:
    lists.insert(m, container, index, module)
    return container


@native(*members(_LISTS, "__add__"))
def added(m: Machine, container: Object, other: Value) -> Value:
    return _like(m, container, content(container) + m.items(other))


def _like(m: Machine, container: Object, items: Items, names: tuple[str, ...] = ()) -> Object:
    made = new_object(m, External(SEQUENTIAL if container.is_a(SEQUENTIAL) else MODULE_LIST))
    set_children(m, made, items, names)
    return made


@native(*members(_LISTS, "__getitem__"))
def item(m: Machine, container: Object, index: Value) -> Value:
    found = sequence_item(m, Seq(content(container)), index)
    if not isinstance(index, Slice):
        return found
    keeps_names = container.is_a(SEQUENTIAL) and is_fixed(content(container))
    names = slice_items(tuple(map(Const, _all_names(container))), index) if keeps_names else ()
    return _like(m, container, content(found), tuple(text_of(name) or "" for name in names))


@native(*members(_LISTS, "__setitem__ __delitem__"))
def set_item(m: Machine, container: Object, index: Value, module: Value | None = None) -> Value:
    items = with_item(m, content(container), index, module and as_parameter(module))
    set_children(m, container, items, _names(container) if module else ())
    return NONE


@native(*members(_LISTS, "pop"))
def pop(m: Machine, container: Object, key: Value) -> Value:
    found = item(m, container, key)
    set_item(m, container, key)
    return found


@native(*members(_LISTS, "__iter__"))
def iterate(m: Machine, container: Object) -> Value:
    return iterator(m, content(container))


@native(*members(_LISTS, "__len__"))
def length(m: Machine, container: Object) -> Value:
    return Int(count_items(content(container)))


@native_property(f"{MODULE}._modules")
def children_by_name(m: Machine, module: Object) -> Value:
    """A dict of the children as they are now. Storing in it reaches the module."""
    if module.is_a("<layer>"):
        return Unknown("the children of a built-in layer are not listed")
    found = [
        member for member in members_of(module) if is_module(member[1]) or isinstance(member[1], Unknown)
    ]
    is_known = all(name and is_module(held) and count and count.value == 1 for name, held, count in found)
    known: dict[Value, Value] = {Const(name): held for name, held, _ in found if is_known}
    others = (
        None if is_known and OPAQUE not in module.attributes else Unknown("its children are not all known")
    )
    return Object(
        External(_CHILDREN),
        ancestors_of(External(_CHILDREN)),
        {CONTENT: Entries(known, others), "<of>": module},
    )


@native(f"{_CHILDREN}.__setitem__")
def set_child(m: Machine, children: Object, name: Value, module: Value) -> Value:
    m.call_method(children.attributes["<of>"], "add_module", name, module)
    return mappings.set_item(m, children, name, module)


@native(f"{_CHILDREN}.update")
def set_some_children(m: Machine, children: Object, modules: Value) -> Value:
    for pair in m.items(mappings.pairs(m, m.new_dict(mapping_entries(m, modules)))):
        set_child(m, children, *m.items(typical_item((pair,))))
    return NONE


@native(f"{SEQUENTIAL}.forward")
def run_stages(m: Machine, container: Object, input: Value) -> Value:
    site, state = m.site, dict[str, Value]()
    m.trail.write(state, "value", input)  # so that a loop around the call sees no variable that changes

    def stage(module: Value) -> bool:
        made_at = module.made_at if isinstance(module, Object) else None
        is_ours = made_at and made_at[0].path == m.module.path and isinstance(made_at[1], ast.Call)
        here = site.with_operands(())
        if made_at and is_ours and isinstance(module, Object) and isinstance(module.cls, External):
            here = StageSite(*made_at, site)
        output = m.call(module, (m.current(state["value"]),), {}, here)
        if made_at and is_ours and not m.path.is_isolated:
            m.log.stages.append((made_at[1], m.frame, output))
        m.trail.write(state, "value", output)
        return True

    each(m, Seq(content(container)), stage)
    return state["value"]
