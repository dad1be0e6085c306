"""Picks the autograd graphs that the checks are shown, and has their nodes' lines recorded when asked.

They are the first few of each new model, and then ever further apart, on sampled steps if there are any.
Freezing or thawing layers gets a look too.
"""

from __future__ import annotations

import contextlib
import importlib

import torch
from torch import nn

from tensorsight import torch_private
from tensorsight.capture.backward import Backward
from tensorsight.capture.patches import replaced
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import MAX_NODES, Graph, NodeStack
from tensorsight.step.events import Leeway, RestPoint
from tensorsight.step.step_check import BackwardCheck
from tensorsight.step.tape import Entry
from tensorsight.torch_private import Unobserved

FIRST_GRAPHS, MAX_FIRST_GRAPHS = 2, 32  # of each new model, and of all
MAX_PHASES = 8
FIRST_STEP, MAX_STEPS_APART = 4, 1000


class Looks(HealthCheck):
    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._due = self._overdue = FIRST_STEP
        self._began = 0  # the step at which the latest model did
        self._new, self._new_left = FIRST_GRAPHS, MAX_FIRST_GRAPHS
        self._models: set[int] = set()
        self._phases: set[int] = set()  # for each, the number of parameters that get gradients
        self._is_opaque = False  # the latest graph was compiled in part, or too large
        self._lines = contextlib.ExitStack()

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        if entry.models[0].parameters and torch.is_grad_enabled():
            model = self.layers.root_of(self.layers.identify(module))
            if model not in self._models and len(self._models) < MAX_FIRST_GRAPHS:
                self._models.add(model)
                self._new, self._began = FIRST_GRAPHS, self.step
                self._due = self._overdue = self.step + FIRST_STEP
        is_plain = torch.is_grad_enabled() and not (self._is_opaque or torch.is_anomaly_enabled())
        if self.health.wants_lines and is_plain:
            self._record_lines()

    def _record_lines(self) -> None:
        """Anomaly mode, without its check for NaNs, only notes where each node is made."""
        home, name, _ = torch_private.NODE_STACK
        if name in vars(module := importlib.import_module(home)):
            self._lines.enter_context(replaced(module, name, NodeStack))
            self._lines.callback(torch.set_anomaly_enabled, False, torch.is_anomaly_check_nan_enabled())
            torch.set_anomaly_enabled(True, False)

    def model_returned(self, entry: Entry) -> None:
        self._lines.close()

    def came_to_rest(self, rest: RestPoint) -> None:
        self._lines.close()

    def listen(self, listens: bool) -> None:
        self._lines.close()
        super().listen(listens)

    def backward_began(self, backward: Backward) -> None:
        step, health = self.lifecycle.counter.current, self.health
        if step < self._due and not (self._new or health.wants_look):
            return
        is_handy = self.lifecycle.passes.sampler is not None  # the fast path is interrupted anyway
        if self._new or health.wants_look or is_handy or step >= self._overdue:
            self._lines.close()  # a `forward` may hold the whole step
            self._look(backward, step)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if (
            check.entry is not None
            and len(check.graded) not in self._phases
            and len(self._phases) < MAX_PHASES
        ):
            self._phases.add(len(check.graded))
            if len(self._phases) > 1:
                self.health.look_again()

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(not (self._new or self.health.wants_look))
        leeway.limit(step=max(self._due, self._overdue))

    def _look(self, backward: Backward, step: int) -> None:
        is_new, health = self._new > 0 and self._new_left > 0, self.health
        self._new, self._new_left = max(self._new - 1, 0), self._new_left - is_new
        health.wants_look = health.wants_lines = False
        apart = min(max(step - self._began, FIRST_STEP // 2), MAX_STEPS_APART)
        self._due, self._overdue = step + apart // 2 + 1, step + apart
        with Unobserved():
            graph = Graph(backward.losses, self.lifecycle.tape.entries, self.layers, is_new=is_new)
            self._is_opaque = len(graph.nodes) >= MAX_NODES or bool(graph.like("CompiledFunction.*"))
            for check in health.checks:
                check.graph_seen(graph)
