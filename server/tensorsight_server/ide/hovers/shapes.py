"""The shapes of one file: what inference says, joined with what a run saw."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tensorsight_server.ide.common import wording
from tensorsight_server.ide.common.records import Description
from tensorsight_server.ide.hovers import hover, observed_hover
from tensorsight_server.ide.hovers.tensor_facts import Where, line_in
from tensorsight_server.ide.observed.naming import Named, Naming
from tensorsight_server.ide.observed.observation import Observation, Sighting
from tensorsight_server.interp import Analysis, Instance, Role, ShapeEntry
from tensorsight_server.syntax.spans import Span
from tensorsight_server.values import Tensor

_ROLES = {"target": Role.TARGET, "parameter": Role.PARAMETER, "return": Role.RETURN}


class Declared(NamedTuple):
    """An assigned name, a parameter, a returned value or a stage of a Sequential. A guess ends in `?`."""

    span: Span
    role: Role
    label: str
    shape: str
    entry: ShapeEntry | None


class Shapes:
    def __init__(self, analysis: Analysis, observation: Observation | None) -> None:
        self.analysis, self.observation = analysis, observation
        self._namings: dict[int, Naming] = {}

    def describe(self, line: int, column: int, where: Where | None = None) -> Description | None:
        where = where or partial(line_in, self.analysis.source.path)
        entry, observation = self.analysis.at(line, column), self.observation
        run = observation.label if observation else ""
        sighting = observation.at(line, column) if observation else None
        if sighting and entry and entry.span != sighting.span and _encloses(sighting.span, entry.span):
            sighting = None  # `self.fc` within `self.fc.weight`
        if entry and observation and observation.is_current and not sighting:
            return self._beside_run(entry, observation, where)
        if observation is None or sighting is None:
            return hover.describe(entry, where, run) if entry else None
        label = hover.shortened(self.analysis.source.excerpt(sighting.span))
        if observation.is_current:
            return observed_hover.current(sighting, label, self._named(sighting, borrow=True), run, where)
        is_same = entry and (entry.span == sighting.span or entry.role is Role.RETURN)
        inferred = hover.describe(entry, where, run) if entry and is_same else None
        return observed_hover.outdated(sighting, label, inferred, run)

    def declared(self, lines: range | None = None) -> list[Declared]:
        """Those of which something is known, in source order. `lines` are where they end."""
        found = {
            (entry.span, entry.role): Declared(
                entry.span,
                entry.role,
                entry.label,
                f"{wording.summary(entry.value)}{'?' if entry.guess else ''}",
                entry,
            )
            for entry in self.analysis.entries(roles=[*_ROLES.values(), Role.STAGE], lines=lines)
            if wording.says_something(entry.value)
        }
        for sighting in (
            self.observation.sightings if self.observation and self.observation.is_current else ()
        ):
            if (role := _ROLES.get(sighting.variable.role)) and (
                lines is None or sighting.span.line in lines
            ):
                named = self._named(sighting, borrow=False)
                span = named.inferred.span if named.inferred else sighting.span
                found.pop((span, role), None)
                if named.dims != ["..."] and (named.inferred or role is not Role.RETURN):
                    found[span, role] = Declared(
                        span, role, self.analysis.source.excerpt(span), str(named), named.inferred
                    )
        return sorted(found.values(), key=lambda each: (each.span.end_line, each.span.end_column))

    def _beside_run(self, entry: ShapeEntry, observation: Observation, where: Where) -> Description | None:
        """For an expression, which runs do not record. The script's sizes give way if the run had others."""
        functions = {id(sighting.peers): sighting for sighting in observation.sightings}.values()
        instances = tuple(each for each in entry.instances if not each.from_script)
        if instances == entry.instances or not any(self._naming(each).departs for each in functions):
            return hover.describe(entry, where, observation.label)
        own = next((naming for naming in map(self._naming, functions) if naming.is_of(entry.function)), None)
        if own and isinstance(entry.value, Tensor) and not any(each.from_run for each in instances):
            instances += tuple(Instance(each, None, False, True) for each in own.in_each_call(entry.value))
        found = hover.describe(replace(entry, instances=instances), where, observation.label)
        if found and not any(each.from_run for each in instances):
            found.lines.append(f"Inferred for the script's defaults; sizes differed in {observation.label}.")
        return found

    def _named(self, sighting: Sighting, *, borrow: bool) -> Named:
        return self._naming(sighting).named(sighting, borrow=borrow)

    def _naming(self, sighting: Sighting) -> Naming:
        if id(sighting.peers) not in self._namings:
            self._namings[id(sighting.peers)] = Naming(sighting.peers, self.analysis)
        return self._namings[id(sighting.peers)]


def _encloses(outer: Span, inner: Span) -> bool:
    return outer[:2] <= inner[:2] and inner[2:] <= outer[2:]
