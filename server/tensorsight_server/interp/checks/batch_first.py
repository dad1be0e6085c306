"""A [batch, time, width] tensor that is given to a layer that takes time first.

The shapes cannot tell, since the layer runs on any sizes. There are two kinds of evidence: a script made the
first axis as its batch, or `forward` picks the first or last item of the result's second axis, as one picks a
time step. A second axis of size 1 stays quiet: that is one sequence, or attention across a batch on purpose.
"""

import ast
import re

from ...dims import Dim, OriginKind, SizeOrigin
from ...rules import Problem
from ...rules.core.op import Op
from ...values import FALSE, Seq, Tensor, TorchLayer, Value
from ..core.machine import Machine
from ..core.objects import Object
from ..core.path import Evidence
from ..core.reporting import report_misuse
from ..core.sites import CallSite, locate
from . import lineage
from .axes import first_name, is_long

TIME_FIRST = "time first"
MOVERS = {TIME_FIRST: lineage.KEEP_AXES | {"Dropout", "dropout", "LayerNorm", "Linear", "relu", "ReLU"}}
_BATCH_SIZE = re.compile(r"(\w+[_.])?batch(_?size)?|bsz?", re.IGNORECASE)
_ADVICE = "so it runs across the samples and not along time: build it with `batch_first=True`"


def check_input(m: Machine, module: Object, layer: TorchLayer, op: Op, value: Value, site: CallSite) -> None:
    given = op.args[0] if op.args else next(iter(op.inputs), None)
    if (
        layer.settings.get("batch_first") != FALSE
        or op.problems
        or op.guessed
        or not isinstance(given, Tensor)
    ):
        return
    dims = given.with_shape(op.shape(given)).dims
    if dims is None or len(dims) != 3 or not is_long(m, dims[1]) or _is_batch(dims[1]):
        return
    built = SizeOrigin(module.made_at and locate(*module.made_at), "it is built without `batch_first=True`")
    if m.root.evidence is Evidence.SCRIPT and _is_batch(dims[0]):
        message = f"{op.subject} takes time first, but {op.shown(given)} has its batch first, {_ADVICE}"
        _report(m, message, op.key_of(given), built, site)
    elif isinstance(output := value.items[0] if isinstance(value, Seq) else value, Tensor):
        lineage.note(m, output, TIME_FIRST, built)


def check_index(m: Machine, op: Op, value: Tensor, site: CallSite) -> None:
    """`out[:, -1]`, unless other items of that axis are taken too, as from a pair that was stacked there."""
    found, function, node = lineage.of(m, op.args[0]), m.frame.function, site.node
    if not found or found.kind != TIME_FIRST or not function or function.name != "forward":
        return
    if isinstance(node, ast.Subscript) and (picked := _picked(node)) in ("0", "-1"):
        owner = ast.dump(node.value)
        subscripts = (each for each in ast.walk(function.node) if isinstance(each, ast.Subscript))
        if {_picked(each) for each in subscripts if ast.dump(each.value) == owner} <= {picked, None}:
            message = (
                f"{m.quote(node)} picks a time step, but the layer that made it takes time first, {_ADVICE}"
            )
            _report(m, message, None, found.origin, site)


def _picked(node: ast.Subscript) -> str | None:
    """The `i` of `x[:, i]`."""
    match node.slice:
        case ast.Tuple([ast.Slice(None, None, None), index, *_]):
            return ast.unparse(index)
    return None


def _is_batch(dim: Dim) -> bool:
    origins = (dim.origin, dim.symbol and dim.symbol.origin)
    kinds = (OriginKind.BATCH, OriginKind.LAST_BATCH)
    is_loaded = any(origin and origin.kind in kinds for origin in origins)
    return not dim.guessed and (is_loaded or bool(_BATCH_SIZE.fullmatch(first_name(dim) or "")))


def _report(m: Machine, message: str, key: int | str | None, built: SizeOrigin, site: CallSite) -> None:
    report_misuse(m, Problem("samples-mix-across-batch", "warning", message, key, (built,)), site)
