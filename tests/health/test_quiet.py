"""Healthy training that looks like one of the faults."""

import pytest

from tensorsight.capture import frames
from tests.capture.scripts import quiet

LOOP = """
    model = mlp(nn.Dropout(0.1), nn.BatchNorm1d(8))
    optimizer = torch.optim.Adam(model.parameters())
    labels = torch.randint(3, (6,))
    loss = lambda: F.cross_entropy(model(torch.randn(6, 4)), labels)
    for step in range(8):
"""

LOOPS = {
    "accumulation": "loss().backward()\nif step % 2: optimizer.step(); optimizer.zero_grad()",
    "zeroing in place": "optimizer.zero_grad(set_to_none=False); loss().backward(); optimizer.step()",
    "zeroing after forward": "value = loss(); model.zero_grad(); value.backward(); optimizer.step()",
    "zeroing through data": """
loss().backward(); optimizer.step()
for p in model.parameters(): p.grad.data.zero_()""",
    "assigned gradients": """
for p, grad in zip(model.parameters(), torch.autograd.grad(loss(), list(model.parameters()))): p.grad = grad
optimizer.step()""",
    "closure": "optimizer.step(lambda: (optimizer.zero_grad(), value := loss(), value.backward())[1])",
    "validation in eval mode": """
model.train(); optimizer.zero_grad(); loss().backward(); optimizer.step(); model.eval()
with torch.no_grad(), torch.autocast(DEVICE): loss()""",
    "pseudo labels": """
x = torch.randn(6, 4)
with torch.no_grad(): guess = model(x).argmax(1)
optimizer.zero_grad(); F.cross_entropy(model(x), guess).backward(); optimizer.step()""",
    "monte carlo dropout": """
optimizer.zero_grad(); loss().backward(); optimizer.step(); x = torch.randn(6, 4)
with torch.no_grad(): torch.stack([model(x) for _ in range(4)]).mean(0).argmax(1)""",
    "only dropout left on": """
model.train(); optimizer.zero_grad(); loss().backward(); optimizer.step(); model.eval(); model[1].train()
with torch.no_grad(): loss()""",
    "reentrant checkpoint": """
x = torch.randn(6, 4, requires_grad=True); optimizer.zero_grad()
F.cross_entropy(checkpoint(model, x, use_reentrant=True), labels).backward(); optimizer.step()""",
    "statistics for weight averaging": """
optimizer.zero_grad(); loss().backward(); optimizer.step()
torch.optim.swa_utils.update_bn([torch.randn(6, 4) for _ in range(3)], model)""",
    "a pass outside autocast now and then": """
optimizer.zero_grad()
with torch.autocast(DEVICE): value = loss()
value.backward()
if step % 4 == 0: loss().backward()
optimizer.step()""",
}


@pytest.mark.parametrize("name", LOOPS)
def test_loops(name):
    quiet(LOOP + "\n".join(" " * 8 + line for line in LOOPS[name].strip().splitlines()))


def test_a_gan():
    quiet("""
        generator = mlp(nn.BatchNorm1d(8))
        critic = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1))
        of_generator, of_critic = (torch.optim.Adam(net.parameters()) for net in (generator, critic))
        fixed_noise = torch.randn(6, 4)
        for step in range(8):
            with torch.no_grad():
                fake = generator(torch.randn(6, 4))
            of_critic.zero_grad()
            (F.softplus(critic(fake)) + F.softplus(-critic(torch.randn(6, 3)))).mean().backward()
            of_critic.step()
            of_generator.zero_grad()
            F.softplus(-critic(generator(torch.randn(6, 4)))).mean().backward()
            of_generator.step()
            with torch.no_grad():
                picture = generator(fixed_noise).clamp(0, 1)
    """)


def test_layers_that_start_at_zero_or_near_it_under_a_warm_up():
    quiet("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.down, self.up, self.branch = nn.Linear(4, 2), nn.Linear(2, 4), nn.Linear(4, 4)
                self.layer_scale = nn.Parameter(torch.full((4,), 1e-8))
                nn.init.zeros_(self.up.weight)
            def forward(self, x):
                return x + self.up(self.down(x)) + self.layer_scale * self.branch(x)
        model = Net()
        optimizer = torch.optim.Adam(model.parameters())
        def loss_of(x, step):
            optimizer.param_groups[0]["lr"] = 1e-8 * step
            return model(x).square().mean()
        train(model, loss_of, 30, optimizer)
    """)


def test_a_branch_behind_a_layer_scale_under_a_long_warm_up():
    quiet("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem, self.branch = nn.Linear(4, 4), nn.Linear(4, 4)
                self.gate = nn.PReLU(4, init=1e-8)
            def forward(self, x):
                x = self.stem(x)
                return x + self.gate.weight * self.branch(x)
        model = Net()
        optimizer = torch.optim.Adam(model.parameters())
        def loss_of(x, step):
            optimizer.param_groups[0]["lr"] = 5e-10 * step
            return model(torch.ones(6, 4)).square().mean()
        train(model, loss_of, 30, optimizer)
    """)


def test_training_that_converges():
    quiet("""
        model, data = nn.Linear(4, 1), torch.randn(32, 5)
        loss_of = lambda x, step: F.mse_loss(model(data[:, :4].double()), data[:, 4:].double())
        train(model.double(), loss_of, 330, torch.optim.SGD(model.parameters(), lr=0.3))
        assert model.weight.grad.norm() < 1e-9
    """)


@pytest.mark.parametrize("floor", [0, 1])
def test_a_weak_layer_that_fades_with_the_rest(floor):
    quiet(f"""
        model, data = nn.ModuleList([nn.Linear(4, 1), nn.Linear(4, 1)]).double(), torch.randn(32, 4).double()
        def loss_of(x, step):
            return (model[0](data) + 1e-4 * model[1](data) - data[:, :1]).square().mean() + {floor}
        train(model, loss_of, 330, torch.optim.SGD(model.parameters(), lr=0.04))
        assert model[1].weight.grad.norm() < 1e-7
    """)


@pytest.mark.parametrize(
    "use", ["torch.autograd.grad(self.net(self.x).sum(), self.x, create_graph=True)[0]", "self.net(x)"]
)
def test_data_that_requires_a_gradient(use):
    quiet(f"""
        class Solver(nn.Module):
            def __init__(self):
                super().__init__()
                self.net, self.x = mlp(nn.Tanh()), torch.randn(6, 4, requires_grad=True)
            def forward(self, x):
                return {use}.square().mean() + self.net(x).square().mean()
        model = Solver()
        train(model, lambda x, step: model({"x" if "grad" in use else "model.x"}))
    """)


def test_optimizers_that_share_weights_for_different_losses():
    quiet("""
        model = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(4, 1)])
        optimizers = [torch.optim.Adam(model.parameters()) for _ in range(2)]
        for x in torch.randn(8, 6, 4):
            for at, optimizer in enumerate(optimizers):
                outputs = [head(model[0](x)) for head in model[1:]]
                optimizer.zero_grad(); outputs[at].square().mean().backward(); optimizer.step()
    """)


@pytest.mark.usefixtures("no_samples_by_time")
def test_a_frozen_model_is_not_searched_on_every_step():
    result = quiet(
        """
        searches = []
        class Frozen(nn.Linear):
            def parameters(self, *args):
                searches.append(step)
                return super().parameters(*args)
        step, prompt = 0, nn.Parameter(torch.ones(4))
        model, optimizer = Frozen(4, 3).requires_grad_(False), torch.optim.SGD([prompt])
        for step, x in enumerate(torch.randn(100, 6, 4)):
            optimizer.zero_grad(); model(x + prompt).square().mean().backward(); optimizer.step()
        """,
        same=False,
    )
    assert max(result.names["searches"]) < 70


def test_frozen_layers_and_heads_that_take_turns():
    quiet("""
        model = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("frozen", "first", "second", "left_out")})
        model.frozen.requires_grad_(False)
        optimizer = torch.optim.SGD([p for name, p in model.named_parameters() if "left" not in name])
        head = lambda step: model.first if step < 20 else model.second
        train(model, lambda x, step: head(step)(model.frozen(x)).mean(), 24, optimizer)
    """)


def test_biases_whose_gradient_is_zero_by_construction():
    quiet("""
        model = nn.Sequential(mlp(nn.BatchNorm1d(8)), nn.Linear(3, 4), nn.TransformerEncoderLayer(4, 2, 8))
        train(model, lambda x, step: (model(x) - x).square().mean(), 12)
    """)


def test_scaled_gradients_and_masks_in_float16():
    quiet("""
        class Masked(nn.Linear):
            def forward(self, x):
                return super().forward(x).masked_fill(torch.tensor([False, False, True]), -65504)
        model, scaler = Masked(4, 3), torch.amp.GradScaler(DEVICE)
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(8):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.float16):
                loss = F.cross_entropy(model(torch.randn(6, 4)), torch.randint(2, (6,)))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    """)


def test_a_likelihood_with_a_tiny_variance():
    quiet("""
        model = mlp()
        loss_of = lambda x, step: (model(x) - x[:, :3]).square().mean() / (2 * 5e-6)
        train(model, loss_of, 8, torch.optim.Adam(model.parameters()))
        assert model[1].weight.grad.norm() > 1e4
    """)


def test_a_summed_loss():
    quiet("""
        model = mlp()
        loss_of = lambda x, step: F.mse_loss(model(x.repeat(4096, 1)), torch.ones(1, 3), reduction="sum")
        train(model, loss_of, 8, torch.optim.Adam(model.parameters()))
        assert model[1].weight.grad.norm() > 1e4
    """)


@pytest.mark.parametrize("expert", ["expert(x[:0]).sum()", "0 * expert(x)"])
def test_an_idle_expert(expert):
    quiet(f"""
        model = router, expert = nn.ModuleList([nn.Linear(4, 3), nn.Linear(4, 3)])
        train(model, lambda x, step: (router(x) + {expert}).square().mean(), 25)
    """)


def test_a_watch_that_begins_on_a_memorised_batch():
    quiet("""
        model, x = nn.Linear(4, 3), torch.randn(6, 4)
        model.bias.data[0] = 40
        train(model, lambda _, step: F.cross_entropy(model(x), torch.zeros(6, dtype=torch.long)), 25)
    """)


def test_a_backbone_that_is_only_left_out_of_the_optimizer():
    quiet("""
        model = mlp(nn.Linear(8, 8), nn.Tanh())
        train(model, lambda x, step: model(x).square().mean(), 8, torch.optim.SGD(model[3].parameters()))
    """)


@pytest.mark.parametrize(
    ("is_installed", "use"),
    [(True, "pass"), (True, "self.pooler(x[:, 1:])"), (False, "if x.dim() > 2: self.pooler(x)")],
)
def test_a_part_that_a_library_or_a_flag_leaves_unused(is_installed, use, monkeypatch):
    monkeypatch.setattr(frames, "is_own", lambda file: not is_installed)
    quiet(f"""
        class Net(nn.Linear):
            def __init__(self):
                super().__init__(4, 3)
                self.pooler = nn.Linear(3, 3)
            def forward(self, x):
                {use}
                return super().forward(x)
        model = Net()
        train(model, lambda x, step: model(x).mean())
    """)


@pytest.mark.parametrize(
    "reshaped",
    [
        "hidden.view(12, 2, 6).view(6, 4, 6)",  # chunks, one of whose sizes is the batch's
        "hidden.view(24, 6).view(6, 4, 6)",
        "hidden.view(6, 4, 6).transpose(0, 1).reshape(4, 12, 3)",  # heads, with time first
        "hidden.view(6, 3, 8).view(18, 8).view(6, 24)",
    ],
)
def test_reshapes_that_keep_the_samples_apart(reshaped):
    quiet(f"""
        class Net(nn.Linear):
            def forward(self, x):
                hidden = super().forward(x)
                return hidden + ({reshaped}).mean()
        model = Net(4, 24)
        train(model, lambda x, step: model(x).square().mean(), 4)
    """)
