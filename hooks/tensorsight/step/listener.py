"""Hears torch's calls, and hands those of the training loop to the lifecycle.

One thread is watched: the first that calls a module, until another one turns out to do the training. Calls by
autograd, a compiler or a transform are not the loop's.
"""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch import nn

from tensorsight import torch_private
from tensorsight.capture.backward import Backward
from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Args, Finish, Kwargs, Listener
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step.lifecycle import Lifecycle


class LoopListener(Listener):
    def __init__(self, lifecycle: Lifecycle, layers: Layers) -> None:
        self._lifecycle, self._backwards, self._layers = lifecycle, lifecycle.backwards, layers
        self._recorder, self._passes, self._opaque = lifecycle.recorder, lifecycle.passes, lifecycle.opaque
        self._thread: threading.Thread | None = None
        self._thread_id = 0
        self._is_in_grad = False  # a function mode makes the call a second time, inside the first
        self._open: list[nn.Module] = []  # the calls under way, outermost first
        self._loops: WeakIdMap[bool] = WeakIdMap()  # modules whose `forward` is a training loop

    def forget_calls(self) -> None:
        """Nothing is announced for the end of the module calls that are under way."""
        self._open, self.is_resting = [], False

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if threading.get_ident() != self._thread_id and not self._takes_over(trains=False):
            return None
        module, calls = args[0], self._open
        if calls and self._passes.sampler is None:
            return None
        if torch_private.in_backward() or torch_private.is_transformed():
            return self._recorder.suspend()
        if self._loops.get(module) or torch_private.starts_tracer(module):
            return None
        ended = None if calls else self._lifecycle.model_called(module, args[1:], kwargs)
        sampler = self._passes.sampler
        return self.entered(module, ended, None if sampler is None else sampler.module_called(args, kwargs))

    def entered(self, module: nn.Module, ended: Finish | None, sampled: Finish | None) -> Finish:
        """A call is under way until the result is called. That calls the lifecycle's and the sampler's."""
        calls, sampler = self._open, self._passes.sampler
        calls.append(module)
        self.is_resting = sampler is None

        def finish(result: Any, error: BaseException | None) -> None:
            calls.pop()
            self.is_resting = False
            if sampled is not None and sampler is self._passes.sampler:
                sampled(result, error)
            if ended is not None and calls is self._open:
                ended(result, error)

        return finish

    def function_applied(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._opaque.function_began(args[0], args[1:], kwargs) if self._is_in_loop() else None

    def compiled_called(self, function: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        is_ours = threading.get_ident() == self._thread_id or self._takes_over(trains=False)
        if not is_ours or torch.compiler.is_compiling():
            return None
        return self._opaque.compiled_began(function, args, kwargs, is_outermost=self._is_in_loop())

    def loss_scaled(self, args: Args, kwargs: Kwargs) -> Finish | None:
        is_ours = threading.get_ident() == self._thread_id
        return self._backwards.scaling.began(args, kwargs) if is_ours else None

    def tensor_backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        # A mode that is handed this call is put back after it, and would slow every op up to the update.
        self._recorder.suspend()
        if not torch_private.mode_count() or threading.get_ident() != self._thread_id:
            return None
        # Ours waits until the user's is back, or it would come to lie below a default device's.
        self._recorder.hold()
        return lambda result, error: self._recorder.release()

    def backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if torch_private.in_backward() or torch_private.is_transformed():
            return None
        if threading.get_ident() != self._thread_id and not self._takes_over(trains=True):
            return None
        for module in self._open:
            self._loops.set(module, True)
            self.forget_calls()
        return self._backwards.began(Backward.of_backward(args, kwargs))

    def grad_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        self._backwards.takes_derivatives = True
        if self._is_in_grad or not self._is_in_loop():
            return None
        counter = self._lifecycle.counter
        backward = Backward.of_grad(args, kwargs, lambda *pair: not self._layers and counter.repeats(*pair))
        if backward is None:
            return None
        ended, self._is_in_grad = self._backwards.began(backward), True

        def finish(result: Any, error: BaseException | None) -> None:
            self._is_in_grad = False
            ended(result, error)

        return finish

    def scatter_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if torch_private.in_backward():
            self._lifecycle.check.probe_share(args[1] if len(args) > 1 else kwargs.get("input"))
        return None

    def gradients_zeroed(self, args: Args, kwargs: Kwargs) -> Finish | None:
        finish = self._recorder.suspend()
        if not self._lifecycle.counter.trains:  # perhaps before the first call has shown whose the loop is
            self._lifecycle.counter.gradients_zeroed(args[0])
        if threading.get_ident() == self._thread_id:
            self._backwards.before_zeroing()
            self._lifecycle.publish.gradients_zeroed(args[0])
        return finish

    def before_update(self, args: Args, kwargs: Kwargs) -> None:
        if self._is_in_loop():
            has_closure = (len(args) > 1 or bool(kwargs)) and any(
                map(callable, (*args[1:], *kwargs.values()))
            )
            self._lifecycle.update_called(args[0], has_closure=has_closure)

    def after_update(self, args: Args, kwargs: Kwargs) -> None:
        update = self._lifecycle.updates.current
        if (update and update.optimizer is args[0]) or self._is_in_loop():
            self._lifecycle.update_returned(args[0])

    def indices_drawn(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return lambda result, error: self._lifecycle.tape.batches.drawn(args[0], result)

    def batch_taken(self, args: Args, kwargs: Kwargs) -> Finish | None:
        def finish(result: Any, error: BaseException | None) -> None:
            batch = None if error else self._lifecycle.tape.batches.taken(args[0], result)
            if batch is not None and threading.get_ident() == self._thread_id:
                self._lifecycle.publish.batch_taken(batch)

        return finish

    def group_set(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return lambda result, error: self._lifecycle.publish.group_joined()

    def _is_in_loop(self) -> bool:
        """Whether this is the training loop's own code, not a module's, autograd's or another thread's."""
        if self._open or threading.get_ident() != (self._thread_id or threading.get_ident()):
            return False
        return not (torch_private.in_backward() or torch_private.is_transformed())

    def _takes_over(self, *, trains: bool) -> bool:
        self._recorder.leave_thread()
        is_taken = self._thread is not None and self._thread.is_alive()
        if self._open or (is_taken and (self._lifecycle.counter.trains or not trains)):
            return False
        if torch_private.in_backward() or torch.utils.data.get_worker_info() is not None:
            return False
        self._thread, self._thread_id = threading.current_thread(), threading.get_ident()
        return True
