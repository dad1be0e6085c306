"""Turns the calls of one function into an entry for each of its expressions."""

import ast
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import cast

from ...dims import Dim
from ...syntax.outline import FunctionNode, is_target
from ...syntax.source import Positioned, Source
from ...syntax.spans import FileSpan, Span
from ...values import Int, Tensor, Unknown, Value, substitute
from ..core.frames import Frame
from ..core.objects import MODULE, Object
from ..core.path import Evidence
from ..core.results import Instance, Role, ShapeEntry
from ..python.module_tree import describe_module
from .generalise import MAX_CALLS, Generaliser
from .naming import Namer, sizes_in

Observation = tuple[Frame, Value]


class Calls:
    """The calls of one function, or the runs of a file's top level."""

    def __init__(
        self, source: Source, function: FunctionNode | None, count: Callable[[Object], Dim | None]
    ) -> None:
        self._count = count  # of a module's parameters
        self.source = source
        self.function = function
        self.frames: list[Frame] = []
        self._namers: dict[Frame, Namer] = {}
        self._generalisers: dict[object, Generaliser] = {}
        self._generals: dict[ast.AST, tuple[Value, Generaliser, Frame]] = {}
        self.stages: list[tuple[ast.AST, Frame, Value]] = []

    @cached_property
    def seen(self) -> dict[ast.AST, list[Observation]]:
        seen: dict[ast.AST, list[Observation]] = {}
        for node, frame, value in self.stages:
            seen.setdefault(node, []).append((frame, value))
        for frame in self.frames:
            for node, value in frame.values or ():
                if not isinstance(value, Int) and not (isinstance(value, Object) and not value.is_a(MODULE)):
                    seen.setdefault(node, []).append((frame, value))
        return seen

    @cached_property
    def _declared(self) -> Iterator[ast.AST]:
        """Those that have yet to be given their names."""
        return (
            node
            for node, observations in self.seen.items()
            if self.role(node) in _DECLARING and not isinstance(observations[0][1], Object)
        )

    def role(self, node: ast.AST) -> Role:
        if self.stages:
            return Role.STAGE
        if is_target(node):
            return Role.TARGET
        return _ROLES.get(type(node), Role.EXPRESSION)

    def span(self, node: ast.AST) -> Span:
        span = self.source.span(cast(Positioned, node))
        return (
            Span(span.line, span.column, span.line, span.column + len(node.arg))
            if isinstance(node, ast.arg)
            else span
        )

    def entry(self, node: ast.AST) -> ShapeEntry:
        # Short names are given in one order, whichever entry is asked for first.
        while node not in self._generals and (known := next(self._declared, None)):
            self._general(known)
        value, generaliser, frame = self._general(node)
        span = self.span(node)
        labels = {name.label for dim, _ in sizes_in(value) for name in dim.names()}
        formulas = {label: formula for label, formula in generaliser.formulas.items() if label in labels}
        function = frame.function
        owner = function.scope.owner if function else None
        name = "" if function is None else f"{owner.name}.{function.name}" if owner else function.name
        instances = tuple(self._instances(node))
        return ShapeEntry(
            span,
            self.role(node),
            self.source.excerpt(span),
            name,
            value,
            instances,
            formulas,
            frame.root.guess,
            frame.root.takes_defaults and frame.root.evidence > Evidence.RUN,
        )

    def _namer(self, frame: Frame) -> Namer:
        if frame not in self._namers:
            self._namers[frame] = Namer(frame, self._namer(frame.original) if frame.original else None)
        return self._namers[frame]

    def _general(self, node: ast.AST) -> tuple[Value, Generaliser, Frame]:
        if node not in self._generals:
            tiers: dict[object, list[Observation]] = {}
            for frame, value in self.seen[node]:
                tiers.setdefault(_tier(frame), []).append((frame, value))
            best = _best(tiers) if len(tiers) > 1 else self.seen[node]
            frame = best[0][0]
            best = _distinct(best)
            key = _tier(frame.original or frame)
            generaliser = self._generalisers.setdefault(key, Generaliser())
            value = best[0][1]
            if isinstance(value, Object):
                general = self._module(value, frame)
            else:
                general = generaliser.value([(self._namer(call), seen) for call, seen in best])
            self._generals[node] = general, generaliser, frame
        return self._generals[node]

    def _module(self, module: Object, frame: Frame) -> Value:
        namer = self._namer(frame)
        return describe_module(module, self._count(module), lambda dim: namer.spell(dim) or Dim(dim.form))

    def _instances(self, node: ast.AST) -> Iterator[Instance]:
        observations = [pair for pair in self.seen[node] if pair[0].root.evidence is not Evidence.WHAT_IF]
        for frame, value in _distinct(observations, limit=len(observations)):
            evidence = frame.root.evidence
            shown = (
                describe_module(value, self._count(value), lambda dim: dim)
                if isinstance(value, Object)
                else substitute(value, frame.root.facts)
            )
            yield Instance(shown, _caller(frame), evidence is Evidence.SCRIPT, evidence is Evidence.RUN)


_ROLES = {
    ast.arg: Role.PARAMETER,
    ast.Return: Role.RETURN,
    ast.Name: Role.NAME,
    ast.Attribute: Role.ATTRIBUTE,
}
_DECLARING = (Role.PARAMETER, Role.TARGET, Role.RETURN, Role.STAGE)


def _tier(frame: Frame) -> object:
    """Calls from scripts are taken together, as are those from a run. Each other entry point stands alone."""
    return frame.root.evidence if frame.root.evidence <= Evidence.RUN else frame.root


def _best(tiers: dict[object, list[Observation]]) -> list[Observation]:
    """A run has sizes but no names for its inputs, so it comes last. What it contradicts is left out."""
    real = [value for _, value in tiers.get(Evidence.RUN, ()) if isinstance(value, Tensor) and value.dims]
    agreeing = [
        seen
        for key, seen in tiers.items()
        if not real or key is Evidence.RUN or any(_may_be(*pair, tensor) for pair in seen for tensor in real)
    ]
    return min(agreeing, key=lambda seen: (_vagueness(seen), seen[0][0].root.evidence))


def _may_be(frame: Frame, value: Value, real: Tensor) -> bool:
    shape = frame.root.facts.shape(value.shape) if isinstance(value, Tensor) else ()
    return len(shape) == len(real.shape) and all(
        isinstance(axis, Dim) and isinstance(size, Dim) and (axis.names() or axis.form == size.form)
        for axis, size in zip(shape, real.shape, strict=True)
    )


def _vagueness(seen: list[Observation]) -> int:
    def of(frame: Frame, value: Value) -> int:
        if isinstance(value, Unknown):
            return 100
        shape = frame.root.facts.shape(value.shape) if isinstance(value, Tensor) else ()
        if not all(isinstance(axis, Dim) for axis in shape):
            return 50 - len(shape)
        if frame.root.evidence is Evidence.RUN:
            return 20
        return sum(
            isinstance(axis, Dim) and not all(s.label or s.free for s in frame.root.facts.dim(axis).symbols())
            for axis in shape
        )

    return min(of(frame, value) for frame, value in seen[:8])


def _distinct(seen: list[Observation], limit: int = MAX_CALLS) -> list[Observation]:
    """Without the repeats that loops make. Past the limit, one call for each different shape is enough."""
    if len(seen) < 2:
        return seen
    per_call = len(seen) <= limit
    unique: dict[object, Observation] = {}
    for frame, value in seen:
        is_tensor = isinstance(value, Tensor)
        key = (
            (
                tuple(getattr(axis, "form", axis) for axis in value.shape),
                value.dtype,
                value.device,
                value.requires_grad,
            )
            if isinstance(value, Tensor)
            else id(value)
        )
        unique.setdefault((frame if per_call or not is_tensor else frame.root.evidence, key), (frame, value))
    return list(unique.values())


def _caller(frame: Frame) -> FileSpan | None:
    """The nearest call in another file, or else the call itself."""
    sites = [call.site.location for call in frame.stack() if call.site and call.site.location]
    path = frame.scope.module.path
    return next((site for site in sites if site.path != path), sites[0] if sites else None)
