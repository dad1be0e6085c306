"""Describes an error about tensors in a cell that nobody was watching."""

from __future__ import annotations

from tensorsight.capture import frames
from tensorsight.capture.layers import Layers
from tensorsight.capture.objects import is_module
from tensorsight.crash.describe import describe_crash
from tensorsight.trace.records import Crash


def describe_error(error: BaseException) -> Crash | None:
    layers = Layers(lambda layer: None)
    for entry in frames.traceback_entries(error):
        frame = entry.tb_frame
        if frame.f_code.co_name == "forward" and is_module(frame.f_locals.get("self")):
            layers.identify(frame.f_locals["self"])  # names the layers inside the outermost model
            break
    return describe_crash(error, 0, layers)
