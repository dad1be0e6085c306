"""Every usual way to start ranks gives one run, which names the rank of the NaN."""

import json
import multiprocessing
import os
import subprocess
import sys

import pytest

import tensorsight
from tensorsight.trace import list_runs
from tests.distributed.ranks import LOOPBACK, PATIENCE, PRELUDE, rank_main
from tests.local import TENSORSIGHT, free_port

# No optimizer and no DDP, which would import the compiler in every process.
TRAINING = """
import os, torch, torch.distributed as dist

def main(rank):
    model = torch.nn.Linear(4, 1)
    for step in range(5):
        gate = torch.tensor(-1.0 if (rank, step) == (1, 3) else 2.0)
        model.zero_grad()
        (model(torch.randn(6, 4)) * gate.log()).mean().backward()
        dist.all_reduce(model.weight.grad)
    dist.destroy_process_group()
"""
FROM_ENVIRONMENT = TRAINING + "dist.init_process_group('gloo'); main(dist.get_rank())"
SPAWNING = """
def worker(rank):
    torch.nn.ReLU()(torch.ones(1))  # before it knows the others
    dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
    main(rank)

if __name__ == "__main__":
    torch.multiprocessing.spawn(worker, nprocs=2)
"""
LIGHTNING = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 1)
    def training_step(self, batch, index):
        gate = torch.tensor(-1.0 if (self.global_rank, index) == (1, 3) else 2.0)
        loss = (self.net(batch) * gate.log()).mean()
        self.log("loss", loss)
        return loss
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, logger=False, enable_checkpointing=False
).fit(Model(), torch.utils.data.DataLoader(torch.randn(60, 4), 6))
"""


@pytest.fixture
def one_run(tmp_path, trace_folder):
    def run(source, *command):
        (tmp_path / "train.py").write_text(source)
        environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [sys.executable, "-m", *command, "train.py"],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE,
        )
        assert done.returncode == 0, done.stderr
        (run,) = list_runs(trace_folder)
        assert (run.ranks, run.status) == ([0, 1], "finished"), done.stderr
        found = run.nan_source
        assert (found.rank, found.step, found.op, found.reproduced) == (1, 3, "log", True), done.stderr
        assert "gate.log()" in found.code and "made by log" in done.stderr
        return run

    return run


def test_torchrun(one_run):
    address = "--master-addr", "127.0.0.1", "--master-port", str(free_port())
    one_run(FROM_ENVIRONMENT, "torch.distributed.run", "--nproc-per-node", "2", *address, "-m", "tensorsight")
    command = [TENSORSIGHT, "nan", "--json"]
    assert json.loads(subprocess.run(command, capture_output=True).stdout)["source"]["rank"] == 1


def test_accelerate_launch(one_run):
    pytest.importorskip("accelerate")
    launch = "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"  # which runs on CPUs too
    one_run(FROM_ENVIRONMENT, *launch, "--main_process_port", str(free_port()), "-m", "tensorsight")


def test_mp_spawn(one_run):
    one_run(TRAINING + SPAWNING, "tensorsight")


def test_lightning_which_starts_the_script_again_for_each_rank(one_run):
    pytest.importorskip("lightning")
    one_run(LIGHTNING, "tensorsight")


@pytest.mark.parametrize("watcher", ["parent", "each rank"])
def test_plain_processes_that_join_a_group(watcher, tmp_path, trace_folder):
    script = tmp_path / "script.py"
    opening = "import tensorsight; tensorsight.watch()\n" if watcher == "each rank" else ""
    script.write_text(PRELUDE + opening + "train(DDP(Net()), forward=(1, 3))")
    context = multiprocessing.get_context("forkserver")
    processes = [context.Process(target=rank_main, args=(rank, 2, script, tmp_path)) for rank in range(2)]
    watch = tensorsight.watch() if watcher == "parent" else None
    if watch is None:
        script.write_text(
            f"import os; os.environ['TENSORSIGHT_DIR'] = {str(trace_folder)!r}\n" + script.read_text()
        )
    for process in processes:
        process.start()
    for process in processes:
        process.join(PATIENCE)
    if watch is not None:
        watch.close()
    (run,) = list_runs(trace_folder)
    assert (run.ranks, run.status, run.nan_source.rank, run.nan_source.op) == ([0, 1], "finished", 1, "log")


def test_a_process_that_joins_no_group_is_left_alone(trace_folder):
    with tensorsight.watch():
        process = multiprocessing.get_context("forkserver").Process(target=os.getpid)
        process.start()
        process.join(PATIENCE)
    assert process.exitcode == 0
    assert [run.ranks for run in list_runs(trace_folder)] == [[0]]
