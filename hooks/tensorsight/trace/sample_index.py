"""Which samples make up the table of a step, worked out without decoding any.

One step seldom runs every model, so a table takes each model's layers from a sample of its own.
"""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tensorsight.trace.records import Layer

LOOK_BACK = 16  # over so many of a model's samples, for a step that trained it
EVERY_MODEL = -1  # stands for those of a sample that does not list them

_START = re.compile(rb'\{"type":"(sample|inference)","step":(\d{1,18}),"time":(\d{1,18}\.\d+),')
_IDS = rb"\[(\d{1,9}(?:,\d{1,9})*)\]"
_END = re.compile(rb',"models":%s(?:,"untrained":%s)?(?:,"inference":true)?\}\r?\n' % (_IDS, _IDS))


class SampleKey(NamedTuple):
    step: int
    is_training: bool  # so inference sorts before the training of the same step, as it ran


class SampleFacts(NamedTuple):
    present: tuple[int, ...]
    untrained: tuple[int, ...]
    time: float


def indexed(line: bytes) -> tuple[SampleKey, SampleFacts] | None:
    """For a sample as our writer spells it, from the two ends of its line."""
    if (start := _START.match(line)) is None or not line.endswith((b"}\n", b"}\r\n")):
        return None
    end = _END.fullmatch(line, max(line.rfind(b',"models":[', max(len(line) - 4096, 0)), 0))
    ids = [
        tuple(map(int, group.split(b","))) if group else () for group in (end.groups() if end else (b"", b""))
    ]
    return SampleKey(int(start[2]), start[1] == b"sample"), SampleFacts(ids[0], ids[1], float(start[3]))


class SampleIndex:
    """The samples of each model, in order."""

    def __init__(self, samples: Mapping[SampleKey, SampleFacts], layers: Mapping[int, Layer]) -> None:
        self.models, self._layers, self.keys = samples, layers, sorted(samples)
        self._steps: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))  # inference first
        # Until training begins, steps count calls. Those would later pass for the latest.
        self._training = [key.step for key in self.keys if key.is_training]
        first = next((key for key in self.keys if key.is_training), None)
        for key in self.keys:
            if first and not key.is_training and key > first and samples[key].time < samples[first].time:
                continue
            for model in samples[key].present or (EVERY_MODEL,):
                self._steps[model][key.is_training].append(key.step)

    def steps(self) -> list[int]:
        """Those with a training sample; in a run without any, those with an inference sample."""
        return list(self._training) or [key.step for key in self.keys]

    def table(self, step: int | None, *, inference: bool = False) -> dict[int, SampleKey]:
        """The sample to show for each model that has run by `step`, and was not rebuilt by then.

        Modules without parameters come last, and are left out beside training if they took no part in it.
        """
        shown: dict[str, list[tuple[int, SampleKey, int]]] = defaultdict(list)
        last_training = max([0, *_up_to(self._training, step)])
        for model, (inferred, trained) in self._steps.items():
            recent = [] if inference else [SampleKey(at, True) for at in _up_to(trained, step)]
            recent += [
                SampleKey(at, False) for at in _up_to(inferred, last_training if recent else step)[-1:]
            ]
            if not recent:
                continue
            # Its latest of a step that trained it; else, as for a target network, its latest during training.
            own = [key for key in recent if key.is_training and model not in self.models[key].untrained]
            layer, first = self._layers.get(model), min(inferred[:1] + trained[:1])
            namesakes = shown[layer.variable or layer.cls if layer else ""]
            namesakes[:] = [each for each in namesakes if each[2] >= first]
            namesakes.append((model, max(own or recent), max(recent).step))
        found = {model: key for namesakes in shown.values() for model, key, _ in namesakes}
        bare = {model for model in found if model in self._layers and not self._layers[model].parameters}
        if any(key.is_training for key in found.values()):
            found = {model: key for model, key in found.items() if model not in bare or self._steps[model][1]}
        return {model: found[model] for model in sorted(found, key=lambda model: (model in bare, model))}


def _up_to(steps: list[int], step: int | None) -> list[int]:
    end = len(steps) if step is None else bisect.bisect_right(steps, step)
    return steps[max(end - LOOK_BACK, 0) : end]
