"""Small steps are noted in shorthand from step 3 on. What is found must not depend on that."""

import pytest

from tensorsight.capture import budget
from tensorsight.nan.shorthand import Shorthand
from tests.capture.scripts import finds, quiet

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
def steps_in_shorthand(monkeypatch):
    monkeypatch.setattr(budget, "MIN_SECONDS", 1e9)
    monkeypatch.setattr(budget, "MAX_SECONDS", 1e9)
    closed, close = [], Shorthand.close_if_healthy
    monkeypatch.setattr(
        Shorthand, "close_if_healthy", lambda *args: closed.append(close(*args)) or closed[-1]
    )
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
