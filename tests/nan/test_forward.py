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


def test_a_distribution_that_raises_on_the_nan():
    finds(
        """
        net = mlp()
        def loss_of(x, step):
            scores = net(x).exp() * (step != 4)
            probs = scores / scores.sum(1, keepdim=True)  # <-
            return torch.distributions.Categorical(probs, validate_args=True).entropy().mean()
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
            array = x.double().cpu().numpy()
            array[2, 1] = inf if step == 4 else 0
            return net({"x": torch.from_numpy(array).to(DEVICE), "id": step}).square().mean()  # <-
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
    assert source.spoiled == "the buffer net.0.running_mean"


def test_a_weight_that_is_bad_from_the_start_is_named():
    result = watched("""
        net = mlp()
        net[1].bias.data[1] = nan
        train(net, lambda x, step: net(x).mean())
    """)
    source = result.run.nan_source
    assert (source.step, source.reproduced, source.module) == (0, False, "Sequential.1")
    assert "net.1.bias already had 1 NaN" in source.cause


def test_divergence_blames_the_learning_rate():
    source = watched("""
        net = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=10)
        train(net, lambda x, step: net(x).square().mean(), steps=40, optimizer=optimizer)
    """).run.nan_source
    assert source.reproduced
    assert source.cause.startswith("the gradient norm grew")
    assert "lower the learning rate" in source.fix
