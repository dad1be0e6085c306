import random

import torch
import torch.nn as nn


class Attn(nn.Module):
    def __init__(self, h):
        super().__init__()
        self.W, self.v = (nn.Linear(2 * h, h), nn.Parameter(torch.rand(h)))

    def forward(self, hid, enc):
        L = enc.shape[0]
        hid = hid.repeat(L, 1, 1).transpose(0, 1)
        enc = enc.permute(1, 0, 2)
        energy = torch.tanh(self.W(torch.cat((hid, enc), 2)))
        scores = energy @ self.v
        ctx = torch.bmm(scores.softmax(1).unsqueeze(1), enc)
        return ctx


class S2S(nn.Module):
    def __init__(self, V, h):
        super().__init__()
        self.emb, self.enc, self.dec = (nn.Embedding(V, h), nn.GRU(h, h), nn.GRU(2 * h, h))
        self.attn, self.out = (Attn(h), nn.Linear(h, V))

    def forward(self, src, trg, ratio=0.5):
        enc, hid = self.enc(self.emb(src))
        outputs = torch.zeros(trg.shape[0], trg.shape[1], self.out.out_features)
        inp = trg[0]
        for t in range(1, len(trg)):
            e = self.emb(inp.unsqueeze(0))
            ctx = self.attn(hid, enc).transpose(0, 1)
            o, hid = self.dec(torch.cat([e, ctx], 2), hid)
            logits = self.out(o.squeeze(0))
            outputs[t] = logits
            inp = trg[t] if random.random() < ratio else logits.argmax(1)
        return outputs


m = S2S(30, 12)
src, trg = (torch.randint(30, (9, 5)), torch.randint(30, (70, 5)))
out = m(src, trg)
flat = out[1:].view(-1, out.shape[-1])


def batchify(data, bsz):
    nb = data.size(0) // bsz
    data = data.narrow(0, 0, nb * bsz)
    data = data.view(bsz, -1).t().contiguous()
    return data


def get(source, i):
    n = min(35, len(source) - 1 - i)
    data = source[i : i + n]
    target = source[i + 1 : i + 1 + n].view(-1)
    return (data, target)


def repackage(h):
    return h.detach() if isinstance(h, torch.Tensor) else tuple((repackage(v) for v in h))


corpus = batchify(torch.randint(30, (20011,)), 4)
rnn = nn.LSTM(12, 12)
weight = next(rnn.parameters())
hidden = (weight.new_zeros(1, 4, 12), weight.new_zeros(1, 4, 12))
for batch, i in enumerate(range(0, corpus.size(0) - 1, 35)):
    d, tg = get(corpus, i)
    hidden = repackage(hidden)
    o, hidden = rnn(m.emb(d), hidden)
