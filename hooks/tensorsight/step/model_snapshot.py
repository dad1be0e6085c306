"""A model as it was just before a call, kept so that the call can be run again."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.weak import callback_for
from tensorsight.step.randomness import copy_of_generator, generator_types

MAX_BUFFER_ELEMENTS = 1 << 16  # a larger one is a table or a cache, too dear to copy and check on each step
_STOCK = frozenset(
    cls for cls in vars(nn).values() if isinstance(cls, type) and not issubclass(cls, nn.RNNBase)
)


class Part(NamedTuple):
    """One module as it was."""

    attributes: dict[str, Any]
    parameters: dict[str, Tensor | None]
    buffers: dict[str, Tensor | None]


# The module, or None for the root, which is held weakly, and the fields of its Part. In place of its
# attributes, one of torch's own layers has `training`, the only one that changes from call to call.
_Row = tuple[nn.Module | None, dict[str, Any] | bool, dict[str, Any], dict[str, Any]]
_NOTHING: dict[Any, Any] = {}


class _Pin:
    def __init__(self, root: nn.Module | None) -> None:
        self.root = root


class ModelSnapshot:
    """A module and its descendants just before a call. Of their data, only small buffers are copied."""

    __slots__ = ("_on_graph", "_root", "_rows", "copies", "parameters", "pinned")

    def __init__(self, root: nn.Module, *, pinned: bool, earlier: Mapping[int, Any] = _NOTHING) -> None:
        """If the call is over, `earlier` has the attributes from before it, by the id of their module."""
        self._rows: list[_Row] = []
        self.parameters: list[Tensor] = []
        # Unless it is pinned, `del model` frees the weights at once, as it would unwatched.
        self._root = weakref.ref(root, callback_for(self._rows.clear, self.parameters.clear))
        self.pinned = root if pinned else None
        self._on_graph: weakref.ref[_Pin] | None = None
        self.copies: dict[int, Any] = {}  # by the id of a buffer or a generator
        parameters: list[Any] = []
        buffers: list[Any] = []
        modules, seen, kinds = [root], {id(root), id(None)}, frozenset(generator_types())
        for module in modules:  # this runs for every module on every step
            if "training" not in (attributes := earlier.get(id(module)) or module.__dict__):
                attributes = torch_private.attributes_of(module)
            children, own_parameters, own_buffers = torch_private.members_in(attributes)
            if own_parameters := dict(own_parameters) if own_parameters else _NOTHING:
                parameters += own_parameters.values()
            if own_buffers := dict(own_buffers) if own_buffers else _NOTHING:
                buffers += own_buffers.values()
            kept = attributes["training"] if type(module) in _STOCK else self._kept(attributes, kinds)
            self._rows.append((None if module is root else module, kept, own_parameters, own_buffers))
            for child in children.values() if children else ():
                if id(child) not in seen:
                    seen.add(id(child))
                    modules.append(child)
        self.parameters += [item for item in parameters if item is not None]
        if buffers:
            with torch_private.Unobserved():
                self.copies.update(copy_buffers(buffers))

    @property
    def root(self) -> nn.Module | None:
        return self._root()

    def pin(self) -> None:
        self.pinned = self._root()

    def pin_to_graph(self, outputs: list[Tensor]) -> None:
        """Keep the root for as long as a backward can still come for these outputs."""
        pin = _Pin(self._root())
        self._on_graph = weakref.ref(pin)
        with torch_private.Unobserved():
            for output in outputs:
                if output.grad_fn is not None:
                    output.grad_fn.metadata["tensorsight"] = pin  # type: ignore[index]

    def release(self) -> None:
        self.pinned = None
        if self._on_graph is not None and (pin := self._on_graph()) is not None:
            pin.root = None

    def modules(self) -> Iterator[tuple[nn.Module, Part]]:
        if (root := self.root) is None:
            return
        for child, kept, parameters, buffers in self._rows:
            module = root if child is None else child
            attributes = kept if isinstance(kept, dict) else {**vars(module), "training": kept}
            yield module, Part(attributes, parameters, buffers)

    def replace_parameters(self, replacements: Callable[[nn.Module], dict[str, Tensor]]) -> None:
        self.parameters.clear()
        for module, _, parameters, _ in self._rows:
            if parameters and (owner := self.root if module is None else module) is not None:
                parameters.update(replacements(owner))
                self.parameters += [item for item in parameters.values() if item is not None]

    def stateful_modules(self) -> list[nn.Module]:
        return [module for module, part in self.modules() if part.buffers or type(module) not in _STOCK]

    def buffer_owners(self) -> list[tuple[nn.Module, dict[str, Tensor | None]]]:
        if (root := self.root) is None:
            return []
        return [(root if row[0] is None else row[0], row[3]) for row in self._rows if row[3]]

    def _kept(self, attributes: dict[str, Any], generators: frozenset[type]) -> dict[str, Any]:
        if not generators.isdisjoint(map(type, attributes.values())):
            found = [value for value in attributes.values() if type(value) in generators]
            self.copies.update({id(value): copy_of_generator(value) for value in found})
        return attributes.copy()


def checked_buffers(buffers: Iterable[Tensor | None]) -> list[Tensor]:
    """The small ones that hold plain floats. Call it inside `Unobserved`."""
    floats = [item for item in buffers if item is not None and item.is_floating_point()]
    pairs = zip(*measure.floats_among(floats, floats), strict=True)
    return [item for item, values in pairs if values is item and item.numel() <= MAX_BUFFER_ELEMENTS]


def copy_buffers(buffers: Iterable[Tensor | None]) -> dict[int, Tensor]:
    """The small ones, by the id of the original. Call it inside `Unobserved`."""
    groups, copies = defaultdict(list), dict[int, Tensor]()
    for buffer in measure.dense_among([item for item in buffers if item is not None]):
        if buffer.numel() <= MAX_BUFFER_ELEMENTS:
            groups[buffer.device, buffer.dtype].append(buffer)
    for group in groups.values():
        copies.update(zip(map(id, group), measure.copies_of(group), strict=True))
    return copies
