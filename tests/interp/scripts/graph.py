import numpy as np
import torch

N, E = (12, 30)
edge = torch.randint(0, N, (2, E))
src, dst = edge
x = torch.randn(N, 5)
adj = torch.zeros(N, N)
adj[src, dst] = 1
adj = adj + torch.eye(N)
deg = adj.sum(1).pow(-0.5)
norm = torch.diag(deg) @ adj @ deg.diag()
sp = norm.to_sparse()
h = torch.sparse.mm(sp, x)
coo = torch.sparse_coo_tensor(edge, torch.ones(E), (N, N))
h2 = torch.spmm(coo, x)
dense = coo.to_dense()
msg = x[src] - x[dst]
agg = torch.zeros_like(x).index_add_(0, dst, msg)
train_mask = torch.zeros(N, dtype=torch.bool)
train_mask[:6] = True
idx_train = torch.LongTensor(range(8))
part = h[idx_train]
sub = h[range(4), [0, 1, 2, 3]]
cm = torch.bincount(torch.randint(0, 9, (50,)), minlength=9).reshape(3, 3)
lap = torch.linalg.eigvalsh(norm + norm.T)
centroids = x[torch.randperm(N)[:3]]
for _ in range(5):
    dist = torch.cdist(x, centroids)
    assign = dist.argmin(dim=1)
    centroids = torch.stack([x[assign == k].mean(0) for k in range(3)])
vals, nbr = dist.topk(2, largest=False)
rng = np.random.default_rng(0)
pts = rng.normal(size=(40, 2)) @ np.array([[1, 0.5], [0, 1]])
lab = np.r_[np.zeros(20), np.ones(20)]
xx, yy = np.meshgrid(np.linspace(-1, 1, 7), np.arange(-1, 1, 0.25))
grid = torch.tensor(np.c_[xx.ravel(), yy.ravel()], dtype=torch.float32)
labt = torch.as_tensor(lab)
mvn = torch.tensor(rng.multivariate_normal([0, 0], np.eye(2), 15))
oh = torch.tensor(np.eye(3)[rng.integers(0, 3, 10)])
order = np.arange(40)
np.random.shuffle(order)
sh = torch.from_numpy(pts[order[:30]])
