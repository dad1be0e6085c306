"""Gives modules their ids and names, without keeping any alive.

A model that is built again, as in a sweep, is a new model. But a module that is made anew on every step, such
as `nn.Softmax()(x)`, takes the place of the dead one like it that its line called before, so the number of
layers stays bounded. So does a wrapper that is made anew around the same weights, as an ODE solver's is.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
import itertools
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.variables import variable_for, variables_of
from tensorsight.capture.weak import WeakIdMap
from tensorsight.trace import labels
from tensorsight.trace.records import Layer, Location, NanSource
from tensorsight.trace.secrets import may_be_secret

MAX_SETTINGS = 32
MAX_REBUILDS = 100  # of one model at one line; beyond that it is a copy for each step, not a sweep
NAMING_TRIES = 4  # a model may be called before it is assigned, as in its own constructor
PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class Layers:
    def __init__(self, write: Callable[[Layer], None]) -> None:
        self._write = write
        self._known: WeakIdMap[int] = WeakIdMap()
        self._ids: dict[tuple[Any, ...], int] = {}
        self._modules: dict[int, weakref.ref[nn.Module]] = {}
        self._records: dict[int, Layer] = {}
        self._written: set[int] = set()
        self._roots: dict[int, int] = {}
        self._naming_tries: Counter[int] = Counter()
        self._models = 0  # roots with parameters
        self._labelled: dict[str, int] = {}
        self._wrapped: dict[int, list[int | None]] = {}  # for a root, the layers that have its parameters

    def __getitem__(self, layer: int) -> Layer:
        return self._records[layer]

    def __len__(self) -> int:
        return len(self._records)

    @property
    def has_model(self) -> bool:
        return self._models > 0

    def is_stray(self, module: nn.Module) -> bool:
        """A function dressed as a module: in no model, not torch's own, and with nothing in it."""
        if self._known.get(module) is not None or type(module).__module__.startswith("torch.nn."):
            return False
        return not any(torch_private.own_members(module))

    def id_of(self, module: nn.Module) -> int | None:
        return self._known.get(module)

    def name_of(self, module: nn.Module) -> str:
        layer = self._known.get(module)
        return type(module).__name__ if layer is None else self._records[layer].name

    def label_of(self, module: nn.Module) -> str:
        layer = self._known.get(module)
        return type(module).__name__ if layer is None else self.label(layer)

    def label(self, layer: int) -> str:
        """What messages call a layer. Unlike its name, this tells it from the layers of other models."""
        root = self._records[self._roots[layer]]
        text = labels.label(self._records[layer], root, is_one_of_many=self._models > 1)
        self._labelled[text] = layer
        return text

    def name_and_label(self, label: str | None) -> tuple[str | None, str]:
        """For a record, from a label: its `module`, and its `label` if that says more."""
        name = self._records[self._labelled[label]].name if label in self._labelled else label
        return name, label if label and label != name else ""

    def attributed(self, source: NanSource) -> NanSource:
        """A source whose `module` is a label, with its name there as the format has it."""
        name, label = self.name_and_label(source.module)
        layer = self._labelled.get(source.module or "")
        return dataclasses.replace(source, module=name, label=label, layer=layer)

    def root_of(self, layer: int) -> int:
        return self._roots[layer]

    def module(self, layer: int) -> nn.Module | None:
        return self._modules[layer]()

    def is_root(self, module: nn.Module) -> bool:
        return self._records[self.identify(module)].parent is None

    def contains(self, ancestor: int, layer: int | None) -> bool:
        while layer is not None and layer != ancestor:
            layer = self._records[layer].parent
        return layer is not None

    def first_to_end(self, layers: Iterable[int]) -> int | None:
        """Of some in the order in which their calls began, where a container comes before its children."""
        found = None
        for layer in layers:
            if found is None or self.contains(found, layer):
                found = layer
        return found

    def owner_of(self, tensor: Tensor) -> int | None:
        return next((layer for layer, _ in self._holders(tensor)), None)

    def name_of_tensor(self, tensor: Tensor) -> str | None:
        """`blocks.0.norm.weight`, for a parameter, a buffer or a plain attribute."""
        for layer, name in self._holders(tensor):
            return f"{self.label(layer)}.{name}"
        return None

    def parameter_owners(self) -> dict[int, tuple[int, str]]:
        """The layer and the name of every parameter, by its id."""
        owners = {}
        for layer, reference in reversed(self._modules.items()):
            if (module := reference()) is not None:
                for name, item in torch_private.own_members(module)[1].items():
                    owners[id(item)] = layer, f"{self.label(layer)}.{name}"
        owners.pop(id(None), None)  # what a layer without a bias has in its place
        return owners

    def _holders(self, tensor: Tensor) -> Iterator[tuple[int, str]]:
        for layer, reference in self._modules.items():
            if (module := reference()) is not None:
                for members in (*torch_private.own_members(module)[1:], vars(module)):
                    yield from ((layer, name) for name, item in members.items() if item is tensor)

    def identify(self, module: nn.Module, caller: int | None = None) -> int:
        """The id of a module that is being called, from inside the layer `caller` if there is one."""
        layer = self._known.get(module)
        if layer is None and caller is not None:
            self._add_newcomers(self._roots[caller], module)
            layer = self._known.get(module)
        if layer is None:
            self._add_tree(module if caller is not None else _owner(module), caller)
            layer = self._known.get(module)
            assert layer is not None
        return layer

    def announce(self, layer: int) -> None:
        """Write the record of a layer that is being called, and those of its ancestors, once."""
        if self._records[layer].parent is None and self._find_variable(layer) and layer in self._written:
            self._write(self._records[layer])
        if layer in self._written and self._records[layer].called is not None:
            return
        called = frames.innermost(frames.user_stack(limit=1))
        if layer not in self._written or called is not None:
            self._records[layer] = dataclasses.replace(self._records[layer], called=called)
            self._write_with_ancestors(layer)

    def _write_with_ancestors(self, layer: int) -> None:
        record = self._records[layer]
        if record.parent is not None and record.parent not in self._written:
            self._write_with_ancestors(record.parent)
        self._written.add(layer)
        self._write(record)

    def _find_variable(self, root: int, *wrappers: nn.Module) -> bool:
        """Returns whether it has just been found."""
        if self._records[root].variable is not None or self._naming_tries[root] >= NAMING_TRIES:
            return False
        self._naming_tries[root] += 1
        if (variable := variable_for(self.module(root), *wrappers)) is not None:
            instance = sum(record.variable == variable for record in self._records.values())
            self._records[root] = dataclasses.replace(
                self._records[root], variable=variable, instance=instance
            )
        return variable is not None

    def _add_newcomers(self, root: int, module: nn.Module) -> None:
        """Describe what a model has been given since its first call, if that is how it has this module."""
        model = self.module(root)
        if model is None or not any(part is module for part in model.modules()):
            return
        for part in model.modules():
            if (layer := self._known.get(part)) is not None and self.module(layer) is part:
                record, count = self._records[layer], _parameter_count(part)
                if record.parameters != count:
                    self._records[layer] = dataclasses.replace(record, parameters=count)
                    if layer in self._written:
                        self._write(self._records[layer])
                self._add_children(part, (layer,), layer, "" if record.parent is None else f"{record.name}.")

    def _add_tree(self, root: nn.Module, caller: int | None) -> None:
        site, inner = frames.user_stack(limit=1), _unwrapping(root)[-1]
        cls, is_model = _class_name(inner), caller is None and _parameter_count(inner) > 0
        structure, weighted = _structure(inner), self._weighted_in(inner)
        for number in itertools.count():
            key = cls, site, caller, structure, number
            is_free = key in self._ids and self.module(self._ids[key]) is None
            # An earlier wrapper may only be waiting for the collector.
            is_same = self._wrapped.get(self._ids.get(key, -1)) == weighted if is_model else is_free
            if key not in self._ids or is_same or (is_free and number >= MAX_REBUILDS):
                break
        is_new = key not in self._ids
        if not is_new:
            name = self._records[self._ids[key]].name
        elif caller is not None:
            name = f"{self._records[caller].name}.{cls}"
        else:
            taken = {record.name for record in self._records.values() if record.parent is None}
            names = itertools.chain([cls], (f"{cls}#{number}" for number in itertools.count(2)))
            name = next(name for name in names if name not in taken)
        self._add(root, key, name, caller, prefix="" if caller is None else f"{name}.")
        self._wrapped[self._ids[key]] = self._weighted_in(inner)
        if is_new and caller is None:
            self._models += is_model
            self._find_variable(self._ids[key], *_unwrapping(root))

    def _weighted_in(self, model: nn.Module) -> list[int | None]:
        """The layers with parameters of their own. None for one that is not known yet."""
        return [self._known.get(part) for part in model.modules() if torch_private.own_members(part)[1]]

    def _add(
        self, module: nn.Module, key: tuple[Any, ...], name: str, parent: int | None, prefix: str
    ) -> None:
        layer = self._ids.setdefault(key, len(self._ids))
        for inner in _unwrapping(module):
            self._known.set(inner, layer)
        self._modules[layer] = weakref.ref(inner)
        if layer not in self._records:
            cls, count = _class_name(inner), _parameter_count(inner)
            self._records[layer] = Layer(
                layer, name, cls, parent, count, None, _forward_of(inner), _settings(inner)
            )
            self._roots[layer] = layer if parent is None else self._roots[parent]
        self._add_children(inner, key, layer, prefix)

    def _add_children(self, module: nn.Module, key: tuple[Any, ...], layer: int, prefix: str) -> None:
        for part, child in module.named_children():
            if self._known.get(child) is None:
                path = (
                    f"{self._records[layer].name}.{part}" if not prefix and part.isdigit() else prefix + part
                )
                kind = _structure(child) if len(key) == 1 else None  # a newcomer may replace another layer
                self._add(child, (*key, part, kind), path, layer, f"{path}.")


def _parameter_count(module: nn.Module) -> int:
    return sum(item.numel() for item in module.parameters() if not nn.parameter.is_lazy(item))


def _structure(module: nn.Module) -> int:
    """Equal for modules that have the same layers with the same sizes."""
    layers = [(name, _class_name(part)) for name, part in module.named_modules()]
    return hash((*layers, *(item.shape for item in module.parameters() if not nn.parameter.is_lazy(item))))


def _unwrapping(module: nn.Module) -> list[nn.Module]:
    """A module, and those that it only compiles or spreads over devices. They are one layer."""
    inner = module.module if isinstance(module, PARALLEL) else torch_private.uncompiled(module)
    return [module] if inner is module else [module, *_unwrapping(inner)]


def _class_name(module: nn.Module) -> str:
    return type(module).__name__.removeprefix("FSDP" if torch_private.sharding_of(module) else "")


def _owner(module: nn.Module) -> nn.Module:
    """The model that a module belongs to, when another of its methods, such as `generate`, calls."""
    for frame in frames.outward(sys._getframe()):
        code = frame.f_code
        if code.co_varnames[:1] == ("self",) and frames.is_users(code.co_filename):
            candidate = variables_of(frame).get("self")
            if issubclass(type(candidate), nn.Module) and "_modules" in vars(candidate):
                assert candidate is not None
                if any(part is module for part in candidate.modules()):
                    module = candidate
    return module


def _forward_of(module: nn.Module) -> Location | None:
    forward = inspect.getattr_static(type(module), "forward", None)
    code = getattr(inspect.unwrap(forward), "__code__", None) if inspect.isfunction(forward) else None
    if code is None or not frames.is_users(code.co_filename):
        return None
    return frames.location(code, code.co_firstlineno)


def _settings(module: nn.Module) -> dict[str, Any]:
    def is_plain(value: object) -> bool:
        if type(value) in (tuple, list):
            assert isinstance(value, (tuple, list))
            return len(value) <= 8 and all(type(item) is int for item in value)
        return type(value) in (bool, int, float) or (type(value) is str and len(value) <= 40)

    public = ((name, value) for name, value in vars(module).items() if name[0] != "_" and name != "training")
    kept = ((name, value) for name, value in public if is_plain(value) and not may_be_secret(name, value))
    # A list is copied, since the model may change it before the record is written.
    return {name: copy.copy(value) for name, value in itertools.islice(kept, MAX_SETTINGS)}
