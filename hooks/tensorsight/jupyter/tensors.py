"""`%tensors`: what the kernel's variables keep in memory. Memory that several of them share counts once."""

from __future__ import annotations

import fnmatch
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from tensorsight.capture.objects import is_module, is_tensor, stored_attribute
from tensorsight.jupyter import live, markup
from tensorsight.jupyter.markup import Output
from tensorsight.trace.text import byte_size

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

MAX_ROWS = 50
MAX_DEPTH = 3
MAX_LISTED_ITEMS = 8  # a container with more tensors than this is one row
MAX_ITEMS = 100_000  # looked at in one variable


class _Holding(NamedTuple):
    name: str
    shape: str
    tensors: list[Tensor]
    note: str = ""


def list_tensors(shell: InteractiveShell, patterns: Sequence[str]) -> Output:
    variables = {
        name: value
        for name, value in shell.user_ns.items()
        if name not in shell.user_ns_hidden or shell.user_ns_hidden[name] is not value
    }
    variables |= {f"Out[{number}]": value for number, value in shell.user_ns.get("_oh", {}).items()}
    rows = [row for name, value in variables.items() for row in _rows(name, value, bool(patterns))]
    if patterns:
        rows = [row for row in rows if any(_matches(row.name, pattern) for pattern in patterns)]
    if not rows:
        return markup.note(f"No variable{' of that name' if patterns else ''} holds a tensor.")
    owners: dict[tuple[str, int], str] = {}
    totals, lines = Counter[str](), []
    for row in rows:
        blocks = live.storages(row.tensors)
        sharers = list(dict.fromkeys(owners[key] for key in blocks if key in owners))
        for key in blocks.keys() - owners.keys():
            owners[key] = row.name
            totals[key[0]] += blocks[key]
        notes = [row.note, f"shares memory with {', '.join(sharers[:2])}" if sharers else ""]
        size = sum(blocks.values())
        cells = [
            row.name,
            row.shape,
            *live.facts(row.tensors),
            byte_size(size),
            ", ".join(filter(None, notes)),
        ]
        lines.append((size, cells))
    lines.sort(key=lambda line: -line[0])
    table = [["name", "shape", "dtype", "device", "memory", ""], *(cells for _, cells in lines[:MAX_ROWS])]
    total = ", ".join(f"{byte_size(size)} on {device}" for device, size in totals.most_common()) or "0 B"
    more = f"; {len(lines) - MAX_ROWS:,} smaller rows are left out" if len(lines) > MAX_ROWS else ""
    return markup.stacked(markup.table(table, numeric=[4]), markup.note(f"{total} in all{more}"))


def _matches(name: str, pattern: str) -> bool:
    """Brackets are part of names here, as in `batch[0]`."""
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]")) or name.startswith(f"{pattern}[")


def _rows(name: str, value: Any, in_detail: bool) -> Iterator[_Holding]:
    found = list(itertools.islice(_holdings(name, value, MAX_DEPTH), MAX_ITEMS))
    found = [(path, item) for path, item in found if item is not None]
    loose = [item for _, item in found if is_tensor(item)]
    if len(loose) > MAX_LISTED_ITEMS:
        shapes = {live.shape_of(tensor) for tensor in loose}
        shape = f"{len(loose):,} × {shapes.pop()}" if len(shapes) == 1 else f"{len(loose):,} tensors"
        yield _Holding(name, shape, loose, _graph_note(loose))
        found = [(path, item) for path, item in found if not is_tensor(item)]
    for path, item in found:
        if is_tensor(item):
            yield from _tensor_rows(path, item)
        elif is_module(item):
            yield from _module_rows(path, item, in_detail)
        elif state := _optimizer_state(item):
            yield _Holding(path, f"{len(state):,} tensors", state, f"state of {type(item).__name__}")


def _holdings(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Tensors, modules and optimizers, and None for each other thing, so that the search can be bounded."""
    kind = type(value)
    if is_tensor(value) or is_module(value) or issubclass(kind, torch.optim.Optimizer):
        yield name, value
        return
    yield name, None
    if not depth:
        return
    if issubclass(kind, (list, tuple)):
        items = list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value)
        for index, item in enumerate(items):
            yield from _holdings(f"{name}[{index}]", item, depth - 1)
    elif issubclass(kind, dict):
        for key, item in dict.items(value):
            yield from _holdings(f"{name}[{repr(key) if type(key) in (str, int) else '…'}]", item, depth - 1)
    elif issubclass(kind, torch.utils.data.TensorDataset):
        yield from _holdings(f"{name}.tensors", stored_attribute(value, "tensors"), depth - 1)


def _tensor_rows(name: str, tensor: Tensor) -> Iterator[_Holding]:
    yield _Holding(name, live.shape_of(tensor), [tensor], _graph_note([tensor]))
    if (gradient := live.gradient_of(tensor)) is not None:
        yield _Holding(f"{name}.grad", live.shape_of(gradient), [gradient])


def _module_rows(name: str, module: Any, in_detail: bool) -> Iterator[_Holding]:
    members = dict(live.tensors_of(module, f"{name}."))
    if in_detail:
        for path, tensor in members.items():
            yield from _tensor_rows(path, tensor)
    if members:
        gradients = [found for tensor in members.values() if (found := live.gradient_of(tensor)) is not None]
        note = type(module).__name__ + (", with gradients" if gradients else "")
        yield _Holding(
            name, f"{live.parameter_count(module):,} parameters", [*members.values(), *gradients], note
        )


def _optimizer_state(optimizer: Any) -> list[Tensor]:
    state = stored_attribute(optimizer, "state")
    return [item for _, item in _holdings("", state, MAX_DEPTH) if is_tensor(item)]


def _graph_note(tensors: Sequence[Tensor]) -> str:
    """The graph behind a result can hold far more than the result."""
    return "has a graph" if any(map(live.has_graph, tensors)) else ""
