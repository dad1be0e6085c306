"""The parts of a spike's report that say where to look: its line, the learning rate's part, and the fix."""

from __future__ import annotations

from torch.optim import Optimizer

from tensorsight.capture import frames
from tensorsight.capture.layers import Layers
from tensorsight.health.updates import rate_of
from tensorsight.spikes.course import Verdict
from tensorsight.spikes.growth import Peaks, size
from tensorsight.step.step_check import BackwardCheck
from tensorsight.trace.records import Location


def fix_for(verdict: Verdict, *, is_data: bool, has_large_input: bool) -> str:
    if is_data:
        return "correct or drop such samples; clipping the gradients limits the harm that one can do"
    if verdict == "sudden":
        return (
            "look at this batch, which --save-batch saves; if it is sound, lower the"
            " learning rate and clip the gradients"
        )
    fix = "lower the learning rate; if it is a usual one, warm it up and clip the gradients"
    return f"normalise the model's input. Else {fix}" if has_large_input else fix


def name_of_loss(parts: int) -> str:
    """The curve and most logs have the sum over an update's backward passes."""
    return f"The loss per backward pass ({parts:,} to an update)" if parts > 1 else "The loss"


def part_of_rate(
    verdict: Verdict,
    check: BackwardCheck,
    optimizer: Optimizer | None,
    calm: Peaks,
    weights: float | None,
    *,
    is_data: bool,
) -> str:
    """`calm` is from before the rise, and `weights` the size that a typical one began with."""
    if optimizer is None or (rate := rate_of(optimizer)) is None:
        return ""
    earlier, norm = calm.rate, f"the gradient's norm is {size(check.total_norm)}"
    if is_data:
        return f"{size(rate)}. It did not cause this, but {norm}, and the next update applies it"
    has_risen = earlier is not None and rate > 1.2 * earlier
    words = f"{size(rate)}, up from {size(earlier or 0)} at step {calm.step:,}" if has_risen else size(rate)
    if weights and "betas" in optimizer.defaults and rate > weights / 10:
        return (
            f"{words}. {type(optimizer).__name__} moves a weight by up to about that much in a step,"
            f" and a typical weight began at {size(weights)}"
        )
    if verdict != "diverged" and earlier is not None and rate <= earlier:
        words += f", no more than at step {calm.step:,}"
    return f"{words}, and {norm}"


def typical_weight(first: Peaks, layers: Layers) -> float | None:
    """The median, by elements, of the root mean square of each innermost layer's first weights."""
    parents = {layers[row.layer].parent for row in first.rows}
    sizes = sorted(
        (norm / count**0.5, count)
        for row in first.rows
        if row.layer not in parents
        and (count := layers[row.layer].parameters)
        and (norm := row.value("weight_norm"))
    )
    left = sum(count for _, count in sizes) / 2
    return next((typical for typical, count in sizes if (left := left - count) <= 0), None)


def loss_line(check: BackwardCheck) -> Location | None:
    """The line that makes the loss, or else the backward's."""
    entry = check.entry
    while (
        entry is not None
        and entry.parents
        and not (entry.returns_scalar and entry.operands[:1] and entry.operands[0][0])
    ):
        entry = entry.parents[0]
    return frames.innermost(entry.stack if entry else frames.user_stack(limit=1))
