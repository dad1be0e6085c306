"""A backward pass that finds a saved tensor overwritten, or its graph freed."""

import pytest

from tests.capture.scripts import watched

IN_PLACE = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.act, self.scale = nn.ReLU(inplace=True), nn.Parameter(torch.ones(8))
    def forward(self, h):
        h = h.add_(1) * 1
        g = h.clone()
        %s  # needs
        if self.fails:
            g.mul_(2)
            %s  # writes
        return out + h + g
net = mlp(Block())
def loss_of(x, step):
    net[1].fails = step == %d
    return net(x).mean()
train(net, loss_of, steps=30)
"""


@pytest.mark.parametrize(
    ("needs", "writes", "step", "reader", "fix"),
    [
        ("out = h.sigmoid()", "out += 1", 0, "sigmoid", "write `out = out + 1`"),
        ("out = h.sigmoid()", "out += 1", 25, "sigmoid", "write `out = out + 1`"),
        ("out = h * self.scale", "h[:, 0] = 0", 5, "mul", "h.clone()"),
        ("out = h.exp()", "self.act(out)", 5, "exp", "inplace=False"),
        ("out = h.tanh()", "F.dropout(out, 0.1, True, inplace=True)", 1, "tanh", "inplace=False"),
        ("out = h.tanh()", "out.t().clamp_(0, 1); out.add_(1)", 1, "tanh", "`clamp`"),
        ("out = h; h[:, :2].sigmoid_()", "h[:, 2:].exp_()", 1, "sigmoid_", "`exp`"),
    ],
)
def test_the_line_that_wrote_and_the_op_that_needed_the_tensor(needs, writes, step, reader, fix):
    result = watched(IN_PLACE % (needs, writes, step), raises=True, health=False)
    crash = result.run.crash
    needed, raised = crash.clues
    assert (crash.step, crash.location.line) == (step, result.line_of("# writes")), result.stderr
    assert (needed.what, needed.location.line) == (f"{reader} in net.1", result.line_of("# needs"))
    assert raised.location.code == "loss.backward()" and fix in crash.fix
    assert f"needed by {reader}" in result.stderr


def test_without_a_replay_the_line_is_not_guessed():
    result = watched(IN_PLACE % ("out = h.sigmoid()", "out += 1", 1), raises=True, replay=False)
    crash = result.run.crash
    assert crash.location.code == "loss.backward()" and "replay is switched off" in crash.note
    assert "after sigmoid had saved it" in crash.cause


def test_a_write_in_the_loop():
    script = """
        net = mlp()
        def loss_of(x, step):
            out = net(x)  # needs
            if step == 6:
                x.zero_()  # writes
            return out.mean()
        train(net, loss_of)
    """
    result = watched(script, raises=True, health=False)
    crash = result.run.crash
    assert (crash.location.line, crash.clues[0].what) == (result.line_of("# writes"), "linear in net.0")


ACTOR_CRITIC = """
actor, critic = nn.Linear(4, 4), nn.Linear(4, 1)
optimizers = [torch.optim.AdamW(net.parameters()) for net in (actor, critic)]
for turn in range(30):
    x = torch.randn(6, 4)
    gain = critic(actor(x)).mean()
    if turn != %d:
        gain.backward()
    critic(x).square().mean().backward()
    %s  # writes
    if turn == %d:
        gain.backward()
    optimizers[0].step()
"""
CLAMP = "with torch.no_grad(): critic.weight.clamp_(-1, 1)"


@pytest.mark.parametrize(
    ("turn", "write", "op"),
    [
        (1, "optimizers[1].step()", "AdamW.step"),
        (25, "optimizers[1].step()", "AdamW.step"),
        (1, CLAMP, "clamp_"),
    ],
)
def test_a_weight_that_was_updated_too_early(turn, write, op):
    result = watched(ACTOR_CRITIC % (turn, write, turn), raises=True, health=False)
    crash = result.run.crash
    assert (crash.location.line, crash.op) == (result.line_of("# writes"), op), result.stderr
    assert "critic.weight" in crash.cause and crash.clues[0].what == "linear in critic"
    assert crash.operands[0].shape == (1, 4)  # not that of its transpose, which linear saved
    assert bool(crash.note) == (turn == 25)  # only the first steps are followed


RECURRENT = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.state = nn.Linear(4, 4), torch.zeros(6, 4)
    def forward(self, x, hidden):
        self.aside = self.cell(x).exp()
        self.state = (self.cell(x + self.state) + hidden).tanh()
        return self.state, self.state.sigmoid()
net, hidden, total = Net(), torch.zeros(6, 4), 0
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(30):
    out, hidden = net(torch.randn(6, 4), hidden)
    loss = out.mean() + net.aside.mean()
    total = total + loss
    total.backward()
    optimizer.zero_grad(); optimizer.step()
    kept = %r if step == %d else ""
    hidden = hidden if kept == "hidden" else hidden.detach()
    total = total if kept == "total" else total.detach()
    net.state = net.state if kept == "net.state" else net.state.detach()
"""


@pytest.mark.parametrize("step", [0, 25])
@pytest.mark.parametrize("name", ["hidden", "total", "net.state"])
def test_the_tensor_that_is_carried_over(name, step):
    result = watched(RECURRENT % (name, step), raises=True, health=False)
    crash = result.run.crash
    assert crash.cause.startswith(f"{name} is carried over from "), result.stderr
    assert (crash.step, crash.location.code) == (step + 1, "total.backward()")
    assert f"{name}.detach()" in crash.fix and len(crash.operands) == 1


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("other.backward()", "other was computed before"),
        ("judge(fake).sum().backward()", "fake is carried over"),
    ],
)
def test_two_losses_that_share_a_graph(second, cause):
    script = f"""
        net, judge = mlp(nn.Tanh()), nn.Linear(3, 1)
        fake = net(torch.randn(6, 4))
        other = fake.sum()
        judge(fake).mean().backward()  # first
        {second}
    """
    result = watched(script, raises=True, health=False)
    crash = result.run.crash
    assert crash.cause.startswith(cause) and crash.clues[-1].location.line == result.line_of("# first")
