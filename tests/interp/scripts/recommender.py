import enum
import math
import random
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn as nn
from torch.utils.data import DataLoader


class Pool(enum.Enum):
    MEAN = "mean"
    MAX = "max"


cfg = SimpleNamespace(cards={"user": 20, "item": 30, "hour": 24}, k=6, pool=Pool.MEAN)


class FM(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.embs = nn.ModuleDict({n: nn.Embedding(c, cfg.k) for n, c in cfg.cards.items()})
        self.small = nn.ModuleList([nn.Embedding(c, min(50, (c + 1) // 2)) for c in cfg.cards.values()])
        self.mlp = nn.Linear(sum((e.embedding_dim for e in self.small)), 1)
        self.offsets = np.array((0, *np.cumsum(list(cfg.cards.values()))[:-1]), dtype=np.int64)
        self.pool = cfg.pool

    def forward(self, **ids):
        e = torch.stack([emb(ids[n]) for n, emb in self.embs.items()], 1)
        cat = torch.stack(list(ids.values()), 1)
        shifted = cat + cat.new_tensor(self.offsets).unsqueeze(0)
        deep = torch.cat([m(cat[:, i]) for i, m in enumerate(self.small)], 1)
        match self.pool:
            case Pool.MEAN:
                p = e.mean(1)
            case _:
                p = e.amax((1, 2))
        rows, cols = zip(*[(i, j) for i in range(3) for j in range(i + 1, 3)])
        pair = e[:, rows] * e[:, cols]
        return self.mlp(deep).squeeze() + p.sum(-1)


rows = [{n: random.randrange(c) for n, c in cfg.cards.items()} for _ in range(25)]
fm = FM(cfg)
for batch in DataLoader(rows, batch_size=10, drop_last=True):
    s = fm(**batch)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        for _ in range(12):
            yield (torch.randn(4), random.random())


for x, y in DataLoader(Stream(), batch_size=4):
    z = x * y[:, None]


def batches(X, n):
    for i in range(0, len(X), n):
        yield X[i : i + n]


for chunk in batches(torch.randn(1000, 3), 64):
    c = chunk @ chunk.T


def forever():
    while True:
        yield torch.randn(2, 7)


gen = forever()
for _ in range(3):
    g = next(gen)
try:
    w = torch.load("missing.pt")
except FileNotFoundError:
    w = torch.ones(3, 3)
A = np.random.rand(6, 4)
U, s, Vt = np.linalg.svd(A, full_matrices=False)
u = torch.tensor(U * s)
cov = torch.tensor(np.cov(A.T))
inv = torch.tensor(np.linalg.inv(A.T @ A))
rep = torch.tensor(np.delete(A, 0, axis=1))
f32 = torch.from_numpy(np.float32(A))
tri = torch.tensor(np.triu(np.ones((1, 4, 4)), k=1).astype("uint8")) == 0
sig = torch.tensor(np.abs(np.fft.rfft(A, axis=0)))
ch = torch.tensor(np.random.choice(10, 4, p=np.ones(10) / 10))
cl = torch.tensor(np.take_along_axis(A, A.argsort(1), 1))
li = torch.tensor([[pos / np.power(10000, 2 * (j // 2) / 8) for j in range(8)] for pos in range(200)])
idx = torch.tensor(np.indices((3, 4)))
le = torch.tensor(A.tolist())
sc = torch.tensor(A.mean())
n = A.shape[0] - np.sum([1, 2])
k = torch.zeros(max(1, int(A.shape[0] * 0.3)), math.ceil(7 / 2), 2**3)
