import copy
from typing import NamedTuple

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import (
    DataLoader,
    Dataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)


class Batch(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor


CONFIG = {"model": {"width": 16, "depth": 3, "act": "GELU"}, "data": {"n": 50, "bs": 16, "dim": 7}}


class Tab(Dataset):
    def __init__(self, n, dim, transform=None):
        self.X = np.random.rand(n, dim).astype("float32")
        self.y = np.random.randint(0, 3, size=n)
        self.transform = transform

    def __len__(self):
        return self.X.shape[0]

    def __getitem__(self, i):
        x = self.X[i]
        if self.transform:
            x = self.transform(x)
        return {"x": x, "y": self.y[i], "id": f"row{i}"}


def make(width, depth, act, d_in=7):
    net = nn.Sequential()
    for i in range(depth):
        net.add_module(f"fc{i}", nn.Linear(d_in if i == 0 else width, width))
        net.add_module(f"act{i}", getattr(nn, act)())
    net.append(nn.Linear(width, 3))
    return net


class Trainer:
    def __init__(self, model, loaders):
        self.model, self.loaders = (model, loaders)
        self.opt = torch.optim.AdamW(model.parameters())
        self.sched = torch.optim.lr_scheduler.StepLR(self.opt, 1)
        self.history = {"train": [], "val": []}

    def step(self, batch):
        batch = {k: v.to("cpu") for k, v in batch.items() if torch.is_tensor(v)}
        x, y = (batch["x"], batch["y"])
        logits = self.model(x)
        loss = F.cross_entropy(logits, y)
        return (logits, loss)

    def fit(self, epochs):
        for e in range(epochs):
            for phase in ("train", "val"):
                self.model.train(phase == "train")
                seen, running = ([], 0.0)
                for batch in self.loaders[phase]:
                    with torch.set_grad_enabled(phase == "train"):
                        logits, loss = self.step(batch)
                    _, preds = torch.max(logits, 1)
                    running += torch.sum(preds == batch["y"].data)
                    seen.extend(preds.cpu().numpy())
                self.history[phase].append(running / len(self.loaders[phase].dataset))
                allp = torch.tensor(seen)
        curve = torch.stack(self.history["val"])
        return copy.deepcopy(self.model)


d = CONFIG["data"]
loaders = {p: DataLoader(Tab(d["n"] if p == "train" else 10, d["dim"]), d["bs"]) for p in ["train", "val"]}
best = Trainer(make(**CONFIG["model"]), loaders).fit(3)
b = next(iter(loaders["train"]))
feat = best[:-1](b["x"])
acts = {}


def hook(name):

    def fn(m, i, o):
        acts[name] = o.detach()

    return fn


best.fc1.register_forward_hook(hook("fc1"))
out = best(b["x"])
a = acts["fc1"]
pairs = [Batch(torch.randn(3), torch.tensor(1)) for _ in range(9)]
for bt in DataLoader(pairs, batch_size=3):
    bx = bt.x
ds = TensorDataset(torch.randn(40, 2), torch.zeros(40))
for u, v in DataLoader(ds, batch_size=8, sampler=WeightedRandomSampler(torch.ones(40), 24)):
    u2 = u * 2
for u, v in DataLoader(ds, batch_size=8, sampler=SubsetRandomSampler(list(range(20)))):
    u3 = u * 2
for u, v in DataLoader(Subset(ds, range(10)), batch_size=5):
    u4 = u * 2
allx, ally = ds[:]
row, lab = ds[0]
