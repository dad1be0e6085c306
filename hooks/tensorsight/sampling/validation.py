"""Writes the validation curves, from the losses that no backward comes for.

A value counts if it is made as the training loss was: by the same loss function, the same output of the same
model, or the same op in the source. Failing that, a loss function on a model in eval mode counts, under its
own name. A round is all such values between two backward passes, and its point is their mean by batch size.
"""

from __future__ import annotations

import ast
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn

from tensorsight import torch_private
from tensorsight.capture import frames
from tensorsight.capture.expressions import expression_at
from tensorsight.capture.layers import Layers
from tensorsight.capture.variables import own_frames, passing_names, variables_of
from tensorsight.capture.weak import WeakIdMap
from tensorsight.step import outputs
from tensorsight.step.events import Leeway, Subscriber
from tensorsight.step.lifecycle import Lifecycle
from tensorsight.step.step_check import BackwardCheck, Buffer
from tensorsight.step.tape import Entry, Probe, Ref, Tape, ancestors
from tensorsight.step.traits import traits_of
from tensorsight.trace.records import Validation
from tensorsight.trace.writer import TraceWriter

MAX_CURVES = 32
MAX_NAME = 60

_SPLIT = re.compile(r"(train|val|test|eval|dev)\w{0,12}")
_RESCALES = re.compile(r"_*[ir]?(div|truediv|mul|mean|sum|float|to|clone|squeeze)_*")


class _Recipe(NamedTuple):
    """How a loss is made."""

    maker: object  # a function, a class of loss, a model's layer and output, or a place in the source
    title: str = ""  # of a loss function
    reduction: object = None


class _Evaluation(NamedTuple):
    """Of a model, without gradients or in eval mode."""

    layer: int
    stack: frames.Stack  # only the user's own frames
    split: str  # such as "val", if a variable around it says so
    is_eval: bool


@dataclass(slots=True)
class _Mean:
    total: float = 0.0
    samples: int = 0
    batches: int = 0
    summed_over: int = 0  # the largest batch, if the loss is a sum over its samples


class ValidationCurves(Subscriber):
    def __init__(self, writer: TraceWriter, layers: Layers, lifecycle: Lifecycle) -> None:
        self._writer, self._layers, self._passes = writer, layers, lifecycle.passes
        self._calls: WeakIdMap[_Evaluation] = WeakIdMap()  # by their entry
        self._trained: set[_Recipe] = set()
        self._round: defaultdict[_Evaluation, defaultdict[_Recipe, _Mean]] = defaultdict(
            lambda: defaultdict(_Mean)
        )
        self._step = 0
        self._stacks: dict[frames.Stack, str] = {}  # with the name of their curve
        self._models: dict[str, list[int]] = {}  # the layers that have had a curve of this name

    def model_recorded(self, entry: Entry, module: nn.Module) -> None:
        if entry.models[0].parameters and not (torch.is_grad_enabled() and module.training):
            stack = tuple(site for site in entry.stack if frames.is_own(site[0].co_filename))
            layer = self._layers.identify(module)
            self._calls.set(entry, _Evaluation(layer, stack, _split(), not module.training))

    def calls_dropped(self, entries: list[Entry], spoiled: list[Buffer], tape: Tape) -> None:
        self._add(entries)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        if check.entry is not None:
            self._learn(check.entry)
            self._add(check.beside)
        if self._round:
            self._end_round()

    def routine_offered(self, leeway: Leeway) -> None:
        leeway.require(not self._round)

    def settled(self) -> None:
        self._end_round()

    def _learn(self, backward: Entry) -> None:
        for ref in backward.refs:
            while (earlier := _rescaled_by(ref.entry)) is not None:
                ref = earlier
            if len(self._trained) < MAX_CURVES * MAX_CURVES:
                self._trained.add(self._recipe(ref))
            if not ref.entry.is_call and ref.entry.stack:
                self._passes.loss_sites.add(ref.entry.stack[0])

    def _recipe(self, ref: Ref) -> _Recipe:
        entry = ref.entry
        if entry.models and (module := entry.models[0].root) is not None:
            if outputs.is_loss(module):
                return _Recipe(
                    (type(module), ref.position), type(module).__name__, vars(module).get("reduction")
                )
            return _Recipe((self._layers.id_of(module), ref.position))
        if entry.function and (traits := traits_of(entry.function)) and traits.is_loss:
            return _Recipe(entry.function, entry.name, entry.arguments[1].get("reduction"))
        return _Recipe(entry.stack[:1])

    def _add(self, entries: Iterable[Entry]) -> None:
        for entry in entries if self._calls else ():
            losses = [item for item in entry.probes if len(item.reading.values) == 1 and not entry.is_counted]
            calls = self._calls_behind(entry) if losses else []
            if calls and (not entry.differentiable or all(each.is_eval for _, each in calls)):
                entry.is_counted = True
                call, evaluation = min(calls, key=lambda pair: pair[1].layer)
                for probe in losses:
                    self._add_batch(evaluation, entry, probe, call.batch_size)

    def _calls_behind(self, loss: Entry) -> list[tuple[Entry, _Evaluation]]:
        """The latest first: a state that is carried on makes earlier batches ancestors of the loss too."""
        behind = ancestors([loss])
        return [pair for pair in self._calls.items() if pair[0] in behind][::-1]

    def _add_batch(self, call: _Evaluation, entry: Entry, probe: Probe, size: int) -> None:
        recipe, (value,) = self._recipe(Ref(entry, probe.position)), probe.reading.values
        has_label_each = bool(entry.held) and _numel(entry.held[0].value) == size
        as_mean = recipe._replace(reduction="mean")
        if (
            recipe.reduction == "sum"
            and recipe not in self._trained
            and as_mean in self._trained
            and has_label_each
        ):
            recipe, value = as_mean, value / size
        if call in self._round or len(self._round) < MAX_CURVES:
            mean, self._step = self._round[call][recipe], entry.step
            is_sum = recipe.reduction != "mean" and self._is_sum(entry)
            mean.total += value if is_sum else value * size
            mean.samples, mean.batches = mean.samples + size, mean.batches + 1
            mean.summed_over = max(mean.summed_over, size * is_sum)

    def _is_sum(self, loss: Entry) -> bool:
        """Whether a loss grows with its batch, so that a short last batch would pull a mean down."""
        scalars = [entry for entry in ancestors([loss]) if entry.returns_scalar]
        kinds = {self._recipe(Ref(entry, 0)).reduction or entry.name.strip("_") for entry in scalars}
        return "sum" in kinds and kinds.isdisjoint({"mean", "batchmean", "div", "truediv"})

    def _end_round(self) -> None:
        means = {}
        for call, by_recipe in self._round.items():
            alike = {recipe: mean for recipe, mean in by_recipe.items() if recipe in self._trained}
            others = {recipe: mean for recipe, mean in by_recipe.items() if recipe.title and call.is_eval}
            for recipe, mean in (alike or others).items():
                title = ("" if len(alike) == 1 else recipe.title) + " (sum)" * bool(mean.summed_over)
                means[call, title.strip()] = mean
        self._round.clear()
        stacks = list(dict.fromkeys(call.stack for call, _ in means))
        for stack in stacks:
            if stack not in self._stacks:
                self._stacks[stack] = _telling_call(stack, [*self._stacks, *stacks])
        for (call, title), mean in means.items():
            name = " ".join(filter(None, [call.split or self._stacks[call.stack], title]))
            models = self._models.setdefault(name, [])
            models += [call.layer] * (call.layer not in models)
            loss, instance = mean.total / mean.samples * (mean.summed_over or 1), models.index(call.layer)
            self._writer.point(Validation(self._step, time.time(), loss, name, instance, mean.batches))


def _rescaled_by(entry: Entry) -> Ref | None:
    """The loss that an op takes, if that is already one number and the op only rescales it."""
    losses = [ref for ref in entry.refs if ref.entry.differentiable]
    takes_loss = len(losses) == 1 and losses[0].entry.returns_scalar
    return losses[0] if takes_loss and not entry.models and _RESCALES.fullmatch(entry.name) else None


def _numel(tensor: torch.Tensor) -> int:
    with torch_private.without_function_modes():
        return tensor.numel()


def _split() -> str:
    """For a loop such as `for split in ["train", "val"]`, which evaluates both from the same line."""
    for frame in reversed(own_frames()):
        variables = variables_of(frame)
        for name in passing_names(frame.f_code):
            if type(value := variables.get(name)) is str and _SPLIT.fullmatch(value):
                return value
    return ""


def _telling_call(stack: frames.Stack, stacks: list[frames.Stack]) -> str:
    """The source of the innermost call in which this stack differs from another. Empty if none does."""
    for depth, site in enumerate(stack):
        texts = {_source(other[depth]) if depth < len(other) else "" for other in stacks}
        if len(texts) > 1:
            return _source(site)
    return ""


def _source(site: frames.Instruction) -> str:
    node = expression_at(*site)
    return (ast.unparse(node) if isinstance(node, ast.expr) else frames.locate(site).code)[:MAX_NAME]
