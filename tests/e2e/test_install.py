"""What `pip install` gives a user, in a new environment outside the checkout that has torch and no Node."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.e2e.programs import environment_with_only_torch, find_program
from tests.local import ROOT
from tests.lsp import editor

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that a file which .gitignore hides is missed here too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("hooks", "server"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = [find_program("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(params=["wheel", "git"])
def program(request, repository, tmp_path):
    """The installed `tensorsight` command."""
    if request.param == "wheel":
        run(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
        [requirement] = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{repository.as_uri()}"
    python = environment_with_only_torch(tmp_path / "env")
    run(*PIP, "--python", python, "install", "--no-compile", requirement)
    return python.with_name("tensorsight")


def check_description(program):
    """An index shows it with no other file at hand."""
    [metadata] = program.parent.parent.glob("lib/*/site-packages/tensorsight-*.dist-info/METADATA")
    head, _, description = metadata.read_text(encoding="utf-8").partition("\n\n")
    assert "Description-Content-Type: text/markdown" in head
    assert "tensorsight run train.py" in description
    assert not re.search(r"\]\((?!https://)", description)


async def test_demo_report_and_lsp_work_once_installed(program, tmp_path, monkeypatch):
    check_description(program)
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.setenv("PATH", str(program.parent))  # nothing else, so no Node
    monkeypatch.delenv("PYTHONPATH", raising=False)

    shown = run(program, "demo", cwd=project)
    assert "[B, T, " in shown
    assert "First NaN" in shown

    run(program, "report", "--output", "run.html", cwd=project)
    page = (project / "run.html").read_text(encoding="utf-8")
    assert "function mount(" in page
    assert '"headline":"First NaN' in page

    monkeypatch.setattr(editor, "SERVER", [str(program), "lsp"])
    async with editor.editor_in(project) as client:
        uri = client.open(project / "model.py", "import torch\ntable = torch.zeros(4, 3).t()\n")
        assert "table: [3, 4]" in await client.hover(uri, 1, 1)
