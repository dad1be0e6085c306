"""The entry points: each finds a rule, runs it, and packs what it found into an `Outcome`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..dims import Dim
from ..values import NONE, Facts, Int, Repeated, Seq, Tensor, TorchLayer, Unknown, Value, unknown_tensor
from .catalog import LAYERS, RULES
from .core.arguments import is_none, to_tensor
from .core.axes import MOST_AXES, TOO_MANY_AXES
from .core.crossing import as_returned, is_array, is_numpy_scalar, refuse_tensor_method
from .core.op import Op, Unsure
from .core.records import OpSite, Problem
from .core.registry import Rule
from .layers import methods
from .layers.registry import construct, run_forward
from .ops import attributes, distributions, indexing, operators
from .ops.mutation import require_same_shape, write_in_place, write_out

Keywords = Mapping[str, Value]
_NO_KEYWORDS: Keywords = {}
_RESHAPING_IN_PLACE = frozenset({"squeeze", "unsqueeze", "t", "transpose", "swapaxes", "swapdims"})


@dataclass(slots=True)
class Outcome:
    """`updated` is the new state of the receiver (or of a called layer), if the call changed it in place."""

    value: Value
    problems: list[Problem] = field(default_factory=list)
    facts: Facts | None = None
    updated: Value | None = None
    op: Op | None = (
        None  # for its other effects, and for the warnings, which look at an op that has succeeded
    )


def as_guess(value: Value, sizes_too: bool = True) -> Value:
    """The value with its rank, and its sizes too, marked so that nothing is reported from them."""
    if isinstance(value, Tensor):
        if value.guessed and not sizes_too:
            return value
        marked = value.copy()
        marked.guessed = True
        if sizes_too:
            marked.shape = tuple(axis.as_guess() if isinstance(axis, Dim) else axis for axis in value.shape)
        return marked
    if isinstance(value, Seq):
        return Seq(tuple(as_guess(item, sizes_too) for item in value.items), value.kind, value.fields)
    if isinstance(value, Repeated):
        return Repeated(as_guess(value.item, sizes_too), value.count.as_guess(), value.is_list)
    return Int(value.dim.as_guess()) if isinstance(value, Int) else value


def _excused(op: Op, value: Value) -> Value:
    """A size that an error has blamed may be the wrong one, so no second error rests on it."""
    blamed = set(map(id, op.culprits))
    if not isinstance(value, Tensor) or blamed.isdisjoint(map(id, value.shape)):
        return value
    axes = (axis.as_guess() if isinstance(axis, Dim) and id(axis) in blamed else axis for axis in value.shape)
    return value.with_shape(tuple(axes))


def _run(
    op: Op, action: Callable[[], Value], gives_tensor: bool = True, is_pointwise: bool = False
) -> Outcome:
    try:
        value = action()
        if type(value) is Tensor and len(value.shape) > MOST_AXES:
            raise Unsure(TOO_MANY_AXES)
    except Unsure as unsure:
        value = unknown_tensor(str(unsure)) if gives_tensor else Unknown(str(unsure))
    if op.culprits:
        is_target = value is op.updated
        op.updated = op.updated and _excused(op, op.updated)
        value = op.updated if is_target and op.updated else _excused(op, value)
    if op.numpy and value is not op.updated:
        value = as_returned(op, value, is_pointwise)
    if op.guessed and value is not op.updated:
        value = as_guess(value, op.positional)
    if "out" in op.kwargs and not is_none(op.kwargs["out"]):
        value = write_out(op, value, op.kwargs["out"])
    return Outcome(value, op.problems, op.facts or None, op.updated, op)


def _in_place(op: Op, rule: Rule) -> Value:
    """Runs `add_` by the rule of `add`."""
    target = to_tensor(op, op.args[0])
    if op.short_name in _RESHAPING_IN_PLACE:
        op.updated = unknown_tensor(f"`{op.short_name}_` changed its shape in place")
        op.updated = changed = rule.apply(op, op.args, op.kwargs)
        return changed
    try:
        computed = rule.apply(op, op.args, op.kwargs)
    except Unsure:
        computed = None
    if rule.broadcasts:
        require_same_shape(op, target)
    return write_in_place(op, target, computed if isinstance(computed, Tensor) else None)


def _call(op: Op) -> Outcome:
    name = op.name
    if rule := RULES.get(name):
        return _run(op, lambda: rule.apply(op, op.args, op.kwargs), rule.gives_tensor, rule.broadcasts)
    if name.endswith("_") and op.args and (plain := RULES.get(name[:-1])):
        op.name = name[:-1]
        return _run(op, lambda: _in_place(op, plain))
    if name.startswith("ndarray.") and isinstance(op.args[0], Tensor):
        refuse_tensor_method(op, op.args[0])
    return Outcome(Unknown(f"`{name}` has no shape rule", of_op=True), op.problems)


def is_layer(name: str) -> bool:
    return name in LAYERS


def has_function(name: str) -> bool:
    name = name.replace("torch.Tensor.", "Tensor.")
    return name in RULES or name in LAYERS or (name.endswith("_") and name[:-1] in RULES)


def call_function(site: OpSite, name: str, args: Sequence[Value], kwargs: Keywords = _NO_KEYWORDS) -> Outcome:
    op = Op(site, name.replace("torch.Tensor.", "Tensor."), args, kwargs)
    if name in LAYERS:
        return Outcome(construct(op, args, kwargs), op.problems)
    op.numpy = name.startswith("numpy.") or (name.startswith("einops.") and bool(args) and is_array(args[0]))
    return _call(op)


def call_method(
    site: OpSite, owner: Value, name: str, args: Sequence[Value] = (), kwargs: Keywords = _NO_KEYWORDS
) -> Outcome:
    if isinstance(owner, TorchLayer):
        if f"{owner.name}.{name}" in RULES:
            return call_function(site, f"{owner.name}.{name}", args, kwargs)
        op = Op(site, owner.name, args, kwargs)
        if owner.name.startswith(distributions.PACKAGE):
            return _run(op, lambda: distributions.call(op, owner, name), False)
        if name in ("forward", "__call__", "_conv_forward") and owner.name in LAYERS:
            gives_tensor = LAYERS[owner.name].forward.gives_tensor
            return _run(op, lambda: run_forward(op, owner, args, kwargs), gives_tensor)
        return _run(op, lambda: methods.call(op, owner, name), False)
    numpy = is_array(owner)
    op = Op(site, f"{'ndarray' if numpy else 'Tensor'}.{name}", (owner, *args), kwargs)
    op.numpy = numpy
    return _call(op)


def get_attribute(site: OpSite, owner: Value, name: str) -> Outcome | None:
    if isinstance(owner, Tensor):
        getter = (attributes.ARRAY_ATTRIBUTES if owner.kind == "array" else attributes.TENSOR_ATTRIBUTES).get(
            name
        )
        if getter is None:
            return None
        op = _operator(site, name, owner)
        op.inputs.append(owner)
        return _run(op, lambda: getter(op, owner))
    found = (
        methods.attribute(owner, name)
        if isinstance(owner, TorchLayer)
        else attributes.plain_attribute(owner, name)
    )
    return None if found is None else Outcome(found)


def set_attribute(site: OpSite, owner: Value, name: str, value: Value) -> Outcome:
    if isinstance(owner, TorchLayer):
        return Outcome(NONE, updated=methods.with_attribute(owner, name, value))
    if isinstance(owner, Tensor) and name == "requires_grad":
        return call_method(site, owner, "requires_grad_", (value,))
    if isinstance(owner, Tensor) and name in ("data", "shape", "dtype"):
        replacement = value if name == "data" and isinstance(value, Tensor) else None
        changed = replacement.copy() if replacement else unknown_tensor(f"its `{name}` was replaced")
        changed.requires_grad, changed.leaf, changed.kind = owner.requires_grad, owner.leaf, owner.kind
        return Outcome(NONE, updated=changed)
    return Outcome(NONE)


def _operator(site: OpSite, name: str, tensor: Tensor, *others: Value) -> Op:
    op = Op(site, name, (tensor, *others), _NO_KEYWORDS)
    op.numpy = tensor.kind == "array"
    return op


def binary(site: OpSite, operator: str, left: Value, right: Value, in_place: bool = False) -> Outcome:
    op = Op(site, operator, (left, right), _NO_KEYWORDS)
    if arrays := [side for side in (left, right) if type(side) is Tensor and side.kind == "array"]:
        # NumPy does the work when a tensor meets an array, and then nothing is changed in place.
        has_tensor = len(arrays) < sum(isinstance(side, Tensor) for side in op.args)
        op.numpy = not (has_tensor and is_numpy_scalar(arrays[0]))
        if op.numpy and isinstance(left, Tensor):
            in_place = in_place and not has_tensor and any(isinstance(axis, Dim) for axis in left.shape)

    def apply() -> Value:
        computed = operators.binary(op, left, right)
        if in_place and operator != "@" and isinstance(left, Tensor) and isinstance(computed, Tensor):
            require_same_shape(op, left)
            return write_in_place(op, left, computed)
        return computed

    return _run(op, apply, False)


def unary(site: OpSite, operator: str, tensor: Tensor) -> Outcome:
    op = _operator(site, operator, tensor)
    return _run(op, lambda: operators.unary(op, to_tensor(op, tensor)), False)


def get_item(site: OpSite, tensor: Tensor, index: Value) -> Outcome:
    op = _operator(site, "[]", tensor, index)
    return _run(op, lambda: indexing.get_item(op, to_tensor(op, tensor), index))


def set_item(site: OpSite, tensor: Tensor, index: Value, value: Value) -> Outcome:
    op = _operator(site, "[]", tensor, index, value)
    return _run(op, lambda: indexing.set_item(op, to_tensor(op, tensor), index, value))


def parameters(layer: TorchLayer) -> dict[str, Value]:
    return {
        name: tensor
        for name, tensor in layer.tensors.items()
        if isinstance(tensor, Unknown) or (isinstance(tensor, Tensor) and tensor.kind == "parameter")
    }
