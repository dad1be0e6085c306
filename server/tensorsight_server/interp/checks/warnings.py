"""Warnings for code that runs, and is almost surely wrong.

Each looks at an op that has succeeded. A warning needs evidence of an accident, so that knowing less of a
tensor can only remove one, and every form that people write on purpose stays quiet.
"""

from collections.abc import Callable

from ...rules.core.op import Op
from ...values import Tensor
from ..core.machine import Machine
from ..core.sites import CallSite
from . import batch_first, broadcasts, lineage, logits, parsed, reshapes, sharing

Check = Callable[[Machine, Op, Tensor, CallSite], None]

_CHECKS: dict[str, Check] = {
    **dict.fromkeys(broadcasts.PAIRWISE, broadcasts.check_pair),
    **dict.fromkeys(broadcasts.LOSSES, broadcasts.check_loss),
    **dict.fromkeys(reshapes.RESHAPES, reshapes.check_reshape),
    "squeeze": reshapes.check_squeeze,
}
_MISUSES: dict[str, Check] = {**dict.fromkeys(logits.OPS, logits.check), "[]": batch_first.check_index}
_MOVERS = logits.MOVERS | batch_first.MOVERS


def review(m: Machine, op: Op, value: object, site: CallSite) -> None:
    """Adds any warning to the op's problems."""
    if op.inputs and op.inputs[0].history is parsed.PARSED and op.inputs[0].dtype is None:
        parsed.follow(op, value)
    if op.problems or not m.shows_reports:
        return
    if m.log.lineages:
        lineage.follow(m, op, value, _MOVERS)
    if type(value) is Tensor and not op.numpy and (check := _MISUSES.get(op.short_name)):
        check(m, op, value, site)
    if not m.path.is_sure:
        return
    if op.numpy or m.aliasing or op.name in sharing.STARTS:
        sharing.follow(m, op, value, site)
    if type(value) is Tensor and (check := _CHECKS.get(op.short_name)) and not op.guessed:
        check(m, op, value, site)
