"""Probes the outputs and losses that no backward comes for, as in validation and inference."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable

from torch import Tensor, nn

from tensorsight import torch_private
from tensorsight.capture import measure
from tensorsight.capture.readings import Reading
from tensorsight.step.step_check import probe
from tensorsight.step.tape import Entry, Probe
from tensorsight.torch_private import Unobserved

MAX_OUTPUTS = 8  # further ones are a cache or every layer's hidden state

_METRIC = re.compile(r"metric|accuracy|precision|recall|iou$|jaccard|dice|f1|auc$|confusion", re.IGNORECASE)


def is_loss(module: nn.Module) -> bool:
    return torch_private.is_loss_module(module) or "loss" in type(module).__name__.lower()


@functools.lru_cache(maxsize=256)
def _is_metric(bases: tuple[type, ...]) -> bool:
    """A score for each class is NaN for a class that did not occur."""
    return any(_METRIC.search(f"{base.__module__}.{base.__name__}") for base in bases)


def probe_outputs(entry: Entry, module: nn.Module, outputs: list[Tensor], *, scalars_only: bool) -> None:
    """Call it inside `without_function_modes`."""
    if not scalars_only or any(tensor.numel() == 1 for tensor in outputs):
        with Unobserved():
            _probe_each(entry, module, outputs, scalars_only=scalars_only)


def _probe_each(entry: Entry, module: nn.Module, outputs: list[Tensor], *, scalars_only: bool) -> None:
    of_loss, has_weights = is_loss(module), bool(entry.models[0].parameters)
    if not (of_loss or has_weights) and _is_metric(type(module).__mro__):
        return
    for position, tensor in enumerate(outputs[: 1 if of_loss else MAX_OUTPUTS]):  # a loss may add statistics
        if measure.floats_of(tensor) is None:
            continue
        # A metric may well be NaN, and a loss for each element may yet be masked.
        is_wanted = of_loss or has_weights if tensor.numel() == 1 else not (of_loss or scalars_only)
        if is_wanted and (reading := probe(tensor)) is not None:
            entry.probes = [*entry.probes, Probe(position, reading, of_loss)]


def readings(entries: Iterable[Entry]) -> list[Reading]:
    return [item.reading for entry in entries for item in entry.probes]


def is_spoiled(item: Probe) -> bool:
    """An output with some -inf may be masked logits, and a lone one the score of something impossible."""
    values = item.reading.values
    greatest = values[-1] if values else 0.0
    return not math.isfinite(greatest) and (item.is_loss or greatest != -math.inf or len(values) > 1)
