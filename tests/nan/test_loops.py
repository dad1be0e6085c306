"""Forward faults in training loops of every build."""

import pytest

from tests.capture.scripts import finds, watched


def test_a_step_that_the_user_skips_without_a_backward():
    finds(
        """
        net = mlp()
        optimizer = torch.optim.Adam(net.parameters())
        for step in range(8):
            out = net(torch.randn(6, 4))
            loss = out[: 0 if step == 5 else 3].mean()  # <-
            if not torch.isfinite(loss):
                continue
            optimizer.zero_grad(); loss.backward(); optimizer.step()
        """,
        "mean", 5, cause="no elements",
    )  # fmt: skip


def test_a_function_that_returns_at_the_nan_and_lets_go_of_its_model():
    finds(
        """
        def main():
            net = mlp()
            optimizer = torch.optim.Adam(net.parameters())
            for step in range(8):
                loss = (net(torch.randn(6, 4)).sigmoid() + 4 - step).log().mean()  # <-
                if math.isnan(loss.item()):
                    return
                optimizer.zero_grad(); loss.backward(); optimizer.step()
        main()
        """,
        "log", 5,
    )  # fmt: skip


def test_a_model_that_is_called_through_its_own_methods():
    source = finds(
        """
        class Vae(nn.Module):
            def __init__(self):
                super().__init__()
                self.encoder, self.decoder = nn.Linear(4, 6), nn.Linear(3, 4)
                self.gain = nn.Parameter(torch.ones(4))
            def elbo(self, x, step):
                mean, log_var = self.encoder(x * self.gain).chunk(2, 1)
                std = (log_var * (900 if step == 5 else 0.5)).exp()  # <-
                return F.mse_loss(self.decoder(mean + std * torch.randn_like(std)), x)
        vae = Vae()
        train(vae, vae.elbo)
        """,
        "exp", 5, cause="exp overflowed float32",
    )  # fmt: skip
    assert "decoder" in [hop.module for hop in source.path]


def test_training_without_any_module():
    finds(
        """
        w = torch.tensor([1.0, 0.35], requires_grad=True)
        for step in range(6):
            loss = (w.log() * 0 + w).sum()  # <-
            loss.backward()
            with torch.no_grad():
                w -= 0.1 * w.grad
            w.grad.zero_()
        """,
        "log", 4,
    )  # fmt: skip


def test_a_training_loop_inside_a_forward():
    finds(
        """
        class Trainer(nn.Module):
            def __init__(self):
                super().__init__()
                self.net = mlp()
            def forward(self):
                train(self.net, lambda x, step: (self.net(x).sigmoid() + 3 - step).sqrt().sum())  # <-
        Trainer()()
        """,
        "sqrt", 4,
    )  # fmt: skip


def test_a_teacher_without_gradients():
    finds(
        """
        class Sharpen(nn.Module):
            def forward(self, h):
                return (h / self.temperature).exp()  # <-
        student, teacher = mlp(), mlp(Sharpen())
        def loss_of(x, step):
            teacher[1].temperature = 0.001 if step == 4 else 1
            with torch.no_grad():
                target = teacher(x)
            return F.mse_loss(student(x), target)
        train(student, loss_of)
        """,
        "exp", 4,
    )  # fmt: skip


def test_an_auxiliary_loss_that_leaves_by_an_attribute():
    finds(
        """
        class Router(nn.Module):
            def forward(self, h):
                load = (h.softmax(-1) * self.open).mean(0)
                self.balance = (load * load.log()).sum()  # <-
                return h
        net = mlp(Router())
        def loss_of(x, step):
            net[1].open = torch.arange(8) >= (step == 4)
            return net(x).mean() + 0.1 * net[1].balance
        train(net, loss_of)
        """,
        "log", 4,
    )  # fmt: skip


def test_features_that_a_forward_hook_collects():
    finds(
        """
        net, features = mlp(nn.ReLU()), []
        net[1].register_forward_hook(lambda module, args, output: features.append(output))
        def loss_of(x, step):
            features.clear()
            loss = net(x).mean()
            return loss + (features[0] + (step != 4)).log().mean()  # <-
        train(net, loss_of)
        """,
        "log", 4,
    )  # fmt: skip


def test_a_cell_that_is_called_many_times():
    finds(
        """
        cell = nn.GRUCell(4, 5)
        def loss_of(x, step):
            h = torch.zeros(6, 5)
            for t in range(40):
                h = cell(x, h)
                h = h * 0.5 / (0 if (step, t) == (4, 17) else 1)  # <-
            return h.sum()
        train(cell, loss_of)
        """,
        "div", 4,
    )  # fmt: skip


def test_python_numpy_and_private_generators_are_replayed():
    finds(
        """
        class Noisy(nn.Module):
            def __init__(self):
                super().__init__()
                self.generator, self.numpy = torch.Generator().manual_seed(1), np.random.default_rng(0)
            def forward(self, h):
                draws = [random.random(), np.random.rand(), self.numpy.random()]
                draws.append(torch.rand((), generator=self.generator).item())
                if self.expected is None:
                    self.draws = draws
                return h / (self.expected != draws)  # <-
        net = mlp(Noisy())
        def loss_of(x, step):
            net[1].expected = None
            if step == 4:
                saved = random.getstate(), np.random.get_state()
                twin = copy.deepcopy(net[1])
                Noisy.forward(twin, torch.ones(1))
                random.setstate(saved[0]); np.random.set_state(saved[1])
                net[1].expected = twin.draws
            return net(x).mean()
        train(net, loss_of)
        """,
        "div", 4,
    )  # fmt: skip


def test_an_input_that_the_model_overwrites():
    finds(
        """
        class Net(nn.Linear):
            def forward(self, x):
                x -= 1
                x.sqrt_()  # <-
                return super().forward(x)
        net = Net(4, 2)
        train(net, lambda x, step: net(x.abs() + (0.5 if step == 5 else 1)).mean())
        """,
        "sqrt_", 5,
    )  # fmt: skip


def test_a_weight_penalty_before_the_model_call():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            penalty = (net[0].weight.abs().sum() * 0 + 5 - step).log()  # <-
            return net(x).mean() + penalty.detach()
        train(net, loss_of)
        """,
        "log", 5,
    )  # fmt: skip


def test_a_closure():
    finds(
        """
        net = mlp()
        optimizer = torch.optim.LBFGS(net.parameters(), max_iter=2)
        for step in range(6):
            def closure():
                optimizer.zero_grad()
                loss = (net(torch.ones(2, 4)).sigmoid() + 3 - step).sqrt().sum()  # <-
                loss.backward()
                return loss
            optimizer.step(closure)
        """,
        "sqrt", 4,
    )  # fmt: skip


def test_a_cast_to_float16():
    finds(
        """
        net = mlp().half()
        class Net(nn.Module):
            def forward(self, x):
                x = x.to(torch.float16)  # <-
                return net(x)
        model = Net()
        with torch.inference_mode():
            for scale in (1, 10, 1e6):
                model(torch.randn(6, 4) * scale)
        """,
        "to", 2, cause="overflowed float16",
    )  # fmt: skip


def test_validation_between_training_steps():
    finds(
        """
        class Norm(nn.Module):
            def forward(self, h):
                return h / h.std(0)  # <-
        net = mlp(Norm())
        train(net, lambda x, step: net(x).square().mean(), steps=5)
        net.eval()
        with torch.no_grad():
            right = sum((net(torch.randn(size, 4)).argmax(1) == 0).sum() for size in (4, 4, 1))
        """,
        "std", 5, cause="over 1 element",
    )  # fmt: skip


def test_a_validation_loss_of_finite_outputs():
    finds(
        """
        def main():
            net = mlp()
            with torch.no_grad():
                for label in (0, 1, -100, 2):
                    print(F.cross_entropy(net(torch.randn(2, 4)), torch.full((2,), label)))  # <-
        main()
        """,
        "cross_entropy", 2,
    )  # fmt: skip


def test_inference_that_forgets_no_grad():
    finds(
        """
        class Root(nn.Module):
            def forward(self, h):
                return (h + self.offset).sqrt()  # <-
        net = mlp(Root())
        for step in range(30):
            net[1].offset = -50 if step == 13 else 50
            out = net(torch.randn(6, 4))
        """,
        "sqrt", 13,
    )  # fmt: skip


@pytest.mark.parametrize(
    "update",
    ["w.data -= 0.01 * gradient", "w.grad = gradient; optimizer.step()"],
    ids=["by hand", "optimizer"],
)
def test_one_plain_tensor_that_is_trained_by_grad(update):
    source = f"""
    w = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=0.01)
    for step in range(8):
        loss = (w.square() * (step != 5)).sqrt().sum()  # <-
        (gradient,) = torch.autograd.grad(loss, w)
        {update}
    """
    finds(source, "sqrt", 5, "backward")


def test_derivatives_that_make_the_data_are_no_steps():
    source = """
    for _ in range(4):
        x = torch.randn(6, 4, requires_grad=True)
        (force,) = torch.autograd.grad(x.square().sum(), x)
    model = mlp(); train(model, lambda x, step: model(force).sum() * torch.zeros(()).log())  # <-
    """
    finds(source, "log", 0)


def test_a_float16_sum_of_gradients_that_overflows_is_named():
    source = """
    model = nn.Linear(1, 1, bias=False).half()
    for _ in range(3):
        model(torch.full((1, 1), 30000.0).half()).float().sum().backward()
    """
    found = watched(source, health=False).run.nan_source
    assert (found.step, found.phase, found.reproduced) == (2, "backward", False)
    assert "their sum overflowed float16" in found.note
