"""Validation curves against what the loop itself would log. Each script keeps that in `wanted`."""

import pytest

from tests.capture.scripts import quiet

LOOP = """
    class Net(nn.Linear):
        def forward(self, x, labels=None):
            scores = super().forward(x)
            return scores if labels is None else (scores.mean(), F.cross_entropy(scores, labels))
    def by_hand(scores, labels):
        return F.cross_entropy(scores, labels) + scores.square().mean()
    SPLITS = "train", "val"
    net, criterion, wanted = Net(4, 3), nn.CrossEntropyLoss(), []
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    data = {{key: [(torch.randn(n, 4), torch.randint(3, (n,))) for n in (6, 6, 2)] for key in SPLITS}}
    def evaluate(batches):
        net.eval()
        with torch.set_grad_enabled({grad}):
            total = sum(({tested}).item() * len(x) for x, y in batches)
        net.train()
        return total / 14
    for epoch in range(3):
        for x, y in data["train"]:
            optimizer.zero_grad(); (({trained}) / 4).backward(); optimizer.step()
        {after}
"""
PLAIN = "F.cross_entropy(net(x), y)"


def agrees(trained=PLAIN, tested=None, grad=False, after="wanted += [('', evaluate(data['val']))]"):
    result = quiet(
        LOOP.format(trained=trained, tested=tested or trained, grad=grad, after=after), health=False
    )
    found, wanted = result.run.validation(), result.names["wanted"]
    assert sorted((item.name, item.step) for item in found) == sorted(
        (name, 3 + 3 * (at * 3 // len(wanted))) for at, (name, _) in enumerate(wanted)
    )
    assert sorted(item.loss for item in found) == pytest.approx(sorted(loss for _, loss in wanted), rel=1e-5)
    assert len(result.run.points()) == 9


@pytest.mark.parametrize("loss", [PLAIN, "criterion(net(x), y)", "net(x, y)[1]", "by_hand(net(x), y)"])
def test_a_loss_that_is_made_as_in_training(loss):
    agrees(loss)


def test_a_loop_that_forgets_no_grad():
    agrees(grad=True)


def test_a_sum_for_each_batch_is_put_on_the_scale_of_training():
    agrees(tested="F.cross_entropy(net(x), y, reduction='sum') / len(x)")


def test_a_summed_loss_is_given_for_a_full_batch():
    summed = "F.cross_entropy(net(x), y, reduction='sum')"
    agrees(summed, f"{summed} / len(x)", after="wanted += [('(sum)', 6 * evaluate(data['val']))]")


def test_another_loss_than_that_of_training_has_its_own_name():
    agrees(tested="F.l1_loss(net(x), x[:, :3])", after="wanted += [('l1_loss', evaluate(data['val']))]")


def test_splits_that_are_evaluated_from_one_line_stay_apart():
    agrees(after="for split in data: wanted += [(split, evaluate(data[split]))]")


def test_splits_that_are_evaluated_by_two_calls_are_named_after_them():
    calls = "evaluate(data['train'])", "evaluate(data['val'])"
    agrees(after="; ".join(f'wanted += [("{call}", {call})]' for call in calls))


def test_a_teacher_a_metric_and_a_sampler_are_no_validation():
    result = quiet("""
        net, teacher = mlp(), mlp().eval()
        def loss_of(x, step):
            with torch.no_grad():
                target, _ = teacher(x), net(x).max().item()
            return F.mse_loss(net(x), target)
        train(net, loss_of)
    """, health=False)  # fmt: skip
    assert result.run.validation() == []


def test_a_state_that_is_carried_on_leaves_each_batch_its_own_weight():
    result = quiet("""
        net = nn.RNN(4, 4)
        train(net, lambda x, step: F.mse_loss(net(x)[0], x), steps=3)
        net.eval()
        state, total, sizes = None, 0.0, range(1, 9)
        with torch.no_grad():
            for size in sizes:
                x = size * torch.randn(size, 4)
                y, state = net(x, state)
                total += size * F.mse_loss(y, x).item()
        wanted = total / sum(sizes)
    """, health=False)  # fmt: skip
    assert [item.loss for item in result.run.validation()] == pytest.approx([result.names["wanted"]])
