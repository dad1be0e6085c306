"""Adds to the description of a crash what only a watch knows: the step's tape, and a replay of it."""

from __future__ import annotations

import contextlib
import dataclasses

from torch import nn

from tensorsight.capture.layers import Layers
from tensorsight.capture.patches import Patches
from tensorsight.crash import carried, out_of_memory
from tensorsight.crash.calls import failed_call
from tensorsight.crash.describe import with_call
from tensorsight.crash.in_place import ABOUT_IN_PLACE, StaleTensor
from tensorsight.crash.out_of_memory import EarlierSample
from tensorsight.crash.recent import RecentWrites
from tensorsight.crash.rerun import CrashReplay
from tensorsight.crash.scene import Scene
from tensorsight.nan.replay.errors import Abandoned
from tensorsight.options import Options
from tensorsight.step.events import Pass, RestPoint, Subscriber
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck
from tensorsight.torch_private import Unobserved
from tensorsight.trace.records import Crash


class CrashExplainer(Subscriber):
    """Completes the report of the error that ends a run. It subscribes itself.

    Make it before the `Judge`, who may find that a NaN was behind the error.
    """

    def __init__(self, layers: Layers, lifecycle: Lifecycle, patches: Patches) -> None:
        self._layers, self._lifecycle, self._patches = layers, lifecycle, patches
        self._tape, self._publish = lifecycle.tape, lifecycle.publish
        self._history, self._replays = RecentWrites(lifecycle.tape, lifecycle.counter), True
        self._sampled: EarlierSample | None = None
        lifecycle.publish.set(self)
        lifecycle.publish.set(self._history)

    def configured(self, options: Options, model: nn.Module | None) -> None:
        self._replays = options.replay

    def pass_sampled(self, current: Pass, check: BackwardCheck | None) -> None:
        if current.sampler is not None and current.sampler.saved.own:
            self._sampled = EarlierSample(current.step, current.sampler.saved.own)

    def out_of_memory(self, error: BaseException) -> Crash | None:
        """Describe a failed allocation. Call it before the step is let go of."""
        if not (scene := Scene(error)).users:
            return None
        sampler = self._lifecycle.passes.sampler
        outputs = [
            item for entry in self._tape.entries for ref in entry.outputs if (item := ref()) is not None
        ]
        step, saved = self._lifecycle.counter.current, sampler.saved if sampler else None
        return out_of_memory.describe(scene, step, self._layers, saved, self._sampled, outputs)

    def came_to_rest(self, rest: RestPoint) -> None:
        if rest.error is None or (crash := rest.crash) is None:
            return
        scene = Scene(rest.error)
        if ABOUT_IN_PLACE.search(scene.message):
            rest.crash = self._with_writer(crash, scene)
        elif carried.ABOUT_FREED_GRAPH.search(scene.message):
            with Unobserved():
                rest.crash = carried.explain(
                    crash, scene, self._tape, self._lifecycle.backwards, self._layers
                )
        else:
            rest.crash = self._with_all_operands(crash, scene)

    def _with_writer(self, crash: Crash, scene: Scene) -> Crash:
        with Unobserved():
            stale = StaleTensor(scene, self._layers)
            if (updated := stale.by_update(crash, self._history)) is not None:
                return updated
        try:
            replay = self._replay(scene)
            with Unobserved():
                if (found := replay.overwrite()) is not None:
                    return stale.by_op(crash, found)
            why = "no op of the replay made it"
        except Abandoned as reason:
            why = str(reason)
        return dataclasses.replace(crash, note=f"the line that wrote is not known: {why}")

    def _with_all_operands(self, crash: Crash, scene: Scene) -> Crash:
        with Unobserved():
            call = failed_call(scene)
        with contextlib.suppress(Abandoned):
            if not call.is_whole and (seen := self._replay(scene).failed_call()) is not None:
                with Unobserved():
                    return with_call(crash, call.as_replayed(*seen))
        return crash

    def _replay(self, scene: Scene) -> CrashReplay:
        replay = CrashReplay(self._tape, self._layers)
        try:
            replay.reproduce(scene.error, self._patches, self._publish, is_on=self._replays)
        except Exception as error:  # running out of memory, above all
            raise Abandoned(f"the replay failed with {type(error).__name__}") from None
        return replay
