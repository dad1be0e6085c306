"""Lets a replay run the user's code and leave no mark on it.

Modules run on copies of their attributes. Writes to tensors that the replay did not make are undone, and so
are changes to random state and to the globals and closures that `forward` methods and hooks name. What is
printed goes nowhere. What remains is listed in docs/nan.md.
"""

from __future__ import annotations

import contextlib
import inspect
import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.objects import ABSENT, content_of
from tensorsight.capture.structures import MAX_ITEMS, is_record
from tensorsight.step.randomness import Randomness

_REACH = 4  # how many references away from a module's code a change is still undone
_RUN = ("__call__", "__torch_function__")


class _Muted:
    """A stream that drops what one thread writes."""

    def __init__(self, stream: Any) -> None:
        self.stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class Sandbox(contextlib.ExitStack):
    def __init__(self, devices: set[torch.device]) -> None:
        super().__init__()
        self._devices = devices
        self._guarded: dict[int, object] = {}
        self._reaches: dict[int, int] = {}
        self._saved_views: set[tuple[Any, ...]] = set()

    def __enter__(self) -> Sandbox:
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise
        return self

    def _prepare(self) -> None:
        self.callback(Randomness(self._devices, python=True).restore)
        self.enter_context(torch_private.without_dispatch_modes())
        self.enter_context(torch_private.eagerly())
        self.enter_context(torch.inference_mode(False))
        self.enter_context(torch.autograd.set_multithreading_enabled(False))  # node numbers are per thread
        self.enter_context(torch.autograd.set_detect_anomaly(False))
        self._streams = sys.stdout, sys.stderr
        self.enter_context(contextlib.redirect_stdout(_Muted(sys.stdout)))
        self.enter_context(contextlib.redirect_stderr(_Muted(sys.stderr)))
        self.callback(logging.disable, logging.root.manager.disable)
        logging.disable()

    @contextlib.contextmanager
    def aloud(self) -> Iterator[None]:
        with contextlib.redirect_stdout(self._streams[0]), contextlib.redirect_stderr(self._streams[1]):
            yield

    def swap_attributes(self, module: nn.Module, attributes: dict[str, Any]) -> None:
        if self._is_new(module):
            self.callback(object.__setattr__, module, "__dict__", module.__dict__)
            self.guard(type(module))
            for value in module.__dict__.values():
                hooks = value.values() if isinstance(value, dict) else [value]
                for hook in hooks:
                    if inspect.isroutine(hook) or (callable(hook) and is_record(hook.__class__)):
                        self._guard(hook, _REACH)
        object.__setattr__(module, "__dict__", attributes)

    def guard(self, code: Callable[..., Any]) -> None:
        """For a class or a function that the replay will run."""
        self._guard(code, _REACH + 1)

    def before_write(self, tensor: Tensor) -> None:
        """Called for a tensor that the replay did not make."""
        if not measure.is_dense(tensor):
            raise NotImplementedError("it would change a tensor that cannot be restored")
        if self._is_new(tensor):
            self.enter_context(torch_private.version_kept(tensor))
        view = tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride()
        if view not in self._saved_views:
            self._saved_views.add(view)
            self.callback(_write_back, tensor.detach(), tensor.clone())

    def before_draw(self, generator: torch.Generator) -> None:
        self.callback(generator.set_state, generator.get_state())

    def _is_new(self, value: object) -> bool:
        is_new = id(value) not in self._guarded
        self._guarded[id(value)] = value
        return is_new

    def _guard(self, value: Any, reach: int) -> None:
        """Undo, at the end, what happens to this object and to those near it."""
        if (
            isinstance(value, (str, int, float, Tensor, nn.Module))
            or self._reaches.get(id(value), 0) >= reach
        ):
            return
        self._guarded[id(value)], self._reaches[id(value)] = value, reach
        for neighbour in self._save(value):
            self._guard(neighbour, reach - 1)

    def _save(self, value: Any) -> list[Any]:
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if isinstance(value, (staticmethod, classmethod)):
            return [value.__func__]
        if isinstance(value, FunctionType):
            return self._save_function(value)
        if isinstance(value, type):
            return self._save_class(value)
        if isinstance(value, (list, deque, set)):
            self.callback(_refill, value, list(value))
            return []
        if isinstance(value, dict):
            self.callback(_refill, value, list(value.items()))
            return list(value.values()) if len(value) <= MAX_ITEMS else []
        if type(value).__name__ == "RandomState":
            self.callback(value.set_state, value.get_state(legacy=False))
        elif type(value).__name__ == "Generator" and hasattr(value, "bit_generator"):
            self.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
        elif type(value).__name__ == "Random":
            self.callback(value.setstate, value.getstate())
        elif is_record(value.__class__) and type(value).__module__.partition(".")[0] not in _NOT_DATA:
            return [vars(value)]
        return []

    def _save_class(self, cls: type) -> list[Any]:
        members: list[Any] = []
        for base in cls.__mro__:
            if base.__module__.partition(".")[0] not in _NOT_DATA:
                own = {name: item for name, item in vars(base).items() if name in _RUN or name[:2] != "__"}
                self.callback(_rebind_members, base, own)
                members += own.values()
        return members

    def _save_function(self, function: FunctionType) -> list[Any]:
        cells = [(cell, content_of(cell)) for cell in function.__closure__ or ()]
        if not frames.is_users(function.__code__.co_filename):
            return [content for _, content in cells if isinstance(content, FunctionType)]  # under a decorator
        namespace = function.__globals__
        used = (name for code in frames.all_code(function.__code__) for name in code.co_names)
        names = {name: namespace[name] for name in used if name in namespace}
        self.callback(namespace.update, names)
        self.callback(_rebind_cells, cells)
        return [*names.values(), *(content for _, content in cells), *(function.__defaults__ or ())]


# Objects of these packages are shared with other threads, or hold no state of the user's.
_NOT_DATA = (sys.stdlib_module_names - {"types", "argparse"}) | {"torch"}


def _rebind_cells(cells: list[tuple[CellType, Any]]) -> None:
    for cell, content in cells:
        if content is not ABSENT:
            cell.cell_contents = content


def _rebind_members(cls: type, members: dict[str, Any]) -> None:
    for name, value in members.items():
        if vars(cls).get(name, ABSENT) is not value:
            setattr(cls, name, value)


def _refill(container: Any, items: list[Any]) -> None:
    is_dict = isinstance(container, dict)
    now = [part for pair in container.items() for part in pair] if is_dict else list(container)
    before = [part for pair in items for part in pair] if is_dict else items
    if len(now) != len(before) or any(new is not old for new, old in zip(now, before, strict=True)):
        container.clear()
        if is_dict:
            for key, value in items:
                container[key] = value
        else:
            container.update(items) if isinstance(container, set) else container.extend(items)


def _write_back(tensor: Tensor, earlier: Tensor) -> None:
    with torch_private.Unobserved(), torch.inference_mode(tensor.is_inference()):
        tensor.data.copy_(earlier)
