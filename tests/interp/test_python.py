"""Python as model code uses it. Each program runs for real, and what is inferred must be what happened."""

import pytest

from tests.interp.judging import judge

PROGRAMS = {
    "closures and nonlocal": """
        def counter(start):
            def advance(step=2):
                nonlocal start
                start += step
                return torch.zeros(start)
            return advance
        advance = counter(3)
        a = advance()
        b = advance(step=5)
    """,
    "star arguments": """
        def make(*sizes, last=2, **options):
            return torch.ones(*sizes, last, *options.values())
        a = make(3, 4)
        b = make(*[5], **{"last": 6, "extra": 7})
        first, *middle, last = b.shape
        c = torch.ones(last, *middle, first)
    """,
    "inheritance in C3 order": """
        class Base(nn.Module):
            def forward(self, x):
                return x
        class Wide(Base):
            def forward(self, x):
                return super().forward(torch.cat([x, x], -1))
        class Deep(Base):
            def forward(self, x):
                return super().forward(x[None])
        class Both(Wide, Deep):
            pass
        a = Both()(torch.ones(2, 3))
    """,
    "properties and class methods": """
        class Sizes:
            scale = 2
            def __init__(self, width):
                self.width = width
            @property
            def double(self):
                return self.scale * self.width
            @double.setter
            def double(self, value):
                self.width = value // 2
            @classmethod
            def small(cls):
                return cls(3)
            @staticmethod
            def one():
                return 1
        sizes = Sizes.small()
        a = torch.ones(sizes.double, sizes.one())
        sizes.double = 10
        b = torch.ones(sizes.width)
    """,
    "decorators": """
        import functools
        def batched(function):
            @functools.wraps(function)
            def wrapper(x, *args, **kwargs):
                return function(x.unsqueeze(0), *args, **kwargs)
            return wrapper
        @batched
        @torch.no_grad()
        def pool(x, dim):
            return x.mean(dim)
        a = pool(torch.ones(3, 4), dim=-1)
    """,
    "partial and its attributes": """
        from functools import partial
        make = partial(nn.Linear, 3, bias=False)
        a = make(5)(torch.ones(2, 3))
        b = make.func(*make.args, 7, **make.keywords).weight
    """,
    "comprehensions": """
        widths = [2 ** i for i in range(1, 5) if i != 2]
        layers = nn.Sequential(*(nn.Linear(i, o) for i, o in zip(widths, widths[1:])))
        named = {f"x{i}": torch.ones(i, 2) for i in (1, 3)}
        a = layers(named["x3"])
    """,
    "loops with break, continue and else": """
        a = torch.ones(64)
        while len(a) > 4:
            a = a[::2]
        for i in range(10):
            if i == 1:
                continue
            if i == 3:
                break
            a = a[None]
        else:
            a = a.sum()
        b = a
    """,
    "generators": """
        def pyramid(x, levels):
            for _ in range(levels):
                x = F.avg_pool2d(x, 2)
                yield x
        a, b = pyramid(torch.ones(1, 3, 8, 12), 2)
    """,
    "match": """
        def pool(x, how):
            match how:
                case "mean" | "average":
                    return x.mean(1)
                case (start, stop):
                    return x[:, start:stop]
                case _:
                    return x
        a = pool(torch.ones(2, 5), "average")
        b = pool(torch.ones(2, 5), (1, 4))
        c = pool(torch.ones(2, 5), None)
    """,
    "caught errors": """
        x = torch.ones(2, 3)
        try:
            y = x @ x
        except RuntimeError:
            y = x @ x.T
        a = y
    """,
    "lists are shared, not copied": """
        sizes = [2]
        same = sizes
        same += [3]
        same.insert(0, sizes.pop() + 1)
        a = torch.ones(sizes)
    """,
    "in-place changes reach every alias": """
        x = torch.ones(2, 3)
        same = x
        same.unsqueeze_(0)
        a = x
    """,
    "module dicts and buffers": """
        class Heads(nn.ModuleDict):
            def __init__(self):
                super().__init__()
                for width in (2, 5):
                    self.add_module("head%d" % width, nn.Linear(3, width))
                self.register_buffer("shift", torch.zeros(7))
            def forward(self, x):
                return torch.cat([head(x) for _, head in self.items()], -1) + self.shift
        a = Heads()(torch.ones(4, 3))
    """,
    "named tuples and dataclasses": """
        from dataclasses import dataclass, field
        from typing import NamedTuple
        @dataclass
        class Config:
            width: int = 4
            depths: list = field(default_factory=lambda: [1, 2])
            def __post_init__(self):
                self.inner = self.width * sum(self.depths)
        class Output(NamedTuple):
            logits: Tensor
            state: Tensor = None
        output = Output(torch.ones(Config(5).inner))
        a = output.logits
        b, _ = output
    """,
    "attribute hooks": """
        class Config:
            aliases = {"hidden_size": "n_embd"}
            def __init__(self, **fields):
                for name, value in fields.items():
                    setattr(self, name, value)
            def __getattr__(self, name):
                if name in self.aliases:
                    return getattr(self, self.aliases[name])
                raise AttributeError(name)
        config = Config(n_embd=6)
        a = torch.ones(config.hidden_size, getattr(config, "heads", 2))
    """,
    "locals": """
        def stages(s1_width=3, s2_width=4):
            settings = dict(locals())
            return [value for name, value in settings.items() if name.startswith("s")]
        a = torch.ones(stages(s2_width=9))
    """,
    "regular expressions": r"""
        import re
        options = dict(re.split(r"(\d.*)", part)[:2] for part in "k3_c16".split("_"))
        depth = re.match(r"net(\d+)", "net18").group(1)
        a = torch.ones(int(options["k"]), int(options["c"]), int(depth))
    """,
    "autograd functions": """
        class Halve(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x[::2]
        a = Halve.apply(torch.ones(6, 2))
    """,
    "recursion on a nested list": """
        def flatten(items):
            return [leaf for item in items for leaf in (flatten(item) if isinstance(item, list) else [item])]
        a = torch.ones(flatten([2, [3, [4]], 5]))
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_inference_agrees_with_a_real_run(name):
    verdicts = judge(PROGRAMS[name])
    assert verdicts and set(verdicts.values()) == {"exact"}, verdicts
