"""Tells a model that fails by itself from one that an earlier NaN has reached."""

from __future__ import annotations

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture.weak import WeakIdMap
from tensorsight.nan.locate.alarm import Alarm
from tensorsight.step.tape import Tape, ancestors
from tensorsight.trace.records import NanSource

MAX_SOURCES = 32


class Casualties:
    """A model is known by its weights, whatever wraps them and whichever of its parts is called."""

    def __init__(self) -> None:
        self.sources: list[NanSource] = []
        self._causes: WeakIdMap[NanSource] = WeakIdMap()
        self._has_reached_model = True  # not so the NaN of a data transform, which has no weights

    @property
    def may_spread(self) -> bool:
        """Whether a reported NaN can yet be handed to a model."""
        return bool(self._causes) or not self._has_reached_model

    def cause_of(self, weights: list[Tensor]) -> NanSource | None:
        """The reported source that accounts for an alarm about these weights. None if it may have its own."""
        known = next(filter(None, map(self._causes.get, weights)), None)
        if known is None and self.sources and (not weights or len(self.sources) >= MAX_SOURCES):
            return self.sources[-1]
        return known

    def blame(self, weights: list[Tensor], source: NanSource) -> None:
        self._has_reached_model = bool(weights)
        for weight in weights:
            if self._causes.get(weight) is None:
                self._causes.set(weight, source)


def weights_behind(alarm: Alarm, tape: Tape) -> list[Tensor]:
    """Without the frozen ones, if there are others: every model of a sweep may share a backbone."""
    has_history = alarm.entry is not None and (alarm.entry.parents or alarm.entry.models)
    entries = ancestors([alarm.entry]) if alarm.entry and has_history else tape.entries
    weights = [item for entry in entries for model in entry.models for item in model.parameters]
    others = [held.tensor for entry in entries for held in entry.held]
    with torch_private.without_function_modes():
        trained = (
            item for item in (*weights, *others, *alarm.tensors) if item.requires_grad and item.is_leaf
        )
        return list(trained) or weights
