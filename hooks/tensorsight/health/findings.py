"""Ties a finding to a layer and a line, and tells it once."""

from __future__ import annotations

from tensorsight.capture.layers import Layers
from tensorsight.console import report
from tensorsight.trace import text
from tensorsight.trace.records import Finding, Location
from tensorsight.trace.writer import TraceWriter

MAX_PER_CODE = 5


class Findings:
    def __init__(self, writer: TraceWriter, layers: Layers) -> None:
        self._writer, self._layers = writer, layers
        self._told: dict[str, set[int | None]] = {}

    def add(
        self, code: str, step: int, layer: int | None, message: str, fix: str, place: Location | None = None
    ) -> None:
        """By default the place is the line that calls the layer, or else the nearest one around it."""
        told = self._told.setdefault(code, set())
        if layer in told or len(told) >= MAX_PER_CODE:
            return
        told.add(layer)
        name, label = self._layers.name_and_label(None if layer is None else self._layers.label(layer))
        finding = Finding(code, step, message, name, place or self.place_of(layer), fix, label)
        self._writer.write(finding)
        if self._writer.header.rank == 0:  # the others would mostly say the same
            report(finding, text.finding_report(finding))

    def place_of(self, layer: int | None) -> Location | None:
        place = None if layer is None else self._layers[layer].called
        while place is None and layer is not None and (layer := self._layers[layer].parent) is not None:
            place = self._layers[layer].defined or self._layers[layer].called
        return place


def and_more(count: int, noun: str) -> str:
    return f" and {text.counted(count, f'more {noun}')}" if count else ""
