"""Autograd graphs that outlive their steps, as when a running total adds the loss tensor itself."""

from __future__ import annotations

import ast
import itertools
import linecache
import weakref
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import Tensor

from tensorsight.capture import frames
from tensorsight.capture.backward import Backward
from tensorsight.capture.expressions import nodes_in
from tensorsight.capture.objects import is_module, is_tensor, own_attributes
from tensorsight.capture.variables import own_frames, value_of, variables_of
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import Graph, below, kind
from tensorsight.torch_private import Unobserved, node_number, node_shape
from tensorsight.trace.records import Location

MARKED, STEPS, TRIES = 3, 25, 3  # a first or a best loss may be kept, but not several in a row
MAX_MARKED, MAX_ITEMS = 64, 4096
_KEY = "tensorsight step"
_ADDERS = frozenset({"append", "extend", "add", "update", "insert", "appendleft", "setdefault"})


class _StepMark:
    """Lives as long as the node in whose metadata it is."""


class Retention(HealthCheck):
    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._marks: list[weakref.ref[_StepMark]] = []
        self._marked_at, self._tries = -1, 0
        self._starts: list[int] = []  # the number of the loss's node, at each look

    def backward_began(self, backward: Backward) -> None:
        step = self.step
        if len(self._marks) < MARKED:
            if step > self._marked_at:
                self._mark(backward, step)
        elif not all(mark() for mark in self._marks[:-1]) and step > self._marked_at + 2:
            self._marks, self._tries = [], self._tries + 1
            self.listen(self._tries < TRIES)
        elif step >= self._marked_at + STEPS:
            self.listen(False)
            self._report(step)

    def _mark(self, backward: Backward, step: int) -> None:
        """Below the loss too: what is kept may be one of its terms, or the model's output."""
        mark, self._marked_at = _StepMark(), step
        with Unobserved():
            for node in itertools.islice(below(loss.grad_fn for loss in backward.losses), MAX_MARKED):
                if not hasattr(node, "variable"):
                    node.metadata[_KEY] = mark
        self._marks.append(weakref.ref(mark))

    def _report(self, step: int) -> None:
        with Unobserved():
            name, place = next(self._holders(), ("", None))
        self.findings.add(
            "graph-retained-across-steps",
            step,
            None,
            f"{name or 'Something'} keeps the autograd graph of every step alive",
            "store loss.item() or loss.detach(), not the loss itself",
            place or frames.innermost(frames.user_stack(limit=1)),
            effect=f"the graphs from {STEPS} steps ago are still in memory, which grows with each step",
        )

    def _holders(self) -> Iterator[tuple[str, Location]]:
        """The statements of the running code that add to something that holds the oldest marked graph."""
        for frame in reversed(own_frames()):
            scope = {**frame.f_globals, **variables_of(frame)}
            for line, target in _accumulations(frame):
                tensors = _tensors_in(value_of(target, scope), depth=3)
                nodes = below((item.grad_fn for item in tensors), _may_gather)
                if any(node.metadata.get(_KEY) is self._marks[0]() for node in nodes):
                    yield f"`{ast.unparse(target)}`", frames.location(frame.f_code, line)

    def graph_seen(self, graph: Graph) -> None:
        """With `retain_graph=True`, a state that is never detached takes every step into the next."""
        numbers = [node_number(node) for node in graph.nodes if not hasattr(node, "variable")]
        earlier, self._starts = self._starts, [*self._starts[-MARKED:], max(numbers, default=0)]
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


def _may_gather(node: Any) -> bool:
    return kind(node) in ("Add", "Cat", "Stack", "CopySlices") or not node_shape(node)


def _accumulations(frame: FrameType) -> Iterator[tuple[int, ast.expr]]:
    """The lines of a frame's code that assign to something or call a method that adds to it."""
    lines = {line for _, _, line in frame.f_code.co_lines()}
    for node in nodes_in("".join(linecache.getlines(frame.f_code.co_filename))):
        match node:
            case _ if node.lineno not in lines:
                pass
            case ast.AugAssign(target=target) | ast.Assign(targets=[ast.Subscript() as target]):
                yield node.lineno, _whole(target)
            case ast.Assign(targets=[target], value=value) if ast.unparse(target) in map(
                ast.unparse, _names(value)
            ):
                yield node.lineno, target
            case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _ADDERS:
                yield node.lineno, _whole(target)


def _whole(target: ast.expr) -> ast.expr:
    return _whole(target.value) if isinstance(target, ast.Subscript) else target


def _names(expression: ast.expr) -> Iterator[ast.AST]:
    return (node for node in ast.walk(expression) if isinstance(node, ast.Name | ast.Attribute))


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
