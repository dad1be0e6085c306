"""Ties a finding to a layer and a line, and tells it once. What follows from an earlier one is not told."""

from __future__ import annotations

from collections.abc import Collection

from tensorsight.capture.layers import Layers
from tensorsight.console import report
from tensorsight.trace import text
from tensorsight.trace.codes import is_ignored_on
from tensorsight.trace.records import Finding, Location
from tensorsight.trace.writer import TraceWriter

MAX_PER_CODE = 5

STALLED = {"vanishing-gradient", "dead-relu", "saturated-activation", "representation-collapse"}
_UNSTABLE = {"exploding-gradient", "loss-spike", "divergence", "near-float16-limit"}
# For each cause, what it can go on to do to its model.
SYMPTOMS = {
    "unnormalised-input": STALLED | _UNSTABLE,
    "divergence": STALLED | _UNSTABLE,
    "loss-spike": STALLED | {"exploding-gradient", "divergence"},
    "gradients-not-zeroed": STALLED | _UNSTABLE,
    "parameters-not-in-optimizer": {"parameters-not-in-optimizer"},
    "optimizer-never-stepped": {"exploding-gradient", "no-gradient"},
    "gradients-zeroed-before-step": {"no-gradient", "parameters-not-in-optimizer", "updates-round-away"},
    "learning-rate-zero": {"updates-round-away"},
    "clip-before-unscale": {"updates-round-away"},
    "softmax-before-cross-entropy": STALLED,
    "sigmoid-before-bce-with-logits": STALLED,
    "loss-broadcasts": STALLED,
    "dead-relu": STALLED | {"no-gradient"},
    "saturated-activation": STALLED,
    "representation-collapse": STALLED,
}


class Findings:
    def __init__(self, writer: TraceWriter, layers: Layers) -> None:
        self.ignored: Collection[str] = ()
        self.writer, self._layers = writer, layers
        self._told: dict[str, set[int | None]] = {}
        self._explained: dict[str, set[int | None]] = {}  # for a symptom, the models in which it has a cause

    def is_open(self, code: str, layer: int | None) -> bool:
        """Whether such a finding would still be told."""
        told, models = self._told.get(code, ()), self._explained.get(code, ())
        is_explained = bool(models) and (layer is None or None in models or self._model_of(layer) in models)
        return not (code in self.ignored or layer in told or len(told) >= MAX_PER_CODE or is_explained)

    def add(
        self,
        code: str,
        step: int,
        layer: int | None,
        message: str,
        fix: str,
        place: Location | None = None,
        *,
        batch_file: str | None = None,
        is_local: bool = False,
        **evidence: str,
    ) -> Finding | None:
        """Returns None unless it is told.

        By default the place is the line that calls the layer, or else the nearest one around it. Only rank 0
        prints a finding, unless it `is_local` to this one.
        """
        place, is_open = place or self.place_of(layer), self.is_open(code, layer)
        self._told.setdefault(code, set()).add(layer)
        self.explain(SYMPTOMS.get(code, ()), layer)
        if not is_open or (place is not None and is_ignored_on(place.code, code)):
            return None
        name, label = self._layers.name_and_label(None if layer is None else self._layers.label(layer))
        evidence = {heading: words for heading, words in evidence.items() if words}
        finding = Finding(code, step, message, name, place, fix, label, evidence, batch_file)
        self.writer.write(finding)
        if is_local or self.writer.header.rank == 0:
            report(finding, text.finding_report(finding))
        return finding

    def explain(self, symptoms: Collection[str], layer: int | None) -> None:
        """Their cause in this layer's model is known, so they are not told."""
        for symptom in symptoms:
            self._explained.setdefault(symptom, set()).add(self._model_of(layer))

    def name_of(self, layer: int) -> str:
        return f"{self._layers.label(layer)} ({self._layers[layer].cls})"

    def place_of(self, layer: int | None) -> Location | None:
        place = None if layer is None else self._layers[layer].called
        while place is None and layer is not None and (layer := self._layers[layer].parent) is not None:
            place = self._layers[layer].defined or self._layers[layer].called
        return place

    def _model_of(self, layer: int | None) -> int | None:
        return None if layer is None else self._layers.root_of(layer)


def and_more(count: int, noun: str) -> str:
    return f" and {text.counted(count, f'more {noun}')}" if count else ""
