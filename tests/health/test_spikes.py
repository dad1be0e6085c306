"""Loss spikes and divergence, what may follow their reports, and losses that jump for a good reason."""

import random
import sys

import pytest
import torch

import tensorsight
from tensorsight.spikes.course import LossCourse
from tests.capture.scripts import quiet, watched

BAD_LABEL = """
from torch.utils.data import DataLoader, TensorDataset
inputs = torch.randn(30 * 8, 4); targets = inputs[:, :3].clone(); targets[21 * 8 + 5, 1] = -999
model, criterion = mlp(nn.Tanh()), nn.MSELoss()
optimizer, weights = torch.optim.SGD(model.parameters(), 0.01, 0.9), []
for x, y in DataLoader(TensorDataset(inputs, targets), 8):
    loss = %s  # <-
    optimizer.zero_grad(); loss.backward(); optimizer.step()  # the update of the loop
    weights.append(model[0].weight.detach().clone())
"""
MODULE_LOSS = BAD_LABEL % "criterion(model(x), y)"

DIVERGING = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.out = nn.Embedding(9, 8), nn.LayerNorm(8), nn.Linear(8, 9)
    def forward(self, tokens):
        hidden = self.norm(self.embed(tokens))  # <-
        return self.out(hidden)
model = Net()
optimizer = torch.optim.Adam(model.parameters())
def loss_of(x, step):
    optimizer.param_groups[0]["lr"] = 0.01 if step < 5 else 8.0
    return F.cross_entropy(model(torch.randint(9, (32,))), torch.randint(9, (32,)))
train(model, loss_of, 30, optimizer)
"""


def only_finding(result, code):
    assert [item.code for item in result.run.findings] == [code], result.stderr
    assert result.run.findings[0].location.line == result.line_of("# <-")
    return result.run.findings[0]


@pytest.mark.parametrize(
    "loss", ["criterion(model(x), y)", "F.mse_loss(model(x), y)", "(model(x) - y).square().mean() + 0.1"]
)
def test_a_bad_label_is_named(loss, no_samples_by_time):
    result = watched(BAD_LABEL % loss)
    finding = only_finding(result, "loss-spike")
    assert finding.step == 21 and 21 in [sample.step for sample in result.run.samples()]
    assert "row 5 has 99.9% of the loss: index 173 of" in finding.evidence["samples"]
    assert "is given -999 there" in finding.evidence["data"]
    assert "did not cause this" in finding.evidence["rate"]


def test_a_loss_is_said_to_be_a_part_of_an_update_only_if_it_is():
    whole = BAD_LABEL % "criterion(model(x), y) / 2"
    parted = whole.replace(
        "optimizer.zero_grad(); loss.backward();", "loss.backward()\n    if len(weights) % 2:"
    )
    parted = parted.replace("optimizer.step()", "optimizer.step(); optimizer.zero_grad()")
    assert "per backward pass (2 to an update)" in only_finding(watched(parted), "loss-spike").message
    assert "backward" not in only_finding(watched(whole), "loss-spike").message


def test_a_divergence_under_accumulation():
    accumulating = """
def train(model, loss_of, steps, optimizer):
    for step in range(steps):
        for part in range(3):
            (loss_of(None, step) / 3).backward()
        optimizer.step(); optimizer.zero_grad()
"""
    result = watched(accumulating + DIVERGING.replace("step < 5", "step < 2"))
    assert "per backward pass (3 to an update)" in only_finding(result, "divergence").message


@pytest.mark.parametrize("ahead", [0, 1])
def test_a_new_task_is_no_spike_but_a_bad_label_within_it_is(ahead):
    source = f"""
        from torch.utils.data import DataLoader, TensorDataset
        model = mlp(nn.Tanh())
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        def batches():
            for shift in 0, 20:
                inputs = torch.randn(40 * 16, 4); targets = inputs[:, :3] + shift
                targets[25 * 16] -= shift * %d
                yield from DataLoader(TensorDataset(inputs, targets), 16)
        waiting = []
        for batch in batches():
            waiting.append(batch)
            if len(waiting) > {ahead}:
                x, y = waiting.pop(0)
                loss = F.mse_loss(model(x), y)  # <-
                optimizer.zero_grad(); loss.backward(); optimizer.step()
    """
    quiet(source % 0, same=False)
    assert only_finding(watched(source % 50, same=False), "loss-spike").step == 65


def test_the_trial_points_of_a_line_search_are_no_spike():
    quiet("""
        class Search(torch.optim.Optimizer):
            def step(self, closure):
                weight, losses = self.param_groups[0]["params"][0].data, []
                for factor in *[1] * 20, 2.0**12:
                    weight *= factor; losses.append(closure().item()); weight /= factor
                assert losses[-1] > 1000 * losses[0]
        model, data = mlp(), torch.randn(16, 4)
        def closure():
            model.zero_grad()
            (loss := F.mse_loss(model(data), data[:, :3])).backward()
            return loss
        Search(model.parameters(), {}).step(closure)
    """)


def test_a_bad_input_names_the_first_layer_that_grew():
    finding = only_finding(
        watched("""
            model = mlp(nn.ReLU())
            train(model, lambda x, step: model(x * (1e3 if step == 20 else 1)).square().mean(), 21)  # <-
        """),
        "loss-spike",
    )
    assert finding.module == "Sequential.0" and "model.0 (Linear) is the first" in finding.evidence["first"]


def test_without_a_replay_the_spike_is_still_told():
    result = watched(MODULE_LOSS, replay=False)
    assert [(item.code, item.step) for item in result.run.findings] == [("loss-spike", 21)]
    assert "samples" not in result.run.findings[0].evidence


def test_the_batch_is_saved():
    finding = only_finding(watched(MODULE_LOSS, save_batch=True), "loss-spike")
    calls = torch.load(finding.batch_file)["calls"]
    assert calls[-1]["args"][1][5, 1] == -999


def test_skip_drops_that_update_alone():
    weights = watched(MODULE_LOSS, on_spike="skip", same=False).names["weights"]
    assert [at for at in range(1, 30) if torch.equal(weights[at], weights[at - 1])] == [21]


def test_raise_comes_before_the_weights_change():
    result = watched(MODULE_LOSS, on_spike="raise", same=False, raises=True)
    assert isinstance(result.error, tensorsight.SpikeError) and result.error.finding.step == 21
    assert len(result.names["weights"]) == 21
    assert torch.equal(result.names["weights"][-1], result.names["model"][0].weight)


def test_debug_stops_in_the_loop_with_its_variables(monkeypatch):
    stops = []

    def stop():
        frame = sys._getframe(1)
        stops.append((frame.f_lineno, float(frame.f_locals["y"].min())))

    monkeypatch.setattr(sys, "breakpointhook", stop)
    result = watched(MODULE_LOSS, on_spike="debug")
    assert stops == [(result.line_of("# the update of the loop"), -999)]


def test_divergence_names_the_first_layer_and_the_rate():
    finding = only_finding(watched(DIVERGING), "divergence")
    assert finding.module == "norm" and finding.evidence["rate"].startswith("8, up from 0.01")


def test_a_divergence_in_the_first_update_of_weights_that_were_initialised_by_hand():
    initialised = DIVERGING.replace(
        "optimizer = ", "nn.init.normal_(model.out.weight, 0, 0.02); optimizer = "
    )
    finding = watched(initialised.replace("step < 5", "step < 0")).run.findings[0]
    assert finding.code == "divergence" and "it began at 2." in finding.message


def test_a_divergence_of_a_model_that_runs_twice_for_its_loss():
    twice = DIVERGING.replace(
        "(model(torch.randint(9, (32,))), ", "(sum(map(model, torch.randint(9, (2, 32)))), "
    )
    only_finding(watched(twice.replace("step < 5", "step < 0")), "divergence")


@pytest.mark.parametrize(("steps", "code"), [(30, "divergence"), (9, "dead-relu")])
def test_units_that_die_while_the_loss_diverges(steps, code):
    source = f"""
        model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
        loss_of = lambda x, step: F.mse_loss(model(torch.rand(32, 4)), torch.ones(32, 3))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        def push(*_):
            model[0].bias.data -= 5
            model[2].bias.data += 5
        optimizer.register_step_post_hook(push)
        train(model, loss_of, {steps}, optimizer)
    """
    assert [finding.code for finding in watched(source).run.findings] == [code]


def test_a_rising_weight_in_the_loss_is_no_divergence():
    quiet("""
        model = mlp()
        loss_of = lambda x, step: F.cross_entropy(model(x.repeat(2, 1)), torch.randint(3, (12,))) * 1.1**step
        train(model, loss_of, 30, torch.optim.Adam(model.parameters()))
    """)


def test_a_first_reward_is_no_spike():
    quiet("""
        model = mlp(); target = copy.deepcopy(model)
        def loss_of(x, step):
            with torch.no_grad():
                wanted = 0.9 * target(x) + 30 * (step > 20)
            return F.mse_loss(model(x), wanted)
        train(model, loss_of, 35, torch.optim.Adam(model.parameters()))
    """)


@pytest.mark.parametrize(
    ("weight", "codes"), [("1", ["loss-spike"]), ("1 + 0 * torch.bernoulli(a.sigmoid()).detach().mean()", [])]
)
def test_a_model_that_runs_twice_for_one_loss_unless_it_is_drawn_from(weight, codes):
    result = watched(f"""
        model = mlp()
        def loss_of(x, step):
            a, b = model(x), model(-x)
            return (a - b - 1 - 100 * (step == 20)).square().mean() * ({weight})
        train(model, loss_of, 21)
    """)
    assert [item.code for item in result.run.findings] == codes


def verdicts(losses, moved=()):
    course = LossCourse(losses[0], 0, is_noisy=False)
    found = (course.add(step, loss, may_have_moved=step in moved) for step, loss in enumerate(losses[1:], 1))
    return [(step, verdict) for step, verdict in enumerate(found, 1) if verdict]


FALLING = [10 * 0.98**step + 2 for step in range(200)]


def test_a_jump_that_lasts_is_a_spike_and_one_that_does_not_is_none():
    assert verdicts([*FALLING, *[8.0] * 9]) == [(207, "lasting")]
    assert verdicts([*FALLING, 8.0, 8.0, *FALLING[-20:]]) == []
    assert verdicts([*FALLING, *[8.0] * 9], moved={200}) == []


def test_a_memorised_batch_may_jump_about():
    assert verdicts([*(2 * 0.8**step for step in range(100)), *[1.0] * 9]) == []


@pytest.mark.parametrize("seed", range(20))
def test_heavy_tailed_noise_is_no_spike(seed):
    noise = random.Random(seed)
    assert verdicts([5.0, *(noise.lognormvariate(0, 1) for _ in range(2000))]) == []


def test_a_rate_that_has_crept_up_is_compared_with_an_earlier_one():
    result = watched(
        """
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters())
        def loss_of(x, step):
            optimizer.param_groups[0]["lr"] = 0.01 * 1.05**step
            return (model(x) - 1 - 100 * (step == 20)).square().mean()
        train(model, loss_of, 21, optimizer)
        """,
        sample_every=1,
    )
    assert result.run.findings[0].evidence["rate"].startswith("0.0265, up from 0.01")
