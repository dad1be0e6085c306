"""Broadcasts that pair the wrong elements: a column with a vector, and axes that match only by their size."""

import ast
from collections.abc import Iterable

from ...dims import EQUAL, Dim, OriginKind, compare
from ...rules.core.autograd import Step
from ...rules.core.axes import Dims
from ...rules.core.broadcasting import alignment
from ...rules.core.op import Op
from ...rules.core.records import Fix
from ...rules.core.wording import describe, describe_shape
from ...syntax.outline import dotted_name
from ...values import Shape, Tensor
from ..core.machine import Machine
from ..core.sites import CallSite
from .axes import is_long, name_of, same_axis

# A prediction meets its target in these. The others also build grids on purpose.
_COMPARING = ("-", "==", "!=", "sub", "subtract", "eq", "ne")
PAIRWISE = (
    *_COMPARING, "+", "*", "/", "&", "|", "<", "<=", ">", ">=", "add", "mul", "multiply", "div", "divide",
    "masked_fill", "where",
)  # fmt: skip
LOSSES = (
    "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div", "soft_margin_loss", "poisson_nll_loss",
    "gaussian_nll_loss", "hinge_embedding_loss", "MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss",
    "KLDivLoss", "SoftMarginLoss", "PoissonNLLLoss", "GaussianNLLLoss", "HingeEmbeddingLoss",
)  # fmt: skip
_FLATTENING = frozenset(["squeeze", "flatten", "view", "reshape"])
_REDUCTIONS = frozenset(["sum", "mean", "std", "var", "norm", "amax", "amin", "max", "min", "logsumexp"])
_CLOSE_LINES = 2  # an axis that is added this shortly before a broadcast is added for it
_FILLED = frozenset(["ones", "zeros", "full", "new_ones", "new_zeros", "new_full"])


def check_pair(m: Machine, op: Op, result: Tensor, site: CallSite) -> None:
    tensors = sorted((each for each in op.inputs if each.shape), key=lambda each: len(each.shape))
    if len(tensors) < 2 or len(tensors[0].shape) == len(tensors[-1].shape):
        return
    flat, column = tensors[0], tensors[-1]
    if flat.dims is None or column.dims is None or any(dim.guessed for dim in flat.dims + column.dims):
        return
    if ones := _crossing_ones(m, column.dims, flat.dims):
        if not _is_deliberate(op, site, column, flat, ones):
            _report_crossing(op, column, flat, result.shape, "")
        elif result.dims and len(result.dims) == 2 and _is_chance(column, flat, ones):
            result.shape = tuple(dim.at(op.origin(OriginKind.CROSSED)) for dim in result.dims)
    elif not any(map(_was_inserted, flat.dims + column.dims)):
        _check_alignment(m, op, site, column, flat)


def check_loss(m: Machine, op: Op, result: Tensor, site: CallSite) -> None:
    """A target may stand for a whole batch, but each prediction should be compared with one target."""
    given = dict(zip(("input", "target"), op.args, strict=False), **op.kwargs)
    input, target = given.get("input"), given.get("target")
    if not isinstance(input, Tensor) or not isinstance(target, Tensor) or input.guessed or target.guessed:
        return
    if input.dims is None or target.dims is None or any(dim.guessed for dim in input.dims + target.dims):
        return
    if _check_table(op, input, target) or _check_table(op, target, input):
        return
    if result.shape and any(map(_was_inserted, input.dims + target.dims)):
        return  # a table of losses, one for each pair
    rank = max(len(input.dims), len(target.dims))
    own, others = ((Dim(1),) * (rank - len(dims)) + dims for dims in (input.dims, target.dims))
    shape = tuple(b if a.form == 1 else a for a, b in zip(own, others, strict=True))
    flat, column = sorted((input, target), key=lambda each: len(each.shape))
    if _crossing_ones(m, column.dims or (), flat.dims or ()):
        _report_crossing(op, column, flat, shape, f" in {op.subject}")
        return
    for side, other, sizes in ((input, target, own), (target, input, others)):
        first = next((at for at, size in enumerate(sizes) if size.form != 1), rank)
        stretched = [at for at in range(first, rank) if sizes[at].form == 1 and is_long(m, shape[at])]
        if stretched and not sizes[stretched[0]].is_from(OriginKind.KEPT):
            message = (
                f"{op.subject} repeats {op.shown(side)} {describe(shape[stretched[0]])} times along axis "
                f"{stretched[0]} to compare it with {op.shown(other)}"
            )
            _warn(
                op, "accidental-broadcast", message, input, target, (sizes[stretched[0]], shape[stretched[0]])
            )
            return


def _is_chance(column: Tensor, flat: Tensor, ones: list[Dim]) -> bool:
    """Whether nothing says that a table is wanted. Such a table is left alone until a loss is given it."""
    return not any(map(_was_inserted, ones)) and not _named_apart(column, flat)


def _check_table(op: Op, values: Tensor, table: Tensor) -> bool:
    """Warns if one value for each sample is compared with a table that a column and a vector made."""
    crossed = [dim for dim in table.dims or () if dim.is_from(OriginKind.CROSSED)]
    long = [dim for dim in values.dims or () if dim.form != 1]
    if (
        not crossed
        or len(table.shape) != 2
        or len(long) != 1
        or any(dim.form != long[0].form for dim in table.dims or ())
    ):
        return False
    message = (
        f"{op.shown(values)} has one value for each sample, but is compared with all of {op.shown(table)}, "
        "which a column and a vector made by broadcasting"
    )
    _warn(op, "accidental-broadcast", message, values, table, crossed[:1])
    return True


def _crossing_ones(m: Machine, column: Dims, flat: Dims) -> list[Dim]:
    """The axes of size 1 that set two otherwise equal shapes out of step, so that an axis meets itself."""
    ones = [dim for dim in column if dim.form == 1]
    long, others = ([dim for dim in dims if dim.form != 1] for dims in (column, flat))
    if len(column) <= len(flat) or not ones or not long or len(long) != len(others):
        return []
    if any(compare(a, b) is not EQUAL for a, b in zip(long, others, strict=True)):
        return []
    pairs = zip(reversed(column), reversed(flat), strict=False)
    return [one for one, other in pairs if one.form == 1 and other.form != 1 and is_long(m, other)]


def _was_inserted(dim: Dim) -> bool:
    return dim.form == 1 and dim.is_from(OriginKind.INSERTED)


def _is_deliberate(op: Op, site: CallSite, column: Tensor, flat: Tensor, ones: list[Dim]) -> bool:
    left, right = _operand(op, site, column), _operand(op, site, flat)
    compares = op.short_name in _COMPARING
    if "parameter" in (column.kind, flat.kind) or _named_apart(column, flat):
        return True
    if left and right and _variable(left) and _variable(left) == _variable(right):
        return True  # `scores - scores.squeeze(1)`
    if isinstance(left, ast.Subscript) and isinstance(right, ast.Subscript):
        return True  # `boxes[:, :1] - others[:, 0]`
    if isinstance(left, ast.Call) and isinstance(left.func, ast.Attribute) and left.func.attr in _FILLED:
        return True
    if any(map(_was_inserted, ones)):
        # Unless it is a target that was made a column for another purpose, and now meets a prediction.
        is_target = compares and isinstance(left, ast.Name) and column.requires_grad is False
        if not is_target or not isinstance(flat.history, Step):
            return True
        return flat.history.op not in _FLATTENING and all(_is_close(one, site) for one in ones)
    return (
        not compares
        and len(flat.shape) == 1
        and any(not one.origin or one.is_from(OriginKind.KEPT) for one in ones)
    )


def _is_close(dim: Dim, site: CallSite) -> bool:
    made, here = dim.origin and dim.origin.location, site.location
    if not made or not here or made.path != here.path:
        return False
    return 0 <= here.span.line - made.span.end_line <= _CLOSE_LINES


def _named_apart(column: Tensor, flat: Tensor) -> bool:
    """`[n_points, 1]` against `[n_centres]` is a table on purpose, though the two may be equal."""
    left, right = ([dim for dim in each.dims or () if dim.form != 1] for each in (column, flat))
    return any(
        a.name and b.name and a.name != b.name and not same_axis(a, b)
        for a, b in zip(left, right, strict=True)
    )


def _report_crossing(op: Op, column: Tensor, flat: Tensor, shape: Shape, where: str) -> None:
    wide, narrow = column.dims or (), flat.dims or ()
    first, second = (flat, column) if op.key_of(flat) == 0 else (column, flat)
    message = (
        f"{op.shown(first)} and {op.shown(second)} broadcast to {describe_shape(shape)}{where}: "
        "every row of one meets every row of the other"
    )
    sizes = [dim for dim in wide if dim.form == 1] + [dim for dim in narrow if dim.form != 1][:1]
    added = [at for at in range(len(wide)) if _fits(wide, at, narrow)]
    _warn(op, "accidental-broadcast", message, first, second, sizes, _unsqueezing(op, flat, added))


def _fits(wide: Dims, at: int, narrow: Dims) -> bool:
    """Whether the shapes are equal without this axis of the wider."""
    return [dim.form for dim in wide[:at] + wide[at + 1 :]] == [dim.form for dim in narrow]


def _unsqueezing(op: Op, tensor: Tensor, axes: list[int]) -> Fix | None:
    return op.method_fix(tensor, f"unsqueeze({axes[0]})") if axes and tensor.kind != "array" else None


def _check_alignment(m: Machine, op: Op, site: CallSite, wide: Tensor, narrow: Tensor) -> None:
    """The narrower operand's axes are among the wider's, but are not the last, which they are put under."""
    outer, inner = wide.dims or (), narrow.dims or ()
    under = outer[len(outer) - len(inner) :]
    strays = [
        (a, b) for a, b in zip(inner, under, strict=True) if 1 not in (a.form, b.form) and not same_axis(a, b)
    ]
    if not strays:
        return
    own, other = strays[0]
    homes = [next((at for at, axis in enumerate(outer) if same_axis(dim, axis)), None) for dim in inner]
    if any(home is None for home, dim in zip(homes, inner, strict=True) if dim.form != 1):
        return
    own_name, other_name = name_of(m, own), name_of(m, other)
    is_named = own_name != other_name
    is_own_reduction = _reduces(_operand(op, site, narrow), _operand(op, site, wide))
    if not (is_named or is_own_reduction) or not is_long(m, own) or not is_long(m, other):
        return
    home = homes[next(at for at, dim in enumerate(inner) if dim is own)]
    because = f"because both are {own.value}" if own.value else "if the two are equal"
    clash = f"it misses axis {home}, which is its own"
    if own_name and other_name:
        clash = f"`{own_name}` meets `{other_name}`"
    message = (
        f"{op.shown(narrow)} lines up with the end of {op.shown(wide)}, so {clash}: this runs only {because}"
    )
    fits = [at for at in range(len(outer)) if _are_same(outer[:at] + outer[at + 1 :], inner)]
    fix = _unsqueezing(op, narrow, fits) if len(fits) == 1 else None
    _warn(op, "misaligned-axes", message, wide, narrow, (own, other), fix)


def _are_same(left: Dims, right: Dims) -> bool:
    return len(left) == len(right) and all(map(same_axis, left, right))


def _reduces(node: ast.expr | None, whole: ast.expr | None) -> bool:
    """Whether the code is `whole.sum(...)` or the like."""
    match node:
        case ast.Attribute(inner, "values") | ast.Subscript(inner):
            return _reduces(inner, whole)
        case ast.Call(ast.Attribute(owner, method), arguments) if method in _REDUCTIONS and whole:
            return (dotted_name(whole) or "") in map(dotted_name, [owner, *arguments[:1]])
    return False


def _operand(op: Op, site: CallSite, tensor: Tensor) -> ast.expr | None:
    key = op.key_of(tensor)
    return site.operands[key] if isinstance(key, int) and key < len(site.operands) else None


def _variable(node: ast.expr) -> str | None:
    """The `x` of `x.view(-1)` or `x[:, 0]`."""
    match node:
        case ast.Call(ast.Attribute(inner, method)) if method in _FLATTENING:
            return _variable(inner)
        case ast.Subscript(inner):
            return _variable(inner)
    return dotted_name(node)


def _warn(
    op: Op, code: str, message: str, left: Tensor, right: Tensor, sizes: Iterable[Dim], fix: Fix | None = None
) -> None:
    notes = [alignment(op, left.shape, right.shape)]
    op.report(code, message, None, sizes, notes=notes, fix=fix, severity="warning")
