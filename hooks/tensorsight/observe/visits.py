"""Decides which frames to follow, and gathers what was seen in them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import CodeType, FrameType
from typing import Any

from tensorsight import torch_private
from tensorsight.capture.frames import absolute, outward
from tensorsight.capture.objects import is_module, is_tensor
from tensorsight.observe.eligible import is_followed
from tensorsight.observe.follower import Follower
from tensorsight.observe.modules import ModuleCalls
from tensorsight.observe.sources import Sources, is_in_memory
from tensorsight.observe.tally import Tally
from tensorsight.trace.fingerprints import fingerprints
from tensorsight.trace.records import Observed, ObservedFile

MAX_BARREN_CALLS = 8  # after which a function is followed only when it is given a tensor

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass(slots=True)
class _Code:
    code: CodeType  # held, so that its id stays its own
    is_followed: bool
    first_run: int
    calls: int = 0
    tally: Tally | None = None  # made at the first sight of a tensor or a module: parsing is dear


@dataclass(slots=True, eq=False)
class Visit:
    """One frame's trace function."""

    known: _Code
    in_model: bool
    line: int
    hear: Callable[[Visit, FrameType, str, Any], None]
    follower: Follower | None = None

    @property
    def can_resume(self) -> bool:
        return bool(self.known.code.co_flags & _RESUMABLE)

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        self.hear(self, frame, event, argument)


class Visits:
    def __init__(self, hear: Callable[[Visit, FrameType, str, Any], None]) -> None:
        self._hear = hear
        self._sources, self._modules = Sources(), ModuleCalls()
        self._codes: dict[int, _Code] = {}
        self._tallies: dict[tuple[str, str, int], Tally] = {}
        self._open: set[Follower] = set()
        self._clock = 0

    def begin(self, frame: FrameType, *, is_running: bool = False) -> Visit | None:
        code = frame.f_code
        if (known := self._codes.get(id(code))) is None:
            known = self._codes[id(code)] = _Code(code, is_followed(code), self._clock + 1)
        if not known.is_followed or torch_private.is_transformed():
            return None
        self._clock, known.calls = self._clock + 1, known.calls + 1
        is_barren = known.calls > MAX_BARREN_CALLS and not (known.tally and known.tally.saw_tensors)
        if is_barren and not any(map(is_tensor, list(frame.f_locals.values()))):
            return None
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        is_method = code.co_name in ("__init__", "forward") and is_module(owner)
        callers = (caller.f_trace for caller in outward(frame.f_back))
        in_model = next((visit.in_model for visit in callers if isinstance(visit, Visit)), False)
        visit = Visit(known, in_model or is_method, frame.f_lineno, self._hear)
        is_running = is_running or (visit.can_resume and frame.f_lineno > code.co_firstlineno)
        if self._follow(visit, frame) and visit.follower:
            visit.follower.join(frame, visit.line) if is_running else visit.follower.begin(frame)
            if is_method:
                self._note_module(visit.follower, frame, owner, in_model=in_model, is_running=is_running)
        return visit

    def advance(self, visit: Visit, frame: FrameType, event: str, argument: Any) -> None:
        if visit.follower is None and self._follow(visit, frame) and visit.follower:
            visit.follower.join(frame, visit.line)
        follower, visit.line = visit.follower, frame.f_lineno or visit.line
        if follower is None:
            return
        if event == "line":
            follower.reached(frame)
        elif event == "exception":
            follower.raised()
        elif event == "return":
            follower.ended(frame, None if visit.can_resume else argument)
            follower.tally.keep(follower.call)
            self._open.discard(follower)

    def has_read(self, frame: FrameType) -> bool:
        """Whether this frame's variables may have been looked at."""
        known = self._codes.get(id(frame.f_code))
        return known is not None and known.calls > 0

    def leave_all(self) -> None:
        self._keep_open_calls()
        self._open.clear()

    def record(self, step: int, *, final: bool) -> Observed | None:
        self._keep_open_calls()
        tallies: dict[str, list[Tally]] = {}
        for (file, _, _), tally in self._tallies.items():
            tallies.setdefault(file, []).append(tally)
        if not any(tally.saw_tensors for tally in self._tallies.values()):
            return None
        wanted = [file for file, found in tallies.items() if any(tally.saw_tensors for tally in found)]
        files = [
            ObservedFile(
                absolute(file),
                fingerprints(self._sources.lines(file)),
                tuple(tally.record() for tally in tallies.get(file, ())),
                is_in_memory(file),
            )
            for file in dict.fromkeys([*wanted, *self._sources.own_files()])
            if self._sources.lines(file)
        ]
        calls = [replace(call, file=absolute(call.file)) for call in self._modules.calls.values()]
        return Observed(step, final, tuple(files), tuple(calls))

    def _follow(self, visit: Visit, frame: FrameType) -> bool:
        known, code = visit.known, frame.f_code
        if known.tally is None and known.is_followed and _has_tensor_or_module(frame):
            # A kernel compiles each statement of a cell by itself.
            key = code.co_filename, code.co_name, 0 if code.co_name == "<module>" else code.co_firstlineno
            if key not in self._tallies and (plan := self._sources.plan(code)):
                self._tallies[key] = Tally(code.co_qualname, plan, known.first_run)
            known.tally = self._tallies.get(key)
            known.is_followed = known.tally is not None
        if known.tally is not None:
            known.tally.in_model &= visit.in_model
            visit.follower = Follower(known.tally)
            self._open.add(visit.follower)
        return known.tally is not None

    def _note_module(
        self, follower: Follower, frame: FrameType, module: object, *, in_model: bool, is_running: bool
    ) -> None:
        plan, variables = follower.tally.plan, frame.f_locals
        names = [site.names[0] for site in plan.parameters[1:] if not is_running or plan.is_bound_once(site)]
        arguments = {name: variables[name] for name in names if name in variables}
        if plan.keywords and not is_running:
            arguments |= variables.get(plan.keywords, {})
        if frame.f_code.co_name == "__init__":
            self._modules.building(module, arguments, in_model=in_model)
        elif not is_running:
            self._modules.calling(module, arguments, frame.f_code.co_filename, self._clock, in_model=in_model)

    def _keep_open_calls(self) -> None:
        for follower in self._open:
            follower.tally.keep(follower.call)


def _has_tensor_or_module(frame: FrameType) -> bool:
    return any(is_tensor(value) or is_module(value) for value in list(frame.f_locals.values()))
