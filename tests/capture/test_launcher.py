"""`python -m tensorsight` against `python` itself. Only the programs that need torch import it."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tensorsight.trace import list_runs

ABOUT_ITSELF = """
import pickle, sys
import __main__
class Kept: pass
print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name, __doc__)
print(sorted(globals()), type(__loader__).__name__, vars(__main__) is globals())
print(type(pickle.loads(pickle.dumps(Kept()))), sys.stdin.read())
"""


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, input="typed", capture_output=True, text=True, timeout=300
    )
    return done.returncode, done.stdout, done.stderr


def both(folder, *arguments):
    """The watched outcome, which must be the plain one with our messages after it."""
    code, stdout, stderr = python(folder, "-m", "tensorsight", *arguments)
    theirs, _, ours = stderr.partition("tensorsight: ")
    assert (code, stdout, theirs) == python(folder, *arguments)
    return code, stdout, ours


def only_run(trace_folder):
    (run,) = list_runs(trace_folder)
    return run


@pytest.mark.parametrize(
    "command",
    [
        ["é b/tool/train.py"],
        ["./é b/../é b/tool/train.py"],
        ["é b/tool"],
        ["-m", "tool.train"],
        ["-m", "tool"],
    ],
    ids=" ".join,
)
def test_the_program_sees_what_python_shows_it(tmp_path, command):
    for package in (tmp_path / "tool", tmp_path / "é b" / "tool"):
        package.mkdir(parents=True)
        for name in ("train.py", "__main__.py"):
            (package / name).write_text(ABOUT_ITSELF)
    code, stdout, ours = both(tmp_path, *command, "--on-nan", "-m", "--", "two words", "-h")
    assert (code, "typed" in stdout) == (0, True)
    assert "never imported torch" in ours


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("raise SystemExit(3)", 3),
        ("raise SystemExit('no data')", 1),
        ("def f():\n    raise KeyError(1) from OSError()\nf()", 1),
        ("def broken(:", 1),
        ("import sys; sys.excepthook = lambda *about: print(about[0]); 1 / 0", 1),
        ("import atexit, sys; atexit.register(lambda: print(repr(sys.last_value))); 1 / 0", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT if os.name == "posix" else 0xC000013A),
    ],
)
def test_it_ends_with_the_same_traceback_and_exit_code(tmp_path, source, expected):
    (tmp_path / "train.py").write_text(source)
    assert both(tmp_path, "train.py")[0] == expected


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a script"),
        (["absent.py"], "cannot open 'absent.py'"),
        (["--on-nan", "debug", "--no-replay", "x.py"], "replay must stay on"),
    ],
)
def test_a_bad_command_line_is_explained(tmp_path, arguments, words):
    code, _, stderr = python(tmp_path, "-m", "tensorsight", *arguments)
    assert code == 2
    assert words in stderr


def test_a_shape_error_keeps_its_traceback_and_is_recorded(tmp_path, trace_folder):
    source = """
        import os
        os.environ["OMP_NUM_THREADS"] = "1"
        os.chdir(os.pardir)
        import torch
        class Net(torch.nn.Sequential):
            def forward(self, x):
                return torch.nn.functional.relu(super().forward(x))
        net = Net(torch.nn.Linear(4, 3))
        print(torch.get_num_threads(), net(torch.ones(2, 4)).sum().backward())
        net(torch.ones(2, 5))
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(source))
    code, stdout, ours = both(tmp_path, "train.py")
    assert (code, stdout) == (1, "1 None\n")
    assert ours.startswith("RuntimeError at step 1 in net.0: ") and "mat1 and mat2" in ours
    assert only_run(trace_folder).crash.location.line == 8


def test_training_that_outlives_the_main_thread_is_watched(tmp_path, trace_folder):
    source = """
        import threading, torch
        def train():
            threading.main_thread().join()
            torch.nn.Linear(4, 3)(torch.ones(2, 4)).sum().div(0).backward()
        threading.Thread(target=train).start()
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(source))
    assert python(tmp_path, "-m", "tensorsight", "train.py")[0] == 0
    run = only_run(trace_folder)
    assert (run.nan_source.op, run.status) == ("div", "finished")


def test_a_warning_is_shown_as_often_and_at_the_same_line(tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch\n"
        "model = torch.nn.Linear(4, 1)\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.01)\n"
        "def later(x):\n"
        "    return model(x).sum()\n"
        "for step in range(6):\n"
        "    loss = torch.nn.functional.softmax(model(torch.randn(6, 4))).sum()\n"
        "    loss = loss + later(torch.ones(4))\n"
        "    optimizer.zero_grad(); loss.backward(); optimizer.step()\n"
    )
    assert "finished after 6 steps" in both(tmp_path, "train.py")[2]
