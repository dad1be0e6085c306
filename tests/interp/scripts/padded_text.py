from collections import Counter

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader, Dataset

sentences = [("the cat sat on the mat", 1), ("dogs bark", 0), ("a bird sings at dawn", 1), ("rain", 0)]
counts = Counter((w for s, _ in sentences for w in s.split()))
vocab = {"<pad>": 0}
for w in counts:
    vocab[w] = len(vocab)


class Texts(Dataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        s, y = self.rows[i]
        return (torch.tensor([vocab[w] for w in s.split()]), y)


def collate(batch):
    xs, ys = zip(*batch)
    lengths = torch.tensor([len(x) for x in xs])
    padded = pad_sequence(xs, batch_first=True)
    return (padded, lengths, torch.tensor(ys))


class Net(nn.Module):
    def __init__(self, V):
        super().__init__()
        self.emb = nn.Embedding(V, 12, padding_idx=0)
        self.rnn = nn.LSTM(12, 10, num_layers=2, bidirectional=True, batch_first=True)
        self.fc = nn.Linear(20, 2)

    def forward(self, x, lengths):
        e = self.emb(x)
        packed = pack_padded_sequence(e, lengths.cpu(), batch_first=True, enforce_sorted=False)
        out, (h, c) = self.rnn(packed)
        out, lens = pad_packed_sequence(out, batch_first=True)
        last = torch.cat((h[-2], h[-1]), dim=1)
        return self.fc(last)


net = Net(len(vocab))
for x, lengths, y in DataLoader(Texts(sentences), batch_size=4, collate_fn=collate):
    logits = net(x, lengths)
    pred = logits.argmax(1)
    acc = (pred == y).float().mean()
table = net.emb.weight.detach()
onehot = F.one_hot(torch.tensor([1, 2]), len(vocab))
