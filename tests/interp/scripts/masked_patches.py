import io
import random

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from einops import repeat


class MAE(nn.Module):
    def __init__(self, img=32, p=8, dim=24, ratio=0.75):
        super().__init__()
        self.p, self.ratio = (p, ratio)
        self.proj = nn.Conv2d(3, dim, p, p)
        self.pos = nn.Parameter(torch.zeros(1, (img // p) ** 2 + 1, dim))
        self.cls = nn.Parameter(torch.zeros(1, 1, dim))
        self.enc = nn.TransformerEncoder(nn.TransformerEncoderLayer(dim, 4, 32, batch_first=True), 2)
        self.head = nn.Linear(dim, p * p * 3)

    def forward(self, imgs):
        x = self.proj(imgs).flatten(2).transpose(1, 2) + self.pos[:, 1:]
        N, L, D = x.shape
        keep = int(L * (1 - self.ratio))
        ids = torch.argsort(torch.rand(N, L), dim=1)
        restore = ids.argsort(1)
        x = torch.gather(x, 1, ids[:, :keep].unsqueeze(-1).repeat(1, 1, D))
        x = torch.cat((repeat(self.cls, "1 1 d -> b 1 d", b=N), x), 1)
        x = self.enc(x)
        full = torch.cat([x[:, 1:], x.new_zeros(N, L - keep, D)], 1)
        pred = self.head(full)
        h = w = int(pred.shape[1] ** 0.5)
        img = torch.einsum("nhwpqc->nchpwq", pred.reshape(N, h, w, self.p, self.p, 3)).reshape(
            N, 3, h * self.p, -1
        )
        return img


out = MAE()(torch.randn(2, 3, 32, 32))
k = int(np.ceil(np.sqrt(out.shape[-1])))
z = torch.zeros(k, int(np.log2(64)), round(3.6), np.int64(3))
z1, z2 = (F.normalize(torch.randn(8, 5), dim=1), torch.randn(8, 5))
zz = torch.cat([z1, z2])
sim = F.cosine_similarity(zz.unsqueeze(1), zz.unsqueeze(0), dim=2)
eye = torch.eye(16, dtype=torch.bool)
neg = sim[~eye].view(16, -1)
pos = torch.cat([sim.diag(8), sim.diag(-8)])
iu = torch.triu_indices(8, 8, 1)


def acc(output, target, topk=(1, 3)):
    maxk = max(topk)
    _, pred = output.topk(maxk, 1, True, True)
    pred = pred.t()
    correct = pred.eq(target.view(1, -1).expand_as(pred))
    res = []
    for k in topk:
        ck = correct[:k].reshape(-1).float().sum(0, keepdim=True)
        res.append(ck.mul_(100.0 / target.size(0)))
    return res


a1, a3 = acc(z1, torch.randint(5, (8,)))
i = random.randint(0, 8)
crop = out[:, :, i : i + 16, i : i + 16]
top = torch.randint(0, 8, (1,)).item()
crop2 = out[..., top : top + 20, :]
buf = torch.empty(0, 5)
for _ in range(3):
    buf = torch.cat([buf, z1])
f = io.BytesIO()
torch.save(z1, f)
f.seek(0)
step = 0
while step < 500:
    noise = torch.randn(3, 5)
    step += 1
