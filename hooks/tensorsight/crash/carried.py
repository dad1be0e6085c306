"""Explains "backward through the graph a second time": finds the tensor that leads into the old graph.

The failing backward has itself freed the new part of the graph, so being freed does not mark the old part.
A tensor is old if it was made before the previous backward and by no call that is still on the tape,
which drops what a backward has freed. Autograd numbers its nodes as it makes them: that is a tensor's `_age`.
"""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.backward import nodes_below
from tensorsight.capture.expressions import expression_at
from tensorsight.capture.layers import Layers
from tensorsight.crash.scene import Scene, named_parts
from tensorsight.step.backwards import RECENT, Backwards
from tensorsight.step.held import Held
from tensorsight.step.tape import Entry, Tape
from tensorsight.trace.records import Clue, Crash

ABOUT_FREED_GRAPH = re.compile(r"backward through the graph a second time")
MAX_NAMED = 4
_UNNAMED = "an operand"


class _Candidate(NamedTuple):
    name: str
    tensor: Tensor
    user: Entry | None = None  # the call of this step that took it


def explain(crash: Crash, scene: Scene, tape: Tape, backwards: Backwards, layers: Layers) -> Crash:
    roots, earlier = scene.backward_roots(), list(backwards.recent)
    if earlier and frames.innermost(earlier[-1][1]) in crash.stack:
        earlier.pop()  # the one that raised
    # A loop that trains by `autograd.grad` has no history, so there the step's first call marks the time.
    starts = [entry.first_node for entry in tape.entries if entry.first_node is not None]
    boundary = earlier[-1][0] if earlier else min(starts, default=0)
    pending = list(map(_nodes_of, tape.entries))

    def is_old(tensor: Tensor) -> bool:
        if tensor.grad_fn is None or (age := _age(tensor)) >= boundary:
            return False
        return not any(age in numbers for numbers in pending)

    if roots and all(map(is_old, roots)):
        return dataclasses.replace(
            crash,
            cause=f"{scene.name_of(roots[0]) or 'this loss'} was computed before an earlier backward, "
            "which freed the graph that they share",
            fix="add the losses up and call backward once, or pass retain_graph=True to the earlier call",
            clues=_freed_by(roots[0], earlier),
        )
    old: dict[int, _Candidate] = {}
    for item in (*_taken_by(tape, scene, layers), *(_Candidate(*pair) for pair in scene.named)):
        if is_old(item.tensor):
            old.setdefault(id(item.tensor), item)
    entrances = _first_met(roots, {item.tensor.grad_fn for item in old.values()})
    found = [item for item in old.values() if item.tensor.grad_fn in entrances and _is_freed(item.tensor)]
    if not found:
        return dataclasses.replace(crash, note="the tensor that leads into the freed graph was not found")
    return _blame(dataclasses.replace(crash, clues=_freed_by(found[0].tensor, earlier)), found, tape)


def _first_met(roots: list[Tensor], wanted: set[Any]) -> set[Any]:
    """Those of the `wanted` nodes that a backward pass reaches without going through another of them."""
    seen, pending = set(), [root.grad_fn for root in roots]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += () if node in wanted else (child for child, _ in node.next_functions)
    return seen & wanted


def _freed_by(tensor: Tensor, backwards: list[tuple[int, frames.Stack, bool]]) -> tuple[Clue, ...]:
    """The backward passes since it was made. Which of them went through it is not known."""
    since = [
        frames.innermost(stack) for number, stack, keeps in backwards if number > _age(tensor) and not keeps
    ]
    lines = list(dict.fromkeys(filter(None, since)))
    if len(lines) > MAX_NAMED or sum(number > _age(tensor) for number, *_ in backwards) >= RECENT - 1:
        return ()
    return tuple(Clue("or by" if at else "freed by", "", line) for at, line in enumerate(lines))


def _blame(crash: Crash, found: list[_Candidate], tape: Tape) -> Crash:
    first, clues = found[0], list(crash.clues)
    makers = (entry for entry in tape.earlier().entries for ref in entry.outputs if ref() is first.tensor)
    maker = next(makers, None)
    when = f"step {maker.step:,}" if maker and maker.step < crash.step else "before an earlier backward"
    if first.user is not None:
        clues.insert(0, Clue("used by", first.user.name, frames.innermost(first.user.stack)))
    if maker is not None:
        clues.insert(0, Clue("made by", maker.name, frames.innermost(maker.stack)))
    name, container = first.name, re.sub(r"(\[\d+\])+$", "", first.name)
    detach = "detach it" if name == _UNNAMED else f"use `{name}.detach()`"
    if sum(item.name.startswith(f"{container}[") for item in found) > 1:  # as an LSTM's state is
        name, detach = container, f"detach each tensor in `{container}`"
    return dataclasses.replace(
        crash,
        operands=tuple(measure.describe(item.tensor, item.name) for item in found[:MAX_NAMED]),
        cause=f"{name} is carried over from {when}, with a graph that a backward has since freed",
        fix=f"{detach} if no gradient is to flow through it, or else compute it again",
        clues=tuple(clues),
    )


def _age(tensor: Tensor) -> int:
    return torch_private.node_number(tensor.grad_fn)


def _nodes_of(entry: Entry) -> range:
    """The numbers of the nodes that a call made, up to that of its last output that is alive."""
    ages = [_age(item) for ref in entry.outputs if (item := ref()) is not None and item.grad_fn is not None]
    first = min(ages, default=0) if entry.first_node is None else entry.first_node
    return range(first, max(ages, default=-1) + 1)


def _is_freed(tensor: Tensor) -> bool:
    return any(
        ABOUT_FREED_GRAPH.search(torch_private.unpacking_error(node)) for node in nodes_below([tensor])
    )


def _taken_by(tape: Tape, scene: Scene, layers: Layers) -> Iterator[_Candidate]:
    """What the step's calls were given from outside it, and what its models kept in attributes."""
    tensors = {name for name, _ in scene.named}
    for entry in tape.entries:
        for name, value in _arguments(entry, tensors):
            for part, held in _held_in(name, value):
                yield _Candidate(part or scene.name_of(held.tensor) or _UNNAMED, held.tensor, entry)
        for module, state in (pair for model in entry.models for pair in model.modules()):
            for key, value in (*state.attributes.items(), *state.buffers.items()):
                name = f"{layers.label_of(module)}.{key}"
                if key not in ("_parameters", "_buffers", "_modules"):
                    for part, tensor in named_parts(name, value, depth=2):
                        yield _Candidate(part, tensor, entry)


def _arguments(entry: Entry, tensors: set[str]) -> list[tuple[str, object]]:
    """An entry's arguments, each with the name that its line gives it, or with an empty one.

    `tensors` are the variables that now hold one.
    """
    args, kwargs = entry.arguments
    node = expression_at(*entry.stack[0]) if entry.stack else None
    nodes: list[ast.expr] = []
    keywords: dict[str | None, ast.expr] = {}
    if isinstance(node, ast.Call):
        is_method = isinstance(node.func, ast.Attribute) and len(args) == len(node.args) + 1
        nodes = [node.func.value, *node.args] if is_method else node.args  # type: ignore[attr-defined]
        keywords = {item.arg: item.value for item in node.keywords}
    elif isinstance(node, (ast.BinOp, ast.AugAssign)):
        nodes = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.target, node.value]
        if entry.name.startswith("__r") or any(type(item) in (int, float) for item in args):
            named = [item for item in nodes if _variable(item) in tensors]  # `2 * x` runs as `x.mul(2)`
            nodes = named * 2 if len(named) == 1 and type(args[-1]) in (int, float) else []
    names = list(map(_variable, nodes)) if len(nodes) == len(args) else [""] * len(args)
    by_keyword = [(_variable(keywords.get(key)), value) for key, value in kwargs.items()]
    return [*zip(names, args, strict=True), *by_keyword]


def _variable(node: ast.expr | None) -> str:
    return ast.unparse(node) if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)) else ""


def _held_in(name: str, value: object) -> Iterator[tuple[str, Held]]:
    if isinstance(value, Held):
        yield name, value
    elif type(value) in (list, tuple, dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):  # type: ignore[arg-type]
            yield from _held_in(name and f"{name}[{key!r}]", item)
