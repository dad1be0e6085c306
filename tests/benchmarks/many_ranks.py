"""What it costs to read a run of 256 ranks: `python -m tests.benchmarks.many_ranks`.

The run is synthetic, and written by the real writer. Each rank has 100 layers, 40 samples and 2,000 steps;
one made a NaN and the others inherited it.
"""

import argparse
import dataclasses
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tensorsight.trace import list_runs
from tensorsight.trace.records import Layer, LayerSample, NanSource, Point, Sample, TensorInfo
from tensorsight.trace.writer import TraceWriter, new_header
from tests.local import TENSORSIGHT

LAYERS, SAMPLES, STEPS, GUILTY = 100, 40, 2000, 0.7


def write_run(folder, ranks):
    tensor = TensorInfo((8, 1024, 768), "bfloat16", "cuda:0", "", True, -4.53125, 4.71875)
    rows = tuple(
        LayerSample(at, (tensor,), (tensor,), 1, "ok", "ok", tensor, 0.01234, 0.4567) for at in range(LAYERS)
    )
    source = NanSource(
        STEPS - 1, "backward", "train.py", 21, "sqrt", rank=int(ranks * GUILTY), reproduced=True
    )
    for rank in range(ranks):
        header = new_header(run="synthetic", rank=rank, world_size=ranks)
        writer = TraceWriter(header, print, folder)
        for at in range(LAYERS):
            writer.write(Layer(at, f"blocks.{at}", "Block", 0 if at else None, 7_000_000))
        for step in range(STEPS):
            writer.point(Point(step, header.started + step, 2.5, 0.5))
            if step % (STEPS // SAMPLES) == 0:
                writer.sample(Sample(step, header.started + step, rows), keep=True)
        inherited = dataclasses.replace(source, rank=rank, op=None, reproduced=False, inherited=True)
        writer.write(source if rank == source.rank else inherited)
        writer.close(STEPS)
    return source


def timed(title, action):
    start = time.perf_counter()
    result = action()
    print(f"| {title} | {(time.perf_counter() - start) * 1e3:,.0f} ms |")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=256)
    ranks = parser.parse_args().ranks
    with tempfile.TemporaryDirectory() as folder:
        source = write_run(Path(folder), ranks)
        size = sum(path.stat().st_size for path in Path(folder).rglob("rank-*"))
        print(f"| {ranks} ranks, {size / 1e6:,.0f} MB | Time |\n|---|---|")
        (run,) = timed("List the runs", lambda: list_runs(Path(folder)))
        assert timed("Find the rank of the NaN", lambda: run.nan_source) == source
        run.progress()
        timed("See that nothing has changed", run.progress)
        timed("Read all samples of one rank", lambda: list(run.samples(source.rank)))
        command = [TENSORSIGHT, "nan"]
        environment = os.environ | {"TENSORSIGHT_DIR": folder}
        done = timed(
            "`tensorsight nan`, from its start",
            lambda: subprocess.run(command, env=environment, capture_output=True),
        )
        assert f"(rank {source.rank})".encode() in done.stdout


if __name__ == "__main__":
    main()
