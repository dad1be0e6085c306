import numpy as np
import torch
import torch.nn as nn
from torch.distributions import Independent, Normal
from torch.func import functional_call, grad, jacrev, vmap

net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
xs, ts = torch.meshgrid(torch.linspace(0, 1, 5), torch.linspace(0, 1, 4), indexing="ij")
x = xs.reshape(-1, 1).requires_grad_()
t = ts.reshape(-1, 1).requires_grad_()


def residual(x, t):
    u = net(torch.hstack([x, t]))
    u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
    (u_xx,) = torch.autograd.grad(u_x, x, torch.ones_like(u_x), create_graph=True)
    return u_t - u_xx


opt = torch.optim.LBFGS(net.parameters(), max_iter=2)


def closure():
    opt.zero_grad()
    r = residual(x, t)
    loss = r.square().mean()
    loss.backward()
    return loss


final = opt.step(closure)
pts = torch.randn(6, 2)
J = torch.autograd.functional.jacobian(net, pts[0])
Hs = torch.autograd.functional.hessian(lambda p: net(p).sum(), pts[0])
per = vmap(lambda p: torch.outer(p, p))(pts)
Jb = vmap(jacrev(net))(pts)
gr = grad(lambda p: net(p).sum())(pts)
params = dict(net.named_parameters())
y = functional_call(net, params, (pts,))
w = torch.randn(2, 1, requires_grad=True)
b = torch.zeros(1, requires_grad=True)
for step in range(1000):
    pred = pts @ w + b
    loss = (pred**2).mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
        g = b.grad.clone()
        w.grad.zero_()
    if loss.item() < 0.001:
        break
dist = Independent(Normal(pts, torch.ones(2)), 1)
a = dist.rsample()
lp = dist.log_prob(a)
rewards, R, returns = ([1.0] * 7, 0, [])
for r in rewards[::-1]:
    R = r + 0.9 * R
    returns.insert(0, R)
returns = torch.tensor(returns)
lam = torch.distributions.Beta(0.4, 0.4).sample()
mix = np.random.beta(1.0, 1.0) * pts
