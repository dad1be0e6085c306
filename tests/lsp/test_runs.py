import json
import math

from lsprotocol import types

from tensorsight.trace.records import (
    Crash,
    Finding,
    Hop,
    Layer,
    LayerSample,
    Location,
    NanSource,
    Sample,
    TensorInfo,
)
from tests.lsp.editor import editor_in
from tests.trace.making import LAYERS, sample, start, write_run

SCRIPT = "import torch\nx = torch.zeros(3)\nif True:\n    y = x.log()\nloss = y.sum()\n"


def nan_in(path, **fields):
    hop = Hop("sum", Location(str(path), 5, code="loss = y.sum()"))
    fields = {"cause": "log got 3 zeros", "fix": "add 1", "code": "y = x.log()", "path": (hop,)} | fields
    return NanSource(2, "forward", str(path), 4, "log", reproduced=True, **fields)


async def test_a_live_run_is_announced_and_its_nan_lands_on_the_line(tmp_path):
    path = tmp_path / "train.py"
    path.write_text(SCRIPT)
    async with editor_in(tmp_path) as editor:
        assert await editor.request("tensorsight/view", {}) == "null"
        assert await editor.request("tensorsight/firstNan") is None
        trace = start(tmp_path / ".tensorsight", cwd=str(tmp_path))
        for record in (*LAYERS, sample(0, grad_norm=math.nan), nan_in(path)):
            trace.write(record)

        (problem,) = await editor.problems(path.as_uri(), count=1)
        assert problem.range == types.Range(types.Position(3, 4), types.Position(3, 15))
        assert "made by log" in problem.message and "log got 3 zeros" in problem.message
        assert [(note.location.range.start.line, note.message) for note in problem.related_information] == [
            (4, "then through sum")
        ]
        assert editor.heard["tensorsight/runChanged"][-1].run == str(trace.run_folder)
        view = json.loads(await editor.request("tensorsight/view", {}))
        assert (view["run"]["status"], view["sample"]["layers"][0]["grad_norm"]) == ("live", "nan")
        held = [{"key": part["key"]} for part in (view["model"], view["sample"], *view["history"])]
        again = json.loads(
            await editor.request("tensorsight/view", {"known": [part["key"] for part in held]})
        )
        assert [again["model"], again["sample"], *again["history"]] == held
        compared = json.loads(
            await editor.request("tensorsight/view", {"against": {"run": view["run"]["id"]}})
        )
        assert compared["comparison"]["headline"].startswith("The runs agree")
        trace.close(3)

        await editor.client.workspace_execute_command_async(
            types.ExecuteCommandParams("tensorsight.showFirstNan")
        )
        (shown,) = await editor.until(lambda: editor.heard[types.WINDOW_SHOW_DOCUMENT])
        assert (shown.uri, shown.selection.start.line) == (path.as_uri(), 3)

        uri = editor.open(path)
        await editor.problems(uri, count=1)
        hover = await editor.hover(uri, 3, 4)
        assert hover.startswith("```python\ny: [3]") and "**cause** log got 3 zeros" in hover
        assert hover.index("**fix** add 1") < hover.index("float32") and "\nFix: add 1" in problem.message

        editor.change(uri, "\n\n" + SCRIPT)
        await editor.until(lambda: [d.range.start.line for d in editor.diagnostics[uri].diagnostics] == [5])
        editor.change(uri, SCRIPT.replace("log", "exp"))
        await editor.problems(uri, count=0)
        place = (await editor.request("tensorsight/firstNan")).place
        assert place.changed and place.label == "train.py:4 (changed since)"
        await editor.client.workspace_execute_command_async(
            types.ExecuteCommandParams("tensorsight.showFirstNan")
        )
        (said,) = await editor.until(lambda: editor.heard[types.WINDOW_SHOW_MESSAGE])
        assert "changed since" in said.message and len(editor.heard[types.WINDOW_SHOW_DOCUMENT]) == 1

        editor.heard["tensorsight/runChanged"].clear()
        editor.change(uri, SCRIPT.replace("log()", "log()  # here"))
        await editor.problems(uri, count=1)
        await editor.until(lambda: editor.heard["tensorsight/runChanged"])


async def test_what_a_run_and_the_analysis_both_say_of_a_line_is_listed_once(tmp_path):
    path = tmp_path / "train.py"
    path.write_text("loss.backward()\noptimizer.zero_grad()\noptimizer.step()\n")
    here = Location(str(path), 2, code="optimizer.zero_grad()")
    same = Finding("gradients-zeroed-before-step", 1, "every update is empty", location=here)
    write_run(tmp_path / ".tensorsight", same, Finding("no-gradient", 1, "fc is unused", "fc", here))
    async with editor_in(tmp_path) as editor:
        await editor.problems(path.as_uri(), count=2)
        uri = editor.open(path)
        inferred, other = await editor.problems(uri)
        assert (inferred.code, other.code) == (same.code, "no-gradient") and "erases" in inferred.message
        assert same.message in await editor.hover(uri, 1, 4)


async def test_a_run_in_a_subfolder_is_found_and_a_later_one_replaces_it(tmp_path):
    path = tmp_path / "jobs" / "a" / "train.py"
    path.parent.mkdir(parents=True)
    path.write_text(SCRIPT)
    operand = TensorInfo((3,), "float32", "cpu", "x")
    crash = Crash(0, "RuntimeError", "sizes differ", Location(str(path), 5), operands=(operand,))
    write_run(
        path.parent / ".tensorsight",
        crash,
        Finding("no-gradient", 1, "fc is unused", "fc", Location(str(path), 2)),
    )
    async with editor_in(tmp_path) as editor:
        crashed, unused = await editor.problems(path.as_uri(), count=2)
        assert crashed.message == "RuntimeError at step 0: sizes differ\nx: [3] float32 cpu"
        assert (unused.code, unused.severity) == ("no-gradient", types.DiagnosticSeverity.Warning)
        write_run(tmp_path / ".tensorsight")
        await editor.problems(path.as_uri(), count=0)
        assert len(await editor.request("tensorsight/runs")) == 2


async def test_text_from_a_trace_stays_text_in_a_hover(tmp_path):
    path = tmp_path / "train.py"
    path.write_text(SCRIPT)
    write_run(tmp_path / ".tensorsight", nan_in(path, module="<img src=x>", cause="![a](command:b)\n# c"))
    async with editor_in(tmp_path) as editor:
        uri = editor.open(path)
        await editor.problems(uri, count=1)
        hover = await editor.hover(uri, 3, 4)
        assert r"\<img src=x\>" in hover and r"\!\[a\](command:b)\\n\# c" in hover


async def test_a_line_that_calls_layers_shows_their_state_in_a_hover_and_while_live_in_a_hint(tmp_path):
    path = tmp_path / "model.py"
    path.write_text("def forward(self, x):\n    return self.fc(x)  # twice\n")
    called = Location(str(path), 2, code="return self.fc(x)  # twice")
    trace = start(tmp_path / ".tensorsight", cwd=str(tmp_path))
    for number in (0, 1):
        trace.write(Layer(number, f"blocks.{number}.fc", "Linear", called=called))
    rows = (LayerSample(0, outputs=(TensorInfo((2,), "float32", "cpu", min=-1, max=2),), grad_norm=0.5),)
    metrics = {"zero_share": 0.25, "weight_norm": 3.0}
    trace.sample(Sample(7, 0.0, (*rows, LayerSample(1, backward="nan", grad_norm=4.0, metrics=metrics))))
    facts = "-1 to 2 · ✖ NaN gradient · grad norm 0.5 to 4"
    async with editor_in(tmp_path) as editor:
        uri = editor.open(path)
        assert await editor.hints_after_refresh(uri, bool) == [(1, 30, f"blocks.*.fc (2 layers): {facts}")]
        hover = await editor.hover(uri, 1, 17)
        assert f"`blocks.*.fc` (2 layers): {facts}" in hover and "zeros ≈25% · weight norm 3" in hover
        trace.close(8)
        await editor.hints_after_refresh(uri, lambda hints: not hints)
        assert "Step 7 of the latest run" in await editor.hover(uri, 1, 17)
