"""Gradients that are asked for outright, and functions of a model's parameters."""

from ..dims import ZERO
from ..values import NONE, Repeated, Seq, Tensor, Value
from .arguments import Flag, to_tensor, to_tensors
from .op import Op
from .placement import require_differentiable
from .registry import rule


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
