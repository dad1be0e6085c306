"""Chooses the letters for the sizes that a function's code does not name.

Naming and generalising only tell such sizes apart, by labels that depend on every call. Here each gets its
letter when it is first shown, so that the plain letters go to the sizes that a reader meets.
"""

from collections.abc import Collection, Iterator
from itertools import count
from string import digits
from typing import NamedTuple

from ...dims import Dim, Name, Symbol
from ..core.letters import VARIES, letter_for

MADE_UP = object()  # the owner of a name that the code did not give
# For further sizes of one kind. Heights, widths and lengths are numbered instead: they change stage by stage.
_ALTERNATIVES = {"B": "NM", "N": "SMKL", "D": "EF", "C": "KMN"}
_OF_IMAGES = {4: "BCHW", 5: "BCDHW"}


class AxisHint(NamedTuple):
    letter: str = ""  # that suits its position
    stated: str = ""  # what a comment calls it
    is_not_batch: bool = False  # although it comes first


_NO_HINT = AxisHint()


def is_made_up(leaf: Name | Symbol) -> bool:
    if isinstance(leaf, Name):
        return leaf.owner is MADE_UP
    is_letter = leaf.label is not None and len(leaf.label) == 1 and leaf.label.isupper()
    return is_letter and (leaf.free or leaf.origin is VARIES)


class Lettering:
    """The labels that one function shows. A label is shown for one size only, even across entry points."""

    def __init__(self, variables: Collection[str], declared: Collection[str | None], on_images: bool) -> None:
        """`declared` are the names that the function gives to axes, by annotations or by unpacking shapes."""
        self._variables, self._declared, self._on_images = variables, declared, on_images
        self._shown: dict[tuple[object, str], Dim] = {}  # by the entry point, and the label within it

    def is_letter(self, leaf: Name | Symbol) -> bool:
        """Whether a name was made up here."""
        return is_made_up(leaf) and leaf.label not in self._declared

    def hint(self, at: int, rank: int, is_batched: bool, is_image: bool, stated: str) -> AxisHint:
        """`is_batched` is whether the tensor's first axis may count samples."""
        if stated == "T":
            return AxisHint("N", stated)
        is_image = (is_image or self._on_images) and rank in _OF_IMAGES
        letter = _OF_IMAGES[rank][at] if is_image else letter_for(at, rank)
        is_not_batch = not at and not is_batched
        return AxisHint(
            "N" if is_not_batch else letter,
            stated if stated.isidentifier() and stated != "_" else "",
            is_not_batch,
        )

    def shown(self, space: object, dim: Dim, axis: AxisHint = _NO_HINT) -> Dim:
        """The size with its final labels."""

        def respell(leaf: Name | Symbol) -> Dim | None:
            if (old := leaf.label) is None:
                return None
            if (space, old) not in self._shown:
                new = self._choose(space, leaf, old, axis if dim.name else _NO_HINT)
                self._shown[space, old] = Dim(1).named(new, leaf.origin, MADE_UP)
            return None if self._shown[space, old].name == old else self._shown[space, old]

        return dim.respelled(respell)

    def _choose(self, space: object, leaf: Name | Symbol, old: str, axis: AxisHint) -> str:
        taken = {dim.name for (home, _), dim in self._shown.items() if home == space}
        if not self.is_letter(leaf):
            return next(label for label in _numbered(old) if label not in taken)
        taken |= {dim.name for dim in self._shown.values()} - {"B"}  # entry points differ, but not in that
        stem = old.rstrip(digits)
        is_generic = stem in "ND" and (isinstance(leaf, Name) or leaf.origin is VARIES)
        if axis.letter and (is_generic or (stem == "B" and axis.is_not_batch)):
            stem = axis.letter
        wishes = [*filter(None, [axis.stated]), stem, *_ALTERNATIVES.get(stem, "")]
        return next(
            label
            for labels in (wishes, _numbered(stem))
            for label in labels
            if label not in taken and label not in self._declared and label not in self._variables
        )


def _numbered(stem: str) -> Iterator[str]:
    return (f"{stem}{number or ''}" for number in count())
