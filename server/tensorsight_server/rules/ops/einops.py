"""einops: rearrange, reduce, repeat, pack and unpack."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from ...dims import ZERO, Dim, OriginKind, product, unknown_size
from ...values import Axis, Const, Int, Repeated, Seq, Shape, Tensor, Value, counts, size_of
from ...values import Mapping as MappingValue
from ..core.arguments import as_size, items_of, to_shape, to_tensor
from ..core.axes import around, exactly, learnt, matched
from ..core.op import Op, Unsure
from ..core.promotion import BOOLEAN, is_exact
from ..core.registry import rule
from ..core.results import result, view
from ..core.wording import describe
from .joining import concatenate, stack
from .reshaping import regroup

_TOKEN = re.compile(r"\.\.\.|…|[()]|[^\s().…]+")
Group = tuple[str, ...]  # the names that make up one axis
_ELLIPSIS: Group = ("...",)
_MERGED_ELLIPSIS = "(...)"


@lru_cache(maxsize=1024)
def _parse(side: str) -> tuple[Group, ...] | None:
    groups: list[Group] = []
    open_group: list[str] | None = None
    for token in _TOKEN.findall(side.replace("…", "...")):
        if token in "()" and (open_group is None) != (token == "("):
            return None
        if token == "(":
            open_group = []
        elif open_group is None:
            groups.append(() if token == "1" else (token,))
        elif token == ")":
            groups.append(tuple(open_group))
            open_group = None
        elif token != "1":
            open_group.append(_MERGED_ELLIPSIS if token == "..." else token)
    return None if open_group is not None or groups.count(_ELLIPSIS) > 1 else tuple(groups)


def _sides(op: Op, pattern: str) -> tuple[tuple[Group, ...], tuple[Group, ...]]:
    sides = [_parse(side) for side in pattern.split("->")]
    if len(sides) != 2 or sides[0] is None or sides[1] is None:
        op.refuse("bad-pattern", f"`{pattern}` is not a pattern that einops can read")
    return sides[0], sides[1]


def _label(group: Group) -> str:
    return group[0] if len(group) == 1 and group[0].isidentifier() else "_"


def _match(op: Op, tensor: Tensor, groups: Sequence[Group]) -> tuple[list[tuple[Group, Dim]], Shape]:
    """Pairs each group with its axis's size, and gives the axes that the ellipsis covers."""
    sizes, middle = matched(op, tensor, ["..." if group == _ELLIPSIS else _label(group) for group in groups])
    return list(zip((group for group in groups if group != _ELLIPSIS), sizes, strict=True)), middle


def _solve(op: Op, tensor: Tensor, group: Group, size: Dim, lengths: dict[str, Dim]) -> None:
    """Works out the one length in the group that is not given."""
    missing = [name for name in group if name not in lengths and not name.isdecimal()]
    known = product(lengths.get(name) or Dim(int(name)) for name in group if name not in missing)
    written = group[0] if len(group) == 1 else f"({' '.join(group)})"
    if len(missing) > 1:
        op.refuse("bad-pattern", f"the lengths of `{missing[0]}` and `{missing[1]}` cannot both be inferred")
    if not missing:
        if op.differ(size, known):
            message = (
                f"`{written}` must be {describe(known)}, but {op.shown(tensor)} has {describe(size)} there"
            )
            op.report("size-mismatch", message, tensor, (known, size))
        op.learn(size, known)
    elif op.differ(size % known, ZERO):
        message = (
            f"`{written}` splits {describe(size)} of {op.shown(tensor)}, "
            f"which is not a multiple of {describe(known)}"
        )
        op.report("not-divisible", message, tensor, (size, known))
        lengths[missing[0]] = unknown_size().as_guess()
    else:
        part = size.divided_exactly(known)
        root = size.symbol
        if len(group) > 1 and root and root.free and root.label is None:
            part = learnt(op, missing[0])
            op.learn(size, part * known)
        lengths[missing[0]] = op.name_size(part, missing[0])


def transform(op: Op, tensor: Tensor, pattern: str, given: Mapping[str, Value], kind: str) -> Shape:
    """`kind` is "rearrange", "reduce", "repeat", or "mix", which may both drop and add axes."""
    op.positional = True
    left, right = _sides(op, pattern)
    lengths = {name: op.name_size(as_size(value), name) for name, value in given.items()}
    before, after = (
        {name for group in side for name in group if name.isidentifier()} for side in (left, right)
    )
    strays = (before - after if kind != "reduce" else set()) | (after - before if kind != "repeat" else set())
    if strays and kind != "mix":
        op.refuse("bad-pattern", f"`{min(strays)}` is on only one side of `{pattern}`")
    pairs, middle = _match(op, tensor, left)
    for group, size in pairs:
        _solve(op, tensor, group, size, lengths)
    lengths[_MERGED_ELLIPSIS] = product(counts(middle))
    shape: list[Axis] = []
    for group in right:
        if group == _ELLIPSIS:
            shape += middle
            continue
        sizes = tuple(
            Dim(int(name)) if name.isdecimal() else lengths.get(name) or unknown_size() for name in group
        )
        if len(sizes) == 1:
            shape.append(sizes[0])
        else:
            shape.append(product(sizes).at(op.origin("merged here" if sizes else OriginKind.INSERTED, sizes)))
    return tuple(shape)


def _input(op: Op, value: Value) -> Tensor:
    """einops stacks a list of tensors first."""
    return stack(op, value) if isinstance(value, Seq | Repeated) else to_tensor(op, value)


@rule("einops.rearrange einops.repeat")
def rearrange(op: Op, tensor: Value, pattern: str, **axes_lengths: Value) -> Tensor:
    input = _input(op, tensor)
    return view(op, input, transform(op, input, pattern, axes_lengths, op.short_name.lower()), None)


@rule("einops.reduce")
def reduce(op: Op, tensor: Value, pattern: str, reduction: Value, **axes_lengths: Value) -> Tensor:
    input = _input(op, tensor)
    shape = transform(op, input, pattern, axes_lengths, "reduce")
    how = reduction.value if isinstance(reduction, Const) else None
    dtype = BOOLEAN if how in ("any", "all") else input.dtype if how and not is_exact(input.dtype) else None
    return result(op, shape, dtype)


@rule("einops.parse_shape")
def parse_shape(op: Op, x: Tensor, pattern: str) -> Value:
    op.positional = True
    pairs, _ = _match(op, x, _sides(op, pattern + "->")[0])
    named = [(_label(group), size.as_guess() if op.guessed else size) for group, size in pairs]
    return MappingValue(tuple((Const(name), Int(size)) for name, size in named if name != "_"))


def _around_star(op: Op, pattern: str) -> tuple[list[str], list[str]]:
    names = pattern.split()
    if names.count("*") != 1:
        op.refuse("bad-pattern", f"`{pattern}` needs exactly one `*`")
    return names[: names.index("*")], names[names.index("*") + 1 :]


@rule("einops.pack")
def pack(op: Op, tensors: list[Tensor], pattern: str) -> Value:
    op.positional = True
    before, after = _around_star(op, pattern)
    if not tensors:
        raise Unsure("`pack` is given no tensors")
    op.numpy = tensors[0].kind == "array"
    parts = [around(op, tensor, before, after) for tensor in tensors]
    flat = [
        tensor.with_shape((*front, Tensor(middle).numel, *back))
        for tensor, (front, middle, back) in zip(tensors, parts, strict=True)
    ]
    packed = concatenate(op, flat, len(before))
    return Seq((packed, Seq(tuple(size_of(middle) for _, middle, _ in parts), "list")))


@rule("einops.unpack")
def unpack(op: Op, tensor: Tensor, packed_shapes: Value, pattern: str) -> Value:
    op.positional = True
    before, after = _around_star(op, pattern)
    dims = exactly(op, tensor, len(before) + 1 + len(after), " ".join([*before, "_", *after]))
    front, total, back = dims[: len(before)], dims[len(before)], dims[len(before) + 1 :]
    shapes = [to_shape(op, item) for item in items_of(op, packed_shapes)]
    holes = [shape for shape in shapes if Dim(-1) in shape]
    left = total - sum((Tensor(shape).numel for shape in shapes if shape not in holes), ZERO)
    shapes = [regroup(op, tensor, (left,), shape) if shape in holes else shape for shape in shapes]
    return Seq(tuple(view(op, tensor, (*front, *shape, *back), None) for shape in shapes), "list")
