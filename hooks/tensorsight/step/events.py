"""How a feature hears of the training loop: it subclasses `Subscriber` and overrides some of its events.

A training step is this sequence, in which all but the update may repeat:

    model_called, pass_began ... backward_began, backward_ended ... update_began, update_ended

Every event comes from the watched thread, and none from a replay. Events that a subscriber does not override
cost it nothing. Those that bring numbers from an accelerator come late, in order, and before the next update.
A subscriber that answers `routine_offered` may instead get several whole steps as one `steps_repeated`.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorsight.capture import signals

if TYPE_CHECKING:  # a notebook subscribes before torch is loaded
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from tensorsight.capture.backward import Backward
    from tensorsight.capture.batches import Batch
    from tensorsight.capture.frames import Stack
    from tensorsight.capture.patches import Args, Kwargs
    from tensorsight.capture.sampler import Sampler
    from tensorsight.options import Options
    from tensorsight.step.step_check import BackwardCheck, Buffer
    from tensorsight.step.tape import Entry, Tape
    from tensorsight.trace.records import Crash, LayerSample, NanSource


@dataclass(slots=True)
class Pass:
    """The model calls up to a backward, or one call without gradients."""

    step: int
    sampler: Sampler | None = None  # set it in `pass_began` to have every layer of the pass measured
    is_undecided: bool = False  # set it there to hear `pass_began` again before the next call of this pass


@dataclass(slots=True)
class Update:
    """One call of an optimizer's `step`."""

    optimizer: Optimizer | None  # None inside compiled code, where only the changed weights give it away
    name: str
    step: int
    stack: Stack
    has_closure: bool = False
    backwards: int = 0  # that its closure has run
    is_skipped: bool = False  # by a fused optimizer, for a GradScaler


@dataclass(slots=True)
class Leeway:
    """How far a routine may go. Each subscriber narrows it."""

    is_refused: bool = False
    step: float = math.inf  # the first that is announced as usual
    time: float = math.inf  # by `perf_counter`, when such a step begins
    loss: float = math.inf  # the greatest. Unlike the others, it is set anew after each `steps_repeated`
    norm: float = math.inf  # that of all the gradients stays below it
    allows: Callable[[Optimizer], bool] = bool  # asked before each update

    def require(self, condition: object) -> None:
        self.is_refused |= not condition

    def limit(self, *, step: float = math.inf, time: float = math.inf, norm: float = math.inf) -> None:
        self.step, self.time, self.norm = min(self.step, step), min(self.time, time), min(self.norm, norm)


MAX_REPEATS = 32  # that are announced at once
# A step, its time and loss, the norm of all its gradients and of each, and its groups' learning rates.
Repeat = tuple[int, float, float, float, list[float], list[float]]


@dataclass(slots=True)
class RestPoint:
    """The end of a script, of a `with` block or of a notebook's cell."""

    error: BaseException | None
    crash: Crash | None  # reported afterwards, unless a subscriber has a better explanation and clears it
    is_final: bool


class Subscriber:
    """Ignores every event."""

    def configured(self, options: Options, model: nn.Module | None) -> None:
        """A watch has begun, or is again the innermost one."""

    def group_joined(self) -> None:
        """This process has joined a process group, so its rank may have changed."""

    def batch_taken(self, batch: Batch) -> None:
        """A DataLoader has given out a batch, whose indices are known."""

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        """Before each outermost call of a module. Earlier calls are still on the tape."""

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        """Before a call that goes on the tape runs, once its model has been snapshotted."""

    def model_returned(self, entry: Entry) -> None:
        """Such a call has returned or raised."""

    def model_checked(self, entry: Entry, spoiled: list[Buffer], tape: Tape) -> None:
        """A call without gradients has returned, and its probes and buffers have been read."""

    def calls_dropped(self, entries: list[Entry], spoiled: list[Buffer], tape: Tape) -> None:
        """No backward came for these, so they were dropped from `tape`. Their probes have been read."""

    def pass_began(self, current: Pass) -> None:
        """Before the first model call of a pass."""

    def pass_sampled(self, current: Pass, check: BackwardCheck | None) -> None:
        """It has ended, and its sampler's statistics are read. `check` is that of its backward, if any."""

    def layers_sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        """The statistics of a sampled pass are known."""

    def assert_ahead(self, tensor: Tensor) -> None:
        """An op is about to get this non-finite tensor, and will kill its accelerator's context."""

    def backward_began(self, backward: Backward) -> None:
        """Before a backward that adds to `.grad`, which one by `autograd.grad` does not."""

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        """The loss, the gradients and the buffers have been read. The weights have yet to change."""

    def gradients_zeroed(self, owner: nn.Module | Optimizer) -> None:
        """Before its `zero_grad`."""

    def weights_edited(self, edits: Tape) -> None:
        """The user's own code has run these ops on weights or gradients, as a hand-written update does."""

    def weight_overwritten(self, name: str, weight: Tensor) -> None:
        """Before the user's own op writes to it between a model's call and a backward, with modes off."""

    def update_began(self, update: Update) -> None:
        """Before an optimizer's `step`, unless that runs inside another's."""

    def update_ended(self, update: Update) -> None:
        """After it. An update inside compiled code has only this event."""

    def routine_offered(self, leeway: Leeway) -> None:
        """After a small step that repeated the one before. One that hears steps and not this refuses."""

    def steps_repeated(self, repeats: list[Repeat], last: Update, leeway: Leeway) -> None:
        """In place of all their events. They had the calls, parameters and optimizer of the one before."""

    def routine_ended(self, passes: int, calls: list[nn.Module]) -> None:
        """So many passes have begun unannounced. If the last is not over, it has made these calls.

        Of its events, only `backward_ended` is made up for.
        """

    def nan_found(self, source: NanSource) -> None:
        """The source has been reported."""

    def replay_began(self, undo: contextlib.ExitStack) -> None:
        """The user's code is about to run a second time. `undo` closes when it has."""

    def came_to_rest(self, rest: RestPoint) -> None:
        """The user's code has stopped, for now or for good. The tape is emptied afterwards."""

    def settled(self) -> None:
        """After that: the calls that were left on the tape have been announced as dropped."""

    def resumed(self) -> None:
        """It goes on, in a later cell."""

    def stopped(self) -> None:
        """No event follows: the run has ended, our own code has failed, or this is a forked child."""

    def failed(self, fault: Exception) -> None:
        """One of its own handlers has raised. By default that ends the whole watch."""
        raise fault


_EVENTS = [name for name in vars(Subscriber) if name[0] != "_" and name != "failed"]
_STEP_EVENTS = {"model_called", "pass_began", "gradients_zeroed"}
_STEP_EVENTS |= {"backward_began", "backward_ended", "update_began", "update_ended"}


def _overridden_in(cls: type) -> frozenset[str]:
    return frozenset(event for event in _EVENTS if getattr(cls, event) is not getattr(Subscriber, event))


_heard_by: Callable[[type], frozenset[str]] = functools.cache(_overridden_in)


class Broadcast(Subscriber):
    """Calling an event here tells the subscribers, the newest first."""

    def __init__(self) -> None:
        self.subscribers: list[Subscriber] = []

    @property
    def may_repeat(self) -> bool:
        """Whether all who hear of steps know of routines."""
        heard = map(_heard_by, map(type, self.subscribers))
        return all("routine_offered" in events or events.isdisjoint(_STEP_EVENTS) for events in heard)

    def set(self, subscriber: Subscriber, *, listens: bool = True) -> None:
        """Subscribe, or unsubscribe. Either may be done during an event, and twice."""
        if listens != (subscriber in self.subscribers):
            self.subscribers.insert(0, subscriber) if listens else self.subscribers.remove(subscriber)
            vars(self).update({event: self._announcer(event) for event in _heard_by(type(subscriber))})

    def _announcer(self, event: str) -> Callable[..., None]:
        handlers = [getattr(item, event) for item in self.subscribers if event in _heard_by(type(item))]

        def announce(*arguments: Any) -> None:
            for handler in handlers:
                try:
                    handler(*arguments)
                except Exception as fault:
                    if signals.raised_by_handler(fault):
                        raise
                    handler.__self__.failed(fault)

        return announce
