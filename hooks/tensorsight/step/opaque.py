"""Calls outside any module whose inside cannot be recorded: custom Functions and compiled functions.

Each goes on the tape as one entry. A replay runs a compiled function as it was written.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from tensorsight.capture import frames
from tensorsight.capture.layers import Layers
from tensorsight.capture.objects import content_of
from tensorsight.capture.patches import Args, Finish, Kwargs
from tensorsight.capture.structures import ATOMS, is_record, tensors_among, tensors_in
from tensorsight.step import outputs
from tensorsight.step.counter import StepCounter
from tensorsight.step.model_snapshot import ModelSnapshot
from tensorsight.step.passes import Passes
from tensorsight.step.recorder import Recorder, Stage
from tensorsight.step.tape import Entry
from tensorsight.step.updates import Updates
from tensorsight.torch_private import Unobserved, without_function_modes

_REACH = 3
_MAX_NEIGHBOURS = 64


class OpaqueCalls:
    def __init__(
        self, recorder: Recorder, steps: StepCounter, layers: Layers, passes: Passes, updates: Updates
    ) -> None:
        self._recorder, self._tape, self._steps, self._layers = recorder, recorder.tape, steps, layers
        self._passes, self._updates = passes, updates

    def function_began(self, cls: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        stage = self._recorder.stage
        if self._tape.running is not None or self._recorder.is_handling or not self._recorder.is_wanted:
            return None
        with Unobserved():
            if stage != "forward" and not any(item.requires_grad for item in tensors_among(args, kwargs)):
                return None
        entry = Entry(cls.__name__, self._steps.current)
        entry.function = cls.apply
        return self._began(entry, [], args, kwargs, stage)

    def compiled_began(self, function: Any, args: Args, kwargs: Kwargs, *, is_outermost: bool) -> Finish:
        recorded, stage = None, self._recorder.stage
        self._recorder.hold()
        self._updates.compiled_began(is_outermost=is_outermost)
        if is_outermost and not (self._tape.running or self._recorder.is_handling or self._updates.current):
            recorded = self._record_compiled(function, args, kwargs, stage)

        def finish(result: Any, error: BaseException | None) -> None:
            self._recorder.release()
            if recorded is not None:
                recorded(result, error)
            if is_outermost and self._updates.compiled_ended():
                self._recorder.resume("after update")

        return finish

    def _record_compiled(
        self, function: Any, args: Args, kwargs: Kwargs, stage: Stage | None
    ) -> Finish | None:
        modules = _modules_near(function, args, kwargs)
        if not modules and stage != "forward":
            return None
        self._updates.end_edits()
        if modules and self._tape.entries and not self._tape.awaiting_backward():
            self._passes.drop_idle_calls(args, kwargs)
        entry = Entry(getattr(function, "__name__", type(function).__name__), self._steps.current)
        entry.function, entry.is_compiled = function, True
        for module in modules:
            self._layers.announce(self._layers.identify(module))
        return self._began(entry, modules, args, kwargs, stage)

    def _began(
        self, entry: Entry, modules: list[nn.Module], args: Args, kwargs: Kwargs, stage: Stage | None
    ) -> Finish:
        self._recorder.pause()
        self._recorder.fast_path.write_out()
        with without_function_modes():
            entry.models = [ModelSnapshot(module, pinned=True) for module in modules]
            self._recorder.capture_call(entry, args, kwargs)
        self._tape.running = entry

        def finish(result: Any, error: BaseException | None) -> None:
            if self._tape.running is not entry:  # a backward came first
                return
            self._tape.running, entry.failed, found = None, error is not None, tensors_in(result)
            with without_function_modes():
                self._tape.append(entry, found)
                if modules and not entry.differentiable:
                    outputs.probe_outputs(entry, modules[0], found, scalars_only=False)
            self._passes.prune_if_due()
            if (following := "forward" if entry.differentiable else stage) is not None:
                self._recorder.resume(following)

        return finish


def _modules_near(function: Any, args: Args, kwargs: Kwargs) -> list[nn.Module]:
    """Those that it is given, closes over or names, directly or by way of an object or another function."""
    found: dict[int, nn.Module] = {}
    level = [function, *args, *kwargs.values()]
    for _ in range(_REACH + 1):
        found.update({id(value): value for value in level if isinstance(value, nn.Module)})
        level = [neighbour for value in level for neighbour in _neighbours(value)]
    return list(found.values())


def _neighbours(value: Any) -> Iterable[Any]:
    if type(value) in ATOMS or isinstance(value, (Tensor, nn.Module)):
        return ()
    if inspect.ismethod(value):
        return value.__self__, value.__func__
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if inspect.isfunction(value):
        named = value.__code__.co_names if frames.is_users(value.__code__.co_filename) else ()
        return [*map(content_of, value.__closure__ or ()), *map(value.__globals__.get, named)]
    if is_record(value.__class__) and len(vars(value)) <= _MAX_NEIGHBOURS:
        return [item for item in vars(value).values() if isinstance(item, nn.Module)]
    return ()
