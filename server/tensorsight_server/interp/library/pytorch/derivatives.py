"""`torch.func` and `torch.autograd.functional`: they call a function, and reshape its inputs and outputs."""

from collections.abc import Callable

from ....dims import Dim
from ....values import FALSE, NONE, Int, Seq, Tensor, Unknown, Value
from ...core.containers import Dict, Entries, Items, Keywords, List
from ...core.joining import is_fixed
from ...core.machine import Machine
from ...core.natives import native
from ...core.objects import Native
from ...core.sequences import known_int

_ZERO = Int(Dim(0))
_NOT_TENSORS = Unknown("what is differentiated is not known")


def each_tensor(m: Machine, value: Value, change: Callable[[Tensor], Value]) -> Value:
    """Reaches the tensors in tuples, lists and dicts."""
    m.budget.spend()
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Seq | List) and is_fixed(value.items):
        items = tuple(each_tensor(m, item, change) for item in value.items)
        return Seq(items, value.kind, value.fields) if isinstance(value, Seq) else m.new_list(items)
    if isinstance(value, Dict) and not value.entries.others:
        known = value.entries.known
        return m.new_dict(Entries({key: each_tensor(m, held, change) for key, held in known.items()}))
    return value if isinstance(value, Unknown) else Unknown("it is not known to hold tensors")


def transformed(m: Machine, function: Value, args: Items, kwargs: Keywords) -> Value:
    """Inside a transform autograd follows other rules, so nothing is claimed of it."""
    with m.path.with_modes(grad_enabled=None):
        return m.call(function, args, kwargs)


def _plain(like: Tensor, *parts: Tensor) -> Value:
    """A tensor with the axes of all the parts, of whose history nothing is known."""
    if sum(part.rank is None for part in parts) > 1:
        return _NOT_TENSORS
    shape = tuple(axis for part in parts for axis in part.shape)
    return Tensor(shape, like.dtype, like.device, guessed=any(part.guessed for part in parts))


def untracked(value: Value) -> Value:
    """The value without what autograd knows of its tensors."""
    if isinstance(value, Seq):
        return Seq(tuple(map(untracked, value.items)), value.kind)
    return _plain(value, value) if isinstance(value, Tensor) else value


@native("torch.vmap", "torch.func.vmap")
def vmap(m: Machine, func: Value, in_dims: Value = _ZERO, out_dims: Value = _ZERO, **options: Value) -> Value:
    def model(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
        axes = in_dims.items if isinstance(in_dims, Seq) else (in_dims,) * len(args)
        if not is_fixed(args) or len(axes) != len(args) or known_int(out_dims) is None:
            return Unknown("the axes that `vmap` maps over are not known")
        sizes: list[Value] = []

        def one(tensor: Tensor, axis: Value) -> Value:
            sizes.append(m.call_method(tensor, "size", axis))
            return m.call_method(tensor, "select", axis, _ZERO)

        inner = tuple(
            arg if axis == NONE else each_tensor(m, arg, lambda tensor, at=axis: one(tensor, at))  # type: ignore[misc]
            for arg, axis in zip(args, axes, strict=True)
        )
        output = transformed(m, func, inner, kwargs)
        if not sizes or not isinstance(sizes[0], Int):
            return Unknown("the axes that `vmap` maps over are not known")
        batch = Tensor((sizes[0].dim,))
        return each_tensor(
            m, output, lambda t: m.call_method(_plain(t, batch, t), "movedim", _ZERO, out_dims)
        )

    return Native(model)


def _jacobian(m: Machine, outputs: Value, inputs: Value) -> Value:
    return each_tensor(
        m, outputs, lambda out: each_tensor(m, inputs, lambda given: _plain(given, out, given))
    )


def _derivative(order: int) -> Callable[..., Value]:
    def make(m: Machine, func: Value, argnums: Value = _ZERO, has_aux: Value = FALSE) -> Value:
        def model(m: Machine, /, *args: Value, **kwargs: Value) -> Value:
            args = tuple(map(untracked, args))
            output = transformed(m, func, args, kwargs)
            at = known_int(argnums)
            if has_aux != FALSE or at is None or not 0 <= at < len(args) or not is_fixed(args):
                return _NOT_TENSORS
            for _ in range(order):
                output = _jacobian(m, output, args[at])
            return output if order else each_tensor(m, args[at], untracked)

        return Native(model)

    return make


for _names, _order in (("grad", 0), ("jacrev jacfwd", 1), ("hessian", 2)):
    native(*(f"torch.func.{name}" for name in _names.split()))(_derivative(_order))


@native("torch.autograd.functional.jacobian")
def jacobian(m: Machine, func: Value, inputs: Value, *flags: Value, **options: Value) -> Value:
    given = each_tensor(m, inputs, untracked)
    if not isinstance(given, Tensor | Seq):
        return _NOT_TENSORS
    return _jacobian(m, transformed(m, func, given.items if isinstance(given, Seq) else (given,), {}), given)


@native("torch.autograd.functional.hessian")
def hessian(m: Machine, func: Value, inputs: Value, *flags: Value, **options: Value) -> Value:
    jacobian(m, func, inputs)
    return _jacobian(m, inputs, inputs)
