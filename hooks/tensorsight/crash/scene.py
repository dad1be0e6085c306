"""Where an error was raised, and what the code there could see. None of the user's code runs here."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from torch import Tensor, nn

from tensorsight.capture import frames
from tensorsight.capture.layers import Layers
from tensorsight.capture.objects import is_module, is_tensor, own_attributes
from tensorsight.capture.structures import ATOMS, MAX_ITEMS, tensors_in
from tensorsight.capture.variables import variables_of
from tensorsight.trace.records import Crash

Named = tuple[str, Tensor]


class Scene:
    """The frames of a traceback."""

    def __init__(self, error: BaseException, *, with_callers: bool = False) -> None:
        """`with_callers` adds the running frames, for an error that was caught before it got to them."""
        self.error, self.message = error, str(error)
        entries = frames.traceback_entries(error)
        for frame in frames.outward(entries[0].tb_frame.f_back) if with_callers and entries else ():
            entries.insert(0, TracebackType(None, frame, frame.f_lasti, frame.f_lineno))
        self.users = [entry for entry in entries if frames.is_users(entry.tb_frame.f_code.co_filename)]
        self._variables = {entry: variables_of(entry.tb_frame) for entry in entries}
        inner = entries[entries.index(self.users[-1]) + 1 :] if self.users else entries
        parts = ((entry, frames.torch_part(entry.tb_frame.f_code.co_filename) or "") for entry in inner)
        self.inside_nn = [entry for entry, part in parts if part.startswith("nn/")]  # outermost first

    def variables(self, entry: TracebackType) -> dict[str, Any]:
        return self._variables[entry]

    def scope(self, entry: TracebackType) -> dict[str, Any]:
        return entry.tb_frame.f_globals | self._variables[entry]

    def selves(self) -> list[Any]:
        """The objects whose methods were running, outermost first."""
        return [variables["self"] for variables in self._variables.values() if "self" in variables]

    def modules(self) -> list[nn.Module]:
        return list(filter(is_module, self.selves()))

    def backward_roots(self) -> list[Tensor]:
        """What the innermost backward pass under way started from."""
        for entry, variables in reversed(self._variables.items()):
            code = entry.tb_frame.f_code
            if frames.torch_part(code.co_filename) == "autograd/__init__.py":
                return tensors_in(variables.get(code.co_varnames[0]))
        return []

    def models_tensors(self) -> list[Tensor]:
        """The tensors in the frames of the outermost running module, and of all that it has called."""
        scopes = itertools.dropwhile(lambda scope: not is_module(scope.get("self")), self._variables.values())
        return [tensor for variables in scopes for tensor in tensors_in(variables)]

    def tensors(self) -> list[Tensor]:
        """The tensors in the variables of all frames, torch's too."""
        found = [tensor for variables in self._variables.values() for tensor in tensors_in(variables)]
        return found + [tensor for _, tensor in self.named]

    @functools.cached_property
    def named(self) -> list[Named]:
        """The tensors that the user's frames have a name for, those of the innermost first."""
        pairs = sorted(self._users_variables(), key=lambda pair: not is_tensor(pair[1]))
        return [part for name, value in pairs for part in named_parts(name, value, depth=2)]

    def named_modules(self) -> list[tuple[str, nn.Module]]:
        named = [pair for pair in self._users_variables() if is_module(pair[1]) and pair[0] != "self"]
        return named + [(type(module).__name__, module) for module in self.modules()]

    def _users_variables(self) -> list[tuple[str, Any]]:
        scopes = [self._variables[entry] for entry in reversed(self.users)]
        files = {id(entry.tb_frame.f_globals): entry.tb_frame for entry in reversed(self.users)}
        scopes += [frame.f_globals for frame in files.values() if frames.is_own(frame.f_code.co_filename)]
        return [pair for scope in scopes for pair in list(scope.items()) if str(pair[0])[:1] != "_"]

    def name_of(self, tensor: Tensor) -> str | None:
        return next((name for name, other in self.named if other is tensor), None)

    def crash(self, step: int, layers: Layers) -> Crash:
        """A report with only the error, its line and its layer."""
        stack = tuple(frames.location(entry.tb_frame.f_code, entry.tb_lineno) for entry in self.users)
        modules = self.modules()
        module, label = layers.name_and_label(layers.label_of(modules[-1]) if modules else None)
        kind = type(self.error).__name__
        return Crash(step, kind, self.message, stack[-1], module=module, stack=stack, label=label)


def named_parts(name: str, value: Any, depth: int) -> Iterator[Named]:
    """A tensor, or those inside a list, a dict or an object: `batch['ids']`, `self.hidden[0]`."""
    kind = type(value)
    if is_tensor(value):
        yield name, value
    if not depth or kind in ATOMS or is_tensor(value):
        return
    if issubclass(kind, (list, tuple)):
        items = list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value)
        parts = [(f"{name}[{at}]", item) for at, item in zip(range(MAX_ITEMS), items, strict=False)]
    elif issubclass(kind, dict):
        pairs = list(itertools.islice(dict.items(value), MAX_ITEMS))
        parts = [(f"{name}[{key!r}]", item) for key, item in pairs if type(key) in (str, int)]
    elif kind.__module__ != "builtins" and not issubclass(kind, type):
        pairs = list(own_attributes(value).items())
        parts = [(f"{name}.{key}", item) for key, item in pairs if str(key)[:1] != "_"]
    else:
        return
    for part, item in parts:
        yield from named_parts(part, item, depth - 1)
