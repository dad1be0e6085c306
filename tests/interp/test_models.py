"""Model code that nothing calls: sizes are named after the constructor's parameters and the inputs' uses."""

from tests.interp.checking import check


def test_mismatch_is_reported_once_and_inference_continues():
    check("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = nn.Conv2d(3, 8, 3, stride=2)
                self.head = nn.Linear(2048, 10)

            def forward(self, x: Float[Tensor, "B 3 32 32"]):
                flat = self.conv(x).flatten(1)
                # ^ [B, 1800]
                logits = self.head(flat)  # error: size-mismatch
                # ^ [B, 10]
                return logits.softmax(-1)  # return: [B, 10]
    """)


def test_unannotated_attention_block():
    check("""
        class Attention(nn.Module):
            def __init__(self, config):
                super().__init__()
                self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd)
                self.c_proj = nn.Linear(config.n_embd, config.n_embd)
                self.n_head, self.n_embd = config.n_head, config.n_embd
                size = config.block_size
                self.register_buffer("bias", torch.tril(torch.ones(size, size)).view(1, 1, size, size))

            def forward(self, x):  # x: [B, T, C]
                B, T, C = x.size()
                q, k, v = self.c_attn(x).split(self.n_embd, dim=2)  # q: [B, T, n_embd]
                k = k.view(B, T, self.n_head, C // self.n_head).transpose(1, 2)
                q = q.view(B, T, self.n_head, C // self.n_head)
                q = q.transpose(1, 2)  # q: [B, n_head, T, C//n_head]
                v = v.view(B, T, self.n_head, C // self.n_head).transpose(1, 2)
                att = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))  # att: [B, n_head, T, T]
                att = att.masked_fill(self.bias[:, :, :T, :T] == 0, float("-inf"))  # att: [B, n_head, T, T]
                y = (att.softmax(-1) @ v).transpose(1, 2).contiguous().view(B, T, C)
                return self.c_proj(y)  # return: [B, T, C]
    """)


def test_a_script_gives_sizes_beside_the_names():
    check("""
        class Net(nn.Module):
            def __init__(self, width, depth):
                super().__init__()
                self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

            def forward(self, x):
                batch = x.shape[0]
                for layer in self.layers:
                    x = layer(x)  # x: [batch, width] = [4, 16] float32 cpu
                return x

        model = Net(16, 3)  # model: Net
        model(torch.randn(4, 16))
    """)
