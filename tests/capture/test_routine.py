"""Steps that repeat are announced in bulk. Whatever interrupts them must give what it gives without that."""

import dataclasses
import random
import re
import textwrap

import pytest

from tensorsight.capture.patches import Listener
from tensorsight.sampling import budget
from tensorsight.sampling.curve import Curve
from tensorsight.step import routine
from tensorsight.step.events import MAX_REPEATS, Broadcast, Subscriber
from tensorsight.trace import thinning
from tests.capture.scripts import watched

AT = 45
LOOP = """
import threading
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp(nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.1))
    def forward(self, x, step=None):
        {inside}
        return self.body(x)
model, other = Net(), mlp()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
second = torch.optim.SGD(other.parameters(), lr=0.01)
labels = torch.arange(32) % 3
def validate():
    with torch.no_grad():
        return F.cross_entropy(model(torch.randn(32, 4)), labels)
{setup}
for step in range(80):
    x = torch.randn(32, 4)
    {before}
    optimizer.zero_grad()
    out = model(x, step)
    {called}
    loss = F.cross_entropy(out, labels) * scale
    {made}
    loss.backward()
    {between}
    optimizer.step()
    {after}
"""
PLACES = "inside", "before", "called", "made", "between", "after"

# A statement that runs at one place of step 45, and a word that the report must have.
INTERRUPTIONS = {
    "nothing": ("before", "pass", ""),
    "bad data": ("before", "x[3, 1] = nan", "NaN"),
    "a NaN in the loss": ("made", "loss = loss + (-loss).log()", "log"),
    "a NaN in backward": ("inside", "return (self.body(x) * 0).sqrt()", "sqrt"),
    "a spoiled gradient": ("between", "model.body[-1].bias.grad.mul_(inf)", "step 45, in the optimizer"),
    "a spoiled weight": ("after", "model.body[0].weight.data[0, 0] = nan", "NaN"),
    "a wild rate": ("between", "optimizer.param_groups[0]['lr'] = inf", "step 45, in the optimizer"),
    "a spike": ("before", "scale = 300.0", "loss-spike"),
    "a lasting rise": ("before", "scale = 2.6", "The loss jumped"),
    "clipping": ("between", "nn.utils.clip_grad_norm_(model.parameters(), 0.01)", ""),
    "a validation": ("after", "model.eval(); validate(); model.train()", ""),
    "a validation in training mode": ("after", "validate()", "training-mode-in-validation"),
    "a call without gradients": ("called", "torch.no_grad()(other)(x)", ""),
    "a call before the update": ("between", "other(x)", ""),
    "a second backward": ("between", "F.cross_entropy(model(x), labels).backward()", ""),
    "a second backward of the loss": ("between", "loss.backward()", "freed"),
    "a graph that is carried over": ("made", "loss = loss + earlier", "carried over"),
    "no update": ("between", "continue", ""),
    "no backward": ("made", "continue", ""),
    "two updates": ("after", "optimizer.step()", ""),
    "another optimizer": ("between", "second.step()", ""),
    "another model's step": ("after", "other(x).square().mean().backward(); second.step()", ""),
    "a closure": ("between", "optimizer.step(lambda: loss); continue", ""),
    "zeroing before the update": ("between", "optimizer.zero_grad()", ""),
    "a loaded state": ("after", "optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))", ""),
    "freezing": ("before", "model.body[0].requires_grad_(False)", ""),
    "a gradient of the input": ("made", "torch.autograd.grad(loss, out, retain_graph=True)", ""),
    "a backward inside the model": ("inside", "other(x).sum().backward()", ""),
    "a gradient inside the model": ("inside", "torch.autograd.grad(other(x).sum(), other[0].bias)", ""),
    "checkpointing": ("inside", "return checkpoint(self.body, x, use_reentrant=False)", ""),
    "a hook that calls a model": (
        "after",
        "optimizer.register_step_pre_hook(lambda *_: [validate()][1:] or None)",
        "",
    ),
    "another thread": ("called", "t = threading.Thread(target=other, args=[x]); t.start(); t.join()", ""),
    "an error in the model": ("inside", "x = x[:, :3]", "RuntimeError"),
    "an error before the update": ("between", "raise ValueError('enough')", ""),
    "the end before the update": ("between", "break", ""),
}


def script(*interruptions):
    lines = dict.fromkeys(PLACES, "pass") | {"setup": "scale = 1.0", "after": "earlier = loss"}
    for step, place, statement in interruptions:
        lines[place] += textwrap.indent(
            f"\nif step == {step}: {statement}", " " * (8 if place == "inside" else 4)
        )
    return LOOP.format(**lines)


@pytest.fixture(autouse=True)
def repeated(monkeypatch, no_samples_by_time):
    """The steps that were announced in bulk."""
    steps, original = [], Curve.steps_repeated

    def spy(self, repeats, *arguments):
        steps.extend(step for step, *_ in repeats)
        original(self, repeats, *arguments)

    monkeypatch.setattr(Curve, "steps_repeated", spy)
    monkeypatch.setattr(budget, "YOUNG_SECONDS", 1e9)
    monkeypatch.setattr(budget, "QUICK_SECONDS", 1e9)
    monkeypatch.setattr(thinning, "POINTS", thinning.POINTS._replace(choose=list))
    return steps


def outcome(source, **options):
    result = watched(source, **options)
    run, said = result.run, result.stderr + "\n".join(result.summary[1:])
    return {
        "said": re.sub(r"\S*script\.py|test_routine\.py:\d+", "a file", said),
        "steps": run.steps,
        "points": [repr(dataclasses.replace(point, time=0)) for point in run.points()],
        "validation": [dataclasses.replace(point, time=0) for point in run.validation()],
    }


def assert_alike(monkeypatch, source, **options):
    found = outcome(source, **options)
    with monkeypatch.context() as patch:
        patch.setattr(Broadcast, "may_repeat", False)
        assert found == outcome(source, **options | {"same": False})
    return found


@pytest.mark.parametrize("name", INTERRUPTIONS)
def test_an_interruption(monkeypatch, repeated, name):
    place, statement, word = INTERRUPTIONS[name]
    raises = word in ("freed", "carried over", "RuntimeError") or "raise" in statement
    said = assert_alike(monkeypatch, script((AT, place, statement)), raises=raises)["said"]
    assert AT - 1 in repeated
    assert word in said
    assert "own error" not in said


@pytest.mark.parametrize("seed", range(4))
def test_several_harmless_ones(monkeypatch, repeated, seed):
    chance = random.Random(seed)
    harmless = [
        (place, statement)
        for place, statement, word in INTERRUPTIONS.values()
        if not (word or re.search("raise|break|register|requires_grad_", statement))
    ]
    assert_alike(
        monkeypatch, script(*[(chance.randrange(AT, 75), *chance.choice(harmless)) for _ in range(6)])
    )
    assert repeated


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bad data", {"on_nan": "skip"}),
        ("bad data", {"on_nan": "raise", "raises": True}),
        ("a spike", {"on_spike": "skip"}),
        ("a lasting rise", {"on_spike": "raise", "raises": True}),
        ("a NaN in the loss", {"health": False}),
    ],
)
def test_a_choice_acts_on_the_same_step(monkeypatch, repeated, name, options):
    assert assert_alike(monkeypatch, script((AT, *INTERRUPTIONS[name][:2])), same=False, **options)["said"]
    assert AT - 1 in repeated


def test_a_schedule_and_a_loader_do_not_interrupt(monkeypatch, repeated):
    source = """
    data = torch.utils.data.TensorDataset(torch.randn(640, 4), torch.randint(3, [640]))
    model, criterion = mlp(nn.Tanh()), nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.99**step if step < 100 else 1e-9)
    for epoch in range(12):
        for x, y in torch.utils.data.DataLoader(data, 32):
            loss = criterion(model(x), y)
            optimizer.zero_grad(); loss.backward(); optimizer.step(); schedule.step()
            print(loss.item())
    """
    assert "learning-rate-zero" in assert_alike(monkeypatch, source)["said"]
    assert len(repeated) > 35


def test_a_rate_that_collapses_shortly_before_the_end(repeated):
    (finding,) = watched(script((AT, "after", "optimizer.param_groups[0]['lr'] = 0"))).run.findings
    assert finding.code == "learning-rate-zero"
    assert AT + 1 in repeated


def test_gradients_that_die_in_the_middle_of_one(repeated):
    source = """
    model, labels = mlp(), torch.arange(6) % 3
    model.register_forward_hook(lambda _, x, out: out * gate + (out * (1 - gate)).detach())
    def loss_of(x, step):
        global gate
        gate = 1.0 if step < 150 else 1e-12
        return F.cross_entropy(model(x), labels)
    train(model, loss_of, 260)
    """
    (finding,) = watched(source).run.findings
    assert finding.code == "vanishing-gradient"
    assert 209 < finding.step < 209 + MAX_REPEATS + 10
    assert {109, 150} <= set(repeated)


def test_the_steps_that_are_asked_for_are_sampled(repeated):
    assert [sample.step for sample in watched(script(), sample_every=25).run.samples()] == [0, 25, 50, 75]
    assert len(repeated) > 30


def test_a_sample_that_is_due_by_the_clock_ends_it(monkeypatch, repeated):
    now = [0.0]
    for module in budget, routine:
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])
    monkeypatch.setattr(budget, "MAX_SECONDS", 2.0)
    monkeypatch.setattr(budget, "MIN_SECONDS", 2.0)
    monkeypatch.setattr("builtins.clock", now, raising=False)
    steps = [
        sample.step for sample in watched(script((AT, "after", "clock[0] += 60")), same=False).run.samples()
    ]
    assert AT in repeated
    assert AT + 1 in steps


def test_a_subscriber_that_hears_steps_and_knows_of_no_routine_prevents_one():
    class Counter(Subscriber):
        def update_ended(self, update):
            pass

    publish = Broadcast()
    publish.set(Subscriber())
    assert publish.may_repeat
    publish.set(Counter())
    assert not publish.may_repeat


def test_it_answers_for_every_call_of_torch():
    calls = {name for name, value in vars(Listener).items() if callable(value)}
    assert calls <= vars(routine._Routine).keys()
