import torch
from torch import nn


class Attend(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.project = nn.Linear(width, width)

    def forward(self, x, floor):
        B, T, C = x.shape
        keys = self.project(x)
        scores = keys @ keys.transpose(1, 2) / C
        shifted = scores.abs() + floor
        return shifted.log().sum() / (B * T)


torch.manual_seed(0)
net = Attend(16)
optimizer = torch.optim.SGD(net.parameters(), lr=0.001)
floor = torch.ones(4, 6, 6)
for step in range(3):
    floor[2, 3, 1] = -100.0 if step == 2 else 1.0
    loss = net(torch.randn(4, 6, 16), floor)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
