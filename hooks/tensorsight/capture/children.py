"""Carries a watch into the processes that a watched program starts as ranks, and into no others."""

from __future__ import annotations

import contextlib
import functools
import inspect
import multiprocessing.util
import os
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

import torch.multiprocessing

from tensorsight import torch_private
from tensorsight.capture.patches import replaced
from tensorsight.capture.ranks import RankInRun

Start = Callable[[RankInRun], contextlib.AbstractContextManager[object]]  # it is pickled for the child

_HELPERS = ("torch.utils.data", "torch.multiprocessing", "torch._inductor", "multiprocessing", "concurrent")


class Launch:
    """What the parent gives to its children."""

    def __init__(self, run: str, start: Callable[[], Start], on_launch: Callable[[], None]) -> None:
        self.run, self.start, self.on_launch = run, start, on_launch
        self._pid = os.getpid()

    def is_ours(self) -> bool:
        return os.getpid() == self._pid


def follow_processes(launch: Launch, undo: contextlib.ExitStack) -> None:
    """Those of `mp.spawn` are ranks. Any other is one from the moment that it joins a process group."""
    spawning = sys.modules["torch.multiprocessing.spawn"]
    start_processes, start_process = spawning.start_processes, BaseProcess.start

    @functools.wraps(start_processes)
    def start_ranks(*args: Any, **kwargs: Any) -> Any:
        given = None
        with contextlib.suppress(TypeError):
            given = inspect.signature(start_processes).bind(*args, **kwargs)
        if given is None or "fn" not in given.arguments or not launch.is_ours():
            return start_processes(*args, **kwargs)
        launch.on_launch()
        place = RankInRun(launch.run, 0, given.arguments.get("nprocs", 1))
        given.arguments["fn"] = functools.partial(_run_rank, launch.start(), place, given.arguments["fn"])
        return start_processes(*given.args, **given.kwargs)

    @functools.wraps(start_process)
    def start(process: BaseProcess) -> None:
        target = vars(process).get("_target")
        is_helper = str(getattr(target, "__module__", "")).startswith(_HELPERS)
        if target is not None and not is_helper and launch.is_ours():
            vars(process)["_target"] = functools.partial(_run_armed, launch.start(), launch.run, target)
        start_process(process)

    undo.enter_context(replaced(spawning, "start_processes", start_ranks))
    undo.enter_context(replaced(torch.multiprocessing, "start_processes", start_ranks))
    undo.enter_context(replaced(BaseProcess, "start", start))


def at_exit_of_child(action: Callable[[], None], undo: contextlib.ExitStack) -> None:
    """A forked process ends without `atexit`."""
    if multiprocessing.parent_process() is not None:
        undo.callback(multiprocessing.util.Finalize(None, action, exitpriority=0).cancel)


def _run_rank(start: Start, place: RankInRun, function: Callable[..., Any], index: int, /, *args: Any) -> Any:
    with start(place._replace(rank=index)):
        return function(index, *args)


def _run_armed(start: Start, run: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    owner, name = torch_private.GROUP_SETTER
    if owner is None:
        return function(*args, **kwargs)
    set_group, started = getattr(owner, name), False

    def set_and_watch(group: Any) -> None:
        nonlocal started
        set_group(group)
        if group is not None and not started:
            started = True
            stack.enter_context(start(RankInRun(run)))

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(owner, name, set_and_watch))
        return function(*args, **kwargs)


def follow_commands(launch: Launch, prefix: list[str], undo: contextlib.ExitStack) -> None:
    """Puts `prefix` after `python` in a command that gets a new LOCAL_RANK, as Lightning's ranks do."""
    construct = subprocess.Popen.__init__

    @functools.wraps(construct)
    def construct_watched(process: Any, *args: Any, **kwargs: Any) -> None:
        command: Any = args[0] if args else kwargs.get("args")
        if launch.is_ours() and (at := _place_of_program(command, kwargs.get("env"))):
            launch.on_launch()
            command = [*command[:at], *prefix, *command[at:]]
            args, kwargs = ((command, *args[1:]), kwargs) if args else (args, {**kwargs, "args": command})
        construct(process, *args, **kwargs)

    undo.enter_context(replaced(subprocess.Popen, "__init__", construct_watched))


def _place_of_program(command: Any, environment: Any) -> int | None:
    """Where the script or the `-m` stands, if this command runs a rank in our Python, unwatched."""
    local_rank = environment.get("LOCAL_RANK") if isinstance(environment, dict) else None
    if local_rank in (None, os.environ.get("LOCAL_RANK")) or not isinstance(command, (list, tuple)):
        return None
    at = 2 if list(command[1:2]) == ["-u"] else 1
    program = [str(word) for word in command[at : at + 2]]
    if not program or command[0] != sys.executable or program == ["-m", "tensorsight"]:
        return None
    return at if program[0] == "-m" or not program[0].startswith("-") else None
