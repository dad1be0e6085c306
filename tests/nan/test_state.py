"""Sources that lie outside the step that they spoil: in carried state, or in the loop's own preparation."""

import pytest

from tests.capture.scripts import finds, watched


def test_hidden_state_that_the_next_step_inherits():
    source = finds(
        """
        class Cell(nn.Linear):
            def forward(self, x, state, gain):
                out = super().forward(x) + state
                return out, (out.detach().abs() * gain).log()  # <-
        cell, state = Cell(4, 3), torch.zeros(6, 3)
        def loss_of(x, step):
            global state
            out, state = cell(x, state.detach(), step != 4)
            return out.square().mean()
        train(cell, loss_of)
        """,
        "log", 4,
    )  # fmt: skip
    assert source.spoiled == "the loss of step 5"
    assert "newer weights" in source.note


@pytest.mark.parametrize(
    ("make", "update", "op"),
    [
        ("self.book = torch.ones(300, 300)", "self.book = self.book * used / used", "div"),
        ("self.register_buffer('book', torch.ones(300, 300))", "self.book.mul_(used).div_(used)", "div_"),
        ("self.book = nn.Parameter(torch.ones(300, 300))", "self.book.data.mul_(used).div_(used)", "div_"),
    ],
)
def test_a_codebook_that_forward_updates(make, update, op):
    finds(
        f"""
        class Quantiser(nn.Module):
            def __init__(self):
                super().__init__()
                {make}
            def forward(self, h):
                out, used = h + self.book.sum(0)[:8].detach() / 300, torch.arange(300)[:, None] != self.dead
                {update}  # <-
                return out
        net = mlp(Quantiser())
        def loss_of(x, step):
            net[1].dead = 7 if step == 4 else -1
            return net(x).mean()
        train(net, loss_of)
        """,
        op, 4,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("renormalise", "op"),
    [("self.weight.data = self.weight.data / norm", "div"), ("self.weight.data.div_(norm)", "div_")],
)
def test_a_weight_that_forward_spoils_before_it_uses_it(renormalise, op):
    finds(
        f"""
        class Net(nn.Linear):
            def forward(self, x, gain):
                norm = self.weight.detach().norm() * gain
                {renormalise}  # <-
                return super().forward(x)
        net = Net(4, 3)
        train(net, lambda x, step: net(x, step != 5).mean())
        """,
        op, 5,
    )  # fmt: skip


def test_state_that_the_step_before_did_not_spoil_is_only_named():
    result = watched("""
        class Scaled(nn.Linear):
            def forward(self, x):
                self.scale = self.scale * 1
                return super().forward(x) * self.scale
        net = Scaled(4, 3)
        net.scale = torch.ones(3)
        def loss_of(x, step):
            net.scale.numpy()[1] = nan if step == 5 else 1
            return net(x).mean()
        train(net, loss_of)
    """)
    source = result.run.nan_source
    assert (source.step, source.op, source.reproduced) == (5, None, False)
    assert source.cause.startswith("net.scale already had 1 NaN")


def test_statistics_that_the_loop_updates_before_the_call():
    finds(
        """
        class Net(nn.Linear):
            def observe(self, x):
                self.variance.lerp_(x.var(0), 0.1)  # <-
            def forward(self, x):
                return super().forward(x / self.variance.sqrt())
        net = Net(4, 3)
        net.register_buffer("variance", torch.ones(4))
        def loss_of(x, step):
            net.observe(x[:1] if step == 5 else x)
            return net(x).mean()
        train(net, loss_of)
        """,
        "var", 5, cause="over 1 element",
    )  # fmt: skip


def test_a_moving_average_of_the_weights():
    source = finds(
        """
        net = mlp()
        average, optimizer = copy.deepcopy(net).requires_grad_(False), torch.optim.SGD(net.parameters())
        for step in range(7):
            x = torch.randn(6, 4)
            optimizer.zero_grad(); F.mse_loss(net(x), average(x) + 1).backward(); optimizer.step()
            with torch.no_grad():
                for slow, fast in zip(average.parameters(), net.parameters()):
                    slow.copy_((slow + fast) / (2 * (step != 5)))  # <-
        """,
        "div", 5, "optimizer",
    )  # fmt: skip
    assert source.spoiled.startswith("average.")


def test_advantages_that_are_normalised_before_the_call():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            advantages = x[: 1 if step == 5 else 6, 0]
            advantages = advantages / (advantages.std() + 1e-8)  # <-
            return (net(x)[:, 0] * advantages).mean()
        train(net, loss_of)
        """,
        "std", 5,
    )  # fmt: skip


def test_preprocessing_is_input_and_the_report_names_its_op():
    source = finds(
        """
        net = mlp()
        def loss_of(x, step):
            x[2, 0] = step != 5
            spectrum = x.abs().log()
            return net(spectrum).square().mean()  # <-
        train(net, loss_of)
        """,
        None, 5, "input", "log got 1 zero",
    )  # fmt: skip
    assert (source.path[0].op, source.path[0].location.line) == ("log", source.line - 1)
    assert f"line {source.line - 1}" in source.cause


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_data_that_an_inference_loop_marks_as_missing(value):
    finds(
        f"""
        net = mlp()
        with torch.no_grad():
            for step in range(4):
                x = torch.randn(6, 4)
                x[1, 2] = {value} if step == 2 else 0
                net(x)  # <-
        """,
        None, 2, "input", "row 1 of 6",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("packed", "unpacked"),
    [
        ("x.cpu().numpy()", "torch.as_tensor(batch)"),
        ("types.SimpleNamespace(x=x)", "batch.x"),
        ("[[x]]", "batch[0][0]"),
    ],
)
def test_bad_data_however_it_is_packed(packed, unpacked):
    finds(
        f"""
        import types
        class Net(nn.Linear):
            def forward(self, batch):
                return super().forward({unpacked})
        net = Net(4, 3)
        def loss_of(x, step):
            x[3, 0] = nan if step == 5 else 0
            return net({packed}).mean()  # <-
        train(net, loss_of)
        """,
        None, 5, "input", "row 3 of 6",
    )  # fmt: skip


def test_a_factorisation_that_raises_on_the_nan():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            out = net(x)
            jitter = (0 * out[0] + 2.5 - step).sqrt()  # <-
            return torch.linalg.cholesky(out.T @ out + jitter.diag()).sum()
        train(net, loss_of)
        """,
        "sqrt", 3, raises=True,
    )  # fmt: skip


def test_negative_infinity_in_the_data_is_no_mask():
    finds(
        """
        net = mlp(nn.Softmax(-1))
        batches = torch.randn(7, 6, 4)
        batches[3, 0, 0] = -inf
        train(net, lambda x, step: net(batches[step]).sum())  # <-
        """,
        None, 3, "input",
    )  # fmt: skip


def test_an_adversarial_example():
    finds(
        """
        net = mlp(nn.ReLU())
        def loss_of(x, step):
            (slope,) = torch.autograd.grad(net(x.requires_grad_()).sum() * (step != 5), x)
            return net(x.detach() + 0.1 * slope / slope.norm()).square().mean()  # <-
        train(net, loss_of)
        """,
        "div", 5,
    )  # fmt: skip


def test_a_loss_on_what_a_function_transform_computed():
    finds(
        """
        net = mlp(nn.Tanh())
        def loss_of(x, step):
            jacobians = torch.func.vmap(torch.func.jacrev(net))(x)
            return (jacobians * (step != 3)).square().sum().sqrt()  # <-
        train(net, loss_of)
        """,
        "sqrt", 3, "backward",
    )  # fmt: skip
