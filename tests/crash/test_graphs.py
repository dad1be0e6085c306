"""A backward pass that finds a saved tensor overwritten, or its graph freed."""

import pytest

from tensorsight.nan.replay.kernels import Kernels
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
        (25, CLAMP, "clamp_"),
    ],
)
def test_a_weight_that_was_updated_too_early(turn, write, op):
    result = watched(ACTOR_CRITIC % (turn, write, turn), raises=True, health=False)
    crash = result.run.crash
    assert (crash.location.line, crash.op) == (result.line_of("# writes"), op), result.stderr
    assert "critic.weight" in crash.cause and crash.clues[0].what == "linear in critic"
    assert crash.operands[0].shape == (1, 4)  # not that of its transpose, which linear saved
    assert not crash.note


@pytest.mark.parametrize("turn", [0, 20])
def test_weights_that_are_clamped_between_forward_and_backward(turn):
    script = f"""
        net = mlp()
        def loss_of(x, step):
            loss = net(x).mean()
            with torch.no_grad():
                for weight in net.parameters() if step == {turn} else ():
                    weight.clamp_(-1, 1)  # writes
            return loss
        train(net, loss_of, steps=30)
    """
    result = watched(script, raises=True, health=False)
    assert (result.run.crash.location.line, result.run.crash.op) == (result.line_of("# writes"), "clamp_")


def test_a_late_update_is_not_put_down_to_the_usual_line():
    script = """
        net = mlp()
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        def loss_of(x, step):
            loss = net(x).mean()
            if step == 25:
                optimizer.zero_grad(set_to_none=False)
                net(x).sum().backward()
                optimizer.step()  # writes
            return loss
        train(net, loss_of, steps=30, optimizer=optimizer)
    """
    result = watched(script, raises=True, health=False)
    assert result.run.crash.location.line == result.line_of("# writes"), result.stderr


def test_a_write_behind_a_derivative_that_allocates(monkeypatch):
    """A replay at the end of a script has none of the user's frames below it."""
    monkeypatch.setattr(Kernels, "allocated", None)
    script = """
        class Pick(nn.Module):
            def forward(self, h):
                return h[torch.arange(2)]
        h = nn.Linear(4, 8)(torch.randn(5, 2, 4)).exp()
        flat = h.view(10, 8)
        flat *= 2  # writes
        Pick()(h).sum().backward()
    """
    result = watched(script, raises=True, health=False)
    crash = result.run.crash
    assert crash.location.line == result.line_of("# writes"), result.stderr
    assert [(item.name, item.shape) for item in crash.operands] == [("h", (5, 2, 8))]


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
    assert (crash.clues[-1].label, crash.clues[-1].location.code) == ("freed by", "total.backward()")


@pytest.mark.parametrize(
    ("term", "name", "fix"),
    [
        ("0.1 * loss", "loss", "use `loss.detach()`"),
        ("weight / loss", "loss", "use `loss.detach()`"),
        ("[loss].pop() * 2", "an operand", "detach it"),
    ],
)
def test_a_carried_tensor_whose_variable_has_been_given_another(term, name, fix):
    script = f"""
        model, weight, loss = mlp(nn.Tanh()), 0.1, torch.ones([])
        for step in range(2):
            loss = model(torch.randn(6, 4)).square().mean() + {term}
            loss.backward()
    """
    crash = watched(script, raises=True, health=False).run.crash
    assert crash.cause.startswith(f"{name} is carried over")
    assert crash.fix.startswith(fix)


def test_a_state_of_several_tensors_behind_another_models_backward():
    script = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.latest = nn.Linear(4, 4), [None]
            def forward(self, state):
                self.latest[0] = self.cell(state[0] * state[1]).tanh()
                return self.latest[0].exp(), (self.latest[0].sin(), self.latest[0].cos())
        net, judge, state = Net(), nn.Linear(4, 1), (torch.ones(4), torch.ones(4))
        for step in range(30):
            fake, state = net(state)
            judge(fake.detach()).backward()
            judge(fake).backward()  # frees
            state = state if step == 25 else tuple(part.detach() for part in state)
    """
    result = watched(script, raises=True, health=False)
    crash = result.run.crash
    assert [item.name for item in crash.operands] == ["state[0]", "state[1]"], result.stderr
    assert crash.fix.startswith("detach each tensor in `state`")
    assert result.line_of("# frees") in [clue.location.line for clue in crash.clues if clue.label == "or by"]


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


def test_a_second_backward_late_in_a_run_is_not_its_own_cause():
    script = """
        net = mlp(nn.Tanh())
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(30):
            loss = net(torch.ones(6, 4)).mean()
            loss.backward()  # first
            if step == 25:
                loss.backward()
            optimizer.step()
    """
    result = watched(script, raises=True, health=False)
    assert [clue.location.line for clue in result.run.crash.clues] == [result.line_of("# first")]
