"""Writes the points of the loss curve."""

from __future__ import annotations

import time

from tensorsight.step.events import Subscriber
from tensorsight.step.step_check import BackwardCheck
from tensorsight.trace.records import Point
from tensorsight.trace.writer import TraceWriter


class Curve(Subscriber):
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        self._writer.point(Point(step, time.time(), check.loss, check.total_norm if check.graded else None))
