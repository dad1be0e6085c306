"""The numbers that are measured for each layer, beside the range of its output.

An entry of METRICS is all there is to a metric: the sampler measures it, the trace stores it, and the view,
`top` and the export show it. Readers import this module too, so `measure` uses a tensor's methods, not torch.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

# The last three are taken for all layers at once: see capture/distribution.py, sampling/weights.py and
# capture/saved.py.
Subject = Literal[
    "output", "output gradient", "parameter", "parameter gradient", "distribution", "update", "graph"
]


class Metric(NamedTuple):
    """One number for a layer, pooled over all its calls, or over its own and its children's parameters.

    `measure` turns one floating-point tensor into scalar tensors, and must not wait for the device. `pool` is
    then given a list for each of those scalars, and last a list of the tensors' element counts. Without the
    two, the metric is the 2-norm.
    """

    name: str  # its key in the trace, which never changes once released
    title: str
    of: Subject
    measure: Callable[..., Sequence[Any]] | None = None
    pool: Callable[..., float] | None = None
    is_proportional: bool = True  # doubling the tensor doubles it, so a gradient's loss scale is divided out
    has_column: bool = True  # always. Another gets one when it is chosen, and in a terminal that has room
    scale: Literal["log", "linear", "share", "bytes"] = "linear"  # how it is drawn and written
    short: str = ""  # its heading in a terminal, if not its name
    fallback: str = ""  # a metric of the output, which its column shows for a layer without parameters
    tag: str = ""  # in TensorBoard, if not its name


GRAD_NORM = Metric(
    "grad_norm",
    "Gradient norm",
    "parameter gradient",
    fallback="output_grad_norm",
    tag="layer_grad_norm",
    scale="log",
)
OUTPUT_MEAN = Metric("output_mean", "Output mean", "distribution", has_column=False, short="mean")
OUTPUT_STD = Metric("output_std", "Output std", "distribution", has_column=False, scale="log", short="std")
ZERO_SHARE = Metric("zero_share", "Zeros", "distribution", has_column=False, scale="share", short="zeros")
SATURATED_SHARE = Metric(
    "saturated_share", "Saturated", "distribution", has_column=False, scale="share", short="saturated"
)
WEIGHT_NORM = Metric(
    "weight_norm", "Weight norm", "parameter", has_column=False, scale="log", short="weights"
)
UPDATE_RATIO = Metric(
    "update_ratio", "Update / weight", "update", has_column=False, scale="log", short="update"
)
SAVED_BYTES = Metric(
    "saved_bytes", "Saved for backward", "graph", has_column=False, scale="bytes", short="saved"
)
METRICS = [
    GRAD_NORM,
    Metric("output_grad_norm", "Output gradient norm", "output gradient", has_column=False),
    OUTPUT_MEAN,
    OUTPUT_STD,
    ZERO_SHARE,
    SATURATED_SHARE,
    WEIGHT_NORM,
    UPDATE_RATIO,
    SAVED_BYTES,
]


def rounded(value: float) -> float:
    """As a trace stores a metric: further digits would be most of its size."""
    return float(f"{value:.5g}")


def on_offer() -> list[Metric]:
    """Those that can be chosen. One that is another's fallback is shown only as that."""
    fallbacks = {metric.fallback for metric in METRICS}
    return [metric for metric in METRICS if metric.name not in fallbacks]


def with_columns() -> list[Metric]:
    return [metric for metric in METRICS if metric.has_column]
