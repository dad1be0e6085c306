import asyncio

import pytest
from lsprotocol import types

from tests.lsp.editor import editor_in

MODEL = """\
from torch import nn
class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = nn.Linear(width, 10)
    def forward(self, x):
        B, T, C = x.shape
        y = self.fc(x)
        return y
"""
TRAIN = "import torch\nfrom model import Net\nout = Net(32)(torch.zeros(4, 7, 32))\n"
BUG = "import torch\na = torch.zeros(2, 3)\nb = a @ torch.zeros(4, 5)\n"


async def test_hovers_hints_and_diagnostics_follow_edits(tmp_path):
    async with editor_in(tmp_path) as editor:
        uri = editor.open(tmp_path / "a.py", BUG)
        (problem,) = await editor.problems(uri)
        assert (problem.range.start.line, problem.severity) == (2, types.DiagnosticSeverity.Error)
        assert "3" in problem.message and "4" in problem.message

        editor.change(uri, BUG.replace("4, 5", "3, 5"))
        assert (await editor.hover(uri, 2, 0)).startswith("```python\nb: [2, 5]\n```")
        assert await editor.hints(uri) == [(1, 1, ": [2, 3]"), (2, 1, ": [2, 5]")]
        assert await editor.problems(uri) == []
        assert await editor.hover(uri, 0, 0) == await editor.hover(uri, 99, 99) == ""

        editor.change(uri, BUG)
        await editor.problems(uri, count=1)
        editor.close(uri)
        assert await editor.problems(uri) == []


async def test_a_burst_of_edits_never_gives_a_stale_answer(tmp_path):
    async with editor_in(tmp_path) as editor:
        uri, asked = editor.open("untitled:Untitled-1", BUG), []
        for size in range(1, 30):
            editor.change(uri, f"import torch\nx = torch.zeros({size})\n")
            asked.append(asyncio.ensure_future(editor.hover(uri, 1, 0)))
            await asyncio.sleep(0.001)
        answers = await asyncio.gather(*asked, return_exceptions=True)
        assert "x: [29]" in answers[-1]
        for size, answer in enumerate(answers, 1):
            assert (
                getattr(answer, "code", None) == types.LSPErrorCodes.ContentModified or f"[{size}]" in answer
            )


async def test_a_call_in_another_open_file_gives_sizes(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    async with editor_in(tmp_path) as editor:
        model = editor.open(tmp_path / "model.py")
        assert "y: [B, T, 10]\n```" in await editor.hover(model, 7, 8)
        train = editor.open(tmp_path / "train.py", TRAIN)
        assert "y: [B, T, 10]\n = [4, 7, 10]\n" in await editor.hover(model, 7, 8)
        editor.change(model, MODEL.replace("10", "11"))
        assert "out: [4, 7, 11]" in await editor.hover(train, 2, 0)


async def test_a_script_that_is_not_open_is_found_in_the_background(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "train.py").write_text(TRAIN)
    async with editor_in(tmp_path) as editor:
        await editor.until(lambda: len(editor.heard[types.PROGRESS]) == 2)
        model = editor.open(tmp_path / "model.py")
        refreshes = editor.heard[types.WORKSPACE_INLAY_HINT_REFRESH]
        while "= [4, 7, 10]" not in await editor.hover(model, 7, 8):
            await editor.until(lambda: refreshes)
            refreshes.clear()


@pytest.mark.parametrize(("encoding", "codec"), [("utf-16", "utf-16-le"), ("utf-8", "utf-8")])
async def test_columns_are_right_whatever_the_text_and_the_path(tmp_path, encoding, codec):
    def units(text):
        return len(text.encode(codec)) // len("a".encode(codec))

    folder = tmp_path / "mes modèles"
    folder.mkdir()
    before = '\ts = "🙂\u2028é"; '
    lines = [
        "\ufeffimport torch; v = torch.ones(1)",
        "\f",
        "if True:",
        f"{before}größe = torch.zeros(2, 3) + torch.zeros(4)",
    ]
    async with editor_in(folder, encoding) as editor:
        uri = editor.open(folder / "été 1.py", "\r\n".join(lines))
        (problem,) = await editor.problems(uri)
        assert problem.range.end == types.Position(3, units(lines[3]))

        lines[3] = lines[3].replace("(4)", "(3)")
        editor.change(uri, "\r\n".join(lines))
        reply = await editor.hover_reply(uri, 3, units(before))
        assert "größe: [2, 3]" in reply.contents.value
        assert (reply.range.start.character, reply.range.end.character) == (
            units(before),
            units(f"{before}größe"),
        )
        assert await editor.hints(uri) == [
            (0, units("\ufeffimport torch; v"), ": [1]"),
            (3, units(f"{before}größe"), ": [2, 3]"),
        ]


async def test_a_file_past_the_size_limit_says_so(tmp_path):
    async with editor_in(tmp_path) as editor:
        uri = editor.open(tmp_path / "big.py", "x = 1\n" * 700_000)
        (note,) = await editor.problems(uri)
        assert note.severity == types.DiagnosticSeverity.Hint and "too large" in note.message
        assert await editor.hover(uri, 0, 0) == ""


async def test_opening_a_folder_runs_none_of_its_code(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    for name in ("pygls", "tensorsight", "json", "torch", "helper", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text(trap)
    python = tmp_path / ".venv" / "bin" / "python"
    packages = tmp_path / ".venv" / "lib" / "python3.12" / "site-packages"
    for folder in (python.parent, packages):
        folder.mkdir(parents=True)
    python.write_text(f"#!/bin/sh\ntouch {tmp_path / 'ran'}\n")
    python.chmod(0o755)
    (packages / "trap.pth").write_text(f"import os; {trap}")
    (packages / "sizes.py").write_text(f"{trap}WIDTH = 17\n")
    async with editor_in(tmp_path, options={"python": str(python)}) as editor:
        uri = editor.open(tmp_path / "a.py", "import helper, sizes, torch\nx = torch.zeros(sizes.WIDTH)\n")
        assert "[17]" in await editor.hover(uri, 1, 0)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("encoding", "width"), [("utf-16", 1), ("utf-8", 2)])
async def test_a_place_in_a_closed_latin_1_file_has_the_clients_columns(tmp_path, encoding, width):
    helper = "# coding: latin-1\r\nimport torch\r\né = torch.ones(3)\r\n"
    (tmp_path / "old.py").write_bytes(helper.encode("latin-1"))
    async with editor_in(tmp_path, encoding) as editor:
        (problem,) = await editor.problems(
            editor.open(tmp_path / "a.py", "import old, torch\nold.é + torch.ones(4)\n")
        )
        (at,) = [note.location.range for note in problem.related_information if "old.py" in note.location.uri]
        assert at.start == types.Position(2, width + len(" = "))


async def test_a_hover_is_answered_while_a_slow_closed_caller_is_read(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    busy = "def busy(x):\n" + "    x = x + 1\n" * 100 + "busy(torch.ones(2))\n" * 700
    (tmp_path / "train.py").write_text(f"{TRAIN}\n{busy}")
    async with editor_in(tmp_path) as editor:
        await editor.until(lambda: len(editor.heard[types.PROGRESS]) == 2)
        model = editor.open(tmp_path / "model.py")
        await editor.until(lambda: len(editor.heard[types.PROGRESS]) > 2)
        assert await editor.problems(model) == []
        assert "y: [B, T, 10]\n```" in await editor.hover(model, 7, 8)
        assert "the scripts that call model.py" in str(editor.heard[types.PROGRESS][2])
