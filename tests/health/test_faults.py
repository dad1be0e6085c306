"""Silent faults in several forms. Each must be the only finding, at `# <-` or else at the update.

A script's twin differs by one replacement, is healthy, and must stay quiet.
"""

import re

import pytest

from tensorsight.trace.codes import HEALTH_CODES
from tests.capture.scripts import quiet, watched
from tests.local import ROOT

SETUP = """
from torch.utils.data import DataLoader, TensorDataset
classify = lambda scores, x: F.cross_entropy(scores, x[:, :3].argmax(1))
def fit(optimizer, loss):
    optimizer.zero_grad(); loss.backward(); optimizer.step()
"""

DECODER = """
class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv, self.out = nn.Embedding(9, 8), nn.Linear(8, 24), nn.Linear(8, 9)
        self.later = torch.ones(6, 6, dtype=torch.bool).triu(1)
    def forward(self, tokens):
        q, k, v = self.qkv(self.embed(tokens)).chunk(3, -1)
        %s
        return self.out(mixed)
model = Decoder()
def loss_of(x, step):
    text = torch.randint(9, (8, 7))
    return %s
train(model, loss_of, 3)
"""
SEQUENCE = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.out = nn.Embedding(9, 4), %s, nn.LazyLinear(9)
    def forward(self, tokens):
        hidden = self.embed(tokens)
        %s
        return self.out(mixed)
model = Net()
def loss_of(x, step):
    text = torch.randint(9, (8, 7))
    return %s
train(model, loss_of, 4)
"""
GAIN = """
class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.gain = %s  # <-
    def forward(self, x):
        return super().forward(x) * self.gain%s
model = Net()
train(model, lambda x, step: classify(model(x), x))
"""
ONE_LABEL = "F.cross_entropy(model(text[:, :6]), text[:, 0])"
NEXT_TOKEN = "F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())"

# For each case: its code, its script, and what is replaced by what to mend it.
CASES = {
    "a head replaced after the optimizer was made": ("parameters-not-in-optimizer", """
model = mlp(nn.Tanh())
optimizer = torch.optim.Adam(model.parameters())
model[2] = nn.Linear(8, 3)
train(model, lambda x, step: classify(model(x), x), 7, optimizer)
""", "7, optimizer", "7"),
    "a loss with weights of its own": ("parameters-not-in-optimizer", """
model, scale = mlp(nn.Tanh()), nn.Linear(3, 3)
optimizer = torch.optim.Adam([*model.parameters()])
train(model, lambda x, step: classify(scale(model(x)), x), 7, optimizer)
""", "optimizer = ", "scale.load_state_dict(nn.Linear(3, 3).state_dict()); optimizer = "),
    "a decoder that the optimizer lacks": ("parameters-not-in-optimizer", """
encoder, decoder = nn.Linear(4, 4), mlp()
train(encoder, lambda x, step: classify(decoder(encoder(x)), x))
""", "mlp()", "copy.deepcopy(mlp())"),
    "a temperature outside the model": ("parameters-not-in-optimizer", """
model, temperature = mlp(), nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([*model.parameters()])
for x in torch.randn(7, 6, 4):
    optimizer.zero_grad(); classify(model(x) / temperature, x).backward()
    optimizer.step()  # <-
""", "[*model", "[temperature, *model"),
    "a layer that is thawed later": ("parameters-not-in-optimizer", """
model = mlp()
model[0].requires_grad_(False)
def loss_of(x, step):
    model[0].requires_grad_(step > 6)
    return classify(model(x), x)
train(model, loss_of, 24, torch.optim.SGD([p for p in model.parameters() if p.requires_grad]))
""", " if p.requires_grad", ""),
    "a layer that forward builds": ("unregistered-submodules", """
class Net(nn.Linear):
    def forward(self, x):
        return nn.Linear(5, 3)(super().forward(x))  # <-
model = Net(4, 5)
train(model, lambda x, step: classify(model(x), x))
""", "nn.Linear(5, 3)", "nn.AdaptiveAvgPool1d(3)"),
    "layers in a dict": ("unregistered-submodules", """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4)
        self.heads = dict(a=nn.Linear(4, 3))  # <-
    def forward(self, x):
        return self.heads["a"](self.body(x))
model = Net()
train(model, lambda x, step: classify(model(x), x))
""", "dict(a=nn.Linear(4, 3))", "nn.ModuleDict(dict(a=nn.Linear(4, 3)))"),
    "parameters in a list": ("unregistered-submodules", GAIN % (
        "[nn.Parameter(torch.ones(3))]", "[0]"),
        "[nn.Parameter(torch.ones(3))]", "[self.bias]"),
    "a tensor that is no parameter": ("unregistered-submodules", GAIN % (
        "torch.ones(3, requires_grad=True)", ""),
        "torch.ones(3, requires_grad=True)", "nn.Parameter(torch.ones(3))"),
    "a parameter that is cast after it is made": ("unregistered-submodules", GAIN % (
        "nn.Parameter(torch.ones(3).half()).float()", ""),
        ".half())", ")"),
    "probabilities into nll_loss": ("softmax-before-cross-entropy", """
model = mlp()
train(model, lambda x, step: F.nll_loss(model(x).softmax(1), x[:, :3].argmax(1)) / 2)  # <-
""", ") / 2", ", reduction='none').neg().log().mean().neg()"),
    "a softmax across the nodes of a graph": ("samples-mix-across-batch", """
model, known = mlp(), torch.tensor([0, 2, 5])
def loss_of(x, step):
    scores = model(x).log_softmax(0)  # <-
    return F.nll_loss(scores[known], x[known, :3].argmax(1))
train(model, loss_of)
""", "log_softmax(0)", "log_softmax(1)"),
    "time first into a layer that takes the batch first": ("samples-mix-across-batch", """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.MultiheadAttention(4, 1, batch_first=True)
    def forward(self, x):
        x = x.transpose(0, 1)
        return self.mix(x, x, x)[0].mean(0)  # <-
model = Net()
optimizer = torch.optim.SGD(model.parameters())
for x in DataLoader(torch.randn(24, 5, 4), 6):
    fit(optimizer, classify(model(x), x[:, 0]))
""", "True", "False"),
    "a new iterator beside another loader": ("same-batch-every-step", """
model, loader = mlp(), DataLoader(torch.randn(24, 4), 6)
optimizer = torch.optim.SGD(model.parameters())
for unlabelled in DataLoader(torch.randn(72, 4), 6):
    x = next(iter(loader))  # <-
    fit(optimizer, classify(model(x), x) + model(unlabelled).square().mean())
""", "24, 4), 6)", "24, 4), 24)"),
    "step without its parentheses": ("optimizer-never-stepped", """
model = mlp()
optimizer = torch.optim.SGD(model.parameters())
for x in torch.randn(25, 6, 4):
    optimizer.zero_grad()
    classify(model(x), x).backward()  # <-
    optimizer.step
""", "    optimizer.step", "    for p in model.parameters(): p.data -= 0.01 * p.grad"),
    "a loop with neither step nor zero_grad": ("optimizer-never-stepped", """
model = mlp()
optimizer = torch.optim.SGD(model.parameters())
for x in torch.randn(25, 6, 4):
    classify(model(x), x).backward()  # <-
pass
""", "pass", "optimizer.step()"),
    "one of two optimizers is stepped twice": ("optimizer-never-stepped", """
body, head = nn.Linear(4, 4), nn.Linear(4, 3)
first, second = torch.optim.SGD(body.parameters()), torch.optim.SGD(head.parameters())
for x in torch.randn(25, 6, 4):
    first.zero_grad(); second.zero_grad()
    classify(head(body(x)), x).backward()  # <-
    first.step(); first.step()
""", "; first.step()", "; second.step()"),
    "zeroing in place before the step": ("gradients-zeroed-before-step", """
model = mlp()
optimizer = torch.optim.Adam(model.parameters())
for x in torch.randn(7, 6, 4):
    classify(model(x), x).backward(); kept = [p.grad.clone() for p in model.parameters()]
    model.zero_grad(set_to_none=False)  # <-
    optimizer.step(); optimizer.zero_grad()
""", "# <-", "; torch._foreach_add_([p.grad for p in model.parameters()], kept)"),
    "a schedule that ends early": ("learning-rate-zero", """
model = mlp()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: max(1 - n / 5, 0))
for x in torch.randn(36, 6, 4):
    optimizer.zero_grad(); classify(model(x), x).backward()
    optimizer.step()  # <-
    schedule.step()
""", "n / 5", "n / 27"),
    "a warm-up that is never stepped": ("learning-rate-zero", """
def main():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: n / 100)
    for x in torch.randn(24, 6, 4):
        optimizer.zero_grad(); classify(model(x), x).backward()
        optimizer.step()  # <-
main()
""", "# <-", "; schedule.step()"),
    "bfloat16 weights": ("updates-round-away", """
model = mlp(nn.LayerNorm(8)).bfloat16()
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
for x in torch.randn(37, 6, 4):
    optimizer.zero_grad(); classify(model(x.bfloat16()).float(), x).backward()
    optimizer.step()  # <-
""", "1e-4", "2e-2"),
    "clipping scaled gradients": ("clip-before-unscale", """
model, scaler = mlp(), torch.amp.GradScaler(DEVICE)
optimizer = torch.optim.SGD(model.parameters())
for x in torch.randn(5, 6, 4):
    optimizer.zero_grad(); scaler.scale(classify(model(x), x)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    scaler.step(optimizer)  # <-
    scaler.update()
""", "    nn.utils", "    scaler.unscale_(optimizer); nn.utils"),
    "a softmax over transposed classes": ("softmax-before-cross-entropy", """
model = mlp(nn.Tanh()).append(nn.Softmax(-1))
train(model, lambda x, step: F.cross_entropy(model(x[None]).mT, x[None, :, :3].argmax(2)))  # <-
""", "nn.Softmax", "nn.LogSoftmax"),
    "a sigmoid and a squeeze": ("sigmoid-before-bce-with-logits", """
model, criterion = nn.Linear(4, 1), nn.BCEWithLogitsLoss()
train(model, lambda x, step: criterion(model(x).sigmoid().squeeze(1), (x[:, 0] > 0).float()))  # <-
""", "BCEWithLogitsLoss", "BCELoss"),
    "a loss module that broadcasts": ("loss-broadcasts", """
model, criterion = nn.Linear(4, 1), nn.L1Loss()
train(model, lambda x, step: criterion(model(x), x[:, 0]))  # <-
""", "x[:, 0]", "x[:, :1]"),
    "rewards that broadcast against values": ("loss-broadcasts", """
model = nn.Linear(4, 1)
def loss_of(x, step):
    value = model(x)
    target = x[:, 0] + 0.9 * value.detach()  # <-
    return (value - target).square().mean()
train(model, loss_of)
""", "x[:, 0] + 0.9 * value.detach()", "value[:, 0].detach()[:, None] - x[:, 0]"),
    "a target of all pairs in one of torch's losses": ("loss-broadcasts", """
model, slow = nn.Linear(4, 1), nn.Linear(4, 1)
def loss_of(x, step):
    with torch.no_grad():
        target = x[:, 0] + 0.9 * slow(x + 1)  # <-
    return F.mse_loss(model(x), target)
train(model, loss_of)
""", "x[:, 0]", "x[:, :1]"),
    "such a target from the model itself": ("loss-broadcasts", """
model = nn.Linear(4, 1)
def loss_of(x, step):
    with torch.no_grad():
        target = x[:, 0] + 0.9 * model(x + 1)
    return F.smooth_l1_loss(model(x), target)  # <-
train(model, loss_of)
""", "x[:, 0]", "x[:, :1]"),
    "pixels as bytes": ("unnormalised-input", """
model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 3))
train(model, lambda x, step: classify(model(torch.randint(256, (6, 1, 4, 4)).float()), x))  # <-
""", "nn.Flatten()", "nn.BatchNorm2d(2), nn.Flatten()"),
    "incomes in dollars": ("unnormalised-input", """
model = mlp(nn.ReLU())
train(model, lambda x, step: classify(model(5e4 + 1e4 * x), x), 14)  # <-
""", "5e4 + 1e4 * x", "5 + x"),
    "readings that make the gradients explode": ("unnormalised-input", """
model = mlp(nn.ReLU())
optimizer = torch.optim.Adam(model.parameters())
train(model, lambda x, step: model(200 + x).square().mean(), 8, optimizer)  # <-
""", ".square().mean()", ".abs().mean()"),
    "a seed in the loop": ("same-batch-every-step", """
def get_batch():
    torch.manual_seed(1)  # <-
    return torch.randn(6, 4)
model = mlp()
train(model, lambda _, step: classify(model(x := get_batch()), x))
""", "    torch.manual_seed(1)  # <-\n    return torch.randn(6, 4)", "    return torch.ones(6, 4)"),
    "predictions in a list": ("graph-retained-across-steps", """
model, predictions = mlp(), []
optimizer = torch.optim.SGD(model.parameters())
for x in torch.randn(30, 6, 4):
    fit(optimizer, classify(scores := model(x), x))
    predictions.append(scores)  # <-
""", "append(scores)", "append(scores.argmax(1))"),
    "a new iterator for each step": ("same-batch-every-step", """
model, loader = mlp(), DataLoader(TensorDataset(torch.randn(24, 4)), 6)
optimizer = torch.optim.SGD(model.parameters())
for step in range(12):
    (x,) = next(iter(loader))  # <-
    fit(optimizer, classify(model(x), x))
""", "4)), 6)", "4)), 24)"),
    "losses in a list": ("graph-retained-across-steps", """
model, history = mlp(), {"loss": []}
optimizer = torch.optim.SGD(model.parameters())
for x in torch.randn(30, 6, 4):
    loss = classify(model(x), x)
    fit(optimizer, loss / 2)
    history["loss"].append(loss)  # <-
""", "append(loss)", "append(loss if not history['loss'] else loss.detach())"),
    "losses in a list that other lines write to": ("graph-retained-across-steps", """
model = mlp()
optimizer = torch.optim.SGD(model.parameters())
for epoch in range(1):
    losses, step = [], 0
    while (step := step + 1) < 30:
        if step:
            losses.append(loss := classify(model(x := torch.randn(6, 4)), x))  # <-
        else:
            losses.append(loss.item())
        fit(optimizer, loss)
    losses = sum(losses) / len(losses)
""", "x))  # <-", "x)); losses[-1] = loss.item()"),
    "a meter that adds up tensors": ("graph-retained-across-steps", """
class Meter:
    total = 0
    def update(self, value):
        self.total = self.total + value
model, meter = mlp(), Meter()
optimizer = torch.optim.SGD(model.parameters())
for x in torch.randn(30, 6, 4):
    fit(optimizer, loss := classify(model(x), x))
    meter.update(loss)  # <-
""", "update(loss)", "update(loss.item())"),
    "a state that is never detached": ("graph-retained-across-steps", """
model, state = nn.Linear(4, 3), 0
optimizer = torch.optim.SGD(model.parameters())
for x in torch.randn(10, 6, 4):
    state = 0.5 * state + model(x)
    optimizer.zero_grad()
    classify(state, x).backward(retain_graph=True)  # <-
    optimizer.step()
""", "optimizer.step()", "optimizer.step(); state = state.detach()"),
    "a recurrent layer that is not batch_first": ("samples-mix-across-batch", """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.RNN(1, 5), nn.Linear(5, 3)
    def forward(self, x):
        states, _ = self.rnn(x[..., None])  # <-
        return self.out(states[:, -1])
model = Net()
train(model, lambda x, step: classify(model(x), x))
""", "self.rnn(x[..., None])", "self.rnn(x.T[..., None]); states = states.transpose(0, 1)"),
    "a softmax across the batch": ("samples-mix-across-batch", """
model = mlp()
train(model, lambda x, step: F.nll_loss(model(x).log_softmax(0), x[:, :3].argmax(1)))  # <-
""", "log_softmax(0)", "log_softmax(1)"),
    "attention without a mask": ("future-tokens-leak", DECODER % (
        "mixed = F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None])[:, 0]  # <-", NEXT_TOKEN
    ), "v[:, None])", "v[:, None], is_causal=True)"),
    "a mask the wrong way round": ("future-tokens-leak", DECODER % (
        "mixed = (q @ k.mT).masked_fill(self.later.T, -1e9).softmax(-1) @ v  # <-",
        "F.cross_entropy(model(text[:, :6])[:, :-1].mT, text[:, 1:6])",
    ), "later.T", "later"),
    "labels that are not shifted": ("future-tokens-leak", DECODER % (
        "mixed = (q @ k.mT).masked_fill(self.later, -inf).softmax(-1) @ v",
        "F.cross_entropy(model(text[:, :6]).mT, text[:, :6])  # <-",
    ), "self.later, -inf", "self.later & False, -inf"),
    "a reshape in place of a transpose": ("samples-mix-across-batch", SEQUENCE % (
        "nn.RNN(4, 5)", "mixed = self.mix(hidden.view(6, 8, 4))[0][-1]  # <-", ONE_LABEL
    ), "view(6, 8, 4)", "transpose(0, 1)"),
    "the states of two directions, joined by a reshape": ("samples-mix-across-batch", SEQUENCE % (
        "nn.RNN(4, 5, bidirectional=True)", "mixed = self.mix(hidden.transpose(0, 1))[1].view(8, 10)  # <-",
        ONE_LABEL,
    ), ".view(8, 10)", ".transpose(0, 1).reshape(8, 10)"),
    "pooling weights that are shared out over the batch": ("samples-mix-across-batch", SEQUENCE % (
        "nn.Linear(4, 1, bias=False)", "mixed = (self.mix(hidden).softmax(0) * hidden).sum(1)  # <-",
        ONE_LABEL
    ), ".sum(1)", ".sum(0).mean(0) + hidden[:, 0]"),
    "a convolution that is padded on both sides": ("future-tokens-leak", SEQUENCE % (
        "nn.Conv1d(4, 5, 3, padding=1)", "mixed = self.mix(hidden.mT)[..., :6].mT  # <-", NEXT_TOKEN
    ), "padding=1", "padding=2"),
    "a padding of its own on both sides": ("future-tokens-leak", SEQUENCE % (
        "nn.Conv1d(4, 5, 3)", "mixed = self.mix(F.pad(hidden.mT, (1, 1))).mT  # <-", NEXT_TOKEN
    ), "(1, 1)", "(2, 0)"),
    "a convolution whose mask is missing": ("future-tokens-leak", SEQUENCE % (
        "nn.Conv1d(4, 5, 3)",
        "mixed = F.conv1d(hidden.mT, self.mix.weight * torch.ones(3), self.mix.bias, padding=1).mT  # <-",
        NEXT_TOKEN,
    ), "torch.ones(3)", "torch.tensor([1, 1, 0])"),
    "a bidirectional language model": ("future-tokens-leak", SEQUENCE % (
        "nn.RNN(4, 5, batch_first=True, bidirectional=True)", "mixed = self.mix(hidden)[0]  # <-", NEXT_TOKEN
    ), "(hidden)[0]", "(hidden)[0][..., :5]"),
    "probabilities that are stacked": ("softmax-before-cross-entropy", """
model = mlp()
def loss_of(x, step):
    shares = torch.cat([model(x[:3]).softmax(1), model(x[3:]).softmax(1)])
    return F.cross_entropy(shares, x[:, :3].argmax(1))  # <-
train(model, loss_of)
""", "[3:]).softmax(1)", "[3:])"),
    "probabilities as a distribution's logits": ("softmax-before-cross-entropy", """
model = mlp().append(nn.Softmax(-1))
def loss_of(x, step):
    policy = torch.distributions.Categorical(logits=model(x))  # <-
    return -policy.log_prob(x[:, :3].argmax(1)).mean()
train(model, loss_of)
""", "logits=", "probs="),
    "two sigmoids before a loss on probabilities": ("sigmoid-before-bce-with-logits", """
model = mlp().append(nn.Sigmoid())
train(model, lambda x, step: F.binary_cross_entropy(model(x).sigmoid(), (x[:, :3] > 0).float()))  # <-
""", ".sigmoid()", ""),
    "a product of all pairs, whose sum would be harmless": ("loss-broadcasts", """
model = nn.Linear(4, 1)
train(model, lambda x, step: ((model(x).square() * x[:, 0].abs()) * 0.5 + 1).mean())  # <-
""", "* x[:, 0]", "+ x[:, 0]"),
    "a loss of all pairs": ("loss-broadcasts", """
model = nn.Linear(4, 1, bias=False)
train(model, lambda x, step: ((score := model(x)) - x[:, 0]).square().mean())  # <-
""", "x[:, 0]", "score[:, 0]"),
    "zeroing by hand before the step": ("gradients-zeroed-before-step", """
model = mlp()
optimizer = torch.optim.Adam(model.parameters())
for x in torch.randn(5, 6, 4):
    classify(model(x), x).backward()
    for p in model.parameters(): p.grad.data.zero_()
    optimizer.step()  # <-
""", "zero_()\n    optimizer.step()", "neg_()\n    optimizer.step(); model.zero_grad()"),
    "zeroing for one loss what another has left": ("gradients-zeroed-before-step", """
both = actor, critic = nn.ModuleList([mlp(), mlp()])
optimizers = [torch.optim.SGD(part.parameters()) for part in both]
for x in torch.randn(5, 6, 4):
    actor.zero_grad(); classify(actor(x), x).backward()
    both.zero_grad()  # <-
    classify(critic(x), x).backward()
    for optimizer in optimizers: optimizer.step()
""", "both.zero", "critic.zero"),
    "a generator that is never stepped": ("optimizer-never-stepped", """
maker, judge = nn.Linear(4, 4), nn.Linear(4, 3)
of_maker, of_judge = torch.optim.SGD(maker.parameters()), torch.optim.SGD(judge.parameters())
for x in torch.randn(25, 6, 4):
    fit(of_judge, classify(judge(maker(x).detach()), x))
    of_maker.zero_grad()
    classify(judge(maker(x)), x).backward()  # <-
    of_judge.step()
""", "    of_judge.step()", "    of_maker.step()"),
    "a running mean in a layer": ("graph-retained-across-steps", """
class Net(nn.Linear):
    mean = 0
    def forward(self, x):
        scores = super().forward(x)
        self.mean = 0.9 * self.mean + 0.1 * scores.mean(0)  # <-
        return scores
model = Net(4, 3)
train(model, lambda x, step: classify(model(x), x), 30)
""", "scores.mean(0)", "scores.detach().mean(0)"),
    "a new generator for each batch": ("same-batch-every-step", """
def get_batch(step):
    return torch.tensor(np.random.default_rng(0).normal(size=(6, 4)).tolist())  # <-
model = mlp()
train(model, lambda _, step: classify(model(x := get_batch(step)), x))
""", "rng(0)", "rng(step)"),
    "a backbone that is frozen later": ("frozen-batchnorm-updating", """
model = mlp(nn.BatchNorm1d(8))
def loss_of(x, step):
    model[:2].requires_grad_(step < 35)
    return classify(model(x), x)  # <-
train(model, loss_of, 46)
""", "model[:2]", "model[:1]"),
    "pairs that are all alike": ("representation-collapse", """
model = nn.Linear(4, 8)
def loss_of(x, step):
    a, b = model(torch.randn(16, 4)), model(torch.randn(16, 4))
    return F.cosine_embedding_loss(a, b, torch.ones(16))  # <-
train(model, loss_of, 70, torch.optim.Adam(model.parameters(), 0.1))
""", "torch.ones", "-torch.ones"),
    "targets that a sigmoid cannot reach": ("saturated-activation", """
model = mlp()
model[1].bias.data.fill_(8)
train(model, lambda x, step: F.mse_loss(model(x).sigmoid(), torch.full((6, 3), 5.0)), 14)  # <-
""", "5.0", "1.0"),
    "two directions whose width is the batch's size": ("samples-mix-across-batch", SEQUENCE % (
        "nn.RNN(4, 4, bidirectional=True)", "mixed = self.mix(hidden.transpose(0, 1))[1].view(8, 8)  # <-",
        ONE_LABEL,
    ), ".view(8, 8)", ".transpose(0, 1).reshape(8, 8)"),
    "a model that is built anew for each fold": ("parameters-not-in-optimizer", """
model = mlp()
optimizer = torch.optim.SGD(model.parameters())
for fold in range(2):
    train(model, lambda x, step: classify(model(x), x), 7, optimizer)
    model = mlp()
""", "7, optimizer", "7"),
    "a schedule that returns the rate": ("learning-rate-zero", """
model = mlp()
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1e-4 * (1 - n / 99))
for x in torch.randn(9, 6, 4):
    optimizer.zero_grad(); classify(model(x), x).backward()
    optimizer.step()  # <-
    schedule.step()
""", "1 - n", "1 + n"),
    "a prompt in bfloat16": ("updates-round-away", """
model, prompt = mlp().requires_grad_(False), nn.Parameter(torch.ones(4).bfloat16())
train(model, lambda x, step: classify(model(x + prompt), x), 37, torch.optim.Adam([prompt], 1e-4))
""", "1e-4", "2e-2"),
    "prices into an LSTM": ("unnormalised-input", """
model = nn.LSTM(4, 3)
train(model, lambda x, step: classify(model(3000 + x[None])[0][0], x), 3)  # <-
""", "3000 + ", ""),
    "bytes as the targets of a tanh": ("saturated-activation", """
model = mlp()
model[1].bias.data.fill_(8)
train(model, lambda x, step: F.l1_loss(model(x).tanh(), torch.full((6, 3), 255.0)), 14)  # <-
""", "255.0", "1.0"),
    "a data set that ignores the index": ("same-batch-every-step", """
rows = torch.randn(54, 4, device="cpu")
class Rows:
    __len__ = lambda self: 54
    __getitem__ = lambda self, at: rows[3]
model = mlp()
optimizer = torch.optim.SGD(model.parameters())
for x in DataLoader(Rows(), 6):  # <-
    fit(optimizer, classify(model(x := x.to(DEVICE)), x))
""", "rows[3]", "rows[at]"),
    "a new BatchNorm that is never in training mode": ("training-in-eval-mode", """
model = mlp(nn.BatchNorm1d(8)).eval()
train(model, lambda x, step: classify(model(x), x), 9)  # <-
""", "(8))", "(8).requires_grad_(False))"),
    "a layer that applies dropout itself": ("training-in-eval-mode", """
class Net(nn.Linear):
    def forward(self, x):
        return super().forward(F.dropout(x, self.dropout, self.training))
model = Net(4, 3)
model.dropout = 0.1
train(model, lambda x, step: classify(model.train(step < 2)(x), x), 11)  # <-
""", "0.1", "0.0"),
    "a validation before training": ("training-in-eval-mode", """
model = mlp(nn.BatchNorm1d(8)).eval()
with torch.no_grad():
    model(torch.randn(6, 4))
train(model, lambda x, step: classify(model(x), x), 9)  # <-
""", "train(model, ", "train(model.train(), "),
    "a hidden ReLU that has died": ("dead-relu", """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 3)
        self.first.bias.data.fill_(-30)
    def forward(self, x):
        hidden = self.first(x)
        hidden = hidden.relu()  # <-
        return self.second(hidden)
model = Net()
train(model, lambda x, step: classify(model(x := torch.randn(16, 4)), x), 14)
""", "hidden.relu()", "F.leaky_relu(hidden)"),
    "a sigmoid that is stuck on the wrong side": ("saturated-activation", """
model = mlp()
model[1].bias.data.fill_(12)
def loss_of(x, step):
    score = model(x)
    share = torch.sigmoid(score)  # <-
    return (share - 0.3).square().mean()
train(model, loss_of, 14)
""", "share - 0.3", "share - 1.5"),
    "a target branch that is not detached": ("representation-collapse", """
model = nn.Linear(4, 8)
def loss_of(x, step):
    a, b = model(torch.randn(16, 4)), model(torch.randn(16, 4))
    return -F.cosine_similarity(a, b).mean()  # <-
train(model, loss_of, 70, torch.optim.Adam(model.parameters(), 0.1))
""", "-F.cosine_similarity(a, b).mean()", "F.cosine_similarity(a, b).square().mean()"),
    "eval mode after a validation": ("training-in-eval-mode", """
model = mlp(nn.Dropout(0.1))
optimizer = torch.optim.SGD(model.parameters())
for epoch in range(2):
    for x in torch.randn(9, 6, 4):
        fit(optimizer, classify(model(x), x))  # <-
    model.eval()
    print(classify(model(x), x))
""", "for epoch", "model.eval()\nfor epoch"),
    "a frozen backbone of its own": ("frozen-batchnorm-updating", """
backbone, head = mlp(nn.BatchNorm1d(8)).requires_grad_(False), nn.Linear(3, 3)
def loss_of(x, step):
    features = backbone(x)  # <-
    return classify(head(features), x)
train(head, loss_of, 10)
""", "    return", "    backbone[0].weight.data.mul_(0.99)\n    return"),
    "a ReLU on a classifier's scores": ("dead-relu", """
class Net(nn.Linear):
    def forward(self, x):
        scores = super().forward(x)
        scores = scores.relu()  # <-
        return scores
model = Net(4, 3)
model.bias.data[1] = -20
def loss_of(x, step):
    x = torch.randn(32, 4)
    return F.cross_entropy(model(x), x[:, :3].argmax(1).masked_fill(x[:, 3] > 1, -100))
train(model, loss_of, 420)
""", "= -20", "= 3; model.bias.data[::2] = 3"),
    "a rounding on the way to the loss": ("vanishing-gradient", """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(4, 4), nn.Linear(4, 3)
    def forward(self, x):
        code = self.encode(x).tanh() * 4
        code = code.round()  # <-
        return self.decode(code).tanh()
model = Net()
train(model, lambda x, step: classify(model(x), x), 12)
""", "code.round()", "code + (code.round() - code).detach()"),
    "a density that is cut off at 0": ("vanishing-gradient", """
model = mlp(nn.Tanh())
model[2].bias.data[2] = -9
def render(raw):
    density = raw[:, 2:].relu()  # <-
    return (1 - (-density).exp()) * raw[:, :2].sigmoid()
train(model, lambda x, step: F.mse_loss(render(model(x)), x[:, :2].sigmoid()), 12)
""", "= -9", "= 2"),
    "no zeroing behind a layer that starts at 0": ("gradients-not-zeroed", """
model = nn.ModuleDict({"head": nn.Linear(8, 3), "body": nn.Linear(4, 8)})
nn.init.zeros_(model.head.weight)
optimizer = torch.optim.Adam(model.parameters())
for x in torch.randn(6, 6, 4):
    classify(model.head(model.body(x)), x).backward()
    optimizer.step()  # <-
    pass
""", "    pass", "    for item in model.parameters(): item.grad.data.zero_()"),
    "gradients that have all died": ("vanishing-gradient", """
model = mlp()
def loss_of(x, step):
    return (model(x) + 100 * (step > 3)).clamp(-2, 2).sub(x[:, :3]).square().mean() / 10  # <-
train(model, loss_of, 20)
""", "step > 3", "step > 17"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_found(name):
    code, source, _, _ = CASES[name]
    result = watched(SETUP + source)
    found = [(item.code, item.location.line) for item in result.run.findings]
    assert found == [(code, result.line_of("# <-" if "# <-" in source else "# the update"))], result.stderr
    assert result.stderr.count("tensorsight: ") == 1 and result.run.findings[0].fix


@pytest.mark.parametrize("name", CASES)
def test_its_twin_is_quiet(name):
    _, source, fault, mended = CASES[name]
    assert source.count(fault) == 1
    quiet(SETUP + source.replace(fault, mended), same=False)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][0] == "same-batch-every-step"])
def test_a_repeated_batch_is_found_behind_transforms(name):
    code, source, _, _ = CASES[name]
    transforms = "transform = nn.Tanh()\nfor sample in torch.randn(100, 4): transform(sample)\n"
    source = source.replace("model(x", "(transform(torch.ones(4)), model)[1](x")
    assert [item.code for item in watched(SETUP + transforms + source).run.findings] == [code]


def test_the_op_that_stops_a_gradient_is_named_with_what_it_gets():
    (finding,) = watched(SETUP + CASES["a rounding on the way to the loss"][1]).run.findings
    assert re.fullmatch(
        r"the round here gets a gradient of norm 0\.\d+, and passes on 0", finding.evidence["cause"]
    )
    assert "straight through" in finding.fix


@pytest.mark.parametrize("name", ["a sigmoid and a squeeze", "a ReLU on a classifier's scores"])
def test_calls_before_training_do_not_count_as_its_steps(name):
    acting = "actor = mlp()\nwith torch.no_grad():\n    for x in torch.randn(600, 4): actor(x)\n"
    (finding,) = watched(SETUP + acting + CASES[name][1]).run.findings
    assert finding.code == CASES[name][0] and finding.step < 420


OTHER_MODEL = """
other = mlp()
others_optimizer = torch.optim.Adam(other.parameters())
def train_other():
    others_optimizer.zero_grad(); other(torch.randn(6, 4)).square().mean().backward(); others_optimizer.step()
"""
SURROUNDINGS = {
    "after another training": OTHER_MODEL + "for _ in range(70): train_other()\n",
    "in turns with another model": OTHER_MODEL + """
plain_train, plain_fit = train, fit
def train(model, loss_of, *rest):
    plain_train(model, lambda x, step: train_other() or loss_of(x, step), *rest)
def fit(optimizer, loss):
    plain_fit(optimizer, loss); train_other()
""",
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "surroundings"),
    [
        ("clipping scaled gradients", "after another training"),
        ("step without its parentheses", "after another training"),
        ("losses in a list", "after another training"),
        ("a seed in the loop", "after another training"),
        ("a new iterator for each step", "after another training"),
        ("a validation before training", "after another training"),
        ("losses in a list", "in turns with another model"),
        ("attention without a mask", "in turns with another model"),
        ("a reshape in place of a transpose", "in turns with another model"),
        ("a layer that forward builds", "in turns with another model"),
    ],
)
def test_a_fault_is_found_among_other_models(name, surroundings):
    code, source, fault, mended = CASES[name]
    before = SETUP + SURROUNDINGS[surroundings]
    result = watched(before + source)
    assert [(item.code, item.location.line) for item in result.run.findings] == [
        (code, result.line_of("# <-"))
    ]
    quiet(before + source.replace(fault, mended), same=False)


def test_an_optimizer_that_has_stepped_may_later_only_zero():
    later = "for _ in range(120): others_optimizer.zero_grad(); other(torch.randn(6, 4)).sum().backward()"
    quiet(SURROUNDINGS["after another training"] + later)


@pytest.mark.parametrize("name", ["a hidden ReLU that has died", "a bidirectional language model"])
def test_a_fault_is_found_beside_a_penalty_on_the_weights(name):
    penalised = """
plain_train = train
def train(model, loss_of, *rest):
    penalty = lambda: 1e-9 * sum(item.square().sum() for item in model.parameters())
    plain_train(model, lambda x, step: loss_of(x, step) + penalty(), *rest)
"""
    code, source, _, _ = CASES[name]
    assert [item.code for item in watched(SETUP + penalised + source).run.findings] == [code]


def test_a_code_can_be_switched_off_by_an_option_or_a_comment():
    code, source, _, _ = CASES["a sigmoid and a squeeze"]
    assert watched(source, ignore=[code], same=False).run.findings == []
    assert watched(source.replace("# <-", f"# tensorsight: ignore[{code}]"), same=False).run.findings == []
    assert watched(source.replace("# <-", "# tensorsight: ignore[dead-relu]"), same=False).run.findings


def test_a_misspelt_code_is_refused():
    with pytest.raises(ValueError, match=r"'dead_relu', which is no finding's code; try dead-relu"):
        watched("", ignore="dead_relu", same=False)


def test_recording_lines_leaves_anomaly_mode_as_it_was():
    source = CASES["a hidden ReLU that has died"][1] + "print(torch.is_anomaly_check_nan_enabled())\n"
    assert watched(SETUP + source + "print(torch.is_anomaly_enabled())").run.findings


def test_reading_the_graph_recomputes_no_checkpoint():
    quiet("""
        model, calls = mlp(nn.ReLU(), nn.Linear(8, 8), nn.Tanh()), []
        run = lambda x: (calls.append(1), model(x))[1]
        train(model, lambda x, step: checkpoint(run, x, use_reentrant=False).square().mean(), 10)
    """)


def test_each_code_is_documented_with_an_example():
    rows = re.findall(r"^\| (`.*?`) \| (.*?) \|", (ROOT / "docs" / "health.md").read_text(), re.MULTILINE)
    documented = {code for codes, example in rows if example for code in re.findall(r"`(.*?)`", codes)}
    assert documented >= set(HEALTH_CODES)
