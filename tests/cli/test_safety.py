"""What no command may do: run a folder's code, use the network, change a run, or drive the terminal."""

import os
import subprocess
import sys

import pytest

from tensorsight.trace.records import Finding, Layer, NanSource
from tensorsight_server.cli import checking
from tensorsight_server.cli.main import COMMANDS
from tests.local import TENSORSIGHT
from tests.lsp import editor
from tests.texts import write_files
from tests.trace.making import write_run

SHADOWS = "tensorsight tensorsight_server pygls rich torch json pickle signal socket threading".split()  # noqa: SIM905
READERS = [["nan"], ["top"], ["runs"], ["report"], ["export"], ["check"], ["shapes", "job/train.py"]]
TRAIN = "import torch\nx = torch.ones(4)\ntorch.nn.Linear(4, 3)(x).sum().div(0).backward()\n"

# Python runs it at each start. It notes any process that listens, connects or looks a name up.
AUDIT = """
import os, sys
def note(event, arguments):
    if event.startswith(("socket.bind", "socket.conn", "socket.send", "socket.getaddr", "socket.gethostby")):
        with open(os.environ["AUDIT_LOG"], "a") as log:
            print(event, arguments, sys.argv, file=log)
sys.addaudithook(note)
open(os.environ["AUDIT_LOG"], "a").close()
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


async def test_no_command_runs_the_folders_code_uses_the_network_or_changes_a_run(tmp_path, monkeypatch):
    folder, site, log = tmp_path / "project", tmp_path / "site", tmp_path / "audit.log"
    files = {
        site / "sitecustomize.py": AUDIT,
        folder / "job" / "train.py": TRAIN,
        **{folder / f"{name}.py": f"open({str(tmp_path / 'ran')!r}, 'w')" for name in SHADOWS},
        **{folder / f"more_{number}.py": "" for number in range(2 * checking.FILES_PER_PROCESS)},
    }
    write_files(tmp_path, files)
    earlier = write_run(folder / ".tensorsight", started=1.0).folder
    before = contents(earlier)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("AUDIT_LOG", str(log))
    monkeypatch.delenv("TENSORSIGHT_DIR", raising=False)

    commands = [["run", "job/train.py"], ["doctor"], ["diff", earlier.name, earlier.name], *READERS]
    assert {command[0] for command in commands} == COMMANDS.keys() - {"lsp", "demo"}  # `demo` uses `run`
    for command in commands:
        done = subprocess.run([TENSORSIGHT, *command], cwd=folder, capture_output=True, timeout=300)
        assert done.returncode == (command == ["nan"]), done.stderr
    monkeypatch.setattr(editor, "SERVER", [str(TENSORSIGHT), "lsp"])
    async with editor.editor_in(folder) as client:
        assert "[4]" in await client.hover(client.open(folder / "job" / "train.py"), 1, 0)

    assert not (tmp_path / "ran").exists()
    assert log.read_text() == ""
    assert contents(earlier) == before


@pytest.mark.skipif(os.name != "posix", reason="Windows allows no control character in a file's name")
@pytest.mark.parametrize("command", [*READERS[:3], ["check"], ["check", "--format", "github"], ["shapes"]])
def test_text_from_files_and_traces_cannot_drive_the_terminal(cli, tmp_path, command):
    clear = "\x1b[2J"
    path = tmp_path / f"a{clear}.py"
    path.write_text(f"import torch\nd = {{'{clear}': torch.ones(2)}}\nx = d['{clear}'] + torch.ones(3)\n")
    source = NanSource(2, "forward", str(path), 3, clear, clear, reproduced=True, cause=clear)
    records = Layer(1, clear, clear), Finding(clear, 1, clear), source
    write_run(tmp_path / ".tensorsight", *records, run=clear)
    _, out, err = cli(*command, *[path] * (command == ["shapes"]))
    assert r"\x1b[2J" in out and "\x1b" not in out + err


def test_run_gives_the_script_what_python_would(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "train.py").write_text("import sys; print(sys.argv, sys.path, __name__); sys.exit(3)")
    plain, watched = (
        subprocess.run([*start, "job/train.py", "-h"], cwd=tmp_path, capture_output=True, timeout=300)
        for start in ([sys.executable], [TENSORSIGHT, "run"])
    )
    assert (watched.returncode, watched.stdout) == (3, plain.stdout)


@pytest.mark.skipif(os.name != "posix", reason="Windows refuses to delete a working directory")
def test_a_deleted_working_directory_is_named(cli, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert cli("runs") == (2, "", "tensorsight runs: the working directory has been deleted\n")
