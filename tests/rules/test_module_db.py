"""torch's own module samples, replayed through the layer rules."""

import os
import random

import pytest
import torch

from tensorsight_server import rules
from tensorsight_server.values import Tensor
from tests.rules.bridge import Concrete, all_views, contradictions, describe, faults_of, is_complete

pytestmark = pytest.mark.filterwarnings("ignore")
MOST_SAMPLES = 10_000 if os.environ.get("ALL_SAMPLES") else 20


def build(name, given):
    view = Concrete()

    def value(argument):
        if isinstance(argument, torch.nn.TransformerEncoderLayer):
            attention = argument.self_attn
            sizes = attention.embed_dim, attention.num_heads, argument.linear1.out_features
            settings = {"batch_first": attention.batch_first, "bias": argument.linear1.bias is not None}
            return build("torch.nn.TransformerEncoderLayer", type(given)(*sizes, **settings)).value
        return view.value(argument)

    keywords = {key: value(argument) for key, argument in given.kwargs.items()}
    return rules.call_function(rules.OpSite(), name, [value(argument) for argument in given.args], keywords)


def parameter_faults(layer, module):
    claimed, real = rules.parameters(layer), dict(module.named_parameters())
    if all(isinstance(tensor, Tensor) for tensor in claimed.values()) and claimed.keys() != real.keys():
        yield f"parameters {sorted(claimed)}, but really {sorted(real)}"
    for name in claimed.keys() & real.keys():
        yield from (f"{name}: {text}" for text in contradictions(claimed[name], real[name], Concrete()))


def replay(info, sample, rng):
    """The faults, and whether every size was given."""
    name, given = f"torch.nn.{info.module_cls.__name__}", sample.forward_input
    module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs).float()
    built = build(name, sample.constructor_input)
    claims = [
        (view, rules.call_method(rules.OpSite(), built.value, "forward", view.value(given.args).items,
                                 {key: view.value(value) for key, value in given.kwargs.items()}))
        for view in all_views(rng)()
    ]  # fmt: skip
    real = module(*given.args, **given.kwargs)
    faults = [problem.message for problem in built.problems]
    faults += parameter_faults(claims[0][1].updated or built.value, module)
    for view, outcome in claims:
        faults += [f"[{type(view).__name__}] {fault}" for fault in faults_of(outcome, real, view)]
    call = f"{name}{describe(sample.constructor_input.args)}{describe(given.args)}"
    return [f"{call}: {fault}" for fault in faults], is_complete(claims[0][1].value)


@pytest.fixture(scope="module")
def judged():
    from torch.testing._internal.common_modules import module_db

    torch.manual_seed(0)
    rng, results = random.Random(0), {}
    for info in module_db:
        if rules.is_layer(f"torch.nn.{info.module_cls.__name__}"):
            samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=True, training=True)
            chosen = rng.sample(samples, min(MOST_SAMPLES, len(samples)))
            results[info.name] = [replay(info, sample, rng) for sample in chosen]
    return results


def test_no_claim_is_wrong_and_no_sample_is_refused(judged):
    faults = [fault for samples in judged.values() for found, _ in samples for fault in found]
    assert not faults, "\n".join(faults)


def test_most_modules_get_every_size_of_every_sample(judged):
    partial = [name for name, samples in judged.items() if not all(complete for _, complete in samples)]
    print(f"{len(judged) - len(partial)} modules are covered. Not in full: {' '.join(partial)}")
    assert len(judged) - len(partial) >= 100
