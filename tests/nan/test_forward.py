"""Sources in modules, in loss code and in the data."""

from tests.capture.scripts import finds, watched


def test_the_report_has_the_stack_the_operands_the_sample_and_the_path():
    source = finds(
        """
        class Squash(nn.Module):
            def forward(self, h, keep):
                return torch.log(h.abs() * keep)  # <-
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.squash, self.last = nn.Linear(4, 8), Squash(), nn.Linear(8, 3)
            def forward(self, x, keep):
                return self.last(self.squash(self.first(x), keep))
        net = Net()
        def loss_of(x, step):
            keep = torch.ones(6, 8)
            keep[4, 2:5] = step != 5
            return net(x, keep=keep).square().mean()
        train(net, loss_of)
        """,
        "log", 5, cause="log got 3 zeros",
    )  # fmt: skip
    assert (source.module, source.first_index, source.spoiled) == ("squash", (4, 2), "the loss")
    assert (source.result.inf_count, source.result.nan_count) == (3, 0)
    (operand,) = source.operands
    assert (operand.shape, operand.dtype, operand.min) == ((6, 8), "float32", 0)
    assert [frame.function for frame in source.stack[-4:]] == ["train", "loss_of", "forward", "forward"]
    assert [(hop.op, hop.module) for hop in source.path] == [("linear", "last"), ("pow, mean", None)]


def test_a_masked_nan_in_the_same_tensor_does_not_take_the_blame():
    finds(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = mlp()
            def forward(self, x, missing):
                x = torch.cat([x[:, :2], x[:, 2:]], dim=1).cumsum(1)
                x = x.sqrt()  # <-
                x = torch.stack([x, x]).mean(0)
                return self.body(x[~missing])
        net = Net()
        def loss_of(x, step):
            x = x.abs()
            x[0] = nan
            x[3, 0] = -1 if step == 4 else 1
            return net(x, x.isnan().any(1)).mean()
        train(net, loss_of)
        """,
        "sqrt", 4,
    )  # fmt: skip


def test_an_earlier_harmless_division_does_not_take_the_blame():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            out = net(x)
            counts = torch.tensor([0.0, 1, 2, 1, 1, 1])
            weights = counts / counts
            weights = weights * torch.tensor([1, 1, 1, 1, 1, 3.0 - step]).sqrt()  # <-
            return (out.sum(1) * torch.where(counts > 0, weights, 0)).mean()
        train(net, loss_of)
        """,
        "sqrt", 4,
    )  # fmt: skip


def test_a_fault_written_into_uninitialised_memory():
    finds(
        """
        class Scan(nn.Module):
            def forward(self, h):
                states = torch.full((6, 12), nan)
                for t in range(8):
                    states[:, t] = torch.acos(h[:, t].tanh() * (5 if self.loud and t == 5 else 0.9))  # <-
                return states[:, :8]
        net = mlp(Scan())
        def loss_of(x, step):
            net[1].loud = step == 3
            return net(x).mean()
        train(net, loss_of)
        """,
        "acos", 3, cause="outside [-1, 1]",
    )  # fmt: skip


def test_uninitialised_memory_that_reaches_the_loss():
    result = watched(
        """
        net = mlp()
        def loss_of(x, step):
            out = net(x)
            torch.use_deterministic_algorithms(True)  # the garbage is NaN, but not in the replay
            terms = out.new_empty(9 << 20)  # <-
            torch.use_deterministic_algorithms(False)
            for at in range(2 if step == 1 else 3):
                terms[at] = out[:, at].mean()
            return terms[:3].sum()
        train(net, loss_of, steps=2)
        """
    )
    source = result.run.nan_source
    assert (source.line, source.op, source.reproduced) == (result.line_of("# <-"), "new_empty", False)
    assert "without being written" in source.cause


def test_a_mask_built_by_multiplying_with_infinity():
    finds(
        """
        class Net(nn.Linear):
            def forward(self, x, keep):
                bias = (1 - keep) * -inf  # <-
                return (super().forward(x) + bias).softmax(-1)
        with torch.no_grad():
            Net(4, 3)(torch.randn(2, 4), torch.tensor([1.0, 1, 0]))
        """,
        "mul", 0, cause="multiplied 0 by -inf",
    )  # fmt: skip


def test_entropy_of_masked_logits_blames_the_product():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            logits = net(x).masked_fill(torch.tensor([False, False, step >= 4]), -inf)
            surprise = -logits.log_softmax(-1)
            terms = logits.softmax(-1) * surprise  # <-
            return terms.sum()
        train(net, loss_of)
        """,
        "mul", 4, cause="infinity by 0",
    )  # fmt: skip


def test_a_target_that_is_masked_out():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            logits = net(x)
            logits[:, 2] = -inf
            return F.cross_entropy(logits, torch.full((6,), 2 if step == 4 else 1))  # <-
        train(net, loss_of)
        """,
        "cross_entropy", 4, cause="masked with -inf",
    )  # fmt: skip


def test_torchs_own_attention_with_a_fully_padded_sample():
    finds(
        """
        attention = nn.MultiheadAttention(4, 2, batch_first=True, dropout=0.1)
        def loss_of(x, step):
            x = x.view(2, 3, 4)
            padding = torch.tensor([[False, False, True], [step == 4, True, True]])
            return attention(x, x, x, key_padding_mask=padding)[0].mean()  # <-
        train(attention, loss_of)
        """,
        "softmax", 4, cause="fully masked",
    )  # fmt: skip


def test_an_overflow_beside_a_causal_mask():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            out = net(x)
            causal = out.new_full((6, 6), -inf).triu(1)
            out = out * (1e20 if step == 4 else 1)
            scores = out @ out.T  # <-
            return (scores + causal).softmax(-1)[:, 0].sum()
        train(net, loss_of)
        """,
        "matmul", 4, cause="overflowed float32",
    )  # fmt: skip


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


def test_a_distribution_that_raises_on_the_nan():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            scores = net(x).exp() * (step != 4)
            probs = scores / scores.sum(1, keepdim=True)  # <-
            return torch.distributions.Categorical(probs).entropy().mean()
        train(net, loss_of)
        """,
        "div", 4, raises=True,
    )  # fmt: skip


def test_an_op_inside_the_model_that_raises_on_the_nan():
    finds(
        """
        class Sample(nn.Module):
            def forward(self, h):
                h = h.abs() ** 0.5 if self.is_safe else h**0.5  # <-
                return h + torch.multinomial(h.softmax(-1), 1)
        net = mlp(Sample())
        def loss_of(x, step):
            net[1].is_safe = step != 3
            return net(x).mean()
        train(net, loss_of)
        """,
        "pow", 3, cause="negative values to 0.5", raises=True,
    )  # fmt: skip


def test_an_assertion_on_the_loss():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            loss = torch.atanh(net(x).tanh().clamp(-0.5, 0.5) + (step == 2)).mean()  # <-
            assert loss == loss, "diverged"
            return loss
        train(net, loss_of)
        """,
        "atanh", 2, raises=True,
    )  # fmt: skip


def test_ctc_with_too_short_an_input():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            logits = net(x).log_softmax(-1).unsqueeze(1)
            return F.ctc_loss(logits, torch.tensor([[1, 1, 2]]), [3 if step == 4 else 6], [3])  # <-
        train(net, loss_of)
        """,
        "ctc_loss", 4, cause="no alignment",
    )  # fmt: skip


def test_bad_data_in_a_dictionary_by_way_of_numpy():
    source = finds(
        """
        class Net(nn.Linear):
            def forward(self, batch):
                return super().forward(batch["x"].float())
        net = Net(4, 2)
        def loss_of(x, step):
            array = x.double().numpy()
            array[2, 1] = inf if step == 4 else 0
            return net({"x": torch.from_numpy(array), "id": step}).square().mean()  # <-
        train(net, loss_of)
        """,
        None, 4, "input", cause="1 Inf, the first in row 2 of 6",
    )  # fmt: skip
    assert source.first_index == (2, 1)


def test_bad_targets_are_blamed_where_they_meet_the_prediction():
    finds(
        """
        net, criterion = mlp(), nn.L1Loss()
        targets = torch.zeros(7, 6, 3)
        targets[5, 1, 1] = nan
        def loss_of(x, step):
            out = net(x)
            target = targets[step].float() * 2
            return criterion(out, target)  # <-
        train(net, loss_of)
        """,
        None, 5, "input",
    )  # fmt: skip


def test_bad_data_that_poisons_only_batch_norm():
    source = finds(
        """
        net = nn.Sequential(nn.BatchNorm1d(4, affine=False), nn.Linear(4, 2))
        net[0].register_forward_hook(lambda module, args, output: output.nan_to_num())
        def loss_of(x, step):
            x[0, 0] = nan if step == 4 else 0
            return net(x).mean()  # <-
        train(net, loss_of)
        """,
        None, 4, "input",
    )  # fmt: skip
    assert source.spoiled == "the buffer Sequential.0.running_mean"


def test_a_weight_that_is_bad_from_the_start_is_named():
    result = watched("""
        net = mlp()
        net[1].bias.data[1] = nan
        train(net, lambda x, step: net(x).mean())
    """)
    source = result.run.nan_source
    assert (source.step, source.reproduced, source.module) == (0, False, "Sequential.1")
    assert "Sequential.1.bias already had 1 NaN" in source.cause


def test_divergence_blames_the_learning_rate():
    source = watched("""
        net = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=10)
        train(net, lambda x, step: net(x).square().mean(), steps=40, optimizer=optimizer)
    """).run.nan_source
    assert source.reproduced
    assert source.cause.startswith("the gradient norm grew")
    assert "lower the learning rate" in source.fix
