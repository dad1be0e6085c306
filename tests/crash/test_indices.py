"""An index or a class label that is out of range."""

import pytest

from tests.capture.scripts import watched

SCRIPT = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb, self.bag, self.head = nn.Embedding(50, 8), nn.EmbeddingBag(50, 8), nn.Linear(8, 5)
    def forward(self, ids, y):
        h = torch.ones(4, 6, 8)
        if step == 5:
            %s  # <-
        return self.head(self.emb(ids %% 50).mean(1))
net, criterion = Net(), nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(8):
    ids, y = torch.ones(4, 6).long(), torch.tensor([0, 1, 2, 3])
    if step == 5:
        ids[2, 3], y[1] = 50, %d
    loss = %s  # the loss
    optimizer.zero_grad(); loss.backward(); optimizer.step()
"""
ROWS = "but the table has 50 rows"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("self.emb(ids)", f"ids[2, 3] is 50, {ROWS}"),
        ("self.bag(ids.flatten(), y * 0)", f"input[15] is 50, {ROWS}"),
        ("F.embedding(ids.t(), self.emb.weight)", f"input[3, 2] is 50, {ROWS}"),
        ("self.emb(ids - 2)", f"input[0, 0] is -1, {ROWS}; 23 of its 24 values are out of range"),
        ("self.emb.weight[ids]", "ids[2, 3] is 50, but axis 0 of self.emb.weight has size 50"),
        ("h[None, ..., ids]", "ids[2, 3] is 50, but axis 2 of h has size 8"),
        ("h[y, y + 3] = 0", "(y + 3)[3] is 6, but axis 1 of h has size 6"),
        ("h.gather(-1, ids[..., None])", "ids[..., None][2, 3, 0] is 50, but axis 2 of h has size 8"),
        ("torch.index_select(h, dim=0, index=y * 2)", "(y * 2)[2] is 4, but axis 0 of h has size 4; 2 of"),
        ("F.one_hot(y, 3)", "y[3] is 3, but there are 3 classes"),
    ],
)
def test_the_index_and_its_place_are_named(line, cause):
    result = watched(SCRIPT % (line, 1, "net(ids, y).sum()"), raises=True, health=False)
    crash = result.run.crash
    assert (crash.step, crash.location.line) == (5, result.line_of("# <-"))
    assert crash.cause.startswith(cause) and f"cause     {cause}" in result.stderr


@pytest.mark.parametrize(
    ("label", "loss", "fix"),
    [
        (5, "F.cross_entropy(net(ids, y), y)", "at least 6 classes"),
        (-1, "criterion(net(ids, y), y)", "ignore_index=-1"),
        (255, "F.nll_loss(net(ids, y), y)", "ignore_index=255"),
    ],
)
def test_a_label(label, loss, fix):
    result = watched(SCRIPT % ("pass", label, loss), raises=True, health=False, replay=False)
    crash = result.run.crash
    assert (crash.cause, crash.location.line) == (
        f"y[1] is {label}, but there are 5 classes",
        result.line_of("# the loss"),
    )
    assert fix in crash.fix and "ids" not in [item.name for item in crash.operands]


def test_an_ignored_label_is_not_blamed():
    script = "F.cross_entropy(torch.ones(3, 2, 1), y := torch.tensor([[7], [1], [2]]), ignore_index=7)"
    assert watched(script, raises=True).run.crash.cause == "target[2, 0] is 2, but there are 2 classes"


def test_another_error_of_the_same_call_gets_no_such_cause():
    assert watched("F.nll_loss(torch.ones(3, 2), torch.tensor([9]))", raises=True).run.crash.cause == ""


@pytest.mark.parametrize(
    ("loss", "cause", "fix"),
    [
        ("nn.BCELoss()(p, labels - 1)", "target[0] is -1, but the target", "map the labels"),
        ("F.binary_cross_entropy(scores, labels)", "scores[1] is 2.5, but the input", "BCEWithLogitsLoss"),
        ("nn.BCELoss()(p + 2e-7, labels)", "input[2] is 1.00000024, but", "clamp"),
    ],
)
def test_a_number_that_is_no_probability(loss, cause, fix):
    data = "p, scores, labels = torch.tensor([[0.5, 0.5, 1], [0.5, 2.5, -3], [0, 1, 1]])"
    crash = watched(f"{data}\n{loss}", raises=True).run.crash
    assert crash.cause.startswith(cause) and fix in crash.fix


@pytest.mark.parametrize(
    ("script", "steps"),
    [
        ("for at in range(5): model(torch.tensor([at]))", 3),
        ("optimizer = torch.optim.SGD(model.parameters()); model(torch.tensor([3]))", 0),
        ("*_, x = torch.utils.data.DataLoader(torch.eye(4), None, collate_fn=nn.ReLU()); x[5]", 0),
        ("optimizer = torch.optim.SGD(model.parameters()); out = model(torch.tensor([0])); out[3]", 0),
    ],
)
def test_the_step_that_fails_is_not_counted(script, steps):
    result = watched(f"model = nn.Embedding(3, 2)\n{script}", raises=True)
    assert result.run.crash.step == steps and f"died after {steps} steps" in result.summary[-1]
