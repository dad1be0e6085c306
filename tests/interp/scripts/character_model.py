import torch
import torch.nn as nn
import torch.nn.functional as F

text = "hello world, this is a tiny corpus for a tiny model.\n" * 40
chars = sorted(list(set(text)))
vocab_size = len(chars)
stoi = {ch: i for i, ch in enumerate(chars)}
encode = lambda s: [stoi[c] for c in s]
data = torch.tensor(encode(text), dtype=torch.long)
n = int(0.9 * len(data))
train_data, val_data = (data[:n], data[n:])
block_size, batch_size, n_embd = (8, 4, 16)


def get_batch(split):
    d = train_data if split == "train" else val_data
    ix = torch.randint(len(d) - block_size, (batch_size,))
    x = torch.stack([d[i : i + block_size] for i in ix])
    y = torch.stack([d[i + 1 : i + block_size + 1] for i in ix])
    return (x, y)


class Head(nn.Module):
    def __init__(self, hs):
        super().__init__()
        self.key = nn.Linear(n_embd, hs, bias=False)
        self.value = nn.Linear(n_embd, hs, bias=False)
        self.register_buffer("tril", torch.tril(torch.ones(block_size, block_size)))

    def forward(self, x):
        B, T, C = x.shape
        k = self.key(x)
        wei = k @ k.transpose(-2, -1) * k.shape[-1] ** (-0.5)
        wei = wei.masked_fill(self.tril[:T, :T] == 0, float("-inf"))
        out = F.softmax(wei, dim=-1) @ self.value(x)
        return out


class LM(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok = nn.Embedding(vocab_size, n_embd)
        self.pos = nn.Embedding(block_size, n_embd)
        self.heads = nn.ModuleList([Head(n_embd // 4) for _ in range(4)])
        self.lm = nn.Linear(n_embd, vocab_size)

    def forward(self, idx, targets=None):
        B, T = idx.shape
        x = self.tok(idx) + self.pos(torch.arange(T))
        x = torch.cat([h(x) for h in self.heads], dim=-1)
        logits = self.lm(x)
        if targets is None:
            return (logits, None)
        B, T, C = logits.shape
        logits = logits.view(B * T, C)
        loss = F.cross_entropy(logits, targets.view(B * T))
        return (logits, loss)

    def generate(self, idx, max_new_tokens):
        for _ in range(max_new_tokens):
            cond = idx[:, -block_size:]
            logits, loss = self(cond)
            logits = logits[:, -1, :]
            probs = F.softmax(logits, dim=-1)
            nxt = torch.multinomial(probs, num_samples=1)
            idx = torch.cat((idx, nxt), dim=1)
        return idx


model = LM()


@torch.no_grad()
def estimate():
    out = {}
    for split in ["train", "val"]:
        losses = torch.zeros(5)
        for k in range(5):
            X, Y = get_batch(split)
            logits, loss = model(X, Y)
            losses[k] = loss.item()
        out[split] = losses.mean()
    return out


for it in range(20):
    if it % 10 == 0:
        res = estimate()
    xb, yb = get_batch("train")
    logits, loss = model(xb, yb)
context = torch.zeros((1, 1), dtype=torch.long)
sampled = model.generate(context, max_new_tokens=50)
