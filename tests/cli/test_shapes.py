import json
import os
import subprocess
import sys

import pytest

CODE = "import torch\nx = torch.zeros(2, 3)\nfirst, second = x.unbind(0)\ny = x @ x\n"


def test_shapes_stand_beside_the_code(cli, tmp_path):
    (tmp_path / "a.py").write_text(CODE)
    lines = cli("shapes", "a.py").out.splitlines()
    assert lines[:3] == [
        "import torch",
        "x = torch.zeros(2, 3)        # x: [2, 3]",
        "first, second = x.unbind(0)  # first: [3]  second: [3]",
    ]
    assert lines[4].startswith("# error[")


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfimport torch\r\n\xc3\xa9 = torch.ones(4)\r\n",
        b"# coding: latin-1\nimport torch\n\xe9 = torch.ones(4)",
        b"import torch\r\x0c\rif 1:\r\t\xc3\xa9 = torch.ones(4)",
        b"import torch\ndef f(:\n    pass\n\xc3\xa9 = torch.ones(4)",
    ],
)
def test_however_a_file_was_saved_it_has_the_same_shapes(cli, tmp_path, data):
    (tmp_path / "a.py").write_bytes(data)
    assert cli("shapes", "a.py").out.endswith("é = torch.ones(4)  # é: [4]\n")


def test_a_notebook_is_read_too(cli, tmp_path):
    cells = [
        {"cell_type": "code", "source": ["!ls\n", "import torch"]},
        {"cell_type": "code", "source": "x = torch.eye(2)"},
    ]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    assert "# x: [2, 2]" in cli("shapes", "a.ipynb").out


@pytest.mark.parametrize(
    ("name", "cause"), [("no.py", "No such file"), (".", "not a regular file"), ("a.ipynb", "not a Jupyter")]
)
def test_a_file_that_cannot_be_read_is_named(cli, tmp_path, name, cause):
    (tmp_path / "a.ipynb").write_text("{")
    status, _, err = cli("shapes", name)
    assert status == 2 and cause in err


def test_an_ascii_terminal_gets_escapes(tmp_path):
    (tmp_path / "a.py").write_text("import torch\né = torch.zeros(2)\n", encoding="utf-8")
    command = [sys.executable, "-c", "from tensorsight_server.cli.main import main; main(['shapes', 'a.py'])"]
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True)
    assert rb"\xe9: [2]" in result.stdout


def test_short_names_are_explained_and_a_scripts_numbers_shown(cli, tmp_path):
    model = """import torch
class Net(torch.nn.Module):
    def __init__(self, kernel_size, stride, padding):
        super().__init__()
        self.conv = torch.nn.Conv1d(1, 2, 1)
        self.extra = kernel_size * stride + 2 * padding + stride
    def forward(self, x):
        y = torch.nn.functional.pad(self.conv(x), (self.extra, self.extra * self.extra + 12345678901))
"""
    (tmp_path / "a.py").write_text(model)
    (tmp_path / "b.py").write_text("import torch\nfrom a import Net\nNet(3, 2, 1)(torch.ones(4, 1, 9))")
    *_, inputs, outputs, legend = cli("shapes", "a.py").out.splitlines()
    assert inputs.endswith("# x: [B, 1, L] = [4, 1, 9]")
    assert "where D = " in outputs
    assert legend.startswith("# B, D, L: sizes that the code does not name")
