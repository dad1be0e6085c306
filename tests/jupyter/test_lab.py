"""Real JupyterLab in Chromium. The tests share one window, and run in order."""

import json
import re
import shutil
from contextlib import suppress

import nbformat
import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from tests.e2e.programs import PATIENCE_MS, chromium
from tests.jupyter.lab import Notebook, jupyter_lab, write_notebook
from tests.local import ROOT

MODEL = """\
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(8, width)
        self.last = nn.Linear(width, 3)
        self.floor = 0.0

    def forward(self, x):
        hidden = self.first(x).sigmoid()
        return self.last(torch.sqrt(hidden - self.floor))"""

# The test decides, by making files, when the NaN comes and when the cell ends.
TRAINING = """\
%%watch
while not os.path.exists("stop"):
    model.floor = 2.0 if os.path.exists("spoil") else 0.0
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(0.05)"""

CELLS = {
    "load": "%load_ext tensorsight\nimport os, time, torch\nfrom torch import nn",
    "model": MODEL,
    "make": "model, x = Net(16), torch.randn(4, 8)\noptimizer = torch.optim.SGD(model.parameters(), lr=0.01)",
    "train": TRAINING,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def open_notebook(folder):
    """The language server is opted into with the manual's own words."""
    manual = (ROOT / "docs" / "jupyter.md").read_text(encoding="utf-8")
    config, settings = map(json.loads, re.findall(r"```json\n(.*?)```", manual, re.DOTALL))
    expect.set_options(timeout=30_000)
    with (
        chromium() as browser,
        jupyter_lab(folder, config, {"@jupyter-lsp/jupyterlab-lsp/plugin": settings}) as address,
    ):
        yield lambda name: Notebook(browser.new_page(viewport={"width": 1400, "height": 900}), address, name)


@pytest.fixture(scope="module")
def trained(folder, open_notebook):
    """Goes through a watched cell's life, and notes what was on show at each point."""
    write_notebook(folder / "train.ipynb", CELLS)
    notebook, seen = open_notebook("train.ipynb"), {}
    cell, page = notebook.cell("%%watch"), notebook.page
    notebook.run_all()

    step = cell.locator(".ts-step")
    errors = page.locator('[data-mime-type="application/vnd.jupyter.stderr"]', has_text="Error")
    step.filter(has_text=re.compile(r"step \d")).or_(errors).first.wait_for(timeout=PATIENCE_MS)
    assert not errors.all_inner_texts()
    expect(step).not_to_have_text(step.inner_text())
    expect(step).not_to_have_text(step.inner_text())
    seen["rows"] = cell.locator(".ts-rows .ts-row").all_inner_texts()
    seen["status"] = cell.locator(".ts-status").inner_text()

    (folder / "spoil").touch()
    links = {"report": ".tensorsight-output a", "view": ".ts-finding a.ts-link"}
    for name, link in links.items():
        notebook.cell("%load_ext").locator(".jp-InputPrompt").click()
        cell.locator(link).first.click()
        with suppress(AssertionError):
            expect(notebook.cell("class Net")).to_have_class(re.compile("jp-mod-active"))
        seen[name] = page.locator(".jp-Cell.jp-mod-active .jp-InputArea-editor").inner_text()
    seen["prompt"] = cell.locator(".jp-InputPrompt").inner_text()

    cell.locator(".ts-scrubber").fill("1")
    cell.locator(".ts-filter").fill("last")
    expect(step).to_have_text("step 1")
    notebook.save()
    shutil.copy(folder / "train.ipynb", folder / "midway.ipynb")

    (folder / "stop").touch()
    notebook.wait_until_run("%%watch")
    expect(cell.locator(".ts-status")).to_have_text("✓ finished")
    seen["choices"] = (
        step.inner_text(),
        cell.locator(".ts-filter").input_value(),
        cell.locator(".ts-name").all_inner_texts(),
    )
    cell.locator(".ts-filter").fill("")
    cell.locator(".tensorsight-output a").last.scroll_into_view_if_needed()
    notebook.save()
    return notebook, seen


def test_the_widget_updates_while_the_cell_is_busy(trained):
    notebook, seen = trained
    assert seen["status"] == "● live"
    assert [row.split()[0] for row in seen["rows"]] == ["modelNet", "firstLinear", "lastLinear"]
    assert "[4, 16]" in seen["rows"][1]
    assert not [error for error in notebook.errors if "mount" in error or "render" in error]


def test_the_links_go_to_the_cell_of_the_nan_while_the_kernel_is_busy(trained):
    _, seen = trained
    assert "*" in seen["prompt"]
    assert "class Net" in seen["report"]
    assert "class Net" in seen["view"]


def test_the_pause_and_the_filter_outlast_the_cell(trained):
    assert trained[1]["choices"] == ("step 1", "last", ["model", "last"])


def test_keys_in_the_view_are_not_the_notebooks(trained):
    notebook, _ = trained
    cell, keyboard = notebook.cell("%%watch"), notebook.page.keyboard
    cell.locator(".ts-scrubber").click()
    cell.locator(".ts-scrubber").fill("1")
    expect(cell.locator(".ts-step")).to_have_text("step 1")
    keyboard.press("ArrowRight")
    expect(cell.locator(".ts-step")).to_have_text("step 2")
    cell.locator(".ts-rows .ts-row").last.click()
    for key in ("d", "d", "ArrowUp"):
        keyboard.press(key)
    expect(cell.locator(".ts-detail strong")).to_have_text("first")
    assert notebook.cells.count() == len(CELLS)


def test_the_heat_map_survives_a_change_of_theme(trained):
    notebook, _ = trained
    page, canvas = notebook.page, notebook.cell("%%watch").locator(".ts-plot canvas")
    page.get_by_role("menuitem", name="Settings", exact=True).click()
    for label in ("Theme", "JupyterLab Dark"):
        page.locator(".lm-Menu-itemLabel").get_by_text(label, exact=True).click()
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    assert (
        canvas.evaluate("(map) => map.width && map.getContext('2d').getImageData(0, 0, 1, 1).data[3]") == 255
    )


def test_shift_tab_shows_the_shape_of_a_local(trained):
    notebook, _ = trained
    notebook.page.mouse.click(*notebook.point_at("hidden = self.first", "hidden"))
    notebook.page.keyboard.press("Shift+Tab")
    expect(notebook.page.locator(".jp-Tooltip")).to_contain_text("[4, 16]")
    notebook.page.keyboard.press("Escape")


def test_the_language_server_hovers_after_opting_in(trained):
    notebook, _ = trained
    page, hover = notebook.page, notebook.page.locator(".lsp-hover")
    for _ in range(PATIENCE_MS // 3000):  # a hover that comes before the server is up is dropped
        page.mouse.move(0, 0)
        page.keyboard.down("Control")
        page.mouse.move(*notebook.point_at("hidden = self.first", "hidden"), steps=3)
        with suppress(PlaywrightTimeout):
            hover.wait_for(timeout=3000)
        page.keyboard.up("Control")
        if hover.count():
            break
    expect(hover).to_contain_text("= [4, 16]")
    assert "edited" not in hover.inner_text()


def test_the_saved_view_works_without_its_kernel(trained, folder):
    saved = (folder / "train.ipynb").read_text(encoding="utf-8")
    assert "widget-view" not in saved
    (folder / "copy.ipynb").write_text(saved, encoding="utf-8")  # as trusted as the original
    notebook, _ = trained
    notebook.switch_to("copy.ipynb")
    cell = notebook.cell("%%watch")
    expect(cell.locator(".ts-finding").first).to_contain_text("made by sqrt")
    cell.locator(".ts-scrubber").fill("0")
    expect(cell.locator(".ts-step")).to_have_text("step 0")


def test_a_notebook_that_was_saved_while_training_has_its_view_and_its_links(trained):
    notebook, _ = trained
    notebook.switch_to("midway.ipynb")
    cell = notebook.cell("%%watch")
    expect(cell.locator(".ts-status")).to_have_text("○ so far")
    expect(cell).not_to_contain_text("model not found")
    link = cell.locator(".ts-finding a").first
    link.evaluate(
        "(link) => (link.target = '_blank')"
    )  # as JupyterLab does if it gets there after our script
    link.click()
    expect(notebook.cell("class Net")).to_have_class(re.compile("jp-mod-active"))
    assert len(notebook.page.context.pages) == 1


def test_an_untrusted_notebook_shows_the_table(trained, folder):
    received = nbformat.read(folder / "train.ipynb", 4)
    received.metadata["authors"] = [{"name": "somebody else"}]
    nbformat.write(received, folder / "received.ipynb")
    notebook, _ = trained
    notebook.switch_to("received.ipynb")
    cell = notebook.cell("%%watch")
    expect(cell.get_by_role("row").filter(has_text="first")).to_contain_text("[4, 16]")
    expect(cell.locator(".ts-toolbar")).to_have_count(0)
    assert "function" not in cell.locator(".jp-OutputArea").inner_text()
    cell.get_by_role("link").last.scroll_into_view_if_needed()
    cell.get_by_role("link").last.click()
    expect(notebook.cell("class Net")).to_have_class(re.compile("jp-mod-active"))


def test_the_tensor_viewer_shows_an_image_and_zooms_to_a_nan(trained, folder):
    make = "import torch\nbatch = {'x': torch.rand(2, 3, 600, 400)}\nbatch['x'][1, 2, 555, 7] = torch.nan"
    view = "%tensors --view batch['x'] --axes B,C,H,W"
    write_notebook(folder / "view.ipynb", {"load": "%load_ext tensorsight", "make": make, "view": view})
    notebook, _ = trained
    notebook.switch_to("view.ipynb")
    expect(notebook.page.locator("#jp-main-statusbar")).to_contain_text("| Idle", timeout=PATIENCE_MS)
    notebook.run_all()
    cell = notebook.cell("%tensors")
    caption = cell.locator(".ts-tensor-caption")
    expect(caption).to_contain_text("batch['x'][0, :, :, :]", timeout=PATIENCE_MS)
    expect(cell.locator(".ts-tensor-name")).to_have_text("batch['x']: [B=2, C=3, H=600, W=400]")
    expect(cell.get_by_label("Role of C")).to_have_value("channels")
    cell.get_by_role("button", name="First NaN").click()
    expect(cell.locator(".ts-readout")).to_have_text(re.compile(r"\[1, :, 555, 7\] = \[\S+, \S+, NaN\]"))
    cell.get_by_label("Role of C").select_option("")
    expect(cell.locator(".ts-readout")).to_have_text("batch['x'][1, 2, 555, 7] = NaN")
    cell.locator("canvas").click(position={"x": 1, "y": 1})
    expect(caption).to_contain_text("[1, 2, 0:64, 0:64]")
