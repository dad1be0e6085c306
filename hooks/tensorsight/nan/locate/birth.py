"""Where bad data was made, as far as there is evidence: its sample fetched again, or a warning of NumPy's."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Subset

from tensorsight import torch_private
from tensorsight.capture import frames, measure
from tensorsight.capture.batches import Batch
from tensorsight.capture.objects import own_attributes
from tensorsight.capture.structures import Rebuilder
from tensorsight.nan.replay.errors import Abandoned
from tensorsight.nan.replay.replay import Replay
from tensorsight.step.held import buffer_types
from tensorsight.step.tape import Entry
from tensorsight.trace import text
from tensorsight.trace.records import Location, NanSource

_NUMPY_WARNING = re.compile(r"(invalid value|divide by zero|overflow) encountered in \w+( \w+)?")

Replays = Callable[[], contextlib.AbstractContextManager[Replay]]  # each of an empty tape, and running


def with_birth(source: NanSource, batches: tuple[Batch, ...], replays: Replays) -> NanSource:
    """For a source whose data was already bad when a model or a loss got it."""
    row = source.first_index[0] if source.first_index else 0
    rows = source.result.shape[:1] if source.result else ()
    for batch in (item for item in batches if (len(item.indices),) == rows):
        dataset, index = _unwrapped(batch.dataset() if batch.dataset else None, batch.indices[row])
        fetched = None
        with contextlib.suppress(Exception, Abandoned):
            fetched = _fetch_again(source, dataset, index, replays) if dataset is not None else None
        if fetched is not None or _is_spoiled_in(batch, row):
            home = "its data set" if dataset is None else type(dataset).__name__
            found = fetched or source
            cause = f"{source.cause}. That is sample {index!r} of {home}"
            return dataclasses.replace(
                found, cause=cause + found.cause.removeprefix(source.cause), sample=repr(index)
            )
    warnings = list(_numpy_warnings())
    if len({place for place, _ in warnings}) != 1:
        return source
    place, message = warnings[0]
    return dataclasses.replace(
        source, cause=f"{source.cause}. NumPy has warned at {text.place(place)}: {message}", born=place
    )


def _unwrapped(dataset: Any, index: Any) -> tuple[Any, Any]:
    while type(dataset) is Subset and type(index) is int:
        dataset, index = dataset.dataset, int(dataset.indices[index])
    return dataset, index


def _fetch_again(source: NanSource, dataset: Any, index: Any, replays: Replays) -> NanSource | None:
    """None if the sample is finite this time. Its `cause` has the source's, followed by what was seen."""
    complaints: list[tuple[Location | None, str]] = []

    def complain(kind: str, flag: int) -> None:
        own = tuple(site for site in frames.user_stack() if frames.is_own(site[0].co_filename))
        complaints.append((frames.innermost(own), f'NumPy met "{kind}"'))

    def fetch() -> Any:
        with contextlib.ExitStack() as stack:
            if numpy := sys.modules.get("numpy"):
                stack.enter_context(numpy.errstate(invalid="call", divide="call", over="call", call=complain))
            return dataset[index]

    with replays() as replay:
        sample = replay.traced(Entry("__getitem__", source.step, ()), fetch, (), {})
        parts: list[Any] = []
        Rebuilder((Tensor, *buffer_types()[1:]), parts.append)(sample)
        floats = [
            item if isinstance(item, Tensor) else torch.tensor(item) for item in parts if _is_float(item)
        ]
        taints = [taint for item in floats if (taint := replay.taint_of(item)) is not None]
    if not taints:
        return None
    origin = min(taints, key=lambda taint: taint.rank()).origin
    fix = origin.explanation.fix if origin.how == "made" else ""
    place, words = frames.innermost(origin.site.stack), origin.explanation.cause
    if origin.how != "made":
        place, words = complaints[0] if complaints else (None, "")
    if place is None:
        return source
    cause = f"{source.cause}, where {words} ({text.place(place)})"
    return dataclasses.replace(source, cause=cause, fix=fix or source.fix, born=place)


def _is_float(item: Any) -> bool:
    return isinstance(item, Tensor) or item.dtype.kind == "f"


def _is_spoiled_in(batch: Batch, row: int) -> bool:
    with torch_private.Unobserved():
        alive = [item for ref in batch.tensors if (item := ref()) is not None and measure.is_dense(item)]
        return any(
            item.shape[:1] == (len(batch.indices),) and not measure.is_finite(item[row]) for item in alive
        )


def _numpy_warnings() -> Iterator[tuple[Location, str]]:
    """Those that Python remembers having shown for the user's own files."""
    spaces = [own_attributes(module) for module in list(sys.modules.values())]
    spaces += [frame.f_globals for frame in frames.outward(sys._getframe())]
    for space in spaces:
        file, shown = space.get("__file__"), space.get("__warningregistry__")
        for key in list(shown) if shown and type(file) is str and frames.is_own(file) else ():
            if type(key) is tuple and len(key) == 3 and _NUMPY_WARNING.fullmatch(key[0]):
                yield (
                    Location(
                        frames.absolute(str(file)), key[2], code=linecache.getline(str(file), key[2]).strip()
                    ),
                    key[0],
                )
