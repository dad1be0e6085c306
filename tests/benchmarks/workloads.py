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

    def loss(self):
        return nn.functional.cross_entropy(self.model(self.inputs), self.targets)

    def step(self, batches=1):
        self.optimizer.zero_grad()
        kind = self.inputs.device.type
        for _ in range(batches):
            with torch.autocast(kind, self.autocast) if self.autocast else contextlib.nullcontext():
                loss = self.loss()
            loss.backward()
        self.optimizer.step()
        return loss


class Unrolled(Workload):
    """A model that is called once for each position, as a recurrent cell is."""

    def loss(self):
        state, loss = None, 0
        for inputs, targets in zip(self.inputs, self.targets, strict=True):
            scores, state = self.model(inputs, state)
            loss = loss + nn.functional.cross_entropy(scores, targets)
        return loss


class Integrated(Workload):
    """A neural ODE, by Kutta's 3/8 rule: a few calls of a small model among many small ops."""

    def loss(self):
        y, size = self.inputs, 0.1
        for _ in range(20):
            slopes = []
            for weights in (), (1 / 3,), (-1 / 3, 1), (1, -1, 1):
                slopes.append(
                    self.model(y + size * sum(map(torch.mul, slopes, weights), torch.zeros_like(y)))
                )
            y = y + size * sum(map(torch.mul, slopes, (1 / 8, 3 / 8, 3 / 8, 1 / 8)))
            y = y / (y.square().mean(1, keepdim=True) + 1).sqrt()
        return nn.functional.mse_loss(y, self.targets)


class Cell(nn.Module):
    def __init__(self, vocabulary, width):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary)
        self.cell = nn.GRUCell(width, width)

    def forward(self, tokens, state):
        state = self.cell(self.embed(tokens), state)
        return self.head(state), state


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


def rnn(length=30, batch=32, vocabulary=100, width=100):
    tokens = torch.randint(vocabulary, (length, batch))
    return Unrolled(Cell(vocabulary, width), tokens, tokens.roll(-1, 0))


def ode(batch=32, width=50):
    field = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 2))
    return Integrated(field, torch.randn(batch, 2), torch.randn(batch, 2))
