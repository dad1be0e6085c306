"""A ReLU on a classifier's scores. A class whose score it has set to 0 gets no gradient to raise it again."""

from __future__ import annotations

import functools

from torch import Tensor

from tensorsight.capture.readings import Reading
from tensorsight.health.base import Health, HealthCheck
from tensorsight.health.graph import Graph, Node, kind, maker_of_input, operand, saved
from tensorsight.health.sites import Site
from tensorsight.torch_private import node_setting, node_shape
from tensorsight.trace.records import Location

FIRST_STEP = 200  # half of the scores begin at 0, and most of those that ever recover have done so by then
STUCK = 0.05  # share of the samples


class RectifiedScores(HealthCheck):
    """The first look that finds it asks for a second, which knows the ReLU's line."""

    listens = False

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._suspects: set[Site] = set()

    def graph_seen(self, graph: Graph) -> None:
        site = self.health.site
        for loss in graph.of_kind("NllLoss") if self.step >= site.began + FIRST_STEP else ():
            relu = maker_of_input(operand(loss))
            if kind(operand(loss)) != "LogSoftmax" or kind(relu) != "Relu":
                continue
            layer = graph.layer_before(relu)
            if layer is not None and self.findings.is_open("dead-relu", layer):
                if (share := _zeroed_share(loss, relu)) is not None:
                    reading, place = Reading([share]), graph.line_of(relu)
                    judge = functools.partial(self._judge, site, self.step, layer, place, reading)
                    self.when_read([reading], judge)
                return

    def _judge(self, site: Site, step: int, layer: int, place: Location | None, reading: Reading) -> None:
        if not (share := reading.values[0]) >= STUCK:
            self._suspects.discard(site)
        elif site not in self._suspects:
            self._suspects.add(site)
            self.health.look_again(with_lines=True)
        else:
            self.findings.add(
                "dead-relu",
                step,
                layer,
                f"The ReLU after {self.findings.name_of(layer)} sets the right class's score to 0"
                f" for {share:.0%} of the batch",
                "remove it: the loss expects raw scores",
                place,
                effect="no gradient raises a score that is 0, so a whole class may never be predicted",
            )


def _zeroed_share(loss: Node, relu: Node) -> Tensor | None:
    """Of the samples that the loss does not ignore."""
    scores, labels, shape = saved(relu, "result"), saved(loss, "target"), node_shape(operand(loss))
    if scores is None or labels is None or len(shape) != 2:
        return None
    is_counted = labels != node_setting(loss, "ignore_index")
    own = scores.reshape(shape).gather(1, (labels.long() * is_counted)[:, None])[:, 0]
    return ((own == 0) & is_counted).sum() / is_counted.sum()
