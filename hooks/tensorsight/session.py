"""One run: hears torch's calls, decides which of them count, and hands them to sampling and the NaN monitor.

One thread is watched: the first that calls a module, until another one turns out to do the training. A fault
in our own code costs one warning, and then the session stands down.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tensorsight import torch_private
from tensorsight.capture.backward import Backward
from tensorsight.capture.crash import describe_crash
from tensorsight.capture.gate import Gate
from tensorsight.capture.layers import Layers
from tensorsight.capture.membership import Membership
from tensorsight.capture.observer import Observer
from tensorsight.capture.patches import Args, Finish, Kwargs, Listener, Patches
from tensorsight.capture.ranks import Place
from tensorsight.capture.sampling import Sampling
from tensorsight.capture.steps import Steps
from tensorsight.capture.weak import WeakIdMap
from tensorsight.console import report, say
from tensorsight.health.checkup import Checkup
from tensorsight.nan.investigation import Investigator
from tensorsight.nan.monitor import Monitor
from tensorsight.nan.peers import Peers
from tensorsight.nan.response import Response
from tensorsight.nan.sentinel import Checked
from tensorsight.observe.observer import VariableObserver
from tensorsight.options import NanError, Options
from tensorsight.trace import text
from tensorsight.trace.records import Point

DEBUG_VARIABLE = "TENSORSIGHT_DEBUG"

_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


class Session(Listener):
    def __init__(self, options: Options, folder: Path | None = None, place: Place | None = None) -> None:
        self.membership = Membership(folder, place)
        self.writer = self.membership.writer
        self.layers, self.steps = Layers(self.writer.write), Steps()
        self.observers: list[Observer] = []
        self._patches = Patches(self, self._fault)
        self._sampling = Sampling(self.writer, self.layers, self._patches.guarded)
        self._peers = Peers(self.writer)
        investigator = Investigator(
            self.layers, self._sampling, self._patches, self._observers_paused, self._peers
        )
        self._response = Response(options, self.writer, investigator)
        self._monitor = Monitor(
            self.steps, self.layers, self._sampling, self._response, self._peers, self._patches.guarded
        )
        self._shorthand = self._monitor.recorder.shorthand
        self._checkup = Checkup(self.writer, self.layers, self._sampling, self._monitor.recorder.tape)
        self._sampling.on_sample = self._checkup.sampled
        self._thread: threading.Thread | None = None
        self._thread_id = 0
        self._open: list[nn.Module] = []  # the calls under way, outermost first
        self._drivers: WeakIdMap[bool] = WeakIdMap()  # modules whose `forward` is a training loop
        self._noted_loss: torch.Tensor | None = None  # while the backward of a step in shorthand runs
        self._passed = 0  # the id of an optimizer, during a step of it that needs no checks
        self._is_up = True
        _sessions.add(self)
        if torch_private.missing:
            lost = "; ".join(sorted(set(torch_private.missing.values())))
            say(f"torch {torch.__version__} lacks {', '.join(torch_private.missing)}. That costs: {lost}.")
        self._patches.guarded(self._patches.install)
        self._patches.guarded(Gate(self._patches).install, self.undo)
        self._variables: VariableObserver | None = None
        if options.observe and self.writer.header.rank == 0:
            self._variables = VariableObserver(self.writer.write)
            self.observers.append(self._variables)

    @property
    def undo(self) -> contextlib.ExitStack:
        """For further patches that end with the session."""
        return self._patches.undo

    def configure(self, options: Options, model: nn.Module | None) -> None:
        self._response.options = options
        self._checkup.configure(options)
        if not options.observe:
            self._stop_observing()
        if self._is_up:
            self._patches.guarded(self._sampling.configure, options, model)
            self._patches.guarded(self._monitor.start)

    def settle(self, error: BaseException | None = None) -> None:
        """The user's code has come to rest, maybe by an error. Judge what is pending, and let go of it."""
        self._judge_pending(error)
        for observer in self.observers:
            self._patches.guarded(observer.came_to_rest)

    def _judge_pending(self, error: BaseException | None) -> None:
        if self._is_up:
            with contextlib.suppress(NanError):
                self._patches.guarded(self._settle, error)

    def resume(self) -> None:
        """After `settle`: the user's code goes on."""
        if self._is_up:
            self._patches.guarded(self._monitor.start)
        for observer in self.observers:
            self._patches.guarded(observer.resumed)

    def close(self, error: BaseException | None = None) -> None:
        try:
            self._judge_pending(error)
        finally:
            self._stand_down()
            self._patches.remove()
            for pattern in self._sampling.unmatched_patterns():
                say(f"no layer's name or class matched {pattern!r}")
            try:
                if not isinstance(error, KeyboardInterrupt):
                    self._peers.close(self._response.source)
            finally:
                self.membership.close(self.steps.completed, _failure(error), is_idle=not self.layers)

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if threading.get_ident() != self._thread_id and not self._takes_over(trains=False):
            return None
        is_outermost = not self._open
        if not is_outermost and self._sampling.sampler is None:
            return None
        if torch_private.in_backward() or torch_private.is_transformed():
            return self._monitor.recorder.suspend()
        module, calls = args[0], self._open
        is_expected = is_outermost and self._shorthand.pattern and self._shorthand.expects(module)
        if not is_expected and (self._drivers.get(module) or torch_private.starts_tracer(module)):
            return None
        checked = None
        if is_outermost:
            for observer in self.observers:
                observer.model_called(module)
            may_validate = self._checkup.is_following or not torch.is_grad_enabled()
            if may_validate and self._monitor.opaque.running is None:
                self._checkup.model_called(module, args[1:], kwargs, self.steps.current)
            if is_expected and self._monitor.notes_call(args[1:], kwargs):
                self._open, self.is_resting = [module], True
                return self._noted_call_ended
            checked = self._monitor.call_began(module, args[1:], kwargs)
        sampled = self._sampling.module_called(args, kwargs)
        calls.append(module)
        self.is_resting = self._sampling.sampler is None

        def finish(result: Any, error: BaseException | None) -> None:
            calls.pop()
            self.is_resting = False
            if sampled is not None and self._is_up:
                sampled(result, error)
            if checked is not None and calls is self._open:
                checked(result, error)

        return finish

    def _noted_call_ended(self, result: Any, error: BaseException | None) -> None:
        if self._open:  # else a backward came first
            self._open, self.is_resting = [], False
            self._shorthand.notes[-1].ended(result, error)
            self._monitor.recorder.resume("forward")

    def function_applied(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._monitor.opaque.function_began(args[0], args[1:], kwargs) if self._is_in_loop() else None

    def backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if self._noted_loss is not None or torch_private.in_backward() or torch_private.is_transformed():
            return None
        if threading.get_ident() != self._thread_id and not self._takes_over(trains=True):
            return None
        for module in self._open:
            self._drivers.set(module, True)
        self._open, self.is_resting = [], False
        self._announce_backward()
        return self._monitor.backward_began(Backward.of_backward(args, kwargs), self._backward_read)

    def tensor_backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if not self._is_in_loop():
            return None
        # A mode that is handed this call is put back after it, and would slow every op up to the update.
        self._monitor.recorder.pause()
        if kwargs or len(args) > 1 or not self._shorthand.ends_in(args[0]):
            return None
        self._announce_backward()
        self._noted_loss = args[0]
        return self._noted_backward_ended

    def _noted_backward_ended(self, result: Any, error: BaseException | None) -> None:
        loss, self._noted_loss = self._noted_loss, None
        if loss is not None and self._is_up:
            self._monitor.noted_backward_ended(loss, self._backward_read, error)

    def _announce_backward(self) -> None:
        for observer in self.observers:
            observer.backward_called(self.steps.current)
        if self._checkup.is_following:
            self._checkup.backward_began()

    def grad_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if not self._is_in_loop():
            return None
        backward = Backward.of_grad(args, kwargs, lambda *pair: not self.layers and self.steps.repeats(*pair))
        return None if backward is None else self._monitor.backward_began(backward, self._backward_read)

    def loss_scaled(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._monitor.scaling.began(args, kwargs) if threading.get_ident() == self._thread_id else None

    def gradients_zeroed(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._monitor.recorder.suspend()

    def compiled_called(self, function: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        is_ours = threading.get_ident() == self._thread_id or self._takes_over(trains=False)
        if not is_ours or torch.compiler.is_compiling():
            return None
        return self._monitor.opaque.compiled_began(function, args, kwargs, is_outermost=self._is_in_loop())

    def group_set(self, args: Args, kwargs: Kwargs) -> Finish | None:
        def finish(result: Any, error: BaseException | None) -> None:
            self.membership.join_group()
            if self.writer.header.rank:
                self._stop_observing()

        return finish

    def scatter_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if torch_private.in_backward():
            self._peers.scattering(args, kwargs)
        return None

    def before_update(self, args: Args, kwargs: Kwargs) -> None:
        if self._is_in_loop():
            is_plain = len(args) == 1 and not (kwargs or self._checkup.is_following)
            self._passed = id(args[0]) if is_plain and self._monitor.passes_update(args[0]) else 0
            if not self._passed:
                self._monitor.update_began(args[0])

    def after_update(self, args: Args, kwargs: Kwargs) -> None:
        if self._passed == id(args[0]):
            self._passed = 0
            self._monitor.update_passed()
        elif self._is_in_loop():
            step = self.steps.current
            self._monitor.update_ended(args[0])
            self._checkup.update_ended(args[0], step)

    def _is_in_loop(self) -> bool:
        """Whether this is the training loop's own code, not a module's, autograd's or another thread's."""
        if self._open or threading.get_ident() != (self._thread_id or threading.get_ident()):
            return False
        return not (torch_private.in_backward() or torch_private.is_transformed())

    def _takes_over(self, *, trains: bool) -> bool:
        self._monitor.recorder.leave_thread()
        is_taken = self._thread is not None and self._thread.is_alive()
        if self._open or torch_private.in_backward() or (is_taken and (self.steps.trains or not trains)):
            return False
        if torch.utils.data.get_worker_info() is not None:
            return False
        self._thread, self._thread_id = threading.current_thread(), threading.get_ident()
        return True

    def _stop_observing(self) -> None:
        if self._variables is not None and self._variables in self.observers:
            self.observers.remove(self._variables)
            self._variables.close()

    def _backward_read(self, step: int, checked: Checked) -> None:
        norm = checked.total_norm if checked.graded else None
        self.writer.point(Point(step, time.time(), checked.loss, norm))
        if self._response.source is None or self._response.options.on_nan == "skip":
            self._checkup.backward_ended(step, checked)
        else:  # what follows a NaN is its doing
            self._checkup.stop()

    def _settle(self, error: BaseException | None) -> None:
        self._open, self.is_resting = [], False
        if self._response.source is None:
            self._checkup.came_to_rest()
        crash = describe_crash(error, self.steps.current, self.layers) if error else None
        if not self._monitor.settle(error, is_about_shapes=crash is not None) and crash is not None:
            self.writer.write(crash)
            report(crash, text.crash_report(crash))

    @contextlib.contextmanager
    def _observers_paused(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for observer in self.observers:
                stack.enter_context(observer.paused())
            yield

    def _fault(self, fault: Exception) -> None:
        if self._is_up:
            details = "".join(traceback.format_exception(fault)) if os.environ.get(DEBUG_VARIABLE) else ""
            say(
                f"stopped watching after its own error ({type(fault).__name__}: {fault}). Training goes on."
                + (f"\n{details}" if details else f" Set {DEBUG_VARIABLE}=1 to see where.")
            )
            self._stand_down()

    def _stand_down(self) -> None:
        self._is_up, self._open = False, []
        self._patches.mute()
        for close in (self._monitor.close, self._sampling.close, *[item.close for item in self.observers]):
            with contextlib.suppress(Exception):
                close()
        self.observers.clear()


def _failure(error: BaseException | None) -> str | None:
    if isinstance(error, SystemExit):
        return f"exit {error.code if isinstance(error.code, int) else 1}" if error.code else None
    return None if error is None else type(error).__name__


def _stand_down_in_child() -> None:
    for session in list(_sessions):
        session._stand_down()
        session._patches.remove()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stand_down_in_child)
