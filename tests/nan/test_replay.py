"""A replay leaves no mark. `finds` compares every tensor, module and generator with an unwatched run."""

import torch

from tensorsight.nan.explain import explain
from tensorsight.nan.replay.tracer import OpTracer
from tests.capture.scripts import finds, watched


def test_side_effects_of_forward_happen_once():
    finds(
        """
        calls, log, total = 0, [], torch.zeros(())
        shared = np.random.default_rng(0)
        class Busy(nn.Module):
            instances = {"calls": 0}
            def __init__(self):
                super().__init__()
                self.count, self.seen, self.cache = 0, [], {}
                self.register_buffer("queue", torch.zeros(300, 300))
                self.register_buffer("average", torch.zeros(8))
                self.code = nn.Parameter(torch.ones(8))
            def forward(self, h):
                global calls
                calls += 1
                self.count += 1
                Busy.instances["calls"] += 1
                log.append(self.count); self.seen.append(shared.random()); self.cache[self.count] = h.detach()
                total.add_(1)
                self.queue[self.count] += 1
                self.average = self.average * 0.5 + 1
                self.code.data.mul_(0.9)
                print("forward", self.count)
                return h + torch.tensor(4.5 - self.count).log().clamp(max=0) * 0  # <-
        net = mlp(nn.Dropout(0.2), nn.utils.spectral_norm(nn.Linear(8, 8)), nn.BatchNorm1d(8), Busy())
        train(net, lambda x, step: net(x).mean())
        counted, next_draw = Busy.instances["calls"], shared.random()
        """,
        "log", 4,
    )  # fmt: skip


def test_gradients_of_a_weight_that_forward_reaches_by_a_global():
    finds(
        """
        outside = torch.ones(8, requires_grad=True)
        class Layer(nn.Module):
            def forward(self, h):
                return (h * outside * self.on).square().sqrt()  # <-
        net = mlp(nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)), Layer())
        def loss_of(x, step):
            net[2].on = step != 4
            return net(x).mean()
        train(net, loss_of, steps=5)
        """,
        "sqrt", 4, "backward",
    )  # fmt: skip


def test_training_that_survives_the_nan_is_bit_identical():
    finds(
        """
        net = mlp(nn.BatchNorm1d(8), nn.Dropout(0.3), nn.PReLU())
        def loss_of(x, step):
            loss = net(x).square().mean()
            return loss + (loss.detach() * (step != 3)).log()  # <-
        train(net, loss_of, steps=9, optimizer=torch.optim.AdamW(net.parameters()))
        assert all(weight.isfinite().all() for weight in net.parameters())
        """,
        "log", 3,
    )  # fmt: skip


UNREPEATABLE = """
    import os
    class Flaky(nn.Module):
        def forward(self, h):
            return h * float(os.environ.pop("FACTOR", "1"))
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.flaky, self.last = nn.Linear(4, 8), Flaky(), nn.Linear(8, 3)
        def forward(self, x):
            h = self.first(x)
            h = self.flaky(h)  # <-
            return self.last(h)
    net = Net()
    def loss_of(x, step):
        if step == %d:
            os.environ["FACTOR"] = "nan"
        return net(x).mean()
    train(net, loss_of, steps=12)
"""


def test_a_fault_that_does_not_come_again_is_not_presented_as_exact():
    result = watched(UNREPEATABLE % 1)
    source = result.run.nan_source
    assert (source.reproduced, source.op, source.module, source.step) == (False, None, "flaky", 1)
    assert source.line == result.line_of("# <-")
    assert "near flaky, exact op not reproduced" in result.stderr
    assert "stayed finite" in source.note


def test_without_replay_the_layer_is_named_at_any_step():
    source = watched(UNREPEATABLE % 10, replay=False).run.nan_source
    assert (source.reproduced, source.module, source.step) == (False, "flaky", 10)
    assert source.note == "replay is switched off"


BACKWARD_FAULT = """
    class Length(nn.Module):
        def forward(self, h):
            return h + (h * self.on).square().sum().sqrt()  # <-
    net = mlp(Length())
    def loss_of(x, step):
        net[1].on = step != 5
        return net(x).mean()
    train(net, loss_of)
"""


def test_a_replay_that_runs_out_of_memory_falls_back_to_the_layer(monkeypatch):
    def refuse(*_):
        raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(OpTracer, "_protect", refuse)
    source = watched(BACKWARD_FAULT).run.nan_source
    assert (source.reproduced, source.phase, source.module) == (False, "backward", "Sequential.0")
    assert "out of memory" in source.note


def test_a_faulty_explanation_costs_only_the_explanation(monkeypatch):
    monkeypatch.setattr(explain.derivatives, "explain", lambda *_: 1 / 0)
    finds(BACKWARD_FAULT, "sqrt", 5, "backward")


def test_the_failing_step_has_layer_statistics_though_it_was_not_sampled():
    run = watched(BACKWARD_FAULT).run
    (sample,) = {sample.step: sample for sample in run.samples() if sample.step == 5}.values()
    states = {run.layers()[row.layer].name: (row.forward, row.backward) for row in sample.layers}
    assert states["Sequential.0"] == ("ok", "nan")
    assert states["Sequential.2"] == ("ok", "ok")
