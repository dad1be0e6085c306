"""Conventional letters for sizes that the code does not name."""

from ...dims import Dim, SizeOrigin, Symbol, symbol
from ...values import Tensor

VARIES = SizeOrigin(None, "differs between branches or between iterations of a loop")


def letter_for(index: int, rank: int) -> str:
    return "N" if rank == 1 else "B" if index == 0 else "D" if index == rank - 1 else "N"


def axis_letter(roots: list[Symbol], otherwise: str = "N") -> str:
    """The conventional name of a size that is computed from these."""
    labels = {root.label.rpartition("_")[2] if root.free else root.label[:2] for root in roots if root.label}
    letters = {label[0].upper() for label in labels if label in ("H", "W", "h", "w", "height", "width")}
    return letters.pop() if len(letters) == 1 else otherwise


def lettered(joined: Tensor, left: Tensor, right: Tensor, numbers_too: bool) -> Tensor:
    """A size that is known on each side, but is not the same on both, gets a letter and not `?`."""
    axes = list(joined.shape)
    pairs = zip(left.dims or (), right.dims or (), strict=True) if left.rank == right.rank else ()
    for at, pair in enumerate(pairs):
        axis = axes[at]
        if isinstance(axis, Dim) and axis.is_anonymous and pair[0].form != pair[1].form:
            roots = [root for size in pair for root in size.symbols()]
            if (roots or numbers_too) and all(root.label or root.free for root in roots):
                letter = axis_letter(roots, letter_for(at, len(axes)))
                axes[at] = symbol(letter, VARIES, low=0, guessed=any(size.guessed for size in pair))
    return joined.with_shape(tuple(axes))
