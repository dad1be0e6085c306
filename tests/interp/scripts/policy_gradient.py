import numpy as np
import torch
import torch.nn as nn


class Env:
    def __init__(self, n):
        self.n, self.state = (n, np.zeros((n, 3), dtype=np.float32))

    def reset(self):
        return (self.state.copy(), {})

    def step(self, a):
        self.state = self.state + np.random.randn(*self.state.shape).astype(np.float32)
        return (self.state, -np.abs(self.state).sum(-1), np.random.rand(self.n) < 0.1)


def init(layer, std=np.sqrt(2)):
    torch.nn.init.orthogonal_(layer.weight, std)
    return layer


class Agent(nn.Module):
    def __init__(self, obs_shape, act):
        super().__init__()
        self.pi = nn.Sequential(
            init(nn.Linear(np.array(obs_shape).prod(), 16)), nn.Tanh(), init(nn.Linear(16, act))
        )
        self.v = init(nn.Linear(obs_shape[0], 1))
        self.logstd = nn.Parameter(torch.zeros(1, act))

    def act(self, x, action=None):
        mean = self.pi(x)
        std = self.logstd.expand_as(mean).exp()
        d = torch.distributions.Normal(mean, std)
        if action is None:
            action = d.sample()
        return (action, d.log_prob(action).sum(1), d.entropy().sum(1), self.v(x))


T, E, shape = (32, 4, (3,))
env, agent = (Env(E), Agent(shape, 2))
obs = torch.zeros((T, E) + shape)
acts = torch.zeros(T, E, 2)
rews, vals = (torch.zeros(T, E), torch.zeros(T, E))
o, _ = env.reset()
o = torch.Tensor(o)
for it in range(3):
    for t in range(T):
        obs[t] = o
        with torch.no_grad():
            a, lp, _, v = agent.act(o)
        vals[t] = v.flatten()
        o, r, done = env.step(a.cpu().numpy())
        rews[t] = torch.tensor(r).view(-1)
        o, done = (torch.Tensor(o), torch.Tensor(done))
    last = 0
    for t in reversed(range(T)):
        nv = vals[t + 1] if t < T - 1 else agent.v(o).reshape(1, -1)[0].detach()
        delta = rews[t] + 0.99 * nv - vals[t]
        last = delta + 0.9 * last
    b_obs = obs.reshape((-1,) + shape)
    inds = np.arange(T * E)
    for start in range(0, T * E, 32):
        end = start + 32
        mb = inds[start:end]
        _, newlp, ent, nv = agent.act(b_obs[mb], acts.reshape(-1, 2)[mb])
        ratio = (newlp - newlp.detach()).exp()
        loss = torch.max(-ratio, -torch.clamp(ratio, 0.8, 1.2)).mean()
