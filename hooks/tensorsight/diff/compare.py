"""Goes through the steps that two runs share, by the best evidence that both have of each."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from tensorsight.diff import by_statistics, settings
from tensorsight.diff.by_checksums import ChecksumWalk, Pair, pairs_of
from tensorsight.diff.parting import Parting
from tensorsight.diff.settings import SettingChange
from tensorsight.diff.sides import LayerKey, Side
from tensorsight.diff.tolerance import FLOAT32, Tolerance
from tensorsight.trace.lines import TraceError
from tensorsight.trace.records import Sample


@dataclass(frozen=True)
class RunComparison:
    a: Side
    b: Side
    first: Parting | None
    agreed: list[int]  # the steps that were compared and found the same
    noise: float  # the largest difference that was put down to rounding
    inputs: dict[str, bool]  # whether "the data", "the initial weights" and so on agree, where that is known
    changes: list[SettingChange]


def compare(a: Side, b: Side) -> RunComparison:
    """Find where two runs part. Raises TraceError if they have no step in common."""
    b.match_models(a)
    changed, pairs = settings.changed_layers(a, b), pairs_of(a, b)
    search = _Search(a, b, pairs, set(changed))
    if not search.steps:
        raise TraceError(f"{a.name} and {b.name} have recorded no step in common, so nothing can be compared")
    first = search.first()
    changes = settings.changes_in_setup(a, b) + settings.changes_in_layers(a, b, changed)
    agreed = [step for step in search.steps if first is None or step < first.step]
    return RunComparison(a, b, first, agreed, search.tolerance.noise, _inputs(pairs, search.summed), changes)


class _Search:
    """Compares step after step: by checksums, else by sampled statistics, else by the curves."""

    def __init__(self, a: Side, b: Side, pairs: dict[int, list[Pair]], changed: set[LayerKey]) -> None:
        self.tolerance = Tolerance()
        self._sides, self._pairs = (a, b), pairs
        self._walk = ChecksumWalk(a, self.tolerance, changed)
        mine, theirs = ({point.step: point for point in side.history.points()} for side in self._sides)
        self._points = {step: (point, theirs[step]) for step, point in mine.items() if step in theirs}
        self._has_curve = bool(mine or theirs)
        keys = set(a.history.index.keys) & set(b.history.index.keys)
        trains = self._has_curve or any(key.is_training for key in keys)
        self._sampled = {key.step: key for key in keys if key.is_training == trains}
        # A step's checksums may all be of calls that it did not train on, such as an agent's acting.
        self.summed = {
            step
            for step, found in pairs.items()
            if step not in self._points or any(pair.a.name == "the loss" for pair in found)
        }
        self.steps = sorted({*pairs, *self._points, *self._sampled})

    def first(self) -> Parting | None:
        for step in self.steps:
            if (found := self._in_step(step)) is not None:
                return self._with_onset(found)
        return None

    def _in_step(self, step: int) -> Parting | None:
        if found := self._walk.first_among(self._pairs.get(step, [])):
            return found
        gaps = list(by_statistics.points_differ(*self._points[step])) if step in self._points else []
        was_exact, is_summed = not self.tolerance.noise, step in self.summed
        amplifies = step > self.steps[0] and not is_summed and not was_exact
        # A sample is of any one of a step's batches. So only the curve shows whether two should agree.
        may_differ = any(size > (0 if was_exact else FLOAT32) for *_, size in gaps) or not self._has_curve
        if may_differ and not is_summed and (samples := self._samples(step)):
            trial = dataclasses.replace(self.tolerance)
            found = by_statistics.first_in_layers(self._sides, samples, trial, amplifies=amplifies)
            if found and found.cause != "drift":
                return found
            self.tolerance.least = trial.least
        for phase, what, size in gaps:
            if (verdict := self.tolerance.judge(size, amplifies=amplifies or not was_exact)) != "same":
                cause = "drift" if verdict == "drift" else "unknown"
                note = "the layer is not known: the runs did not both measure their layers where they part"
                return Parting(step, None, phase, cause, what, size, note=note * (cause != "drift"))  # type: ignore[arg-type]
        is_next_summed = any(pair.a.kind == "weight" for pair in self._pairs.get(step + 1, []))
        if gaps and not (self.tolerance.noise or is_next_summed) and (samples := self._samples(step)):
            return by_statistics.first_in_update(self._sides, samples)
        return None

    def _samples(self, step: int) -> tuple[Sample, Sample] | None:
        if (key := self._sampled.get(step)) is None:
            return None
        a, b = (side.history.sample(key) for side in self._sides)
        return (a, b) if a and b else None

    def _with_onset(self, found: Parting) -> Parting:
        if (onset := self._walk.onset) is None or found.note:
            return found
        layer = self._sides[0].label(onset.a.model, onset.a.module) or "the loop"
        note = f"differences as small as rounding errors begin earlier, at step {onset.step:,} in {layer}"
        return dataclasses.replace(found, note=note)


def _inputs(steps: dict[int, list[Pair]], summed: set[int]) -> dict[str, bool]:
    """Whether the first data and the weights agree. `summed` has the steps whose training was compared."""
    weighed = [step for step in sorted(steps) if any(pair.a.kind == "weight" for pair in steps[step])]
    first = min(steps, default=-1)
    groups = {"the first data": [pair for pair in steps.get(first, []) if pair.a.kind == "data"]}
    for step in dict.fromkeys([*weighed[:1], *weighed[-1:]]):
        name = "the initial weights" if step == 0 else f"the weights at step {step:,}"
        groups[name] = [pair for pair in steps[step] if pair.a.kind == "weight"]
    agree = {
        name: all(pair.difference <= FLOAT32 for pair in pairs) for name, pairs in groups.items() if pairs
    }
    if first not in summed and agree.get("the first data"):
        del agree["the first data"]
    return agree
