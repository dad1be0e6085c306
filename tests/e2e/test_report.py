"""The layer view in a real browser, through the one-file HTML report."""

import dataclasses
import math
import re

import pytest
from playwright.sync_api import expect

from tensorsight.trace.records import (
    Crash,
    End,
    Finding,
    Hop,
    Layer,
    LayerSample,
    Limits,
    Location,
    NanSource,
    Sample,
    TensorInfo,
)
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer
from tensorsight.view import bundle
from tensorsight.view.report import render_report
from tests.e2e import traces
from tests.e2e.pages import overlaps, row

NAN = NanSource(
    step=19,
    phase="forward",
    file="/project/model.py",
    line=6,
    op="log",
    module="blocks.7.act",
    reproduced=True,
    code="x = x.log()",
    spoiled="the loss",
    cause="the log of a negative number",
)


@pytest.fixture
def page(browser):
    """A page on which any script error, policy violation or request for another resource fails the test."""
    page = browser.new_page(viewport={"width": 1400, "height": 700})
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def show(page, tmp_path):
    """Opens the report of a run, given the records of each rank."""

    def show(*ranks):
        for rank, records in enumerate(ranks):
            log = traces.start_log(tmp_path, "train", rank)
            traces.append(log, records)
        report = tmp_path / "report.html"
        report.write_text(render_report(Summarizer(Run(log.parent))), encoding="utf-8")
        page.goto(report.as_uri())
        expect(page.get_by_role("treegrid")).to_be_visible()

    return show


def training(layers, last_norms=None, steps=20):
    norms = {steps - 1: last_norms}
    records = [
        record for step in range(steps) for record in traces.step_records(layers, step, norms.get(step))
    ]
    return [*layers, *records, End(0.0, steps)]


def selected(page):
    return page.locator('[aria-selected="true"]')


def test_layers_stand_in_call_order_with_repeats_folded(page, show):
    show(training(traces.model(12)))
    names = page.locator(".ts-name")
    expect(names).to_have_text(["Net", "embed", "blocks", "0", "norm", "fc", "act", "1…11", "head"])
    expect(row(page, "head").get_by_role("gridcell")).to_have_text(
        ["headLinear", "[8, 16, 32]", "[8, 16, 32]", "float32", "cpu", "100", "-1 … 19", "1.41"]
    )
    expect(row(page, "blocks.1…").locator(".ts-parameters")).to_have_text("704")
    expect(page.locator(".ts-status")).to_have_text("✓ finished")
    row(page, "blocks.1…").click()
    expect(row(page, "blocks.2")).to_be_visible()


def test_a_block_that_differs_is_not_folded(page, show):
    layers = [
        dataclasses.replace(layer, cls="ReLU") if layer.name == "blocks.3.act" else layer
        for layer in traces.model(7)
    ]
    show(training(layers))
    expect(page.locator('[aria-level="3"] .ts-name')).to_have_text(["0", "1…2", "3", "4", "5…6"])


@pytest.mark.parametrize(("norm", "text"), [(1e-9, "▼ 1.0e-9"), (2e5, "▲ 2.0e5"), (math.nan, "✕ NaN")])
def test_trouble_inside_a_fold_shows_by_sign_not_colour_alone(page, show, norm, text):
    show(training(traces.model(12), {"blocks.5.fc": norm}))
    expect(row(page, "blocks.1…").locator(".ts-norm")).to_have_text(text)


@pytest.mark.parametrize(
    ("limits", "signs", "trouble"),
    [
        (Limits(0, math.inf), ["0", "2.0e5"], "none unhealthy"),
        (Limits(1e6, 1e7), ["▼ 0", "▼ 2.0e5"], "vanishing"),
        (Limits(0, 1e-3), ["0", "▲ 2.0e5"], "exploding"),
    ],
)
def test_signs_and_patterns_follow_the_limits_of_the_run(page, show, limits, signs, trouble):
    show([Limits(1, 2), *training(traces.model(0), {"embed": 0.0, "head": 2e5}), limits])
    expect(page.locator(".ts-norm")).to_have_text([re.compile("0.736"), *signs, ""])
    expect(page.get_by_role("img", name="Gradient norms")).to_have_accessible_name(
        re.compile(f": {trouble}$")
    )


def test_a_file_whose_name_is_no_unicode_still_has_its_link(page, show):
    show([*training(traces.model(8)), dataclasses.replace(NAN, file="/caf\udce9/model.py")])
    expect(page.locator(".ts-finding a")).to_have_attribute("href", "vscode://file/caf%EF%BF%BD/model.py:6")


def test_the_first_nan_is_on_top_and_its_layer_is_unfolded(page, show):
    finding = Finding("exploding-gradient", 3, "head explodes", "head", Location("/project/model.py", 9))
    show([*training(traces.model(12), {"blocks.7.act": math.nan}), finding, NAN])
    cards = page.locator(".ts-finding")
    expect(cards).to_contain_text(["made by log in blocks.7.act", "head explodes"])
    expect(cards.first).to_contain_text("Cause: the log of a negative number.")
    expect(cards.first.get_by_role("link")).to_have_attribute("href", "vscode://file/project/model.py:6")
    expect(page.locator('[aria-level="3"] .ts-name')).to_have_text(["0", "1…6", "7", "8", "9…11"])
    expect(row(page, "blocks.7.act")).to_contain_text("first NaN")
    cards.last.get_by_role("button", name="show step 3").click()
    expect(page.locator(".ts-step")).to_have_text("step 3")


def test_a_crash_shows_its_operands_without_a_click(page, show):
    operand = TensorInfo((16, 9216), "float32", "cpu", "flat")
    crash = Crash(0, "RuntimeError", "bad sizes", op="linear", operands=(operand,))
    show([*traces.model(1), crash, End(0.0, 0, "RuntimeError")])
    expect(page.locator(".ts-status")).to_have_text("✕ died")
    expect(page.locator(".ts-finding summary")).to_have_text("linear · flat: [16, 9216] float32 cpu")


def test_an_output_masked_with_inf_is_no_trouble_in_the_heat_map(page, show):
    layers = traces.model(0)
    show([*layers, Sample(0, 0.0, (LayerSample(1, forward="inf", grad_norm=0.5),))])
    expect(page.get_by_role("img", name="Gradient norms")).to_have_accessible_name(
        re.compile("none unhealthy")
    )


def test_the_path_and_the_stack_of_a_nan_link_to_their_lines(page, show):
    path = (
        Hop("sum", Location("/project/model.py", 9)),
        Hop("mean"),
        Hop("mul", Location("/lib/model.py", 9)),
    )
    stack = (Location("/project/train.py", 30, "main"), NAN.location)
    show([*training(traces.model(8)), dataclasses.replace(NAN, path=path, stack=stack)])
    page.locator(".ts-finding summary").click()
    links = page.locator(".ts-finding dd").get_by_role("link")
    places = ["project/model.py:9", "lib/model.py:9", "project/train.py:30", "project/model.py:6"]
    assert links.evaluate_all("(links) => links.map((link) => link.href)") == [
        f"vscode://file/{place}" for place in places
    ]
    expect(page.locator(".ts-finding dl")).to_contain_text("train.py:30 in main")


@pytest.mark.parametrize(("afterwards", "step"), [({"head": math.nan}, "step 5"), (None, "step 19")])
def test_it_opens_where_a_nan_began_unless_the_run_recovered(page, show, afterwards, step):
    show([*training(traces.model(8), afterwards), dataclasses.replace(NAN, step=5)])
    expect(page.locator(".ts-step")).to_have_text(step)


def test_pointing_at_a_row_frames_its_part_of_the_heat_map(page, show):
    show(training(traces.model(4)))
    row(page, "blocks.1…").hover()
    band, heat = page.locator(".ts-band").bounding_box(), page.locator(".ts-plot").last.bounding_box()
    rows = [(band["y"] - heat["y"]) / heat["height"], band["height"] / heat["height"]]
    assert rows == pytest.approx(
        [0.3, 0.6], abs=0.01
    )  # of ten layers with parameters, the fourth to the ninth


def test_the_scrubber_works_on_the_samples_in_the_file(page, show):
    show(training(traces.model(2)))
    page.get_by_role("slider", name="Step").fill("5")
    expect(row(page, "head")).to_contain_text("-1 … 5")
    page.keyboard.press("ArrowRight")
    expect(row(page, "head")).to_contain_text("-1 … 6")
    page.get_by_role("button", name="Latest").click()
    expect(row(page, "head")).to_contain_text("-1 … 19")


def test_a_click_in_the_heat_map_picks_its_layer_and_step(page, show):
    show(training(traces.model(12)))
    page.locator(".ts-plot").last.click(position={"x": 1, "y": 1})
    expect(selected(page)).to_have_attribute("data-layer", "embed")
    expect(page.locator(".ts-step")).to_have_text("step 0")


def test_the_keyboard_filters_moves_folds_and_opens(page, show):
    show(training(traces.model(12)))
    page.get_by_role("treegrid").focus()
    for key in ["End", "ArrowUp", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowRight"]:
        page.keyboard.press(key)
    expect(selected(page)).to_have_attribute("data-layer", "blocks.1.norm")
    for key in ["ArrowLeft", "ArrowLeft"]:
        page.keyboard.press(key)
    expect(selected(page)).to_have_attribute("aria-expanded", "false")
    page.keyboard.type("/11 gelu")
    expect(page.locator(".ts-name")).to_have_text(["Net", "blocks", "11", "act"])
    for key in ["ArrowDown", "End", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".ts-source")).to_have_text("model.py:6x = self.act(x)")
    page.keyboard.type("/nothing")
    expect(page.get_by_text("No layer matches")).to_be_visible()


def test_it_opens_on_the_guilty_rank_and_can_show_the_others(page, show):
    layers = traces.model(8)
    show(training(layers, {"head": 7.0}), [*training(layers), dataclasses.replace(NAN, rank=1)])
    expect(page.get_by_label("Rank")).to_have_value("1")
    expect(page.locator(".ts-finding")).to_contain_text("(rank 1)")
    page.get_by_label("Rank").select_option("0")
    expect(page.locator('[data-source="true"]')).to_have_count(0)
    page.get_by_role("searchbox").fill("head")
    expect(row(page, "head").locator(".ts-norm")).to_have_text("7")


def test_markup_in_a_trace_stays_text(page, show):
    markup = traces.MARKUP
    place = Location(f"javascript:{markup}", 1, code=markup)
    layers = traces.model(1)
    layers[1] = Layer(1, markup, markup, 0, 1, place)
    nan = dataclasses.replace(NAN, module=markup, op=markup, file=markup, code=markup, cause=markup)
    show(
        [*training(layers), nan, Finding(markup, 1, markup, markup, place, markup), Crash(1, markup, markup)]
    )
    expect(page.locator(".ts-name").last).to_have_text(markup)
    page.locator(".ts-name").last.click()
    expect(page.locator(".ts-source a")).to_have_attribute("href", re.compile("^vscode://file/"))
    expect(page.locator(".ts-finding")).to_contain_text([markup] * 3)
    expect(page.locator("img")).to_have_count(0)
    assert page.evaluate("window.injected") is None


def test_of_2000_layers_few_rows_exist_and_one_bad_cell_still_shows(page, show):
    show(training(traces.model(500), {"blocks.321.fc": 1e9}, steps=3))
    page.get_by_role("searchbox").fill("blocks")
    expect(page.get_by_role("treegrid")).to_have_attribute("aria-rowcount", "2003")
    assert page.get_by_role("row").count() < 50
    page.get_by_role("treegrid").press("End")
    expect(row(page, "blocks.499.act")).to_be_in_viewport()
    expect(page.get_by_role("img", name="Gradient norms")).to_have_accessible_name(re.compile("exploding$"))


def test_a_run_without_steps_says_so(page, show):
    show([])
    expect(page.get_by_text("No layer has run yet.")).to_be_visible()


def test_layers_that_are_their_own_ancestors_still_show(page, show):
    show([Layer(0, "a", "A", 1), Layer(1, "b", "B", 0), Layer(2, "c", "C", 2), Layer(3, "d", "D", 99)])
    expect(page.locator(".ts-name")).to_have_count(4)


def test_it_follows_the_colour_scheme(page, show):
    show(training(traces.model(1)))
    for scheme, background in [("dark", "rgb(20, 23, 28)"), ("light", "rgb(255, 255, 255)")]:
        page.emulate_media(color_scheme=scheme)
        expect(page.locator(".tensorsight")).to_have_css("background-color", background)


def test_a_host_that_only_pushes_has_an_empty_state_a_pause_and_a_scrubber(page, tmp_path):
    page.set_content(f"<!DOCTYPE html><style>{bundle.style()}</style><body style='height: 600px'>")
    page.add_script_tag(content=bundle.script() + "window.view = mount(document.body); view.update(null);")
    expect(page.locator(".ts-empty")).to_contain_text("tensorsight run train.py")
    layers = traces.model(2)
    log = traces.start_log(tmp_path, "train")
    traces.append(log, layers)

    def push(step, *records):
        traces.append(log, [*traces.step_records(layers, step), *records])
        page.evaluate("(data) => view.update(data)", Summarizer(Run(log.parent)).view(frames=10))

    push(0)
    push(1)
    page.get_by_role("button", name="Pause").click()
    push(2, NAN)
    expect(page.locator(".ts-finding")).to_contain_text("First NaN")
    expect(row(page, "head")).to_contain_text("-1 … 1")
    page.get_by_role("slider").fill("0")
    expect(row(page, "head")).to_contain_text("-1 … 0")
    page.get_by_role("button", name="Resume").click()
    expect(row(page, "head")).to_contain_text("-1 … 2")


def test_slash_works_before_anything_has_the_focus(page, show):
    show(training(traces.model(1)))
    page.keyboard.type("/head")
    expect(page.locator(".ts-name")).to_have_text(["Net", "head"])


@pytest.mark.parametrize("step", [0, 6, 9, 12, 19])
def test_the_mark_of_a_nan_covers_no_tick(page, show, step):
    page.set_viewport_size({"width": 850, "height": 260})
    show([*training(traces.model(8)), dataclasses.replace(NAN, step=step)])
    assert overlaps(page) == []


def test_a_run_that_is_picked_again_opens_on_its_nan_again(page, tmp_path):
    page.set_content(f"<!DOCTYPE html><style>{bundle.style()}</style><body style='height: 600px'>")
    page.add_script_tag(content=bundle.script() + "window.view = mount(document.body);")
    spoiled = [*training(traces.model(8), {"head": math.nan}), dataclasses.replace(NAN, step=5)]
    for name, records in (("spoiled", spoiled), ("healthy", training(traces.model(8)))):
        traces.append(traces.start_log(tmp_path, name), records)
    for name, step in (("spoiled", 5), ("healthy", 19), ("spoiled", 5)):
        page.evaluate(
            "(data) => view.update(data)", Summarizer(Run(tmp_path / "runs" / name)).view(frames=20)
        )
        expect(page.locator(".ts-step")).to_have_text(f"step {step}")
