"""Keeps the trace function on from a model's construction to the end of its first passes, and writes what it saw."""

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

from tensorsight.capture.observer import Observer
from tensorsight.console import say
from tensorsight.observe.tracing import Tracer
from tensorsight.trace.records import Record

FIRST_PASSES = 3  # with gradients, and as many without them: a run may begin with an evaluation


class VariableObserver(Observer):
    """Works on the thread that made it. A fault costs one warning and the observed shapes, nothing else."""

    def __init__(self, write: Callable[[Record], None]) -> None:
        self._write = write
        self._tracer = Tracer(self._fault)
        self._home = os.getpid(), threading.get_ident()
        self._passes: Counter[bool] = Counter()
        self._trains: bool | None = None  # of the pass under way, once a module has been called in it
        self._step = 0
        self._is_over = False
        self._hooks = [
            registration.register_module_module_registration_hook(self._registered),
            registration.register_module_parameter_registration_hook(self._registered),
            registration.register_module_buffer_registration_hook(self._registered),
        ]
        self._guarded(self._tracer.start)

    def module_called(self, layer: int, module: Any) -> None:
        if self._trains is None or (torch.is_grad_enabled() and not self._trains):
            self._trains = torch.is_grad_enabled()
            self._guarded(self._begin_pass)

    def pass_ended(self, step: int) -> None:
        self._step = step
        self._guarded(self._end_pass)

    def paused(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext() if self._is_over else self._tracer.paused()

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        if not self._is_over and os.getpid() == self._home[0]:
            self._finish()
        self._is_over = True
        self._tracer.stop()

    def _registered(self, module: Any, name: str, member: Any) -> None:
        if not is_compiling() and not self._passes:
            self._guarded(self._tracer.start)

    def _begin_pass(self) -> None:
        if self._passes[bool(self._trains)] < FIRST_PASSES:
            self._tracer.renew()
            self._tracer.start()
        elif self._trains:
            self._finish()
        else:
            self._tracer.stop()

    def _end_pass(self) -> None:
        trains, self._trains = self._trains, None
        if trains is None and self._passes[True] >= FIRST_PASSES:
            self._finish()
        elif trains is None or self._passes[trains] >= FIRST_PASSES:
            self._tracer.stop()
        else:
            self._passes[trains] += 1
            self._tracer.start()  # after a compiled model, for what the loop does with its output
            if self._passes[trains] == (1 if trains else FIRST_PASSES):
                self._publish(final=False)

    def _finish(self) -> None:
        self._is_over = True
        self._tracer.stop()
        self._publish(final=True)
        self._tracer = Tracer(self._fault)  # lets go of all that the other one had gathered

    def _publish(self, *, final: bool) -> None:
        with self._tracer.paused():
            if record := self._tracer.visits.record(self._step, final=final):
                self._write(record)

    def _guarded(self, action: Callable[[], None]) -> None:
        if not self._is_over and (os.getpid(), threading.get_ident()) == self._home:
            try:
                action()
            except Exception as fault:
                self._fault(fault)
                self._tracer.stop()

    def _fault(self, fault: Exception) -> None:
        if not self._is_over:
            self._is_over = True
            say(
                f"stopped recording shapes after an error ({type(fault).__name__}: {fault}). Training goes on."
            )
