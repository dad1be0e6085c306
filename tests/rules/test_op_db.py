"""torch's own operator samples, replayed through the rules. ALL_SAMPLES=1 takes every sample."""

import contextlib
import os
import random
from itertools import islice

import pytest
import torch

from tests.rules.bridge import Judge, all_views

pytestmark = pytest.mark.filterwarnings("ignore")
EVERYTHING = bool(os.environ.get("ALL_SAMPLES"))
DTYPES = {torch.float32: 40, torch.int64: 4}
if EVERYTHING:
    DTYPES = dict.fromkeys([*DTYPES, torch.bool, torch.bfloat16, torch.complex64], 10_000)


def replay(info, rng):
    judge = Judge(all_views(rng))
    for dtype, most in DTYPES.items():
        if dtype not in info.supported_dtypes("cpu"):
            continue
        grad = dtype is torch.float32 and info.supports_autograd
        # `sample_inputs` itself inspects the whole stack for each sample, which triples the time.
        samples = list(islice(info.sample_inputs_func(info, "cpu", dtype, grad), 10 * most))
        for sample in rng.sample(samples, min(most, len(samples))):
            with contextlib.suppress(Exception), judge:
                info.op(sample.input, *sample.args, **sample.kwargs)
    return judge


@pytest.fixture(scope="module")
def judged():
    from torch.testing._internal.common_methods_invocations import op_db

    torch.manual_seed(0)
    return {info.full_name: (info.name, replay(info, random.Random(0))) for info in op_db}


def test_no_claim_is_wrong_and_no_sample_that_runs_is_refused(judged):
    faults = [fault for _, judge in judged.values() for fault in judge.faults[:3]]
    assert not faults, "\n".join(faults)


def test_hundreds_of_ops_get_every_size_of_every_sample(judged):
    partial = {name for name, judge in judged.values() if judge.incomplete or not judge.complete}
    covered = {name for name, _ in judged.values()} - partial
    print(f"{len(covered)} ops are covered. Not in full: {' '.join(sorted(partial))}")
    assert len(covered) >= 450
