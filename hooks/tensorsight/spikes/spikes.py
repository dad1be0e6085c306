"""Follows the loss of every backward pass, reports a spike or a divergence, and does what `on_spike` asks."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable

from torch import nn
from torch.optim import Optimizer

from tensorsight.capture import frames
from tensorsight.capture.backward import Backward
from tensorsight.capture.batches import Batch
from tensorsight.capture.patches import Args, Kwargs, Patches
from tensorsight.capture.weak import WeakIdMap, weak_or_none
from tensorsight.console import say
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.inputs import InputScale
from tensorsight.health.sites import Site
from tensorsight.health.updates import rate_of
from tensorsight.nan.replay.debugger import Debugger
from tensorsight.options import SpikeError
from tensorsight.spikes import advice, culprits, growth
from tensorsight.spikes.course import DIVERGED, JUMP, LASTING, LossCourse, Verdict
from tensorsight.spikes.growth import Peaks, size
from tensorsight.step.events import MAX_REPEATS, Leeway, Repeat, Update
from tensorsight.step.readback import MAX_CHECKS
from tensorsight.step.saving import save_batch
from tensorsight.step.step_check import BackwardCheck
from tensorsight.step.tape import Entry, ancestors
from tensorsight.trace import text
from tensorsight.trace.records import Finding, LayerSample, NanSource

MIN_BATCH = 8  # for its loss to mean much
MAX_SAMPLES = 16  # of the layers, kept from before a rise and from during it
MAX_CALLS = 4096
MAX_SKIPS = 3  # in a row: after that the loss has a new level


class Spikes(HealthCheck):
    def __init__(self, health: Health, inputs: InputScale, patches: Patches) -> None:
        super().__init__(health)
        self._inputs, self._patches, self._backwards = inputs, patches, health.lifecycle.backwards
        self._course: LossCourse | None = None
        self._model, self._graded = 0, 0  # the id of one of its parameters with a gradient, and their number
        self._kinds: WeakIdMap[int] = WeakIdMap()  # the same for a model and its copies; 0 without weights
        self._called: list[int] = []  # the kinds, since the latest backward
        # Those of each backward whose loss is still on an accelerator, and its site.
        self._unread: deque[tuple[list[int], Site]] = deque(maxlen=MAX_CHECKS)
        self._calls = 0  # how many there were for the latest backward
        self._trains_all: bool | None = (
            None  # whether it goes through them all, once that number has repeated
        )
        self._may_have_moved = False  # its targets
        self._datasets: WeakIdMap[bool] = WeakIdMap()
        self._new_data_until = -1  # the last step that may be the first on a new data set
        self._stepped = self._usually_stepped = 0  # the optimizers since then, as a sum of their ids
        self._sites: set[Site] = set()  # a backward at a new one may be of another loss
        self._parts = 1  # the backward passes that fed the latest update
        self._optimizer: Callable[[], Optimizer | None] = weak_or_none(None)
        self._sampled: Peaks | None = None  # the latest training pass, until its loss is known
        self._first = Peaks(0, [])
        self._calm = [self._first]  # the latest samples from before the loss rose
        self._rising: list[Peaks] = []

    def batch_taken(self, batch: Batch) -> None:
        """A new data set may be another task, as in continual learning. A trainer fetches one batch ahead."""
        if (dataset := batch.dataset and batch.dataset()) is not None and not self._datasets.get(dataset):
            self._datasets.set(dataset, True)
            if self._course is not None and self.step > self._course.began + 1:
                self._new_data_until = self.step + 1

    def model_called(self, module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        if (kind := self._kinds.get(module)) is None and (layer := self.layers.id_of(module)) is not None:
            count = self.layers[layer].parameters
            self._kinds.set(module, kind := count and hash((type(module), count)))
        if kind and len(self._called) < MAX_CALLS:
            self._called.append(kind)

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        if self._kinds.get(module) is None:  # before its first call it was no layer yet
            self.model_called(module, (), {})

    def update_began(self, update: Update) -> None:
        self._stepped += id(update.optimizer)
        self._parts = self.lifecycle.updates.backwards + update.has_closure
        if update.optimizer is not None and self._optimizer() is None:
            self._optimizer = weak_or_none(update.optimizer)
            self._calm[0] = self._calm[0]._replace(rate=self._rate())

    def layers_sampled(self, step: int, rows: list[LayerSample], trains: bool) -> None:
        if trains:
            self._sampled = Peaks(step, rows, self._rate())

    def update_ended(self, update: Update) -> None:
        self._unread.clear()  # of a backward that raised

    def backward_began(self, backward: Backward) -> None:
        self._end_pass()

    def _end_pass(self) -> None:
        self._unread.append((self._called, self.health.site))
        self._called = []

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if not self._unread:  # its beginning was not announced
            self._end_pass()
        (called, site), course, loss = self._unread.popleft(), self._course, check.loss
        stepped, self._stepped = self._stepped, 0
        if loss is None or not (check.graded and math.isfinite(loss)) or self.lifecycle.updates.is_probing:
            return
        is_other = bool(stepped) and stepped != (self._usually_stepped or stepped)
        self._usually_stepped = stepped or self._usually_stepped
        runs_again = len(called) > 1 and len(set(called)) < len(called)
        if len(called) != self._calls:
            self._calls, self._trains_all = len(called), None
        elif runs_again and self._trains_all is None and check.entry is not None:
            self._trains_all = _calls_trained_by(check.entry) == len(called)
        is_same = id(check.graded[0]) == self._model or (  # their order depends on what is on the tape
            len(check.graded) == self._graded and self._model in check.norms
        )
        if course is None or is_other or not is_same or site not in self._sites:
            self._sites.add(site)
            self._begin(step, loss, check)
            return
        self._may_have_moved = runs_again and not self._trains_all
        is_new_task = step <= self._new_data_until and loss > JUMP * course.recent[-1]
        verdict = course.add(step, loss, may_have_moved=self._may_have_moved or is_new_task)
        self._backwards.loss_limit = course.limit
        if course.rise or course.above or self._sampled or self.health.is_loss_rising:
            self._follow(course, check)
            if verdict is not None:
                self._respond(verdict, course, step, check)

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(self._course and self._stepped == self._usually_stepped)
        leeway.require(not (self._sampled or self.health.is_loss_rising))
        if self._course:
            leeway.require(not (self._course.rise or self._course.above))
            leeway.loss = self._course.calm_up_to(MAX_REPEATS)

    def steps_repeated(self, repeats: list[Repeat], last: Update, leeway: Leeway) -> None:
        course = self._course
        assert course is not None
        for step, _, loss, _, _, _ in repeats:
            course.add(step, loss, may_have_moved=self._may_have_moved)
        self._backwards.loss_limit, leeway.loss = course.limit, course.calm_up_to(MAX_REPEATS)

    def routine_ended(self, passes: int, calls: list[nn.Module]) -> None:
        for module in calls:
            self.model_called(module, (), {})

    def _begin(self, step: int, loss: float, check: BackwardCheck) -> None:
        self._first = self._sampled or Peaks(step, [])
        self._calm = [self._first]
        shapes = [(item.shape, "float" in item.dtype) for row in self._first.rows[:1] for item in row.inputs]
        samples = [
            (shape[0] if is_float else math.prod(filter(None, shape))) or 0
            for shape, is_float in shapes
            if shape
        ]
        self._course = LossCourse(
            loss if loss > 0 else math.inf, step, is_noisy=max(samples, default=0) < MIN_BATCH
        )
        self._model, self._graded, self._optimizer = (
            id(check.graded[0]),
            len(check.graded),
            weak_or_none(None),
        )
        self._sampled, self._rising = None, []
        self._backwards.loss_limit, self.health.is_loss_rising = math.inf, False

    def _follow(self, course: LossCourse, check: BackwardCheck) -> None:
        """Keeps the samples from before and during a rise, and asks for more of the latter."""
        sampled, self._sampled = self._sampled, None
        self.health.is_loss_rising = course.is_rising and course.above <= 2 * DIVERGED
        if sampled is not None and (check.loss or 0) <= course.first and not course.is_rising:
            self._calm, self._rising = [*self._calm[-MAX_SAMPLES:], sampled], []
        elif sampled is not None:
            self._rising[MAX_SAMPLES:] = [sampled]
        is_due = course.above in (1, 3, DIVERGED - 1) or len(course.rise) in (1, LASTING - 1)
        if is_due and self.health.is_loss_rising and self.findings.is_open("divergence", self._root()):
            self.health.hurry()

    def _respond(self, verdict: Verdict, course: LossCourse, step: int, check: BackwardCheck) -> None:
        code = "divergence" if verdict == "diverged" else "loss-spike"
        choice, finding = self.health.options.on_spike, None
        if self.findings.is_open(code, self._root()):
            finding = self._report(code, verdict, course, step, check)
        is_bad_batch = verdict == "sudden" and code not in self.findings.ignored
        if choice == "skip" and is_bad_batch and len(course.rise) <= MAX_SKIPS:
            if self.findings.writer.header.world_size == 1:
                self.lifecycle.updates.skipping.skip(check.graded)
            elif finding is not None:
                say(
                    "the update is not skipped: the other ranks would apply it, and the replicas would differ"
                )
        elif finding is not None and (choice == "raise" or (choice == "debug" and not _debug(finding))):
            where = f", {text.place(finding.location)}" if finding.location else ""
            raise SpikeError(f"{finding.message} (step {finding.step:,}){where}", finding)

    def _report(
        self, code: str, verdict: Verdict, course: LossCourse, step: int, check: BackwardCheck
    ) -> Finding | None:
        loss, samples, is_data = size(check.loss or 0), {}, False
        subject = advice.name_of_loss(self._parts)
        if verdict == "sudden":
            if (replayed := culprits.replay_step(self.health, self._patches, check)) and check.tape:
                rows = culprits.rows_to_blame(replayed.losses)
                samples, is_data = culprits.describe(rows, replayed.losses, check.tape), bool(rows)
                if not (self._rising and self._rising[-1].step == step):
                    self._rising.append(Peaks(step, replayed.rows))
                    self.health.sampling.write(step, replayed.rows, keep=True)
            self._rising = [peaks for peaks in self._rising if peaks.step >= course.rise[0][0]]
            message = f"{subject} has jumped to {loss}, from about {size(course.usual)}"
        elif verdict == "lasting":
            message = (
                f"{subject} jumped from about {size(course.usual)} to {size(course.rise[0][1])} at"
                f" step {course.rise[0][0]:,}, and is still {loss}"
            )
        elif growth.first_to_grow(self._first, self._rising[-1:], self.layers) is None:
            return None  # a weight in the loss may be rising, or the task getting harder
        else:
            message = f"{subject} is diverging: it began at {size(course.first)}, and has risen to {loss}"
        if verdict == "diverged" and self._inputs.take_blame(self._root(), step, message):
            return None
        at = growth.onset(self._calm) if verdict == "diverged" else len(self._calm) - 1
        calm, later = self._calm[at], [*self._calm[at + 1 :], *self._rising]
        first = growth.first_to_grow(calm, later, self.layers)
        slowest = calm if verdict == "diverged" else min(self._calm, key=lambda peaks: peaks.rate or math.inf)
        weights = advice.typical_weight(self._first, self.layers)
        layer = self._root() if first is None else first.layer
        is_saved = self.health.options.save_batch and check.tape is not None
        return self.findings.add(
            code,
            step,
            layer,
            message,
            advice.fix_for(verdict, is_data=is_data, has_large_input=bool(self._inputs.remark(layer))),
            advice.loss_line(check) if first is None or is_data else None,
            batch_file=save_batch(self.findings.writer, step, check.tape)
            if is_saved and check.tape
            else None,
            is_local=verdict == "sudden",
            **samples,
            **growth.describe(calm, later, self.layers),
            input=self._inputs.remark(layer),
            rate=advice.part_of_rate(verdict, check, self._optimizer(), slowest, weights, is_data=is_data),
        )

    def _rate(self) -> float | None:
        optimizer = self._optimizer()
        return None if optimizer is None else rate_of(optimizer)

    def _root(self) -> int | None:
        trained = (row.layer for row in self._first.rows if row.grad_norm is not None)
        return next(map(self.layers.root_of, trained), None)


def _calls_trained_by(backward: Entry) -> int:
    """None count if their results are drawn from, as a policy's are: its rewards are moving targets."""
    calls = ancestors(backward.parents, differentiable=True)
    if any(entry.randomness and not entry.is_call and entry.parents for entry in ancestors(backward.parents)):
        return 0
    return sum(entry.is_call and entry.differentiable and bool(entry.models[0].parameters) for entry in calls)


def _debug(finding: Finding) -> bool:
    """False if the user quit."""
    here = frames.innermost(frames.user_stack(limit=1))
    source = NanSource(finding.step, "backward", *((here.file, here.line) if here else ()))
    return Debugger(source, title=finding.code).finish("before the update")
