"""What only the simulated device can show: its count of waits, and kernels that behave as CUDA's do."""

import math
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorsight
from tensorsight.capture import readings
from tensorsight.trace import open_run
from tests.accelerator.device import DEVICE
from tests.capture.scripts import finds, watched

if DEVICE != "sim":
    pytest.skip("needs the simulated device", allow_module_level=True)

from tests.accelerator import simdev


class Loops:
    def __init__(self, make=torch.optim.AdamW):
        self.net = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8)).to("sim")
        self.x, self.optimizer = torch.randn(4, 8).to("sim"), make(self.net.parameters())

    def backward(self, batches=1):
        self.optimizer.zero_grad()
        for _ in range(batches):
            F.mse_loss(self.net(self.x), self.x).backward()

    def accumulation(self, batches=8):
        self.backward(batches)
        self.optimizer.step()

    def plain(self):
        self.accumulation(1)

    def closure(self):
        self.backward(3)
        self.optimizer.step(lambda: F.mse_loss(self.net(self.x), self.x).backward())

    def edits(self):
        self.backward()
        for weight in self.net.parameters():
            weight.grad.clamp_(-1, 1)
        self.optimizer.step()

    def logging(self):
        self.optimizer.zero_grad()
        (loss := F.mse_loss(self.net(self.x), self.x)).item()
        loss.backward()
        self.optimizer.step()

    def by_hand(self):
        self.net.zero_grad()
        F.mse_loss(self.net(self.x), self.x).backward()
        with torch.no_grad():
            for weight in self.net.parameters():
                weight -= 0.01 * weight.grad

    @torch.no_grad()
    def validation(self):
        for _ in range(16):
            F.mse_loss(self.net.eval()(self.x), self.x)

    @torch.no_grad()
    def sampler(self):
        x = self.x
        for _ in range(16):
            x = self.net.eval()(x)


def waits_of(turn):
    for _ in range(8):
        turn()
    simdev.waits.value = 0
    for _ in range(10):
        turn()
    return simdev.waits.value / 10


@pytest.mark.parametrize(
    ("loop", "make"),
    [
        *[
            (loop, torch.optim.AdamW)
            for loop in ["plain", "accumulation", "closure", "edits", "logging", "validation", "sampler"]
        ],
        ("plain", torch.optim.RMSprop),
        ("by_hand", list),
    ],
)
@pytest.mark.parametrize("sample_every", [None, 1])
def test_a_turn_waits_at_most_once_more(loop, make, sample_every):
    turn = getattr(Loops(make), loop)
    unwatched = waits_of(turn)
    with tensorsight.watch(sample_every=sample_every):
        assert 0 < waits_of(turn) - unwatched <= 1.1


def test_a_sampled_step_copies_neither_the_weights_nor_an_activation():
    net = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512)).to("sim")
    x, optimizer = torch.randn(512, 512).to("sim"), torch.optim.SGD(net.parameters(), 1e-3)

    def peak(**options):
        with tensorsight.watch(**options):
            for step in range(8):
                simdev.peak.value *= step != 7
                net(x).mean().backward()
                optimizer.step()
        return simdev.peak.value

    assert peak(sample_every=1) - peak(sample_every=100) < x.nbytes / 8


def test_numbers_that_come_through_pinned_memory_are_the_same(monkeypatch):
    def points():
        torch.manual_seed(0)
        loops = Loops()
        with tensorsight.watch() as watch:
            for _ in range(9):
                loops.accumulation(3)
        return [(point.loss, point.grad_norm) for point in open_run(watch.run_folder).points()]

    expected, awaited = points(), []
    event = types.SimpleNamespace(synchronize=lambda: awaited.append(1))
    stream = types.SimpleNamespace(record_event=lambda: event)
    move = torch.Tensor.to  # the simulation has no pinned memory
    monkeypatch.setattr(torch.Tensor, "to", lambda *args, non_blocking=False: move(*args), raising=False)
    monkeypatch.setattr(readings, "PINNING", ["sim"])
    monkeypatch.setattr(simdev.module, "current_stream", lambda device: stream, raising=False)
    assert points() == expected and len(awaited) >= 3 * 3


@pytest.fixture
def kernels():
    library = torch.library.Library("aten", "IMPL")
    yield lambda name, kernel: library.impl(name, kernel, "PrivateUse1")
    library._destroy()
    simdev.broken.value = 0


def asserting_bce(scores, targets, weight=None, reduction=1):
    scores = scores.cpu()
    loss = F.binary_cross_entropy(scores.nan_to_num(0.5).clamp(0, 1), targets.cpu()).to(targets.device)
    simdev.broken.value = not ((scores >= 0) & (scores <= 1)).all()
    return loss


def asserting_multinomial(weights, *args, **kwargs):
    drawn = torch.zeros(len(weights), 1, dtype=torch.long, device=weights.device)
    simdev.broken.value = not weights.cpu().isfinite().all()
    return drawn


def killed_by(use, gate, capsys):
    class Net(nn.Linear):
        def forward(self, x, gate):
            return super().forward(x).sigmoid() * gate.sqrt()

    net = Net(4, 3).to("sim")
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    with pytest.raises(RuntimeError, match="device-side assert"), tensorsight.watch() as watch:
        for step in range(12):
            optimizer.zero_grad()
            scores = net(torch.ones(6, 4).to("sim"), torch.full((6, 1), gate if step == 9 else 1.0).to("sim"))
            use(scores, torch.ones(6, 3).to("sim")).backward()
            optimizer.step()
    assert "its own error" not in capsys.readouterr().err
    return open_run(watch.run_folder)


USES = [F.binary_cross_entropy, nn.BCELoss(), lambda scores, _: scores.gather(1, scores.multinomial(1)).sum()]


@pytest.mark.parametrize("use", USES)
def test_a_nan_is_caught_before_an_op_that_asserts(use, kernels, capsys):
    kernels("binary_cross_entropy", asserting_bce)
    kernels("multinomial", asserting_multinomial)
    source = killed_by(use, -1.0, capsys).nan_source
    assert (source.op, source.step, source.reproduced) == ("sqrt", 9, True)


def test_after_a_device_error_the_host_says_what_had_run(kernels, capsys):
    kernels("binary_cross_entropy", asserting_bce)
    run = killed_by(F.binary_cross_entropy, 100.0, capsys)
    assert (run.nan_source, run.crash.step) == (None, 9)
    assert "it was given Net (" in run.crash.message and ", binary_cross_entropy (" in run.crash.message


@pytest.mark.parametrize("padding", [math.inf, math.nan])
def test_the_padding_of_fused_attention_does_not_take_the_blame(padding, kernels):
    def forward(query, key, value, *args, **kwargs):
        scores, seed = query @ key.mT, torch.zeros((), dtype=torch.long)
        sums = F.pad(scores.logsumexp(-1), (0, -query.shape[2] % 32), value=padding)
        return scores.softmax(-1) @ value, sums, seed, seed.clone()

    def backward(gradient, query, key, value, bias, out, sums, *args, **kwargs):
        weights = (query @ key.mT - sums[..., : query.shape[2], None]).exp()
        slopes = weights * (gradient @ value.mT - (gradient * out).sum(-1, True))
        return slopes @ key, slopes.mT @ query, weights.mT @ gradient, None

    kernels("_scaled_dot_product_efficient_attention", forward)
    kernels("_scaled_dot_product_efficient_attention_backward", backward)
    finds(
        """
        class Net(nn.Linear):
            def forward(self, x, shift):
                h = super().forward(x)[None, None]
                h = torch.ops.aten._scaled_dot_product_efficient_attention(h, h, h, None, True)[0]
                return (h - h.detach() + shift).sqrt()  # <-
        net = Net(4, 8)
        train(net, lambda x, step: net(x, float(step != 5)).mean())
        """,
        "sqrt", 5, "backward",
    )  # fmt: skip


def test_a_model_with_cudnns_dropout_is_not_replayed(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: True)
    source = watched("""
        net = nn.RNN(4, 4, 2, dropout=0.5)
        net(torch.ones(3, 2, 4))[0].sum().div(0).backward()
    """).run.nan_source
    assert not source.reproduced and "cuDNN" in source.note


@pytest.mark.parametrize("step", [1, 9])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("ids", "ids[2, 3] is 50, but its table, net.0, has 50 rows"),
        ("y", "y[1] is 5, but there are 5 classes"),
    ],
)
def test_after_an_assert_the_hosts_copy_of_the_indices_is_checked(step, bad, cause, kernels):
    def lookup(weight, ids, *args):
        found = weight.cpu()[ids.cpu().clamp(max=49)].to("sim")
        fails.append(ids.cpu().max() > 49)
        return found

    kernels("embedding", lookup)
    net, fails = nn.Sequential(nn.Embedding(50, 4), nn.Flatten(), nn.Linear(24, 5)).to("sim"), []
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    with pytest.raises(RuntimeError, match="device-side assert"), tensorsight.watch() as watch:
        for at in range(12):
            ids, y = torch.ones(4, 6).long(), torch.ones(4).long()
            if at == step:
                ids[2, 3], y[1] = (50, 1) if bad == "ids" else (1, 5)
            labels = y.clamp(max=4).to("sim")
            scores = net(ids.to("sim"))
            loss = F.cross_entropy(scores, labels)
            simdev.broken.value = bool(fails[-1] or y.max() > 4)  # the device gets to it only now
            loss.backward()
            optimizer.step()
    crash = open_run(watch.run_folder).crash
    assert (crash.step, crash.cause) == (step, f"on the host, {cause}")
    assert "cross_entropy got [4] integers, and there are 5 classes" in [clue.what for clue in crash.clues]
