"""Combining what is known: the join of two branches, and putting in what ops have taught."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..dims import EQUAL, Dim, Symbol, at_most, compare, product, substitute_symbols, symbol, unknown_size
from ..dims.poly import parts
from .base import (
    Axis,
    Const,
    Int,
    Repeated,
    Rest,
    Scalar,
    Seq,
    Shape,
    Slice,
    Unknown,
    Value,
    counts,
    unknown_int,
)
from .tensor import CONTIGUOUS, Tensor, TorchLayer

T = TypeVar("T")
_DIFFERS = "it differs between branches"


@dataclass(slots=True)
class Facts:
    """What free runs of axes and free symbols turned out to be."""

    axes: dict[Rest, Shape] = field(default_factory=dict)
    sizes: dict[Symbol, Dim] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.axes or self.sizes)

    def learn_axes(self, rest: Rest, shape: Shape) -> None:
        shape = self.shape(shape)
        if rest not in self.axes and rest not in shape:
            self.axes[rest] = shape
            assert rest.count.symbol
            self.learn_size(rest.count.symbol, product(counts(shape)))

    def learn_size(self, root: Symbol, dim: Dim) -> None:
        """Keeps the first answer, and refuses one that would define a symbol by itself."""
        if root not in self.sizes and root not in self.dim(dim).symbols() and root not in dim.names():
            self.sizes[root] = dim

    def update(self, other: "Facts") -> None:
        for rest, shape in other.axes.items():
            self.learn_axes(rest, shape)
        for root, dim in other.sizes.items():
            self.learn_size(root, dim)

    def dim(self, dim: Dim) -> Dim:
        return substitute_symbols(dim, self.sizes)

    def shape(self, shape: Shape) -> Shape:
        """The same object if nothing changes."""
        learnt = self.sizes.keys()
        for axis in shape:
            if not learnt.isdisjoint(parts(axis.form)) if type(axis) is Dim else axis in self.axes:
                break
        else:
            return shape
        axes: list[Axis] = []
        for axis in shape:
            if isinstance(axis, Dim):
                axes.append(substitute_symbols(axis, self.sizes))
            else:
                axes += self.shape(self.axes[axis]) if axis in self.axes else (axis,)
        return tuple(axes)


def substitute(value: Value, facts: Facts | None) -> Value:
    """The value with the facts put in: the same object if none applies."""
    if facts is None or not (facts.axes or facts.sizes):
        return value
    if isinstance(value, Tensor):
        return _substitute_tensor(value, facts)
    if isinstance(value, Int):
        dim = facts.dim(value.dim)
        return value if dim is value.dim else Int(dim)
    if isinstance(value, Seq):
        items: list[Value] = []
        for item in value.items:
            if isinstance(item, Rest):
                items += [axis if isinstance(axis, Rest) else Int(axis) for axis in facts.shape((item,))]
            else:
                items.append(substitute(item, facts))
        same = len(items) == len(value.items) and all(a is b for a, b in zip(items, value.items, strict=True))
        return value if same else Seq(tuple(items), value.kind, value.fields)
    if isinstance(value, Repeated):
        return Repeated(substitute(value.item, facts), facts.dim(value.count), value.is_list)
    if isinstance(value, Slice):
        return Slice(*(substitute(part, facts) for part in (value.start, value.stop, value.step)))
    return value


def _substitute_tensor(tensor: Tensor, facts: Facts) -> Tensor:
    shape = facts.shape(tensor.shape)
    if shape is tensor.shape:
        return tensor
    changed = tensor.with_shape(shape)
    if (rest := tensor.rest) in facts.axes:
        assert rest
        changed.guessed |= any(isinstance(axis, Dim) and axis.guessed for axis in facts.shape((rest,)))
    if tensor.layout and tensor.layout.strides:
        changed.layout = replace(tensor.layout, strides=tuple(map(facts.dim, tensor.layout.strides)))
    return changed


def join(left: Value, right: Value, fallback: Callable[[Value, Value], Value] | None = None) -> Value:
    """A value that covers both. `fallback` joins the kinds of value that are not defined here."""
    if left is right:
        return left
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return _join_tensors(left, right)
    if isinstance(left, Int) and isinstance(right, Int):
        roots = left.dim.symbols() + right.dim.symbols()
        if left.dim.form != right.dim.form and any(root.may_be_tuple for root in roots):
            return Int(symbol(None, low=0, guessed=True, may_be_tuple=True))  # it may be no integer at all
        if at_most(0, left.dim) and at_most(0, right.dim):
            return Int(_join_dims(left.dim, right.dim))
        return left if left.dim.form == right.dim.form else unknown_int()
    if isinstance(left, Seq) and isinstance(right, Seq) and len(left.items) == len(right.items):
        pairs = list(zip(left.items, right.items, strict=True))
        if all(a is b or not (isinstance(a, Rest) or isinstance(b, Rest)) for a, b in pairs):
            items = tuple(join(a, b, fallback) for a, b in pairs)
            return Seq(items, left.kind, left.fields if left.fields == right.fields else ())
    if isinstance(left, Repeated) and isinstance(right, Repeated):
        return Repeated(join(left.item, right.item, fallback), _join_dims(left.count, right.count))
    if isinstance(left, TorchLayer) and isinstance(right, TorchLayer):
        if layer := _join_layers(left, right):
            return layer
    elif left == right:
        return left
    if (kind := _scalar_kind(left)) and kind == _scalar_kind(right):
        return kind
    if fallback:
        return fallback(left, right)
    return next((side for side in (left, right) if isinstance(side, Unknown)), Unknown(_DIFFERS))


def _join_layers(left: TorchLayer, right: TorchLayer) -> TorchLayer | None:
    """A lazy layer that one path has called is taken to get the same sizes on the other."""
    if left.name != right.name and left.name.replace("Lazy", "") == right.name.replace("Lazy", ""):
        return right if "Lazy" in left.name else left
    if (left.name, left.settings, left.tensors.keys()) != (right.name, right.settings, right.tensors.keys()):
        return None
    if left.tensors == right.tensors:
        return left
    tensors = {name: join(tensor, right.tensors[name]) for name, tensor in left.tensors.items()}
    return TorchLayer(left.name, left.settings, tensors)


_SCALARS: dict[type, Scalar] = {bool: Scalar("bool"), float: Scalar("float"), str: Scalar("str")}


def _scalar_kind(value: Value) -> Scalar | None:
    if isinstance(value, Const):
        return _SCALARS.get(type(value.value))
    return value if isinstance(value, Scalar) else None


def _join_dims(left: Dim, right: Dim) -> Dim:
    if left is right:
        return left
    if compare(left, right) is not EQUAL:
        return unknown_size()
    better = right if left.is_anonymous else left
    return better.as_guess() if left.guessed or right.guessed else better


def join_shapes(left: Shape, right: Shape) -> Shape:
    if len(left) == len(right):
        pairs = list(zip(left, right, strict=True))
        if all(a is b or (isinstance(a, Dim) and isinstance(b, Dim)) for a, b in pairs):
            return tuple(
                _join_dims(a, b) if isinstance(a, Dim) and isinstance(b, Dim) else a for a, b in pairs
            )
    head = _common_start(left, right)
    tail = _common_start(left[len(head) :][::-1], right[len(head) :][::-1])
    reasons = (axis.reason for axis in left + right if isinstance(axis, Rest) and axis.reason)
    return (*head, Rest(next(reasons, _DIFFERS)), *reversed(tail))


def _common_start(left: Shape, right: Shape) -> list[Dim]:
    common = []
    for a, b in zip(left, right, strict=False):
        if not (isinstance(a, Dim) and isinstance(b, Dim) and compare(a, b) is EQUAL):
            break
        common.append(_join_dims(a, b))
    return common


def _agreed(left: T, right: T) -> T | None:
    return left if left == right else None


def _join_tensors(left: Tensor, right: Tensor) -> Value:
    if (left.kind == "array") != (right.kind == "array"):
        return Unknown("it is a tensor on one branch and a NumPy array on the other")
    shape = join_shapes(left.shape, right.shape)
    layout = _agreed(left.layout, right.layout)
    return Tensor(
        shape,
        _agreed(left.dtype, right.dtype),
        _agreed(left.device, right.device),
        _agreed(left.requires_grad, right.requires_grad),
        _agreed(left.leaf, right.leaf),
        layout if layout == CONTIGUOUS or shape == left.shape == right.shape else None,
        left.guessed or right.guessed,
        left.kind if left.kind == right.kind else "tensor",
        left.history if left.history is right.history else None,
    )
