"""Trains until a file named `spoil` appears, and then meets a NaN."""

import os
import time

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed = nn.Linear(5, width)
        self.head = nn.Linear(width, 1)

    def forward(self, x, floor):
        hidden = self.embed(x).view(x.shape[0], 4, -1)
        energy = torch.log(hidden.square() + floor)
        return self.head(energy.flatten(1))


net = Net(32)
optimizer = torch.optim.SGD(net.parameters(), lr=0.001)
batch = torch.randn(8, 5)
for _ in range(20_000):
    spoil = os.path.exists("spoil")
    loss = net(batch, -100.0 if spoil else 1.0).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if spoil:
        break
    time.sleep(0.05)
