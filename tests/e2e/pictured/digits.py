import torch
from torch import nn


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3)
        self.conv2 = nn.Conv2d(32, 64, 3)
        self.head = nn.Linear(12544, 10)

    def forward(self, images):
        edges = self.conv1(images).relu()
        parts = self.conv2(edges).relu()
        flat = torch.max_pool2d(parts, 2).flatten(1)
        return self.head(flat)


scores = Digits()(torch.randn(16, 1, 28, 28))
