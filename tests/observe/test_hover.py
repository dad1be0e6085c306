"""A real run, as the editor shows it before and after edits."""

import shutil
import subprocess
import sys

import pytest

from tensorsight_server.ide.common.notebook import Notebook
from tensorsight_server.ide.workspace import Workspace
from tests.capture.scripts import watched
from tests.texts import position_of

SCRIPT = """
import pickle

def secret(value):
    return pickle.loads(pickle.dumps(value))

class Net(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.fc = nn.Linear(width, width)

    def forward(self, x):
        B, T, C = x.shape
        q = self.fc(x).view(B, T, self.heads, C // self.heads)
        hidden = secret(x[..., :3])
        return q.sum()

model = Net(secret(12), secret(2))
train(model, lambda x, step: model(secret(torch.zeros(4, 7 + step, 12))), steps=5)
"""


class Edited:
    def __init__(self, path):
        self.path, self.text = path, path.read_text()
        self.workspace = Workspace([path.parent])

    def replace(self, old, new):
        assert old in self.text
        self.text = self.text.replace(old, new)
        self.workspace.set_text(self.path, self.text)

    def hover(self, marker):
        found = self.workspace.describe(self.path, *position_of(self.text, marker))
        return [*found.code, *filter(None, found.lines)]


@pytest.fixture
def code():
    return Edited(watched(SCRIPT, same=False).path)


def test_names_stand_over_the_sizes_that_were_seen(code):
    lines = code.hover("q = ")
    assert lines[:2] == ["q: [B, T, heads, C//heads]", " = [4, 7..9, 2, 6]"]
    assert lines[2].startswith("float32 · cpu · requires grad · contiguous")
    assert lines[-1].startswith("Sizes seen in") and lines[-1].endswith("steps 0 to 2; names inferred.")


def test_behind_an_unknown_op_names_are_matched_by_size_and_called_so(code):
    lines = code.hover("hidden = ")
    assert lines[:2] == ["hidden: [B, T, 3]", "      = [4, 7..9, 3]"]
    assert lines[-1] == "Matched by size alone: `B`, `T`."
    hints = [hint.text for hint in code.workspace.hints(code.path)]
    assert ": [4, ?, 3]" in hints and ": [B, T, heads, C//heads]" in hints


def test_an_expression_has_the_sizes_of_the_run_and_not_of_the_scripts_defaults(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--batch", "5"])
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--batch", type=int, default=8)
        parser.add_argument("--width", type=int, default=2)
        args = parser.parse_args()
        model = nn.Linear(3, 1)
        x = torch.randn(args.batch, 3)
        model(x).tanh().sum().backward()
        torch.zeros(args.width).exp()
    """
    code = Edited(watched(script, same=False).path)
    assert code.hover("tanh")[:2] == ["model(x).tanh(): [batch, 1]", "               = [5, 1]"]
    unseen = code.hover("exp()")
    assert unseen[0].endswith(": [width]") and "=" not in unseen[1] and "script's defaults" in unseen[-1]


def test_comments_and_blank_lines_outdate_nothing(code):
    code.replace("        B, T, C = x.shape\n", "\n        # sizes\n        B, T, C = x.shape  # three\n")
    assert code.hover("hidden = ")[1] == "      = [4, 7..9, 3]"


def test_shapes_survive_an_edit_to_the_model_by_inference_from_its_inputs(code):
    code.replace("        hidden =", "        k = q.transpose(1, 2)\n        hidden =")
    lines = code.hover("k = q")
    assert lines[:2] == ["k: [B, heads, T, C//heads]", " = [4, 2, 7, 6]"]
    assert any(line.startswith("Inferred from the settings and inputs seen in") for line in lines)
    lines = code.hover("hidden = ")
    assert lines[0] == "hidden: ?" and lines[-1].startswith("Before the code was edited: `[4, 7..9, 3]`")


@pytest.mark.parametrize(
    ("old", "new"),
    [("secret(2)", "secret(3)"), ("width, heads):", "heads, width):")],
)
def test_an_edit_that_may_change_the_inputs_leaves_no_sizes(code, old, new):
    code.replace(old, new)
    lines = code.hover("q = ")
    assert lines[0] == "q: [B, T, heads, C//heads]" and not lines[1].startswith(" =")
    assert lines[-1].startswith("Before the code was edited")
    code.replace(new, old)
    assert code.hover("q = ")[1] == " = [4, 7..9, 2, 6]"


def test_an_edit_to_another_file_that_the_run_loaded_outdates_it(tmp_path, monkeypatch):
    (tmp_path / "sizes_of_run.py").write_text("import os\nWIDTH = int(os.environ.get('NOT_SET', 5))\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    code = Edited(watched("import sizes_of_run\nmade = torch.zeros(sizes_of_run.WIDTH)", same=False).path)
    assert any("[5]" in line for line in code.hover("made")[:2])
    (tmp_path / "sizes_of_run.py").write_text("import os\nWIDTH = int(os.environ.get('NOT_SET', 66))\n")
    assert code.hover("made")[-1].startswith("Before the code was edited: `[5]`")


def test_the_run_overrules_inference_and_says_so():
    source = """
        def f(x):
            y = torch.ones(3, 4)
            return y
        import builtins
        ones = torch.ones
        builtins.exec("torch.ones = lambda *sizes: ones(5)")
        f(torch.zeros(1))
        builtins.exec("torch.ones = ones")
    """
    lines = Edited(watched(source, same=False).path).hover("y = ")
    assert lines[0] == "y: [5]" and lines[-1].startswith("Inference expected `[3, 4]`")


def test_a_rank_that_varies_gives_a_line_of_sizes_for_each():
    source = "def f(x):\n    y = x + 1\nf(torch.zeros(2))\nf(torch.zeros(3, 4))"
    assert Edited(watched(source, same=False).path).hover("y = ")[:3] == ["y: [...]", " = [2]", " = [3, 4]"]


def test_a_run_copied_from_another_machine_still_applies(tmp_path, monkeypatch):
    result, copy = watched(SCRIPT, same=False), tmp_path / "copy"
    shutil.copytree(result.run.folder, copy / ".tensorsight" / "runs" / "r")
    (copy / result.path.parent.name).mkdir()
    moved = result.path.rename(copy / result.path.parent.name / result.path.name)
    monkeypatch.delenv("TENSORSIGHT_DIR")
    code = Edited(moved)
    code.workspace.configure([copy], None)
    assert code.hover("hidden = ")[1] == "      = [4, 7..9, 3]"


def test_a_kernels_run_applies_to_the_notebook_that_has_its_cells(tmp_path, monkeypatch):
    cells = [
        "import pickle, torch\nsize = pickle.loads(pickle.dumps(5))",
        "idle = [pickle.whichmodule(len, 'len') for _ in range(100_000)]",
        "def f(x):\n    y = x[None]\n    return y",
        "%pwd\nout = f(torch.zeros(size))",
    ]
    script = f"""
import IPython, tensorsight
shell = IPython.InteractiveShell.instance()
shell.run_cell("%pwd")  # loads the magic
with tensorsight.watch():
    for cell in {cells!r}:
        shell.run_cell(cell).raise_error()
"""
    monkeypatch.delenv("TENSORSIGHT_DIR")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    (tmp_path / "a.ipynb").write_text(Notebook(cells).text)
    code = Edited(tmp_path / "a.ipynb")
    assert "[1, 5]" in " ".join(code.hover("y = ")[:2]) and "seen in the notebook" in str(code.hover("out"))
    code.replace("dumps(5)", "dumps(6)")
    assert code.hover("y = ")[-1].startswith("Before the code was edited: `[1, 5]`")
