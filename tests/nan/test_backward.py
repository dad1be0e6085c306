"""Sources that only the backward pass, or the update, has."""

import pytest

from tests.capture.scripts import finds, watched


@pytest.mark.parametrize(
    ("expression", "op", "cause"),
    [
        ("(h * on).square().sum(1, keepdim=True).sqrt()", "sqrt", "derivative is infinite"),
        ("(h.abs() * on) ** 0.3", "pow", "derivative is infinite"),
        ("torch.acos(h.tanh() * 0.5 * on + 1 - on)", "acos", "exactly 1 or -1"),
        ("(h.square() * on).clone().sqrt_()", "sqrt_", "derivative is infinite"),
        (
            "torch.linalg.eigh((h.T @ h)[:3, :3] * on + torch.eye(3, device=h.device))[1][0, 0]",
            "eigh",
            "gaps",
        ),
        (
            "(h + torch.tensor(-inf if on == 0 else 0.0)).logsumexp(1, keepdim=True).exp()",
            "logsumexp",
            "-inf",
        ),
    ],
)
@pytest.mark.parametrize("wrapping", ["self.fault(h)", "checkpoint(self.fault, h, use_reentrant=True)"])
def test_an_infinite_derivative(expression, op, cause, wrapping):
    finds(
        f"""
        class Layer(nn.Module):
            def fault(self, h):
                on = self.on
                return h + {expression}  # <-
            def forward(self, h):
                return {wrapping}
        net = mlp(nn.Tanh(), Layer())
        def loss_of(x, step):
            net[2].on = float(step != 4)
            return net(x).square().mean()
        train(net, loss_of, steps=5)
        """,
        op, 4, "backward", cause,
    )  # fmt: skip


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_around_the_whole_model(reentrant):
    finds(
        f"""
        class Root(nn.Module):
            def forward(self, h):
                return (h.square() + self.eps).sqrt()  # <-
        net = mlp(nn.Dropout(0.5), Root())
        def loss_of(x, step):
            net[2].eps = 0 if step == 4 else 1e-3
            return checkpoint(net, x.requires_grad_(), use_reentrant={reentrant}).mean()
        train(net, loss_of)
        """,
        "sqrt", 4, "backward",
    )  # fmt: skip


def test_a_custom_function_in_the_loss():
    source = finds(
        """
        class Norm(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.norm()
            @staticmethod
            def backward(ctx, grad):
                (x,) = ctx.saved_tensors
                return grad * x / x.norm()
        net = mlp()
        train(net, lambda x, step: Norm.apply(net(x) * (step != 5)))  # <-
        """,
        "NormBackward", 5, "backward", "divided 0 by 0",
    )  # fmt: skip
    assert "in backward" in source.cause


@pytest.mark.parametrize("target", ["net[0].weight", "out"])
def test_a_gradient_hook(target):
    finds(
        f"""
        net = mlp()
        def unit(grad):
            return grad / grad.norm()  # <-
        def loss_of(x, step):
            out = net(x)
            if step == 4:
                {target}.register_hook(unit)
            return out.mean() * (step != 4)
        train(net, loss_of)
        """,
        "div", 4, "backward",
    )  # fmt: skip


def test_a_second_derivative():
    finds(
        """
        net = mlp(nn.Tanh())
        def loss_of(x, step):
            x.requires_grad_()
            out = net(x)
            energy = (out.abs() * (step != 4)) ** 1.5  # <-
            (force,) = torch.autograd.grad(energy.sum(), x, create_graph=True)
            return (force - 1).square().mean()
        train(net, loss_of)
        """,
        "pow", 4, "backward",
    )  # fmt: skip


def test_a_nan_that_where_hides_from_the_loss():
    source = finds(
        """
        net = mlp()
        def loss_of(x, step):
            out = net(x) + (0 if step == 4 else 50)
            roots = out.sqrt()  # <-
            return torch.where(out > 0, roots, 0).sum()
        train(net, loss_of)
        """,
        "sqrt", 4, cause="The loss stayed finite",
    )  # fmt: skip
    assert source.spoiled.startswith("the gradient of")


def test_the_generator_of_a_gan_across_the_discriminators_update():
    finds(
        """
        class Length(nn.Module):
            def forward(self, h):
                return h + (h * self.gain).square().sum().sqrt()  # <-
        maker, judge = mlp(nn.BatchNorm1d(8), Length()), nn.Linear(3, 1)
        making, judging = torch.optim.Adam(maker.parameters()), torch.optim.Adam(judge.parameters())
        for round in range(6):
            maker[2].gain = round != 4
            fake = maker(torch.randn(6, 4))
            judging.zero_grad()
            judge(torch.randn(6, 3)).mean().backward()
            (-judge(fake.detach())).mean().backward()
            judging.step()
            making.zero_grad()
            judge(fake).mean().backward()
            making.step()
        """,
        "sqrt", 9, "backward",
    )  # fmt: skip


def test_a_second_loss_on_a_retained_graph():
    finds(
        """
        net = mlp()
        optimizer = torch.optim.Adam(net.parameters())
        for step in range(9):
            optimizer.zero_grad()
            out = net(torch.randn(6, 4))
            out.mean().backward(retain_graph=True)
            (out * (step != 7)).square().sum().sqrt().backward()  # <-
            optimizer.step()
        """,
        "sqrt", 7, "backward",
    )  # fmt: skip


def test_training_with_autograd_grad():
    finds(
        """
        from torch.autograd import grad
        net = mlp()
        for step in range(7):
            loss = (net(torch.randn(6, 4)) * (step != 5)).square().sum().sqrt()  # <-
            gradients = grad(loss, list(net.parameters()))
            with torch.no_grad():
                for weight, gradient in zip(net.parameters(), gradients):
                    weight -= 0.01 * gradient
        """,
        "sqrt", 5, "backward",
    )  # fmt: skip


def test_a_backward_that_detect_anomaly_stops():
    finds(
        """
        net = mlp()
        with torch.autograd.set_detect_anomaly(True):
            train(net, lambda x, step: (net(x) * (step != 2)).square().sum().sqrt())  # <-
        """,
        "sqrt", 2, "backward", raises=True,
    )  # fmt: skip


def test_a_fault_that_collapses_a_grad_scaler():
    finds(
        """
        net = mlp()
        optimizer, scaler = torch.optim.SGD(net.parameters(), lr=0.01), torch.amp.GradScaler(DEVICE, 256.0)
        for step in range(16):
            with torch.autocast(DEVICE, dtype=torch.float16):
                out = net(torch.randn(6, 4))
            loss = (out.float() * (step < 3)).square().mean().sqrt()  # <-
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        """,
        "sqrt", 3, "backward", "its scale is down to 1",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("optimizer", "op"),
    [
        ("Adam(net.parameters(), eps=0)", "addcdiv_"),
        ("Adam(net.parameters(), eps=0, foreach=True)", "addcdiv_"),
        ("AdamW(net.parameters(), eps=0, fused=True)", "adamw_"),
        ("RMSprop(net.parameters(), eps=0)", "addcdiv_"),
    ],
)
def test_an_optimizer_that_divides_zero_by_zero(optimizer, op):
    finds(
        f"""
        net = mlp()
        train(net, lambda x, step: net(x)[:, 0].mean(), optimizer=torch.optim.{optimizer})
        """,
        op, 0, "optimizer", at="# the update in train",
    )  # fmt: skip


def test_an_optimizer_of_the_users_own():
    finds(
        """
        class Normalised(torch.optim.Optimizer):
            def __init__(self, parameters):
                super().__init__(parameters, {})
            @torch.no_grad()
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    self.state[weight]["steps"] = self.state[weight].get("steps", 0) + 1
                    direction = weight.grad / weight.grad.norm()  # <-
                    weight.add_(direction, alpha=-0.01)
        net = mlp()
        train(net, lambda x, step: net(x).mean() * (step != 5), optimizer=Normalised(net.parameters()))
        """,
        "div", 5, "optimizer",
    )  # fmt: skip


def test_an_optimizer_that_rescales_the_gradients_in_place():
    finds(
        """
        class Lars(torch.optim.SGD):
            @torch.no_grad()
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    weight.grad.mul_(weight.norm() / weight.grad.norm())  # <-
                super().step()
        net = mlp()
        train(net, lambda x, step: net(x).sum() * (step != 5), optimizer=Lars(net.parameters(), 0.01))
        """,
        "div", 5, "optimizer",
    )  # fmt: skip


def test_an_optimizer_that_is_called_past_the_grad_scaler():
    source = finds(
        """
        net = mlp()
        optimizer, scaler = torch.optim.SGD(net.parameters()), torch.amp.GradScaler(DEVICE, 2.0**20)
        for step in range(2):
            with torch.autocast(DEVICE, dtype=torch.float16):
                out = net(torch.randn(6, 4)).float()  # <-
            scaler.scale(out.sum()).backward()
            scaler.unscale_(optimizer); optimizer.step(); scaler.update()
        """,
        "float", 0, "backward", "overflowed float16",
    )  # fmt: skip
    assert "scaler.step(optimizer)" in source.fix


def test_gradients_that_the_user_combines():
    finds(
        """
        net = mlp()
        optimizer = torch.optim.SGD(weights := list(net.parameters()))
        for step in range(8):
            out = net(torch.randn(6, 4))
            firsts = torch.autograd.grad(out[:, 0].mean(), weights, retain_graph=True)
            seconds = torch.autograd.grad(out[:, 1].mean() * (step != 6), weights)
            for weight, first, second in zip(weights, firsts, seconds):
                weight.grad = first - (first * second).sum() / second.square().sum() * second  # <-
            optimizer.step()
        """,
        "div", 6, "optimizer",
    )  # fmt: skip


def test_a_custom_backward_in_numpy():
    finds(
        """
        class Root(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.roots = np.sqrt(x.detach().cpu().numpy())
                return torch.from_numpy(ctx.roots).to(x.device)
            @staticmethod
            def backward(ctx, grad):
                return torch.from_numpy(grad.cpu().numpy() / (2 * ctx.roots)).to(grad.device)
        net = mlp()
        train(net, lambda x, step: Root.apply(net(x).square() * (step != 3)).mean())  # <-
        """,
        "RootBackward", 3, "backward", "outside torch",
    )  # fmt: skip


def test_a_schedule_that_gives_a_nan_learning_rate():
    finds(
        """
        net = mlp()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        def loss_of(x, step):
            optimizer.param_groups[0]["lr"] = 0.01 * float(np.sqrt(4 - step))
            return net(x).mean()
        train(net, loss_of, optimizer=optimizer)
        """,
        "add_", 5, "optimizer", "the number nan", at="# the update in train",
    )  # fmt: skip


@pytest.mark.parametrize("weight", ["weight", "weight.data"])
def test_an_update_written_by_hand(weight):
    finds(
        f"""
        net = mlp()
        for step in range(8):
            net.zero_grad()
            (net(torch.randn(6, 4)).mean() * (step != 6)).backward()
            with torch.no_grad():
                for weight in net.parameters():
                    direction = weight.grad / weight.grad.abs().max()  # <-
                    {weight} -= 0.01 * direction
        """,
        "div", 6, "optimizer",
    )  # fmt: skip


def test_gradients_that_the_user_rescales():
    finds(
        """
        net = mlp()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for step in range(8):
            optimizer.zero_grad()
            for _ in range(5):
                (net(torch.randn(6, 4)).mean() * (step != 6)).backward()
            for weight in net.parameters():
                weight.grad /= weight.grad.norm()  # <-
            optimizer.step()
        """,
        "div_", 6, "optimizer",
    )  # fmt: skip


def test_a_projection_after_the_update():
    result = watched("""
        net = mlp()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for step in range(8):
            optimizer.zero_grad()
            net(torch.randn(6, 4)).mean().backward()
            optimizer.step()
            with torch.no_grad():
                net[0].weight.mul_(step != 5)
                net[0].weight.div_(net[0].weight.norm())  # <-
    """)
    source = result.run.nan_source
    assert (source.line, source.op, source.phase) == (result.line_of("# <-"), "div_", "optimizer")
    assert (source.step, source.spoiled) == (5, "net.0.weight")
