"""`einsum`, in the spellings of torch, NumPy and einops."""

import re
from collections import Counter
from collections.abc import Sequence

from ...dims import Dim
from ...values import NONE, Axis, Seq, Shape, Tensor, Value
from ..core.arguments import to_str, to_tensors
from ..core.axes import matched
from ..core.broadcasting import broadcast_shapes, meet, never_fit
from ..core.op import Op, Unsure
from ..core.promotion import INT64, is_exact, same_dtype
from ..core.registry import rule
from ..core.results import result
from ..core.wording import describe

_LETTER = re.compile(r"\.\.\.|\S")


def _contract(op: Op, equation: str, operands: Sequence[Tensor], words: bool) -> Tensor:
    op.positional = True
    left, arrow, right = equation.partition("->")
    split = str.split if words else _LETTER.findall
    terms = [split(term) for term in left.split(",")]
    if len(terms) != len(operands):
        op.refuse("bad-pattern", f"the equation has {len(terms)} operands, but {len(operands)} are given")
    sizes: dict[str, tuple[Dim, Tensor]] = {}
    batch: Shape = ()
    for term, operand in zip(terms, operands, strict=True):
        if term.count("...") > 1:
            raise Unsure("the equation has two ellipses in one operand")
        dims, middle = matched(op, operand, term)
        batch = broadcast_shapes(op, batch, middle, operands[0], operand)
        for name, size in zip((name for name in term if name != "..."), dims, strict=True):
            earlier, holder = sizes.setdefault(name, (size, operand))
            if earlier is size:
                continue
            if never_fit(op, earlier, size):
                message = (
                    f"axis `{name}` is {describe(earlier)} in {op.shown(holder)}, "
                    f"but {describe(size)} in {op.shown(operand)}"
                )
                op.report("size-mismatch", message, operand, (earlier, size))
                sizes[name] = earlier.as_guess(), holder
            else:
                if earlier.form != 1 and size.form != 1:
                    op.unify(earlier, size)
                sizes[name] = meet(earlier, size), holder
    uses = Counter(name for term in terms for name in term if name != "...")
    output = split(right) if arrow else ["...", *sorted(name for name, count in uses.items() if count == 1)]
    if len(set(output)) < len(output):
        op.refuse("bad-pattern", f"the result of `{equation}` names an axis twice")
    shape: list[Axis] = []
    for name in output:
        if name != "..." and name not in sizes:
            op.refuse("bad-pattern", f"axis `{name}` is in the result, but in no operand")
        shape += batch if name == "..." else [op.name_size(sizes[name][0], name)]
    # torch promotes where it only multiplies, and refuses mixed types where it calls a matrix product.
    dtype = operands[0].dtype
    if any(operand.dtype is not dtype for operand in operands) or (is_exact(dtype) and dtype is not INT64):
        return result(op, shape, None)
    return result(op, shape, same_dtype(op, *operands) if len(operands) > 1 else dtype)


@rule("tn: einsum")
def einsum(op: Op, equation: str, *operands: Value, optimize: Value = NONE) -> Tensor:
    listed = len(operands) == 1 and isinstance(operands[0], Seq)
    return _contract(op, equation, to_tensors(op, operands[0] if listed else Seq(operands)), words=False)


@rule("einops.einsum")
def einops_einsum(op: Op, first: Tensor, *others: Value) -> Tensor:
    if not others:
        raise Unsure("`einsum` is given no pattern")
    return _contract(op, to_str(op, others[-1]), [first, *to_tensors(op, Seq(others[:-1]))], words=True)
