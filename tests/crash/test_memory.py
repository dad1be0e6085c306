"""Running out of memory, and what each layer saves for backward."""

import contextlib
import gc

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorsight
from tensorsight import console
from tensorsight.capture.layers import Layers
from tensorsight.crash.describe import describe_crash
from tensorsight.trace import open_run
from tensorsight.trace.records import Memory
from tests.accelerator.device import DEVICE, DEVICE_NAME
from tests.capture.scripts import watched

SCRIPT = """
class Grow(nn.Module):
    def forward(self, h):
        if self.fails:
            %s  # <-
        return h.repeat(1, 100).exp()[:, :8]
net = mlp(Grow())
def loss_of(x, step):
    net[1].fails = step == 4
    return net(x).mean()
train(net, loss_of, optimizer=torch.optim.Adam(net.parameters()))
"""


def totals(crash):
    return {item.kind: item.size for item in crash.held if not item.name}


def test_the_line_that_asked_and_what_held_the_memory():
    line = "torch.empty(len(h), 10**15, device='cpu')" if DEVICE != "cpu" else "h.repeat(10**7, 10**7)"
    result = watched(SCRIPT % line, raises=True, health=False)
    crash = result.run.crash
    assert (crash.step, crash.module, crash.location.line) == (4, "Sequential.1", result.line_of("# <-"))
    assert "larger than" in crash.cause and "Out of memory at step 4 in net.1: " in result.stderr
    if DEVICE == "cpu":
        weights = 4 * (4 * 8 + 8 + 8 * 3 + 3)
        assert (crash.requested, crash.op, crash.operands[0].shape) == (4 * 48 * 10**14, "h.repeat", (6, 8))
        expected = {"weights": weights, "gradients": weights, "optimizer state": 2 * weights + 4 * 4}
        assert expected.items() <= totals(crash).items() and totals(crash)["saved for backward"] == 4 * 6 * 4


def test_a_variable_that_keeps_the_graphs_of_an_evaluation():
    script = """
        class Last(nn.Module):
            def forward(self, h):
                if step == 9:
                    raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
                return h
        net, total = mlp(nn.Tanh(), Last()).cpu(), 0
        for step in range(10):
            loss = net(torch.ones(100, 4, device="cpu")).mean()
            total += loss
    """
    crash = watched(script, raises=True, health=False).run.crash
    assert crash.cause.startswith("total keeps the graphs of earlier forward passes, with 42.2 KiB")


def test_a_layer_is_not_charged_for_one_that_it_calls_but_does_not_own():
    script = """
        class Residual(nn.Module):
            def forward(self, h, layer):
                return h + layer(h)
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.residual, self.act = Residual(), nn.Tanh()
            def forward(self, h):
                h = self.residual(h, self.act)
                torch.empty(10**16, device="cpu")
        Net()(torch.ones(100, device="cpu", requires_grad=True))
    """
    crash = watched(script, raises=True, health=False).run.crash
    assert [(item.name, item.size) for item in crash.held if "saved" in item.kind] == [
        ("", 400),
        ("act", 400),
    ]


def cuda_error(free, allocated, cached):
    return torch.OutOfMemoryError(
        "CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has a total capacity of 79.15 GiB of which "
        f"{free} is free. Process 7 has 3 GiB memory in use. Of the allocated "
        f"memory {allocated} is allocated by PyTorch, and {cached} is reserved by PyTorch but unallocated."
    )


@pytest.mark.parametrize(
    ("figures", "fix"),
    [
        (("100.00 MiB", "10.00 GiB", "20.00 MiB"), "other processes"),
        (("100.00 MiB", "60.00 GiB", "18.50 GiB"), "expandable_segments"),
    ],
)
def test_the_fix_fits_the_allocators_figures(figures, fix):
    with pytest.raises(torch.OutOfMemoryError) as caught:
        raise cuda_error(*figures)
    crash = describe_crash(caught.value, 0, Layers(list))
    assert crash.requested == 3 << 29 and fix in crash.fix


class Stack(nn.Module):
    def __init__(self, first, blocks, last, reentrant):
        super().__init__()
        self.first, self.blocks, self.last, self.reentrant = first, nn.ModuleList(blocks), last, reentrant

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = block(x) if self.reentrant is None else checkpoint(block, x, use_reentrant=self.reentrant)
        return self.last(x).mean()


def transformer(reentrant):
    blocks = [nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(3)]
    model = Stack(
        nn.Embedding(100, 64), blocks, nn.Sequential(nn.Linear(64, 100), nn.LogSoftmax(-1)), reentrant
    )
    return model, lambda: torch.randint(100, (8, 64)).to(DEVICE)


def cnn(reentrant):
    blocks = [nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True)) for _ in range(3)]
    model = Stack(nn.Conv2d(3, 8, 3), blocks, nn.Sequential(nn.MaxPool2d(2), nn.Flatten()), reentrant)
    return model, lambda: torch.randn(8, 3, 32, 32).to(DEVICE)


def kept_by_allocator(forward):
    """The bytes that are still allocated when `forward` has returned."""
    gc.collect()
    if DEVICE == "sim":
        from tests.accelerator.simdev import live

        before, result = live.value, forward()
        return live.value - before, result
    if DEVICE == "cuda":
        before, result = torch.cuda.memory_allocated(), forward()
        return torch.cuda.memory_allocated() - before, result
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        result = forward()
    events = profile.kineto_results.events()
    return sum(event.nbytes() for event in events if event.name() == "[memory]"), result


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("make", [transformer, cnn])
def test_the_layers_add_up_to_the_allocators_own_figure(make, reentrant):
    model, batch = make(reentrant)
    model.to(DEVICE)(batch()).backward()
    expected, _ = kept_by_allocator(lambda: model(batch()))
    with tensorsight.watch(health=False, observe=False) as watch:
        model(batch()).backward()
    run = open_run(watch.run_folder)
    layers = run.layers()
    saved = {layers[row.layer].name: row.metrics["saved_bytes"] for row in next(run.samples()).layers}
    print(f"{make.__name__}, {reentrant}: {saved['Stack'] / expected:.3f}")
    assert saved["Stack"] == pytest.approx(expected, rel=0.1)
    if reentrant is not True:  # such a checkpoint saves a block's input before the block is called
        parts = [size for name, size in saved.items() if name in ("first", "last") or name[:-1] == "blocks."]
        assert sum(parts) == pytest.approx(expected, rel=0.1)
    point = run.history().records(Memory)[0]
    assert (point.device, point.saved) == (DEVICE_NAME, pytest.approx(saved["Stack"], rel=1e-4))


@pytest.mark.parametrize(
    ("context", "share"),
    [
        ("contextlib.nullcontext()", 1),
        (
            "torch.autograd.graph.saved_tensors_hooks(lambda t: [t.detach().half()], lambda p: p[0].float())",
            0.5,
        ),
    ],
)
def test_shared_storage_counts_once_for_the_first_layer_that_saved_it(context, share):
    script = f"""
        import contextlib
        net = nn.Sequential(nn.Linear(4, 100).requires_grad_(False), nn.Sigmoid(), nn.Flatten(), nn.Tanh())
        net.insert(3, nn.Linear(100, 2))
        with {context}:
            loss = net(torch.randn(6, 4, requires_grad=True)).sum()
        loss.backward()
    """
    rows = next(watched(script, health=False).run.samples()).layers
    saved = [row.metrics["saved_bytes"] for row in rows]
    assert saved[2] == 2400 * share  # the next Linear saves the same tensor
    assert share < 1 or saved == [2448, 0, 2400, 0, 0, 48]


@contextlib.contextmanager
def room(size):
    from tests.accelerator import simdev

    gc.collect()
    others = simdev.live.value  # what earlier tests have left there
    simdev.live.value, simdev.limit.value = 0, size
    try:
        yield simdev
    finally:
        simdev.live.value, simdev.limit.value = simdev.live.value + others, 0


@pytest.mark.skipif(DEVICE != "sim", reason="needs a device that can be filled")
@pytest.mark.parametrize(
    ("step", "batch", "mode", "cause", "largest"),
    [
        (0, 2000, "train", "is saved for backward", "net.1"),
        (9, 2000, "train", "is saved for backward", "net.1"),
        (0, 2000, "eval", "in eval mode", "net.1"),
        (0, 200, "keep", "variables hold", "outputs"),
    ],
)
def test_a_full_device_is_reported_without_using_it(
    step, batch, mode, cause, largest, no_samples_by_time, monkeypatch, capsys
):
    refusals = []
    monkeypatch.setattr(console, "presenters", [lambda record: refusals.append(device.refused.value)])
    narrow = [layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.Tanh())]
    net = nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Linear(128, 64), *narrow).to(DEVICE)
    optimizer, outputs = torch.optim.SGD(net.train(mode != "eval").parameters(), 0.1), []
    with room(5 << 20) as device, pytest.raises(torch.OutOfMemoryError), tensorsight.watch() as watch:
        try:
            for at in range(1000):
                out = net(torch.ones(batch if at >= step else 16, 8).to(DEVICE))
                outputs += [out.detach()] * (mode == "keep")
                out.mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        finally:
            device.limit.value, device.refused.value = 1, 0
    crash = open_run(watch.run_folder).crash
    assert refusals == [0] and "its own error" not in capsys.readouterr().err
    assert cause in crash.cause
    assert f"most was saved by {largest} (" in crash.note if step else crash.held[1].name == largest
