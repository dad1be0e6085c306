import torch
from torch import nn

head = nn.Linear(2048, 10)
features = nn.Conv2d(3, 8, 3, stride=2)(torch.randn(4, 3, 32, 32))
flat = features.flatten(1)
