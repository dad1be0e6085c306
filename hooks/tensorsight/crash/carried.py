"""Explains "backward through the graph a second time": finds the tensor that leads into the old graph.

The failing backward has itself freed the new part of the graph, so the old part is told by its age. Autograd
numbers its nodes as it makes them, and those below the `boundary` were made before the earlier backward.
"""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.backward import nodes_below
from tensorsight.capture.expressions import expression_at
from tensorsight.capture.layers import Layers
from tensorsight.crash.first_steps import FirstSteps
from tensorsight.crash.scene import Scene, named_parts
from tensorsight.step.held import Held
from tensorsight.step.tape import Entry, Tape
from tensorsight.trace.records import Clue, Crash

ABOUT_FREED_GRAPH = re.compile(r"backward through the graph a second time")


class _Candidate(NamedTuple):
    name: str
    tensor: Tensor
    user: Entry | None = None  # the call of this step that took it


def explain(crash: Crash, scene: Scene, tape: Tape, history: FirstSteps, layers: Layers) -> Crash:
    roots, earlier = scene.backward_roots(), tape.earlier().entries
    makers = {id(item): entry for entry in earlier for ref in entry.outputs if (item := ref()) is not None}
    candidates = [*_taken_by(tape, scene, layers), *(_Candidate(*pair) for pair in scene.named)]
    candidates = [item for item in candidates if item.tensor.grad_fn is not None]
    old = [item for item in candidates if id(item.tensor) in makers or _came_first(item, tape)]
    boundary, first_backward = max((_age(item.tensor) + 1 for item in old), default=0), None
    if history.is_following and len(history.backwards) == 2 and tape.raised_in_backward is not None:
        boundary, first_backward = history.backwards[0][0], frames.innermost(history.backwards[0][1])
    clues = [Clue("freed by", "", first_backward)] if first_backward else []
    if roots and all(root.grad_fn is not None and _age(root) < boundary for root in roots):
        return dataclasses.replace(
            crash,
            cause=f"{scene.name_of(roots[0]) or 'this loss'} was computed before an earlier backward, "
            "which freed the graph that they share",
            fix="add the losses up and call backward once, or pass retain_graph=True to the earlier call",
            clues=tuple(clues),
        )
    new = [node for node in nodes_below(roots) if torch_private.node_number(node) >= boundary]
    entrances = {child for node in new for child, _ in node.next_functions} - {None, *new}
    found = [item for item in candidates if item.tensor.grad_fn in entrances and _is_freed(item.tensor)]
    if not found:
        return dataclasses.replace(crash, note="the tensor that leads into the freed graph was not found")
    return _blame(crash, found, makers.get(id(found[0].tensor)), clues)


def _blame(crash: Crash, found: list[_Candidate], maker: Entry | None, clues: list[Clue]) -> Crash:
    first = found[0]
    names: dict[int, _Candidate] = {}
    for item in found:
        names.setdefault(id(item.tensor), item)
    when = f"step {maker.step:,}" if maker and maker.step < crash.step else "before an earlier backward"
    if first.user is not None:
        clues.insert(0, Clue("used by", first.user.name, frames.innermost(first.user.stack)))
    if maker is not None:
        clues.insert(0, Clue("made by", maker.name, frames.innermost(maker.stack)))
    return dataclasses.replace(
        crash,
        operands=tuple(measure.describe(item.tensor, item.name) for item in list(names.values())[:4]),
        cause=f"{first.name} is carried over from {when}, with a graph that a backward has since freed",
        fix=f"use `{first.name}.detach()` if no gradient is to flow through it, or else compute it again",
        clues=tuple(clues),
    )


def _age(tensor: Tensor) -> int:
    return torch_private.node_number(tensor.grad_fn)


def _is_freed(tensor: Tensor) -> bool:
    return any(
        ABOUT_FREED_GRAPH.search(torch_private.unpacking_error(node)) for node in nodes_below([tensor])
    )


def _came_first(item: _Candidate, tape: Tape) -> bool:
    """Whether it was there before anything of this step had run."""
    return bool(tape.entries) and item.user is tape.entries[0]


def _taken_by(tape: Tape, scene: Scene, layers: Layers) -> Iterator[_Candidate]:
    """What the step's calls were given from outside it, and what its models kept in attributes."""
    for entry in tape.entries:
        for name, value in _arguments(entry):
            for part, held in _held_in(name, value):
                yield _Candidate(part or scene.name_of(held.tensor) or "an argument", held.tensor, entry)
        for module, state in (pair for model in entry.models for pair in model.modules()):
            for key, value in (*state.attributes.items(), *state.buffers.items()):
                name = f"{layers.label_of(module)}.{key}"
                if key not in ("_parameters", "_buffers", "_modules"):
                    for part, tensor in named_parts(name, value, depth=2):
                        yield _Candidate(part, tensor, entry)


def _arguments(entry: Entry) -> list[tuple[str, object]]:
    """Each with its name on the entry's line, or with none. The variable may since have another value."""
    args, kwargs = entry.arguments
    node = expression_at(*entry.stack[0]) if entry.stack else None
    nodes: list[ast.expr] = []
    keywords: dict[str | None, ast.expr] = {}
    if isinstance(node, ast.Call):
        is_method = isinstance(node.func, ast.Attribute) and len(args) == len(node.args) + 1
        nodes = [node.func.value, *node.args] if is_method else node.args  # type: ignore[attr-defined]
        keywords = {item.arg: item.value for item in node.keywords}
    elif isinstance(node, (ast.BinOp, ast.AugAssign)) and not entry.name.startswith("__r"):
        nodes = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.target, node.value]
        is_scaled = any(type(item) in (int, float) for item in args)  # `2 * x` runs as `x.mul(2)`
        nodes = [] if is_scaled else nodes
    names = list(map(_variable, nodes)) if len(nodes) == len(args) else [""] * len(args)
    named = [(_variable(keywords.get(key)), value) for key, value in kwargs.items()]
    return [*zip(names, args, strict=True), *named]


def _variable(node: ast.expr | None) -> str:
    return ast.unparse(node) if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)) else ""


def _held_in(name: str, value: object) -> Iterator[tuple[str, Held]]:
    if isinstance(value, Held):
        yield name, value
    elif type(value) in (list, tuple, dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):  # type: ignore[arg-type]
            yield from _held_in(name and f"{name}[{key!r}]", item)
