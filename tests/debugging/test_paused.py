"""Hovers and inline values, from the real server and a program that the real debugpy has paused.

The program's Python has torch and not tensorsight. One session visits every stop, and notes what was shown.
"""

import asyncio
import re

import pytest

from tests.debugging.adapter import ask, debugged
from tests.e2e.programs import environment_with_only_torch
from tests.lsp.editor import editor_in

SCRIPT = """\
import sys
early = 1  # stop: before torch
assert "torch" not in sys.modules
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(8, width)

    @property
    def noisy(self):
        return torch.randn(2)

    def forward(self, x, locals=None):
        B, T, C = x.shape
        x = self.fc(x)
        x = x.transpose(0, 1)
        noise = 0 if B else self.noisy  # stop: reassigned
        y = x.transpose(0, 1)
        for _ in range(2):
            turn = 0  # stop: loop
            y = y.transpose(0, 1)
        T = 99
        late = x.sum()  # stop: contradicted
        return late

def other(x):
    return x

late = torch.ones(7)
batch = {"x": torch.randn(4, 4, 8)}
net = Net(16)
def state():
    nodes = torch._C._autograd._get_sequence_nr()
    return sorted(globals()), sys.path[:], torch.get_rng_state().tolist(), nodes
loss = net(batch["x"])
before = None
before = state()
loss = loss  # stop: top
print("unchanged:", state() == before, "tensorsight" in sys.modules)
"""
LINES = SCRIPT.splitlines()
STOPS = {
    number: found[1] for number, line in enumerate(LINES, 1) if (found := re.search("# stop: (.*)", line))
}
POINTS = [
    ("= self.fc(x)", "x)"),
    ("self.noisy", "noisy"),
    ("late = x.sum", "late"),
    ("    return x", "x"),
    ('net(batch["x"])', '"x"'),
    ("late = torch", "late"),
    ("loss = net", "loss"),
    ("early =", "early"),
    ("y = x.tr", "y"),
    ("x.transpose", "."),
]


async def visit(script, python):
    seen = {}
    async with editor_in(script.parent) as editor:
        editor.open(script)
        with debugged(script, STOPS, python=str(python), env={"PYTHONPATH": ""}) as adapter:
            while stack := adapter.next_stop():
                frame = stack[0]
                shown = seen[STOPS[frame["line"]]] = {}
                for text, word in POINTS:
                    line = next(at for at, line in enumerate(LINES) if text in line)
                    position = {"line": line, "character": LINES[line].index(text) + text.index(word)}
                    shown[text] = (await ask(editor, adapter, frame, position=position) or {}).get("markdown")
                for name, extra in [("inline", {}), ("edited", {"isEdited": True})]:
                    inline = await ask(editor, adapter, frame, **extra) or {"tensors": []}
                    shown[name] = {each["text"]: LINES[each["line"]].strip() for each in inline["tensors"]}
                for path in ("x", "self.fc.weight", "self.noisy"):
                    shown[f"view {path}"] = await ask(
                        editor, adapter, frame, path=[path, None], question={"ask": "facts"}
                    )
            return seen | {"output": adapter.output}


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paused")
    (folder / "train.py").write_text(SCRIPT)
    python = environment_with_only_torch(tmp_path_factory.mktemp("env"))
    return asyncio.run(visit(folder / "train.py", python))


def test_a_hover_has_the_names_of_the_last_assignment_wherever_the_pointer_is(seen):
    hover = seen["reassigned"]["= self.fc(x)"]
    assert hover.startswith("```python\nx: [T, B, width]\n = [4, 4, 16]\n```")
    assert re.search(
        r"float32 · cpu · requires grad · not contiguous · 1 KiB  \n-[\d.]+ to [\d.]+, no NaN", hover
    )


def test_the_end_of_a_name_is_still_that_name(seen):
    assert seen["reassigned"]["x.transpose"] == seen["reassigned"]["= self.fc(x)"]


def test_an_inline_value_stands_on_the_line_that_made_it(seen):
    [(text, line)] = seen["reassigned"]["inline"].items()
    assert re.fullmatch(r"x: \[T=4, B=4, width=16\] float32 cpu · \S+ to \S+, no NaN", text)
    assert line == "x = x.transpose(0, 1)"


def test_no_name_is_given_that_may_be_wrong(seen):
    assert "y: [4, 4, width]" in seen["loop"]["y = x.tr"]  # B and T swap with each turn
    assert "x: [4, B, width]" in seen["contradicted"]["= self.fc(x)"]  # T is 99 now
    assert [text.partition(" f")[0] for text in seen["reassigned"]["edited"]] == ["x: [4, 4, 16]"]


def test_a_variable_is_not_taken_for_another_of_its_name(seen):
    shown = seen["contradicted"]
    assert shown["late = x.sum"] is None  # not yet assigned, and there is a global
    assert shown["late = torch"] is None
    assert shown["    return x"] is None


def test_items_globals_and_scalars_have_hovers(seen):
    assert "batch['x']: [4, 4, 8]" in seen["reassigned"]['net(batch["x"])']
    assert re.search(r"loss: \[\]\n.*  \n-?\d+\.\d+  \n", seen["top"]["loss = net"], re.DOTALL)
    assert seen["top"]["early ="] is None


def test_the_viewer_gets_the_names_and_what_is_not_in_the_text(seen):
    shown = seen["reassigned"]
    assert shown["view x"]["axes"] == ["T", "B", "width"]
    assert shown["view self.fc.weight"]["shape"] == [16, 8]
    assert "properties are not evaluated" in shown["view self.noisy"]["error"]
    assert shown["self.noisy"] is None


def test_the_program_is_as_it_was(seen):
    assert not any(seen["before torch"].values())
    assert seen["output"].splitlines()[-1] == "unchanged: True False"
