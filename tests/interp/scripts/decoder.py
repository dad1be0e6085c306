from dataclasses import dataclass
from typing import Optional

import torch
import torch.nn as nn
import torch.nn.functional as F


@dataclass
class Args:
    dim: int = 32
    n_heads: int = 4
    n_kv: Optional[int] = 2
    hidden: Optional[int] = None
    max_len: int = 24

    def __post_init__(self):
        if self.hidden is None:
            self.hidden = 16 * ((int(2 * 4 * self.dim / 3) + 15) // 16)


def freqs(dim, end):
    f = 1.0 / 10000 ** (torch.arange(0, dim, 2)[: dim // 2].float() / dim)
    f = torch.outer(torch.arange(end), f)
    return torch.polar(torch.ones_like(f), f)


def rope(x, fc):
    xc = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    shape = [d if i in (1, xc.ndim - 1) else 1 for i, d in enumerate(xc.shape)]
    out = torch.view_as_real(xc * fc.view(*shape)).flatten(3)
    return out.type_as(x)


class Attn(nn.Module):
    def __init__(self, a):
        super().__init__()
        self.h, self.kv, self.d = (a.n_heads, a.n_kv or a.n_heads, a.dim // a.n_heads)
        self.wq, self.wk = (nn.Linear(a.dim, a.dim), nn.Linear(a.dim, self.kv * self.d))
        self.cache = None

    def forward(self, x, fc):
        b, t, _ = x.shape
        q = rope(self.wq(x).view(b, t, self.h, self.d), fc)
        k = rope(self.wk(x).view(b, t, self.kv, self.d), fc)
        if self.cache is not None:
            k = torch.cat([self.cache, k], 1)
        self.cache = k.detach()
        k = k.repeat_interleave(self.h // self.kv, dim=2)
        q, k = (z.transpose(1, 2) for z in (q, k))
        o = F.scaled_dot_product_attention(q, k, k)
        return o.transpose(1, 2).contiguous().view(b, t, -1)


class MoE(nn.Module):
    def __init__(self, a, n=3):
        super().__init__()
        self.gate = nn.Linear(a.dim, n)
        self.experts = nn.ModuleList(
            [
                nn.Sequential(nn.Linear(a.dim, a.hidden), nn.SiLU(inplace=True), nn.Linear(a.hidden, a.dim))
                for _ in range(n)
            ]
        )

    def forward(self, x):
        flat = x.view(-1, x.shape[-1])
        w, idx = torch.topk(self.gate(flat).softmax(-1), 2)
        w /= w.sum(dim=-1, keepdim=True)
        out = torch.zeros_like(flat)
        for i, e in enumerate(self.experts):
            rows, slot = torch.where(idx == i)
            out[rows] += w[rows, slot, None] * e(flat[rows])
        return out.view_as(x)


a = Args()
attn, moe, emb = (Attn(a), MoE(a), nn.Embedding(50, a.dim))
fc = freqs(a.dim // a.n_heads, a.max_len)
tokens = torch.tensor([[1, 2, 3, 4, 5]])
pos = 0
with torch.inference_mode():
    cur = tokens
    while tokens.size(1) < 20:
        h = moe(attn(emb(cur), fc[pos : pos + cur.size(1)]))
        logits = h[:, [-1], :] @ emb.weight.T
        sl, si = torch.sort(logits[:, 0], descending=True)
        cum = sl.softmax(-1).cumsum(-1)
        pos += cur.size(1)
        cur = si.gather(-1, torch.multinomial(cum, 1))
        tokens = torch.cat([tokens, cur], -1)
done = tokens[0]
