"""Probabilities that are given to a loss that takes logits, and so are squashed twice."""

import ast

from ...rules import Fix, Problem
from ...rules.core.op import Op
from ...syntax.outline import dotted_name
from ...values import Tensor
from ..core.frames import Lineage
from ..core.machine import Machine
from ..core.reporting import report_misuse
from ..core.sites import CallSite, locate
from . import lineage

SOFTMAX, SIGMOID, LOG_OF_SOFTMAX = "softmax", "sigmoid", "log_softmax of a softmax"
_MAKERS = {
    "softmax": SOFTMAX,
    "Softmax": SOFTMAX,
    "Softmax2d": SOFTMAX,
    "sigmoid": SIGMOID,
    "Sigmoid": SIGMOID,
}
_LOSSES = {
    **dict.fromkeys(["cross_entropy", "CrossEntropyLoss"], SOFTMAX),
    **dict.fromkeys(["nll_loss", "NLLLoss"], LOG_OF_SOFTMAX),
    **dict.fromkeys(["binary_cross_entropy_with_logits", "BCEWithLogitsLoss"], SIGMOID),
    **dict.fromkeys(["multilabel_soft_margin_loss", "MultiLabelSoftMarginLoss"], SIGMOID),
}
_LOGS = ("log_softmax", "LogSoftmax")
OPS = frozenset([*_MAKERS, *_LOSSES, *_LOGS])
MOVERS = dict.fromkeys([SOFTMAX, SIGMOID, LOG_OF_SOFTMAX], lineage.MOVERS)


def check(m: Machine, op: Op, value: Tensor, site: CallSite) -> None:
    name, given = op.short_name, op.args[0] if op.args else op.kwargs.get("input")
    found = lineage.of(m, given)
    if name in _MAKERS:
        lineage.note(m, value, _MAKERS[name], op.origin(f"the first {_MAKERS[name]} is here"))
    elif found and found.kind == SOFTMAX and name in _LOGS:
        lineage.note(m, value, LOG_OF_SOFTMAX, found.origin)
    elif found and given and found.kind == _LOSSES.get(name):
        label, key = op.label(given), op.key_of(given)
        if found.kind == LOG_OF_SOFTMAX:
            message = (
                f"{label} is the `log_softmax` of a softmax, which flattens it: remove the first softmax"
            )
        else:
            message = (
                f"{op.subject} applies a {found.kind} itself, but {label} has been through one already, "
                "so the loss cannot get near 0: give it the logits"
            )
        code = ("sigmoid-before-bce-with-logits", "softmax-before-cross-entropy")[found.kind != SIGMOID]
        fix = _removal(site, found) if key == 0 and found.kind != LOG_OF_SOFTMAX else None
        report_misuse(m, Problem(code, "warning", message, key, (found.origin,), fix), site)


def _removal(site: CallSite, found: Lineage) -> Fix | None:
    """Only for one that is written in the loss's argument: any other may have further users."""
    call = site.operands[0] if site.operands else None
    if not isinstance(call, ast.Call) or locate(site.module, call) != found.origin.location:
        return None
    if not isinstance(call.func, ast.Attribute) or call.func.attr != found.kind or not site.module.parsed:
        return None
    is_function = (dotted_name(call.func.value) or "").rpartition(".")[2] in ("torch", "F", "functional")
    if not call.args and is_function:
        return None
    if not is_function and not all(isinstance(each, ast.Constant | ast.UnaryOp) for each in call.args):
        return None
    kept = locate(site.module, call.args[0] if is_function else call.func.value).span
    text = site.module.parsed.source.excerpt(kept)
    if kept.line != kept.end_line or "{}" in text:
        return None
    return Fix(f"Remove the {found.kind}", locate(site.module, call), text)
