"""Checks what changes weights: an optimizer's step, and the user's own code.

The weights are read after every update that could have spoiled them. On an accelerator that must not make the
host wait a second time, so the numbers come with those of the next step, and the update is replayed then.
"""

from __future__ import annotations

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture.frames import Stack
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.nan.locate.alarm import Alarm
from tensorsight.nan.locate.response import Response
from tensorsight.nan.replay.update import UpdateReplay
from tensorsight.nan.risk import MAX_NORM, Risk
from tensorsight.step.counter import parameters_of
from tensorsight.step.events import Leeway, Repeat, RestPoint, Subscriber, Update
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck, check_of, spoiled_among
from tensorsight.step.tape import Entry, Tape
from tensorsight.torch_private import Unobserved

MAX_SETS = 64


class Weights(Subscriber):
    def __init__(self, lifecycle: Lifecycle, response: Response) -> None:
        self._steps, self._updates, self._response = lifecycle.counter, lifecycle.updates, response
        self._readback, self._risk = lifecycle.readback, Risk()
        self._last_write: tuple[str, int, Stack] | None = None
        self._checked: UpdateReplay | None = None  # the update under way, if the weights are read after it
        self._is_unchecked = self._is_on_trial = False
        self._met: set[tuple[int, int]] = set()
        self._excused: WeakIdMap[bool] = WeakIdMap()

    @property
    def last_write(self) -> Entry | None:
        """The latest update, whether or not it was checked."""
        return None if self._last_write is None else Entry(*self._last_write)

    def stopped(self) -> None:
        self._checked = None

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if check.entry is not None:
            self._meet(self._updates.trained())
        self._risk.backward_ended(check)
        self._is_unchecked = False

    def update_began(self, update: Update) -> None:
        self._checked = None
        if (optimizer := update.optimizer) is None or self._risk.is_none(optimizer):
            return
        parameters = parameters_of(optimizer)
        self._is_on_trial = self._risk.count(optimizer, parameters)
        if parameters:
            self._meet(parameters)
            is_late = self._readback.may_wait and not (self._is_on_trial or _is_on_cpu(parameters[0]))
            self._checked = UpdateReplay(optimizer, Entry(update.name, update.step), is_late=is_late)

    def update_ended(self, update: Update) -> None:
        checked, self._checked = self._checked, None
        self._last_write, self._is_unchecked = (update.name, update.step, update.stack), checked is None
        if checked is None:
            return
        pending = check_of(checked.parameters)

        def judge() -> None:
            if spoiled := self._unexcused(pending.conclude()):
                self._response.handle(
                    Alarm("weight", checked.entry.step, checked.entry, tensors=spoiled), Tape(), checked
                )

        self._readback.when_read(pending.readings, judge, None, now=self._is_on_trial)

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(self._is_unchecked)
        if self._risk.latest is not None:
            leeway.limit(norm=MAX_NORM)
            leeway.allows = self._risk.latest.is_tame

    def steps_repeated(self, repeats: list[Repeat], last: Update, leeway: Leeway) -> None:
        self._last_write = last.name, last.step, last.stack

    def weights_edited(self, edits: Tape) -> None:
        if writes := [entry for entry in edits.entries if entry.writes]:
            self._last_write, self._is_unchecked = (writes[-1].name, writes[-1].step, writes[-1].stack), False
            self._check(edits.fork())

    def came_to_rest(self, rest: RestPoint) -> None:
        self._checked = None
        if self._is_unchecked:
            self._is_unchecked = False
            self._check(Tape())

    def _check(self, edits: Tape) -> None:
        """The trained weights and their gradients, and the others that these edits touch."""
        if (write := self.last_write) is None:
            return
        trained = self._updates.trained()
        known = set(map(id, trained))
        held = (
            item
            for entry in reversed(edits.entries)
            for item in entry.held
            if type(item.tensor) is nn.Parameter
        )
        frozen = {
            id(item.tensor): item for item in held if id(item.tensor) not in known
        }  # as a target network's
        with Unobserved():
            graded = [item for item in trained if item.grad is not None]
            gradients = [item.grad for item in graded if item.grad is not None]
        owners = {id(gradient): Weak(item) for gradient, item in zip(gradients, graded, strict=True)}
        pending = check_of([*trained, *(item.tensor for item in frozen.values()), *gradients])

        def judge() -> None:
            spoiled = self._unexcused(pending.conclude())
            weights = [item for item in spoiled if id(item) not in owners]
            weights = [
                item
                for item in weights
                if id(item) not in frozen or not spoiled_among([frozen[id(item)].value])
            ]
            edited = [
                owner for item in spoiled if id(item) in owners and (owner := owners[id(item)]()) is not None
            ]
            if weights or (edited and self._updates.gradients_are_finite):
                alarm = Alarm(
                    "weight" if weights else "edited gradient", write.step, write, tensors=weights or edited
                )
                self._response.handle(alarm, edits)

        self._readback.when_read(pending.readings, judge, None)

    def _meet(self, parameters: list[Tensor]) -> None:
        """Some weights are non-finite by design, like a CRF's banned transitions. Each set is read once."""
        if parameters and len(self._met) < MAX_SETS:
            key = id(parameters[0]), len(parameters)
            if key not in self._met:
                self._met.add(key)
                for parameter in spoiled_among(parameters):
                    self._excused.set(parameter, True)

    def _unexcused(self, tensors: list[Tensor]) -> list[Tensor]:
        return [tensor for tensor in tensors if not self._excused.get(tensor)]


def _is_on_cpu(tensor: Tensor) -> bool:
    with torch_private.without_function_modes():
        return tensor.is_cpu
