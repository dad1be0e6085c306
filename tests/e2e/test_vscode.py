"""The packaged extension in real VS Code. The tests share one window, which is trusted after the first."""

import json
import re
import shutil
import sys
import venv
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch
from playwright.sync_api import expect

from tensorsight.trace.records import Cell, End, Layer, Location, NanSource
from tests.diff.test_diff import run as training_run
from tests.e2e import notebooks, traces
from tests.e2e.pages import overlaps, row
from tests.e2e.programs import PATIENCE_MS, environment_with_only_torch, process_group
from tests.e2e.vscode import Window, build_vsix, code_server
from tests.jupyter.kernel import started_kernel
from tests.local import free_port

SHADOWED = ["tensorsight", "tensorsight_server", "pygls", "attrs", "sitecustomize"]
AWKWARD_NAME = "a b; $(touch ran) ${command:x} 100%41.py"
REPORT_SELF = """
import importlib.util, json, os, pathlib, sys
import tensorsight
found = {"argv": sys.argv, "hooks": tensorsight.__file__, "pygls": bool(importlib.util.find_spec("pygls"))}
found["environment"] = {name: os.environ.get(name) for name in ("ACTIVATED", "TENSORSIGHT_LAUNCH")}
name = "self" + os.environ.get("RANK", "")
pathlib.Path(f"{name}.part").write_text(json.dumps(found))
os.rename(f"{name}.part", f"{name}.json")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A project whose own Python and modules leave a file named `ran` if anything runs them."""
    folder = tmp_path_factory.mktemp("vscode") / "my projé"
    shutil.copytree(Path(__file__).parent / "workspace", folder)
    for module in SHADOWED:
        (folder / f"{module}.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    python = folder / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f"#!/bin/sh\ntouch '{folder}/ran'\n")
    python.chmod(0o755)
    (folder / AWKWARD_NAME).write_text(REPORT_SELF)
    (folder / ".vscode").mkdir()
    configure(folder, {"tensorsight.python": str(python)})
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("code-server")


@pytest.fixture(scope="module")
def untrusted(browser, folder, home):
    with code_server(home, build_vsix(home), {}) as address:
        yield Window(browser.new_page(viewport={"width": 1400, "height": 1000}), address, folder)


@pytest.fixture(scope="module")
def trusted(untrusted):
    untrusted.trust()
    return untrusted


@pytest.fixture
def window(trusted):
    yield trusted
    trusted.page.keyboard.press("Escape")


def configure(folder, settings):
    (folder / ".vscode" / "settings.json").write_text(json.dumps(settings))


def take_report(window, name="self"):
    file = window.folder / f"{name}.json"
    window.wait_until(file.exists)
    found = json.loads(file.read_text())
    file.unlink()
    expect(window.page.locator(r"#status\.runningTasks")).to_be_hidden()
    return found


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """It has torch and what torch needs, and neither tensorsight nor pygls."""
    return environment_with_only_torch(tmp_path_factory.mktemp("env"))


@pytest.fixture
def choose_python(window, home):
    """Changes the folder's settings, and waits for the server that they lead to."""

    def last_choice():
        log = "".join(path.read_text() for path in home.glob("data/logs/**/tensorsight.log"))
        return log.rpartition("packages are read from ")[2].partition("\n")[0]

    def choose(settings, expected):
        configure(window.folder, settings)
        window.wait_until(lambda: last_choice() == str(expected))

    return choose


def test_an_untrusted_folder_gets_shapes_and_none_of_it_runs(untrusted):
    untrusted.open("train.py")
    expect(untrusted.line("torch.randn")).to_contain_text("[8, 5]")
    untrusted.command("tensorsight: Show Layers")
    expect(untrusted.layers.locator(".ts-empty")).to_contain_text("tensorsight run train.py")
    expect(untrusted.page.get_by_role("button", name="Run with tensorsight")).to_be_disabled()
    assert not (untrusted.folder / "ran").exists()


def test_hover_then_live_layers_then_the_first_nan(window):
    window.open("train.py")
    expect(window.line("self.embed(x)")).to_contain_text("4, ")
    window.hover("self.embed(x)", "hidden", "hidden: [8, 4, width//4]", "= [8, 4, 8]")

    window.command("tensorsight: Show Layers")
    with process_group(
        [sys.executable, "-I", "-m", "tensorsight", "train.py"], cwd=window.folder
    ) as training:
        expect(row(window.layers, "embed")).to_contain_text("[8, 32]")
        expect(window.layers.locator(".ts-status")).to_contain_text("live")
        norm = row(window.layers, "head").locator(".ts-norm")
        for _ in range(2):
            expect(norm).not_to_have_text(norm.inner_text())
        expect(window.line("self.embed(x)")).to_contain_text(re.compile(r"\sto\s.*grad\snorm\s[\d.e-]+$"))
        assert training.poll() is None
        (window.folder / "spoil").touch()
        assert training.wait(PATIENCE_MS / 1000) == 0
    expect(window.layers.locator(".ts-finding").first).to_contain_text("made by log")

    window.command("View: Close All Editors")
    window.command("tensorsight: Go to First NaN")
    expect(window.cursor).to_have_text("Ln 18, Col 9")
    row(window.layers, "head").click()
    expect(window.cursor).to_have_text("Ln 19, Col 9")
    window.nan_status.click()
    expect(window.cursor).to_have_text("Ln 18, Col 9")
    window.command("Problems: Focus on Problems View")
    problem = window.problem("First NaN")
    expect(problem).to_contain_text("Ln 18")
    window.problem("then through").click()
    expect(window.cursor).to_have_text(re.compile("^Ln 19,"))
    hover = window.hover("torch.log(", "floor", "negative", "operands")
    expect(hover.get_by_text("Fix: ")).to_be_in_viewport(ratio=1)
    window.hover("self.embed(x)", "hidden", "= [8, 4, 8]", "train.py, step")

    window.nan_status.click()
    expect(window.cursor).to_have_text("Ln 18, Col 9")
    window.page.keyboard.insert_text("fixed = ")
    expect(window.nan_status).to_contain_text("train.py:18 (changed since)")
    window.command("tensorsight: Show Layers")
    window.layers.get_by_role("button", name="train.py:18 (changed since)").first.click()
    expect(window.page.locator(".notifications-toasts")).to_contain_text("has changed since the run")
    window.command("Notifications: Clear All Notifications")
    window.command("File: Revert File")
    expect(window.nan_status).not_to_contain_text("changed")
    assert not (window.folder / "ran").exists()


def test_a_bug_is_underlined_as_it_is_typed_and_a_quick_fix_repairs_it(window):
    window.open("classifier.py")
    expect(window.line("flatten(1)")).to_contain_text("[4, 1800]")
    window.line("flatten(1)").click()
    window.page.keyboard.press("End")
    window.page.keyboard.insert_text("; logits = head(flat)")
    window.command("Problems: Focus on Problems View")
    problem = window.problem("size-mismatch")
    expect(problem).to_contain_text(re.compile("2048.*1800"))
    problem.click()
    window.command("Quick Fix...")
    window.page.locator(".action-widget").get_by_text("Set in_features to 1800").wait_for()
    window.page.keyboard.press("Enter")
    expect(window.line("nn.Linear")).to_contain_text("nn.Linear(1800, 10)")
    expect(window.line("head(flat)")).to_contain_text("logits: [4, 10]")
    expect(problem).to_be_hidden()
    window.command("File: Revert File")


def test_a_notebook_has_hovers_and_a_kernels_nan_lands_in_its_cell(window):
    """The kernel is real, but the test sends it the cells: VS Code's Jupyter extension is not to be had."""
    path = window.folder / "study.ipynb"
    notebooks.write(path)
    window.command("View: Close All Editors")
    window.open(path.name)
    expect(window.line("self.embed(x)")).to_contain_text("hidden: [8, width]")
    window.hover("self.embed(x)", "hidden", "= [8, 32]")
    uris = window.page.locator('[data-uri^="vscode-notebook-cell:"]')
    expect(uris).to_have_count(len(notebooks.CODE))
    names = sorted(uris.evaluate_all("(cells) => cells.map((cell) => cell.dataset.uri)"))

    (window.folder / "elsewhere").mkdir()
    with started_kernel(window.folder / "elsewhere") as kernel:
        kernel.run(f"__vsc_ipynb_file__ = {str(path)!r}")
        *_, trained = [kernel.run(code, name) for code, name in zip(notebooks.CODE, names, strict=True)]
    expect(window.nan_status).to_contain_text("line 8")
    window.command("tensorsight: Show Layers")
    expect(row(window.layers, "embed")).to_contain_text("[8, 32]")
    window.command("View: Close All Editors")
    window.command("tensorsight: Go to First NaN")
    window.wait_until(lambda: "return hidden.log()" in window.line_at_cursor())
    window.hover("hidden.log()", "log", "First NaN")
    row(window.layers, "embed").click()
    window.wait_until(lambda: "self.embed(x)" in window.line_at_cursor())

    window.command("View: Close All Editors")
    notebooks.write(path, trained.html)
    window.open(path.name)
    window.command("View: Toggle Panel Visibility")
    window.webview("notebookRenderer").get_by_role("link", name="line 8").first.click()
    window.wait_until(lambda: "return hidden.log()" in window.line_at_cursor())
    window.command("View: Close All Editors")


def test_a_run_from_jupyterlab_finds_its_cell_by_id(window):
    path = window.folder / "lab.ipynb"
    cell = Cell("/tmp/ipykernel_1/2.py", "", notebooks.write(path)[2], str(path), "In[2]")
    log = traces.start_log(window.folder / ".tensorsight", "lab")
    traces.append(log, [cell, NanSource(0, "forward", cell.file, 4), End(0.0, 1)])
    window.nan_status.filter(has_text="In[2], line 4").click()
    window.wait_until(lambda: "nn.Linear(5, width)" in window.line_at_cursor())
    window.command("View: Close All Editors")


def test_the_view_pauses_scrubs_and_picks_runs_and_ranks(window):
    layers = traces.model(2)
    logs = {}
    for name, rank, steps in [("older", 0, 2), ("newer", 0, 5), ("newer", 1, 4)]:
        log = logs[name, rank] = traces.start_log(window.folder / ".tensorsight", name, rank)
        traces.append(log, layers)
        for step in range(steps):
            traces.append(log, traces.step_records(layers, step))
    window.command("tensorsight: Show Layers")
    view, embed = window.layers, row(window.layers, "embed")
    expect(embed).to_contain_text("-1 … 4")
    expect(window.nan_status).to_be_hidden()

    view.get_by_role("slider").fill("2")
    expect(embed).to_contain_text("-1 … 2")
    traces.append(logs["newer", 0], [*traces.step_records(layers, 5), NanSource(5, "forward")])
    expect(view.locator(".ts-finding")).to_contain_text("not reproduced")
    expect(embed).to_contain_text("-1 … 2")
    view.locator(".ts-pause").click()
    expect(embed).to_contain_text("-1 … 5")

    size = window.page.viewport_size
    window.page.set_viewport_size({"width": 850, "height": 650})
    window.wait_until(lambda: view.locator(".tensorsight").bounding_box()["width"] < 850)
    covered = overlaps(view.locator(".tensorsight"))
    window.page.set_viewport_size(size)
    assert covered == []

    view.get_by_label("Rank").select_option("1")
    expect(embed).to_contain_text("-1 … 3")
    expect(view.get_by_label("Run", exact=True)).to_contain_text(re.compile(r"older.py --lr 3 · loss \d"))
    view.get_by_label("Run", exact=True).select_option(str(logs["older", 0].parent))
    expect(embed).to_contain_text("-1 … 1")
    view.get_by_label("Run", exact=True).select_option("")
    expect(embed).to_contain_text("-1 … 5")


def test_compare_says_where_two_real_runs_part(window, monkeypatch):
    monkeypatch.setenv("TENSORSIGHT_DIR", str(window.folder / ".tensorsight"))
    earlier, _ = training_run(steps=30), training_run(steps=20, eps=0.5)
    window.command("tensorsight: Show Layers")
    card, menu = window.layers.get_by_label("Comparison"), window.layers.get_by_label("Compare", exact=True)
    menu.select_option(json.dumps({"run": str(earlier)}, separators=(",", ":"), ensure_ascii=False))
    expect(card).to_contain_text("The runs part at step 0 in net.1.norm, in the forward pass")
    expect(window.layers.locator("[data-curve]")).to_have_count(2)
    menu.select_option("")
    expect(card).to_be_hidden()


def test_markup_in_a_trace_stays_text_under_a_strict_policy(window):
    markup = traces.MARKUP
    layers = traces.model(0)
    layers[2] = Layer(2, markup, markup, 0, 1, Location("/nowhere/[x](command:workbench.action.quit).py", 1))
    log = traces.start_log(window.folder / ".tensorsight", "markup")
    cause = f"[run](command:workbench.action.quit) ![](data:image/png;base64,AA) {markup}"
    script = str(window.folder / "classifier.py")
    nan = NanSource(0, "forward", script, 6, markup, markup, reproduced=True, cause=cause)
    traces.append(log, [*layers, *traces.step_records(layers, 0), nan, End(0.0, 1)])
    window.command("tensorsight: Show Layers")
    name = window.layers.locator(".ts-name").nth(1)
    expect(name).to_have_text(markup)
    expect(window.layers.locator("img")).to_have_count(0)
    name.click()
    toast = window.page.locator(".notification-list-item-message", has_text="cannot open")
    expect(toast).to_be_visible()
    expect(toast.locator("a")).to_have_count(0)

    window.nan_status.click()
    expect(window.cursor).to_have_text("Ln 6, Col 1")
    hover = window.hover("features.flatten", "features", re.compile("cause.*onerror"))
    expect(hover.locator(".markdown-hover").locator("a, img")).to_have_count(0)

    inline = "(body) => body.append(Object.assign(document.createElement('script'), {text: 'injected = 1'}))"
    body = window.layers.locator("body")
    body.evaluate(inline)
    assert body.evaluate("() => window.injected") is None


def test_go_to_first_nan_is_about_the_run_that_the_panel_shows(window):
    log = traces.start_log(window.folder / ".tensorsight", "earlier")
    traces.append(
        log, [*traces.model(0), NanSource(0, "forward", str(window.folder / "train.py"), 17), End(0.0, 1)]
    )
    latest = traces.start_log(window.folder / ".tensorsight", "healthy")
    traces.append(latest, [*traces.model(0), *traces.step_records(traces.model(0), 0), End(0.0, 1)])
    expect(window.nan_status).to_be_hidden()
    window.command("tensorsight: Show Layers")
    window.layers.get_by_label("Run", exact=True).select_option(str(log.parent))
    expect(window.layers.locator(".ts-finding").first).to_contain_text("train.py:17")
    window.page.locator(".part.panel").get_by_role("button", name="Go to First NaN").click()
    expect(window.active_tab).to_contain_text("train.py")
    expect(window.cursor).to_have_text("Ln 17, Col 9")


def test_run_needs_nothing_installed_and_passes_any_name_unchanged(window, choose_python, python):
    """It also takes the panel off the old run that the test above picked."""
    choose_python({"tensorsight.python": str(python)}, python)
    window.open(AWKWARD_NAME)
    for module in SHADOWED:  # from here on the folder is the script's own, as under plain `python`
        (window.folder / f"{module}.py").unlink()
    window.page.get_by_role("button", name="Run with tensorsight").click()
    found = take_report(window)
    assert found["argv"] == [str(window.folder / AWKWARD_NAME)]
    assert "bundled" in Path(found["hooks"]).parts
    assert not found["pygls"]
    assert not any(found["environment"].values())
    assert not (window.folder / "ran").exists()

    (window.folder / "spoil").unlink(missing_ok=True)
    window.open("train.py")
    window.page.get_by_role("button", name="Run with tensorsight").click()
    expect(row(window.layers, "embed")).to_contain_text("[8, 32]")
    expect(row(window.layers, "embed")).to_be_visible()
    (window.folder / "spoil").touch()
    expect(window.nan_status).to_contain_text("train.py:18")
    expect(window.layers.get_by_label("Run", exact=True)).to_have_value("")


def test_run_remembers_arguments_and_torchrun_and_activates_the_environment(window, choose_python, python):
    choose_python({"standIn.vscode-python-envs": str(python)}, python)
    window.open(AWKWARD_NAME)
    window.command("tensorsight: Run with Arguments...")
    window.answer("Arguments of", "--name 'a b' ${file} $(touch ran)")
    argv = [str(window.folder / AWKWARD_NAME), "--name", "a b", "${file}", "$(touch", "ran)"]
    assert take_report(window)["argv"] == argv
    assert run_again(window)["argv"] == argv
    window.wait_until(
        lambda: run_again(window)["environment"]["ACTIVATED"]
    )  # once the settings have been read

    window.command("tensorsight: Run with torchrun...")
    window.answer(
        "torchrun's options", f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    assert [take_report(window, f"self{rank}")["argv"] for rank in (0, 1)] == [argv, argv]
    assert not (window.folder / "ran").exists()


def run_again(window):
    window.page.get_by_role("button", name="Run with tensorsight").click()
    return take_report(window)


def test_at_a_breakpoint_a_tensor_has_a_hover_an_inline_value_and_a_viewer(window, choose_python, python):
    """In a plain debugpy session, which knows nothing of us."""
    choose_python({"tensorsight.python": str(python)}, python)
    page, viewer = window.page, window.viewer
    window.command("View: Close All Editors")
    window.open("attend.py")
    # An editor from before the folder was trusted does not pass the pointer on to the debugger's hover.
    window.command("View: Split Editor Down")
    window.command("View: Close Editors in Other Groups")
    window.toggle_breakpoint("scores.abs()")
    window.debug({"program": "${workspaceFolder}/attend.py", "python": str(python)})
    expect(window.line("self.project(x)")).to_contain_text(
        re.compile(r"\[B=4,\sT=6,\swidth=16\]\sfloat32\scpu")
    )
    window.hover("x.shape", "T", "6", kind=".debug-hover-widget .value")  # debugpy's own
    window.follow_link(
        "scores.abs()", "scores", "scores: [B, T, T]", "= [4, 6, 6]", "no NaN", link="View tensor"
    )

    expect(viewer.locator(".ts-tensor-name")).to_have_text("scores: [B=4, T=6, T=6]")
    viewer.get_by_label("Index of B").fill("3")
    expect(viewer.locator(".ts-tensor-caption")).to_contain_text("scores[3, :, :]")
    viewer.locator("canvas").hover(position={"x": 2, "y": 2})
    readout = viewer.locator(".ts-readout")
    expect(readout).to_contain_text("scores[3, 0, 0] = ")
    expect(viewer.locator(".ts-bin")).to_have_count(64)
    before = readout.inner_text()
    assert float(before.rpartition(" ")[2]) == pytest.approx(first_scores()[3, 0, 0].item(), rel=1e-6)

    page.locator(".debug-toolbar").get_by_role("button", name="Continue").click()
    expect(readout).not_to_have_text(before)  # the next step's
    window.stop_debugging()
    expect(viewer.get_by_role("alert")).to_contain_text("not paused")
    window.toggle_breakpoint("scores.abs()")
    window.command("View: Close All Editors")


def first_scores():
    torch.manual_seed(0)
    keys = torch.nn.Linear(16, 16)(torch.randn(4, 6, 16))
    return keys @ keys.transpose(1, 2) / 16


def test_debugging_with_tensorsight_pauses_on_the_op_of_the_nan(window):
    window.command("View: Show Explorer")
    window.open("attend.py")
    window.command("tensorsight: Debug with tensorsight")
    line = window.line("shifted.log()")
    expect(line).to_contain_text(re.compile(r"result:\s\[4,\s6,\s6\].*\s1\sNaN.*operands"))
    expect(window.nan_status).to_contain_text("attend.py:15")

    window.command("View: Show Run and Debug")
    expect(window.page.locator(".debug-call-stack .stack-frame").first).to_contain_text("first NaN: log")
    window.page.locator(".debug-variables .name", has_text=re.compile("^result")).click(button="right")
    window.choose_from_menu("View Tensor")
    window.viewer.get_by_role("button", name="First NaN").click()
    expect(window.viewer.locator(".ts-readout")).to_have_text("result[2, 3, 1] = NaN")
    window.stop_debugging()
    window.command("View: Close All Editors")


def test_launch_json_can_ask_for_watching_and_a_python_without_torch_is_explained(window, tmp_path):
    venv.create(tmp_path, symlinks=True)
    python = str(tmp_path / "bin" / "python")
    window.debug({"module": "attend", "python": python, "tensorsight": ["--no-health"]})
    window.page.locator(".debug-viewlet", has_text="No module named 'torch'").wait_for()
    window.command("Debug Console: Focus on Debug Console View")
    console = window.page.locator(".repl")
    expect(console).to_contain_text(re.compile("has no torch.*set `tensorsight.python`"))
    window.stop_debugging()


def test_the_walkthrough_opens(window):
    window.command("Welcome: Open Walkthrough...")
    window.choice("Get started with tensorsight").click()
    expect(window.page.locator(".getting-started-step", has_text="Watch a run")).to_be_visible()
    window.command("View: Close All Editors")


def test_the_interpreter_follows_the_python_extensions_and_then_the_folder(window, choose_python, tmp_path):
    classic, environments = tmp_path / "classic", tmp_path / "environments"
    settings = {"standIn.python": str(classic)}
    choose_python(settings, classic)
    choose_python(settings | {"standIn.vscode-python-envs": str(environments)}, environments)
    choose_python({}, window.folder / ".venv" / "bin" / "python")
    configure(window.folder, {"tensorsight.python": "./missing/python"})
    expect(window.page.locator(".notification-list-item", has_text="is not a program")).to_be_visible()


def test_nothing_was_requested_from_outside(window):
    """Webview assets have addresses that look remote, but a service worker answers them."""
    hosts = {urlsplit(url).hostname or "" for url in window.requests}
    assert {host for host in hosts if "vscode-resource" not in host} <= {"127.0.0.1", ""}
