"""Which values are one tensor before and after a change in place, and which share memory with an array."""

from dataclasses import dataclass

from ...syntax.spans import FileSpan
from ...values import Tensor
from .trail import Store


@dataclass(slots=True, eq=False)
class SharedBuffer:
    """`bridge` is the call that made the memory both a tensor's and an array's."""

    whole: Tensor
    bridge: FileSpan | None = None


class Aliasing:
    """It is true once some memory is known to be shared. A missing alias only hides a warning."""

    def __init__(self) -> None:
        self.successors: Store = {}  # by id: what a tensor became through changes in place
        self.superseded: list[Tensor] = []  # keeps those ids taken
        self._blocks: dict[int, tuple[Tensor, SharedBuffer]] = {}  # holding a tensor keeps its id taken

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def block_of(self, value: object) -> SharedBuffer | None:
        known = self._blocks.get(id(value))
        return known and known[1]

    def share(self, base: Tensor, alias: Tensor) -> SharedBuffer:
        _, block = self._blocks.setdefault(id(base), (base, SharedBuffer(base)))
        self._blocks[id(alias)] = alias, block
        return block
