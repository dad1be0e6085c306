"""Decides which passes are sampled: those that the budget admits, and those that a true picture needs."""

from __future__ import annotations

import torch

from tensorsight.capture import frames
from tensorsight.sampling.budget import Budget
from tensorsight.sampling.loop_end import NEVER, LoopEnd
from tensorsight.step.events import Leeway

ROUND_STEPS = 16
MAX_PLACES = 48  # of calls, over the first steps


class Schedule:
    """Adds to the budget's choice the likely last step, and the rest of a round.

    A round is the steps that it takes to sample an update by each of the optimizers that take turns.
    """

    def __init__(self) -> None:
        self.budget, self._end = Budget(), LoopEnd()
        self._due = NEVER  # the next step that is sampled whatever the budget says
        self._last_updates: dict[int, int] = {}  # by the id of the optimizer
        self._missing: set[int] = set()
        self._round_ends = -1
        self._inferred_at = self._trained_at = -1
        self._seconds = 0.0  # spent on the step under way
        self._places: set[tuple[int, frames.Stack]] = set()
        self._new_place_at = -1  # the step of the latest call, if that was the first from its place

    def early_call(self, step: int) -> None:
        """Before each call of the first steps. An agent may act many times before the pass that trains."""
        known = len(self._places)
        if known < MAX_PLACES and torch.is_grad_enabled():
            self._places.add((step, frames.user_stack()))
        self._new_place_at = step if len(self._places) > known else -1

    def admits(self, step: int) -> bool:
        """Asked at the start of each pass."""
        if step >= self._due:
            self._due = NEVER
            self.budget.hurry()
        elif step == self._inferred_at != self._trained_at and torch.is_grad_enabled():
            self._trained_at = step  # a validation must not use up the passes of the step that follows it
            self.budget.hurry()
        is_admitted = self.budget.admits(step) or (step == self._new_place_at and not self.budget.interval)
        if is_admitted and not torch.is_grad_enabled():
            self._inferred_at = step  # on an accelerator, `pass_sampled` would tell that too late
        return is_admitted or (step <= self._round_ends and self.budget.interval is not None)

    def limit(self, leeway: Leeway, step: int) -> None:
        """To the passes from this step on that would not be admitted."""
        leeway.require(step > self._round_ends)
        leeway.limit(step=min(self._due, self.budget.next_step(step)), time=self.budget.next_time())

    def passed(self, passes: int, step: int) -> None:
        """It was not asked about so many passes, nor told of the latest optimizer's updates up to a step."""
        self.budget.unasked += passes
        self._last_updates[max(self._last_updates, key=self._last_updates.__getitem__)] = step

    def pass_sampled(self, step: int, seconds: float, *, trains: bool) -> None:
        self.budget.spend(seconds)
        self._seconds += seconds
        if trains:
            self._trained_at = step
        else:
            self._inferred_at = step

    def step_sampled(self, step: int) -> None:
        """At its end, from inside the user's loop."""
        self._end.step_ended(step, self._seconds)
        self._due, self._seconds = self._end.step, 0.0

    def updated(self, optimizer: int, step: int, *, is_sampled: bool, is_seen: bool) -> None:
        """After every update. `is_seen`: the models that it trains are in the sample of this step."""
        self._last_updates[optimizer] = step
        if not is_sampled:
            return
        self.step_sampled(step)
        if step > self._round_ends:
            self._last_updates = {
                key: at for key, at in self._last_updates.items() if step - at <= ROUND_STEPS
            }
            self._missing, self._round_ends = set(self._last_updates), step + ROUND_STEPS
        if is_seen or len(self._last_updates) == 1:
            self._missing.discard(optimizer)
        if self._missing and step < self._round_ends:
            self._due = step + 1
        else:
            self._round_ends = step
