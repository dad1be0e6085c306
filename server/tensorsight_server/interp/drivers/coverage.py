"""Which functions an analysis has run, and which of them on inputs that were good enough."""

import ast
from functools import cache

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
        self._scripted: dict[ast.AST, list[Frame]] = {}
        self._went_well = cache(_went_well)
        self._counted: set[ast.AST] = set()
        self._frames: dict[ast.AST, list[Frame]] = {}

    def frames(self, node: ast.AST) -> list[Frame]:
        """The calls that count. Where shapes are shown, a script's do only if they leave nothing to name."""
        for frame in self._m.log.frames[self._seen :]:
            if frame.function and not frame.original:
                is_scripted = frame.root.evidence is Evidence.SCRIPT or frame.root.is_foreign
                (self._scripted if is_scripted else self._frames).setdefault(frame.function.node, []).append(
                    frame
                )
        self._seen = len(self._m.log.frames)
        if node in self._scripted and node not in self._counted:
            self._counted.add(node)
            if self._m.only_reports or all(map(is_in_own_names, self._scripted[node])):
                self._frames[node] = self._scripted[node] + self._frames.get(node, [])
        return self._frames.get(node, [])

    def has_run(self, node: ast.AST) -> bool:
        return bool(self.frames(node)) or node in self._scripted

    def is_good(self, node: ast.AST, worst: Evidence = Evidence.FUNCTION) -> bool:
        return any(frame.root.evidence <= worst and self._went_well(frame) for frame in self.frames(node))


def is_in_own_names(frame: Frame) -> bool:
    """Whether the file's own script made the call, and knew every size."""
    return not frame.root.is_foreign and not any(
        isinstance(axis, Dim) and axis.is_unknown
        for node, value in frame.values or ()
        if isinstance(value, Tensor) and is_target(node)
        for axis in frame.root.facts.shape(value.shape)
    )


def _went_well(frame: Frame) -> bool:
    assert frame.function
    if frame.function.name in CONSTRUCTORS:
        return not any(isinstance(value, Unknown) for value in frame.arguments.values())
    values = [
        value
        for node, value in frame.values or ()
        if type(value) in (Tensor, Unknown) and (type(node) in (ast.arg, ast.Return) or is_target(node))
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
