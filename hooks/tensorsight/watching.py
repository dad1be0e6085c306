"""`watch()`. At most one session runs in a process; a watch inside another one joins it."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple

from tensorsight.capture.ranks import RankInRun
from tensorsight.options import GRAD_LIMITS, OnNan, Options

if TYPE_CHECKING:
    from torch import nn

    from tensorsight.session import Session

on_start: list[Callable[[Session], None]] = []  # each hears of every new session, and must not raise
_open: list[Watch] = []  # outermost first


class LaunchContext(NamedTuple):
    """What a watch gets from the launcher or from a parent process."""

    folder: Path | None = None
    place: RankInRun | None = None
    command: Callable[[Options, Path, str], list[str]] | None = None  # for a rank that runs the script anew


class Watch:
    """An open watch. Leave its `with` block or call `close` to end it; entering it again starts a new run."""

    def __init__(
        self, options: Options, model: nn.Module | None = None, origin: LaunchContext | None = None
    ) -> None:
        from tensorsight.capture.weak import weak_or_none

        self._options, self._model, self._origin = options, weak_or_none(model), origin or LaunchContext()
        self._session: Session | None = None
        self._entered = 0
        self._start()

    @property
    def run_folder(self) -> Path:
        """Where the trace of the latest run of this watch is."""
        return self._run_folder if self._session is None else self._session.writer.run_folder

    def close(self) -> None:
        """Stop watching and finish the trace. Closing twice is harmless."""
        self._finish(None)

    def __enter__(self) -> Watch:
        if self._session is None:
            self._start()
        self._entered += 1
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._entered -= 1
        if not self._entered:
            self._finish(error)

    def _ipython_display_(self) -> None:
        """As the last value of a cell it shows nothing: its view is there already."""

    def _start(self) -> None:
        from tensorsight.session import Session

        if _open and not _open[-1]._entered:
            _open[-1].close()  # left open by an earlier run of the same cell or function
        if _open:
            self._session = _open[0]._session
        else:
            self._session = Session(self._options, self._origin.folder, self._origin.place)
            self._follow_children(self._session)
            atexit.register(_close_at_exit)
            for hear in on_start:
                hear(self._session)
        _open.append(self)
        self._configure()

    def _follow_children(self, session: Session) -> None:
        from tensorsight.capture import children

        membership, command = session.membership, self._origin.command

        def start() -> children.Start:
            innermost = _open[-1] if _open else self
            return functools.partial(_watch_child, innermost._options, membership.folder)

        launch = children.Launch(
            membership.run_of_children, start, lambda: membership.make_way(is_idle=not session.layers)
        )
        children.follow_processes(launch, session.undo)
        children.at_exit_of_child(_close_at_exit, session.undo)
        if command is not None:
            prefix = command(self._options, membership.folder, launch.run)
            children.follow_commands(launch, prefix, session.undo)

    def _configure(self) -> None:
        assert self._session is not None
        self._session.configure(self._options, self._model())

    def _finish(self, error: BaseException | None) -> None:
        if self._session is None:
            return
        self._run_folder: Path = self._session.writer.run_folder
        session, self._session = self._session, None
        _open.remove(self)
        if _open:
            _open[-1]._configure()
        else:
            atexit.unregister(_close_at_exit)
            session.close(error)


def _watch_child(options: Options, folder: Path, place: RankInRun) -> Watch:
    return Watch(options, origin=LaunchContext(folder, place))


def _forget_in_child() -> None:
    for inherited in _open:
        inherited._run_folder, inherited._session = inherited.run_folder, None
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)


def _close_at_exit() -> None:
    # At a prompt, the last exception did not end the process.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    while _open:
        _open[-1]._finish(error)


def watch(
    model: nn.Module | None = None,
    *,
    on_nan: OnNan = "report",
    replay: bool = True,
    save_batch: bool = False,
    sample_every: int | None = None,
    layers: str | Sequence[str] = (),
    health: bool = True,
    grad_limits: tuple[float, float] = GRAD_LIMITS,
    observe: bool = True,
    on_spike: OnNan = "report",
    ignore: str | Sequence[str] = (),
) -> Watch:
    """Start watching the PyTorch code that runs from now on. Use it in a `with`, or leave it open.

    Args:
        model: Keep layer statistics for this model only. By default every module that is called has them.
        on_nan: What follows the report of the first NaN. "report" lets training go on untouched, "raise"
            raises NanError before the weights change, "skip" drops each spoiled update, and "debug" stops in
            the debugger at the op.
        replay: Run the failing step a second time to find the op. Without it the report names a layer.
        save_batch: Save the inputs of the failing step beside the trace, with `torch.save`.
        sample_every: Take layer statistics on every so many steps. By default a time budget picks the steps.
        layers: Take them only for the layers whose name or class matches a pattern such as "blocks.*.attn".
        health: Report what is unhealthy about the gradients and the training loop.
        grad_limits: The gradient norms below and above which a layer's are reported.
        observe: Record the shapes of variables in the first steps, for hovers.
        on_spike: The choices of `on_nan`, for a loss spike or a divergence. "raise" raises SpikeError.
        ignore: The codes of health findings that are never reported, such as "dead-relu".
    """
    options = Options(
        on_nan, replay, save_batch, sample_every, layers, health, grad_limits, observe, on_spike, ignore
    )
    if model is not None:
        from torch import nn

        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    return Watch(options, model)
