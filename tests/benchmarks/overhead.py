"""What watching adds to a step, beside other ways to catch a NaN: `python -m tests.benchmarks.overhead`.

A shared machine changes its speed from second to second, so short turns with a tool and without it alternate.
The table has the ratio of their mean steps, and its standard error. The CPU is timed in thread time, and
all that other threads use is put down to the tool; any other device is timed in wall time.
"""

import argparse
import contextlib
import functools
import os
import statistics
import tempfile
import time
import warnings
from unittest import mock

import torch

import tensorsight
from tensorsight.capture.compiler import CompilerHook
from tensorsight.sampling import budget
from tensorsight.step import routine
from tests.benchmarks import workloads

WARM_STEPS = 4
TURN_SECONDS = 0.05


@contextlib.contextmanager
def watching(model, **options):
    """One run, which is lifted off torch between its turns. Its time budget stands still meanwhile."""
    away, left_at = 0.0, time.perf_counter()

    def clock():
        return time.perf_counter() - away

    @contextlib.contextmanager
    def turn():
        nonlocal away, left_at
        away += time.perf_counter() - left_at
        patches.install()
        CompilerHook(patches).install(patches.undo)
        with patches.undo:
            yield
        left_at = time.perf_counter()

    with (
        mock.patch.object(budget, "perf_counter", clock),
        mock.patch.object(routine, "perf_counter", clock),
        tensorsight.watch(**options) as watch,
    ):
        patches = watch._session._patches
        patches.undo.close()
        yield turn


def anew_in_each_turn(tool):
    return lambda model: contextlib.nullcontext(functools.partial(tool, model))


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
    "No watching": anew_in_each_turn(contextlib.nullcontext),
    "tensorsight": watching,
    "tensorsight, `sample_every=1`": functools.partial(watching, sample_every=1),
    "tensorsight, `replay=False, sample_every=100`": functools.partial(
        watching, replay=False, sample_every=100
    ),
    "An `isnan` hook on each module": anew_in_each_turn(isnan_hook),
    "`detect_anomaly`": anew_in_each_turn(detect_anomaly),
    "`DebugUnderflowOverflow`": anew_in_each_turn(underflow_overflow),
}
ON_CPU = {
    "transformer": workloads.transformer,
    "CNN": workloads.cnn,
    "MLP": workloads.mlp,
    "RNN cell": workloads.rnn,
    "ODE": workloads.ode,
}
ON_ACCELERATOR = {**ON_CPU, "transformer": workloads.gpt2_sized, "CNN": lambda: workloads.cnn(2048)}
TARGETS_ON_ACCELERATOR = {"transformer": 1.02, "MLP": 1.10}  # the MLP's step is bound by the host


def seconds_of(workload, steps):
    device = workload.inputs.device
    clock = time.thread_time if device.type == "cpu" else time.perf_counter
    wait = torch.get_device_module(device).synchronize
    wait()
    start = clock()
    for _ in range(steps):
        workload.step()
    wait()
    return clock() - start


def seconds_of_other_threads():
    return time.process_time() - time.thread_time()


def compare(workload, tool, steps, seconds):
    """The plain step in seconds, the tool's ratio and its standard error. A turn has so many steps."""
    plain, with_tool = [], []
    with tool(workload.model) as turn:
        with turn():
            seconds_of(workload, WARM_STEPS)
        others, end = seconds_of_other_threads(), time.perf_counter() + seconds
        while len(plain) < 3 or time.perf_counter() < end:
            plain.append(seconds_of(workload, steps))
            with turn():
                with_tool.append(seconds_of(workload, steps))
        others = seconds_of_other_threads() - others if workload.inputs.is_cpu else 0.0
    ratio = (sum(with_tool) + others) / sum(plain)
    spread = statistics.stdev(mine - ratio * other for mine, other in zip(with_tool, plain, strict=True))
    return statistics.mean(plain) / steps, ratio, spread * len(plain) ** 0.5 / sum(plain)


def measure(workload, tools, seconds):
    seconds_of(workload, 2)
    steps = max(1, round(TURN_SECONDS / (seconds_of(workload, 2) / 2)))
    if not workload.inputs.is_cpu:  # the host must get ahead of the device, as it does in training
        steps = max(steps, 10)
    return [compare(workload, tool, steps, seconds) for tool in tools.values()]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=10.0, help="for each tool on each model")
    parser.add_argument("--model", choices=ON_CPU, action="append", help="by default, all")
    parser.add_argument("--tool", choices=TOOLS, action="append", metavar="ROW", help="by default, all")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    makers = ON_CPU if options.device == "cpu" else ON_ACCELERATOR
    tools = {name: TOOLS[name] for name in options.tool or TOOLS}
    try:
        import transformers.debug_utils  # noqa: F401
    except ImportError:
        tools.pop("`DebugUnderflowOverflow`", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORSIGHT_DIR"] = folder
        columns = {
            name: measure(makers[name]().on(options.device), tools, options.seconds)
            for name in options.model or makers
        }
    titles = [f"{name}, {column[0][0] * 1e3:.3g} ms" for name, column in columns.items()]
    print(f"torch {torch.__version__} on {options.device}\n")
    print("| | " + " | ".join(titles) + " |\n|---" + "|---" * len(columns) + "|")
    for name, *cells in zip(tools, *columns.values(), strict=True):
        print(f"| {name} | " + " | ".join(f"{ratio:.3f}x ± {error:.3f}" for _, ratio, error in cells) + " |")
    return {name: dict(zip(tools, column, strict=True)) for name, column in columns.items()}


if __name__ == "__main__":
    main()
