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


def test_a_layer_class_and_a_list_of_sizes_come_from_the_files_own_call():
    check("""
        class Block(nn.Conv2d):
            def __init__(self, width):
                super().__init__(3, width, 1)

        class Net(nn.Module):
            def __init__(self, block, widths):
                super().__init__()
                self.first = block(widths[0])

            def forward(self, x):
                B, _, H, W = x.shape
                y = self.first(x)  # y: [B, widths[0], H, W]

        def small():
            return Net(Block, [8, 16])
    """)


def test_a_base_class_gets_its_sizes_through_kwargs():
    check("""
        class Base(nn.Module):
            def __init__(self, vocab, width):
                super().__init__()
                self.embed = nn.Embedding(vocab, width)

        class Net(Base):
            def __init__(self, **kwargs):
                super().__init__(**kwargs)

            def forward(self, input_ids):
                hidden = self.embed(input_ids)  # hidden: [B, T, width] guess
    """)


def test_a_size_whose_default_is_zero_is_a_name_too():
    check("""
        class Net(nn.Module):
            def __init__(self, dim, context_length=0, num_registers=0, axis=0):
                super().__init__()
                self.context = nn.Parameter(torch.zeros(context_length, dim))
                self.registers = nn.Parameter(torch.zeros(num_registers, dim)) if num_registers else None
                self.axis = axis

            def forward(self, x):
                T, D = x.shape
                context = self.context * 2  # context: [context_length, dim]
                if self.registers is not None:
                    x = x[None]
                total = x.sum(self.axis)  # total: [D]
    """)


def test_a_comment_is_a_guess():
    check('''
        def score(q, k):
            """
            q: (B, T, D)
            """
            flat = q.flatten(1)  # flat: [B, T*D] guess
            return flat
    ''')


def test_an_assertion_gives_the_rank():
    check("""
        def pool(x, width: int):
            assert x.ndim == 2 and x.shape[1] == width
            return x.sum(0)  # return: [width] certain
    """)


def test_a_rank_that_a_variable_holds_is_learnt_on_one_side_only():
    check("""
        def tokens(x: Tensor):
            kept = x  # kept: [...]
            rank = x.ndim
            if rank == 4:
                B, C, H, W = x.shape
                x = x.view(B, C, H * W)  # x: [B, C, H*W]
            return x
    """)


def test_hidden_states_are_guessed_to_be_images_beside_a_2d_convolution():
    check("""
        class Up(nn.Module):
            def __init__(self, channels, smooth=False):
                self.conv = nn.Conv2d(channels, channels, 3) if smooth else nn.Identity()

            def forward(self, hidden_states):
                return F.interpolate(hidden_states, scale_factor=2)  # return: [B, C, 2*H, 2*W] guess
    """)


def test_an_axis_without_a_name_stays_itself_when_branches_meet():
    check("""
        def padded(x: Tensor, wide):
            _, T = x.shape  # x: [B, T]
            y = F.pad(x, (0, 1)) if wide else x
            return torch.cat([x[:, 0], y[:, 0]])  # return: [2*B]
    """)


def test_a_vector_of_weights_tells_the_width_of_an_input():
    check("""
        class Scale(nn.Module):
            def __init__(self, width):
                self.weight = nn.Parameter(torch.ones(width))

            def forward(self, x):
                _, T, _ = x.shape  # x: [B, T, width]
                return x * self.weight
    """)


def test_code_that_works_for_any_rank_keeps_it_open():
    check("""
        class Mlp(nn.Module):
            def __init__(self, width, hidden=64):
                super().__init__()
                self.up = nn.Linear(width, hidden)

            def forward(self, x):
                return self.up(x)  # return: [..., hidden]
    """)


def test_a_branch_that_is_not_taken_has_shapes_too():
    check("""
        class Net(nn.Module):
            def __init__(self, pool=False):
                super().__init__()
                self.pool = pool

            def forward(self, x: Float[Tensor, "B T D"]):
                if self.pool:
                    x = x.mean(1)  # x: [B, D] guess
                return x  # return: [B, T, D] certain
    """)


def test_a_size_that_changes_with_each_layer_gets_a_letter():
    check("""
        class Net(nn.Module):
            def __init__(self, depth):
                super().__init__()
                self.stages = nn.Sequential(*[nn.Conv2d(4, 4, 3) for _ in range(depth)])

            def forward(self, x: Float[Tensor, "B 4 H W"]):
                return self.stages(x)  # return: [B, 4, H1 - 2, W1 - 2]
    """)


def test_items_of_a_list_of_unknown_length_are_not_taken_to_be_equal():
    check("""
        def ends(depth: int):
            widths = [2**level for level in range(depth)]
            first, last = widths[0], widths[-1]
            x = torch.ones(first) if first == last else torch.ones(first, last)  # x: [first, ...]
    """)


def test_a_turn_that_reads_a_growing_list_does_not_stand_for_all():
    check("""
        def dense(x: Float[Tensor, "B 8"], depth: int):
            features = [x]
            for _ in range(depth):
                joined = torch.cat(features, 1)  # joined: [B, D]
                features.append(x)
    """)


def test_a_handler_may_start_from_any_point_of_its_block():
    check("""
        from outside import risky
        x = torch.ones(2, 3)
        try:
            x = x[:1]
            risky()
            x = torch.ones(2, 3)
        except OSError:
            y = x  # y: [?, 3]
    """)


def test_a_projected_query_and_key_are_taken_to_be_sequences():
    check("""
        class Attention(nn.Module):
            def __init__(self, width, output_dim):
                super().__init__()
                self.project = nn.Linear(width, output_dim)

            def forward(self, query, key, value):
                q, k = self.project(query), self.project(key)  # k: [B, S, output_dim] guess
                return q @ k.transpose(-1, -2)  # return: [B, T, S]
    """)


def test_padding_on_one_branch_gives_a_letter():
    check("""
        def pad(x: Float[Tensor, "B H W"]):
            if x.shape[2] % 2:
                x = F.pad(x, (0, 1))
            return x  # return: [B, H, W1]
    """)


def test_a_window_has_its_length_wherever_it_starts():
    check("""
        from elsewhere import start, draw
        data = torch.zeros(100)
        a = data[start + 1 : start + 9]  # a: [8]
        b = data[draw() : draw() + 8]  # b: [?]
    """)


def test_a_hook_may_change_the_output_until_it_is_removed():
    check("""
        layer = nn.Linear(4, 6)
        handle = layer.register_forward_hook(lambda module, inputs, output: output[:, :2])
        y = layer(torch.ones(3, 4))  # y: [3, 2]
        handle.remove()
        y = layer(torch.ones(3, 4))  # y: [3, 6]
    """)


def test_a_sequence_that_stops_growing_is_not_extrapolated():
    check("""
        grown = capped = torch.zeros(1, 1)
        for _ in range(5000):
            grown = torch.cat([grown, grown[:, -1:]], 1)
            capped = torch.cat([capped, capped[:, -1:]], 1)[:, -2000:]
        a, b = grown, capped  # a: [1, 5001]; b: [1, ?]
    """)


def test_rows_that_meet_a_layer_of_their_width_have_no_more_axes():
    check("""
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.norm, self.head = nn.BatchNorm1d(width), nn.Linear(width, 2)

            def forward(self, x):
                y = self.head(self.norm(x))  # y: [B, 2]
    """)


def test_a_setting_of_which_only_the_name_is_known_may_be_a_float_or_a_sequence():
    check("""
        from typing import List, Optional, Sequence, Tuple, Union

        class Filters(nn.Module):
            def __init__(
                self, taps: Union[List[Union[float, int]], Tuple[Union[float, int], ...]], sigma, mean,
                widths: Optional[Sequence[int]], either: Union[int, Sequence[int]], gain,
            ):
                super().__init__()
                self.tail = torch.tensor(taps)[1:].mean()
                self.first = nn.Parameter(torch.tensor(sigma[0]))
                self.last = torch.tensor(widths)[-1], torch.tensor(either)[0], torch.tensor(mean)[:, None]
                self.ramp = nn.Parameter(torch.arange(4) * gain)
                scaled = torch.ones(4) * gain  # scaled: [4] float32
    """)


def test_a_distribution_of_plain_numbers_scores_a_value_on_its_own_device():
    check("""
        z = torch.ones(4, device="cuda")
        scores = z + torch.distributions.Normal(0.0, 1.0).log_prob(z)  # scores: [4] cuda
    """)
