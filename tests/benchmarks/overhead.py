"""What watching adds to a step, beside other ways to catch a NaN: `python -m tests.benchmarks.overhead`.

Each block of steps with a tool is divided by the mean of the plain blocks on either side of it, and the table
has the median of these ratios. The CPU is timed in process time, so our writer's thread counts; any other
device in wall time.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
import warnings

import torch

import tensorsight
from tests.benchmarks import workloads

WARM_STEPS = 6


@contextlib.contextmanager
def detect_anomaly(model):
    with warnings.catch_warnings(action="ignore"), torch.autograd.detect_anomaly():
        yield


@contextlib.contextmanager
def hooks_removed(model):
    try:
        yield
    finally:
        for module in model.modules():
            module._forward_hooks.clear()


@contextlib.contextmanager
def underflow_overflow(model):
    from transformers.debug_utils import DebugUnderflowOverflow

    with hooks_removed(model):
        DebugUnderflowOverflow(model)
        yield


@contextlib.contextmanager
def isnan_hook(model):
    def check(module, inputs, output):
        if isinstance(output, torch.Tensor) and output.isnan().any():
            raise FloatingPointError(module)

    with hooks_removed(model):
        for module in model.modules():
            module.register_forward_hook(check)
        yield


TOOLS = {
    "no watching": lambda model: contextlib.nullcontext(),
    "tensorsight": lambda model: tensorsight.watch(),
    "tensorsight, `sample_every=1`": lambda model: tensorsight.watch(sample_every=1),
    "`isnan` hook on each module": isnan_hook,
    "`detect_anomaly`": detect_anomaly,
    "`DebugUnderflowOverflow`": underflow_overflow,
}


def step_seconds(workload, seconds):
    device = workload.inputs.device
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    wait = torch.get_device_module(device).synchronize
    wait()
    start, steps = clock(), 0
    while steps < 3 or clock() - start < seconds:
        workload.step()
        steps += 1
    wait()
    return (clock() - start) / steps


def measure(workload, tools, seconds, rounds):
    """The plain step in seconds, and each tool's ratio."""
    ratios = {name: [] for name in tools}
    step_seconds(workload, seconds / 4)
    plain = [step_seconds(workload, seconds)]
    for _ in range(rounds):
        for name, tool in tools.items():
            with tool(workload.model):
                for _ in range(WARM_STEPS):
                    workload.step()
                with_tool = step_seconds(workload, seconds)
            plain.append(step_seconds(workload, seconds))
            ratios[name].append(with_tool / statistics.mean(plain[-2:]))
    return statistics.median(plain), {name: statistics.median(found) for name, found in ratios.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=2.0, help="of each block")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    cases = {"transformer": workloads.transformer, "CNN": workloads.cnn, "tiny MLP": workloads.mlp}
    if options.device != "cpu":
        cases = {
            "GPT-2 size, bf16": workloads.gpt2_sized,
            "CNN": lambda: workloads.cnn(2048),
            "tiny MLP": workloads.mlp,
        }
    tools = dict(TOOLS)
    try:
        import transformers.debug_utils  # noqa: F401
    except ImportError:
        del tools["`DebugUnderflowOverflow`"]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORSIGHT_DIR"] = folder
        results = [
            measure(make().on(options.device), tools, options.seconds, options.rounds)
            for make in cases.values()
        ]
    titles = [f"{name}, {seconds * 1e3:.3g} ms" for name, (seconds, _) in zip(cases, results, strict=True)]
    print(f"torch {torch.__version__} on {options.device}\n")
    print("| | " + " | ".join(titles) + " |\n|---" + "|---" * len(cases) + "|")
    for name in tools:
        print(f"| {name} | " + " | ".join(f"{ratios[name]:.2f}x" for _, ratios in results) + " |")


if __name__ == "__main__":
    main()
