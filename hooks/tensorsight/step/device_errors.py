"""After a device-side assert every call on the device fails, ours too. Only the host can tell anything."""

from __future__ import annotations

import re

import torch

from tensorsight.capture import frames
from tensorsight.step.tape import Entry
from tensorsight.trace import text
from tensorsight.trace.records import Crash

MAX_NAMED = 6

_DEVICE_ERROR = re.compile(r"(CUDA|HIP) error: (?!out of memory)|device-side assert")
_CHECKS_VALUES = re.compile(
    r"cross_entropy|nll_loss|multinomial|embedding|gather|scatter|index|item__|one_hot"
)


def is_device_error(error: BaseException) -> bool:
    is_typed = isinstance(error, getattr(torch, "AcceleratorError", ())) and "out of memory" not in str(error)
    return is_typed or (isinstance(error, RuntimeError) and bool(_DEVICE_ERROR.search(str(error))))


def describe(error: BaseException, step: int, unchecked: list[Entry], stack: frames.Stack) -> Crash:
    """`unchecked` has run since the device last answered. `stack` is where the error came to light."""
    suspects = [
        entry for entry in unchecked if entry.is_call or entry.models or _CHECKS_VALUES.search(entry.name)
    ]
    places = ((entry.name, frames.innermost(entry.stack)) for entry in suspects)
    names = list(dict.fromkeys(f"{name} ({text.place(place)})" if place else name for name, place in places))
    message = str(error).strip().partition("\n")[0] + ". The device reports an error later than it happens"
    if names:
        message += f"; since it last answered, it was given {', '.join(names[-MAX_NAMED:])}"
    message += ". CUDA_LAUNCH_BLOCKING=1 makes the traceback exact"
    return Crash(step, type(error).__name__, message, frames.innermost(stack), stack=frames.locations(stack))
