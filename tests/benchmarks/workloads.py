"""The training steps that the cost of watching is measured on."""

import contextlib
from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Workload:
    model: nn.Module
    inputs: torch.Tensor
    targets: torch.Tensor
    autocast: torch.dtype | None = None

    def on(self, device):
        self.model, self.inputs, self.targets = (
            item.to(device) for item in (self.model, self.inputs, self.targets)
        )
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)
        return self

    def step(self, batches=1):
        self.optimizer.zero_grad()
        kind = self.inputs.device.type
        for _ in range(batches):
            with torch.autocast(kind, self.autocast) if self.autocast else contextlib.nullcontext():
                loss = nn.functional.cross_entropy(self.model(self.inputs), self.targets)
            loss.backward()
        self.optimizer.step()
        return loss


def transformer(width=256, heads=4, depth=4, vocabulary=512, length=128, batch=8, autocast=None):
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, batch_first=True)
    blocks = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
    model = nn.Sequential(
        nn.Embedding(vocabulary, width), blocks, nn.Linear(width, vocabulary), nn.Flatten(0, 1)
    )
    tokens = torch.randint(vocabulary, (batch, length))
    return Workload(model, tokens, tokens.roll(1, 1).flatten(), autocast)


def gpt2_sized():
    return transformer(768, 12, 12, 50304, 1024, 8, torch.bfloat16)


def cnn(batch=32):
    stages = [
        nn.Sequential(
            nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(True), nn.MaxPool2d(2)
        )
        for before, after in ((3, 32), (32, 64), (64, 128))
    ]
    model = nn.Sequential(*stages, nn.Flatten(), nn.Linear(2048, 10))
    return Workload(model, torch.randn(batch, 3, 32, 32), torch.randint(10, (batch,)))


def mlp(depth=6, width=64):
    model = nn.Sequential(*[part for _ in range(depth) for part in (nn.Linear(width, width), nn.ReLU())])
    return Workload(model, torch.randn(32, width), torch.randint(width, (32,)))
