"""Follows a value that a step inherited, as hidden state or in a codebook, into the step before.

That step runs again on weights that have been updated since, and with the damage taken out of whatever it
wrote to in place. So its op takes the blame only if the replay spoils exactly the elements that are spoiled
for real.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from tensorsight.capture import measure
from tensorsight.capture.structures import tensors_in
from tensorsight.nan.explain.provenance import Taint
from tensorsight.nan.replay.replay import Replay
from tensorsight.step.tape import Tape

NOTE = "the value was carried into the next step, so this one was replayed on newer weights"


def find_maker(replay: Replay, earlier: Tape, inherited: Tensor) -> Taint | None:
    """Call it while the replay of `earlier` is running."""
    replay.heal(inherited)
    replay.run_tape()
    spoiled = ~inherited.detach().isfinite()
    for tensor in _left_behind(replay, earlier):
        is_alike = measure.is_dense(tensor) and (tensor.shape, tensor.device) == (
            spoiled.shape,
            spoiled.device,
        )
        if is_alike and torch.equal(~tensor.detach().isfinite(), spoiled):
            taint = replay.taint_of(tensor)
            if taint is not None and taint.origin.how == "made":
                return taint
    return None


def _left_behind(replay: Replay, earlier: Tape) -> Iterator[Tensor]:
    for state in earlier.models():
        for module, _ in state.modules():
            yield from tensors_in(vars(module))
    for results in reversed(replay.results.values()):
        yield from results
