import math
from dataclasses import dataclass, field

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass(frozen=True)
class Cfg:
    steps: int = 50
    size: int = 16
    mults: list = field(default_factory=lambda: [1, 2, 4])
    base: int = 8

    @property
    def tdim(self):
        return self.base * 4


def temb(t, dim):
    half = dim // 2
    freqs = torch.exp(-math.log(10000) * torch.arange(half, dtype=torch.float32) / half)
    args = t[:, None].float() * freqs[None]
    emb = torch.cat([args.cos(), args.sin()], dim=-1)
    return emb


def extract(a, t, shape):
    b, *_ = t.shape
    out = a.gather(-1, t)
    return out.reshape(b, *(1,) * (len(shape) - 1))


class UNet(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.c = c
        ch = [c.base * m for m in c.mults]
        self.inp = nn.Conv2d(3, ch[0], 3, padding=1)
        self.t = nn.Linear(c.tdim, ch[0])
        self.down = nn.ModuleList([nn.Conv2d(a, b, 4, 2, 1) for a, b in zip(ch[:-1], ch[1:])])
        self.up = nn.ModuleList(
            [
                nn.ModuleDict({"up": nn.ConvTranspose2d(b, a, 2, 2), "mix": nn.Conv2d(2 * a, a, 1)})
                for a, b in reversed(list(zip(ch, ch[1:])))
            ]
        )
        self.out = nn.Conv2d(ch[0], 3, 1)

    def forward(self, x, t):
        h = self.inp(x) + self.t(temb(t, self.c.tdim))[..., None, None]
        skips = []
        for d in self.down:
            skips.append(h)
            h = d(h)
        for u in self.up:
            h = u["up"](h)
            skip = skips.pop()
            h = u["mix"](torch.cat((h, skip), 1))
        return self.out(h)


c = Cfg()
betas = torch.linspace(0.0001, 0.02, c.steps)
ac = torch.cumprod(1 - betas, axis=0)
prev = F.pad(ac[:-1], (1, 0), value=1.0)
net = UNet(c)
x0 = torch.randn(4, 3, c.size, c.size)
t = torch.randint(0, c.steps, (x0.shape[0],)).long()
xt = extract(ac.sqrt(), t, x0.shape) * x0
x = torch.randn((2, 3, c.size, c.size))
frames = [x]
with torch.no_grad():
    for i in reversed(range(c.steps)):
        tt = torch.full((2,), i, dtype=torch.long)
        eps = net(x, tt)
        noise = torch.randn_like(x) if i > 0 else 0
        x = x - betas[i] * eps + betas[i].sqrt() * noise
        if i % 10 == 0:
            frames.append(x)
movie = torch.stack(frames, dim=1)
