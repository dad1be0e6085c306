import argparse

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset, random_split


class VAE(nn.Module):
    def __init__(self, d_in=784, hidden=(128, 64), z=8):
        super().__init__()
        dims = [d_in, *hidden]
        self.enc = nn.Sequential(*[m for a, b in zip(dims, dims[1:]) for m in (nn.Linear(a, b), nn.ReLU())])
        self.mu, self.logvar = (nn.Linear(dims[-1], z), nn.Linear(dims[-1], z))
        rev = [z] + list(reversed(dims))
        self.dec = nn.ModuleList((nn.Linear(rev[i], rev[i + 1]) for i in range(len(rev) - 1)))

    def decode(self, z):
        for i, layer in enumerate(self.dec):
            z = layer(z)
            if i < len(self.dec) - 1:
                z = F.relu(z)
        return z.sigmoid()

    def forward(self, x):
        h = self.enc(x.view(-1, 784))
        mu, logvar = (self.mu(h), self.logvar(h))
        std = torch.exp(0.5 * logvar)
        eps = torch.randn_like(std)
        return (self.decode(mu + eps * std), mu, logvar)


def parse():
    p = argparse.ArgumentParser(description="vae")
    p.add_argument("-b", "--batch-size", type=int, default=16)
    p.add_argument("--hidden", type=int, nargs="+", default=[96, 48])
    p.add_argument("--latent", default="6", type=int)
    p.add_argument("--no-cuda", action="store_true")
    p.add_argument("--amp", action=argparse.BooleanOptionalAction, default=False)
    return p.parse_args()


def main():
    args = parse()
    use_cuda = not args.no_cuda and torch.cuda.is_available()
    device = torch.device("cuda" if use_cuda else "cpu")
    kwargs = {"num_workers": 1, "pin_memory": True} if use_cuda else {}
    data = torch.rand(100, 1, 28, 28)
    train, val = random_split(TensorDataset(data), [0.8, 0.2])
    loader = DataLoader(train, batch_size=args.batch_size, shuffle=True, **kwargs)
    model = VAE(hidden=args.hidden, z=args.latent).to(device)
    opt = torch.optim.Adam(model.parameters(), lr=0.001)
    for epoch in range(1, 3):
        for i, (x,) in enumerate(loader):
            x = x.to(device)
            recon, mu, logvar = model(x)
            bce = F.binary_cross_entropy(recon, x.view(-1, 784), reduction="sum")
            kld = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
            loss = bce + kld
            loss.backward()
            opt.step()
        with torch.no_grad():
            for (x,) in DataLoader(val, batch_size=8):
                x = x.to(device)
                recon, _, _ = model(x)
                n = min(x.size(0), 6)
                comparison = torch.cat([x[:n], recon.view(-1, 1, 28, 28)[:n]])
            sample = torch.randn(64, args.latent).to(device)
            sample = model.decode(sample).cpu()


main()
