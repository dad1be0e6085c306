"""Thinning keeps the extremes of every curve, at every age."""

import math
import random

import pytest

from tensorsight.trace.records import Point, Validation
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer
from tests.trace.making import start

SPIKES = {777: 50.0, 781: 30.0, 3334: -40.0, 5555: 20.0, 7778: math.inf, 9999: 10.0}


def write_spiky_run(folder, age=0.0, **header):
    """Two optimizers take turns, a thousand steps a second, from `age` seconds into the run."""
    trace, noise = start(folder, started=0.0, **header), random.Random(0)
    for step in range(12_000):
        loss = SPIKES.get(step, 1 + step % 2 + noise.random() / 10)
        trace.point(Point(step, age + step / 1000, loss, 0.5, ("opt_d", "opt_g")[step % 2], step // 2, 0.01))
        if step % 4000 == 3999:
            trace.point(Validation(step, age + step / 1000, 12_000 / step))
            trace.flush()
    return trace


@pytest.mark.parametrize("age", [0.0, 3_600.0, 864_000.0])
@pytest.mark.parametrize("is_live", [False, True])
def test_every_spike_reaches_the_trace_and_the_view(tmp_path, age, is_live):
    trace = write_spiky_run(tmp_path, age)
    trace.flush() if is_live else trace.close(12_000)
    run = Run(trace.run_folder)
    points = run.points()
    assert {point.step: point.loss for point in points if not 0 < point.loss < 3} == SPIKES
    assert len(points) < 3_000 and points[-1] == Point(
        11_999, age + 11.999, points[-1].loss, 0.5, "opt_g", 5_999, 0.01
    )
    curves = Summarizer(run).view()["curves"]
    assert [curve["label"] for curve in curves] == ["opt_d", "opt_g", "validation"]
    assert SPIKES.keys() <= {step for curve in curves for step in curve["steps"]}
    assert curves[2]["steps"][-1] == 11_999
    trace.close(12_000)


def test_a_rebuilt_models_curve_is_its_own(tmp_path):
    trace = start(tmp_path)
    for step in range(6):
        trace.point(Point(step, 0.0, 1.0, 0.5, "self.opt", step % 3, 0.1, instance=step // 3))
    trace.close(6)
    curves = Summarizer(Run(trace.run_folder)).view()["curves"]
    assert [(curve["label"], curve["steps"]) for curve in curves] == [
        ("self.opt", [0, 1, 2]),
        ("self.opt#2", [3, 4, 5]),
    ]
