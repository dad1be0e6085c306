"""A real run's layer statistics in the view, in `top` and in the export."""

import contextlib
import io
import itertools
import os
from unittest import mock

import pytest
from playwright.sync_api import expect
from rich.console import Console
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tensorsight.trace.summary import Summarizer
from tensorsight.view.report import render_report
from tensorsight_server.cli.layer_table import draw
from tensorsight_server.cli.opening import open_here
from tests.capture.scripts import quiet
from tests.cli.conftest import cli  # noqa: F401
from tests.e2e.pages import overlaps, row

SCRIPT = """
    net = nn.Sequential(nn.Linear(4, 1000), nn.ReLU(), nn.Linear(1000, 8), nn.Tanh())
    net.add_module("a_rather_long_name_for_the_last_layer", nn.Linear(8, 3))
    train(net, lambda x, step: net(x * (1 + 9 * step)).square().mean(), steps=5)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with mock.patch.dict(os.environ, TENSORSIGHT_DIR=str(tmp_path_factory.mktemp("statistics"))):
        return quiet(SCRIPT, sample_every=1, health=False).run


@pytest.fixture
def page(run, browser, tmp_path):
    (tmp_path / "report.html").write_text(render_report(Summarizer(run)), encoding="utf-8")
    with browser.new_page(viewport={"width": 1400, "height": 700}) as page:
        page.goto((tmp_path / "report.html").as_uri())
        yield page


def sample_of(run, name, step=None):
    return next(each for each in run.history().table(step).layers if run.layers()[each.layer].name == name)


def test_selecting_a_row_shows_its_statistics_over_time(run, page):
    row(page, "Sequential.3").click()
    detail = page.get_by_role("region", name="Layer history")
    titles = ["Histogram", "Output gradient", "Output mean", "Output std", "Zeros", "Saturated"]
    expect(detail.locator("figcaption:visible > :first-child")).to_contain_text(titles)
    chart = detail.locator('[data-metric="saturated_share"]')
    first, last = (
        f"{100 * sample_of(run, 'Sequential.3', at).value('saturated_share'):.3g}%" for at in (0, 4)
    )
    assert first != last
    expect(chart.locator(".ts-reading")).to_have_text(last)
    chart.locator(".ts-plot").click(position={"x": 1, "y": 9})
    expect(chart.locator(".ts-reading")).to_have_text(first)
    expect(page.locator(".ts-step")).to_have_text("step 0")
    page.get_by_role("treegrid").press("ArrowUp")
    expect(detail.locator('[data-metric="update_ratio"] .ts-reading')).to_contain_text("≈")
    expect(chart).to_be_hidden()
    page.keyboard.press("Escape")
    expect(detail).to_be_hidden()


def test_the_chosen_metric_has_the_heat_map_and_a_column_that_marks_estimates(run, page):
    page.get_by_label("Metric").select_option(label="Zeros")
    expect(page.get_by_role("img", name="Zeros of 5 layers")).to_be_visible()
    share = f"≈{100 * sample_of(run, 'Sequential.1').value('zero_share'):.3g}%"
    expect(row(page, "Sequential.1").locator(".ts-norm").last).to_have_text(share)
    expect(row(page, "Sequential.2").locator(".ts-norm").last).to_have_text("0%")
    assert row(page, "Sequential.1").locator(".ts-bars path").get_attribute("d").count("z") == 16


def test_no_chart_overlaps_a_label_in_a_small_window(page):
    row(page, "Sequential.2").click()
    for width, height in itertools.product((500, 850), (200, 330, 650)):
        page.set_viewport_size({"width": width, "height": height})
        assert overlaps(page) == [], (width, height)


@pytest.mark.parametrize(
    ("width", "wanted"), [(80, {"~std"}), (120, {"~std", "~update", "histogram", "~zeros"})]
)
def test_top_leaves_out_columns_rather_than_cut_a_number(run, width, wanted):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        Console(width=width).print(draw(open_here(str(run.folder)), width=width))
    head, *rows, caption = out.getvalue().splitlines()[2:]
    assert wanted | {"output", "min", "max", "norm", "state"} <= set(head.split())
    assert len(rows) == 6 and not any("…" in line[1:] for line in rows)
    assert f"{sample_of(run, 'Sequential.1').value('output_std'):.3g}" in rows[2].split()
    assert "last_layer " in rows[-1] and caption.endswith("float32 cpu · ~ estimated")


def test_the_export_has_histograms_and_every_metric(run, cli):  # noqa: F811
    events = EventAccumulator(cli("export", run.folder).out.strip(), {"histograms": 0}).Reload()
    wanted, found = sample_of(run, "Sequential.2"), events.Histograms("output/Sequential.2")
    assert [each.step for each in found] == list(range(5))
    last = found[-1].histogram_value
    assert (last.min, last.num, last.bucket) == (wanted.histogram.low, 48, list(wanted.histogram.counts))
    assert last.bucket_limit[-1] == pytest.approx(wanted.outputs[0].max, rel=1e-4)
    exported = {name: events.Scalars(f"{name}/Sequential.2")[-1].value for name in wanted.metrics}
    assert {"output_std", "update_ratio"} <= exported.keys() and exported == pytest.approx(wanted.metrics)
