"""A change in place that also reaches a NumPy array through a tensor, or a tensor through an array.

It is an accident when the code goes on to use the other as if it were a copy. Assigning to the items of one
only in order to change the other is how a buffer is filled, and stays quiet.
"""

import ast
from collections.abc import Iterator

from ...dims import SizeOrigin
from ...rules.core.op import Op
from ...values import CONTIGUOUS, CPU, NONE, Const, Int, Seq, Slice, Tensor
from ..core.aliasing import SharedBuffer
from ..core.containers import List
from ..core.frames import Frame
from ..core.machine import Machine
from ..core.objects import Object
from ..core.sites import CallSite

_BRIDGES = frozenset(["torch.from_numpy", "torch.as_tensor", "Tensor.numpy"])
STARTS = _BRIDGES | {"Tensor.detach"}
_VIEWS = frozenset(["detach", "data", "T", "t", "transpose", "permute", "view", "squeeze", "unsqueeze"])
_FILLS = frozenset(["[]", "copy_", "fill_", "zero_"])
_KEEP_VALUES = frozenset(["requires_grad_", "detach_", "squeeze", "unsqueeze", "t", "transpose"])


def follow(m: Machine, op: Op, value: object, site: CallSite) -> None:
    base = op.args[0] if op.args else None
    if not isinstance(base, Tensor) or base.device != CPU:
        return
    block = m.aliasing.block_of(base)
    if isinstance(op.updated, Tensor):
        if block:
            m.aliasing.share(base, op.updated)
            if block.bridge and op.short_name not in _KEEP_VALUES:
                _check_write(m, op, site, base, block)
    elif isinstance(value, Tensor) and value is not base:
        if op.name in _BRIDGES:
            crosses = (base.kind == "array") != (value.kind == "array") and value.device == CPU
            if crosses and (op.name != "torch.as_tensor" or (value.dtype and value.dtype is base.dtype)):
                m.aliasing.share(base, value).bridge = site.location
        elif (block or base.kind == "array" or op.name in STARTS) and _is_view(op, base):
            m.aliasing.share(base, value)


def _is_view(op: Op, base: Tensor) -> bool:
    if op.name == "[]":
        index = op.args[1]
        items = index.items if isinstance(index, Seq) and index.kind == "tuple" else (index,)
        return all(isinstance(item, Int | Slice) or item in (NONE, Const(...)) for item in items)
    return op.short_name in _VIEWS or (op.short_name == "reshape" and base.layout == CONTIGUOUS)


def _check_write(m: Machine, op: Op, site: CallSite, target: Tensor, block: SharedBuffer) -> None:
    def is_whole(tensor: Tensor) -> bool:
        return tensor.numel.form == block.whole.numel.form

    is_array, is_filling = target.kind == "array", op.short_name in _FILLS
    others = [
        (name, is_stored)
        for name, tensor, is_stored in _used_later(m, site, block, in_loops=True)
        if (tensor.kind == "array") != is_array
        and (is_whole(tensor) or (is_whole(target) and op.name != "[]"))
    ]
    # `t.numpy()[0] = 1` and `torch.from_numpy(a).add_(1)` have no purpose but to change the other.
    is_own = bool(block.bridge and site.location and block.bridge.span.line != site.location.span.line)
    if is_own and is_filling:
        later = _used_later(m, site, block, in_loops=False)
        is_own = any((tensor.kind == "array") == is_array for _, tensor, _ in later)
    if other := next((name for name, is_stored in others if is_own or is_stored), None):
        message = (
            f"changing {op.label(target)} in place also changes `{other}`, which shares its memory: "
            "copy one of them first"
        )
        note = SizeOrigin(block.bridge, "this shares the memory instead of copying it")
        op.report("shared-memory", message, notes=[note], severity="warning", anchored=True)


def _used_later(
    m: Machine, site: CallSite, block: SharedBuffer, in_loops: bool
) -> Iterator[tuple[str, Tensor, bool]]:
    """The names under which the block is yet to be read, and whether each is a list that has collected it."""
    here: CallSite | None = site
    for frame in m.frame.stack():
        for name, held in frame.scope.variables.items():
            for tensor in held.items if isinstance(held, List) else (held,):
                if not isinstance(tensor, Tensor) or m.aliasing.block_of(tensor) is not block:
                    continue
                if here and _is_read_after(frame, name, here.node, in_loops):
                    yield name, tensor, tensor is not held
        if isinstance(frame.receiver, Object):
            for name, held in frame.receiver.attributes.items():
                if isinstance(held, Tensor) and m.aliasing.block_of(held) is block:
                    yield f"{next(iter(frame.arguments))}.{name}", held, False
        here = frame.site


def _is_read_after(frame: Frame, name: str, node: ast.AST, in_loops: bool) -> bool:
    """With `in_loops`, what comes next is the start of the outermost loop around the node."""
    parsed, line = frame.scope.module.parsed, getattr(node, "end_lineno", 0)
    body = frame.function.node if frame.function else parsed and parsed.tree
    nodes = list(ast.walk(body)) if body else []
    loops = [each for each in nodes if in_loops and isinstance(each, ast.For | ast.While)]
    again = min((loop.lineno for loop in loops if loop.lineno < line <= (loop.end_lineno or 0)), default=line)
    later = [
        (each.lineno <= line, each.lineno, not isinstance(each.ctx, ast.Load))
        for each in nodes
        if isinstance(each, ast.Name) and each.id == name and each.lineno > again
    ]
    return bool(later) and not min(later)[-1]
