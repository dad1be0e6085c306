"""The numbers that are measured for each layer, beside the range of its output.

An entry of METRICS is all there is to a metric: the sampler measures it, the trace stores it, and the view,
`top` and the export show it. Readers import this module too, so `measure` uses a tensor's methods, not torch.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

Subject = Literal["output", "output gradient", "parameter", "parameter gradient", "update"]


class Metric(NamedTuple):
    """One number for a layer, pooled over all its calls, or over its own and its children's parameters.

    `measure` turns one floating-point tensor into scalar tensors, and must not wait for the device. `pool` is
    then given a list for each of those scalars, and last a list of the tensors' element counts. Without the
    two, the metric is the 2-norm. For an update, `measure` takes a parameter's change and its earlier value.
    """

    name: str  # its key in the trace, which never changes once released
    title: str
    of: Subject
    measure: Callable[..., Sequence[Any]] | None = None
    pool: Callable[..., float] | None = None
    is_proportional: bool = True  # doubling the tensor doubles it, so a gradient's loss scale is divided out
    has_column: bool = True
    fallback: str = ""  # a metric of the output, which its column shows for a layer without parameters
    tag: str = ""  # in TensorBoard, if not its name


GRAD_NORM = Metric(
    "grad_norm", "Gradient norm", "parameter gradient", fallback="output_grad_norm", tag="layer_grad_norm"
)
METRICS = [GRAD_NORM, Metric("output_grad_norm", "Output gradient norm", "output gradient", has_column=False)]


def with_columns() -> list[Metric]:
    return [metric for metric in METRICS if metric.has_column]
