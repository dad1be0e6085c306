"""Why particular ops make non-finite values. A rule returns None when the values do not show its cause."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import Tensor

from tensorsight.capture.measure import dtype_name, examine, selected
from tensorsight.nan.explain.ops import OpCall
from tensorsight.nan.explain.phrases import Explanation, count, number, small_enough
from tensorsight.nan.explain.provenance import first_index


@dataclasses.dataclass
class Fault:
    call: OpCall
    title: str
    output: Tensor
    where: Tensor
    in_optimizer: bool
    is_derivative: bool  # the op is autograd's own
    home: str  # as in TracedOp
    is_edit: bool  # the op is the user's own, on weights or gradients

    def at(self, position: int) -> Tensor:
        """The elements of an elementwise op's operand that gave a bad result."""
        value = list(self.call.arguments.values())[position]
        where = self.where.any(-1) if self.output.is_complex() else self.where
        return selected(torch.as_tensor(value, device=where.device).broadcast_to(where.shape), where)

    @property
    def first(self) -> Tensor:
        return self.call.inputs()[0]

    @property
    def dtype(self) -> str:
        return dtype_name(self.output.dtype)

    @property
    def eps(self) -> str:
        return small_enough(self.output.dtype)


Rule = Callable[[Fault], Explanation | None]
RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


@_rule("log log2 log10 log1p")
def _logarithm(fault: Fault) -> Explanation | None:
    edge, got = (-1 if fault.call.name == "log1p" else 0), fault.at(0)
    if (got < edge).any():
        what = count(got < edge, "value") + " below -1" if edge else count(got < 0, "negative value")
        fix = "an epsilon will not do: keep the input positive, with softplus, exp or clamp(min=...)"
        return Explanation(f"{fault.title} got {what}, down to {number(got.min())}", fix)
    if (got == edge).any():
        what = f"-1 in {count(got == edge, 'place')}" if edge else count(got == 0, "zero")
        fix = (
            f"use log_softmax, logsigmoid or xlogy, or clamp the input, as in x.clamp(min={fault.eps}).log()"
        )
        if fault.output.dtype == torch.float16:
            fix += "; float16 rounds an epsilon below 6e-8 to zero"
        return Explanation(f"{fault.title} got {what}", "keep the input above -1" if edge else fix)
    return None


@_rule("xlogy")
def _xlogy(fault: Fault) -> Explanation | None:
    got = fault.at(1)
    if (got < 0).any():
        fix = "pass probabilities as the target, or set log_target=True" if fault.title == "kl_div" else ""
        return Explanation(f"{fault.title} took the log of {count(got < 0, 'negative value')}", fix)
    return (
        Explanation(f"{fault.title} took the log of {count(got == 0, 'zero')}") if (got == 0).any() else None
    )


@_rule("sqrt rsqrt")
def _root(fault: Fault) -> Explanation | None:
    got = fault.at(0)
    if (got < 0).any():
        cause = f"{fault.title} got {count(got < 0, 'negative value')}, down to {number(got.min())}"
        if fault.home == "optim/rmsprop.py":
            cause += (
                ": with centered=True RMSprop takes the root of E[g²] - E[g]², which can round below zero"
            )
            return Explanation(cause, "that happens when a gradient hardly varies: pass centered=False")
        if fault.home:
            return Explanation(f"{cause}, inside torch's {fault.home}")
        if -got.min() <= 64 * torch.finfo(got.dtype).eps * max(examine(fault.first).max or 0, 1):
            return Explanation(cause, f"that is a rounding error: clamp it, as in x.clamp(min={fault.eps})")
        fix = "keep the input positive, with softplus or clamp; E[x²] - E[x]² can cancel, and var() cannot"
        return Explanation(cause, fix)
    if (got == 0).any():
        return Explanation(
            f"{fault.title} got {count(got == 0, 'zero')}", f"add an epsilon, such as {fault.eps}"
        )
    return None


_INNER_DIVISIONS = {
    "nanmean": Explanation("nanmean got nothing but NaN, so it is 0/0", "skip this term when all is missing"),
    "cov": Explanation(
        "cov got one observation, and divides by n - 1", "pass correction=0, or drop the batch"
    ),
    "corrcoef": Explanation(
        "corrcoef got a variable that does not vary", "divide by the deviations yourself, with an epsilon"
    ),
}


@_rule("div true_divide floor_divide remainder fmod reciprocal addcdiv")
def _division(fault: Fault) -> Explanation | None:
    position = {"reciprocal": 0, "addcdiv": 2}.get(fault.call.name, 1)
    zeros = fault.at(position) == 0
    if not zeros.any():
        return None
    if position and not (zeros & (fault.at(position - 1) != 0)).any():
        cause = f"{fault.title} divided 0 by 0 in {count(zeros, 'place')}"
    else:
        cause = f"{fault.title} divided by zero in {count(zeros, 'place')}"
    if fault.title in _INNER_DIVISIONS:
        return _INNER_DIVISIONS[fault.title]
    fix = f"keep the divisor away from zero, as in divisor.clamp(min={fault.eps})"
    if fault.output.dtype != torch.float16:
        return Explanation(
            cause, "give the optimizer an eps above zero" if fault.call.name == "addcdiv" else fix
        )
    if fault.in_optimizer:
        fix = "keep the weights in float32 and use autocast, use bfloat16, or raise eps to 1e-4"
    elif fault.title not in (fault.call.title, "div"):
        fix = f"run {fault.title} in float32, or raise its eps to {fault.eps}"
    return Explanation(f"{cause}; float16 rounds an eps below 6e-8 to zero", fix)


@_rule("weight_norm_interface")
def _weight_norm(fault: Fault) -> Explanation | None:
    if not (fault.at(0) == 0).all():
        return None
    if fault.where.all():
        fix = "initialise the direction to something other than zero, and zero the gain instead"
        return Explanation("weight_norm divided a weight of all zeros by its norm", fix)
    axis = fault.call.arguments.get("dim", 0)
    zeros = fault.where.movedim(axis, 0).reshape(fault.where.size(axis), -1).any(1)
    which = f"{count(zeros, 'filter')} of {len(zeros)}, from number {first_index(zeros)[0]}"
    fix = "to prune a filter, zero its gain (original0 or weight_g) and leave its direction as it is"
    return Explanation(f"weight_norm divided 0 by 0, as the direction is zero in {which}", fix)


@_rule("to_copy")
def _narrow_cast(fault: Fault) -> Explanation | None:
    if fault.output.dtype.itemsize > 1:
        return None
    limit, largest = torch.finfo(fault.output.dtype).max, number(fault.first.abs().max())
    cause = f"{fault.title} overflowed {fault.dtype} (limit {limit:g}) on values up to {largest}"
    return Explanation(cause, "scale the values by their greatest before the cast, or clamp them", True)


@_rule("group_norm layer_norm batch_norm batch_norm_legit instance_norm rms_norm")
def _normalisation(fault: Fault) -> Explanation | None:
    variance = fault.call.arguments.get("running_var")
    if variance is not None and (variance < 0).any():
        cause = f"{fault.title} has a running variance below zero in {count(variance < 0, 'channel')}"
        return Explanation(cause, "check what writes to running_var, such as averaging or loading weights")
    if fault.call.arguments.get("eps") == 0:
        return Explanation(f"{fault.title} has eps=0, and got values that do not vary", "give it an eps")
    return None


@_rule("slogdet")
def _determinant(fault: Fault) -> Explanation | None:
    cause = f"{fault.title} got a singular matrix, and took the log of its determinant 0"
    fix = "add a small multiple of the identity, as in matrix + 1e-6 * torch.eye(n)"
    return Explanation(cause, fix) if fault.output.isneginf().any() else None


@_rule("prod cumprod")
def _product(fault: Fault) -> Explanation | None:
    cause = f"{fault.title} of values up to {number(fault.first.abs().max())} overflowed {fault.dtype}"
    return Explanation(cause, "add up logarithms instead", True) if fault.first.isfinite().all() else None


@_rule("pow float_power")
def _power(fault: Fault) -> Explanation | None:
    base, exponent = fault.at(0), fault.at(1)
    if (negative := (base < 0) & (exponent % 1 != 0)).any():
        power = number(exponent[first_index(negative)])
        cause = f"{fault.title} raised {count(negative, 'negative value')} to {power}"
        return Explanation(cause, "clamp the base to be positive, or use x.sign() * x.abs() ** exponent")
    if (zeros := (base == 0) & (exponent < 0)).any():
        cause = f"{fault.title} raised {count(zeros, 'zero')} to {number(exponent[first_index(zeros)])}"
        return Explanation(cause, f"clamp the base, as in x.clamp(min={fault.eps})")
    return None


@_rule("exp expm1 sinh cosh")
def _exponential(fault: Fault) -> Explanation | None:
    got, limit = fault.at(0), math.log(torch.finfo(fault.output.dtype).max)
    cause = f"{fault.title} overflowed {fault.dtype} at {number(got.abs().max())}; the limit is {limit:.3g}"
    fix = f"clamp the input below {math.floor(limit)}, or use a stable form: softmax, logsumexp or sigmoid"
    return Explanation(cause, fix, is_overflow=True) if got.isfinite().all() else None


_DOMAINS = {
    "acos": (-1, 1),
    "asin": (-1, 1),
    "atanh": (-1, 1),
    "erfinv": (-1, 1),
    "logit": (0, 1),
    "ndtri": (0, 1),
}


@_rule(" ".join(_DOMAINS))
def _bounded(fault: Fault) -> Explanation | None:
    (low, high), got = _DOMAINS[fault.call.name], fault.at(0)
    worst = float(got[(got - (low + high) / 2).abs().argmax()])
    place = "on the edge of" if worst in (low, high) else "outside"
    cause = f"{fault.title} got {count(got.numel(), 'value')} {place} [{low}, {high}], such as {worst:.9g}"
    return Explanation(cause, f"clamp the input, as in x.clamp({low} + 1e-6, {high} - 1e-6)")


@_rule("acosh")
def _acosh(fault: Fault) -> Explanation | None:
    got = fault.at(0)
    cause = f"{fault.title} got {count(got.numel(), 'value')} below 1, down to {float(got.min()):.9g}"
    return Explanation(cause, "clamp the input, as in x.clamp(min=1 + 1e-6)")


@_rule("lgamma digamma")
def _gamma(fault: Fault) -> Explanation | None:
    poles = fault.at(0) <= 0
    cause = f"{fault.title} got zero or a negative whole number in {count(poles, 'place')}"
    return Explanation(cause, f"keep the input positive, as in x + {fault.eps}") if poles.any() else None


@_rule("softmax log_softmax")
def _softmax(fault: Fault) -> Explanation | None:
    rows = (fault.first == -math.inf).all(fault.call.arguments["dim"])
    if not rows.any():
        return None
    index = first_index(rows)
    row = "its input" if not index else f"row {index[0] if len(index) == 1 else list(index)}"
    others = f", like {count(int(rows.sum()) - 1, 'other')}" if rows.sum() > 1 else ""
    fix = "leave one position of each row visible, or mask with torch.finfo(dtype).min and not with -inf"
    return Explanation(f"{row} is fully masked{others}: {fault.title} of nothing but -inf is NaN", fix)


@_rule("var std var_mean std_mean mean nanmean median")
def _statistic(fault: Fault) -> Explanation | None:
    elements = fault.first.numel() // max(fault.output.numel(), 1)
    if elements == 0:
        fix = "skip this term when nothing is selected, or divide the sum by max(count, 1)"
        return Explanation(f"{fault.title} was taken over no elements, which is 0/0", fix)
    if elements == 1 and fault.call.name[:3] in ("var", "std"):
        fix = "pass correction=0, or avoid a size of 1: drop_last=True drops a short last batch"
        return Explanation(
            f"{fault.title} was taken over 1 element, and the unbiased estimate divides by n - 1", fix
        )
    return None


@_rule("nll_loss nll_loss2d nll_loss_nd cross_entropy_loss")
def _likelihood(fault: Fault) -> Explanation | None:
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
def _ctc(fault: Fault) -> Explanation | None:
    cause = f"no alignment exists for {count(fault.where, 'target')}: each label and repeat needs a frame"
    return Explanation(cause, "drop the samples whose input is too short, or pass zero_infinity=True")
