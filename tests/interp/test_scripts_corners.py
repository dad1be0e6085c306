"""Programs from the corners of torch, NumPy and Python. They run, so any error or wrong fact is ours."""

from pathlib import Path

import pytest

from tests.interp.checking import check
from tests.interp.replaying import judge

pytestmark = pytest.mark.filterwarnings("ignore")
PRELUDE = """import argparse, collections, dataclasses, itertools, random
import numpy as np, torch, torch.nn.functional as F
from torch import as_tensor as T, nn, randn, zeros
from torch.utils.data import Subset, TensorDataset, random_split
w, x = torch.ones(3, requires_grad=True), randn(2, 3)
arr, ints = np.ones((2, 3), np.float32), np.arange(6)
"""
PROGRAMS = (Path(__file__).parent / "corners.txt").read_text().strip().split("\n\n")


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.splitlines()[-1])
def test_every_fact_is_true(program, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(PRELUDE + program + "\n")
    assert not judge(path).faults


def test_a_transformer_stack_gives_what_its_norm_gives():
    check("""
        class Pool(nn.Module):
            def forward(self, x):
                return x.mean(0)

        x, block = torch.randn(5, 2, 8), nn.TransformerEncoderLayer(8, 2)
        pooled = nn.TransformerEncoder(block, 2, Pool())(x)  # pooled: [2, 8] certain
        encoder = nn.TransformerEncoder(block, 2, norm=nn.Linear(8, 3)).double()
        narrow = encoder(x.double())  # narrow: [5, 2, 3] float64
        decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2), 1, nn.LayerNorm(8))
        same = decoder(x, x)  # same: [5, 2, 8] certain
        decoder.norm = Pool()
        changed = decoder(x, x)  # changed: [2, 8]
        nn.TransformerEncoder(block, 2, nn.LayerNorm(4))(x)  # error: size-mismatch
    """)


def test_changes_to_a_model_are_followed():
    check("""
        def keep_size(layer):
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)

        net = nn.Sequential(nn.Conv2d(1, 4, 1, 2), nn.Conv2d(4, 4, 1)).apply(keep_size)
        net._modules["1"] = nn.Conv2d(4, 6, 1)
        y = net(torch.ones(1, 1, 8, 8))  # y: [1, 6, 8, 8]
        out = torch.empty(0)
        torch.cat([y, y], out=out)
        both = out  # both: [2, 6, 8, 8]
    """)
