"""The op is called what the source calls it, and the cause and the fix fit the values."""

import pytest

from tests.capture.scripts import finds, watched

CASES = [  # `h` is [[1, 2], [3, 4]] and needs a gradient; `half` is the same in float16
    ("(h - 1).log()", "log", "log got 1 zero", "clamp(min=1e-8)"),
    ("(half - 1 + 1e-8).log()", "log", "1 zero", "float16 rounds"),
    ("(h - 3.5).log()", "log", "3 negative values, down to -2.5", "an epsilon will not do"),
    ("(h - 1.0000001).sqrt()", "sqrt", "1 negative value", "rounding error"),
    ("(h - 3.5).sqrt()", "sqrt", "3 negative values", "keep the input positive"),
    ("(half * 2.85).exp()", "exp", "exp overflowed float16 at 11.4", "below 11"),
    ("(half * 100).square()", "square", "square overflowed float16", "bfloat16"),
    ("(half * 100) @ (half * 100)", "matmul", "overflowed float16", "before the product"),
    ("half * -1e9", "mul", "up to 1e+09", "torch.finfo"),
    ("h / torch.tensor(1e-39)", "div", "dividing by 1e-39", "clamp the divisor"),
    ("(h * 20) ** 30", "pow", "overflowed float32", "clamp"),
    ("torch.special.entr(-h)", "entr", "made 4 non-finite values from finite operands", ""),
    ("(h * 1e10).prod()", "prod", "overflowed float32", "logarithms"),
    ("F.normalize(half * 0)", "normalize", "0 by 0", "raise its eps"),
    ("F.cosine_similarity(half * 0, half)", "cosine_similarity", "0 by 0", "raise its eps"),
    ("F.layer_norm(h * 0, (2,), eps=0)", "layer_norm", "eps=0", "give it an eps"),
    ("F.batch_norm(h, torch.zeros(2), -torch.ones(2))", "batch_norm", "below zero", "running_var"),
    ("torch.logdet(h)", "logdet", "determinant is negative", "slogdet"),
    ("torch.linalg.slogdet(h * 0)[1]", "slogdet", "singular", "identity"),
    ("(torch.fft.fft(h * 0) / torch.fft.fft(h * 0).abs()).real", "div", "0 by 0 in 4 places", "divisor"),
    ("h.masked_fill(h > 2, -inf).softmax(1)", "softmax", "row 1 is fully masked", "finfo"),
    ("F.kl_div(h, -h, reduction='sum')", "kl_div", "4 negative values", "log_target"),
    (
        "F.cross_entropy(h.masked_fill(h > 3, -inf), torch.tensor([0, 0]), label_smoothing=0.1)",
        "cross_entropy", "label smoothing", "finite",
    ),
]  # fmt: skip
DERIVATIVES = [
    ("(h - 1).sqrt()", "sqrt", "1 zero, where its derivative is infinite", "x + 1e-8"),
    ("torch.where(h > 1, (h - 1).log(), 0)", "log", "1 zero", "masking its result does not help"),
    ("torch.where(h > 1, h / (h.detach() - 1), 0)", "div", "1 zero divisor", "before dividing"),
    ("half.float() * 1e5", "float", "overflowed float16", "GradScaler"),
]


@pytest.mark.parametrize(
    ("expression", "op", "cause", "fix", "phase"),
    [(*case, "forward") for case in CASES] + [(*case, "backward") for case in DERIVATIVES],
)
def test_cause_and_fix(expression, op, cause, fix, phase):
    source = finds(
        f"""
        class Net(nn.Module):
            def forward(self, h):
                half = h.half()
                return {expression}  # <-
        Net()(torch.tensor([[1.0, 2], [3, 4]], requires_grad=True)).float().sum().backward()
        """,
        op, 0, phase, cause,
    )  # fmt: skip
    assert fix in source.fix


def test_a_divergence_that_torch_makes_infinite_is_no_mask():
    source = finds(
        """
        from torch.distributions import Categorical, kl_divergence
        logits = mlp()(torch.ones(4)) + torch.tensor([0, 0, -200])
        kl_divergence(Categorical(logits=logits * 0), Categorical(logits=logits)).mean().backward()  # <-
        """,
        "kl_divergence", 0, cause="has probability 0",
    )  # fmt: skip
    assert "mask" not in source.cause + source.fix


def test_a_float16_norm_in_the_users_own_clipping_is_not_put_down_to_the_learning_rate():
    source = finds(
        """
        net = mlp().half()
        optimizer = torch.optim.SGD(net.parameters())
        (net(torch.ones(4).half()).sum() * 300).backward()
        for weight in net.parameters():
            weight.grad.mul_(weight.grad.norm() ** 2)  # <-
        optimizer.step()
        """,
        "pow", 0, "optimizer",
    )  # fmt: skip
    assert "float32" in source.fix and "learning rate" not in source.fix


def test_the_root_inside_centered_rmsprop():
    source = watched("""
        net = nn.Linear(4, 30)
        optimizer = torch.optim.RMSprop(net.parameters(), 1e-4, alpha=0.5, centered=True, foreach=False)
        slopes = torch.rand(30)
        train(net, lambda x, step: (net(x * 0) * slopes).sum(), 40, optimizer)
    """, health=False).run.nan_source  # fmt: skip
    assert "centered=False" in source.fix and "clamp" not in source.fix


def test_one_pruned_filter_under_weight_norm():
    finds(
        """
        net = nn.utils.parametrizations.weight_norm(nn.Linear(4, 8))
        net.parametrizations.weight.original1.data[5] = 0
        net(torch.ones(4)).sum().backward()  # <-
        """,
        "weight_norm", 0, cause="zero in 1 filter of 8, from number 5",
    )  # fmt: skip
