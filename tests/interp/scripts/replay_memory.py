import random
from collections import deque, namedtuple

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

Transition = namedtuple("Transition", ("state", "action", "next_state", "reward"))


class Memory:
    def __init__(self, capacity):
        self.memory = deque([], maxlen=capacity)

    def push(self, *args):
        self.memory.append(Transition(*args))

    def sample(self, n):
        return random.sample(self.memory, n)

    def __len__(self):
        return len(self.memory)


BATCH = 8
net = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
memory = Memory(100)


def select(state):
    if random.random() > 0.5:
        with torch.no_grad():
            return net(state).max(1).indices.view(1, 1)
    return torch.tensor([[random.randrange(2)]], dtype=torch.long)


def optimize():
    if len(memory) < BATCH:
        return
    batch = Transition(*zip(*memory.sample(BATCH)))
    states = torch.cat(batch.state)
    actions = torch.cat(batch.action)
    rewards = torch.cat(batch.reward)
    mask = torch.tensor(tuple(map(lambda s: s is not None, batch.next_state)), dtype=torch.bool)
    q = net(states).gather(1, actions)
    nxt = torch.zeros(BATCH)
    target = nxt * 0.99 + rewards
    loss = F.smooth_l1_loss(q, target.unsqueeze(1))


for episode in range(3):
    obs = np.random.randn(4).astype(np.float32)
    state = torch.tensor(obs).unsqueeze(0)
    for t in range(10):
        action = select(state)
        reward = torch.tensor([1.0])
        next_state = torch.from_numpy(np.random.rand(4)).float()[None]
        memory.push(state, action, next_state, reward)
        state = next_state
        optimize()
