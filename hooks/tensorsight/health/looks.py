"""Picks the autograd graphs that the checks are shown, and has their nodes' lines recorded when asked.

They are the first few of each new model and of each place that runs a backward, and then ever further
apart, on sampled steps if there are any. Freezing or thawing layers gets a look too.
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
from tensorsight.health.sites import Site
from tensorsight.step.events import Leeway, RestPoint
from tensorsight.step.step_check import BackwardCheck
from tensorsight.step.tape import Entry
from tensorsight.torch_private import Unobserved

FIRST_GRAPHS, MAX_FIRST_GRAPHS = 2, 64  # of each new model or site, and of all
MAX_PHASES = 8
FEWEST_STEPS_APART, MAX_STEPS_APART = 2, 1000


class Looks(HealthCheck):
    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._has_new_model, self._new_left = False, MAX_FIRST_GRAPHS
        self._models: set[int] = set()
        self._phases: set[int] = set()  # for each, the number of parameters that get gradients
        self._is_opaque = False  # the latest graph was compiled in part, or too large
        self._lines = contextlib.ExitStack()

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        if entry.models[0].parameters and torch.is_grad_enabled():
            model = self.layers.root_of(self.layers.identify(module))
            if model not in self._models and len(self._models) < MAX_FIRST_GRAPHS:
                self._models.add(model)
                self._has_new_model = True
        is_plain = torch.is_grad_enabled() and not (self._is_opaque or torch.is_anomaly_enabled())
        if is_plain and any(site.wants_lines for site in self.health.wanted):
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
        step, health = self.step, self.health
        site = health.site
        if (self._has_new_model or not site.is_met) and self._new_left > 0:
            site.new, site.began = FIRST_GRAPHS, step
            health.begin_again()
        site.is_met, self._has_new_model = True, False
        is_wanted = bool(health.wanted) and self._takes_turn(site)
        is_handy = self.lifecycle.passes.sampler is not None  # the fast path is interrupted anyway
        if site.new or is_wanted or step >= (site.due if is_handy else site.overdue):
            self._lines.close()  # a `forward` may hold the whole step
            self._look(backward, site, step)

    def _takes_turn(self, site: Site) -> bool:
        """Whether this site's graph is wanted. The others that are wait for a further pass."""
        wanted = self.health.wanted
        self.health.wanted = {other: left - 1 for other, left in wanted.items() if left and other is not site}
        if self.health.wanted:
            self.health.sampling.hurry()
        return site in wanted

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
        site = self.health.site
        leeway.require(not (site.new or self._has_new_model or self.health.wanted))
        leeway.limit(step=site.overdue)

    def _look(self, backward: Backward, site: Site, step: int) -> None:
        is_new = site.new > 0 and self._new_left > 0
        site.new, self._new_left, site.wants_lines = max(site.new - 1, 0), self._new_left - is_new, False
        apart = min(max(step - site.began, FEWEST_STEPS_APART), MAX_STEPS_APART)
        site.due, site.overdue = step + apart // 2 + 1, step + apart
        with Unobserved():
            graph = Graph(backward.losses, self.lifecycle.tape.entries, self.layers, is_new=is_new)
            self._is_opaque = len(graph.nodes) >= MAX_NODES or bool(graph.like("CompiledFunction.*"))
            for check in self.health.checks:
                check.graph_seen(graph)
