"""Too many sigmoids starve the first layers, and a warm-up that never ends blows up the last."""

import time

import torch
from torch import nn


class Stage(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.act = nn.Sigmoid()

    def forward(self, x):
        return self.act(self.linear(x))


class Regressor(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.embed = nn.Linear(8, width)
        self.stages = nn.Sequential(*(Stage(width) for _ in range(depth)))
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1))

    def forward(self, x):
        return self.head(self.stages(self.embed(x)))


torch.manual_seed(0)
model = Regressor(width=64, depth=12)
optimizer = torch.optim.SGD(model.parameters(), lr=0.002)
warm_up = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=1.06)
for _ in range(200):
    x = torch.randn(256, 8)
    loss = nn.functional.mse_loss(model(x), 3 + x[:, :1] / 4)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    warm_up.step()
    if not loss.isfinite():
        break
    time.sleep(0.4)  # as a larger model would take, which leaves time to sample every step
