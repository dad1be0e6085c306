"""Seeded random programs, run by torch and by the rules side by side.

Each step feeds the rules their own earlier result, so strides and errors are followed along a whole chain.
Many steps are invalid on purpose: the rules may refuse only what torch refuses.
"""

import contextlib
import random

import pytest
import torch
import torch.nn.functional as F

from tensorsight_server.values import Tensor
from tests.rules.bridge import (
    Concrete,
    Forgetful,
    Judge,
    Symbolic,
    all_views,
    apply,
    describe,
    faults_of,
)

pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = [torch.float32] * 5 + [torch.float64, torch.int64, torch.bool, torch.bfloat16, torch.uint8]


class Maker:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def size(self):
        return self.rng.choice([1, 2, 2, 3, 3, 4, 6])

    def shape(self, least=0, most=4):
        return [self.size() for _ in range(self.rng.randint(least, most))]

    def tensor(self, shape=None, dtype=None):
        return torch.zeros(self.shape() if shape is None else shape, dtype=dtype or self.rng.choice(DTYPES))

    def near(self, shape):
        """A shape that often fits this one, and sometimes does not."""
        changed = [self.rng.choice([size] * 6 + [1, self.size()]) for size in shape]
        return changed[self.rng.choice([0, 0, 0, 1]) :]

    def axis(self, x):
        return self.rng.randint(-x.ndim, x.ndim - 1) if x.ndim and self.rng.random() < 0.93 else x.ndim + 1

    def regrouped(self, shape):
        sizes = []
        for size in shape:
            choice = self.rng.randrange(12)
            if choice < 4 and sizes:
                sizes[-1] *= size
            elif choice < 7 and size % 2 == 0:
                sizes += [2, size // 2]
            else:
                sizes += [size] if choice < 10 else [1, size] if choice == 10 else [self.size()]
        if sizes and self.rng.random() < 0.4:
            sizes[self.rng.randrange(len(sizes))] = -1
        return sizes

    def entry(self, size):
        bound = lambda: self.rng.choice([None, None, self.rng.randint(-size - 1, size + 1)])  # noqa: E731
        positions = self.tensor(self.shape(0, 2), torch.int64)
        return self.rng.choice([
            slice(None), slice(None), None, self.rng.randint(-size, size),
            slice(bound(), bound(), self.rng.choice([None, None, 2, 3])), slice(bound(), bound()),
            self.rng.choice([[0, 0], positions, self.tensor([size], torch.bool)]),
        ])  # fmt: skip

    def index(self, x):
        entries = [self.entry(size) for size in [*x.shape, 2][: self.rng.randint(1, x.ndim + 1)]]
        if self.rng.random() < 0.3:
            entries.insert(self.rng.randint(0, len(entries)), ...)
        return tuple(entries)

    def step(self, x):
        """The name of a method, and its arguments."""
        rng, shape = self.rng, list(x.shape)
        other = lambda sizes: self.tensor(sizes, rng.choice([x.dtype] * 4 + [None]))  # noqa: E731
        steps = {
            "transpose": lambda: [self.axis(x), self.axis(x)],
            "permute": lambda: [rng.sample(range(x.ndim), x.ndim)],
            "movedim": lambda: [self.axis(x), self.axis(x)],
            "view": lambda: [self.regrouped(shape)],
            "reshape": lambda: [self.regrouped(shape)],
            "flatten": lambda: [self.axis(x), rng.choice([-1, self.axis(x)])],
            "unflatten": lambda: [self.axis(x), (2, -1)],
            "unsqueeze": lambda: [self.axis(x)],
            "squeeze": lambda: rng.choice([[], [self.axis(x)]]),
            "expand": lambda: [self.shape(0, 1) + [rng.choice([-1, n, n, 3]) for n in shape]],
            "repeat": lambda: [[rng.randint(1, 2) for _ in self.near([1, *shape])]],
            "contiguous": list, "clone": list, "float": list, "relu": list, "t": list, "exp": list,
            "tril": list, "__getitem__": lambda: [self.index(x)],
            "__setitem__": lambda: [self.index(x), rng.choice([0, self.tensor(self.shape(0, 2), x.dtype)])],
            "narrow": lambda: [self.axis(x), 0, self.size()],
            "softmax": lambda: [self.axis(x)],
            "cumsum": lambda: [self.axis(x)],
            "masked_fill": lambda: [self.tensor(self.near(shape), rng.choice([torch.bool] * 4 + [None])), 0],
            "__matmul__": lambda: [other(self.near(shape[:-2]) + self.near(shape[-1:]) + self.shape(0, 1))],
            "gather": lambda: [self.axis(x), self.tensor(self.near(shape), torch.int64)],
            **dict.fromkeys(["sum", "mean", "amax", "argmax"], lambda: [self.axis(x), rng.random() < 0.5]),
            **dict.fromkeys(["chunk", "split"], lambda: [self.size(), self.axis(x)]),
            **dict.fromkeys(
                ["__add__", "__rsub__", "__truediv__", "__imul__", "__lt__", "__and__", "add_"],
                lambda: [rng.choice([other(self.near(shape)), other(self.near(shape)), 2, 0.5])],
            ),
        }  # fmt: skip
        name = rng.choice([*steps, *["transpose", "view", "__getitem__"] * 3])
        return name, steps[name]()


def run_chain(seed, view):
    """The faults, the number of steps that torch refused, and how many of those the rules refused too."""
    maker = Maker(seed)
    real = maker.tensor(maker.shape(1))
    claim, story = view.value(real), [describe(real)]
    refused = caught = 0
    for _ in range(8):
        name, arguments = maker.step(real)
        outcome = apply(f"torch.Tensor.{name}", [claim, *map(view.value, arguments)], {})
        try:
            result = getattr(real, name)(*arguments)
        except (RuntimeError, IndexError, TypeError, ValueError):
            refused, caught = refused + 1, caught + bool(outcome.problems)
            continue
        story.append(f".{name}{describe(arguments)}")
        result = real if name == "__setitem__" else result
        if result is NotImplemented:
            break
        if faults := faults_of(outcome, result, view):
            return [f"seed {seed}: {''.join(story)}: {faults[0]}"], refused, caught
        real, claim = result, outcome.value
        if isinstance(real, tuple):
            real, claim = (
                real[-1],
                claim.items[-1] if hasattr(claim, "items") else getattr(claim, "item", claim),
            )
        if not isinstance(claim, Tensor) or not real.numel() or real.numel() > 5000:
            break
    return [], refused, caught


def test_chains_agree_with_torch_and_most_failures_are_caught():
    runs = [run_chain(seed, Concrete()) for seed in range(2500)]
    faults = [fault for found, _, _ in runs for fault in found]
    assert not faults, "\n".join(faults)
    assert sum(caught for _, _, caught in runs) > 0.9 * sum(refused for _, refused, _ in runs)


@pytest.mark.parametrize("shared", [False, True])
def test_symbolic_results_hold_once_the_numbers_are_put_in(shared):
    faults = [fault for seed in range(700) for fault in run_chain(seed, Symbolic(shared))[0]]
    assert not faults, "\n".join(faults)


def test_knowing_less_never_gives_a_false_error_or_a_wrong_fact():
    faults = [fault for seed in range(1500) for fault in run_chain(seed, Forgetful(random.Random(seed)))[0]]
    assert not faults, "\n".join(faults)


def random_call(maker):
    rng, x = maker.rng, maker.tensor(maker.shape(1))
    like = lambda shape: maker.tensor(shape, rng.choice([x.dtype] * 8 + [None]))  # noqa: E731
    small = lambda least=1: rng.randint(least, 3)  # noqa: E731
    image = like([2, 2, rng.randint(1, 9), rng.randint(1, 9)][rng.choice([0, 0, 0, 1, 2]) :])
    near = lambda: like(maker.near(x.shape))  # noqa: E731
    labels = maker.tensor(maker.near([x.shape[0], *x.shape[2:]]), rng.choice([torch.int64] * 4 + [None]))
    reduction, groups = rng.choice(["none", "mean"]), rng.choice([1, 1, 2])
    equation = rng.choice(["...ij,...kj->...ik", "bi,bj->bij", "...i,...i", "abc,abd"])
    kernel, stride, padding, dilation = [small(), small()], small(), small(0), small()
    return rng.choice([
        lambda: torch.cat([x, near()], maker.axis(x)),
        lambda: torch.stack([x, near()], maker.axis(x)),
        lambda: torch.where(x > 0, near(), rng.choice([0, 0.5, near()])),
        lambda: torch.bmm(x, near().transpose(-1, -2)),
        lambda: torch.einsum(equation, x, near()),
        lambda: F.linear(x, like([3, *maker.near(x.shape[-1:])])),
        lambda: F.conv2d(image, like([4, small(), *kernel]), None, stride, padding, dilation, groups),
        lambda: F.conv_transpose2d(image, like([2, 3, *kernel]), None, stride, padding, 0, 1, dilation),
        lambda: F.max_pool2d(image, kernel, stride, padding % 2, dilation, ceil_mode=rng.random() < 0.5),
        lambda: F.avg_pool2d(image, small(), small(), rng.randint(0, 1), rng.random() < 0.5),
        lambda: F.adaptive_avg_pool2d(x, rng.choice([1, 2, (None, 3)])),
        lambda: F.interpolate(image, scale_factor=rng.choice([2, 0.5, 1.5, 1.7, (2, 3)])),
        lambda: F.pad(x, [rng.randint(-1, 2) for _ in range(2 * small())]),
        lambda: F.layer_norm(x, sizes := maker.near(x.shape[-2:]), like(sizes)),
        lambda: F.group_norm(x, small(), like(maker.near(x.shape[1:2]))),
        lambda: F.embedding(x, like([3, 4])),
        lambda: F.cross_entropy(x, rng.choice([labels, labels, near()]), reduction=reduction),
        lambda: F.nll_loss(x, labels, reduction=reduction),
        lambda: F.mse_loss(x, near(), reduction=reduction),
        lambda: F.binary_cross_entropy_with_logits(x, near(), reduction=reduction),
        lambda: F.scaled_dot_product_attention(x, k := near(), k, rng.choice([None, labels > 0, labels])),
    ])  # fmt: skip


def paired_call(maker):
    """A call with a second tensor or setting that the first one dictates."""
    rng, x = maker.rng, maker.tensor(maker.shape(1), torch.float32)
    like = lambda shape: maker.tensor(maker.near(shape), rng.choice([x.dtype] * 8 + [None]))  # noqa: E731
    ids = lambda shape: maker.tensor(maker.near(shape), torch.int64)  # noqa: E731
    small = lambda least=1: rng.randint(least, 3)  # noqa: E731
    at, count, mode = rng.randrange(x.ndim), small(), rng.choice(["reflect", "replicate", "circular"])
    slices, image = [*x.shape[:at], count, *x.shape[at + 1 :]], torch.zeros(2, 2, small() + 1, 4)
    scores, ones = torch.zeros(4, 2, 3), torch.ones(2, 1, dtype=torch.int64)
    return rng.choice([
        lambda: F.pad(x, [rng.randint(-1, 4) for _ in range(2 * small())], mode),
        lambda: rng.choice([x.index_add, x.index_copy_])(at, ids([count]), like(slices)),
        lambda: rng.choice([x.scatter, x.scatter_add])(at, ids(slices), like(slices)),
        lambda: x.__setitem__(rng.choice([ids([count]), x > 0]), like([count, *x.shape[1:]])),
        lambda: x.repeat_interleave(ids([x.shape[at]]) + 1, rng.choice([at, at, None])),
        lambda: F.linear(x, torch.zeros(count, x.shape[-1]), like([count])),
        lambda: F.bilinear(x, like([*x.shape[:-1], 2]), torch.zeros(3, x.shape[-1], 2)),
        lambda: F.conv2d(image, torch.zeros(count, 2, 1, 1), like([count]), small(), rng.choice([0, "same"])),
        lambda: rng.choice([F.max_pool2d, F.avg_pool2d])(image, small(), small(), small(0)),
        lambda: F.max_pool1d(image[0], small(), small(), small(0), small()),
        lambda: F.max_unpool2d(image, ids(image.shape), 2),
        lambda: F.fold(torch.zeros(2, 8, 4), (small() + 2, 4), 2, 1, small(0) % 2, small()),
        lambda: F.interpolate(x, maker.shape(1), mode=rng.choice(["nearest", "bilinear"])),
        lambda: F.binary_cross_entropy(x, x, like(x.shape[-2:])),
        lambda: F.binary_cross_entropy_with_logits(x, x, pos_weight=like(x.shape[-2:])),
        lambda: F.cross_entropy(scores[:, 0], rng.choice([ids([4]), scores[:, 0]]), like([3])),
        lambda: F.cosine_embedding_loss(x, x, like(x.shape[: small(0)])),
        lambda: F.ctc_loss(scores, ones, rng.choice([ids([2]) + 4, [4] * count]), [1, 1]),
        lambda: (x.requires_grad_() * 2).backward(like(x.shape)),
    ])  # fmt: skip


@pytest.mark.parametrize("make_call", [random_call, paired_call])
def test_functions_agree_with_torch_on_good_and_bad_arguments(make_call):
    judge = Judge(all_views(random.Random(0)))
    for seed in range(2000):
        call = make_call(Maker(seed))
        with contextlib.suppress(Exception), judge:
            call()
    assert not judge.faults, "\n".join(judge.faults)
    assert len(judge.caught) > 2 * len(judge.missed)
