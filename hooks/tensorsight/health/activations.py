"""Activations that let no gradient through: a ReLU that is dead, a tanh or a sigmoid that is stuck.

Both are common on a side branch and in a model that is sure of its answers. So they count only straight after
a layer, where no other path goes around them, and on several batches in a row.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from tensorsight.capture import measure
from tensorsight.capture.readings import Reading, read
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import Graph, Node, kind, maker_of_input, operand, saved
from tensorsight.health.inputs import InputScale
from tensorsight.step.step_check import BackwardCheck
from tensorsight.torch_private import Unobserved, never_compiled
from tensorsight.trace.records import Location

DEAD, SATURATED, PUSHED_BACK = 0.96, 0.9, 0.3  # shares
BOUND, FAR = 0.99, 1.5  # on a scale on which the bounds are -1 and 1
LOOKS, MAX_LOOKS = 4, 12  # in a row that confirm a suspicion, and that it may take
MAX_LAYERS, MAX_CALLS, MAX_ELEMENTS, MIN_ROWS = 64, 4, 1 << 15, 8


@dataclass
class _Stuck:
    kind: str
    looks: int = 0
    tries: int = 0
    share: float = 0.0
    units: int = 0
    place: Location | None = None
    pushed_back: list[Reading] = field(default_factory=list)
    out_of_reach: Reading | None = None  # the share of the loss's targets that lie well beyond the bounds


class Activations(HealthCheck):
    listens = False

    def __init__(self, health: Health, inputs: InputScale, guarded: Callable[..., Any]) -> None:
        super().__init__(health)
        self.suspects: dict[int, _Stuck] = {}  # by the layer before the activation
        self._inputs, self._guarded = inputs, guarded
        self._cleared: dict[int, int] = {}  # for how many more looks a layer is left alone

    def graph_seen(self, graph: Graph) -> None:
        if graph.is_new and not self.suspects:  # zeros may yet wake up
            return
        by_layer: dict[int, list[Node]] = defaultdict(list)
        for node in graph.of_kind("Tanh", "Sigmoid", "Relu"):
            if len(by_layer) < MAX_LAYERS and (layer := graph.layer_before(node)) is not None:
                by_layer[layer].append(node)
        readings = {}
        for layer, nodes in by_layer.items():
            is_wanted = layer in self.suspects or not self.suspects
            if is_wanted and (reading := self._measure(graph, layer, nodes)) is not None:
                readings[layer] = kind(nodes[0]), reading
        judge = functools.partial(self._judge, readings)
        self.when_read([reading for _, reading in readings.values()], judge)

    def _measure(self, graph: Graph, layer: int, nodes: list[Node]) -> Reading | None:
        """The share of units that are dead, or of values that are at a bound."""
        node, suspect = nodes[0], self.suspects.get(layer)
        if (result := saved(node, "result")) is None or result.dim() == 0:
            return None
        if self._cleared.get(layer):
            self._cleared[layer] -= 1
            return None
        if suspect is not None:
            if not graph.is_only_way(set(nodes)):
                self._clear(layer)
                return None
            suspect.place = graph.line_of(node)
        if kind(node) != "Relu":
            if suspect is not None:
                self._await_gradient(node, result, suspect)
                suspect.out_of_reach = _out_of_reach(graph, node)
            return Reading([(_centred(node, _part(result)).abs() > BOUND).float().mean()])
        results = [item for other in nodes[:MAX_CALLS] if (item := saved(other, "result")) is not None]
        alive = [_peaks(maker_of_input(node), item if suspect else _part(item)) > 0 for item in results]
        alive = [item for item in alive if item.shape == alive[0].shape]
        if result.numel() < MIN_ROWS * len(alive[0]):
            return None
        if suspect is not None:
            suspect.units = len(alive[0])
        return Reading([1 - functools.reduce(Tensor.logical_or, alive).float().mean()])

    def _await_gradient(self, node: Node, result: Tensor, suspect: _Stuck) -> None:
        """A saturated value is stuck only if the loss wants it back inside."""
        sides, is_due = _centred(node, _part(result)).sign(), [True]

        def measure_push(gradient: Tensor | None) -> None:
            with Unobserved():
                if is_due.pop() and gradient is not None and measure.is_dense(gradient):
                    suspect.pushed_back.append(Reading([(_part(gradient) * sides > 0).float().mean()]))
                is_due.append(False)

        node.register_prehook(never_compiled(lambda gradients: self._guarded(measure_push, gradients[0])))

    def _judge(self, readings: dict[int, tuple[str, Reading]]) -> None:
        for layer, (name, reading) in readings.items():
            code = _code_of(name)
            if reading.values[0] >= (DEAD if name == "Relu" else SATURATED) and self.findings.is_open(
                code, layer
            ):
                suspect = self.suspects.setdefault(layer, _Stuck(name))
                suspect.looks, suspect.share = suspect.looks + 1, reading.values[0]
            else:
                self.suspects.pop(layer, None)
        for layer, suspect in list(self.suspects.items()):
            suspect.tries += 1
            if suspect.tries > MAX_LOOKS:
                self._clear(layer)
        most = max((suspect.looks for suspect in self.suspects.values()), default=0)
        if 0 < most < LOOKS:
            self.health.look_again(with_lines=most == LOOKS - 1)
        self.listen(most >= LOOKS)

    def backward_ended(self, step: int, check: BackwardCheck) -> None:
        """The gradients that confirm a saturation have now arrived. A divergence would explain it."""
        if not self.health.is_loss_rising:
            self._report_ripe(step)

    def conclude(self, *, is_final: bool) -> None:
        if self.listens:
            self._report_ripe(self.lifecycle.counter.of_last_backward)

    def _report_ripe(self, step: int) -> None:
        self.listen(False)
        ripe = {layer: item for layer, item in sorted(self.suspects.items()) if item.looks >= LOOKS}
        with Unobserved():  # this may be inside the step's own readback, and is rare enough to wait
            read(
                filter(
                    None, (each for item in ripe.values() for each in (*item.pushed_back, item.out_of_reach))
                )
            )
        for layer, suspect in ripe.items():
            self._clear(layer)
            name, remark = self.findings.name_of(layer), self._inputs.remark(layer)
            pushed = min((reading.values[0] for reading in suspect.pushed_back), default=0.0)
            message = (
                f"The {suspect.kind.lower()} after {name} is saturated:"
                f" {suspect.share:.0%} of its values are at a bound"
            )
            if suspect.kind == "Relu":
                which = (
                    "its one unit is"
                    if suspect.units == 1
                    else f"{suspect.share:.0%} of its {suspect.units:,} units are"
                )
                message = f"The ReLU after {name} is dead: {which} 0 for every sample of {LOOKS} batches"
                fix = (
                    "lower the learning rate or use a leaky ReLU; on a model's"
                    " output, use none, or a softplus"
                )
                effect = (
                    "no gradient passes a dead unit, so it stays dead, and the layers before it stop learning"
                )
            elif pushed >= PUSHED_BACK:
                fix = "lower the learning rate, start that layer with smaller weights, or rescale the targets"
                effect = f"the loss would move {pushed:.0%} of them back, but almost no gradient gets through"
            elif suspect.out_of_reach and (share := suspect.out_of_reach.values[0]) >= PUSHED_BACK:
                fix = "scale the targets into its range, or remove it"
                effect = f"{share:.0%} of the targets lie beyond what it can return"
            else:
                continue
            if suspect.kind == "Relu" and self._inputs.take_blame(layer, step, message):
                continue
            fix = f"normalise the model's input. Else {fix}" if remark else fix
            self.findings.add(
                _code_of(suspect.kind), step, layer, message, fix, suspect.place, effect=effect, input=remark
            )
        self.suspects.clear()

    def _clear(self, layer: int) -> None:
        self.suspects.pop(layer, None)
        self._cleared[layer] = 3


def _code_of(activation: str) -> str:
    return "dead-relu" if activation == "Relu" else "saturated-activation"


def _out_of_reach(graph: Graph, activation: Node) -> Reading | None:
    for loss in graph.of_kind("MseLoss", "SmoothL1Loss", "HuberLoss"):
        if (
            maker_of_input(loss) is activation
            and (targets := saved(loss, "target")) is not None
            and targets.dim()
        ):
            return Reading([(_centred(activation, _part(targets)).abs() > FAR).float().mean()])
    for loss in graph.of_kind("Abs", "Pow"):  # these keep only the difference
        is_error = kind(operand(loss)) == "Sub" and maker_of_input(operand(loss)) is activation
        if is_error and (errors := saved(loss, "self")) is not None and errors.dim():
            return Reading([(_part(errors).abs() > 1 + FAR).float().mean()])
    return None


def _part(values: Tensor) -> Tensor:
    """Its first samples."""
    return values[: max(MAX_ELEMENTS * len(values) // values.numel(), 1)]


def _centred(node: Node, values: Tensor) -> Tensor:
    """Between -1 and 1."""
    return values if kind(node) == "Tanh" else 2 * values - 1


def _peaks(layer: Node, values: Tensor) -> Tensor:
    """The greatest value of each unit."""
    values = values if values.dim() > 1 else values[:, None]
    has_channels = kind(layer) == "Convolution" or kind(layer).endswith(("BatchNorm", "GroupNorm"))
    axis = 1 if has_channels else values.dim() - 1
    return values.amax([other for other in range(values.dim()) if other != axis])
