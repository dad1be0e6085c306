"""A watched program under the real debugpy. One session meets two NaNs, and then an error."""

import asyncio
from unittest.mock import ANY

import pytest

from tensorsight.trace import open_run
from tests.debugging.adapter import ask, debugged
from tests.local import ROOT
from tests.lsp.editor import editor_in

SCRIPT = """\
import sys, torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 3)

    def forward(self, x, floor):
        N, _ = x.shape
        result = self.fc(x).abs() * (floor != 0) + floor
        return result.sqrt()

def train(floor):
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for step in range(2):
        x = torch.randn(5, 4)
        loss = net(x, floor if step else 1.0).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

train(-100.0)
train(0.0)
print("went on", sys.argv[1:], sys.version_info >= (3, 12))
raise ValueError("at the end")
"""


async def visit(script):
    launch = {"module": "tensorsight", "args": ["--on-nan", "debug", str(script), "a b"]}
    launch |= {
        "rules": [{"path": f"{ROOT}/hooks/**", "include": False}],
        "env": {"PYTHONPATH": f"{ROOT}/hooks"},
    }
    stops = []
    async with editor_in(script.parent) as editor:
        editor.open(script)
        with debugged(script, [11], **launch) as adapter:
            by = "continue"
            while stack := adapter.next_stop(by):
                by = "next" if stack[0]["name"].startswith("first NaN") else "continue"
                inline = [each["text"] for each in (await ask(editor, adapter, stack[0]))["tensors"]]
                stops.append((adapter.reason, [(each["name"], each["line"]) for each in stack], inline))
            return stops, adapter.output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    (folder / "train.py").write_text(SCRIPT)
    return folder


@pytest.fixture(scope="module")
def session(folder):
    return asyncio.run(visit(folder / "train.py"))


def test_it_pauses_on_the_op_with_its_operands_beside_the_frames_own_variables(session):
    _, stack, inline = session[0][2]
    assert stack[:2] == [("first NaN: sqrt", 12), ("forward", 12)]
    shown = dict(text.split(": ") for text in inline)
    assert shown["result_"].endswith(" · 15 NaN")
    assert shown["operands['input']"] == shown["result"]
    assert shown["result"].startswith("[N=5, 3] float32 cpu · -")


def test_a_nan_of_backward_pauses_on_the_forward_line_without_another_frames_variables(session):
    _, stack, inline = session[0][6]
    assert stack[:2] == [("first NaN: sqrt", 12), ("train", 21)]
    assert "operands['input']: [5, 3] float32 cpu · 0, no NaN" in inline
    assert not [text for text in inline if text.startswith("x:")]


def test_a_replay_hits_no_breakpoint_and_an_uncaught_error_still_pauses(session):
    stops, output = session
    one_run = [("forward", 11), ("forward", 11), ("first NaN: sqrt", 12), ANY]  # after Step Over
    assert [stack[0] for _, stack, _ in stops] == [*one_run, *one_run, ("<module>", 27)]
    assert stops[-1][0] == "exception"
    assert "went on ['a b']" in output
    assert "PYDEV" not in output
    assert output.count("Traceback") == 1


def test_shapes_are_recorded_where_the_debugger_uses_sys_monitoring(session, folder):
    run = open_run(next((folder / ".tensorsight" / "runs").iterdir()))
    assert [source.phase for source in run.nan_sources] == ["forward", "backward"]
    assert ('"type":"observed"' in (run.folder / "rank-0.jsonl").read_text()) == (
        "went on ['a b'] True" in session[1]
    )
