"""`%%watch` and `watch()` in a real kernel: what is shown, what is traced, and what is left behind."""

import json
import textwrap
from pathlib import Path

import pytest

from tensorsight.jupyter.static_view import static_view
from tensorsight.trace.records import Cell
from tensorsight.trace.run import Run
from tensorsight.trace.summary import Summarizer
from tests.jupyter.kernel import WIDGET

# The blank lines count: IPython drops them before it numbers the lines.
MODEL = """

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 16), nn.Linear(16, 3)
        self.floor = 0.0

    def forward(self, x):
        hidden = self.first(x).sigmoid()
        root = torch.sqrt(hidden - self.floor)  # <b>
        return self.last(root)
"""
GUILTY_LINE = 11

MAKE = "model, x = Net(), torch.randn(4, 8)\noptimizer = torch.optim.SGD(model.parameters(), lr=0.01)"
STEP = "optimizer.zero_grad(); model(x).square().mean().backward(); optimizer.step()"
TRAIN = f"for step in range(3):\n    {STEP}"
SPOIL = f"for step in range(4):\n    model.floor = 2.0 * (step == 2)\n    {STEP}"
UNTIL_STOPPED = (
    f"import os, time\nwhile not os.path.exists('stop'):\n    {STEP}\n    time.sleep(0.02)\nos.remove('stop')"
)

HOOKS = """(
    nn.Module.__call__ is nn.Module._wrapped_call_impl,
    len(torch.overrides._get_current_function_mode_stack()),
    sys.gettrace() is None,
    sorted(thread.name for thread in threading.enumerate() if "tensorsight" in thread.name),
    {name: len(hooks) for name, hooks in get_ipython().events.callbacks.items()},
    len(get_ipython().input_transformers_post),
    "do_inspect" in vars(get_ipython().kernel) or "send" in vars(get_ipython().kernel.session),
    sorted({*get_ipython().magics_manager.magics["cell"]} & {"watch", "shapes"}),
)"""


@pytest.fixture
def model_cell(kernel):
    result = kernel.run(MODEL, "model-cell")
    kernel.run(MAKE)
    return result


def hooks(kernel):
    kernel.run("import sys, threading")
    return kernel.value(HOOKS)


def nan_place(run):
    return Summarizer(run).places().resolve(run.nan_source.location)


def stop_when(kernel, condition):
    def on_message(message):
        if condition(message) and not on_message.has_stopped:
            on_message.has_stopped = True
            (kernel.folder / "stop").touch()

    on_message.has_stopped = False
    return on_message


def widget_step(message):
    state = message["content"].get("data", {}).get("state", {}) if message["msg_type"] == "comm_msg" else {}
    sample = json.loads(state["summary"])["sample"] if "summary" in state else None
    return sample["step"] if sample else None


def test_the_widget_follows_a_busy_cell_and_leaves_plain_html(kernel, model_cell):
    steps = set()
    stop = stop_when(kernel, lambda message: steps.add(widget_step(message)) or len(steps - {None}) >= 3)
    result = kernel.run(f"%%watch\n{UNTIL_STOPPED}", on_message=stop)
    assert WIDGET in result.sent("display_data")[0]["data"]
    (saved,) = result.outputs
    assert set(saved) == {"text/html", "text/plain"}
    assert saved["text/plain"].startswith("tensorsight · finished")
    assert ["first", "Linear", "[4,", "16]"] in [line.split()[:4] for line in saved["text/plain"].split("\n")]
    opened, closed = (
        {content["comm_id"] for content in result.sent(kind)} for kind in ("comm_open", "comm_close")
    )
    assert opened == closed


def test_without_anywidget_the_table_follows_the_cell(kernel, model_cell):
    def shows_a_layer(message):
        return (
            message["msg_type"] == "update_display_data"
            and "watching" in message["content"]["data"]["text/plain"]
        )

    kernel.run("import sys; sys.modules['tensorsight.jupyter.widget'] = None")
    try:
        result = kernel.run(f"%%watch\n{UNTIL_STOPPED}", on_message=stop_when(kernel, shows_a_layer))
    finally:
        kernel.run("del sys.modules['tensorsight.jupyter.widget']")
    assert not result.sent("comm_open")
    assert "<table" in result.html


def test_the_nan_report_shows_the_line_in_context_and_links_to_its_cell(kernel, model_cell):
    result = kernel.run(f"%%watch\n{SPOIL}", "train-cell")
    _, report = result.outputs
    assert "First NaN at step 2" in report["text/plain"]
    assert f"{model_cell.label}, line {GUILTY_LINE}" in report["text/plain"]
    assert f"{result.label}, line 4 in <module>" in report["text/plain"]
    assert "ipykernel_" not in result.text
    assert f'<a href="#cell-id=model-cell">{model_cell.label}, line {GUILTY_LINE}</a>' in report["text/html"]
    for code in ("hidden = self.first(x).sigmoid()", "# &lt;b&gt;", "return self.last(root)"):
        assert code in report["text/html"]
    assert "<b>" not in result.html
    place = nan_place(kernel.runs()[-1])
    assert (place.cell, place.line) == ("model-cell", GUILTY_LINE)


@pytest.mark.parametrize(
    "progress",
    [
        "clear_output(wait=True); print('at', step)",
        "display(f'at {step}'); clear_output(wait=True)",
        "clear_output(); print('at', step)",
    ],
)
def test_the_view_and_the_report_outlast_clear_output_beside_the_users_own(kernel, model_cell, progress):
    kernel.run("from IPython.display import clear_output")
    result = kernel.run(f"%%watch\n{SPOIL}\n    {progress}")
    assert "at 3" in result.text and "at 2" not in result.text
    assert result.text.count("tensorsight · finished") == result.text.count("tensorsight: First NaN") == 1
    assert result.html.count("<script>") == 1


def test_a_loop_that_clears_shows_its_layers_while_it_runs(kernel, model_cell):
    def shows_a_layer(message):
        return message["msg_type"] == "display_data" and "Linear" in message["content"]["data"]["text/plain"]

    kernel.run("from IPython.display import clear_output")
    loop = UNTIL_STOPPED.replace("time.sleep", "clear_output(wait=True); print('busy'); time.sleep")
    result = kernel.run(f"%%watch\n{loop}", on_message=stop_when(kernel, shows_a_layer))
    assert result.text.count("busy") == result.text.count("tensorsight · ") == 1


def test_clearing_an_output_widget_doubles_nothing(kernel, model_cell):
    kernel.run("import ipywidgets; log = ipywidgets.Output()")
    result = kernel.run(f"%%watch\n{TRAIN}\n    log.clear_output()")
    assert len(result.sent("display_data")) == 1


def test_under_vs_code_the_link_reaches_the_line(kernel):
    uri = "vscode-notebook-cell:/project/a.ipynb#W1sZmlsZQ%3D%3D"
    (kernel.folder / "a.ipynb").touch()
    kernel.run("__vsc_ipynb_file__ = 'a.ipynb'")
    kernel.run(MODEL, uri)
    kernel.run(MAKE)
    assert f'href="{uri}?line={GUILTY_LINE - 1}"' in kernel.run(f"%%watch\n{SPOIL}").html
    run, notebook = kernel.runs()[-1], str(kernel.folder / "a.ipynb")
    assert (nan_place(run).file, run.header().argv) == (notebook, (notebook,))


@pytest.mark.parametrize(
    "opening", ["%%watch\n", "\n%%watch\n\n", "%%watch\n%%time\n\n", "%%watch\n%%capture\n"]
)
def test_lines_are_counted_as_the_editor_shows_them(kernel, model_cell, opening):
    kernel.run(f"{opening}out = model(x)\nloss = (-out.abs()).log().sum()\nloss.backward()", "loss-cell")
    place = nan_place(kernel.runs()[-1])
    assert (place.cell, place.line) == ("loss-cell", opening.count("\n") + 2)
    assert place.code == "loss = (-out.abs()).log().sum()"


def test_timed_code_of_two_cells_is_not_mistaken(kernel, model_cell):
    kernel.run("%%time\ndef spoiled(out):\n    return (-out.abs()).log().sum()", "defining")
    kernel.run("%%watch\n%%time\nout = model(x)\nspoiled(out).backward()", "running")
    assert nan_place(kernel.runs()[-1]).cell is None


def test_plain_watch_needs_no_extension_and_names_earlier_cells(kernel):
    kernel.run("%unload_ext tensorsight")
    before = hooks(kernel)
    model_cell = kernel.run(MODEL + "# not seen before", "model-cell")
    kernel.run(MAKE)
    kernel.run("token = 'secret'")
    result = kernel.run(
        f"import tensorsight\nwith tensorsight.watch():\n{textwrap.indent(SPOIL, '    ')}", "train"
    )
    assert WIDGET in result.sent("display_data")[0]["data"]
    assert f"{model_cell.label}, line {GUILTY_LINE}" in result.text
    cells = {cell.label: cell for cell in kernel.runs()[-1].history().records(Cell)}
    assert (cells[model_cell.label].source, cells[model_cell.label].cell_id) == (
        MODEL + "# not seen before",
        None,
    )
    assert cells[result.label].cell_id == "train"
    assert not any("secret" in cell.source for cell in cells.values())
    assert hooks(kernel) == before


def test_a_watch_left_open_follows_later_cells(kernel, model_cell):
    view = kernel.run("import tensorsight\ntensorsight.watch()")
    assert view.text == "tensorsight · watching\nNo layer has run."
    assert not kernel.run(TRAIN).outputs
    assert "3 steps" in view.text
    assert not kernel.run("unrelated = 1").sent("update_display_data")
    assert "First NaN at step 5" in kernel.run(SPOIL).text
    assert "First NaN at step 5" in view.text
    assert WIDGET not in view.outputs[0]
    kernel.run("tensorsight.watch().close()")
    assert view.text.startswith("tensorsight · finished")


def test_a_nan_without_a_backward_is_reported_when_its_cell_ends(kernel, model_cell):
    kernel.run("import tensorsight\ntensorsight.watch()")
    assert "made by sqrt" in kernel.run("model.floor = 2.0\nout = model(x)").text


def test_watches_in_a_loop_share_one_view(kernel, model_cell):
    result = kernel.run(
        f"import tensorsight\nfor _ in range(3):\n    with tensorsight.watch():\n        {STEP}"
    )
    assert len(result.outputs) == 1
    assert [run.status for run in kernel.runs()] == ["finished"] * 3


def test_the_cell_behaves_as_without_the_magic(kernel, model_cell):
    result = kernel.run("%%watch\nimport asyncio\nawait asyncio.sleep(0)\nprint('said')\n!echo shell\n6 * 7")
    assert result.text.split()[-3:] == ["said", "shell", "42"]
    failed = kernel.run(f"%%watch\n{STEP}\nraise KeyError('mine')", status="error")
    assert "----> 3 raise KeyError('mine')" in failed.text
    assert "magics.py" not in failed.text
    assert failed.text.startswith("tensorsight · ended by KeyError · 1 step ")
    assert "SyntaxError" in kernel.run("%%watch\nx = (", status="error").text


def test_training_is_bit_identical(kernel, model_cell):
    sums = []
    for opening in ("", "%%watch\n"):
        kernel.run(f"{opening}torch.manual_seed(0)\n{MAKE}\n{TRAIN}")
        sums.append(kernel.value("[item.tolist() for item in model.parameters()]"))
    assert sums[0] == sums[1]


def test_the_magic_can_be_called_from_code(kernel, model_cell):
    assert "3 steps" in kernel.run(f"pass\nget_ipython().run_cell_magic('watch', '', {TRAIN!r})").text


def test_options(kernel, model_cell):
    result = kernel.run(f"%%watch model.first --on-nan raise  # stop there\n{SPOIL}", status="error")
    assert result.outputs[-1]["error"] == "NanError"
    assert "last " not in result.outputs[0]["text/plain"]
    assert kernel.value("bool(model.first.weight.isfinite().all())")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--on-nan explode", "invalid choice: 'explode'"),
        ("nothing", "there is no model `nothing` yet"),
        ("x", "model must be a torch.nn.Module, not Tensor"),
        ("--on-nan debug --no-replay", "replay must stay on"),
        ("'model", "No closing quotation"),
    ],
)
def test_bad_options_are_named_and_the_cell_does_not_run(kernel, model_cell, line, complaint):
    result = kernel.run(f"%%watch {line}\nran = True", status="error")
    assert complaint in result.text
    assert "Traceback" not in result.text
    assert not kernel.value("'ran' in globals()")
    assert not kernel.runs()


def test_an_interrupt_ends_the_run_and_leaves_no_hook(kernel, model_cell):
    before, interrupted = hooks(kernel), []

    def interrupt(message):
        if widget_step(message) is not None and not interrupted:
            interrupted.append(kernel.manager.interrupt_kernel())

    result = kernel.run(f"%%watch\nwhile True:\n    {STEP}", status="error", on_message=interrupt)
    assert result.text.startswith("tensorsight · interrupted")
    assert hooks(kernel) == before
    assert kernel.value("torch.is_grad_enabled()")


def test_running_again_and_reloading_doubles_nothing(kernel, model_cell):
    before = hooks(kernel)
    for _ in range(2):
        kernel.run("%reload_ext tensorsight")
        kernel.run("import tensorsight; tensorsight.watch()")
        kernel.run(MODEL, "model-cell")
        kernel.run(MAKE)
        assert len(kernel.run(f"%%watch\n{SPOIL}").outputs) == 2
    assert hooks(kernel) == before
    assert [run.steps for run in kernel.runs()] == [0, 4, 0, 4]


def test_unloading_takes_everything_away(kernel, model_cell):
    kernel.run(f"%%watch\n{TRAIN}")
    loaded = hooks(kernel)
    kernel.run("%unload_ext tensorsight")
    *torch_state, events, transformers, inspects, magics = hooks(kernel)
    assert torch_state == [True, 0, True, []]
    assert (transformers, inspects, magics) == (loaded[-3] - 1, False, [])
    assert {name: count + name.endswith("_run_cell") for name, count in events.items()} == loaded[-4]
    assert len(kernel.run("model(x[:, :2])", status="error").outputs) == 1


@pytest.mark.parametrize(
    "cells", [[f"%%watch\n{SPOIL}"], ["import tensorsight; tensorsight.watch(model)", SPOIL]]
)
def test_no_model_or_tensor_is_held(kernel, model_cell, cells):
    for cell in [*cells, "%tensors", "%%shapes\ny = model(x)"]:
        kernel.run(cell)
    kernel.shift_tab("model|")
    kernel.run("import gc, weakref\nheld = list(map(weakref.ref, (model, model.first.weight, x, optimizer)))")
    kernel.run("del model, x, optimizer\ngc.collect();")
    assert kernel.value("[each() is None for each in held]") == [True] * 4


def test_a_trace_that_cannot_be_written_costs_only_the_view(kernel, model_cell):
    (kernel.folder / ".tensorsight").touch()
    try:
        result = kernel.run(f"%%watch\n{SPOIL}\nprint('trained')")
    finally:
        (kernel.folder / ".tensorsight").unlink()
    assert "cannot write the trace" in result.text
    assert "cannot show this run" in result.text
    assert "made by sqrt" in result.text
    assert "trained" in result.text


@pytest.mark.parametrize("opening", ["", "%%watch\n", "import tensorsight\nwith tensorsight.watch(): "])
def test_a_shape_error_gets_its_operands_once_under_the_traceback(kernel, model_cell, opening):
    result = kernel.run(f"{opening}model(x[:, :7])", status="error")
    traceback, operands = result.outputs[-2:]
    assert traceback["error"] == "RuntimeError"
    assert result.text.count("operands") == 1
    assert operands["text/plain"].split("\n")[:2] == [
        "tensorsight: The tensors at this RuntimeError, in first",
        f"  {model_cell.label}, line 10",
    ]
    assert "x: [4, 7] float32 cpu" in operands["text/plain"]
    assert "weight: [16, 8]" in operands["text/plain"]
    assert 'href="#cell-id=model-cell"' in operands["text/html"]


def test_operands_have_the_users_names_and_other_errors_get_nothing(kernel):
    result = kernel.run("a, batch = torch.ones(2, 3), {'b': torch.ones(4)}\na + batch['b']", status="error")
    assert "a: [2, 3]" in result.text
    assert "batch['b']: [4]" in result.text
    assert len(kernel.run("a.nothing", status="error").outputs) == 1
    assert not kernel.run("try:\n    a + batch['b']\nexcept RuntimeError:\n    pass").outputs


def test_an_interrupt_while_the_view_loads_leaves_no_hook(kernel):
    before = hooks(kernel)
    kernel.run("from unittest import mock")
    with_interrupt = "mock.patch('tensorsight.jupyter.panel.static_view', side_effect=KeyboardInterrupt)"
    kernel.run(f"import tensorsight\nwith {with_interrupt}:\n    tensorsight.watch()", status="error")
    assert hooks(kernel) == before


def test_a_finding_is_shown_with_its_cell(kernel, model_cell):
    result = kernel.run(f"%%watch\nfor _ in range(30):\n    {STEP.partition('; ')[2]}", "careless")
    assert any('href="#cell-id=careless"' in output["text/html"] for output in result.outputs[1:])
    assert not any("stream" in output for output in result.outputs)


def test_a_model_that_a_cell_builds_again_is_described_afresh(kernel):
    kernel.run("import tensorsight\nx = torch.randn(4, 8)\nwatch = tensorsight.watch()")
    for middle in ("nn.ReLU(), nn.Linear(8, 8)", "nn.Tanh()"):
        kernel.run(f"model = nn.Sequential(nn.Linear(8, 8), {middle})")
        kernel.run("optimizer = torch.optim.SGD(model.parameters(), lr=0.01)")
        kernel.run(TRAIN)
    kernel.run("watch.close()")
    shown = static_view(Summarizer(Run(Path(kernel.value("str(watch.run_folder)"))))).text
    rows = [line.split()[:2] for line in shown.splitlines() if line.startswith("model")]
    assert rows == [["model#2", "Sequential"], ["model#2.0", "Linear"], ["model#2.1", "Tanh"]]
