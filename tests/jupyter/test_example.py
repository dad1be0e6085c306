"""The example notebook, and shells other than the tests' own kernel."""

import subprocess
import sys
from importlib import metadata

import nbformat
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from tests.jupyter.kernel import environment, kernel_manager
from tests.local import ROOT


def test_the_example_notebook_runs_and_shows_what_it_says(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "example.ipynb", 4)
    client = NotebookClient(notebook, km=kernel_manager(AsyncKernelManager), timeout=300)
    client.execute(cwd=str(tmp_path), env=environment(tmp_path), cleanup_kc=True)
    nbformat.validate(notebook)
    outputs = {cell.id: cell.get("outputs", []) for cell in notebook.cells}
    assert all(output.output_type == "display_data" for each in outputs.values() for output in each)
    shapes, tensors, train = (
        "\n".join(output.data["text/plain"] for output in outputs[name])
        for name in ("shapes", "tensors", "train")
    )
    assert "mean: [32, 1]" in shapes
    assert "error[" in shapes
    assert "4,866 parameters" in tensors
    assert "made by sqrt in model (In[2], line 10)" in train
    assert set(outputs["train"][0].data) == {"text/html", "text/plain"}


def test_a_terminal_gets_text(tmp_path):
    typed = [
        "%load_ext tensorsight",
        "import sys; print('torch is loaded:', 'torch' in sys.modules)",
        "%tensors",
        "size = 3",
        "%%shapes\nimport torch\nx = torch.ones(size, 2).T",
        "import torch",
        "%%watch\nlayer = torch.nn.Linear(2, 3)\n(-layer(torch.ones(2)).abs()).sqrt().sum().backward()",
    ]
    program = f"""
from IPython.terminal.interactiveshell import TerminalInteractiveShell
shell = TerminalInteractiveShell.instance()
for cell in {typed!r}:
    shell.run_cell(cell, store_history=True).raise_error()
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=environment(tmp_path),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "torch is loaded: False\nThere are no tensors" in done.stdout
    assert "# x: [2, size] = [2, 3]" in done.stdout
    assert "made by sqrt\n  In[7], line 3\n" in done.stdout
    assert done.stdout.count("tensorsight · finished") == 1
    assert "<div" not in done.stdout


def test_installing_offers_jupyterlab_no_language_server():
    groups = {entry.group for entry in metadata.distribution("tensorsight").entry_points}
    assert not any("lsp" in group for group in groups)
