"""Small steps are on the fast path from step 3 on. What is found must not depend on that."""

import pytest
import torch

from tensorsight.step.fast_path import FastPath
from tests.capture.scripts import finds, quiet, watched

NET = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.calls = mlp(nn.Dropout()), 0
        def forward(self, x, gate=1.0):
            self.calls += 1
            x = self.body(x * gate) * random.random() * np.random.randn()
            return self.change(x)
        def change(self, x):
            return x
    labels = torch.zeros(6, dtype=torch.long)
"""


@pytest.fixture(autouse=True)
def steps_on_the_fast_path(monkeypatch, no_samples_by_time):
    closed, close = [], FastPath.close_if_healthy
    monkeypatch.setattr(FastPath, "close_if_healthy", lambda *args: closed.append(close(*args)) or closed[-1])
    yield
    assert any(closed)


def test_a_healthy_run_has_every_point():
    result = quiet(
        NET + "    model = Net(); train(model, lambda x, step: F.cross_entropy(model(x), labels), 14)"
    )
    first, last = result.run.points()[0], result.run.points()[-1]
    gradients = [parameter.grad.flatten() for parameter in result.names["model"].parameters()]
    assert (first.step, last.step) == (0, 13)
    assert last.grad_norm == pytest.approx(result.names["torch"].cat(gradients).norm().item())


def test_it_does_not_wait_for_a_sample():
    source = "    model = Net(); train(model, lambda x, step: F.cross_entropy(model(x), labels), 6)"
    assert [sample.step for sample in quiet(NET + source, sample_every=1000).run.samples()] == [0]


def test_a_fault_that_depends_on_the_state_of_the_model():
    source = """
    Net.change = lambda self, x: x / (self.calls - 12)  # <-
    model, criterion = Net(), nn.CrossEntropyLoss()
    train(model, lambda x, step: criterion(model(x), labels), 14)
    """
    finds(NET + source, "div", 11)


def test_a_fault_in_backward_is_replayed_with_the_same_random_numbers():
    source = """
    Net.change = lambda self, x: x + (x.square() * (self.calls != 12)).sqrt()  # <-
    model = Net(); train(model, lambda x, step: F.cross_entropy(model(x), labels), 14)
    """
    finds(NET + source, "sqrt", 11, "backward")


def test_a_term_that_joins_the_loss_in_the_failing_step():
    source = """
    model = Net()
    def loss_of(x, step):
        loss = F.cross_entropy(model(x), labels)
        return loss + (-loss).log() if step == 11 else loss  # <-
    train(model, loss_of, 14)
    """
    finds(NET + source, "log", 11)


def test_an_input_that_the_model_overwrites():
    source = """
    model = nn.Sequential(nn.Threshold(-1, 0, inplace=True), mlp())
    def loss_of(x, step):
        x[2, 1] = inf if step == 11 else 0
        return F.cross_entropy(model(x), labels)  # <-
    train(model, loss_of, 14)
    """
    finds(NET + source, None, 11, "input")


def test_a_layer_that_is_unfrozen_in_the_failing_step():
    source = """
    class Root(nn.Linear):
        def forward(self, x):
            return super().forward(x) + (self.bias * 0).sqrt()  # <-
    model = nn.Sequential(mlp(), Root(3, 3).requires_grad_(False))
    def loss_of(x, step):
        model[1].requires_grad_(step >= 11)
        return F.cross_entropy(model(x), labels)
    train(model, loss_of, 14)
    """
    finds(NET + source, "sqrt", 11, "backward")


def test_a_buffer_that_alone_is_spoiled():
    source = """
    class Tracker(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("level", torch.full((2,), 12.0))
            self.register_buffer("inverse", torch.zeros(2))
        def forward(self, x):
            self.level -= 1
            self.inverse += 1 / self.level  # <-
            return x
    model = mlp(nn.BatchNorm1d(8), Tracker())
    train(model, lambda x, step: F.cross_entropy(model(x), labels), 14)
    """
    assert finds(NET + source, "div", 11).spoiled == "the buffer model.2.inverse"


def test_a_buffer_that_each_call_replaces():
    source = """
    class Tracker(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("level", torch.full((2,), 12.0))
        def forward(self, x):
            self.level = (self.level - 1).square() / (self.level - 1)  # <-
            return x
    model = mlp(Tracker())
    train(model, lambda x, step: F.cross_entropy(model(x), labels), 14)
    """
    finds(NET + source, "div", 11)


def test_a_skipped_step_gets_its_running_statistics_back():
    source = """
    model = mlp(nn.BatchNorm1d(8))
    train(model, lambda x, step: F.cross_entropy(model(x * (nan if step == 11 else 1)), labels), 14)
    """
    result = watched(NET + source, same=False, on_nan="skip")
    assert result.run.nan_source.step == 11
    assert all(item.isfinite().all() for item in result.names["model"].state_dict().values())


@pytest.mark.parametrize("is_cpu", [True, False])
def test_large_batches_that_are_overwritten_keep_their_own_copies(is_cpu, monkeypatch):
    """The value is made from one batch, and found in the step of the next."""
    source = """
    class Carrier(nn.Linear):
        carried = torch.zeros(())
        def forward(self, x):
            y = super().forward(x) + self.carried
            self.carried = x[0, 0].log()  # <-
            return y
    model, batch = Carrier(4096, 3), torch.empty(6, 4096)
    def loss_of(x, step):
        batch.numpy()[:] = -0.01 if step == 10 else 0.01
        return F.cross_entropy(model(batch), labels)
    train(model, loss_of, 14)
    """
    if not is_cpu:
        monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    finds(NET + source, "log", 10)


def test_a_batch_that_the_loop_fills_anew_keeps_its_own_copies():
    source = """
    class Carrier(nn.Linear):
        carried = torch.zeros(())
        def forward(self, x):
            y = super().forward(x) + self.carried
            self.carried = x[0, 0].log()  # <-
            return y
    model, batch = Carrier(4, 3), torch.empty(6, 4)
    train(model, lambda x, step: F.cross_entropy(model(batch.fill_(-1 if step == 10 else 1)), labels), 14)
    """
    finds(NET + source, "log", 10)


def test_autocast_that_begins_in_the_failing_step():
    source = """
    Net.change = lambda self, x: x + F.linear(x * 0 + 300, torch.eye(3) * 300) * 0  # <-
    model = Net()
    def loss_of(x, step):
        with torch.autocast(DEVICE, torch.float16, enabled=step == 11):
            return F.cross_entropy(model(x), labels)
    train(model, loss_of, 14)
    """
    finds(NET + source, "matmul", 11)


@pytest.mark.parametrize("setting", ["lr", "weight_decay", "momentum"])
def test_a_setting_of_the_optimizer_that_goes_bad(setting):
    source = f"""
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    def loss_of(x, step):
        if step == 11:
            optimizer.param_groups[0][{setting!r}] = nan
        return F.cross_entropy(model(x), labels)
    train(model, loss_of, 14, optimizer)
    """
    found = watched(NET + source).run.nan_source
    assert (found.step, found.phase, found.reproduced) == (11, "optimizer", True)


def test_a_step_that_is_left_before_its_backward():
    source = """
    Net.change = lambda self, x: x / (self.calls - 12)  # <-
    model = Net()
    def loss_of(x, step):
        loss = F.cross_entropy(model(x), labels)
        if step == 11:
            raise SystemExit
        return loss
    train(model, loss_of, 14)
    """
    finds(NET + source, "div", 11, raises=True)


@pytest.mark.parametrize(
    ("fault", "op", "phase", "at"),
    [("floor", "log", "forward", "# in the cell"), ("divisor", "div", "forward", "# in the loop")],
)
def test_a_long_recurrence_takes_the_fast_path(fault, op, phase, at):
    source = f"""
    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)
        def forward(self, state, floor):
            return (self.linear(state).abs() + floor).log().tanh()  # in the cell
    def loss_of(state, step):
        loss = 0
        for position in range(20):
            fault = {fault!r} if (step, position) == (6, 17) else None
            state = model(state, -9.0 if fault == "floor" else 1.0)
            loss += state.sum() / (0.0 if fault == "divisor" else 9.0)  # in the loop
        return loss
    model = Cell()
    train(model, loss_of)
    """
    finds(source, op, 6, phase, at=at)
