"""Random einops patterns, with einops itself as the judge."""

import math
import random

import einops
import pytest
import torch

from tensorsight_server import rules
from tests.rules.bridge import Concrete, all_views, faults_of, is_complete


def grouped(rng, names):
    groups = []
    for name in names:
        if groups and name != "..." and groups[-1] != ["..."] and rng.random() < 0.35:
            groups[-1].append(name)
        else:
            groups.append([name])
    return groups


def spelled(groups):
    return " ".join(group[0] if len(group) == 1 else f"({' '.join(group)})" for group in groups)


def random_call(rng):
    sizes = {name: rng.randint(1, 4) for name in rng.sample("abcde", rng.randint(1, 5))}
    before = list(sizes)
    if rng.random() < 0.3:
        before.insert(rng.randint(0, len(before)), "...")
    left, after = grouped(rng, before), rng.sample(before, len(before))
    lengths = {name: sizes[name] for group in left for name in group[1:]}
    shape = []
    for group in left:
        extra = [2] * rng.randint(0, 2)
        shape += (
            extra if group == ["..."] else [math.prod(sizes[name] for name in group) + (rng.random() < 0.05)]
        )
    function, more = rng.choice(["rearrange", "reduce", "repeat"]), []
    if function == "reduce":
        after, more = after[1:], [rng.choice(["mean", "max"])]
    if function == "repeat":
        after.insert(rng.randint(0, len(after)), rng.choice(["r", "3"]))
        lengths |= {"r": 2} if "r" in after else {}
    right = grouped(rng, after)
    right.insert(rng.randint(0, len(right)), rng.choice([["1"], [], ["1"]])) if rng.random() < 0.2 else None
    return function, [torch.zeros(shape), f"{spelled(left)} -> {spelled(right)}", *more], lengths


def judge(function, arguments, keywords, rng):
    for view in all_views(rng)():
        given = {key: view.value(value) for key, value in keywords.items()}
        outcome = rules.call_function(
            rules.OpSite(), f"einops.{function}", view.value(arguments).items, given
        )
        try:
            real = getattr(einops, function)(*arguments, **keywords)
        except einops.EinopsError:
            assert outcome.problems, (function, arguments[1:], keywords)
            return
        assert not faults_of(outcome, real, view), (function, arguments[1:], keywords)
        assert type(view) is not Concrete or is_complete(outcome.value)


def test_patterns_give_what_einops_gives_and_fail_where_it_fails():
    rng = random.Random(0)
    for _ in range(600):
        judge(*random_call(rng), rng)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("rearrange", [[torch.zeros(2, 3)] * 4, "n a b -> a (n b)"]),
        ("rearrange", [torch.zeros(2, 3, 4), "b ... -> b (...)"]),
        ("rearrange", [torch.zeros(2, 1, 4).numpy(), "b () c -> c b"]),
        ("rearrange", [torch.zeros(2, 3), "a b -> a"]),
        ("rearrange", [torch.zeros(2, 3), "a (b -> a b"]),
        ("rearrange", [torch.zeros(2, 6), "a (b c) -> a b c"]),
        ("rearrange", [torch.zeros(2, 6), "a b c -> a b c"]),
        ("reduce", [torch.zeros(2, 6), "a (b 2) -> a b", "sum"]),
        ("einsum", [torch.zeros(2, 3), torch.zeros(4, 3), "row dim, col dim -> row col"]),
        ("pack", [[torch.zeros(2, 5), torch.zeros(2, 3, 4, 5)], "b * d"]),
        ("unpack", [torch.zeros(2, 13, 5), [(), (3, 4)], "b * d"]),
        ("unpack", [torch.zeros(2, 13, 5), [(1,), (3, -1)], "b * d"]),
    ],
)
def test_special_forms(function, arguments):
    judge(function, arguments, {}, random.Random(0))
