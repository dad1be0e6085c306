"""Ops that change a tensor in place."""

from itertools import zip_longest

from ...values import NONE, Rest, Seq, Tensor, Value, unknown_tensor
from ..core import autograd, extents
from ..core.arguments import Flag, Operand
from ..core.broadcasting import require_fit
from ..core.op import Op
from ..core.promotion import is_exact, require_gradable
from ..core.registry import rule
from ..core.results import may_pass_grad


def write_in_place(op: Op, target: Tensor, computed: Tensor | None = None) -> Tensor:
    """Checks that the target may be overwritten with `computed`, and gives its new state."""
    enabled = op.site.modes.grad_enabled
    is_view = isinstance(target.history, autograd.Step) and target.history.views_leaf
    if enabled and (target.leaf or is_view) and target.requires_grad:
        message = (
            f"{op.label(target)} is {'a view of ' * is_view}a leaf that requires grad, "
            "so it cannot be changed in place: do this under `torch.no_grad()`"
        )
        op.report("inplace-on-leaf", message, target, anchored=True)
        return target
    changed = target
    if computed is not None:
        if target.dtype and computed.dtype and computed.dtype.category > target.dtype.category:
            message = (
                f"the result is {computed.dtype}, which cannot be stored in place in "
                f"{op.label(target)} ({target.dtype})"
            )
            op.report("dtype-mismatch", message, target, anchored=True)
        if (
            target.requires_grad is False
            and computed.requires_grad is not False
            and not is_exact(target.dtype)
        ):
            changed = target.copy()
            changed.requires_grad, changed.leaf = computed.requires_grad, computed.leaf
    elements = extents.note_write(op, target, changed is not target)
    if (history := autograd.overwrite(op, target, computed) or elements) is not target.history:
        changed = changed.copy()
        changed.history = history
    if op.args and op.args[0] is target:
        op.updated = changed
    return changed


def require_same_shape(op: Op, target: Tensor) -> None:
    for operand in op.inputs:
        if operand is not target:
            require_fit(op, operand, op.shape(target), f"{op.shown(target)}, which is changed in place")


@rule(
    "m: zero_ fill_ fill_diagonal_ normal_ uniform_ random_ bernoulli_ exponential_ geometric_",
    "m: cauchy_ log_normal_",
    *(
        f"torch.nn.init.{name}_"
        for name in [
            "xavier_uniform",
            "xavier_normal",
            "kaiming_uniform",
            "kaiming_normal",
            "normal",
            "uniform",
            "trunc_normal",
            "zeros",
            "ones",
            "constant",
            "eye",
            "dirac",
            "orthogonal",
            "sparse",
        ]
    ),
)
def overwrite(op: Op, tensor: Tensor, *options: Value, **settings: Value) -> Tensor:
    if op.name.startswith("torch.nn.init."):
        return tensor
    written = tensor.copy()
    if may_pass_grad(op, tensor.dtype):
        written.requires_grad = written.leaf = None
    return write_in_place(op, tensor, written)


@rule("Tensor.copy_")
def copy_into(op: Op, input: Tensor, src: Operand, non_blocking: Value = NONE) -> Tensor:
    require_same_shape(op, input)
    return overwrite(op, input)


@rule("Tensor.requires_grad_")
def set_requires_grad(op: Op, input: Tensor, requires_grad: Flag = True) -> Tensor:
    if requires_grad:
        require_gradable(op, input)
    if requires_grad is False and input.leaf is False and input.requires_grad:
        message = f"{op.label(input)} is not a leaf, so it cannot stop requiring grad: use `.detach()`"
        op.report("bad-argument", message, input, anchored=True)
    op.updated = changed = input.copy()
    changed.requires_grad = requires_grad
    changed.history = input.history if requires_grad else None
    return changed


@rule("Tensor.detach_")
def detach_in_place(op: Op, input: Tensor) -> Tensor:
    op.updated = changed = input.copy()
    changed.requires_grad, changed.leaf, changed.history = False, True, None
    return changed


@rule("m: resize_ resize_as_ set_ as_strided_", "a: resize")
def resize(op: Op, input: Tensor, *options: Value, **settings: Value) -> Tensor:
    op.updated = changed = input.with_shape((Rest(f"`{op.short_name}` changed its shape in place"),))
    changed.layout = None
    return changed


def write_out(op: Op, computed: Value, out: Value) -> Value:
    """`out=` takes the shape of the result, which takes its dtype."""
    if isinstance(out, Seq):
        parts = computed.items if isinstance(computed, Seq) else ()
        written = tuple(
            write_out(op, part, each) for each, part in zip_longest(out.items, parts, fillvalue=NONE)
        )
        return Seq(written, fields=computed.fields if isinstance(computed, Seq) else ())
    if not isinstance(out, Tensor) or not isinstance(computed, Tensor):
        computed = unknown_tensor("it is written through `out`")
    if not isinstance(out, Tensor):
        return computed
    changed = out.with_shape(out.shape if out.kind == "array" else computed.shape)
    changed.layout = changed.history = None
    changed.guessed |= computed.guessed
    op.replaced += ((out, changed),)
    return changed
