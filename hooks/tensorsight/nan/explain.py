"""Says in plain words why an op made a non-finite value, from the values that it got.

A rule returns None when the values do not show its cause, and then the next one is asked. No rule guesses.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensorsight.capture import measure
from tensorsight.nan import derivatives
from tensorsight.nan.ops import OpCall
from tensorsight.nan.phrases import Explanation, count, dtype_name, number, small_enough
from tensorsight.nan.provenance import Site, first_index
from tensorsight.trace.records import NanSource

DIVERGENCE = 100.0  # how much the gradient norm must have grown to take the blame


@dataclasses.dataclass
class _Fault:
    call: OpCall
    title: str
    output: Tensor
    where: Tensor
    in_optimizer: bool

    def at(self, position: int) -> Tensor:
        """The elements of an elementwise op's operand that gave a bad result."""
        value = list(self.call.arguments.values())[position]
        return torch.as_tensor(value, device=self.where.device).broadcast_to(self.where.shape)[self.where]

    @property
    def first(self) -> Tensor:
        return self.call.inputs()[0]

    @property
    def eps(self) -> str:
        return small_enough(self.output.dtype)


_Rule = Callable[[_Fault], Explanation | None]
_RULES: dict[str, _Rule] = {}


def _rule(names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def explain(call: OpCall, site: Site, output: Tensor, where: Tensor) -> Explanation:
    is_derivative = site.phase == "backward" and not (site.inside or site.is_hook)
    title = f"the backward of {site.op}" if is_derivative else call.title if site.inside else site.op
    fault = _Fault(call, title, output, where, site.phase == "optimizer")
    rules: list[_Rule] = [_constant, _RULES.get(call.name, _nothing), _masked, _overflow]
    if is_derivative:
        rules.insert(0, lambda _: derivatives.explain(site.forward, site.op) if site.forward else None)
    for rule in rules:
        with contextlib.suppress(Exception):  # operands of a kind that the rule did not foresee
            if (explanation := rule(fault)) is not None:
                return explanation
    return Explanation(f"{title} made {count(where, 'non-finite value')} from finite operands")


def with_divergence(source: NanSource, norms: list[tuple[int, float]]) -> NanSource:
    """Blame the learning rate if the gradient norm has been climbing. `norms` are by step, oldest first."""
    start = len(norms) - 1
    while start > 0 and min(norm for _, norm in norms[max(start - 3, 0) : start]) < norms[start][1] / 1.2:
        start -= 1
    climb = norms[start:]
    if len(climb) < 3 or (steps := climb[-1][0] - climb[0][0]) < 2 or climb[-2][1] < 10 * climb[0][1]:
        return source
    growth = max(norm for _, norm in climb) / climb[0][1]
    if growth < DIVERGENCE:
        return source
    factor = f"{float(f'{growth:.2g}'):,.0f}" if growth < 1e9 else f"{growth:.0e}"
    cause = f"the gradient norm grew {factor}x over {steps} steps"
    fix = "lower the learning rate, or normalise the inputs and clip the gradients"
    return dataclasses.replace(
        source, cause=f"{cause}, until {source.cause}" if source.cause else cause, fix=fix
    )


def _nothing(fault: _Fault) -> None:
    return None


def _constant(fault: _Fault) -> Explanation | None:
    if fault.call.is_uninitialised:
        cause = f"{fault.title} leaves memory as it finds it, and some of it was used without being written"
        return Explanation(cause, "write every element before it is read, or use torch.zeros")
    numbers = [value for value in fault.call.numbers() if not math.isfinite(value)]
    if fault.call.name == "mul" and numbers and math.isinf(numbers[0]) and fault.output.isnan().any():
        cause = f"{fault.title} multiplied 0 by {numbers[0]} in {count(fault.output.isnan(), 'place')}"
        return Explanation(cause, "build the mask with masked_fill or torch.where")
    if fault.call.name.startswith("lift_fresh") or (numbers and not fault.call.name.endswith("norm")):
        value = numbers[0] if numbers else float(fault.output[fault.where][0])
        return Explanation(
            f"{fault.title} was given the number {value}", "check where that number comes from"
        )
    return None


@_rule("log log2 log10 log1p")
def _logarithm(fault: _Fault) -> Explanation | None:
    edge, got = (-1 if fault.call.name == "log1p" else 0), fault.at(0)
    if (got < edge).any():
        what = count(got < edge, "value") + " below -1" if edge else count(got < 0, "negative value")
        fix = "an epsilon will not do: keep the input positive, with softplus, exp or clamp(min=...)"
        return Explanation(f"{fault.title} got {what}, down to {number(got.min())}", fix)
    if (got == edge).any():
        what = f"-1 in {count(got == edge, 'place')}" if edge else count(got == 0, "zero")
        fix = (
            f"clamp the input, as in x.clamp(min={fault.eps}).log(), or use log_softmax, logsigmoid or xlogy"
        )
        return Explanation(f"{fault.title} got {what}", "keep the input above -1" if edge else fix)
    return None


@_rule("xlogy")
def _xlogy(fault: _Fault) -> Explanation | None:
    got = fault.at(1)
    if (got < 0).any():
        fix = "pass probabilities as the target, or set log_target=True" if fault.title == "kl_div" else ""
        return Explanation(f"{fault.title} took the log of {count(got < 0, 'negative value')}", fix)
    return (
        Explanation(f"{fault.title} took the log of {count(got == 0, 'zero')}") if (got == 0).any() else None
    )


@_rule("sqrt rsqrt")
def _root(fault: _Fault) -> Explanation | None:
    got = fault.at(0)
    if (got < 0).any():
        cause = f"{fault.title} got {count(got < 0, 'negative value')}, down to {number(got.min())}"
        return Explanation(
            cause, f"clamp the input, as in x.clamp(min={fault.eps}): rounding can make it negative"
        )
    if (got == 0).any():
        return Explanation(
            f"{fault.title} got {count(got == 0, 'zero')}", f"add an epsilon, such as {fault.eps}"
        )
    return None


@_rule("div true_divide floor_divide remainder fmod reciprocal addcdiv")
def _division(fault: _Fault) -> Explanation | None:
    position = {"reciprocal": 0, "addcdiv": 2}.get(fault.call.name, 1)
    zeros = fault.at(position) == 0
    if not zeros.any():
        return None
    if position and (fault.at(position - 1)[zeros] == 0).all():
        cause = f"{fault.title} divided 0 by 0 in {count(zeros, 'place')}"
    else:
        cause = f"{fault.title} divided by zero in {count(zeros, 'place')}"
    if fault.output.dtype == torch.float16 and (fault.in_optimizer or fault.title != fault.call.title):
        fix = "keep the weights in float32 and use autocast, use bfloat16, or raise eps to 1e-4"
        return Explanation(f"{cause}: float16 rounds an eps below 6e-8 to zero", fix)
    return Explanation(cause, f"keep the divisor away from zero, as in divisor.clamp(min={fault.eps})")


@_rule("pow float_power")
def _power(fault: _Fault) -> Explanation | None:
    base, exponent = fault.at(0), fault.at(1)
    if (negative := (base < 0) & (exponent % 1 != 0)).any():
        cause = f"{fault.title} raised {count(negative, 'negative value')} to {number(exponent[negative][0])}"
        return Explanation(cause, "clamp the base to be positive, or use x.sign() * x.abs() ** exponent")
    if (zeros := (base == 0) & (exponent < 0)).any():
        cause = f"{fault.title} raised {count(zeros, 'zero')} to {number(exponent[zeros][0])}"
        return Explanation(cause, f"clamp the base, as in x.clamp(min={fault.eps})")
    return None


@_rule("exp expm1 sinh cosh")
def _exponential(fault: _Fault) -> Explanation | None:
    got, dtype = fault.at(0), fault.output.dtype
    limit = math.log(torch.finfo(dtype).max)
    cause = (
        f"{fault.title} overflowed {dtype_name(dtype)} at {number(got.abs().max())}; the limit is {limit:.3g}"
    )
    fix = "subtract the maximum first, as softmax and logsumexp do, or clamp the input"
    return Explanation(cause, fix, is_overflow=True) if got.isfinite().all() else None


_DOMAINS = {
    "acos": (-1, 1),
    "asin": (-1, 1),
    "atanh": (-1, 1),
    "erfinv": (-1, 1),
    "logit": (0, 1),
    "special_ndtri": (0, 1),
}


@_rule(" ".join(_DOMAINS))
def _bounded(fault: _Fault) -> Explanation | None:
    (low, high), got = _DOMAINS[fault.call.name], fault.at(0)
    worst = float(got[(got - (low + high) / 2).abs().argmax()])
    place = "on the edge of" if worst in (low, high) else "outside"
    cause = f"{fault.title} got {count(got.numel(), 'value')} {place} [{low}, {high}], such as {worst:.9g}"
    return Explanation(cause, f"clamp the input, as in x.clamp({low} + 1e-6, {high} - 1e-6)")


@_rule("acosh")
def _acosh(fault: _Fault) -> Explanation | None:
    got = fault.at(0)
    cause = f"{fault.title} got {count(got.numel(), 'value')} below 1, down to {float(got.min()):.9g}"
    return Explanation(cause, "clamp the input, as in x.clamp(min=1 + 1e-6)")


@_rule("lgamma digamma")
def _gamma(fault: _Fault) -> Explanation | None:
    poles = fault.at(0) <= 0
    cause = f"{fault.title} got zero or a negative whole number in {count(poles, 'place')}"
    return Explanation(cause, f"keep the input positive, as in x + {fault.eps}") if poles.any() else None


@_rule("softmax log_softmax")
def _softmax(fault: _Fault) -> Explanation | None:
    rows = (fault.first == -math.inf).all(fault.call.arguments["dim"])
    if not rows.any():
        return None
    index = first_index(rows)
    row = "its input" if not index else f"row {index[0] if len(index) == 1 else list(index)}"
    others = f", like {count(int(rows.sum()) - 1, 'other')}" if rows.sum() > 1 else ""
    fix = "leave one position of each row visible, or mask with torch.finfo(dtype).min and not with -inf"
    return Explanation(f"{row} is fully masked{others}: {fault.title} of nothing but -inf is NaN", fix)


@_rule("var std var_mean std_mean mean nanmean median")
def _statistic(fault: _Fault) -> Explanation | None:
    elements = fault.first.numel() // max(fault.output.numel(), 1)
    if elements == 0:
        fix = "skip this term when nothing is selected, or divide the sum by max(count, 1)"
        return Explanation(f"{fault.title} was taken over no elements, which is 0/0", fix)
    if elements == 1 and fault.call.name[:3] in ("var", "std"):
        fix = "pass correction=0, or avoid batches and feature maps of size 1"
        return Explanation(
            f"{fault.title} was taken over 1 element, and the unbiased estimate divides by n - 1", fix
        )
    return None


@_rule("nll_loss nll_loss2d nll_loss_nd cross_entropy_loss")
def _likelihood(fault: _Fault) -> Explanation | None:
    arguments = fault.call.arguments
    target, ignored = arguments["target"], arguments.get("ignore_index", -100)
    if (target == ignored).all():
        cause = f"all {target.numel():,} targets are ignore_index ({ignored}), so the mean is 0/0"
        return Explanation(cause, 'skip such batches, or use reduction="sum" and divide by max(count, 1)')
    if (weight := arguments.get("weight")) is not None and weight[target[target != ignored]].sum() == 0:
        cause = "the class weights of all targets are zero, so the weighted mean is 0/0"
        return Explanation(cause, 'use reduction="sum" and divide by a count that cannot be zero')
    if (fault.first == -math.inf).any():
        cause = "a target is a class that is masked with -inf, so its probability is 0"
        return Explanation(cause, "check that the mask never hides the target")
    return None


@_rule("ctc_loss")
def _ctc(fault: _Fault) -> Explanation | None:
    cause = f"no alignment exists for {count(fault.where, 'target')}: each label and repeat needs a frame"
    return Explanation(cause, "drop the samples whose input is too short, or pass zero_infinity=True")


def _masked(fault: _Fault) -> Explanation | None:
    """Only a deliberate constant can be among the operands, or the op would not be the source."""
    if all(map(measure.is_finite, fault.call.inputs())):
        return _empty(fault)
    fix = "mask with a large finite number such as torch.finfo(dtype).min, or select with torch.where"
    if fault.call.is_softmax:
        return Explanation(f"{fault.title} got a row that is fully masked with -inf", fix)
    if fault.call.name == "mul" and fault.output.isnan().any():
        return Explanation(
            f"{fault.title} multiplied a mask's infinity by 0 in {count(fault.where, 'place')}", fix
        )
    if fault.call.name in ("add", "sub", "rsub"):
        return Explanation(f"{fault.title} took infinity from infinity in {count(fault.where, 'place')}", fix)
    return Explanation(f"{fault.title} computed with the infinities of a mask", fix)


def _empty(fault: _Fault) -> Explanation | None:
    if not fault.call.inputs() or fault.first.numel():
        return None
    return Explanation(
        f"{fault.title} got an empty tensor, and its mean is 0/0", "skip this term when it is empty"
    )


def _overflow(fault: _Fault) -> Explanation | None:
    dtype = fault.output.dtype
    values: list[Any] = [measure.floats_of(tensor) for tensor in fault.call.inputs()]
    largest = max((float(item.abs().max()) for item in values if item is not None), default=0.0)
    limit = torch.finfo(dtype).max
    if not (fault.output.isinf().any() or largest > math.sqrt(limit) / 16):
        return None
    cause = (
        f"{fault.title} overflowed {dtype_name(dtype)} (limit {limit:.5g}) on operands up to {largest:.4g}"
    )
    if dtype == torch.float16:
        return Explanation(
            cause, "scale the values down first, run this op in float32, or use bfloat16", True
        )
    return Explanation(
        cause, "find out why the values are so large: normalise the inputs, or clamp them", True
    )
