import numpy as np
import torch
import torch.nn as nn
from torch.utils.data import DataLoader


class G(nn.Module):
    def __init__(self, shape, z):
        super().__init__()
        self.shape = shape

        def block(i, o, norm=True):
            layers = [nn.Linear(i, o)]
            if norm:
                layers.append(nn.BatchNorm1d(o, 0.8))
            return layers + [nn.LeakyReLU(0.2, inplace=True)]

        self.model = nn.Sequential(
            *block(z, 32, False), *block(32, 64), nn.Linear(64, int(np.prod(shape))), nn.Tanh()
        )

    def forward(self, z):
        img = self.model(z)
        img = img.view(img.size(0), *self.shape)
        return img


shape = (1, 12, 12)
g = G(shape, 10)
d = nn.Sequential(nn.Flatten(), nn.utils.spectral_norm(nn.Linear(144, 1)))


def init(m):
    if m.__class__.__name__.find("Linear") != -1:
        nn.init.normal_(m.weight.data, 0.0, 0.02)


g.apply(init)
Tensor = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor


def penalty(real, fake):
    alpha = torch.rand(real.size(0), 1, 1, 1)
    inter = (alpha * real + (1 - alpha) * fake).requires_grad_(True)
    out = d(inter)
    grads = torch.autograd.grad(
        outputs=out, inputs=inter, grad_outputs=torch.ones_like(out), create_graph=True
    )[0]
    grads = grads.view(grads.size(0), -1)
    gp = ((grads.norm(2, dim=1) - 1) ** 2).mean()
    return gp


for real in DataLoader(torch.randn(20, *shape), batch_size=6):
    valid = Tensor(real.size(0), 1).fill_(1.0)
    z = Tensor(np.random.normal(0, 1, (real.shape[0], 10)))
    imgs = real.type(Tensor)
    fake = g(z)
    label = torch.full((len(real),), 1.0)
    out = d(fake.detach()).view(-1)
    err = nn.BCEWithLogitsLoss()(out, label) + 10 * penalty(real, fake)
    err.backward()
    total = torch.nn.utils.clip_grad_norm_(g.parameters(), 1.0)
flat = torch.nn.utils.parameters_to_vector(g.parameters())
norms = torch.stack([p.norm() for p in g.parameters()])
w = g.state_dict()["model.0.weight"]
