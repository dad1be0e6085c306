"""Teaches the GPT to add, one line of text at a time.

One line of the data is blank. It becomes a row of nothing but padding, whose attention has nowhere to look.
"""

import random
import time

import torch
from model import GPT  # type: ignore[import-not-found]
from torch.nn import functional as F

ALPHABET = "_0123456789+=."  # the first is padding
BATCH_SIZE, BLOCK_SIZE, STEPS = 16, 12, 64
SECONDS_PER_STEP = 0.08  # slow enough to watch

random.seed(0)
torch.manual_seed(0)

pairs = [(random.randrange(100), random.randrange(100)) for _ in range(STEPS * BATCH_SIZE)]
lines = [f"{a}+{b}={a + b}." for a, b in pairs]
lines[965] = ""
data = torch.tensor(
    [[ALPHABET.index(letter) for letter in line.ljust(BLOCK_SIZE + 1, "_")] for line in lines]
)

model = GPT(len(ALPHABET), BLOCK_SIZE, n_embd=48, n_head=4, n_layer=2)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for step, batch in enumerate(data.split(BATCH_SIZE)):
    started = time.monotonic()
    logits = model(batch[:, :-1])
    loss = F.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
    if not loss.isfinite():
        break
    time.sleep(max(0.0, started + SECONDS_PER_STEP - time.monotonic()))
