"""A loop of many small ops has only its module calls recorded. What is said of it must stay true."""

import pytest

from tensorsight.step import dense_loops
from tensorsight.step.recorder import Recorder
from tests.accelerator.device import DEVICE
from tests.capture.scripts import finds, quiet, watched

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="on an accelerator every op is recorded")

SOLVER = """
    class Field(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)
        def forward(self, y, floor):
            return (self.linear(y).abs() + floor).log().tanh()  # in the field

    class Wrapper(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner
        def forward(self, *args):
            return self.inner(*args)

    field, rate = Field(), nn.Parameter(torch.tensor(0.1))
    optimizer = torch.optim.SGD([*field.parameters(), rate], lr=0.01)

    def solve(y, fault=None, turns=4):
        wrapper = Wrapper(field)
        for turn in range(turns):
            now = fault if turn == turns - 2 else None
            slope = wrapper(y, -9.0 if now == "field" else 1.0)  # the call
            y = y + rate * slope / (0.0 if now == "solver" else 1.0)  # in the solver
            y = y - (inf if now == "mask" else 0)
            for _ in range(3):
                y = y * 0.99 + 0.01
        return y

    def fit(fault=None, at=6, steps=8):
        for step in range(steps):
            now = fault if step == at else None
            loss = solve(torch.randn(6, 4) * (nan if now == "data" else 1), now).square().mean()
            loss = loss + (rate - rate.detach() + (now != "rate")).sqrt()
            optimizer.zero_grad()
            (loss * (1e3 if fault == "surge" and step == at else 1)).backward()  # the backward
            optimizer.step()
"""


@pytest.fixture(autouse=True)
def recorded(monkeypatch):
    """The step of each recorded op. Training is coarse from step 3, and inference after a few calls."""
    limits = {"MIN_OPS": 30, "FIRST_STEPS": 3, "FIRST_OPS": 0, "FIRST_OPS_WITHOUT_GRADIENTS": 44}
    for name, limit in limits.items():
        monkeypatch.setattr(dense_loops, name, limit)
    steps, finish = [], Recorder._finish

    def note(recorder, tape, entry, *rest):
        steps.extend([entry.step] * (entry.name == "div"))
        finish(recorder, tape, entry, *rest)

    monkeypatch.setattr(Recorder, "_finish", note)
    return steps


def test_only_some_steps_are_recorded_and_all_are_checked(recorded, monkeypatch):
    monkeypatch.setattr(dense_loops, "RECORD_EVERY", 4)
    result = quiet(SOLVER + "    fit()")
    assert set(recorded) == {0, 1, 2, 6}
    gradients = [item.grad.flatten() for item in result.names["optimizer"].param_groups[0]["params"]]
    norm = result.names["torch"].cat(gradients).norm().item()
    assert [point.step for point in result.run.points()] == list(range(8))
    assert result.run.points()[-1].grad_norm == pytest.approx(norm)


def test_a_wrapper_that_is_made_for_each_step_is_one_model():
    layers = quiet(SOLVER + "    fit()").run.layers()
    assert [layer.name for layer in layers.values() if layer.parent is None] == ["Wrapper"]


def test_a_surge_of_the_gradients_is_followed_by_recorded_steps(recorded):
    watched(SOLVER + "    fit('surge', at=5)", health=False)
    assert set(recorded) == {0, 1, 2, 6, 7}


def test_an_op_inside_a_call_is_found(recorded):
    found = finds(SOLVER + "    fit('field')", "log", 6, at="# in the field")
    assert 6 not in recorded
    assert "not recorded" in found.note


def test_bad_data_is_found():
    finds(SOLVER + "    fit('data')", None, 6, "input", at="# the call")


@pytest.mark.parametrize(
    ("fault", "phase"), [("solver", "forward"), ("mask", "forward"), ("rate", "backward")]
)
def test_an_unrecorded_op_is_caught_in_its_step_and_no_other_is_blamed(fault, phase):
    result = watched(SOLVER + f"    fit({fault!r})", health=False)
    assert (found := result.run.nan_source), result.stderr
    assert (found.step, found.phase, found.op, found.reproduced) == (6, phase, None, False)
    assert "--save-batch" in found.note


def test_save_batch_records_every_op():
    finds(SOLVER + "    fit('solver')", "div", 6, at="# in the solver", save_batch=True)


INFERENCE = """
    with torch.no_grad():
        solve(torch.randn(6, 4), FAULT, turns=20)
"""


def test_a_chain_without_gradients_is_checked_call_by_call(recorded):
    finds(SOLVER + INFERENCE.replace("FAULT", "'field'"), "log", 0, at="# in the field")
    assert 0 < len(recorded) <= 10
    found = watched(SOLVER + INFERENCE.replace("FAULT", "'solver'"), health=False).run.nan_source
    assert (found.op, found.reproduced) == (None, False)


def test_training_after_such_a_chain_begins_at_step_0_and_is_recorded():
    source = SOLVER + "    data = nn.Tanh(); [data(torch.ones(1)) for _ in range(9)]; fit('solver', at=0)"
    finds(source, "div", 0, at="# in the solver")


def test_a_validation_keeps_its_curve():
    source = """
    for epoch in range(3):
        fit(steps=3)
        field.eval()
        with torch.no_grad():
            losses = [F.l1_loss(solve(torch.randn(6, 4)), torch.ones(6, 4)).item() for _ in range(4)]
        field.train()
    """
    result = quiet(SOLVER.replace("Wrapper(field)", "field") + source, health=False)
    points = result.run.validation()
    assert [point.batches for point in points] == [4] * 3
    assert points[-1].loss == pytest.approx(sum(result.names["losses"]) / 4)


def test_a_loader_is_left_alone_after_its_first_batches(recorded):
    source = """
    class Data(torch.utils.data.Dataset):
        squash = nn.Tanh()
        def __len__(self):
            return 16
        def __getitem__(self, index):
            return self.squash(torch.ones(4)) / (0.0 if index == 14 else 2.0)  # the division
    model = mlp()
    for x in torch.utils.data.DataLoader(Data(), 2):
        model(x).sum().backward()  # <-
    """
    found = finds(source, None, 7, "input")
    assert "the division" in found.born.code
    assert max(recorded) < 5
