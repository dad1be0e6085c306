"""What an error's traceback and graph tell by themselves, without a watch and without running anything."""

from __future__ import annotations

import dataclasses
import re

from tensorsight.capture.layers import Layers
from tensorsight.crash import indices, out_of_memory
from tensorsight.crash.calls import FailedCall, failed_call
from tensorsight.crash.carried import ABOUT_FREED_GRAPH
from tensorsight.crash.in_place import ABOUT_IN_PLACE, StaleTensor
from tensorsight.crash.probabilities import ABOUT_PROBABILITY, bad_probability
from tensorsight.crash.scene import Scene
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import Crash

_ABOUT_TENSORS = re.compile(
    r"shape|size|dimension|\bdims?\b|\d-?D\b|broadcast|channels|dtype|scalar ?type|device|subscript|stride"
    r"|input type|result type|weight type|not implemented for '|but (got|found)|values to unpack"
    r"|as indices|scalar outputs",
    re.IGNORECASE,
)
_KNOWN = (_ABOUT_TENSORS, indices.ABOUT_RANGE, ABOUT_PROBABILITY, ABOUT_IN_PLACE, ABOUT_FREED_GRAPH)


def scene_of(error: BaseException | None) -> Scene | None:
    """The scene of an error that may be about tensors and passed through the user's code, else None."""
    if not isinstance(error, (RuntimeError, ValueError, IndexError, TypeError, AssertionError)):
        return None
    if not (any(pattern.search(str(error)) for pattern in _KNOWN) or out_of_memory.is_out_of_memory(error)):
        return None
    scene = Scene(error)
    return scene if scene.users else None


def describe_crash(error: BaseException | None, step: int, layers: Layers) -> Crash | None:
    """The report for an error, or None if there is nothing to add to its traceback."""
    if (scene := scene_of(error)) is None:
        return None
    if out_of_memory.is_out_of_memory(error):
        return out_of_memory.describe(scene, step, layers)
    crash = scene.crash(step, layers)
    with Unobserved():
        if ABOUT_IN_PLACE.search(scene.message):
            return StaleTensor(scene, layers).described(crash)
        if ABOUT_FREED_GRAPH.search(scene.message):
            return crash
        crash = with_call(crash, failed_call(scene))
    return crash if crash.operands or crash.made_from else None


def with_call(crash: Crash, call: FailedCall) -> Crash:
    """Add the op, its operands and any bad value to a report. Call it inside `Unobserved`."""
    is_about_index = indices.ABOUT_RANGE.search(crash.message)
    bad = indices.bad_index(call) if is_about_index else bad_probability(call, crash.message)
    crash = call.described(crash)
    return dataclasses.replace(crash, cause=bad.cause, fix=bad.fix) if bad else crash
