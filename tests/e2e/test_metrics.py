"""A metric is one definition: from there it reaches the trace, the view, `top` and the export."""

import pytest
import torch
from playwright.sync_api import expect
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tensorsight.trace import metrics, text
from tensorsight.trace.metrics import Metric
from tests.capture.conftest import trace_folder  # noqa: F401
from tests.capture.scripts import quiet
from tests.cli.conftest import cli  # noqa: F401
from tests.e2e.pages import row


def average(sums, counts):
    return sum(sums) / sum(counts)


NEW = [
    Metric("exact_mean", "Exact mean", "output", lambda x: [x.sum()], average),
    Metric("size", "Size", "parameter"),
    Metric("grad_mean", "Gradient mean", "parameter gradient", lambda x: [x.sum()], average),
    Metric("zeros", "Zeros", "output gradient", lambda x: [(x == 0).sum()], average, is_proportional=False),
]

SCRIPT = """
    net, x = mlp(nn.ReLU()), torch.randn(6, 4)
    torch.amp.GradScaler("cpu", 1024.0).scale(net(x).sum()).backward()
"""


@pytest.fixture
def measured():
    """A run under a loss scale, and what the new metrics should be for its first layer."""
    metrics.METRICS.extend(NEW)
    try:
        result = quiet(SCRIPT)
        first = result.names["net"][0]
        output = first(result.names["x"])
        gradients = torch.cat([weight.grad.flatten() for weight in first.parameters()]) / 1024
        weights = torch.nn.utils.parameters_to_vector(first.parameters())
        values = output.mean(), weights.norm(), gradients.mean(), (output <= 0).float().mean()
        yield result.run, {metric.name: value.item() for metric, value in zip(NEW, values, strict=True)}
    finally:
        del metrics.METRICS[-len(NEW) :]


def test_the_trace_has_it(measured):
    run, wanted = measured
    (sample,) = run.samples()
    _, first, activation, _ = sample.layers
    assert {name: first.metrics[name] for name in wanted} == pytest.approx(wanted, rel=1e-4)
    assert activation.metrics.keys() & wanted.keys() == {"exact_mean", "zeros"}


def test_top_and_the_export_have_it(measured, cli):  # noqa: F811
    run, wanted = measured
    lines = cli("top", run.folder).out.splitlines()
    assert "exact mean size grad mean zeros state" in " ".join(lines[2].split())
    assert lines[4].split()[-5:-1] == list(map(text.number, wanted.values()))
    events = EventAccumulator(cli("export", run.folder).out.strip()).Reload()
    exported = {name: events.Scalars(f"{name}/Sequential.0")[0].value for name in wanted}
    assert exported == pytest.approx(wanted, rel=1e-4)


def test_the_view_has_a_column_and_a_heat_map_of_it(measured, cli, browser, tmp_path):  # noqa: F811
    run, wanted = measured
    page = browser.new_page(viewport={"width": 1900, "height": 600})
    page.goto((tmp_path / cli("report", run.folder).out.strip()).as_uri())
    expect(page.locator(".ts-head .ts-metric")).to_have_text(["Gradient norm", *(new.title for new in NEW)])
    cells = row(page, "Sequential.0").locator(".ts-norm").all_inner_texts()[1:]
    assert list(map(float, cells)) == pytest.approx(list(wanted.values()), rel=0.05)
    page.get_by_label("Metric").select_option(label="Exact mean")
    heat = page.get_by_role("img", name="Exact mean of 3 layers")
    heat.hover(position={"x": 5, "y": 5})
    expect(page.locator(".ts-reading").last).to_have_text(f"{cells[0]} · net.0")
    page.close()
