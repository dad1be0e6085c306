"""Lets a replay run the user's code and leave no mark on it.

Modules run on copies of their attributes. Writes to tensors that the replay did not make are undone, and so
are changes to Python's objects and to random state. What is printed or logged goes nowhere. What cannot be
undone is listed in docs/nan.md.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import logging
import sys
import threading
import typing
from collections.abc import Callable, Iterator
from inspect import CO_OPTIMIZED
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.patches import replaced
from tensorsight.debugging import debugpy_session
from tensorsight.nan.replay.errors import Abandoned
from tensorsight.nan.replay.outlets import Outlet
from tensorsight.nan.replay.python_state import PythonState
from tensorsight.step.randomness import Randomness, Source


class Sandbox(contextlib.ExitStack):
    """Enter it once. `has_made` tells the replay's own tensors."""

    def __init__(self, devices: set[torch.device], has_made: Callable[[Tensor], bool]) -> None:
        super().__init__()
        self._devices, self._state = devices, PythonState(has_made, self.before_draw)
        self._context = contextvars.copy_context()
        self._claimed: dict[int, object] = {}
        self._saved_views: set[tuple[Any, ...]] = set()
        self._sources: set[Source] = set()  # the global generators that the replay has taken over
        self._randomness: Randomness | None = None
        self._other_tracer: Any = None
        self._import: FrameType | None = None  # of the latest outermost one

    def __enter__(self) -> Sandbox:
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise
        return self

    def _prepare(self) -> None:
        # Another thread may be drawing from a generator, so then it is left alone until the replay needs it.
        self.before_draw("accelerators")
        for source in typing.get_args(Source) if self._state.is_alone else ():
            self.before_draw(source)
        self.enter_context(debugpy_session.breakpoints_off())
        self.enter_context(torch_private.without_dispatch_modes())
        self.enter_context(torch_private.eagerly())
        self.enter_context(torch.inference_mode(False))
        self.enter_context(torch.autograd.set_multithreading_enabled(False))  # node numbers are per thread
        self.enter_context(torch.autograd.set_detect_anomaly(False))
        self._streams = sys.stdout, sys.stderr
        self.enter_context(contextlib.redirect_stdout(Outlet(sys.stdout)))
        self.enter_context(contextlib.redirect_stderr(Outlet(sys.stderr)))
        handle, thread = logging.Logger.handle, threading.get_ident()
        self.enter_context(
            replaced(logging.Logger, "handle", lambda *args: threading.get_ident() == thread or handle(*args))
        )
        self.callback(self._state.restore)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run the user's code. A debugger's or a coverage tool's trace function still hears of it."""
        self._state.look_again()
        self._start_tracing()
        try:
            return self._context.run(function, *args)
        finally:
            sys.settrace(self._other_tracer)
            self._import = None

    @contextlib.contextmanager
    def aloud(self) -> Iterator[None]:
        """For a debugger, from inside `run`."""
        sys.settrace(self._other_tracer)
        try:
            with contextlib.redirect_stdout(self._streams[0]), contextlib.redirect_stderr(self._streams[1]):
                yield
        finally:
            self._start_tracing()

    def swap_attributes(self, module: nn.Module, attributes: dict[str, Any]) -> None:
        if self._claim(module):
            self.callback(object.__setattr__, module, "__dict__", module.__dict__)
        object.__setattr__(module, "__dict__", attributes)

    def before_write(self, tensor: Tensor, *, is_reshaped: bool) -> None:
        """Called for a tensor that the replay did not make."""
        if not (is_reshaped or measure.is_dense(tensor)):
            raise NotImplementedError("it would change a tensor that cannot be restored")
        if self._claim(tensor):
            self.enter_context(torch_private.version_kept(tensor))
        if is_reshaped:
            self._state.save_tensor(tensor)
        elif (
            view := (tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride())
        ) not in self._saved_views:
            self._saved_views.add(view)
            self.callback(_write_back, tensor.detach(), tensor.clone())

    def rewind(self, randomness: Randomness) -> None:
        """The next draws are to be those that followed this state."""
        self._randomness = randomness
        randomness.restore(self._sources)

    def before_draw(self, source: Source) -> None:
        if source not in self._sources:
            self._sources.add(source)
            with torch_private.Unobserved():
                self.callback(Randomness(self._devices, python=True).restore, {source})
                if self._randomness is not None:
                    self._randomness.restore({source})

    def _claim(self, value: object) -> bool:
        is_new = id(value) not in self._claimed
        self._claimed[id(value)] = value
        return is_new

    def _start_tracing(self) -> None:
        self._other_tracer = sys.gettrace()
        sys.settrace(self._entered)

    def _entered(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if self._import is not None and self._import in frames.outward(frame):
            pass  # a module stays imported, and so must all that its import does
        elif code.co_name == "_find_and_load" and code.co_filename.startswith("<frozen importlib"):
            self._import = frame
        elif frames.torch_part(code.co_filename) == "random.py":  # it reads or sets the generator's state
            self.before_draw("cpu")
        elif code.co_flags & CO_OPTIMIZED and _is_users(frame):
            try:
                with torch_private.Unobserved():
                    self._state.enter(frame, itertools.takewhile(_is_users, frames.outward(frame.f_back)))
            except Exception as error:  # without its state saved, that code must not run
                raise Abandoned(f"the state of {code.co_qualname} could not be saved: {error!r}") from error
        if self._other_tracer is None:
            return None
        local = self._other_tracer(frame, event, argument)
        sys.settrace(self._entered)  # some put themselves back in our place
        return local


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file == "<string>":  # as are the methods of dataclasses and named tuples, ours too
        file = str(frame.f_globals.get("__file__", file if "_tuple_new" not in frame.f_globals else __file__))
    return frames.is_users(file) and not frames.is_standard(file)


def _write_back(tensor: Tensor, earlier: Tensor) -> None:
    with torch_private.Unobserved(), torch.inference_mode(tensor.is_inference()):
        tensor.data.copy_(earlier)
