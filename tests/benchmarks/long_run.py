"""Memory over 100,000 steps, and a day's trace of a 500-layer model: `python -m tests.benchmarks.long_run`.

The day is simulated: a real sample of the model goes through the real writer as often as the time budget
allows, with ten loss points a second, under time stamps that run ahead of the clock.
"""

import argparse
import dataclasses
import gc
import os
import resource
import tempfile
from pathlib import Path

import torch
from torch import nn

import tensorsight
from tensorsight.trace import open_run
from tensorsight.trace.records import Point
from tensorsight.trace.writer import MAX_WAITING_SAMPLES, TraceWriter, new_header
from tests.benchmarks import workloads

DAY = 86_400
SAMPLE_SECONDS = 1.7  # a large model is sampled just often enough to keep the view live


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def memory(steps):
    """With validation and a forward that no backward follows, so that every path of the tape runs."""
    workload = workloads.mlp(depth=1, width=16).on("cpu")
    workload.optimizer = torch.optim.SGD(workload.model.parameters(), lr=0.01)
    print("| Step | Resident MiB | Python objects |\n|---|---|---|")
    with tensorsight.watch():
        for step in range(1, steps + 1):
            workload.inputs, workload.targets = torch.randn(32, 16), torch.randint(16, (32,))
            workload.step()
            if step % 50 == 0:
                workload.model(workload.inputs)
                with torch.no_grad():
                    nn.functional.cross_entropy(workload.model(workload.inputs), workload.targets).item()
            if step in (steps // 100, steps // 10, steps // 2, steps):
                gc.collect()
                print(f"| {step:,} | {resident_mib():.1f} | {len(gc.get_objects()):,} |")


def day_of_trace(folder):
    blocks = [Residual(nn.LayerNorm(32), nn.Linear(32, 32), nn.GELU()) for _ in range(125)]
    workload = workloads.Workload(nn.Sequential(*blocks), torch.randn(32, 32), torch.randint(32, (32,))).on(
        "cpu"
    )
    with tensorsight.watch() as watch:
        workload.step()
    run = open_run(watch.run_folder)
    sample, header = next(run.samples()), new_header()
    writer = TraceWriter(header, print, folder)
    for layer in run.layers().values():
        writer.write(layer)
    for tick in range(int(DAY / SAMPLE_SECONDS)):
        step, now = tick * 17, header.started + tick * SAMPLE_SECONDS
        for later in range(17):
            writer.point(
                Point(step + later, now + later / 10, 2.3456789012345 / (1 + tick), 0.12345678901234)
            )
        writer.sample(dataclasses.replace(sample, step=step, time=now))
        if tick % MAX_WAITING_SAMPLES == 0:
            writer.flush()
    writer.close(step)
    size = sum(path.stat().st_size for path in writer.run_folder.iterdir())
    dropped = open_run(writer.run_folder).outline().end.dropped
    print(f"\n{len(sample.layers)} layers: {size / 1e6:.0f} MB on the first day, {dropped} samples dropped")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORSIGHT_DIR"] = folder
        memory(parser.parse_args().steps)
        day_of_trace(Path(folder))


if __name__ == "__main__":
    main()
