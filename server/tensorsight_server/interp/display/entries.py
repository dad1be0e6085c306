"""Turns the calls of one function into an entry for each of its expressions."""

import ast
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import cast

from ...dims import Dim
from ...syntax.mentions import mentions
from ...syntax.outline import FunctionNode, is_target, parameters
from ...syntax.source import Positioned, Source
from ...syntax.spans import FileSpan, Span
from ...values import Int, Tensor, Value, substitute
from ..core.frames import Frame
from ..core.objects import MODULE, Object
from ..core.path import Evidence
from ..core.results import Instance, Role, ShapeEntry
from ..heuristics.guesses import works_on_images
from ..heuristics.known_names import usual_axes
from ..heuristics.shape_comments import stated_shapes
from ..python.module_tree import describe_module
from .choosing import Chooser, Observation, tier_of
from .generalise import MAX_CALLS, Generaliser
from .lettering import Lettering
from .naming import Namer, sizes_in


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
        self._generals: dict[ast.AST, tuple[Value, Generaliser, Frame, bool]] = {}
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
    def _chooser(self) -> Chooser:
        return Chooser(self.frames or [frame for _, frame, _ in self.stages])

    @cached_property
    def _lettering(self) -> Lettering:
        function = self.frames[0].function if self.frames else None
        declared = {alias.name for frame in self.frames for alias in frame.aliases}
        variables = mentions(function.node).names if function else ()
        return Lettering(variables, declared, on_images=bool(function and works_on_images(function)))

    @cached_property
    def _stated(self) -> dict[ast.AST, list[str]]:
        """What comments and well-known names call the axes of targets and parameters."""
        if self.function is None:
            return {}
        usual = {node: usual_axes(node.arg) for node, _ in parameters(self.function)}
        return {node: axes for node, axes in usual.items() if axes} | stated_shapes(
            self.function, self.source
        )

    @cached_property
    def _declared(self) -> Iterator[ast.AST]:
        """Those that have yet to be given their names, first those for which a comment has some."""
        nodes = [
            node
            for node, observations in self.seen.items()
            if self.role(node) in _DECLARING and not isinstance(observations[0][1], Object)
        ]
        return iter(sorted(nodes, key=self._order))

    def _order(self, node: ast.AST) -> int:
        if node in self._stated:
            return 1 if isinstance(node, ast.arg) else 0
        return 3 if self._is_matrix_input(node) else 2

    def _is_matrix_input(self, node: ast.AST) -> bool:
        """Its last axis may be a length or a width. What is made from it tells better."""
        frame, value = self.seen[node][0]
        is_input = isinstance(node, ast.arg) and isinstance(value, Tensor)
        return is_input and len(frame.root.facts.shape(cast(Tensor, value).shape)) == 2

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
        value, generaliser, frame, is_confirmed = self._general(node)
        span = self.span(node)
        leaves = [leaf for dim, _ in sizes_in(value) for leaf in dim.names()]
        labels = {leaf.label for leaf in leaves}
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
            tuple(leaf.label for leaf in leaves if leaf.label and self._lettering.is_letter(leaf)),
            formulas,
            None if is_confirmed else frame.root.guess,
            frame.root.takes_defaults and frame.root.evidence > Evidence.RUN and not is_confirmed,
        )

    def _namer(self, frame: Frame) -> Namer:
        if frame not in self._namers:
            self._namers[frame] = Namer(frame, self._namer(frame.original) if frame.original else None)
        return self._namers[frame]

    def _general(self, node: ast.AST) -> tuple[Value, Generaliser, Frame, bool]:
        if node not in self._generals:
            best, is_confirmed = self._chooser.best(node, self.seen[node])
            frame = best[0][0]
            best = _distinct(best)
            key = tier_of(frame.original or frame)
            generaliser = self._generalisers.setdefault(key, Generaliser(self._lettering))
            value = best[0][1]
            if isinstance(value, Object):
                general = self._module(value, frame)
            else:
                general = generaliser.value(
                    [(self._namer(call), seen) for call, seen in best], self._stated.get(node, ())
                )
            self._generals[node] = general, generaliser, frame, is_confirmed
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
