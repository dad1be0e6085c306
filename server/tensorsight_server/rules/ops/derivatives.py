"""Ops that compute gradients, and functions of a model's parameters."""

from ...dims import ZERO
from ...values import NONE, Repeated, Seq, Tensor, Value
from ..core.arguments import Flag, as_flag, is_none, to_tensor, to_tensors
from ..core.autograd import run_backward
from ..core.op import Op
from ..core.registry import rule
from .conversion import require_one_element


def _like(tensor: Tensor, create_graph: bool | None) -> Tensor:
    return Tensor(tensor.shape, tensor.dtype, tensor.device, False if create_graph is False else None)


@rule("torch.autograd.grad")
def grad(
    op: Op,
    outputs: Value,
    inputs: Value,
    grad_outputs: Value = NONE,
    retain_graph: Value = NONE,
    create_graph: Flag = False,
    only_inputs: Value = NONE,
    allow_unused: Flag = False,
    *,
    materialize_grads: Flag = False,
) -> Value:
    if isinstance(outputs, Tensor):
        require_differentiable(op, to_tensor(op, outputs), grad_outputs)
    if allow_unused is not False and not materialize_grads:
        op.unsure(NONE, "which inputs are used")
    if isinstance(inputs, Repeated):
        return Repeated(_like(to_tensor(op, inputs.item), create_graph), inputs.count)
    listed = [to_tensor(op, inputs)] if isinstance(inputs, Tensor) else to_tensors(op, inputs)
    return Seq(tuple(_like(tensor, create_graph) for tensor in listed))


@rule("torch.nn.utils.clip_grad_norm_ torch.nn.utils.get_total_norm")
def total_norm(op: Op, *arguments: Value, **options: Value) -> Tensor:
    return Tensor(())


@rule("torch.nn.utils.parameters_to_vector")
def to_vector(op: Op, parameters: list[Tensor]) -> Tensor:
    return Tensor((sum((parameter.numel for parameter in parameters), ZERO),))


def require_differentiable(op: Op, output: Tensor, gradient: Value) -> None:
    if is_none(gradient):
        require_one_element(op, output, f"{op.subject} without a gradient")
    elif isinstance(gradient, Tensor) and output.dims is not None:
        op.require_shape(gradient, output.dims, "a gradient")
    if output.requires_grad is False:
        message = f"{op.label(output)} does not require grad, so {op.subject} has nothing to differentiate"
        op.report("backward-without-grad", message, output, anchored=True)


@rule("Tensor.backward")
def backward(
    op: Op,
    input: Tensor,
    gradient: Value = NONE,
    retain_graph: Value = NONE,
    create_graph: Value = NONE,
    inputs: Value = NONE,
) -> Value:
    require_differentiable(op, input, gradient)
    if is_none(inputs):
        run_backward(op, input, as_flag(create_graph if is_none(retain_graph) else retain_graph))
    return NONE
