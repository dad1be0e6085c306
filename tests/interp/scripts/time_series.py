import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F


def windows(series, n):
    X, y = ([], [])
    for i in range(len(series) - n):
        X.append(series[i : i + n])
        y.append(series[i + n])
    return (np.array(X), np.array(y))


t = np.linspace(0, 100, 2000)
series = np.sin(t) + 0.1 * np.random.randn(len(t))
series = (series - series.mean()) / series.std()
X, y = windows(series.reshape(-1, 1), 24)
split = int(len(X) * 0.8)
X_train, X_test = (torch.FloatTensor(X[:split]), torch.FloatTensor(X[split:]))
y_train = torch.from_numpy(y[:split]).float()


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.num_layers, self.hidden = (2, 8)
        self.gru = nn.GRU(1, self.hidden, self.num_layers, batch_first=True)
        self.fc = nn.Linear(self.hidden, 1)

    def forward(self, x):
        h0 = torch.zeros(self.num_layers, x.size(0), self.hidden).to(x.device)
        out, hn = self.gru(x, h0)
        return self.fc(out[:, -1, :])


m = M()
perm = torch.randperm(X_train.size(0))
for i in range(0, len(X_train), 500):
    idx = perm[i : i + 500]
    xb, yb = (X_train[idx], y_train[idx])
    pred = m(xb)
    loss = F.mse_loss(pred, yb)
window = X_test[:1]
preds = []
for _ in range(12):
    p = m(window)
    preds.append(p.item())
    window = torch.cat([window[:, 1:], p.unsqueeze(1)], dim=1)
future = torch.tensor(preds)
outs = []
for xb in X_test.split(128):
    o = m(xb)
    outs.append(o)
allp = torch.cat(outs).squeeze()
