"""Names come from the class, and its callers and builders only add to them."""

import pytest

from tests.interp.checking import check

HEADS = """
    from dataclasses import dataclass
    @dataclass
    class Config:
        vocab: int = 50
        width: int = 12
        n_head: int = 3
    class Heads(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.n_head = config.n_head
            self.table = nn.Embedding(config.vocab, config.width)
        def forward(self, ids):
            x = self.table(ids)
            B, T, C = x.shape
            q = x.view(B, T, self.n_head, C // self.n_head)  # q: [B, T, n_head, C//n_head]
            return q
"""
IDS = "(torch.zeros(2, 5, dtype=torch.long))"
CALLS = [
    f"Heads(Config(**torch.load('last.pt'))){IDS}",
    f"Heads(torch.load('last.pt')){IDS}",
    f"for config in (Config(), Config(**torch.load('last.pt'))): Heads(config){IDS}",
    "Heads(torch.load('last.pt'))",
    "Heads(Config())(torch.load('batch.pt'))",
]


def called(code, script):
    return check(code, {"train.py": f"\nfrom main import *\n{script}"}, callers=["train.py"])


@pytest.mark.parametrize("call", CALLS)
def test_a_caller_that_knows_less_erases_no_name(call):
    check(f"{HEADS}\n    {call}")
    called(HEADS, call)


def test_a_scripts_literal_sizes_are_an_instance():
    code = """
        class Net(nn.Module):
            def __init__(self, width=16):
                super().__init__()
                self.conv = nn.Conv2d(3, width, 2, 2)
            def forward(self, x):
                y = self.conv(x)  # y: [B, width, H//2, W//2] = [1, 8, 16, 16] certain
    """
    called(code, "Net(8)(torch.ones(1, 3, 32, 32))")


def test_a_caller_that_contradicts_the_class_is_believed():
    code = """
        class Net(nn.Module):
            def __init__(self, width=16, classes=10):
                super().__init__()
                self.head = nn.Linear(width, classes)
            def pick(self, x, raw):
                return x if raw else self.head(x)
            def forward(self, x, raw=False):
                B, width = x.shape
                y = self.pick(x, raw)  # y: [B, width] = [4, 16]
    """
    called(code, "Net()(torch.ones(4, 16), raw=True)")


RANKED = """
    class Net(nn.Module):
        def __init__(self, width, dims=2):
            super().__init__()
            self.conv = {}(1, width, 1)
        def forward(self, x):
            y = self.conv(x)  # y: {}
"""


@pytest.mark.parametrize("conv", ["(nn.Conv2d if dims == 2 else nn.Conv3d)", "getattr(nn, f'Conv{dims}d')"])
def test_a_rank_that_is_a_setting_is_the_callers_or_else_marked(conv):
    check(RANKED.format(conv, "[B, width, H, W] guess"))
    called(RANKED.format(conv, "[B, width, D, H, W] certain"), "Net(8, dims=3)(torch.load('scan.pt'))")


def test_a_builder_gives_its_flags_and_its_layers():
    check("""
        class Tower(nn.Module):
            def __init__(self, block, depth=3, keep_all=False):
                super().__init__()
                self.layers, self.keep_all = nn.ModuleList(block for _ in range(depth)), keep_all
            def run(self, x):
                seen = [layer(x) for layer in self.layers]
                seen.append(seen.pop())
                return torch.stack(seen) if self.keep_all else x
            def forward(self, x):
                b, d = x.shape
                states = self.run(x)  # states: [depth, b, out]
        def build(args):
            return Tower(nn.Linear(args.width, args.out), args.depth, keep_all=True)
    """)


@pytest.mark.parametrize("width", ["spec.width", "spec['width']", "spec.model.width"])
def test_a_config_is_known_by_its_use(width):
    check(f"""
        class Net(nn.Module):
            def __init__(self, spec):
                super().__init__()
                self.layer = nn.Linear(3, {width})
            def forward(self, x):
                y = self.layer(x)  # y: [..., width]
    """)


def test_a_loop_that_adds_axes_gives_no_rank():
    check("""
        def widen(out, shape):
            while len(out.shape) < len(shape):
                out = out[..., None]  # out: [n, ..., 1]
        def at_end(x):
            n = x.shape[0]
            widen(torch.ones(n), x.shape)
    """)


def test_an_asserted_division_leaves_no_formula():
    check("""
        def halves(x, width: int):
            assert width % 2 == 0
            y = torch.cat([torch.ones(width // 2), torch.ones(width // 2)])  # y: [width]
    """)


def test_a_comment_lends_names_and_a_rank_but_overrides_neither():
    analysis = check("""
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.layer = nn.Linear(3, width)
            def forward(self, x):
                y = self.layer(x)  # (rays, samples, D)
                z = y.sum(0)  # (rays, samples, D)
    """)
    assert [str(axis) for axis in analysis.at(7, 8).value.shape] == ["rays", "samples", "width"]
    assert [str(axis) for axis in analysis.at(8, 8).value.shape] == ["samples", "width"]
    assert analysis.at(7, 8).guess


def test_inputs_that_meet_share_their_rank_and_batch():
    check("""
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.time, self.label = nn.Linear(1, width), nn.Embedding(10, width)
            def forward(self, timesteps, y):
                t = self.time(timesteps[:, None])  # t: [B, width]
                e = self.label(y)  # e: [B, width]
                return t + e
    """)


def test_only_a_batch_is_called_b():
    check("""
        class Net(nn.Module):
            def forward(self, src, queries):
                bs, c = src.shape
                tgt = queries.unsqueeze(1).repeat(1, bs, 1)
                y = self.decode(tgt)
            def decode(self, tgt):
                out = tgt * 2  # out: [N, bs, D]
    """)


def test_a_size_from_a_missing_package_keeps_its_name_and_the_hover_names_the_package():
    analysis = check("""
        from sharding.layers import Dense, world_size
        class Net(nn.Module):
            def __init__(self, heads):
                super().__init__()
                self.local_heads, self.dense = heads // world_size(), Dense()
            def forward(self, x):
                B, T = x.shape
                y = self.dense(x)
                z = y.view(B, self.local_heads, 4)  # z: [B, local_heads, 4]
    """)
    assert "`sharding` is not installed" in analysis.at(9, 8).value.reason


def test_a_setting_of_no_known_type_is_still_no_integer_where_branches_meet():
    check("""
        class Blur(nn.Module):
            def __init__(self, sigma):
                super().__init__()
                sigma = [sigma[0], 0.1] if len(sigma) == 1 else [sigma[0], sigma[1]]
                self.sigma = nn.Parameter(torch.tensor(sigma[0]))
    """)


def test_an_odd_kernel_with_half_its_padding_keeps_the_size():
    check("""
        class Net(nn.Module):
            def __init__(self, width, kernel_size=3):
                super().__init__()
                self.conv = nn.Conv1d(1, width, kernel_size, padding=kernel_size // 2)
            def forward(self, x):
                y = self.conv(x)  # y: [B, width, L]
    """)


def test_a_branch_that_is_not_taken_finds_the_layer_that_its_variant_builds():
    check("""
        class Net(nn.Module):
            def __init__(self, width, project=False):
                super().__init__()
                self.project = project
                if project:
                    self.shortcut = nn.Linear(width, 4)
            def forward(self, x):
                B, D = x.shape
                if self.project:
                    y = self.shortcut(x)  # y: [B, 4] guess
    """)


def test_a_flag_of_an_unseen_config_picks_no_variant():
    check("""
        class Net(nn.Module):
            def __init__(self, args):
                super().__init__()
                self.layer = nn.Linear(3, 128 if args.small else 256)
            def forward(self, x):
                y = self.layer(x)  # y: [..., ?]
    """)


def test_a_tuple_of_inputs_and_a_mask_made_to_fit():
    check("""
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.conv = nn.Conv1d(3, width, 1)
            def forward(self, x, mask):
                masked = x * mask  # masked: [B, 3, L]
                return self.conv(masked)
            def forward_batch(self, batch):
                images, lengths = batch  # images: [B, C, H, W]; lengths: [B]
    """)


def test_a_product_of_two_axes_keeps_their_names_across_calls():
    check("""
        from einops import rearrange
        class Flat(nn.Module):
            def forward(self, x):
                b, c, h, w = x.shape
                (q,) = map(lambda t: rearrange(t, "b c x y -> b c (x y)"), [x])  # q: [b, c, h*w]
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.flat, self.down = Flat(), nn.Conv2d(3, 3, 3, stride=2)
            def forward(self, x):
                self.flat(self.down(x))
                self.flat(self.down(self.down(x)))
    """)


def test_a_number_that_calls_share_under_different_names_is_no_fact():
    check("""
        class Gate(nn.Module):
            def forward(self, x):
                y = x * 2  # y: [B, D]
        class Block(nn.Module):
            def __init__(self, inner=16, outer=16):
                super().__init__()
                self.first, self.second, self.gate = nn.Linear(3, inner), nn.Linear(3, outer), Gate()
                self.inner, self.outer = inner, outer
            def forward(self, x):
                self.gate(self.first(x)), self.gate(self.second(x))
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.block = Block()
            def forward(self, x):
                B, _ = x.shape
                self.block(x)
    """)
