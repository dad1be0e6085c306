import json
import sys
from pathlib import Path

import pytest

from tensorsight_server.cli import checking, progress
from tests.texts import write_files

BUG = "import torch\nx = torch.ones(4, 3)\ny = x + torch.ones(5)\n"
SUSPECT = "import torch\ngap = torch.randn(4, 1) - torch.randn(4)\n"
CLEAN = "import torch\nx = torch.ones(4, 3)\n"
MODEL = "from torch import nn\n\ndef project(x):\n    return nn.Linear(5, 2)(x)\n"
TRAIN = "import torch\nfrom model import project\n\nproject(torch.ones(4, 3))\n"


def notebook(*cells):
    listed = [{"cell_type": "markdown" if cell.startswith("#") else "code", "source": cell} for cell in cells]
    return json.dumps({"cells": listed, "metadata": {}, "nbformat": 4})


def places(cli, *paths):
    return [(each["file"], each["line"]) for each in json.loads(cli("check", "--format", "json", *paths).out)]


def test_text_shows_the_line_the_alignment_and_where_each_size_came_from(cli):
    write_files(Path(), {"a.py": BUG})
    status, out, err = cli("check", "a.py")
    assert (status, err) == (1, "1 error in 1 file\n")
    headline, *rest = out.splitlines()
    assert headline.startswith("a.py:3:5: error[broadcast-mismatch]: `x` (shape [4, 3]) and `torch.ones(5)`")
    assert rest == [
        "    y = x + torch.ones(5)",
        "        ^^^^^^^^^^^^^^^^^",
        "  aligned from the right:",
        "  [4  3]",
        "  [   5]",
        "  a.py:2:5: 3 is set here",
        "  a.py:3:9: 5 is set here",
        "",
    ]


@pytest.mark.parametrize(
    ("text", "status"),
    [(CLEAN, 0), ("", 0), (SUSPECT, 1), (CLEAN + "y = x.T  # (B, 9, 9)\n", 0), ("def (", 0)],
)
def test_errors_and_warnings_fail_but_hints_do_not(cli, text, status):
    write_files(Path(), {"a.py": text})
    assert cli("check").status == status


def test_code_that_does_not_parse_is_not_passed_over_in_silence(cli):
    write_files(
        Path(), {"a.py": CLEAN + "y\xa0= x\n", "n.ipynb": notebook("%pwd\n!ls\nx = 1", "x = 2\ny = (")}
    )
    *remarks, summary = cli("check").err.splitlines()
    assert [remark.rpartition("cannot parse, ")[2] for remark in remarks] == [
        "first on line 3",
        "first on line 2 of cell 2",
    ]
    assert summary == "No problems in 2 files"


def test_json_has_exactly_the_documented_fields(cli):
    write_files(Path(), {"é.py": "import torch\n'🙂'; torch.ones(2).sum(3)\n"})
    (found,) = json.loads(cli("check", "--format", "json").out)
    assert found.pop("message").startswith("axis 3 is out of range")
    assert all(
        note.keys() == found.keys() - {"severity", "code", "notes"} | {"message"}
        for note in found.pop("notes")
    )
    assert found == {
        "file": "é.py", "cell": None, "line": 2, "column": 6, "end_line": 2, "end_column": 26,
        "severity": "error", "code": "bad-axis",
    }  # fmt: skip
    write_files(Path(), {"é.py": CLEAN})
    assert cli("check", "--format", "json").out == "[]\n"


def test_github_annotations_are_one_escaped_line_each(cli):
    write_files(Path(), {"a,b.py": SUSPECT, "n.ipynb": notebook(BUG)})
    warning, error = cli("check", "--format", "github").out.splitlines()
    assert warning.startswith(
        "::warning title=tensorsight accidental-broadcast,file=a%2Cb.py,line=2,endLine=2,col=7,endColumn=41::"
    )
    assert "%0Aaligned from the right:%0A" in warning
    assert error.startswith("::error title=tensorsight broadcast-mismatch,file=n.ipynb::n.ipynb:cell 1:3:5: ")


def test_a_notebook_is_reported_by_cell_and_line(cli):
    write_files(Path(), {"n.ipynb": notebook("# Title", "%matplotlib inline\n" + CLEAN, "!ls\nx @ x")})
    (found,) = json.loads(cli("check", "--format", "json", "n.ipynb").out)
    assert (found["cell"], found["line"]) == (3, 2)
    assert {(note["cell"], note["line"]) for note in found["notes"]} == {(2, 3)}


def test_folders_are_walked_without_environments_and_each_file_is_checked_once(cli):
    write_files(
        Path(),
        {"a/b/c.py": BUG, "env/pyvenv.cfg": "", "env/d.py": BUG, ".hidden/e.py": BUG, "a/notes.txt": BUG},
    )
    assert places(cli, ".", "a", "a/b/c.py") == [("a/b/c.py", 3)]


def test_a_failure_in_another_file_is_shown_once(cli):
    write_files(Path(), {"model.py": MODEL, "train.py": TRAIN})
    assert places(cli) == places(cli, "model.py") == [("model.py", 4)]
    assert places(cli, "train.py") == [("train.py", 4)]
    assert "model.py:4:28: it fails here" in cli("check", "train.py").out


def test_what_cannot_be_read_is_named_and_the_rest_is_still_checked(cli):
    write_files(Path(), {"a.ipynb": "{", "b.py": BUG})
    status, out, err = cli("check")
    assert status == 2 and "b.py:3:5" in out
    assert "a.ipynb: it is not a Jupyter notebook" in err and "1 file could not be checked" in err
    status, _, err = cli("check", "missing.py")
    assert status == 2 and "there is no file or folder" in err


def test_the_nearest_settings_apply(cli):
    settings = (
        '[tool.tensorsight]\nignore = ["accidental-broadcast"]\nexclude = ["old", "/top_*.py", "a/**/x.py"]\n'
    )
    files = ["old/a.py", "a/old/a.py", "top_1.py", "a/top_1.py", "a/b/x.py", "x.py"]
    write_files(Path(), {"pyproject.toml": settings, "s.py": SUSPECT, **dict.fromkeys(files, BUG)})
    write_files(Path(), {"a/pyproject.toml": "[project]\n", "a/s.py": SUSPECT})
    write_files(Path(), {"own/pyproject.toml": "[tool.tensorsight]\n", "own/s.py": SUSPECT})
    assert places(cli) == [("a/top_1.py", 3), ("own/s.py", 2), ("x.py", 3)]
    assert places(cli, "old/a.py") == []  # as a pre-commit hook would name it


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('ignore = ["size-mismach"]', "did you mean `size-mismatch`?"),
        ('ignore = "size-mismatch"', "`ignore` must be a list of strings"),
        ("excludes = []", "has no setting `excludes`"),
        ("ignore = [", "is not valid TOML"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(cli, table, cause):
    write_files(Path(), {"pyproject.toml": f"[tool.tensorsight]\n{table}\n", "a.py": CLEAN})
    status, _, err = cli("check")
    assert status == 2 and cause in err and "pyproject.toml" in err


def test_several_processes_give_the_same_answer_and_long_work_shows_progress(cli, monkeypatch):
    write_files(
        Path(),
        {f"m{index}.py": BUG if index % 2 else CLEAN for index in range(6)}
        | {"model.py": MODEL, "train.py": TRAIN},
    )
    alone = cli("check")
    monkeypatch.setattr(checking, "FILES_PER_PROCESS", 2)
    monkeypatch.setattr(checking, "MAX_PROCESSES", 2)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    together = cli("check")
    assert together.out == alone.out
    assert "3 of 8 files checked\n" in together.err


def test_progress_on_a_terminal_is_one_line_that_is_erased(cli, monkeypatch):
    write_files(Path(), {"a.py": CLEAN})
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "TERMINAL_SECONDS", 0)
    assert cli("check").err == f"1 of 1 files checked\r{' ' * 20}\rNo problems in 1 file\n"
