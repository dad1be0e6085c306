"""The bridge to the rules: freezes what goes in, and takes up what comes out."""

from dataclasses import replace
from itertools import islice
from operator import attrgetter

from ... import rules
from ...dims import Dim, poly, symbol
from ...rules import Outcome
from ...rules.core import extents
from ...values import DTYPES, TRUE, Repeated, Rest, Seq, Tensor, TorchLayer, Unknown, Value, substitute
from ..checks import batch_first
from ..checks.mistakes import check_layer_input
from ..checks.resizing import offer_resize
from ..checks.warnings import review
from ..core.budget import MAX_FORMULA, MAX_SPELLING, MAX_UNROLL
from ..core.containers import ANY_KEYWORDS, ItemRun, Items, Keywords, List, Range
from ..core.joining import freeze, present
from ..core.letters import axis_letter
from ..core.machine import Machine
from ..core.objects import ARRAY_LIKE, BUILT, LAYER, MODULE, External, Object
from ..core.reporting import report
from ..core.sequences import range_items
from ..core.sites import CallSite

_PYTHON_DTYPES = {"float": DTYPES["float64"], "int": DTYPES["int64"], "bool": DTYPES["bool"]}
_has_operands = attrgetter("operands")
_READ_ARRAYS = ("numpy.array", "numpy.asarray", "torch.tensor", "torch.as_tensor", "Tensor")
HIDDEN_KEYWORDS = Unknown("it is given keyword arguments that are not known")


def operand(m: Machine, value: Value) -> Value:
    """A value as rules take it."""
    kind = type(value)
    if kind is Tensor:
        return _latest(m, value) if m.aliasing.successors else value
    if isinstance(value, ItemRun):
        return Rest("the number of its arguments is not known")
    if isinstance(value, External):
        return _PYTHON_DTYPES.get(value.name, value)
    if isinstance(value, Range):
        value = Seq(range_items(value), "list")
    elif type(value) is Seq and Range in map(type, value.items):
        value = Seq(tuple(operand(m, item) if type(item) is Range else item for item in value.items))
    m.note_read(value)
    value = freeze(value)
    if isinstance(value, Object) and isinstance(value.cls, External):
        return layer_of(m, value) or value
    return substitute(value, m.root.facts)


def _latest(m: Machine, value: Value) -> Value:
    """With the changes in place that were made to it, and to the tensor that it is a view of."""
    value = m.current(value)
    if type(value) is Tensor and (base := extents.base_of(value)) and id(base) in m.aliasing.successors:
        changed = extents.after_change(value, base, m.current(base))
        if changed is not value:
            m.supersede(value, changed)
        return changed
    return value


def operands(m: Machine, args: Items, kwargs: Keywords) -> tuple[Items, Keywords]:
    return tuple([operand(m, arg) for arg in args]), {
        name: operand(m, value) for name, value in kwargs.items()
    }


def layer_of(m: Machine, module: Object) -> TorchLayer | None:
    """The built-in layer inside a module, with any changes made to its tensors in place."""
    layer = module.attributes.get(LAYER)
    if not isinstance(layer, TorchLayer):
        return None
    if m.aliasing.successors and any(
        id(tensor) in m.aliasing.successors for tensor in layer.tensors.values()
    ):
        return TorchLayer(
            layer.name, layer.settings, {key: m.current(held) for key, held in layer.tensors.items()}
        )
    return layer


def finish(m: Machine, outcome: Outcome, site: CallSite, receiver: Value | None = None) -> Value:
    """`receiver` is what an in-place op would have changed."""
    if outcome.op:
        if m.path.trying and any(tensor.numel.value is None for tensor in outcome.op.inputs):
            m.path.may_raise()  # it may fail on a size that its result does not show
        for store, key, written in outcome.op.writes:
            m.trail.write(store, key, written)
        for tensor, successor in outcome.op.replaced:
            m.supersede(tensor, successor)
        review(m, outcome.op, outcome.value, site)
    if outcome.facts:
        m.root.facts.update(outcome.facts)
    for problem in outcome.problems:
        report(m, problem, site)
    if outcome.updated is None:
        if outcome.op or not isinstance(outcome.value, Unknown):  # not a method that has no rule
            m.budget.note_progress()
    elif isinstance(receiver, Object):
        m.trail.write(receiver.attributes, LAYER, outcome.updated)
    elif isinstance(receiver, Tensor) and outcome.updated is not receiver:
        m.supersede(receiver, outcome.updated)
    value = outcome.value
    if isinstance(value, Tensor):
        return value if value is outcome.updated else _bounded(m, value)
    if isinstance(value, Unknown):
        m.path.may_raise()
    if value is outcome.updated:
        return receiver or value
    return thaw(m, value)


def _bounded(m: Machine, tensor: Tensor) -> Tensor:
    """Keeps formulas from growing with the depth of a network."""
    shape, is_open = tensor.shape, False
    for index, axis in enumerate(shape):
        is_open = is_open or type(axis) is not Dim or type(axis.form) is not int
        if type(axis) is Dim and _is_longer(axis.spelling, MAX_SPELLING):
            shape = (*shape[:index], _shortened(m, axis), *shape[index + 1 :])
    if is_open:
        m.path.may_raise()
    return tensor if shape is tensor.shape else tensor.with_shape(shape)


def _is_longer(expr: poly.Expr, limit: int) -> bool:
    if isinstance(expr, int) or (expr.atom and not expr.atom.operands):
        return False
    if len(expr.terms) == 1 and not any(map(_has_operands, poly.parts(expr))):
        return False
    return next(islice(poly.atoms(expr), limit, None), None) is not None


def _shortened(m: Machine, dim: Dim) -> Dim:
    if not _is_longer(dim.form, MAX_FORMULA):
        return Dim(dim.form, None, dim.origin, dim.guessed)
    if dim.form not in m.root.symbols:
        label = None if dim.is_anonymous else axis_letter(dim.symbols())
        m.root.symbols[dim.form] = symbol(label, dim.origin, low=0, guessed=dim.guessed)
    return m.root.symbols[dim.form]


def thaw(m: Machine, value: Value, room: int = MAX_UNROLL) -> Value:
    """`room` is how many lists may be made for it."""
    if isinstance(value, TorchLayer):
        cls = External(value.name)
        if not value.name.startswith("torch.nn."):
            return Object(cls, (cls,), {LAYER: value})
        return Object(cls, (cls, External("<layer>"), External(MODULE)), {LAYER: value, BUILT: TRUE})
    if isinstance(value, Repeated):
        count, holds_lists = value.count.value, value.is_list and isinstance(value.item, Repeated)
        items: Items
        if count is None or count > (room if holds_lists else MAX_UNROLL):
            items = (ItemRun((thaw(m, value.item, room),), value.count),)
        elif holds_lists:
            items = tuple(thaw(m, value.item, room // count) for _ in range(count))
        else:
            items = (thaw(m, value.item),) * count
        return m.new_list(items) if value.is_list else Seq(items)
    return m.new_list(value.items) if isinstance(value, Seq) and value.kind == "list" else value


def _is_array_like(value: Value) -> bool:
    return type(value) is Object and value.is_a(ARRAY_LIKE)


def _as_arrays(m: Machine, data: Value) -> Value:
    """A part of a pandas table, or a list of such parts, as NumPy and torch read it."""
    if isinstance(data, List) and any(map(_is_array_like, data.items)):
        return m.new_list(tuple(_as_arrays(m, item) if _is_array_like(item) else item for item in data.items))
    return m.call_method(data, "__array__") if _is_array_like(data) else data


def call_rule(m: Machine, name: str, args: Items, kwargs: Keywords, site: CallSite) -> Value:
    if ANY_KEYWORDS in kwargs:
        return HIDDEN_KEYWORDS
    if args and type(args[0]) in (Object, List) and name.endswith(_READ_ARRAYS):
        args = (_as_arrays(m, args[0]), *args[1:])
    elif args and _is_array_like(args[0]):
        return Unknown(f"what `{name}` gives for a table is not known")
    args, kwargs = operands(m, args, kwargs)
    return finish(m, rules.call_function(site, name, args, kwargs), site, args[0] if args else None)


def call_tensor_method(
    m: Machine, tensor: Value, name: str, args: Items, kwargs: Keywords, site: CallSite
) -> Value:
    if ANY_KEYWORDS in kwargs:
        return HIDDEN_KEYWORDS
    tensor = _latest(m, tensor)
    return finish(m, rules.call_method(site, tensor, name, *operands(m, args, kwargs)), site, tensor)


def call_layer(m: Machine, module: Object, name: str, args: Items, kwargs: Keywords, site: CallSite) -> Value:
    layer = layer_of(m, module)
    if layer is None:
        m.path.may_raise()
        return Unknown(f"`{module.class_name}` has no shape rule, or its arguments are not known")
    if ANY_KEYWORDS in kwargs:
        return HIDDEN_KEYWORDS
    if args and name == "forward" and layer.tensors:
        check_layer_input(m, args[0], site)
    if "BatchNorm" in layer.name:
        site.modes = replace(site.modes, training=m.find_attribute(module, "training") == TRUE or None)
    args, kwargs = operands(m, args, kwargs)
    outcome = rules.call_method(site, layer, name, args, kwargs)
    if outcome.op and module in m.log.built:
        offer_resize(m, module, outcome.op)
    if outcome.op and name == "forward" and m.shows_reports:
        batch_first.check_input(m, module, layer, outcome.op, outcome.value, site)
    return finish(m, outcome, site, args[0] if isinstance(outcome.updated, Tensor) else module)


def tensor_unary(m: Machine, operator: str, tensor: Tensor) -> Value:
    return finish(m, rules.unary(m.site, operator, tensor), m.site)


def tensor_binary(m: Machine, operator: str, left: Value, right: Value, in_place: bool = False) -> Value:
    left, right = operand(m, present(left)), operand(m, present(right))
    return finish(m, rules.binary(m.site, operator, left, right, in_place), m.site, left)
