"""Which functions an analysis has run, and which of them on inputs that were good enough."""

import ast

from ...dims import Dim
from ...syntax.outline import is_target
from ...values import Tensor, Unknown, Value
from ..core.frames import Frame
from ..core.machine import Machine
from ..core.path import Evidence
from ..python.functions import CONSTRUCTORS


class Coverage:
    def __init__(self, m: Machine) -> None:
        self._m = m
        self._seen = 0
        self._frames: dict[ast.AST, list[Frame]] = {}

    def frames(self, node: ast.AST) -> list[Frame]:
        for frame in self._m.log.frames[self._seen :]:
            if frame.function and not frame.original:
                self._frames.setdefault(frame.function.node, []).append(frame)
        self._seen = len(self._m.log.frames)
        return self._frames.get(node, [])

    def is_good(self, node: ast.AST, worst: Evidence = Evidence.FUNCTION) -> bool:
        return any(frame.root.evidence <= worst and _went_well(frame) for frame in self.frames(node))


def _went_well(frame: Frame) -> bool:
    assert frame.function
    if frame.function.name in CONSTRUCTORS:
        return not any(isinstance(value, Unknown) for value in frame.arguments.values())
    values = [
        value
        for node, value in frame.values or ()
        if isinstance(value, Tensor | Unknown) and (isinstance(node, ast.arg | ast.Return) or is_target(node))
    ]
    known = [_is_known(frame, value) for value in values]
    return not known or (known[0] and 2 * sum(known) >= len(known))


def _is_known(frame: Frame, value: Value) -> bool:
    return isinstance(value, Tensor) and all(
        isinstance(axis, Dim) for axis in frame.root.facts.shape(value.shape)
    )


def is_complete(frame: Frame) -> bool:
    """Whether what was learnt on the way explains every tensor of this call."""
    return frame.original is not None or all(
        _is_known(frame, value)
        for node, value in frame.values or ()
        if isinstance(value, Tensor | Unknown) and is_target(node)
    )
