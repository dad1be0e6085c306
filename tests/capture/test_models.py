"""Several models, rebuilt models and inference: whose values a table shows, and under what name."""

import pytest

from tensorsight.capture import layers as naming
from tensorsight.trace.labels import labels
from tensorsight.trace.rows import caption, rows_of
from tests.capture.scripts import quiet, watched

NORM = """
def norm(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters()]).norm().item()
"""


def table(run, step=None, **options):
    history = run.history()
    return {row.label: row for row in rows_of(history.table(step, **options), history.layers)}


GAN = """
generator, critic, norms = mlp(), nn.Sequential(nn.Linear(3, 1)), {}
opt_g, opt_d = (torch.optim.SGD(net.parameters(), 0.01) for net in (generator, critic))
for turn in range(%d):
    opt_d.zero_grad()
    critic(torch.randn(6, 3)).mean().backward()
    fake = generator(torch.randn(6, 4))
    critic(fake.detach()).square().mean().backward()
    norms["critic"] = norm(critic)
    opt_d.step()
    opt_g.zero_grad()
    (50 * critic(fake)).mean().backward()
    norms["generator"] = norm(generator)
    opt_g.step()
"""


@pytest.mark.parametrize("turns", [1, 150])
def test_each_side_of_a_gan_shows_the_gradients_of_its_own_last_update(turns):
    result = quiet(NORM + GAN % turns)
    rows = table(result.run)
    assert set(rows) == {"critic", "critic.0", "generator", "generator.0", "generator.1"}
    found = {name: rows[name].sample.grad_norm for name in ("critic", "generator")}
    assert found == pytest.approx(result.names["norms"], rel=1e-4)
    assert (rows["critic"].note, rows["generator"].note) == (f"step {2 * turns - 2}", "")


def test_a_fixed_interval_still_reaches_every_optimizer():
    run = quiet(NORM + GAN % 12, sample_every=10).run
    assert [sample.step for sample in run.samples()] == [0, 1, 10, 11, 20, 21]


def test_models_of_one_class_are_told_apart_in_tables_and_reports():
    result = watched("""
        class Q(nn.Module):
            def __init__(self, finish):
                super().__init__()
                self.fc, self.finish = nn.Linear(4, 1), finish
            def forward(self, x):
                return self.finish(self.fc(x))
        class Log(nn.Module):
            def forward(self, x):
                return (-x.abs()).log()
        q1, q1_target = Q(nn.Identity()), Q(Log())
        (q1(torch.ones(2, 4)) + q1_target(torch.ones(2, 4))).sum().backward()
    """)
    roots = [(layer.name, layer.variable) for layer in result.run.layers().values() if layer.parent is None]
    assert roots == [("Q", "q1"), ("Q#2", "q1_target")]
    assert {"q1.fc", "q1_target.fc"} <= table(result.run).keys()
    source = result.run.nan_source
    assert (source.module, labels(result.run.layers())[source.layer]) == ("finish", "q1_target.finish")
    assert "made by log in q1_target.finish" in result.stderr


def test_layers_have_the_gradients_of_all_the_batches_of_an_update():
    result = quiet(f"""{NORM}
net = mlp()
optimizer = torch.optim.SGD(net.parameters(), 0.01)
for batch in range(9):
    net(torch.randn(6, 4)).sum().backward()
whole = norm(net)
optimizer.step()
""")
    assert table(result.run)["net"].sample.grad_norm == pytest.approx(result.names["whole"], rel=1e-4)


def test_inference_leaves_the_training_table_alone():
    run = quiet(
        """
        net = mlp()
        with torch.no_grad():
            for batch in range(9):
                net(torch.ones(2, 4))
        train(net, lambda x, step: net(x).square().mean(), steps=2)
        with torch.no_grad():
            net(torch.ones(1, 4))
    """,
        sample_every=1,
    ).run
    assert [sample.step for sample in run.samples() if not sample.inference] == [0, 1]
    trained, inferred = table(run)["net"].sample, table(run, inference=True)["net"].sample
    assert (trained.inputs[0].shape, inferred.inputs[0].shape) == ((6, 4), (1, 4))
    assert trained.grad_norm > 0 and inferred.grad_norm is None


def test_a_validation_does_not_use_up_the_sample_of_the_step_after_it():
    run = quiet("""
        net = mlp()
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        with torch.no_grad():
            for batch in range(9):
                net(torch.ones(2, 4))
        train(net, lambda x, step: net(x).square().mean(), 1, optimizer)
    """).run
    assert table(run)["net"].sample.grad_norm > 0


@pytest.mark.parametrize(
    "loop",
    [
        "for step in range(300):",
        "for step in range(1, 2 * settings['steps'] + 1, 2):",
        "for epoch in range(3):\n  for batch in range(0, 500, 5):",
        "for epoch in range(2):\n  for at, batch in enumerate(iter([0] * 150), 1):",
        "for epoch in range(10):\n  for batch in iter([0] * 30):",
    ],
)
def test_the_last_step_of_a_short_run_is_sampled(loop, monkeypatch):
    monkeypatch.setattr("tensorsight.sampling.budget.MIN_SECONDS", 1e9)
    monkeypatch.setattr("tensorsight.sampling.budget.MAX_SECONDS", 1e9)
    run = quiet(f"""
net, settings = mlp(), {{"steps": 300}}
optimizer = torch.optim.SGD(net.parameters(), 0.01)
{loop}
    optimizer.zero_grad(); net(torch.randn(6, 4)).square().mean().backward(); optimizer.step()
""").run
    steps = [sample.step for sample in run.samples()]
    assert steps[-1] == 299 and len(steps) < 60
    assert caption(run.history().table(), run.steps) == "layers at step 299"


@pytest.mark.parametrize("turns", [1, 5])
def test_a_loop_that_ends_again_and_again_is_not_sampled_at_each_end(turns, monkeypatch):
    monkeypatch.setattr("tensorsight.sampling.budget.MIN_SECONDS", 1e9)
    monkeypatch.setattr("tensorsight.sampling.budget.MAX_SECONDS", 1e9)
    monkeypatch.setattr("tensorsight.sampling.loop_end.SHORT_SECONDS", 0)
    monkeypatch.setattr("tensorsight.sampling.loop_end.SHARE", 0)
    run = quiet(f"""
net, done = mlp(), 0
optimizer = torch.optim.SGD(net.parameters(), 0.01)
while done < 200:
    for turn in range({turns}):
        optimizer.zero_grad(); net(torch.randn(6, 4)).square().mean().backward(); optimizer.step()
    done += {turns}
""").run
    assert run.steps == 200 and len(list(run.samples())) < 16


def test_a_data_sets_transforms_neither_use_up_the_samples_nor_enter_the_table():
    result = quiet(f"""{NORM}
net, transform = mlp(), nn.Tanh()
train(net, lambda x, step: net(torch.stack([transform(row) for row in x])).square().mean(), steps=40)
last = norm(net)
""")
    rows = table(result.run)
    assert rows["net"].sample.grad_norm == pytest.approx(result.names["last"], rel=1e-4)
    assert list(rows) == ["net", "net.0", "net.1"]


def test_a_table_that_is_older_than_the_last_step_says_so():
    run = quiet("net = mlp(); train(net, lambda x, step: net(x).square().mean())", sample_every=4).run
    assert (
        caption(run.history().table(), run.steps)
        == "layers at step 4, the last sampled; the run reached step 6"
    )


SWEEP = """
for middle in (%s):
    net = None
    net = mlp(*middle)
    train(net, lambda x, step: net(x).square().mean(), steps=40)
"""


def test_a_rebuilt_model_is_described_afresh_and_takes_the_old_ones_place():
    run = quiet(SWEEP % "[nn.ReLU(), nn.Linear(8, 8)], [nn.Tanh()], [nn.Tanh()]").run
    described = [
        [(name, row.layer.cls, row.layer.parameters) for name, row in table(run, step).items()]
        for step in (39, 40, None)
    ]
    assert described[0][2:] == [("net.1", "ReLU", 0), ("net.2", "Linear", 72), ("net.3", "Linear", 27)]
    assert described[1] == [
        ("net#2", "Sequential", 67),
        ("net#2.0", "Linear", 40),
        ("net#2.1", "Tanh", 0),
        ("net#2.2", "Linear", 27),
    ]
    assert [name for name, *_ in described[2]] == ["net#3", "net#3.0", "net#3.1", "net#3.2"]


def test_a_copy_for_each_step_does_not_pile_up(monkeypatch):
    monkeypatch.setattr(naming, "MAX_REBUILDS", 3)
    run = quiet(
        """
        net = mlp()
        for step in range(20):
            copy.deepcopy(net)(torch.ones(2, 4)).sum().backward()
    """,
        sample_every=1,
    ).run
    assert len(run.layers()) <= 5 * 3 and len(table(run)) == 3


def test_a_layer_that_is_swapped_into_a_model_has_its_own_name_and_size():
    run = quiet("""
        net = mlp()
        for head in (net[1], nn.Sequential(nn.Linear(8, 5))):
            net[1] = head
            net(torch.ones(2, 4)).sum().backward()
    """).run
    found = {name: (row.layer.cls, row.layer.parameters) for name, row in table(run).items()}
    assert found == {
        "net": ("Sequential", 85),
        "net.0": ("Linear", 40),
        "net.1": ("Sequential", 45),
        "net.1.0": ("Linear", 45),
    }


def test_a_wrapper_that_is_made_for_each_step_is_one_model():
    result = quiet("""
        class Wrapper(nn.Module):
            def __init__(self, inner):
                super().__init__()
                self.inner = inner
            def forward(self, x):
                return self.inner(x)
        net = mlp()
        train(net, lambda x, step: Wrapper(net)(x).square().mean())
    """)
    assert [layer.name for layer in result.run.layers().values() if layer.parent is None] == ["Wrapper"]


def test_training_begins_at_step_0_after_modules_that_only_made_the_data():
    result = watched("""
        squash, net = nn.Tanh(), mlp()
        data = [squash(torch.ones(1)) for _ in range(9)]
        train(net, lambda x, step: (net(x) / 0.0).mean(), steps=1)
    """)
    assert (result.run.nan_source.op, result.run.nan_source.step) == ("div", 0)
