"""Replays the step of a sudden spike, for its layers' statistics and for each sample's share of the loss."""

from __future__ import annotations

import copy
import gc
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tensorsight import torch_private
from tensorsight.capture import measure, signals
from tensorsight.capture.patches import Patches
from tensorsight.capture.readings import read
from tensorsight.capture.structures import tensors_in
from tensorsight.health.base import Health
from tensorsight.nan.replay.errors import Abandoned
from tensorsight.nan.replay.replay import Replay, require_replayable
from tensorsight.sampling.sampling import rows_of
from tensorsight.spikes.growth import size
from tensorsight.step.step_check import BackwardCheck
from tensorsight.step.tape import Entry, Tape, ancestors
from tensorsight.step.traits import traits_of
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import LayerSample

MAX_CULPRITS, MOST = 3, 0.8  # so few samples are to blame if they have this share of the loss
OUTLYING = 10
TOLERANCE = 1e-2


class Replayed(NamedTuple):
    rows: list[LayerSample]
    losses: list[float]  # of each sample. Empty if the loss cannot be taken apart


def replay_step(health: Health, patches: Patches, check: BackwardCheck) -> Replayed | None:
    """None if the step cannot be run again, or gives another loss."""
    if (tape := check.tape) is None or (backward := check.entry) is None:
        return None
    sampler = health.sampling.new_sampler()
    try:
        require_replayable(health.layers, is_on=health.options.replay)
        with signals.held():
            replay = Replay(tape, health.layers, sampler, "forward")
            with replay.running(patches, health.lifecycle.publish):
                replay.run_tape(backward)
                loss = sum(float(item.detach()) for item in tensors_in(replay.arguments(backward)[0][0]))
                losses = _losses_by_sample(replay, tape, backward)
            with Unobserved():
                read(sampler.readings())
            sampler.close()
            del replay
            gc.collect()  # the replay's tensors take memory
    except (Abandoned, Exception) as error:  # running out of memory, above all
        if signals.raised_by_handler(error):
            raise
        return None
    is_same = any(
        math.isclose(loss / scale, check.loss or 0, rel_tol=TOLERANCE) for scale in (1, check.scale or 1)
    )
    return Replayed(rows_of(sampler, check), losses) if is_same else None


def _losses_by_sample(replay: Replay, tape: Tape, backward: Entry) -> list[float]:
    """By the reduction that gives the largest term of the loss."""
    used = ancestors(backward.parents, differentiable=True)
    samples = next((entry.batch_size for entry in tape.entries if entry.is_call and entry in used), 1)
    reductions = [entry for entry in used if entry.returns_scalar and len(replay.results.get(entry, ())) == 1]
    for entry in sorted(reductions, key=lambda entry: -abs(float(replay.result(entry, 0).detach()))):
        if (terms := _terms_of(replay, entry)) is not None and terms.numel() > 1:
            is_by_sample = len(terms) == samples or (
                terms.dim() == 1 and len(terms) % samples == 0 and _is_batch_first(tape)
            )
            return terms.detach().float().abs().reshape(samples, -1).sum(1).tolist() if is_by_sample else []
    return []


def _is_batch_first(tape: Tape) -> bool:
    sizes = {len(batch.indices) for batch in tape.batches.latest[:1]}
    return sizes == {next(entry.batch_size for entry in tape.entries if entry.is_call)}


def _terms_of(replay: Replay, entry: Entry) -> Tensor | None:
    args, kwargs = replay.arguments(entry)
    function = entry.function
    if entry.is_call:
        if not torch_private.is_loss_module(module := entry.models[0].root) or module is None:
            return None
        (module := copy.copy(module)).reduction = "none"  # type: ignore[assignment]
        function = module.forward
    elif entry.name in ("mean", "sum"):
        return tensors_in(args)[0]
    elif (traits := traits_of(function)) and traits.is_loss and "reduction" in kwargs:
        kwargs = kwargs | {"reduction": "none"}
    else:
        return None
    with entry.modes.entered(), torch.no_grad():
        terms: Tensor = replay.traced(entry, function, args, kwargs)  # type: ignore[arg-type]
    return terms


def rows_to_blame(losses: list[float]) -> list[int]:
    """The few samples that make up most of the loss, if any do."""
    order, total = sorted(range(len(losses)), key=lambda at: -losses[at]), sum(losses)
    fewest = (order[:count] for count in range(1, min(MAX_CULPRITS, len(losses) // 4) + 1))
    return next((rows for rows in fewest if sum(losses[at] for at in rows) > MOST * total), [])


def describe(rows: list[int], losses: list[float], tape: Tape) -> dict[str, str]:
    """Their share of the loss, and what is unusual in their data."""
    if not rows:
        return {"samples": f"the loss is spread over the batch's {len(losses):,}"} if losses[3:] else {}
    share = sum(losses[at] for at in rows) / sum(losses)
    subject = f"rows {', '.join(map(str, rows))} have" if rows[1:] else f"row {rows[0]} has"
    words = f"of the batch's {len(losses):,}, {subject} {math.floor(share * 1000) / 10:g}% of the loss"
    with Unobserved():
        return {
            "samples": words + _in_data_set(rows, len(losses), tape),
            "data": next(_outliers(rows, len(losses), tape), ""),
        }


def _in_data_set(rows: list[int], samples: int, tape: Tape) -> str:
    """Only if a tensor of that very batch went into the step, since a trainer may have fetched ahead."""
    held = {id(item.tensor) for entry in tape.entries for item in entry.held}
    batches = [batch for batch in tape.batches.latest if len(batch.indices) == samples]
    for batch in batches:
        if any(id(reference()) in held for reference in batch.tensors):
            return (
                f": index {', '.join(repr(batch.indices[row]) for row in rows)} of the DataLoader's data set"
            )
    return ""


def _outliers(rows: list[int], samples: int, tape: Tape) -> Iterator[str]:
    others = [row for row in range(samples) if row not in rows]
    for entry in tape.entries:
        for values in (item.value for item in entry.held if item.batch_bytes):
            if (
                measure.numbers_of(values) is values
                and values.shape[:1] == (samples,)
                and not values.requires_grad
            ):
                ends = [[float(end) for end in measure.extremes(row)] for row in values]
                low, high = min(ends[row][0] for row in others), max(ends[row][1] for row in others)
                worst = max((end for row in rows for end in ends[row]), key=abs)
                if abs(worst) > OUTLYING * max(abs(low), abs(high)) > 0:
                    yield (
                        f"{entry.name} is given {size(worst)} there, and {size(low)}"
                        f" to {size(high)} in the other rows"
                    )
