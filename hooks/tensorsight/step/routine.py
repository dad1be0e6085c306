"""Follows small steps that only repeat the one before, and announces them in bulk, as `steps_repeated`.

Going through the lifecycle and its seven events would cost such a step more than its check does. A routine is
a run of them: each is one backward on the fast path, and one update of the same optimizer. It needs the
consent of every subscriber, and lasts as long as their `Leeway`. When anything else happens, it hands the
step back to the loop's listener as far as that has got.
"""

from __future__ import annotations

import math
import operator
import threading
from time import perf_counter, time
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tensorsight.capture.backward import Backward
from tensorsight.capture.frames import Stack, StackCache
from tensorsight.capture.patches import Args, Finish, Kwargs, Listener, Patches
from tensorsight.capture.weak import Weak
from tensorsight.step.events import MAX_REPEATS, Leeway, Repeat, Subscriber, Update
from tensorsight.step.fast_path import Numbers
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.listener import LoopListener
from tensorsight.step.step_check import BackwardCheck
from tensorsight.torch_private import (
    dispatch_depth,
    in_backward,
    is_transformed,
    version_in_graph,
    without_function_modes,
)

MAX_PAUSE = 64  # steps between two offers that come to nothing
MAX_DELAY_SECONDS = 0.1  # of a step's announcement, while further steps follow

_rate_of = operator.itemgetter("lr")


class Routines(Subscriber):
    """Offers a routine after each step that could be repeated. Subscribe it first, so that it hears last."""

    def __init__(self, lifecycle: Lifecycle, loop: LoopListener, patches: Patches) -> None:
        self._lifecycle, self._loop, self._patches = lifecycle, loop, patches
        self._backwards = 0  # since the latest update
        self._is_fast = False
        self._loss_dtype: torch.dtype | None = None
        self._next_offer, self._pause = 0, 1

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        self._backwards += 1
        self._is_fast, self._loss_dtype = check.entry is None, check.loss_dtype

    def update_ended(self, update: Update) -> None:
        is_plain, self._backwards = self._is_fast and self._backwards == 1 and not update.has_closure, 0
        if is_plain and update.step >= self._next_offer and update.optimizer is not None:
            self._next_offer, self._pause = update.step + self._pause, min(2 * self._pause, MAX_PAUSE)
            self._offer(update.optimizer)

    def routine_offered(self, leeway: Leeway) -> None:
        patches = self._patches
        leeway.require(
            self._lifecycle.is_idle() and patches.listener is self._loop and not patches.meets_compiler
        )

    def routine_ended(self, passes: int, calls: list[nn.Module]) -> None:
        if passes > 1:
            self._next_offer, self._pause = 0, 1

    def _offer(self, optimizer: Optimizer) -> None:
        publish = self._lifecycle.publish
        publish.routine_offered(leeway := Leeway(is_refused=not publish.may_repeat))
        if not leeway.is_refused:
            routine = _Routine(
                self._lifecycle, self._loop, self._patches, leeway, optimizer, self._loss_dtype
            )
            self._patches.listener, self._lifecycle.recorder.fast_path.end_routine = routine, routine.end


class _Routine(Listener):
    """It is the listener from its first step until `end`."""

    def __init__(
        self,
        lifecycle: Lifecycle,
        loop: LoopListener,
        patches: Patches,
        leeway: Leeway,
        optimizer: Optimizer,
        loss_dtype: torch.dtype | None,
    ) -> None:
        self._lifecycle, self._loop, self._patches, self._leeway = lifecycle, loop, patches, leeway
        self._recorder, self._fast = lifecycle.recorder, lifecycle.recorder.fast_path
        self._counter, self._backwards = lifecycle.counter, lifecycle.backwards
        self._optimizer, self._loss_dtype, self._began = Weak(optimizer), loss_dtype, self._counter.current
        self._thread, self._thread_id = threading.current_thread(), threading.get_ident()
        self._name, self._stacks = f"{type(optimizer).__name__}.step", StackCache()
        self._repeats: list[Repeat] = []
        self._stack: Stack = ()  # of the latest one's update
        self._due = time() + MAX_DELAY_SECONDS  # when they are announced
        # What the step under way has got to.
        self._backward: Args | None = None  # the arguments of one that is running
        self._numbers: Numbers | None = None
        self._norm = 0.0
        self._gradient: tuple[Tensor, Any, int] | None = None  # the last one, between its owner and version
        self._updating: Stack | None = None
        self._handed_back: Finish | None = None  # the model's call that was running at the end

    def module_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        fast, leeway = self._fast, self._leeway
        if threading.get_ident() != self._thread_id or self._numbers or in_backward() or is_transformed():
            goes_on = False
        elif not fast.notes:
            goes_on = self._counter.current < leeway.step and perf_counter() < leeway.time
        elif goes_on := not (self._recorder.is_handling or isinstance(args[0], nn.BCELoss)):
            self._recorder.pause()
        if not (goes_on and fast.expects(args[0]) and fast.call_began(args[1:], kwargs)):
            return self._hand_back().module_called(args, kwargs)
        self.is_resting = True
        return self._call_ended

    def _call_ended(self, result: Any, error: BaseException | None) -> None:
        self.is_resting = False
        (self._handed_back or self._lifecycle.fast_call_ended)(result, error)

    def gradients_zeroed(self, args: Args, kwargs: Kwargs) -> Finish | None:
        if self._numbers is not None:
            return self._hand_back().gradients_zeroed(args, kwargs)
        return self._recorder.suspend()

    def backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        # As `loss.backward()` calls it: with the weights, `retain_graph` and `create_graph`.
        is_plain = len(args) == 4 and args[1] is None and not (args[2] or args[3] or self._backward)
        is_ours = threading.get_ident() == self._thread_id and not (dispatch_depth() or is_transformed())
        if not (is_plain and is_ours and self._fast.has_made(args[0])):
            return self._hand_back().backward_called(args, kwargs)
        if self._recorder.stage is not None:
            self._recorder.pause()
        self._backwards.remember(False)
        self._backward = args
        return self._backward_ended

    def _backward_ended(self, result: Any, error: BaseException | None) -> None:
        args, self._backward = self._backward or (), None
        if error is not None or self._patches.listener is not self:
            self.end()
            self._backwards.ended_fast(Backward.of_backward(args, {}), result, error)
            return
        with without_function_modes():
            numbers = self._numbers = self._fast.close_if_healthy(args[0], self._backwards.loss_limit)
            if numbers is not None:
                loss, dtype, norms, parameters = numbers
                gradient: Any = parameters[-1].grad
                self._gradient = parameters[-1], gradient, version_in_graph(gradient)
                self._norm, leeway = math.hypot(*norms), self._leeway
                if loss <= leeway.loss and self._norm < leeway.norm and dtype is self._loss_dtype:
                    return
        self.end()
        if numbers is None:
            self._backwards.ended_badly(Backward.of_backward(args, {}), result, error)

    def _is_untouched(self) -> bool:
        """Clipping, unscaling and averaging change every gradient, so one stands for them all."""
        if self._gradient is None:
            return False
        parameter, gradient, version = self._gradient
        with without_function_modes():
            return version_in_graph(gradient) == version and parameter.grad is gradient

    def before_update(self, args: Args, kwargs: Kwargs) -> None:
        is_usual = args[0] is self._optimizer() and len(args) == 1 and not kwargs and self._updating is None
        is_ours = threading.get_ident() == self._thread_id
        if is_ours and is_usual and self._is_untouched() and self._leeway.allows(args[0]):
            self._updating = self._stacks.user_stack()
        else:
            self._hand_back().before_update(args, kwargs)

    def after_update(self, args: Args, kwargs: Kwargs) -> None:
        optimizer: Optimizer = args[0]
        if self._updating is None or self._numbers is None or args[0] is not self._optimizer():
            self._hand_back().after_update(args, kwargs)
            return
        now, (loss, _, norms, _), rates = time(), self._numbers, [*map(_rate_of, optimizer.param_groups)]
        self._repeats.append((self._counter.current, now, loss, self._norm, norms, rates))
        self._stack, self._updating, self._numbers, self._gradient = self._updating, None, None, None
        self._counter.step_repeated()
        if now >= self._due or len(self._repeats) == MAX_REPEATS:
            self._due = now + MAX_DELAY_SECONDS
            self._announce()

    def _announce(self) -> None:
        if repeats := self._repeats:
            self._repeats, last = [], Update(self._optimizer(), self._name, repeats[-1][0], self._stack)
            self._lifecycle.publish.steps_repeated(repeats, last, self._leeway)

    def end(self) -> None:
        if self._patches.listener is not self:
            return
        self._patches.listener, lifecycle, step = self._loop, self._lifecycle, self._counter.current
        numbers, is_outdated = self._numbers, not self._is_untouched()
        self._numbers = self._gradient = None
        self._announce()
        calls = self._fast.models_called(whole=numbers is not None)
        if self._fast.notes:
            lifecycle.passes.begin_unannounced()
        if self.is_resting and calls:
            self._handed_back = self._loop.entered(calls[-1], lifecycle.fast_call_ended, None)
        lifecycle.publish.routine_ended(step - self._began + bool(calls), calls)
        if self._updating is not None:
            lifecycle.updates.current = Update(self._optimizer(), self._name, step, self._updating)
        if numbers is not None:
            self._backwards.announce_fast(numbers, is_outdated=is_outdated)

    def _hand_back(self) -> LoopListener:
        """What another thread does is no part of the loop, for as long as this one lives."""
        if threading.get_ident() == self._thread_id or not self._thread.is_alive():
            self.end()
        return self._loop

    def function_applied(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._hand_back().function_applied(args, kwargs)

    def grad_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._hand_back().grad_called(args, kwargs)

    def loss_scaled(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._loop.loss_scaled(args, kwargs)

    def compiled_called(self, function: Any, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._hand_back().compiled_called(function, args, kwargs)

    def group_set(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._hand_back().group_set(args, kwargs)

    def scatter_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._hand_back().scatter_called(args, kwargs)

    def tensor_backward_called(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._loop.tensor_backward_called(args, kwargs)

    def indices_drawn(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._loop.indices_drawn(args, kwargs)

    def batch_taken(self, args: Args, kwargs: Kwargs) -> Finish | None:
        return self._loop.batch_taken(args, kwargs)
