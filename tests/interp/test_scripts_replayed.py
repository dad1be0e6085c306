"""Whole training scripts, run by real torch: no fact may be wrong, and nearly every size must be given."""

from pathlib import Path

import pytest

from tests.interp.replaying import judge

pytestmark = pytest.mark.filterwarnings("ignore")
SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("*.py"))
# How many tensors have a size that depends on the data, or on a loop that is summarised.
VAGUE = {
    "audio": 2,
    "decoder": 7,
    "diffusion": 1,
    "masked_patches": 1,
    "padded_text": 3,
    "residual": 8,
    "translation": 5,
}


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_every_fact_is_true(path):
    verdict = judge(path)
    assert not verdict.faults, "\n".join(verdict.faults)
    assert len(verdict.vague) <= VAGUE.get(path.stem, 0), verdict.vague
    assert verdict.tensors > len(verdict.vague)
