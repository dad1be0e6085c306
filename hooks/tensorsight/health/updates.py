"""Updates that do nothing: the learning rate has collapsed, or they are lost to rounding or to clipping."""

from __future__ import annotations

import functools
import gc
import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tensorsight.capture import frames, measure
from tensorsight.capture.readings import Reading, total_norm
from tensorsight.capture.variables import variable_for
from tensorsight.capture.weak import Weak, WeakIdMap
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.findings import and_more
from tensorsight.health.weights import fingerprint
from tensorsight.step.counter import learning_rate, parameters_of
from tensorsight.step.events import Leeway, Repeat, Update
from tensorsight.step.step_check import BackwardCheck
from tensorsight.torch_private import Unobserved

EVERY = 7  # steps between looks. It is odd, so that optimizers that take turns each get some
COLLAPSE, MIN_STEPS, LONGEST_WARM_UP = 5e-5, 20, 5000
TINY_RATE = 1e-7
ROUNDING_STEPS, STUCK, MAX_TENSORS, MAX_ELEMENTS = 28, 0.75, 256, 256
CLIPPED_UPDATES, TINY_NORM, MIN_SCALE = 3, 5e-3, 128
RATE_CODE = "learning-rate-zero"
_COARSE = (torch.bfloat16, torch.float16)


def rate_of(optimizer: Optimizer) -> float | None:
    """The greatest of its groups'. None if reading one would wait for an accelerator."""
    known = [rate for rate in map(learning_rate, optimizer.param_groups) if rate is not None]
    return max(known) if known and len(known) == len(optimizer.param_groups) else None


@dataclass
class _RateCourse:
    began: int
    rate: float = 0.0
    peak: float = 0.0
    collapsed_at: int | None = None
    step: int = 0  # of the latest look
    stack: frames.Stack = ()
    has_rounding_verdict: bool = False
    copied_at: int = 0
    copies: list[tuple[Weak[Tensor], Tensor]] = field(default_factory=list)  # of some elements of weights


class EmptyUpdates(HealthCheck):
    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._courses: WeakIdMap[_RateCourse] = WeakIdMap()
        self._collapsed: _RateCourse | None = None  # it outlives its optimizer

    def update_began(self, update: Update) -> None:
        if (
            not update.step % EVERY
            and (optimizer := update.optimizer)
            and (rate := rate_of(optimizer)) is not None
        ):
            self._look(optimizer, update, rate)

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(self._collapsed is None)  # its report tells how the scheduler stands at that step

    def steps_repeated(self, repeats: list[Repeat], last: Update, leeway: Leeway) -> None:
        if (optimizer := last.optimizer) is None:
            return
        for step, *_, rates in repeats[-repeats[0][0] % EVERY :: EVERY]:
            self._look(optimizer, Update(optimizer, last.name, step, last.stack), max(rates))
            if self._collapsed is not None:
                self._look(optimizer, last, max(repeats[-1][-1]))
                leeway.limit(step=last.step)
                return

    def _look(self, optimizer: Optimizer, update: Update, rate: float) -> None:
        if (course := self._courses.get(optimizer)) is None:
            self._courses.set(optimizer, course := _RateCourse(update.step))
        is_rising, course.rate, course.peak = rate > course.rate, rate, max(course.peak, rate)
        self._check_rate(course, optimizer, update)
        if rate < course.peak < TINY_RATE:
            self._check_factor(course, optimizer)
        if is_rising or rate <= course.peak / 10:  # in a warm-up, or at the end of a decay
            course.copies = []
        elif not course.has_rounding_verdict:
            with Unobserved():
                self._check_rounding(course, optimizer, update)

    def _check_rate(self, course: _RateCourse, optimizer: Optimizer, update: Update) -> None:
        """A schedule may end at 0, or touch it. It has collapsed if that takes up most of the run."""
        course.step, course.stack = update.step, update.stack
        if course.rate > COLLAPSE * course.peak:
            course.collapsed_at, self._collapsed = (
                None,
                None if self._collapsed is course else self._collapsed,
            )
        elif course.collapsed_at is None:
            course.collapsed_at, self._collapsed = update.step, course
        elif self._collapsed is course:
            patience = max(MIN_STEPS, course.collapsed_at - course.began) if course.peak else LONGEST_WARM_UP
            if update.step - course.collapsed_at >= patience:
                self._report_rate(course, _schedule_of(optimizer))

    def _check_factor(self, course: _RateCourse, optimizer: Optimizer) -> None:
        """A rate that is tiny in a warm-up goes on to rise. This one has begun to fall."""
        given = optimizer.param_groups[0].get("initial_lr")
        if type(given) is float and given > 1000 * course.peak and self.findings.is_open(RATE_CODE, None):
            self.findings.add(
                RATE_CODE,
                course.step,
                None,
                f"The schedule has never let the learning rate of {given:.3g} be above {course.peak:.3g}",
                "a LambdaLR's function must return a factor for the rate, not the rate itself",
                frames.innermost(course.stack),
                schedule=_schedule_of(optimizer),
            )

    def conclude(self, *, is_final: bool) -> None:
        course = self._collapsed
        if is_final and course is not None and course.collapsed_at is not None:
            patience = max(MIN_STEPS, (course.collapsed_at - course.began) // 2)
            if course.step - course.collapsed_at >= patience:
                self._report_rate(course, "")

    def _report_rate(self, course: _RateCourse, schedule: str) -> None:
        self._collapsed = None
        if course.peak:
            message = (
                f"The learning rate has collapsed from {course.peak:.3g} to"
                f" {course.rate:.3g}, so training has stopped"
            )
            fix = "step a scheduler that counts epochs once an epoch, or give it its lengths in steps"
            rate = f"it has been below {COLLAPSE * course.peak:.3g} since step {course.collapsed_at:,}"
        else:
            message, rate = "The learning rate has been 0 from the start, so nothing is trained", ""
            fix = "if a warm-up starts at 0, step its scheduler; else look for an integer division"
        place = frames.innermost(course.stack)
        self.findings.add(RATE_CODE, course.step, None, message, fix, place, rate=rate, schedule=schedule)

    def _check_rounding(self, course: _RateCourse, optimizer: Optimizer, update: Update) -> None:
        if not course.copies:
            # Another optimizer may keep what is rounded off, or round at random.
            is_torchs = type(optimizer).__module__.startswith("torch.optim.")
            coarse = [item for item in parameters_of(optimizer) if is_torchs and _is_coarse(item)]
            # The scales of normalisations lie near 1, where the gaps between numbers are widest.
            chosen = sorted(coarse, key=Tensor.dim)[:MAX_TENSORS]
            course.copies = [(Weak(item), _some(item).clone()) for item in chosen]
            course.copied_at, course.has_rounding_verdict = update.step, not chosen
        elif update.step - course.copied_at >= ROUNDING_STEPS:
            readings = []
            for reference, before in course.copies:
                if (item := reference()) is None or item.grad is None or not _is_coarse(item):
                    continue
                if (now := _some(item)).shape == before.shape and now.device == before.device:
                    is_stuck = (now == before) & (_some(item.grad) != 0)
                    readings.append((reference, Reading([is_stuck.float().mean(), now.float().abs().mean()])))
            course.copies, course.has_rounding_verdict = [], True
            judge = functools.partial(self._judge_rounding, readings, course.rate, update.step, update.stack)
            self.when_read([reading for _, reading in readings], judge)

    def _judge_rounding(
        self, readings: list[tuple[Weak[Tensor], Reading]], rate: float, step: int, stack: frames.Stack
    ) -> None:
        owners = self.layers.parameter_owners()
        stuck = [
            (item, reading.values[0], reading.values[1])
            for reference, reading in readings
            if reading.values[0] >= STUCK and (item := reference()) is not None
        ]
        if stuck:
            (weight, share, size), others = stuck[0], len(stuck) - 1
            layer, name = owners.get(id(weight)) or (None, variable_for(weight) or "a parameter")
            dtype = measure.dtype_name(weight.dtype)
            gap = torch.finfo(weight.dtype).eps * 2 ** (math.frexp(size)[1] - 1)
            self.findings.add(
                "updates-round-away",
                step,
                layer,
                f"The updates of {name}{and_more(others, 'parameter')} are lost to rounding in {dtype}",
                f"keep the weights in float32, and use torch.autocast for {dtype} arithmetic",
                frames.innermost(stack),
                weights=f"{share:.0%} of those checked have a gradient, and have not"
                f" moved in {ROUNDING_STEPS} steps",
                cause=f"numbers near {size:.2g} are {gap:.2g} apart in {dtype}, and"
                f" the learning rate is {rate:.3g}",
            )


def _is_coarse(weight: Tensor) -> bool:
    if weight.dtype not in _COARSE or weight.grad is None:
        return False
    return all(measure.floats_of(item) is item and item.is_contiguous() for item in (weight, weight.grad))


def _some(values: Tensor) -> Tensor:
    return values.view(-1)[:MAX_ELEMENTS]


def _schedule_of(optimizer: Optimizer) -> str:
    for found in gc.get_objects():
        if issubclass(type(found), LRScheduler) and vars(found).get("optimizer") is optimizer:
            return f"{type(found).__name__} has been stepped {vars(found).get('last_epoch', 0):,} times"
    return ""


class Clipping(HealthCheck):
    """Under a GradScaler, clipping too early gives each update the same norm, and a tiny one."""

    is_for_first_steps = True

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._latest: tuple[float, float] | None = None  # a backward's norm and scale
        self._norms: WeakIdMap[list[float]] = WeakIdMap()  # by the optimizer, in the scaler's units

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        self._latest = (check.total_norm, check.scale) if check.scale else None
        self.listen(check.scale is not None and step <= self.began + 2 * CLIPPED_UPDATES)

    def update_began(self, update: Update) -> None:
        if self._latest is None or (optimizer := update.optimizer) is None:
            return
        (before, scale), norms = self._latest, self._norms.get(optimizer) or []
        if not math.isfinite(before) or scale < MIN_SCALE or len(norms) >= CLIPPED_UPDATES:
            return
        with Unobserved():
            gradients = [item.grad for item in parameters_of(optimizer) if item.grad is not None]
        # A fused optimizer is left to unscale them itself.
        is_scaled = getattr(optimizer, "grad_scale", None) is not None
        now = total_norm(fingerprint(gradients, limit=len(gradients))) / (scale if is_scaled else 1)
        if not 0 < now < min(TINY_NORM, before / 30):
            self._norms.set(optimizer, [math.nan] * CLIPPED_UPDATES)
            return
        self._norms.set(optimizer, norms := [*norms, now * scale])
        if len(norms) == CLIPPED_UPDATES and max(norms) < 1.5 * min(norms):
            self.findings.add(
                "clip-before-unscale",
                update.step,
                None,
                "The gradients are clipped while the GradScaler's scale is still on them",
                "call scaler.unscale_(optimizer) before clipping",
                frames.innermost(update.stack),
                effect=f"their norm was {before:.3g}, and is {now:.3g} at the update:"
                f" {now * scale:.3g} over the scale of {scale:,.0f}",
            )
