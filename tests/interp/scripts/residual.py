import copy
import itertools
import math
from collections import OrderedDict
from functools import partial

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset


class Block(nn.Module):
    expansion = 2

    def __init__(self, i, o, stride=1, norm=partial(nn.GroupNorm, 2)):
        super().__init__()
        self.body = nn.Sequential(
            OrderedDict(
                [
                    ("c", nn.Conv2d(i, o * self.expansion, 3, stride, 1)),
                    ("n", norm(o * self.expansion)),
                    ("r", nn.ReLU(True)),
                ]
            )
        )
        self.short = nn.Sequential()
        if stride != 1 or i != self.expansion * o:
            self.short = nn.Conv2d(i, o * self.expansion, 1, stride)

    def forward(self, x):
        out = self.body(x)
        out = out + self.short(x)
        return out


class Net(nn.Module):
    def __init__(self, block, counts, shape=(3, 20, 20)):
        super().__init__()
        self.planes = 4
        self.stem = nn.Conv2d(shape[0], 4, 3)
        for i, n in enumerate(counts):
            setattr(self, "layer%d" % (i + 1), self._make(block, 4 << i, n, 2 if i else 1))
        self.n = len(counts)
        with torch.no_grad():
            dummy = self.features(torch.zeros(1, *shape))
        self.fc = nn.Linear(int(np.prod(dummy.size())), 5)
        self.aux = nn.LazyLinear(2)
        for m in self.modules():
            if isinstance(m, nn.Conv2d):
                m.weight.data.normal_(0, math.sqrt(2.0 / m.out_channels))

    def _make(self, block, planes, n, stride):
        layers = []
        for s in [stride] + [1] * (n - 1):
            layers.append(block(self.planes, planes, s))
            self.planes = planes * block.expansion
        return nn.Sequential(*layers)

    def features(self, x):
        x = self.stem(x)
        for i in range(self.n):
            x = getattr(self, f"layer{i + 1}")(x)
        return F.avg_pool2d(x, x.size()[2:])

    def forward(self, x):
        f = torch.flatten(self.features(x), 1)
        return {"logits": self.fc(f), "aux": self.aux(f)}


net = Net(Block, [2, 1, 1])
ds = TensorDataset(torch.randn(22, 3, 20, 20), torch.randint(5, (22,)))
loader = DataLoader(ds, 8)
scaler = torch.amp.GradScaler(enabled=False)
probs, ys = ([], [])
bar = enumerate(loader)
for i, data in bar:
    x, y = (data[0], data[1])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        out = net(x)["logits"]
        loss = F.cross_entropy(out, y)
    scaler.scale(loss).backward()
    probs.append(out.float().softmax(1).detach())
    ys += y.tolist()
P = torch.cat(probs)
Y = torch.tensor(ys)
cm = torch.zeros(5, 5, dtype=torch.int64)
for t, p in zip(Y, P.argmax(1)):
    cm[t, p] += 1
    row = cm[t]
it = iter(loader)
x, y = next(it)
x.requires_grad = True
net(x)["aux"].sum().backward()
adv = (x + 0.1 * x.grad.sign()).clamp(0, 1)
sal, _ = x.grad.data.abs().max(dim=1)
for x, y in itertools.islice(itertools.cycle(loader), 4):
    x = x.to(memory_format=torch.channels_last)
for name, p in net.named_parameters():
    if "fc" in name and p.dim() > 1:
        mask = p.abs() > p.abs().flatten().quantile(0.5)
sd = net.state_dict()
fcw = sd["fc.weight"]
avg = {k: torch.stack([sd[k], sd[k]]).mean(0) for k in sd}
b = avg["stem.bias"]
for p in net.fc.parameters():
    p.requires_grad = False
frozen = net.fc(torch.ones(1, net.fc.in_features))
ema = copy.deepcopy(net).eval().double()
e = ema(x.double())["logits"]
