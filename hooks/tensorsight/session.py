"""One run: patches torch, and subscribes the features to the lifecycle of the training step.

A fault in our own code costs one warning, and then the session stands down.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import torch
from torch import nn

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.compiler import CompilerHook
from tensorsight.capture.layers import Layers
from tensorsight.capture.membership import Membership
from tensorsight.capture.patches import Patches
from tensorsight.capture.ranks import RankInRun
from tensorsight.capture.tracebacks import describe_ending
from tensorsight.capture.weak import WeakIdMap
from tensorsight.console import report, say, trace_of
from tensorsight.crash import device_errors
from tensorsight.crash.describe import describe_crash
from tensorsight.crash.explainer import CrashExplainer
from tensorsight.crash.out_of_memory import is_out_of_memory
from tensorsight.health.base import Health
from tensorsight.health.checks import AllChecks
from tensorsight.health.findings import Findings
from tensorsight.nan.judge import Judge
from tensorsight.observe.observer import VariableObserver
from tensorsight.options import STOPS, Options
from tensorsight.sampling.baseline import Baseline
from tensorsight.sampling.curve import Curve
from tensorsight.sampling.memory import MemoryCurve
from tensorsight.sampling.sampling import Sampling
from tensorsight.sampling.validation import ValidationCurves
from tensorsight.spikes.spikes import Spikes
from tensorsight.step.events import RestPoint, Subscriber
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.listener import LoopListener
from tensorsight.step.routine import Routines
from tensorsight.trace import text
from tensorsight.trace.records import Crash

_sessions: WeakIdMap[None] = WeakIdMap()


class Session(Subscriber):
    """Watches from its construction until `close`. `publish.set` subscribes a further feature."""

    def __init__(self, options: Options, folder: Path | None = None, place: RankInRun | None = None) -> None:
        self.membership = Membership(folder, place)
        self.writer = writer = self.membership.writer
        self.layers = layers = Layers(writer.write)
        self._patches = patches = Patches(self._fault, self._interrupted)
        self._lifecycle = lifecycle = Lifecycle(layers, patches.guarded)
        self._listener = patches.listener = LoopListener(lifecycle, layers)
        self.publish = lifecycle.publish
        self.publish.set(Routines(lifecycle, self._listener, patches))
        self._sampling = Sampling(writer, layers, lifecycle, patches.guarded)
        Baseline(writer, layers, lifecycle, patches.guarded)
        self._crashes = CrashExplainer(layers, lifecycle, patches)
        self._judge = Judge(writer, layers, lifecycle, self._sampling, patches)
        self._health = Health(layers, lifecycle, self._sampling, Findings(writer, layers))
        Spikes(self._health, AllChecks(self._health, patches.guarded).inputs, patches)
        curves = Curve(writer, lifecycle), ValidationCurves(writer, layers, lifecycle), MemoryCurve(writer)
        for subscriber in self._sampling, *curves, self:
            self.publish.set(subscriber)
        self._is_up, self._ends_in_error = True, False
        _sessions.set(self, None)
        if torch_private.missing:
            lost = "; ".join(sorted(set(torch_private.missing.values())))
            say(f"torch {torch.__version__} lacks {', '.join(torch_private.missing)}. That costs: {lost}.")
        patches.guarded(patches.install)
        patches.guarded(CompilerHook(patches).install, self.undo)
        self._variables: VariableObserver | None = None
        if options.observe and writer.header.rank == 0:
            self._variables = VariableObserver(writer.write, lifecycle)

    @property
    def undo(self) -> contextlib.ExitStack:
        """For further patches that end with the session."""
        return self._patches.undo

    def configure(self, options: Options, model: nn.Module | None) -> None:
        if not options.observe:
            self._stop_observing()
        if self._is_up:
            self._patches.guarded(self._lifecycle.end_routine)
            self._health.configure(options)
            self._patches.guarded(self.publish.configured, options, model)
            self._patches.guarded(self._lifecycle.start)

    def settle(self, error: BaseException | None = None, *, is_final: bool = False) -> None:
        """The user's code has come to rest, maybe by an error. Judge what is pending, and let go of it."""
        self._ends_in_error = is_final and error is not None
        if error is not None and is_out_of_memory(error):
            self._patches.guarded(self._ran_out, error)
            error = None  # else a NaN would be looked for behind it
        if self._is_up:
            with contextlib.suppress(*STOPS):
                self._patches.guarded(self._settle, error, is_final)

    def resume(self) -> None:
        """After `settle`: the user's code goes on."""
        if self._is_up:
            self._patches.guarded(self._lifecycle.start)
            self._patches.guarded(self.publish.resumed)

    def close(self, error: BaseException | None = None) -> None:
        try:
            self.settle(error, is_final=True)
        finally:
            is_whole = self._is_up
            self._stand_down()
            self._patches.remove()
            for pattern in self._sampling.unmatched_patterns():
                say(f"no layer's name or class matched {pattern!r}")
            try:
                if not isinstance(error, KeyboardInterrupt):
                    self._judge.wait_for_peers()
            finally:
                steps = self._lifecycle.counter.completed
                self.membership.close(steps, *describe_ending(error), is_idle=not self.layers)
                self.membership.sum_up(is_whole=is_whole)

    def group_joined(self) -> None:
        self.membership.join_group()
        if self.writer.header.rank:
            self._stop_observing()

    def _stop_observing(self) -> None:
        if self._variables is not None:
            self._variables.stopped()

    def _settle(self, error: BaseException | None, is_final: bool) -> None:
        self._lifecycle.end_routine()
        self._listener.forget_calls()
        if isinstance(error, Exception) and device_errors.is_device_error(error):
            self._fault(error, frames.stack_of(error))
            return
        crash = describe_crash(error, self._lifecycle.counter.current, self.layers)
        self._lifecycle.come_to_rest(rest := RestPoint(error, crash, is_final))
        if rest.crash is not None:
            self._report_crash(rest.crash)

    def _ran_out(self, error: BaseException) -> None:
        """Also after standing down, since our own op may have been the first to find no memory."""
        try:
            if (crash := self._crashes.out_of_memory(error)) is not None:
                self._report_crash(crash)
        finally:
            self._lifecycle.abandon_step()

    def _report_crash(self, crash: Crash) -> None:
        self.writer.write(crash)
        report(crash, text.crash_report(crash))

    def _fault(self, fault: Exception, stack: frames.Stack = ()) -> None:
        if self._is_up and device_errors.is_device_error(fault):
            with contextlib.suppress(Exception):
                step, stack = self._lifecycle.counter.current, stack or frames.user_stack()
                unchecked = self._lifecycle.unchecked()
                self._report_crash(device_errors.describe(fault, step, unchecked, stack, self.layers))
                self._lifecycle.end_routine()
            self._stand_down()
        elif self._is_up and self._ends_in_error and is_out_of_memory(fault):
            self._stand_down()  # the program has died on a full device, and has said so itself
        elif self._is_up:
            say(
                f"stopped watching after its own error ({type(fault).__name__}: {fault}). Training goes on."
                + trace_of(fault)
            )
            self._stand_down()

    def _interrupted(self) -> None:
        """What is known of the step may be half written, and the program may go on."""
        self._lifecycle.abandon_step()
        self._listener.forget_calls()

    def _stand_down(self) -> None:
        self._is_up = False
        self._patches.mute()
        self._listener.forget_calls()
        with contextlib.suppress(Exception):
            self._lifecycle.close()
        for subscriber in list(self.publish.subscribers):
            self.publish.set(subscriber, listens=False)
            with contextlib.suppress(Exception):
                subscriber.stopped()


def _stand_down_in_child() -> None:
    for session, _ in _sessions.items():
        session._stand_down()
        session._patches.remove()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stand_down_in_child)
