import math

import torch
import torch.nn as nn


class TCN(nn.Module):
    def __init__(self, chans, k=3):
        super().__init__()
        self.convs = nn.ModuleList()
        self.pads = []
        for i, (a, b) in enumerate(zip([1] + chans, chans)):
            self.pads.append((k - 1) * 2**i)
            self.convs.append(
                nn.utils.parametrizations.weight_norm(
                    nn.Conv1d(a, b, k, padding=self.pads[-1], dilation=2**i)
                )
            )

    def forward(self, x):
        for c, p in zip(self.convs, self.pads):
            x = c(x)[:, :, :-p].contiguous()
        return x


sr = 800
t = torch.arange(0, 0.5, 1 / sr)
wave = torch.sin(2 * math.pi * 40 * t).repeat(2, 1)
spec = torch.stft(wave, 64, hop_length=16, window=torch.hann_window(64), return_complex=True).abs().log1p()
frames = wave.unfold(-1, int(0.025 * sr), int(0.01 * sr))
y = TCN([4, 6])(wave[:, None])
lp = y.permute(2, 0, 1).log_softmax(2)
loss = nn.CTCLoss()(lp, torch.randint(1, 6, (2, 9)), torch.full((2,), lp.size(0)), torch.tensor([9, 7]))
lengths = torch.tensor([5, 3, 2])
mask = torch.arange(7)[None] < lengths[:, None]
mask2 = torch.arange(lengths.max())[None] < lengths[:, None]
seqs = [torch.randn(n, 4) for n in (5, 3, 2)]
padded = nn.utils.rnn.pad_sequence(seqs)
pk = nn.utils.rnn.pack_sequence(seqs)
o, h = nn.GRU(4, 6)(pk)
hh = h[-1]


class STE(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        q = x.round()
        return q

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        gi = g * (x.abs() < 1)
        return gi


q = STE.apply(y)
q.sum().backward()
cell = nn.LSTMCell(6, 5)
state, outs = (None, [])
for step in y.detach().unbind(2):
    state = cell(step, state)
    outs.append(state[0])
H = torch.stack(outs, 1)
hx = torch.zeros(2, 5)
ys = []
for i in range(y.size(-1)):
    hx = torch.tanh(hx + y[:, :5, i])
    ys += [hx]
Y = torch.stack(ys).transpose(0, 1)
traj = torch.zeros(1, 3)
for _ in range(300):
    traj = torch.vstack([traj, traj[-1:] + 1])
end = traj.T
n = 0
for _ in range(1000):
    n += 2
big = torch.zeros(n)
boxes = torch.rand(5, 4)
x1, y1, x2, y2 = boxes.unbind(-1)
cx, cy, w, h = boxes.T
lt = torch.max(boxes[:, None, :2], boxes[:, :2])
order = x1.argsort(descending=True)
best = boxes[order[0]]
cell_ = boxes[int(x1[0] * 4)]
first = boxes[x1.argmax().item()]
pe = torch.zeros(50, 10)
div = torch.exp(torch.arange(0, 10, 2) * -(math.log(10000.0) / 10))
pe[:, 0::2] = torch.sin(torch.arange(50).unsqueeze(1) * div)
S = torch.LongTensor(3, 2).random_(0, 4)
tm = nn.Transformer(10, 2, 1, 1, 8)
m = tm.generate_square_subsequent_mask(4)
mem = tm.encoder(pe[:6, None])
dec = tm.decoder(pe[:4, None], mem, tgt_mask=m)
