"""Non-finite values that are deliberate or harmless. None may raise an alarm, or cause a replay."""

import pytest

from tests.capture.scripts import quiet

SCRIPTS = {
    "masked logits as the model's output": """
        class Policy(nn.Linear):
            def forward(self, x):
                return super().forward(x).masked_fill(torch.tensor([False, False, True]), -inf)
        net = Policy(4, 3)
        train(net, lambda x, step: F.cross_entropy(net(x), torch.zeros(6).long()))
        with torch.no_grad():
            net(torch.randn(2, 4)).softmax(-1)
    """,
    "missing targets that are indexed away, in training and validation": """
        net, criterion = mlp(), nn.MSELoss(reduction="none")
        target = torch.tensor([1.0, nan, 0]).expand(6, 3)
        train(net, lambda x, step: F.mse_loss(net(x)[~target.isnan()], target[~target.isnan()]))
        with torch.no_grad():
            for _ in range(3):
                print(criterion(net(torch.randn(6, 4)), target).nanmean())
    """,
    "a teacher whose NaN is replaced": """
        net, teacher = mlp(), mlp()
        def loss_of(x, step):
            with torch.no_grad():
                target = teacher(x / (torch.arange(6) > 0).unsqueeze(1)).nan_to_num(0, 0, 0)
            return F.mse_loss(net(x), target)
        train(net, loss_of)
    """,
    "transforms that pass missing values on to an imputer": """
        class Scale(nn.Module):
            def forward(self, x):
                return x * 2
        scale, net = Scale(), mlp()
        def loss_of(x, step):
            x[0, 0] = nan
            return net(torch.stack([scale(row) for row in x]).nan_to_num()).mean()
        train(net, loss_of)
    """,
    "a metric of an empty class": """
        class Precision(nn.Module):
            def forward(self, out):
                return (out > 1e9).sum() / (out > 1e9).sum()
        net, precision = mlp(), Precision()
        def loss_of(x, step):
            out = net(x)
            print(precision(out).item(), out[:0].mean().item())
            return out.mean()
        train(net, loss_of)
    """,
    "a loss term that is left out when it is NaN": """
        net = mlp()
        def loss_of(x, step):
            out = net(x)
            extra = F.cross_entropy(out, torch.full((6,), -100))
            return out.mean() + (0 if extra.isnan() else extra)
        train(net, loss_of)
    """,
    "buffers that start at infinity, or are reset to it": """
        class Range(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("best", torch.tensor(inf))
                self.register_buffer("low", torch.zeros(8))
            def forward(self, h):
                self.low.copy_(torch.minimum(self.low, h.detach().amin(0)))
                if self.resets:
                    self.low.fill_(inf)
                return h
        net = mlp(Range())
        def loss_of(x, step):
            net[1].resets = step % 3 == 2
            return net(x).mean()
        train(net, loss_of)
    """,
    "a mask that is cached in a buffer on demand": """
        class Cached(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mask", torch.zeros(1))
            def forward(self, h):
                if self.mask.dim() == 1:
                    self.mask = torch.full((6, 8), -inf).triu(1)
                return (h + self.mask).softmax(-1)
        net = mlp(Cached())
        train(net, lambda x, step: net(x).square().mean())
    """,
    "a mask made by log(0) and cached": """
        class Cached(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mask", None)
            def forward(self, h):
                if self.mask is None:
                    self.mask = torch.ones(6, 8).tril().log()
                return (h + self.mask).softmax(-1)
        net = mlp(Cached())
        train(net, lambda x, step: net(x).square().mean())
    """,
    "an output that is padded with NaN or infinity on purpose": """
        class Distances(nn.Linear):
            def forward(self, x):
                out = super().forward(x)
                return F.pad(out, (0, 1), value=nan), torch.cdist(out, out).fill_diagonal_(inf)
        net = Distances(4, 3)
        with torch.no_grad():
            for _ in range(3):
                net(torch.randn(6, 4))
    """,
    "a hook that cleans the gradient": """
        net = mlp()
        def loss_of(x, step):
            out = net(x) * 0
            out.register_hook(lambda grad: grad.nan_to_num(0, 0, 0))
            return out.square().sum().sqrt()
        train(net, loss_of)
    """,
    "gradients whose norm overflows though no element does": """
        net = mlp()
        optimizer = torch.optim.SGD(net.parameters(), lr=1e-35)
        train(net, lambda x, step: net(x).sum() * 1e30, optimizer=optimizer)
    """,
    "float16 whose sums overflow": """
        net = nn.Linear(4, 512).half()
        with torch.no_grad():
            net(torch.full((64, 4), 3000.0).half())
    """,
    "a GradScaler with accumulation and a fused optimizer": """
        net = mlp()
        optimizer = torch.optim.Adam(net.parameters(), fused=True)
        scaler = torch.amp.GradScaler(DEVICE, 2.0**22, growth_interval=2)
        for step in range(24):
            with torch.autocast(DEVICE, dtype=torch.float16):
                loss = net(torch.randn(6, 4)).float().square().mean()
            (scaler.scale(loss) / 2).backward()
            if step % 2:
                scaler.step(optimizer); scaler.update(); optimizer.zero_grad()
    """,
    "a GradScaler that recovers below a scale of 1": """
        net = mlp()
        optimizer, scaler = torch.optim.Adam(net.parameters()), torch.amp.GradScaler(DEVICE, 4.0)
        for step in range(12):
            with torch.autocast(DEVICE, dtype=torch.float16):
                loss = net(torch.randn(6, 4)).float().sum() * 1e5
            optimizer.zero_grad()
            scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()
        assert 0.001 < scaler.get_scale() < 1
    """,
    "a parameter that holds -inf for forbidden transitions": """
        net = mlp()
        net.forbidden = nn.Parameter(torch.tensor([0.0, 0.0, -inf]))
        optimizer = torch.optim.Adam(net.parameters())
        train(net, lambda x, step: (net(x) + net.forbidden).logsumexp(1).mean(), optimizer=optimizer)
    """,
    "a parameter with -inf in a large model, updated by hand": """
        net = nn.Sequential(nn.Linear(4, 600), nn.Linear(600, 600), nn.Linear(600, 3))
        net.forbidden = nn.Parameter(torch.tensor([0.0, 0.0, -inf]))
        net.unused = nn.Parameter(torch.full((3,), nan))
        loss_of = lambda x, step: (net(x) + net.forbidden).logsumexp(1).mean()
        train(net, loss_of, steps=3)
        for step in range(3):
            loss_of(torch.randn(6, 4), step).backward()
            with torch.no_grad():
                net.forbidden -= 0.01 * net.forbidden.grad
    """,
    "an unrelated error while a mask and missing data are in sight": """
        net, mask, data = mlp(), torch.full((3,), -inf), torch.tensor([nan])
        out = net(torch.randn(6, 4))
        try:
            raise KeyError("caught")
        except KeyError:
            out.sum().backward()
    """,
    "a metric with a score for each class": """
        class MeanIoU(nn.Module):
            def forward(self, guess, truth):
                classes = torch.arange(5)[:, None]
                return ((guess == classes) & (truth == classes)).sum(1) / (truth == classes).sum(1)
        net, metric = mlp(), MeanIoU()
        with torch.no_grad():
            for x in torch.randn(3, 6, 4):
                print(metric(net(x).argmax(1), torch.arange(6) % 3).nanmean())
    """,
    "a model that hands back its input, or a cache that is yet to be filled": """
        class Imputing(nn.Linear):
            def forward(self, x):
                self.cache[0] = super().forward(x.nan_to_num())[0]
                return self.cache, x
        net = Imputing(4, 3)
        net.cache = torch.full((9, 3), nan)
        with torch.no_grad():
            for _ in range(3):
                net(torch.full((2, 4), nan))
    """,
    "validation losses that are replaced, and statistics beside a loss": """
        class Loss(nn.Module):
            def forward(self, out):
                return out.square().mean(), out[:0].mean()
        net, with_statistics, criterion = mlp(), Loss(), nn.CrossEntropyLoss()
        with torch.no_grad():
            for label in (0, -100, 1):
                out = net(torch.randn(6, 4))
                print(with_statistics(out), criterion(out, torch.full((6,), label)).nan_to_num())
                print(F.l1_loss(out[0, :1], torch.tensor([nan]), reduction="none"))
    """,
    "a gradient penalty whose scaled gradients overflow": """
        net = mlp(nn.Tanh())
        optimizer, scaler = torch.optim.AdamW(net.parameters()), torch.amp.GradScaler(DEVICE, 2.0**20)
        for step in range(10):
            with torch.autocast(DEVICE, dtype=torch.float16):
                loss = net(torch.randn(6, 4)).float().square().mean()
            scaled = torch.autograd.grad(scaler.scale(loss), list(net.parameters()), create_graph=True)
            loss = loss + sum((item / scaler.get_scale()).square().sum() for item in scaled)
            optimizer.zero_grad()
            scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()
    """,
    "costs that are infinite where a move is forbidden": """
        class Costs(nn.Linear):
            def forward(self, x, forbidden):
                return super().forward(x) + forbidden
        with torch.no_grad():
            Costs(4, 3)(torch.randn(3, 4), torch.tensor([0, 0, inf])).argmin(1)
    """,
    "a fully masked row that is zeroed after the softmax": """
        net, hidden = mlp(), (torch.arange(6) == 0)[:, None]
        weights = lambda x: net(x).masked_fill(hidden, -inf).softmax(-1).masked_fill(hidden, 0)
        train(net, lambda x, step: weights(x)[:, 0].sum())
    """,
    "a replay buffer that is mostly unwritten, and a target network": """
        net, memory = mlp(), torch.full((64, 4), nan)
        target, optimizer = copy.deepcopy(net).requires_grad_(False), torch.optim.Adam(net.parameters())
        for step in range(9):
            memory[step] = torch.randn(4)
            batch = (memory / 2)[torch.randint(step + 1, (4,))]
            best = target(batch).masked_fill(torch.arange(3) > 1, -inf).amax(1)
            optimizer.zero_grad(); F.smooth_l1_loss(net(batch)[:, 0], best).backward(); optimizer.step()
            for slow, fast in zip(target.parameters(), net.parameters()):
                slow.data.copy_(0.9 * slow.data + 0.1 * fast.data)
    """,
    "attention's fast path in evaluation": """
        layer = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2).eval()
        padding = torch.tensor([[False, False, True], [False, True, True]])
        with torch.no_grad():
            outs = [layer(torch.randn(2, 3, 4), src_key_padding_mask=padding) for _ in range(3)]
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_stays_quiet(name):
    quiet(SCRIPTS[name], health=False)


def test_a_healthy_step_is_never_replayed():
    result = quiet(
        """
        import os
        class Talk(nn.Module):
            def forward(self, h):
                os.environ["CALLS"] += "."
                return h
        os.environ["CALLS"] = ""
        net = mlp(Talk())
        optimizer, scaler = torch.optim.Adam(net.parameters()), torch.amp.GradScaler(DEVICE, 2.0**24)
        for step in range(12):
            with torch.autocast(DEVICE, dtype=torch.float16):
                loss = net(torch.randn(6, 4)).float().sum()
            optimizer.zero_grad()
            scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()
        calls = len(os.environ.pop("CALLS"))
        """
    )
    assert result.names["calls"] == 12
