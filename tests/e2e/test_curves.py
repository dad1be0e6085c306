"""A run with two optimizers, validation, inference and two NaNs, in the report, `top` and the export."""

import dataclasses
import json
import re

import pytest
from playwright.sync_api import expect
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tensorsight.jupyter.static_view import static_view
from tensorsight.trace.records import (
    End,
    Layer,
    LayerSample,
    Location,
    NanSource,
    Point,
    Sample,
    TensorInfo,
    Validation,
)
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer
from tests.cli.conftest import cli  # noqa: F401
from tests.e2e import traces
from tests.e2e.pages import row

LAYERS = [
    Layer(0, "Net", "Net", None, 5, variable="critic"),
    Layer(1, "fc", "Linear", 0, 5),
    Layer(2, "Net#2", "Net", None, 5, variable="generator"),
    Layer(3, "fc", "Linear", 2, 5),
]
SPIKES = (100, 250, 400, 700, 902)


def sample(step, models, batch=8, **fields):
    """Every gradient norm is the step."""
    output = (TensorInfo((batch, 2), "float32", "cpu"),)
    rows = [
        LayerSample(model + at, outputs=output, grad_norm=float(step)) for model in models for at in (0, 1)
    ]
    return Sample(step, float(step), tuple(rows), models, **fields)


def gan():
    for step in range(1000):
        name, loss = ("opt_d", 9.0 if step in SPIKES else 1.0) if step % 2 == 0 else ("opt_g", 3.0)
        yield Point(step, 0.0, loss, 0.5, name, step // 2, 0.25)
    yield from (Validation(500, 0.0, 2.5), Validation(1000, 0.0, 2.0))
    for step in (10, 990):
        yield sample(step, (0, 2), untrained=(2,))
        yield sample(step + 1, (0, 2), untrained=(0,))
    yield sample(1000, (2,), batch=1, inference=True)


@pytest.fixture
def write(tmp_path):
    def write(*records, name="gan"):
        log = traces.start_log(tmp_path / ".tensorsight", name)
        traces.append(log, records)
        return Run(log.parent)

    return write


@pytest.fixture
def report(browser, cli, tmp_path):  # noqa: F811
    page = browser.new_page(viewport={"width": 1400, "height": 700})
    yield lambda: page.goto((tmp_path / cli("report").out.strip()).as_uri()) and page
    page.close()


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_top_has_a_line_for_each_curve_and_every_models_own_values(write, cli):  # noqa: F811
    write(*LAYERS, *gan(), End(0.0, 1000))
    _, critic, generator, validation, _, *layers, caption = words(cli("top").out)
    assert re.fullmatch("opt_d [▁█]+ 1 update 499 lr 0.25 grad norm 0.5", critic)
    assert critic.count("█") == len(SPIKES) and generator.startswith("opt_g ▁")
    assert validation == "validation █▁ 2 at step 1,000"
    assert layers == [
        "critic (step 990) [8, 2] float32 cpu 990 ok",
        "critic.fc [8, 2] float32 cpu 990 ok",
        "generator [8, 2] float32 cpu 991 ok",
        "generator.fc [8, 2] float32 cpu 991 ok",
    ]
    assert caption == "layers at step 991, the last sampled; the run reached step 999"


def test_top_shows_an_earlier_step_or_inference(write, cli):  # noqa: F811
    write(*LAYERS, *gan(), End(0.0, 1000))
    earlier = words(cli("top", "--step", 120).out)
    assert "update 60 " in earlier[1] and earlier[-2] == "generator.fc [8, 2] float32 cpu 11 ok"
    assert earlier[-1] == "layers at step 11, the last sampled before step 120"
    assert "No layer was sampled by step 3." in cli("top", "--step", 3).out
    for step in (-1, 2000):
        assert "it has 1,000 steps" in cli("top", "--step", step).err
    inferred = words(cli("top", "--inference").out)
    assert (
        inferred[-2].startswith("generator.fc [1, 2]") and inferred[-1] == "layers in inference at step 1,000"
    )


def test_the_export_keeps_curves_and_models_apart(write, cli):  # noqa: F811
    write(*LAYERS, *gan(), End(0.0, 1000))
    events = EventAccumulator(cli("export").out.strip()).Reload()
    steps = {tag: [event.step for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    assert steps["loss/opt_g"] == steps["lr/opt_g"] == list(range(1, 1000, 2)) and "loss" not in steps
    assert steps["loss/validation"] == [500, 1000]
    assert (steps["layer_grad_norm/critic.fc"], steps["layer_grad_norm/generator.fc"]) == (
        [10, 990],
        [11, 991],
    )
    assert steps["inference_layer_grad_norm/generator"] == [1000]


def test_a_saved_notebook_names_the_curves_and_the_models(write):
    lines = words(static_view(Summarizer(write(*LAYERS, *gan(), End(0.0, 1000)))).text)
    assert lines[1:4] == ["opt_d 1 → 1", "opt_g 3 → 3", "validation 2.5 → 2"]
    assert lines[5].startswith("critic (step 990) Net") and lines[-1].endswith("the run reached step 999")


def test_the_view_has_a_chart_for_each_curve_and_every_models_own_values(write, report):
    write(*LAYERS, *gan(), End(0.0, 1000))
    page = report()
    charts = page.locator(".ts-loss")
    expect(charts).to_contain_text(
        ["opt_d loss1 at step 998", "opt_g loss3 at step 999", "validation2 at step 1,000"]
    )
    expect(charts.first).to_contain_text("update 499 · lr 0.25")
    assert charts.first.locator("path").first.get_attribute("d").count(" 6.0") == len(SPIKES)
    expect(page.locator(".ts-name")).to_have_text(["critic", "fc", "generator", "fc"])
    expect(page.locator(".ts-norm")).to_have_text(["990", "990", "991", "991"])
    expect(row(page, "Net").locator(".ts-note")).to_have_text("step 990")
    expect(page.locator(".ts-stale")).to_have_text("The last sample is older than step 999")
    page.get_by_label("Samples").select_option("inference")
    expect(page.locator(".ts-rows .ts-output")).to_have_text(["[1, 2]", "[1, 2]"])


def test_each_models_nan_is_shown_and_a_rebuilt_model_replaces_the_old_one(write, report, cli):  # noqa: F811
    layers = [*LAYERS[:2], dataclasses.replace(LAYERS[2], variable="critic", instance=1), LAYERS[3]]
    first = NanSource(1, "forward", op="log", module="fc", reproduced=True, layer=1)
    second = dataclasses.replace(first, step=5, op="sqrt", number=1, layer=3, label="critic#2.fc")
    run = write(*layers, sample(1, (0,)), first, sample(5, (2,)), second, End(0.0, 6))
    assert (run.nan_source, run.nan_sources) == (first, [first, second])
    headlines = [
        "First NaN at step 1, in the forward pass: made by log in fc",
        "Another NaN at step 5, in the forward pass: made by sqrt in critic#2.fc",
    ]
    assert all(headline in cli(command).out for headline in headlines for command in ("nan", "top"))
    found = json.loads(cli("nan", "--json").out)
    assert (found["source"]["op"], [source["op"] for source in found["later"]]) == ("log", ["sqrt"])
    page = report()
    expect(page.locator(".ts-finding")).to_contain_text(headlines)
    expect(page.locator(".ts-name")).to_have_text(["critic#2", "fc"])
    expect(page.locator('[data-source="true"]')).to_contain_text("another NaN")
    page.get_by_role("button", name="show step 1").click()
    expect(page.locator(".ts-name")).to_have_text(["critic", "fc"])


def test_how_a_run_ended_is_shown_everywhere(write, report, cli, tmp_path):  # noqa: F811
    place = Location(str(tmp_path / "train.py"), 12, code="batch['label']")
    write(*LAYERS, End(0.0, 2, "KeyboardInterrupt", location=place), name="stopped")
    assert all("interrupted" in cli(command).out for command in ("top", "nan", "runs"))
    expect(report().locator(".ts-status")).to_have_text("■ interrupted")
    write(*LAYERS, End(0.0, 4, "KeyError", message="'label'", location=place), name="failed")
    write(End(0.0, 0), name="without_a_model")
    for command in ("top", "nan"):
        assert re.search(r"KeyError at step 4: 'label'\s+train.py:12", cli(command).out)
    assert re.search("KeyError at train.py:12\n.* no model ran", cli("runs").out)
    expect(report().locator(".ts-finding")).to_contain_text("KeyError at step 4: 'label'train.py:12")
