"""Reshapes that keep the number of elements but not their meaning, and a squeeze that takes the batch."""

import ast
from collections.abc import Iterator
from itertools import accumulate
from math import inf, prod
from operator import mul

from ...dims import EQUAL, ONE, Dim, OriginKind, compare, possible_values, product
from ...rules.core.axes import Dims
from ...rules.core.op import Op
from ...rules.core.records import Fix
from ...rules.core.wording import describe_shape
from ...syntax.outline import dotted_name
from ...syntax.spans import Span
from ...values import Int, Seq, Tensor
from ..core.machine import Machine
from ..core.sites import CallSite
from .axes import is_long, same_axis

RESHAPES = ("view", "reshape", "view_as", "reshape_as")
_TOY_SIZE = 6
_SKEW_LINES = 4


def check_reshape(m: Machine, op: Op, result: Tensor, site: CallSite) -> None:
    input = op.inputs[0]
    old, new = input.dims, result.dims
    if old is None or new is None or len(old) < 2 or len(new) < 2 or "order" in op.kwargs:
        return
    if any(dim.guessed or dim.form == 0 for dim in old + new) or _is_toy(old):
        return
    given = [item for value in op.args[1:] for item in (value.items if isinstance(value, Seq) else [value])]
    open_axis = next(
        (at for at, size in enumerate(given) if isinstance(size, Int) and size.dim.form == -1), None
    )
    if _changes_batch(old, new, open_axis, site):
        rows = f"{new[0].value} rows" if new[0].value else "another number of rows"
        message = (
            f"this turns a batch of {old[0].value or old[0]} into {rows}: each sample of {op.shown(input)} "
            f"has {prod(dim.value or 1 for dim in old[1:])} values, but a row has {product(new[1:]).value}"
        )
        op.report("batch-size-changed", message, None, (*old, *new[1:]), severity="warning")
    elif (moved := next(_moved_axes(m, old, new, open_axis), None)) and not _is_skew(m, site):
        order = _permutation(old, new)
        message = (
            f"`{op.short_name}` does not move axes, so making {op.shown(input)} into {describe_shape(new)} "
            f"mixes up its values: use `{'transpose' if op.numpy else 'permute'}`"
        )
        fix = _replacing_call(op, site, f"permute{order}") if order else None
        op.report("scrambled-reshape", message, None, (moved,), fix=fix, severity="warning")


def _is_toy(dims: Dims) -> bool:
    """Tutorials reshape a small matrix every way, to show what that does."""
    return len(dims) == 2 and all(isinstance(dim.spelling, int) and dim.spelling <= _TOY_SIZE for dim in dims)


def _is_skew(m: Machine, site: CallSite) -> bool:
    """Relative attention shifts each row against the last. It reshapes, drops the start and reshapes back."""
    parsed, line = site.module.parsed, getattr(site.node, "lineno", 0)
    home = m.frame.function.node if m.frame.function else parsed and parsed.tree
    near = [
        node
        for node in ast.walk(home or site.node)
        if abs(getattr(node, "lineno", -inf) - line) <= _SKEW_LINES
    ]
    assignments = (node for node in near if isinstance(node, ast.Assign | ast.AnnAssign))
    reshaped = {
        dotted_name(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        for node in assignments
        if any(map(_is_reshape, ast.walk(node)))
    } - {None}
    sliced = (node.value for node in near if isinstance(node, ast.Subscript) and _drops_start(node.slice))
    parts = (part for node in sliced for part in ast.walk(node) if isinstance(part, ast.expr))
    return any(_is_reshape(part) or dotted_name(part) in reshaped for part in parts)


def _is_reshape(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) in RESHAPES


def _drops_start(index: ast.expr) -> bool:
    return any(isinstance(part, ast.Slice) and part.lower and not part.upper for part in ast.walk(index))


def _changes_batch(old: Dims, new: Dims, open_axis: int | None, site: CallSite) -> bool:
    """Rows that are not the samples, nor whole axes, nor a split of the last axis."""
    sample, sizes = ([dim.value or 0 for dim in dims[1:]] for dims in (old, new))
    if not all(sample + sizes) or open_axis is None:
        return False
    row, wholes = prod(sizes), list(accumulate(reversed([old[0].value or 1, *sample]), mul))
    arguments = [node for operand in site.operands[1:] if operand for node in ast.walk(operand)]
    words = {getattr(node, "attr", None) or getattr(node, "id", None) for node in arguments}
    if row in wholes or not words.isdisjoint(["shape", "size", "len"]):
        return False
    if open_axis > 0:  # the number of rows is fixed, which shows once a batch is short
        is_fixed = not any(same_axis(old[0], dim) for dim in _named_factors(new[0]))
        return len(new) == 2 < len(old) and old[0].is_from(OriginKind.LAST_BATCH) and is_fixed
    if len(old) == 2:  # but a layer's features that become a decoder's first map are meant for one sample
        is_literal = all(isinstance(dim.spelling, int) for dim in new[1:])
        is_features = old[1].origin is not None and old[1].origin.argument == "out_features"
        return len(new) == 4 and sizes[1] == sizes[2] > 1 and is_literal and is_features
    if sample[-1] % row == 0:
        return False
    if len(new) > 2:
        return set(wholes).isdisjoint(accumulate(reversed(sizes), mul))
    # Rows that are written with the tensor's own sizes, as in `C // groups * H * W`, are cut on purpose.
    covered = [size for size, whole in zip(reversed(sample), wholes, strict=False) if row % whole == 0]
    named = {name.value for name in _named_factors(new[1])}
    literal = {node.value for node in arguments if isinstance(node, ast.Constant)}
    if not covered or not set(covered) <= named | literal:
        return True
    return len(old) > 3 and not named and len(covered) < len(sample)


def _named_factors(dim: Dim) -> Iterator[Dim]:
    for name in dim.names():
        if definition := getattr(name, "definition", None):
            yield definition
            yield from _named_factors(definition)


def _starts(dims: Dims) -> list[Dim]:
    """For each axis, how many blocks the axes before it cut the tensor into; and last the whole count."""
    return list(accumulate((Dim(dim.form) for dim in dims), mul, initial=ONE))


def _divides(part: Dim, whole: Dim) -> bool:
    return compare(whole % part, 0) is EQUAL


def _moved_axes(m: Machine, old: Dims, new: Dims, open_axis: int | None) -> Iterator[Dim]:
    """Each axis that the new shape has in another place, with other elements before it."""
    alike = [(i, j) for i, a in enumerate(old) for j, b in enumerate(new) if a.form == b.form != 1]
    if not alike or not all(dim.value or is_long(m, dim) for dim in old + new):
        return
    before, after = _starts(old), _starts(new)
    if compare(before[-1], after[-1]) is not EQUAL:  # it may run only because one of the sizes is 1
        return
    # An axis stays where the new shape has its size in its place, unless that is by another axis's name.
    staying = [
        (i, j)
        for i, j in alike
        if compare(before[i], after[j]) is EQUAL
        and (same_axis(old[i], new[j]) or not any(same_axis(axis, new[j]) for axis in old))
    ]
    for i, j in alike:
        if j == open_axis or any(i == a or j == b for a, b in staying) or not _differ(m, before[i], after[j]):
            continue
        is_split = any(
            _divides(before[k], after[j]) and _divides(after[j + 1], before[k + 1])
            for k in range(len(old))
            if k != i
        )
        is_merge = {after[j].form, after[j + 1].form} <= {dim.form for dim in before}
        if same_axis(old[i], new[j]):
            if not (is_split and any(_has_factor(axis, new[j]) for axis in old)):
                yield old[i]
        elif _is_plain(old[i]) and _is_plain(new[j]) and not is_split and not is_merge:
            yield old[i]  # only its size says so, which a split or a merge may have by chance


def _is_plain(dim: Dim) -> bool:
    return bool(dim.name) or isinstance(dim.spelling, int)


def _differ(m: Machine, left: Dim, right: Dim) -> bool:
    if left.value and right.value:
        return left.value != right.value
    low, high = (left, right) if _divides(left, right) else (right, left)
    return _divides(low, high) and is_long(m, high.divided_exactly(low))


def _has_factor(dim: Dim, factor: Dim) -> bool:
    return dim.form != factor.form and any(
        same_axis(part, factor) or part.form == factor.form for part in _named_factors(dim)
    )


def _permutation(old: Dims, new: Dims) -> tuple[int, ...] | None:
    """The order of the old axes that gives the new shape, keeping the order of those that look alike."""
    order: list[int] = []
    for dim in new:
        free = [at for at in range(len(old)) if at not in order and old[at].form == dim.form]
        if not free:
            return None
        order.append(next((at for at in free if same_axis(old[at], dim)), free[0]))
    return tuple(order) if len(order) == len(old) else None


def _replacing_call(op: Op, site: CallSite, call: str) -> Fix | None:
    """Puts another method call in the place of `.view(...)`."""
    name, whole = site.method_name(), site.location
    if not op.name.startswith("Tensor.") or not name or not whole:
        return None
    return Fix(f"Use `.{call}`", whole._replace(span=Span(*name.span[:2], *whole.span[2:])), call)


def check_squeeze(m: Machine, op: Op, result: Tensor, site: CallSite) -> None:
    """A script that shows one picture may squeeze its batch of one. A model or a loader's loop may not."""
    input = op.inputs[0]
    dims = input.dims
    if len(op.args) > 1 or op.kwargs or op.numpy or not dims or not any(dim.form == 1 for dim in dims[1:]):
        return
    batch, function = dims[0], m.frame.function
    if 1 not in possible_values(batch):
        return
    if not batch.is_from(OriginKind.LAST_BATCH):
        inputs = [
            value.shape[0]
            for value in m.frame.arguments.values()
            if isinstance(value, Tensor) and value.shape
        ]
        is_models = function and function.name == "forward" and any(axis is batch for axis in inputs[:1])
        if not is_models or not result.shape:
            return
    meant = [at for at, dim in enumerate(dims) if at and dim.form == 1]
    call = f"squeeze({meant[0] if len(meant) == 1 else tuple(meant)})"
    message = (
        f"`squeeze()` also removes the batch axis of {op.shown(input)} when the batch has one sample: "
        f"name the axis, as in `{call}`"
    )
    op.report(
        "squeezed-batch", message, None, (batch,), fix=_replacing_call(op, site, call), severity="warning"
    )
