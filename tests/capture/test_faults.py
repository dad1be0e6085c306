"""Whatever goes wrong on our side, training is bit-identical and hears at most one warning."""

import contextlib
import errno
import functools
import io
import random
import subprocess
import sys
import threading
from subprocess import PIPE

import pytest
import torch

import tensorsight
from tensorsight.capture.frames import is_ours
from tensorsight.trace import open_run
from tensorsight.trace.files import RankFiles
from tests.capture.scripts import quiet, watched

TRAINING = """
class Root(nn.Module):
    calls = 0
    def forward(self, h):
        self.calls += 1
        return (h.square() * (self.calls != 5)).sqrt()
net = mlp(nn.BatchNorm1d(8), nn.Dropout(0.1), nn.ReLU(), nn.Linear(8, 8), Root())
def loss_of(x, step):
    %s
    return F.mse_loss(net(x), x[:, :3])
train(net, loss_of, steps=6)
modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
"""


def warnings_in(stderr):
    return [
        line for line in stderr.splitlines() if line.startswith("tensorsight: ") and "First NaN" not in line
    ]


class Saboteur:
    """A profiler that makes one call of one of our functions raise. Without a target it lists the calls."""

    def __init__(self, target=None):
        self.target, self.calls = target, {}

    def __call__(self, frame, event, _):
        code = frame.f_code
        if event != "call" or not is_ours(code.co_filename) or code.co_name.startswith("<"):
            return
        self.calls[code] = self.calls.get(code, 0) + 1
        if self.target == (code, self.calls[code]) and self._is_at_work(frame):
            raise AttributeError("a bug")

    @staticmethod
    def _is_at_work(frame):
        """The guards themselves, and the few lines that undo what we did, are assumed to work."""
        names = []
        while frame is not None:
            names.append(frame.f_code.co_name)
            frame = frame.f_back
        return "guarded" in names[1:] and names[0] not in ("guarded", "watched") and "__exit__" not in names


def sabotaged(saboteur):
    sys.saboteur = saboteur
    try:
        return watched(TRAINING % "import sys; sys.setprofile(sys.saboteur)")
    finally:
        sys.setprofile(None)
        del sys.saboteur


def test_a_bug_anywhere_in_our_hooks_costs_one_warning():
    survey, chance = Saboteur(), random.Random(0)
    assert sabotaged(survey).run.nan_source.op == "sqrt"
    targets = [(code, chance.randint(1, calls)) for code, calls in survey.calls.items()]
    warned = 0
    for target in chance.sample(targets, 30):
        warnings = warnings_in(sabotaged(Saboteur(target)).stderr)
        assert len(warnings) <= 1, target
        warned += len(warnings)
    assert warned > 5


ODD_TENSORS = {
    "sparse": "h.to_sparse()",
    "compressed": "h.to_sparse_csr()",
    "complex": "torch.fft.fft(h).conj()",
    "negated view": "torch.fft.fft(h).conj().imag",
    "empty": "h[:0]",
    "quantised": "torch.quantize_per_tensor(h.detach(), 0.1, 0, torch.qint8)",
    "float8": "h.to(torch.float8_e4m3fn)",
    "unsigned": "h.detach().abs().to(torch.uint16)",
    "boolean": "h > 0",
    "meta": "h.to('meta')",
    "nested": "torch.nested.as_nested_tensor([h[:2], h[2:]])",
    "jagged": "torch.nested.as_nested_tensor([h[:2], h[2:]], layout=torch.jagged)",
    "mkldnn": "h.detach().to_mkldnn() if torch.backends.mkldnn.is_available() else h",
    "masked": "torch.masked.masked_tensor(h.detach(), h > 0)",
    "expanded": "h[0, 0].expand(50, 50)",
    "subclass": "h.as_subclass(Counting)",
}


@pytest.mark.parametrize("kind", ODD_TENSORS)
def test_odd_tensors_as_inputs_outputs_and_buffers(kind):
    result = watched(f"""
        class Counting(torch.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                seen.append(func.__name__)
                return super().__torch_function__(func, types, args, kwargs)
        def odd(h):
            return {ODD_TENSORS[kind]}
        class Net(nn.Linear):
            def forward(self, x, given):
                h = super().forward(x)
                return h, self.inner(odd(h)), self.kept, given
        seen, net = [], Net(4, 4)
        net.inner = nn.Identity()
        net.register_buffer("kept", odd(torch.ones(6, 4)))
        with torch.no_grad():
            net(torch.ones(6, 4), odd(torch.ones(6, 4)))
        def loss_of(x, step):
            h = net(x, odd(x))[0]
            odd(h)
            return (h * (step != 5)).square().sum().sqrt()  # <-
        train(net, loss_of)
        del net.kept
    """)
    assert warnings_in(result.stderr) == []
    source = result.run.nan_source
    assert (source.step, source.phase) == (5, "backward")
    assert source.line == result.line_of("# <-") if source.reproduced else source.note


@pytest.mark.parametrize(
    ("make", "call"),
    [
        ("nn.Embedding(9, 3, sparse=True)", "net(torch.tensor([1, 1, 4]))"),
        ("nn.Linear(4, 3, dtype=torch.complex64)", "net(x.cfloat()).abs()"),
        ("nn.Linear(4, 0)", "net(x)"),
        ("nn.LazyLinear(3)", "net(x)"),
        ("nn.Linear(4, 3, device='meta')", "net(x.to('meta'))"),
    ],
)
def test_odd_weights_and_gradients(make, call):
    quiet(f"""
        net = {make}
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for x in torch.randn(5, 6, 4):
            optimizer.zero_grad()
            {call}.sum().backward()
            optimizer.step()
    """)


def test_a_full_disk(monkeypatch):
    append = RankFiles.append

    def fill_up(self, lines):
        if threading.current_thread() is not threading.main_thread():
            raise OSError(errno.ENOSPC, "No space left on device")
        append(self, lines)

    monkeypatch.setattr(RankFiles, "append", fill_up)
    stderr = watched(TRAINING % "").stderr
    assert ["No space left" in line for line in warnings_in(stderr)] == [True]
    assert "made by sqrt" in stderr


def test_a_deleted_trace_folder_is_begun_again():
    remove = "import os, shutil; step == 3 and shutil.rmtree(os.environ['TENSORSIGHT_DIR'] + '/runs', True)"
    result = watched(TRAINING % remove)
    assert len(warnings_in(result.stderr)) <= 1
    assert result.run.nan_source.op == "sqrt"


def test_a_read_only_disk(monkeypatch):
    def refuse(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr("pathlib.Path.mkdir", refuse)
    with contextlib.redirect_stderr(io.StringIO()) as stderr, tensorsight.watch():
        net = torch.nn.Linear(4, 3)
        for _ in range(3):
            net(torch.ones(4)).sum().div(0).backward()
    assert ["Read-only" in line for line in warnings_in(stderr.getvalue())] == [True]
    assert "made by div" in stderr.getvalue()


def test_a_trace_folder_that_cannot_be_made(trace_folder, capsys):
    (trace_folder / "runs").touch()
    with tensorsight.watch():
        torch.nn.Linear(4, 3)(torch.ones(4)).sum().div(0).backward()
    stderr = capsys.readouterr().err
    assert ["cannot write the trace" in line for line in warnings_in(stderr)] == [True]
    assert "made by div" in stderr


def test_a_closed_stderr(monkeypatch):
    closed = io.StringIO()
    closed.close()
    monkeypatch.setattr(sys, "stderr", closed)
    with tensorsight.watch() as watch:
        torch.nn.Linear(4, 3)(torch.ones(4)).sum().div(0).backward()
    assert open_run(watch.run_folder).nan_source.op == "div"


def test_two_runs_at_once_that_are_killed_right_after_their_reports(tmp_path, trace_folder):
    (tmp_path / "train.py").write_text(
        "import torch\ntorch.nn.Linear(4, 3)(torch.ones(4)).sum().div(0).backward()\ninput()"
    )
    command = [sys.executable, "-m", "tensorsight", "train.py"]
    start = functools.partial(subprocess.Popen, command, cwd=tmp_path, stdin=PIPE, stderr=PIPE, text=True)
    with start() as first, start() as second:
        for process in (first, second):
            assert any("First NaN" in line for line in process.stderr)
            process.kill()
    runs = [open_run(folder) for folder in (trace_folder / "runs").iterdir() if folder.is_dir()]
    assert len({run.header().pid for run in runs}) == 2
    assert [(run.nan_source.op, run.nan_source.line) for run in runs] == [("div", 2)] * 2
