"""Keeps the trace function on from a model's construction to the end of its first steps."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.nn.modules import module as registration

from tensorsight.capture import signals
from tensorsight.capture.backward import Backward
from tensorsight.console import say
from tensorsight.observe.tracing import LineTracer
from tensorsight.step.events import RestPoint, Subscriber
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.trace.records import Record

FIRST_BACKWARDS = 3
CALLS_PER_MODEL = 3  # between two backward passes, and apart for those without gradients
MAX_CALLS = 100


class VariableObserver(Subscriber):
    """Works on the thread that made it. A fault costs one warning and the observed shapes, nothing else."""

    def __init__(self, write: Callable[[Record], None], lifecycle: Lifecycle) -> None:
        self._write, self._lifecycle = write, lifecycle
        self._tracer = LineTracer(self._fault)
        self._home = os.getpid(), threading.get_ident()
        self._calls: Counter[tuple[int, bool]] = Counter()
        self._backwards = self._followed = self._published = self._step = 0
        self._is_over = False
        self._hooks = [
            registration.register_module_module_registration_hook(self._registered),
            registration.register_module_parameter_registration_hook(self._registered),
            registration.register_module_buffer_registration_hook(self._registered),
        ]
        lifecycle.publish.set(self)
        self._guarded(self._tracer.start)

    def model_called(self, module: Any, args: Any, kwargs: Any) -> None:
        self._guarded(self._admit, (id(module), torch.is_grad_enabled()))

    def backward_began(self, backward: Backward) -> None:
        self._guarded(self._count_backward, self._lifecycle.counter.current)

    def came_to_rest(self, rest: RestPoint) -> None:
        if not rest.is_final:
            self._guarded(self._publish_news)

    def resumed(self) -> None:
        if not self._followed:
            self._guarded(self._tracer.start)

    def replay_began(self, undo: contextlib.ExitStack) -> None:
        if not self._is_over:
            undo.enter_context(self._tracer.paused())

    def stopped(self) -> None:
        if not self._is_over and os.getpid() == self._home[0]:
            self._finish()
        self._end()

    def _end(self) -> None:
        self._is_over = True
        self._tracer.stop()
        self._lifecycle.publish.set(self, listens=False)
        for hook in self._hooks:
            hook.remove()

    def _registered(self, module: Any, name: str, member: Any) -> None:
        if not is_compiling() and not self._followed:
            self._guarded(self._tracer.start)

    def _admit(self, call: tuple[int, bool]) -> None:
        if self._backwards >= FIRST_BACKWARDS or self._followed >= MAX_CALLS:
            self._finish()
        elif self._calls[call] >= CALLS_PER_MODEL:
            self._tracer.stop()
            if not self._published:
                self._publish_news()
        else:
            if self._backwards == 1 and not self._calls:
                self._publish_news()
            if not any(trains == call[1] for _, trains in self._calls):
                self._tracer.renew()
            self._calls[call] += 1
            self._followed += 1
            self._tracer.start()

    def _count_backward(self, step: int) -> None:
        if self._backwards >= FIRST_BACKWARDS:  # a loop that calls no module
            self._finish()
            return
        self._backwards, self._step = self._backwards + 1, step
        self._calls.clear()
        self._tracer.start()  # after a compiled model, for what the loop did with its output

    def _publish_news(self) -> None:
        if self._followed > self._published:
            self._published = self._followed
            with self._tracer.paused():
                self._publish(final=False)

    def _finish(self) -> None:
        self._end()
        self._publish(final=True)
        self._tracer = LineTracer(self._fault)  # lets go of all that the other one had gathered

    def _publish(self, *, final: bool) -> None:
        if record := self._tracer.visits.record(self._step, final=final):
            self._write(record)

    def _guarded(self, action: Callable[..., None], *arguments: object) -> None:
        if not self._is_over and (os.getpid(), threading.get_ident()) == self._home:
            try:
                action(*arguments)
            except Exception as fault:
                if signals.raised_by_handler(fault):
                    raise
                self._fault(fault)
                self._tracer.stop()

    def _fault(self, fault: Exception) -> None:
        self._is_over = True
        say(f"stopped recording shapes after an error ({type(fault).__name__}: {fault}). Training goes on.")
