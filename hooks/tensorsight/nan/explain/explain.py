"""Says in plain words why an op made a non-finite value, from the values that it got.

A rule returns None when the values do not show its cause, and then the next one is asked. No rule guesses.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch
from torch import Tensor

from tensorsight.capture import measure
from tensorsight.nan.explain import derivatives
from tensorsight.nan.explain.causes import RULES, Fault, Rule
from tensorsight.nan.explain.ops import OpCall
from tensorsight.nan.explain.phrases import Explanation, count, number
from tensorsight.nan.explain.provenance import KL, TracedOp, first_index


def explain(call: OpCall, site: TracedOp, output: Tensor, where: Tensor) -> Explanation:
    is_derivative = site.phase == "backward" and not (site.inside or site.is_hook)
    title = f"the backward of {site.op}" if is_derivative else call.title if site.inside else site.op
    in_optimizer = site.phase == "optimizer"
    is_edit = in_optimizer and site.entry.function is not None
    fault = Fault(call, title, output, where, in_optimizer, is_derivative, site.home, is_edit)
    rules: list[Rule] = [_constant, RULES.get(call.name, _nothing), _masked, _overflow]
    if is_derivative and site.forward and (hazard := site.forward.hazard):
        rules.insert(0, lambda _: derivatives.explain(hazard, output))
    for rule in rules:
        with contextlib.suppress(Exception):  # operands of a kind that the rule did not foresee
            if (explanation := rule(fault)) is not None:
                return explanation
    return Explanation(f"{title} made {count(where, 'non-finite value')} from finite operands")


def _nothing(fault: Fault) -> None:
    return None


def _constant(fault: Fault) -> Explanation | None:
    if fault.home == KL and fault.call.asks_for(is_nan=False):
        cause = "kl_divergence is infinite: the second distribution has probability 0 but the first does not"
        fix = (
            "if a probability has underflowed, clamp the logits, or sum p * (log p - log q) from log_softmax"
        )
        return Explanation(cause, fix)
    if fault.call.is_uninitialised:
        cause = f"{fault.title} leaves memory as it finds it, and some of it was used without being written"
        return Explanation(cause, "write every element before it is read, or use torch.zeros")
    numbers = [value for value in fault.call.numbers() if not math.isfinite(value)]
    if fault.title == "logdet" and numbers:
        cause = "logdet got a matrix whose determinant is negative"
        return Explanation(cause, "use torch.linalg.slogdet, or keep the matrix positive definite")
    if fault.call.name == "mul" and numbers and math.isinf(numbers[0]) and fault.output.isnan().any():
        cause = f"{fault.title} multiplied 0 by {numbers[0]} in {count(fault.output.isnan(), 'place')}"
        return Explanation(cause, "build the mask with masked_fill or torch.where")
    if fault.call.name.startswith("lift_fresh") or (numbers and not fault.call.name.endswith("norm")):
        value = numbers[0] if numbers else float(fault.output[first_index(fault.where)])
        fix = "check the learning rate and its schedule" if fault.in_optimizer else ""
        return Explanation(
            f"{fault.title} was given the number {value}", fix or "check where Python or NumPy computes it"
        )
    return None


def _masked(fault: Fault) -> Explanation | None:
    """Only a deliberate constant can be among the operands, or the op would not be the source."""
    if all(map(measure.is_finite, fault.call.inputs())):
        return _empty(fault)
    fix = "mask with a large finite number such as torch.finfo(dtype).min, or select with torch.where"
    if fault.title == "cross_entropy" and not fault.call.is_softmax:
        cause = "label smoothing or a soft target makes cross_entropy weigh a class that is masked with -inf"
        return Explanation(cause, "mask with a large finite number such as -1e4")
    if fault.call.is_softmax:
        return Explanation(f"{fault.title} got a row that is fully masked with -inf", fix)
    if fault.call.name == "mul" and fault.output.isnan().any():
        return Explanation(
            f"{fault.title} multiplied a mask's infinity by 0 in {count(fault.where, 'place')}", fix
        )
    if fault.call.name in ("add", "sub", "rsub"):
        return Explanation(f"{fault.title} took infinity from infinity in {count(fault.where, 'place')}", fix)
    return Explanation(f"{fault.title} computed with the infinities of a mask", fix)


def _empty(fault: Fault) -> Explanation | None:
    if not fault.call.inputs() or fault.first.numel():
        return None
    return Explanation(
        f"{fault.title} got an empty tensor, and its mean is 0/0", "skip this term when it is empty"
    )


def _overflow(fault: Fault) -> Explanation | None:
    dtype = fault.output.dtype
    values: list[Any] = [measure.floats_of(tensor) for tensor in fault.call.inputs()]
    sizes = [abs(float(end)) for item in values if item is not None for end in measure.extremes(item)]
    largest, limit = max([*sizes, *map(abs, fault.call.numbers())]), torch.finfo(dtype).max
    divisor = {"div": 1, "reciprocal": 0}.get(fault.call.name)
    if divisor is not None and (smallest := fault.at(divisor).abs().min()) < 1:
        cause = f"{fault.title} overflowed {fault.dtype} dividing by {number(smallest)}"
        return Explanation(cause, f"clamp the divisor, as in divisor.clamp(min={fault.eps})", True)
    could_add_up = fault.output.isinf().any() and largest > 0 and not fault.call.is_elementwise
    if not (could_add_up or largest > math.sqrt(limit) / 16 or fault.call.name == "pow"):
        return None
    cause = f"{fault.title} overflowed {fault.dtype} (limit {limit:.5g}) on operands up to {largest:.4g}"
    return Explanation(cause, _against_overflow(fault), is_overflow=True)


def _against_overflow(fault: Fault) -> str:
    is_half = fault.output.dtype == torch.float16
    if fault.is_edit and is_half:
        return "compute this in float32, as in x.float(): a sum of squares passes 65,504 at a norm of 256"
    if fault.in_optimizer:
        return "lower the learning rate" + (", and keep the weights in float32" if is_half else "")
    if fault.is_derivative and is_half:
        return "use a GradScaler, which finds a loss scale that fits, or use bfloat16"
    if fault.is_derivative:
        return "the gradient explodes on its way back: normalise between layers, or unroll fewer steps"
    if not is_half:
        return "find out why the values are so large: normalise the inputs, or clamp them"
    if any(abs(value) > torch.finfo(torch.float16).max for value in fault.call.numbers()):
        return "that constant does not fit float16: take it from torch.finfo(dtype)"
    if fault.call.name in ("mm", "bmm"):
        return "scale one operand before the product and not after, run it in float32, or use bfloat16"
    return "scale the values down first, run this op in float32, or use bfloat16"
