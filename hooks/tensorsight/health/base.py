"""What all health checks share. Each listens to the step only while it has something to find out."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tensorsight.capture import signals
from tensorsight.capture.layers import Layers
from tensorsight.capture.readings import Reading
from tensorsight.capture.weak import WeakIdMap
from tensorsight.console import say, trace_of
from tensorsight.health.findings import Findings
from tensorsight.health.graph import Graph, Node
from tensorsight.health.sites import Site, Sites
from tensorsight.options import STOPS, Options
from tensorsight.sampling.sampling import Sampling
from tensorsight.step.events import Subscriber
from tensorsight.step.lifecycle import Lifecycle

MAX_HURRIES = 100
PATIENCE = 16  # passes of other sites, for which a wish for one site's graph stands


class Health:
    """The checks of one run, and what they work with. A fault in one costs a warning and the findings."""

    def __init__(self, layers: Layers, lifecycle: Lifecycle, sampling: Sampling, findings: Findings) -> None:
        self.layers, self.lifecycle, self.findings = layers, lifecycle, findings
        self.options = Options()
        self.checks: list[HealthCheck] = []
        self._sites = Sites()
        self.wanted: dict[Site, int] = {}  # whose next graph is asked for, and for how many more passes
        self.has_stepped: WeakIdMap[bool] = WeakIdMap()  # the optimizers that have
        self.is_loss_rising = False  # its cause is being looked for, and may explain other findings
        self.sampling, self._hurries, self._has_stopped = sampling, 0, False

    def configure(self, options: Options) -> None:
        self.options, self.findings.ignored = options, options.ignore
        for check in self.checks:
            check.listen(check.listens)

    @property
    def is_on(self) -> bool:
        return self.options.health and not self._has_stopped

    @property
    def site(self) -> Site:
        """That of the latest backward."""
        recent = self.lifecycle.backwards.recent
        return self._sites.at(recent[-1][1] if recent else ())

    def stop(self) -> None:
        self._has_stopped = True
        self.configure(self.options)

    def hurry(self) -> bool:
        """Have the next pass sampled. False if that has been asked too often."""
        self._hurries += 1
        if self._hurries <= MAX_HURRIES:
            self.sampling.hurry()
        return self._hurries <= MAX_HURRIES

    def look_again(self, *, with_lines: bool = False) -> None:
        """Have the latest site's next graph looked at. `with_lines`: each node is to know its line."""
        if self.hurry():
            self.wanted[self.site] = PATIENCE
            self.site.wants_lines |= with_lines

    def begin_again(self) -> None:
        """Another model or another loop is training, so the checks of the first steps run once more."""
        for check in [check for check in self.checks if check.is_for_first_steps and not check.listens]:
            self.checks.remove(check)
            type(check)(self).listen(True)


class HealthCheck(Subscriber):
    """Hears the step's events while it `listens`, and is shown some of its autograd graphs in any case."""

    listens = True
    is_for_first_steps = False  # from `began` on. Once it has stopped listening, a new one may replace it

    def __init__(self, health: Health) -> None:
        self.health, self.layers, self.findings = health, health.layers, health.findings
        self.lifecycle = health.lifecycle
        self.began = self.step
        health.checks.append(self)

    @property
    def step(self) -> int:
        return self.lifecycle.counter.of_training

    def listen(self, listens: bool) -> None:
        self.listens = listens
        self.lifecycle.publish.set(self, listens=listens and self.health.is_on)

    def when_read(self, readings: Iterable[Reading], action: Callable[[], None]) -> None:
        """Act on some numbers once the step's own transfer has brought them, so that no wait is added."""

        def act() -> None:
            try:
                if self.health.is_on:
                    action()
            except Exception as fault:
                self.failed(fault)

        self.lifecycle.readback.when_read(readings, act, None)

    def graph_seen(self, graph: Graph) -> None:
        """Before its backward, inside `Unobserved`. Nothing of it may be kept."""

    def conclude(self, *, is_final: bool) -> None:
        """The user's code has come to rest without a NaN: report what waited for more steps."""

    def failed(self, fault: Exception) -> None:
        if isinstance(fault, STOPS) or signals.raised_by_handler(fault):
            raise fault
        self.health.stop()
        say(f"stopped its health checks after an error ({type(fault).__name__}: {fault}).{trace_of(fault)}")


class FirstGraphCheck(HealthCheck):
    """Judges the first graphs of each model, and one more if it needs the line of an op inside a model."""

    def __init__(self, health: Health) -> None:
        super().__init__(health)
        self._awaiting_line: set[Site] = set()
        self._is_last_try = False

    def check(self, graph: Graph) -> None:
        raise NotImplementedError

    def graph_seen(self, graph: Graph) -> None:
        self._is_last_try = self.health.site in self._awaiting_line
        self._awaiting_line.discard(self.health.site)
        if graph.is_new or self._is_last_try:
            self.check(graph)

    def has_line(self, graph: Graph, node: Node) -> bool:
        """If not, its site's next graph is checked too, and knows its lines if they can be had."""
        if self._is_last_try or graph.knows_line(node):
            return True
        self._awaiting_line.add(self.health.site)
        self.health.look_again(with_lines=True)
        return False
