"""Hover, hints, diagnostics and the jump in real Neovim, which counts columns in UTF-8 bytes."""

import json
import os
import subprocess
from pathlib import Path

from tensorsight.trace.records import End, NanSource
from tests.e2e import traces
from tests.e2e.programs import find_program
from tests.local import TENSORSIGHT

SOURCE = """\
import torch

mood = "🔥"; table = torch.randn(4, 3)
energy = table.log()
wrong = table @ torch.randn(5, 2)
"""


def test_neovim_needs_only_standard_lsp(tmp_path):
    (tmp_path / ".git").mkdir()
    script = tmp_path / "train.py"
    script.write_text(SOURCE, encoding="utf-8")
    nan = NanSource(3, "forward", str(script), 4, "log", reproduced=True, code="energy = table.log()")
    traces.append(traces.start_log(tmp_path / ".tensorsight", "train"), [nan, End(0.0, 4)])

    command = [
        find_program("nvim"),
        "--clean",
        "--headless",
        "-n",
        "-l",
        Path(__file__).with_name("neovim.lua"),
    ]
    done = subprocess.run(
        [*command, TENSORSIGHT, script, "3", "table"],
        cwd=tmp_path,
        env=os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)

    assert seen["hover"].splitlines()[1] == "table: [4, 3]"
    hint = next(hint for hint in seen["hints"] if hint["line"] == 3)
    assert "[4, 3]" in str(hint["label"])
    assert hint["column"] == len('mood = "🔥"; table'.encode())
    messages = {diagnostic["line"]: diagnostic["message"] for diagnostic in seen["diagnostics"]}
    assert messages.keys() == {4, 5}
    assert "made by log" in messages[4]
    assert seen["jumped_to"] == 4
