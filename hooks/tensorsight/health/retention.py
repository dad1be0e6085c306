"""Autograd graphs that outlive their steps, as when a running total adds the loss tensor itself."""

from __future__ import annotations

import ast
import itertools
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from torch import Tensor

from tensorsight.capture import frames
from tensorsight.capture.backward import Backward
from tensorsight.capture.objects import is_module, is_tensor, own_attributes
from tensorsight.capture.variables import own_frames, value_of, variables_of
from tensorsight.health.accumulations import accumulations
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import Graph, below, kind
from tensorsight.health.sites import Site
from tensorsight.torch_private import Unobserved, next_node_number, node_number, node_shape
from tensorsight.trace.records import Location

MARKED, STEPS, TRIES = 3, 25, 3  # a first or a best loss may be kept, but not several in a row
MIN_PASSES, MAX_STEPS = 8, 200  # for a site that has a backward only now and then
MAX_MARKED, MAX_ITEMS = 64, 4096
_KEY = "tensorsight step"
_GATHERERS = frozenset({"Add", "Sub", "Mul", "Div", "Mean", "Sum", "Lerp", "Cat", "Stack", "CopySlices"})


class _StepMark:
    """Lives as long as the node in whose metadata it is."""


@dataclass
class _MarkedGraphs:
    """Of one site's graphs."""

    marks: list[weakref.ref[_StepMark]] = field(default_factory=list)
    marked_at: int = -1
    marked_until: int = 0  # the number of the first node after the marked steps
    steps: int = 0  # since then, in which the site had a backward
    latest: int = -1
    tries: int = 0

    def mark(self, backward: Backward, step: int) -> None:
        """Below the loss too: what is kept may be one of its terms, or the model's output."""
        mark, self.marked_at, self.marked_until, self.steps = _StepMark(), step, next_node_number(), 0
        with Unobserved():
            for node in itertools.islice(below(loss.grad_fn for loss in backward.losses), MAX_MARKED):
                if not hasattr(node, "variable"):
                    node.metadata[_KEY, id(self)] = mark
        self.marks.append(weakref.ref(mark))

    def is_oldest(self, node: Any) -> bool:
        return node.metadata.get((_KEY, id(self))) is self.marks[0]()

    def may_lead_back(self, node: Any) -> bool:
        """To a mark. Of the later steps' graphs, only the ops that add to a total are followed."""
        return node_number(node) < self.marked_until or kind(node) in _GATHERERS or not node_shape(node)


class Retention(HealthCheck):
    is_for_first_steps = True

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._trials: dict[Site, _MarkedGraphs] = defaultdict(_MarkedGraphs)
        self._starts: dict[Site, list[int]] = {}  # the number of the loss's node, at each look

    def backward_began(self, backward: Backward) -> None:
        step, trial = self.step, self._trials[self.health.site]
        if step == trial.latest:
            return
        trial.latest, trial.steps = step, trial.steps + 1
        if len(trial.marks) < MARKED:
            if trial.tries < TRIES:
                trial.mark(backward, step)
        elif not all(mark() for mark in trial.marks[:-1]):
            if trial.steps > 2:
                trial.marks, trial.tries = [], trial.tries + 1
        elif step >= trial.marked_at + STEPS and trial.steps >= MIN_PASSES:
            self._report(trial, step)
            trial.marks, trial.tries = [], TRIES
        is_open = any(each.tries < TRIES for each in self._trials.values())
        self.listen(is_open and step < self.began + MAX_STEPS)

    def _report(self, trial: _MarkedGraphs, step: int) -> None:
        with Unobserved():
            name, place = next(self._holders(trial), ("", None))
        self.findings.add(
            "graph-retained-across-steps",
            step,
            None,
            f"{name or 'Something'} keeps the autograd graph of every step alive",
            "store loss.item() or loss.detach(), not the loss itself",
            place or frames.innermost(frames.user_stack(limit=1)),
            effect=f"the graphs from step {trial.marked_at:,} and before are still in memory, which grows",
        )

    def _holders(self, trial: _MarkedGraphs) -> Iterator[tuple[str, Location]]:
        """The statements that add to something that holds the oldest marked graph."""
        for code, running, scope in self._scopes():
            for line, target in accumulations(code, running):
                tensors = _tensors_in(value_of(target, scope), depth=4)
                nodes = below((item.grad_fn for item in tensors), trial.may_lead_back)
                if any(map(trial.is_oldest, nodes)):
                    yield f"`{ast.unparse(target)}`", frames.location(code, line)

    def _scopes(self) -> Iterator[tuple[CodeType, int, dict[str, Any]]]:
        """The user's running code, and then the methods of their layers: each with a line and variables."""
        for frame in reversed(own_frames()):
            yield frame.f_code, frame.f_lineno, {**frame.f_globals, **variables_of(frame)}
        for module in map(self.layers.module, range(len(self.layers))):
            for method in (item for item in vars(type(module)).values() if type(item) is FunctionType):
                if frames.is_own((code := method.__code__).co_filename) and code.co_argcount:
                    yield code, code.co_firstlineno, {**method.__globals__, code.co_varnames[0]: module}

    def graph_seen(self, graph: Graph) -> None:
        """With `retain_graph=True`, a state that is never detached takes every step into the next."""
        numbers = [node_number(node) for node in graph.nodes if not hasattr(node, "variable")]
        earlier = self._starts.get(site := self.health.site, [])
        self._starts[site] = [*earlier[-MARKED:], max(numbers, default=0)]
        spans = list(itertools.pairwise(earlier))
        if len(spans) == MARKED and all(any(low < at <= high for at in numbers) for low, high in spans):
            self.findings.add(
                "graph-retained-across-steps",
                self.step,
                None,
                "This backward pass goes through the graphs of all the earlier steps",
                "detach() what is carried from step to step, such as a hidden"
                " state, and drop retain_graph=True",
                frames.innermost(frames.user_stack(limit=1)),
                effect=f"the graph has grown to {len(numbers):,} ops, and each step is slower than the last",
            )


def _tensors_in(value: Any, depth: int) -> Iterator[Tensor]:
    if is_tensor(value):
        yield value
    elif depth and not is_module(value):
        cls = type(value)
        if issubclass(cls, dict):
            items = list(dict.values(value))
        else:
            items = list(value if cls in (list, tuple, deque) else own_attributes(value).values())
        for item in items[:MAX_ITEMS]:
            yield from _tensors_in(item, depth - 1)
