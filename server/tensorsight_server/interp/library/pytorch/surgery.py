"""Calls that reach into a model and replace its layers or weights."""

from functools import reduce

from ....rules import as_guess
from ....values import FALSE, NONE, Const, Seq, Tensor, Unknown, Value, unknown_tensor
from ...core.constants import text_of
from ...core.containers import ANY_KEYWORDS, CONTENT, Dict, Entries
from ...core.machine import Machine
from ...core.natives import members, native, native_property
from ...core.objects import MODULE, PART_OF_MODULE, Object
from ...python.attributes import set_attribute, store_on_unknown
from ...python.effects import doubt_layers, forget_placement
from ...python.expressions import mapping_entries
from ...python.module_tree import is_module, members_of
from .derivatives import each_tensor, transformed


def _child(m: Machine, owner: Value, name: str) -> Value:
    if not isinstance(owner, Object):
        return PART_OF_MODULE
    listed = [held for key, held, count in members_of(owner) if key == name and count and count.value == 1]
    found = m.current(listed[0]) if listed else m.find_attribute(owner, name)
    return found if isinstance(found, Object | Tensor) else PART_OF_MODULE


@native(*members(MODULE, "get_submodule get_parameter get_buffer"))
def member_at(m: Machine, module: Value, target: Value) -> Value:
    path = text_of(target)
    if path is None:
        return PART_OF_MODULE
    return reduce(lambda owner, name: _child(m, owner, name), filter(None, path.split(".")), module)


def _replace(m: Machine, module: Value, path: str | None, new: Value) -> None:
    *parents, name = (path or "").split(".")
    owner = reduce(lambda owner, name: _child(m, owner, name), parents, module) if path else None
    if not isinstance(owner, Object):
        doubt_layers(m, module)
        forget_placement(m, module)
    elif CONTENT in owner.attributes and name not in owner.attributes:
        m.call_method(owner, "add_module", Const(name), new)
    else:
        set_attribute(m, owner, name, new)


@native(f"{MODULE}.set_submodule")
def set_submodule(m: Machine, root: Value, target: Value, module: Value, strict: Value = FALSE) -> Value:
    _replace(m, root, text_of(target), module)
    return NONE


@native_property(*members(MODULE, "_parameters _buffers"))
def own_tensors(m: Machine, module: Object) -> Value:
    return PART_OF_MODULE


@native(f"{MODULE}.load_state_dict")
def load_state(
    m: Machine, module: Value, state_dict: Value, strict: Value = NONE, assign: Value = FALSE, **hidden: Value
) -> Value:
    """With `assign`, the weights keep their sizes, but take the dtype and device of those that are given."""
    if assign != FALSE or ANY_KEYWORDS in hidden:
        forget_placement(m, module)
    m.path.may_raise()
    return Unknown("it lists the keys that did not fit")


@native(f"{MODULE}._apply")
def convert(m: Machine, module: Value, fn: Value, recurse: Value = NONE) -> Value:
    forget_placement(m, module)
    return module


@native("torch.nn.utils.vector_to_parameters")
def fill_parameters(m: Machine, vec: Value, parameters: Value) -> Value:
    for parameter in map(m.current, m.items(parameters)):
        if isinstance(parameter, Tensor):
            set_attribute(m, parameter, "data", _like(vec, parameter))
    return NONE


def _like(vector: Value, parameter: Tensor) -> Tensor:
    placement = (vector.dtype, vector.device) if isinstance(vector, Tensor) else ()
    return Tensor(parameter.shape, *placement)


@native("torch.utils.swap_tensors")
def swap(m: Machine, t1: Value, t2: Value) -> Value:
    for tensor in map(m.current, (t1, t2)):
        if isinstance(tensor, Tensor):
            m.supersede(tensor, unknown_tensor("it was swapped with another"))
    return NONE


@native("torch.nn.utils.parametrize.register_parametrization")
def parametrize(
    m: Machine, module: Value, tensor_name: Value, parametrization: Value, *, unsafe: Value = FALSE
) -> Value:
    """Unless it is `unsafe`, torch checks that the shape and dtype stay."""
    if unsafe != FALSE and is_module(module):
        name = text_of(tensor_name)
        _replace(m, module, name, unknown_tensor(f"a parametrization computes `{name}`"))
    elif unsafe != FALSE:
        store_on_unknown(m, module, parametrization)
    return module


@native("torch.func.functional_call", "torch.nn.utils.stateless.functional_call")
def functional_call(
    m: Machine,
    module: Value,
    parameter_and_buffer_dicts: Value,
    args: Value = NONE,
    kwargs: Value = NONE,
    **options: Value,
) -> Value:
    """The module is run with the given tensors in place of its own. Unknown ones make the result a guess."""
    given = args.items if isinstance(args, Seq) else () if args == NONE else (args,)
    keywords = Entries({}) if kwargs == NONE else mapping_entries(m, kwargs)
    if keywords.others:
        return Unknown("its keyword arguments are not known")
    dicts, mark, is_known = parameter_and_buffer_dicts, m.trail.mark(), True
    for part in dicts.items if isinstance(dicts, Seq) else (dicts,):
        is_known &= isinstance(part, Dict) and not part.entries.others
        for key, tensor in part.entries.known.items() if isinstance(part, Dict) else ():
            is_known &= isinstance(tensor, Tensor)
            if isinstance(tensor, Tensor):
                _replace(m, module, text_of(key), tensor)
    swapped = m.trail.changes(mark)
    with m.path.uncertain():
        output = transformed(m, module, given, {text_of(k) or "": held for k, held in keywords.known.items()})
    for store, name, before, _ in swapped.values():
        m.trail.write(store, name, before)
    output = each_tensor(m, output, lambda tensor: Tensor(tensor.shape, guessed=tensor.guessed))
    return output if is_known else each_tensor(m, output, as_guess)
