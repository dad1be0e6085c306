"""Watching on a real GPU. These need only torch and pytest, and are skipped without a device.

TENSORSIGHT_TEST_DEVICE runs the ones that need nothing of CUDA's own on another device, such as sim or mps.
"""

import contextlib
import functools
import inspect
import os
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import tensorsight
from tensorsight.nan.replay import shards
from tensorsight.trace import open_run
from tests.accelerator import device  # noqa: F401 - it adds the simulated one
from tests.benchmarks import workloads

DEVICE = os.environ.get("TENSORSIGHT_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a CUDA device"
)
cuda_only = pytest.mark.skipif(DEVICE != "cuda", reason="tests CUDA itself")


@pytest.fixture(autouse=True)
def trace_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORSIGHT_DIR", str(tmp_path))
    monkeypatch.setenv("TENSORSIGHT_DEBUG", "1")


class Net(nn.Module):
    def __init__(self, last_device=DEVICE):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Dropout(0.2)).to(DEVICE)
        self.head = nn.Linear(32, 4).to(last_device)

    def forward(self, x, gate, weight):
        x = self.head(self.body(x).to(self.head.weight.device)).float().to(gate.device)
        x = x * gate.log()
        return ((x.square() + 1) * weight).sqrt()


def train(make=Net, phase=None, autocast=None, wrap=lambda model: model):
    """All that a run leaves behind, as bits."""
    torch.manual_seed(0)
    model = make()
    run, optimizer = wrap(model), torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64.0, enabled=autocast is torch.float16)
    results = []
    for step in range(8):
        x = torch.randn(8, 16, device=DEVICE)
        gate = torch.full((8, 1), -1.0 if (phase, step) == ("forward", 6) else 2.0, device=DEVICE)
        weight = torch.full((8, 1), 0.0 if (phase, step) == ("backward", 6) else 1.0, device=DEVICE)
        optimizer.zero_grad()
        with torch.autocast(DEVICE, autocast, enabled=autocast is not None):
            loss = run(x, gate, weight).mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        results.append(loss.detach())
    results += [*model.state_dict().values(), torch.rand(4, device=DEVICE)]
    return repr([item.tolist() for item in results])


def check(op, phase, **settings):
    expected = train(phase=phase, **settings)
    with tensorsight.watch() as watch:
        assert train(phase=phase, **settings) == expected
    run = open_run(watch.run_folder)
    found = run.nan_source
    if op is None:
        assert found is None and not run.findings
        return run
    lines, first = inspect.getsourcelines(Net.forward)
    line = first + next(at for at, text in enumerate(lines) if f".{op}()" in text)
    assert (found.op, found.phase, found.step, found.line, found.reproduced) == (op, phase, 6, line, True), (
        found
    )
    return run


@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16])
def test_a_healthy_run_is_unchanged_and_has_statistics(autocast):
    rows = next(check(None, None, autocast=autocast).samples()).layers
    assert all(row.outputs[0].device.startswith(DEVICE) and row.output_grad_norm > 0 for row in rows)


@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16])
def test_a_nan_in_forward_is_replayed_with_the_same_dropout(autocast):
    check("log", "forward", autocast=autocast)


def test_a_nan_on_the_thread_of_backward_is_tied_to_its_forward_line():
    check("sqrt", "backward")


def test_a_model_that_ends_on_the_cpu():
    check("sqrt", "backward", make=lambda: Net(last_device="cpu"))


@cuda_only
def test_a_compiled_model():
    torch.compiler.reset()
    check("log", "forward", wrap=lambda model: torch.compile(model, fullgraph=True))


@cuda_only
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_data_parallel():
    check("log", "forward", wrap=nn.DataParallel)


@cuda_only
def test_training_on_a_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        check("sqrt", "backward")


def waits_in(step):
    """Torch warns of every wait but that for an event."""
    events, synchronize = [], torch.cuda.Event.synchronize

    def counted(event):
        events.extend([] if event.query() else [event])
        synchronize(event)

    torch.cuda.set_sync_debug_mode("warn")
    try:
        with (
            warnings.catch_warnings(record=True) as caught,
            mock.patch.object(torch.cuda.Event, "synchronize", counted),
        ):
            warnings.simplefilter("always")
            step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return len(events) + sum("called a synchronizing" in str(item.message) for item in caught)


@cuda_only
@pytest.mark.parametrize("sample_every", [None, 1])
@pytest.mark.parametrize("batches", [1, 8])
def test_an_update_waits_for_the_device_at_most_once_more(sample_every, batches):
    workload = workloads.transformer(autocast=torch.bfloat16).on(DEVICE)
    step = functools.partial(workload.step, batches)
    step()
    plain = waits_in(step)
    with tensorsight.watch(sample_every=sample_every):
        for _ in range(10):
            step()
        assert waits_in(step) <= plain + 1


class Attention(Net):
    def forward(self, x, gate, weight):
        heads = self.body(x).view(1, 1, 8, 32).repeat(1, 1, 3, 1)[:, :, :20].half()  # no multiple of 32 long
        mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads)
        return super().forward(x + mixed[0, 0, :8, :16].float(), gate, weight)


@cuda_only
@pytest.mark.parametrize("backend", ["EFFICIENT_ATTENTION", "FLASH_ATTENTION", "MATH"])
def test_fused_attention_does_not_take_the_blame(backend):
    with sdpa_kernel(getattr(SDPBackend, backend)):
        check("sqrt", "backward", make=Attention)


@cuda_only
@pytest.mark.parametrize("is_born_inside", [False, True])
def test_a_triton_kernel(is_born_inside):
    pytest.importorskip("triton")
    from tests.cuda.kernel import Root

    weight = torch.ones(64, device=DEVICE, requires_grad=True)
    with tensorsight.watch() as watch:
        Root.apply(weight * -1 if is_born_inside else (weight * -1).log()).sum().backward()
    found = open_run(watch.run_folder).nan_source
    assert (found.op, found.reproduced) == ("Root" if is_born_inside else "log", True)


ASSERTING = """
import torch, tensorsight
net = torch.nn.Linear(4, 3).cuda()
with tensorsight.watch():
    scores = (net(torch.ones(2, 4).cuda()).abs() * -1).sqrt().sigmoid()
    {use}.tolist()
"""


@cuda_only
@pytest.mark.parametrize("use", ["torch.nn.BCELoss()(scores, scores.detach())", "scores.multinomial(1)"])
def test_a_nan_is_reported_before_a_device_side_assert(use):
    """In a process of its own, whose context the assert kills."""
    hooks = {"PYTHONPATH": str(Path(tensorsight.__file__).parent.parent)}
    done = subprocess.run(
        [sys.executable, "-c", ASSERTING.format(use=use)],
        env=os.environ | hooks,
        capture_output=True,
        text=True,
    )
    assert "made by sqrt" in done.stderr and "its own error" not in done.stderr


@cuda_only
def test_a_shard_is_handed_over_while_the_trainings_stream_is_held_up():
    shard = torch.ones(8, device=DEVICE)
    shards.on_host(shard)  # the first use of a stream may wait for the device
    torch.cuda._sleep(1 << 32)
    assert shards.on_host(shard).tolist() == [1] * 8 and not torch.cuda.current_stream().query()


@cuda_only
def test_cudnns_dropout_is_not_reseeded():
    def outputs():
        torch.manual_seed(0)
        net, results = nn.LSTM(4, 4, 2, dropout=0.5).to(DEVICE), []
        for step in range(4):
            results.append(net(torch.ones(3, 2, 4, device=DEVICE))[0])
            (results[-1].abs().sum() * (step != 1)).sqrt().backward()
        return [item.tolist() for item in results]

    expected = outputs()
    with tensorsight.watch() as watch:
        assert outputs() == expected
    assert "cuDNN" in open_run(watch.run_folder).nan_source.note


@cuda_only
def test_peak_memory_grows_by_less_than_one_percent():
    workload, peaks = workloads.transformer(batch=64).on(DEVICE), []
    for watching in (contextlib.nullcontext, tensorsight.watch):
        with watching():
            for _ in range(5):
                workload.step()
            torch.cuda.reset_peak_memory_stats()
            for _ in range(5):
                workload.step()
            peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[1] < 1.01 * peaks[0]


@cuda_only
def test_a_step_can_be_captured_in_a_cuda_graph(capsys):
    workload, graph, stream = workloads.mlp().on(DEVICE), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    workload.optimizer = torch.optim.AdamW(workload.model.parameters(), capturable=True)
    with tensorsight.watch():
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                workload.step()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            loss = workload.step()
        graph.replay()
    assert loss.isfinite().item() and capsys.readouterr().err == ""


def test_a_replay_that_runs_out_of_memory_names_the_layer(monkeypatch):
    def exhausted(*args):
        raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr("tensorsight.nan.replay.replay.Replay.run_tape", exhausted)
    expected = train(phase="forward")
    with tensorsight.watch() as watch:
        assert train(phase="forward") == expected
    found = open_run(watch.run_folder).nan_source
    assert (found.step, found.module, found.reproduced) == (6, "Net", False) and "memory" in found.note
