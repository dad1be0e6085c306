"""Which tensors and NumPy arrays are known to share memory. A missing alias only hides a warning."""

from dataclasses import dataclass

from ...syntax.spans import FileSpan
from ...values import Tensor


@dataclass(slots=True, eq=False)
class SharedBuffer:
    """`bridge` is the call that made the memory both a tensor's and an array's."""

    whole: Tensor
    bridge: FileSpan | None = None


class Aliasing:
    def __init__(self) -> None:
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
