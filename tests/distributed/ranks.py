"""Runs a script on several ranks over gloo, unwatched and watched, and insists on the same output."""

import contextlib
import datetime
import os
import socket
import tempfile
import textwrap
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

import tensorsight
from tensorsight.trace import list_runs
from tensorsight.trace.run import Run
from tests.capture.scripts import line_with

LOOPBACK = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
PATIENCE = 120

PRELUDE = """\
import os, time
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP
rank, world_size = dist.get_rank(), dist.get_world_size()

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.drop = nn.Linear(8, 8), nn.Dropout(0.1)

    def forward(self, x, gate):
        return self.drop(self.fc(x).tanh()) * gate.log()  # the log

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(8, 4)

    def forward(self, x, gate, weight):
        for block in self.blocks:
            x = block(x, gate)
        return (self.head(x).square() * weight).sqrt()  # the sqrt

def batch(step, forward=None, backward=None):
    "Each fault is a rank and a step."
    gate = torch.full((6, 1), -1.0 if forward == (rank, step) else 2.0)
    return torch.randn(6, 8), gate, torch.full((6, 1), 0.0 if backward == (rank, step) else 1.0)

def shard(model, **settings):
    settings.setdefault("mesh", init_device_mesh("cpu", (world_size,)))
    for block in getattr(model, "blocks", ()):
        fully_shard(block, **settings)
    return fully_shard(model, **settings)

def train(model, steps=7, loss_of=None, **faults):
    torch.manual_seed(rank)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in range(steps):
        loss = loss_of(step) if loss_of else model(*batch(step, **faults)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(repr(loss.item()))

torch.manual_seed(0)
"""


def rank_main(rank, world_size, script, folder):
    os.environ.update(GLOO_SOCKET_IFNAME=LOOPBACK, TENSORSIGHT_DEBUG="1")
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=PATIENCE)
    with (
        open(folder / f"{rank}.out", "w", buffering=1) as out,
        open(folder / f"{rank}.err", "w", buffering=1) as err,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        dist.init_process_group("gloo", (folder / "store").as_uri(), timeout, world_size, rank)
        try:
            exec(compile(script.read_text(), str(script), "exec"), {"__name__": "script"})
        except Exception:
            traceback.print_exc()
            raise


@dataclass
class Launched:
    run: Run
    script: Path
    stdout: list[str]
    stderr: list[str]
    exit_codes: list[int]

    def assert_source(self, rank, step, op, phase, marker=None):
        """The other ranks may have seen the NaN, but none may claim it."""
        found = self.run.nan_source
        assert found is not None, self.stderr
        where = found.rank, found.step, found.op, found.phase, found.line, found.reproduced, found.inherited
        line = line_with(self.script, marker or f"# the {op}")
        assert where == (rank, step, op, phase, line, True, False), self.stderr
        others = [self.run.outline(other).nan for other in self.run.ranks if other != rank]
        assert not any(other and other.reproduced for other in others), self.stderr
        assert "own error" not in "".join(self.stderr)


def _run(script, world_size):
    folder = Path(tempfile.mkdtemp(dir=script.parent))
    arguments = world_size, script, folder
    processes = mp.start_processes(rank_main, arguments, world_size, False, True, "forkserver").processes
    deadline = time.monotonic() + PATIENCE
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
    assert None not in codes, "a rank hangs"
    stdout, stderr = (
        [(folder / f"{at}.{kind}").read_text() for at in range(world_size)] for kind in ("out", "err")
    )
    return stdout, stderr, codes


def launch(source, world_size=2, *, same=True, fails=False, **options):
    traces = Path(os.environ["TENSORSIGHT_DIR"])
    script = traces / "script.py"
    script.write_text(PRELUDE + textwrap.dedent(source))
    with tensorsight.watch(**options):
        stdout, stderr, codes = _run(script, world_size)
    assert any(codes) == fails, stderr
    if same:
        assert _run(script, world_size)[0] == stdout
    (run,) = list_runs(traces)
    assert run.ranks == list(range(world_size))
    return Launched(run, script, stdout, stderr, codes)
